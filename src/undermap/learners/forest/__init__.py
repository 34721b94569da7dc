"""A random forest with ranger's rules, out-of-bag permutation importance and a fast map path."""
