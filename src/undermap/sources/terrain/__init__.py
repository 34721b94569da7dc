"""Terrain covariates from Copernicus DEM or the user's own elevations."""
