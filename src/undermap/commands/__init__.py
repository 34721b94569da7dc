"""One function for each command, read top to bottom as its steps."""
