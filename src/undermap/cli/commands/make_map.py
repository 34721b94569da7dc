from undermap.cli.command import Command
from undermap.cli.options import AREA, MAPPING, METHOD, OUT_FOLDER, PREDICTORS, RUN, SAMPLES, TABLE, TARGET

COMMAND = Command(
    "map",
    "make_map",
    "Sample, fit and predict in one go: a map with its report.",
    SAMPLES,
    (TARGET, OUT_FOLDER, *AREA, *PREDICTORS, *TABLE, *METHOD, *MAPPING, *RUN),
)
