"""The ``undermap`` program."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from undermap import __version__
from undermap.core.errors import UndermapError

_COMMANDS = ("make_map", "sample", "fit", "predict", "compare", "explain", "suggest", "summarize", "demo", "doctor")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"undermap {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """From field measurements and AlphaEarth embeddings to a validated map with honest uncertainty."""


def build_app() -> typer.Typer:
    app = typer.Typer(rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
    app.callback()(_root)
    for name in _COMMANDS:
        command = import_module(f"undermap.cli.commands.{name}").COMMAND
        app.command(command.name, help=command.help)(command.callback())
    return app


def main() -> None:
    # BLAS is held to one thread in any case; saying so early saves starting the others.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The libraries make a million lasting objects, which the collector would walk again and again, and once at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        build_app()(prog_name="undermap")
    except UndermapError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
