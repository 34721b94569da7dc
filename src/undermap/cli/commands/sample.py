from undermap.cli import options
from undermap.cli.command import Command

COMMAND = Command(
    "sample",
    "sample",
    "Attach embeddings and covariates to every row of a table.",
    options.SAMPLES,
    (options.OUT_FILE, *options.POSITIONS, *options.PREDICTORS, options.PROPERTY, options.REGION, *options.RUN),
)
