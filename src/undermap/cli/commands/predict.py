from undermap.cli.command import Command, Option
from undermap.cli.options import AREA, LEVEL, MAPPING, MODEL, OUT_FILE, PREDICTORS, RUN, TABLE

COMMAND = Command(
    "predict",
    "predict",
    "Map a region with a model, or predict at points.",
    MODEL,
    (
        OUT_FILE,
        Option("points", "TABLE", "Predict at these rows, not on a grid."),
        Option("target", "COL", "With --points, score the model on these independent measurements."),
        Option("format", "NAME", "For Vs30: nehrp, asce7-22, eurocode8, openquake or shakemap."),
        *AREA,
        *PREDICTORS,
        LEVEL,
        *MAPPING,
        *TABLE,
        *RUN,
    ),
)
