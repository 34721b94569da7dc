from dataclasses import replace

from undermap.cli.command import Command, Option
from undermap.cli.options import DEPTHS, LEVEL, MASK, MODEL, OUT_FILE, PREDICTORS, RUN

COMMAND = Command(
    "summarize",
    "summarize",
    "Give the mean of each field or district with its interval, and tonnes for a stock.",
    MODEL,
    (
        Option("zones", "FILE", "A vector file of polygons.", required=True),
        OUT_FILE,
        replace(MASK, help="Count only the ground in these polygons, or in a raster's non-zero cells."),
        DEPTHS,
        LEVEL,
        *PREDICTORS,
        *RUN,
    ),
)
