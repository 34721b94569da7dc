"""One description for each command."""
