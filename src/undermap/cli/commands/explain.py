"""``undermap explain``."""

from dataclasses import replace

from undermap.cli import options
from undermap.cli.command import Command, Option

_INTERPRETING = {
    options.COVARIATES: "What to interpret the dimensions with: columns, rasters, or built-in ones such as sentinel1.",
    options.CATEGORICAL: "Classes to interpret the dimensions with: columns, rasters or FILE:FIELD polygons.",
}

COMMAND = Command(
    "explain",
    "explain",
    "Find which embedding dimensions matter, where, and what they observe.",
    options.SAMPLES,
    (
        options.TARGET,
        options.OUT_FOLDER,
        Option("by", "COL", "Strata for the correlations, such as the soil type."),
        Option("bootstraps", "N", "Bootstrap forests for each dataset. Default: 200.", int),
        Option("trees", "N", "Trees in every forest. Default: 700 in a bootstrap, 1,000 otherwise.", int),
        *options.TABLE,
        *(replace(option, help=_INTERPRETING.get(option, option.help)) for option in options.PREDICTORS),
        *options.RUN,
    ),
)
