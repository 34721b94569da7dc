"""Which embedding dimensions matter to a target, where, and what they observe."""
