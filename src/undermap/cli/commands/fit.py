from undermap.cli.command import Command
from undermap.cli.options import AREA, METHOD, OUT_FOLDER, PREDICTORS, RUN, SAMPLES, TABLE, TARGET

COMMAND = Command(
    "fit",
    "fit",
    "Validate and fit a model, and write it with its report.",
    SAMPLES,
    (TARGET, OUT_FOLDER, *AREA, *PREDICTORS, *TABLE, *METHOD, *RUN),
)
