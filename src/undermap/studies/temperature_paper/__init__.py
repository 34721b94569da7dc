"""The subsurface paper's experiment on temperature: its split, its networks, and its grid."""
