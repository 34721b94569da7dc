"""A pixel of the official data, in Colorado, for checking live services against."""

YEAR, EPSG = 2024, 32613
LON, LAT = -105.959068, 39.959343
# The codes of A00 to A03.
CODES = [24, -58, 14, 41]
