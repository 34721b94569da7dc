"""Where to sample next."""
