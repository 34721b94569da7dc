from dataclasses import replace

from undermap.cli.command import Command, Option, flag
from undermap.cli.options import DEPTHS, MASK, MODEL, OUT_FILE, POSITIONS, PREDICTORS, REGION, RUN

COMMAND = Command(
    "suggest",
    "suggest",
    "Choose where to sample next, design a first survey, or draw a sample to audit a map.",
    replace(MODEL, metavar="[MODEL]", help=f"{MODEL.help} Without one, a first survey is designed.", required=False),
    (
        Option("n", "N", "How many places.", int, required=True, short="-n"),
        OUT_FILE,
        REGION,
        replace(MASK, help="Where one may dig: polygons, or a raster's non-zero cells."),
        Option("points", "TABLE", "Choose among these candidates."),
        Option("spacing", "M", "The least distance in metres between two new places.", float),
        flag("audit", "Draw a stratified random sample, for an independent test of the map."),
        DEPTHS,
        *PREDICTORS,
        *POSITIONS,
        *RUN,
    ),
)
