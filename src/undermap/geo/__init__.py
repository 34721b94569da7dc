"""Grids, regions and distances on the globe."""
