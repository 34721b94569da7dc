from undermap.cli.command import Command, Option
from undermap.cli.options import RUN

COMMAND = Command(
    "demo",
    "demo",
    "Map a simulated landscape, offline.",
    None,
    (Option("out", "DIR", "The folder to write into. Default: undermap-demo."), *RUN),
)
