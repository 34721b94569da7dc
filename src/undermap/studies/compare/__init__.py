"""Feature sets, learners and ways of holding rows out, scored side by side."""
