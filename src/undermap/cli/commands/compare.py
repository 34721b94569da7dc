"""``undermap compare``."""

from dataclasses import replace

from undermap.cli import options
from undermap.cli.command import Command, Option, flag

_GROUP_HELP = "Rows that are held out together: a column; or polygons, as FILE:FIELD, for --cv group."

COMMAND = Command(
    "compare",
    "compare",
    "Score feature sets, learners and validation schemes on shared folds.",
    options.SAMPLES,
    (
        options.TARGET,
        options.OUT_FOLDER,
        Option("learner", "NAME,...", "Of kriging, forest, boosted, linear and network. Default: the first four."),
        Option("cv", "SCHEME,...", "Of matched, random, block and group. Default: matched, random and any group."),
        Option("features", "SET,...", "Such as embeddings,embeddings+slope,covariates,position. Default: each part."),
        Option("reference", "RASTER,...", "Existing maps, in the target's units, to score on the same rows."),
        Option("subset", "R", "Score only the rows in this region, or in the polygons of FILE:FIELD=VALUE."),
        Option("protocol", "paper", "Repeat the published experiment for --property vs30 or temperature."),
        flag("save", "Also fit the winner to all the samples, and write it as model.undermap."),
        options.TRANSFORM,
        *options.AREA,
        *options.PREDICTORS,
        *(replace(option, help=_GROUP_HELP) if option.name == "group" else option for option in options.TABLE),
        *options.RUN,
    ),
)
