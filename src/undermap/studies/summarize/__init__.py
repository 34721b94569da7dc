"""The mean of each zone, with its interval."""
