"""The options that several commands share."""

from undermap.cli.command import Option, flag

SAMPLES = Option(
    "samples", "SAMPLES...", "Tables of measurements: CSV, Excel, Parquet or a vector file.", list[str], True
)
MODEL = Option("model", "MODEL", "A model.undermap file, or the folder that holds one.", required=True)
TARGET = Option("target", "COL", "The column that holds the measurements.")
OUT_FOLDER = Option("out", "DIR", "The folder to write into.", required=True)
OUT_FILE = Option("out", "FILE", "The file to write.", required=True)

POSITIONS = (
    Option("x", "COL", "The column of longitudes or eastings, if it is not recognised by name."),
    Option("y", "COL", "The column of latitudes or northings."),
    Option("crs", "CRS", "The coordinates' reference system, such as EPSG:32755. Default: WGS84 degrees."),
    Option("where", "EXPR", "Use only the rows that match, such as \"depth < 30 and country == 'FR'\"."),
)
PROPERTY = Option(
    "property", "soc|vs30|temperature", "A preset of units, transform, scale, covariates and extra outputs."
)
MEASUREMENTS = (
    Option("censored", "drop|half", "What to do with values such as '< LOD' and '<0.5'."),
    PROPERTY,
    Option("units", "U", "The target's units, where they cannot be read from the file."),
    Option("depth", "COL", "The depth of each measurement."),
    Option("depth_units", "m|cm|ft", "The units of depths, where they cannot be read from the file."),
    Option("correction", "harrison|none", "The correction that bottom-hole temperatures need."),
    Option("error", "COL", "Each measurement's standard deviation, in the target's units."),
    Option("group", "COL", "Rows that are held out together, such as a well or a farm."),
    Option("dataset", "COL", "The survey or country of each row, for results by dataset."),
    Option("join", "FILE", "A table of soil horizons to join to the sites."),
    Option("join_on", "COL", "The column that links sites to horizons, or SITE_COL=HORIZON_COL."),
    Option("interval", "TOP-BOTTOM", "The depth interval in cm that horizons are averaged over, such as 0-30."),
    flag("stock", "Model the carbon stock over --interval, in t C/ha, from contents, bulk density and stones."),
    Option("bulk_density", "COL", "The fine earth's bulk density, if it is not recognised by name."),
    Option("stones", "COL", "The share of stones by volume, if it is not recognised by name."),
)
TABLE = (*POSITIONS, *MEASUREMENTS)

EMBEDDINGS = Option(
    "embeddings",
    "SOURCE",
    "A raster, a folder of rasters, an archive's root (folder or URL), or 'earthengine'. "
    "Default: the table's own A00..A63, else the public archive.",
)
YEAR = Option("year", "YEAR|COL", "The annual layer, or a column of years or dates.")
SCALE = Option("scale", "M,...", "The side in metres of the square that predictors are averaged over.")
COVARIATES = Option("covariates", "NAME,...", "Further predictors: columns, rasters, or built-in ones such as slope.")
CATEGORICAL = Option("categorical", "NAME,...", "Predictors that are classes: columns, rasters or FILE:FIELD polygons.")
DEM = Option("dem", "SOURCE", "Elevation for terrain covariates. Default: Copernicus DEM.")
BARE_SOIL = Option("bare_soil", "strict|inverse", "Which observations count as bare soil. Default: strict.")
PREDICTORS = (EMBEDDINGS, YEAR, SCALE, COVARIATES, CATEGORICAL, DEM, BARE_SOIL)

REGION = Option("region", "R", "Where the model is used: a vector file, a raster, points, or west,south,east,north.")
MASK = Option("mask", "R", "Narrow the region to these polygons, or to a raster's non-zero cells.")
RESOLUTION = Option("resolution", "M", "The map's cell size in metres.", float)
AREA = (REGION, MASK, RESOLUTION)

LEARNER = Option("learner", "NAME", "kriging (default), forest, boosted, network or linear.")
TRANSFORM = Option("transform", "auto|none|log", "The scale on which the target is modelled. Default: auto.")
CV = Option("cv", "SCHEME", "How rows are held out: matched (default), random, block or group.")
LEVEL = Option("level", "P", "The share of true values that intervals should hold. Default: 0.9.", float)
METHOD = (LEARNER, TRANSFORM, CV, LEVEL)

RUN = (
    Option("seed", "N", "The same seed gives the same result on any number of threads. Default: 0.", int),
    Option("threads", "N", "Default: one for each core.", int),
    flag("overwrite", "Replace existing outputs."),
    flag("quiet", "Print nothing but errors."),
    flag("yes", "Go ahead with a very large download."),
)

DEPTHS = Option("depths", "M,...", "The depths to predict at, in metres.")
MAPPING = (
    DEPTHS,
    Option("isotherm", "C,...", "For temperature, also map the depth at which these °C are reached."),
    Option("like", "RASTER", "Make the map on this raster's grid."),
    Option("scheduler", "ADDRESS", "Compute the tiles on the Dask cluster with this scheduler."),
)
