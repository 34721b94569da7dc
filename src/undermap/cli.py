"""The ``undermap`` program, made from the declared options. Help imports nothing heavy."""

import atexit
import gc
import io
import json
import os
import sys
from collections.abc import Callable
from dataclasses import MISSING
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

import undermap
from undermap import options
from undermap.core.errors import UndermapError
from undermap.core.machine import in_plain_words
from undermap.options import Help, Option, Options
from undermap.properties import PROPERTIES

COMMANDS: dict[str, tuple[str, type[Options]]] = {
    "map": ("make_map", options.MakeMapOptions),
    "sample": ("sample", options.SampleOptions),
    "fit": ("fit", options.FitOptions),
    "predict": ("predict", options.PredictOptions),
    "compare": ("compare", options.CompareOptions),
    "explain": ("explain", options.ExplainOptions),
    "suggest": ("suggest", options.SuggestOptions),
    "summarize": ("summarize", options.SummarizeOptions),
    "demo": ("demo", options.DemoOptions),
    "doctor": ("doctor", options.DoctorOptions),
}
_JSON = Option("json", bool, False, Help("Print the result as JSON."), positional=False)


def main() -> None:
    # BLAS is held to one thread in any case; saying so early saves starting the others.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The libraries make a million lasting objects, which the collector would walk again and again, and once at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app = typer.Typer(rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
    app.callback(help=undermap.__doc__)(_root)
    for name, (function, declared) in COMMANDS.items():
        # Describing the options of every command would take a quarter of the time to start.
        app.command(name, help=declared.__doc__)(
            _callback(function, declared) if name in sys.argv[1:] else lambda: None
        )
    # A pipe on Windows may be in a code page that lacks a letter of a column's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with in_plain_words():
            app(prog_name="undermap")
    except UndermapError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except MemoryError:
        print("Error: Memory has run out. Give fewer --threads or rows, or close other programs.", file=sys.stderr)
        sys.exit(2)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"undermap {undermap.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None: ...


def _callback(function: str, declared: type[Options]) -> Callable[..., None]:
    def run(**given: Any) -> None:
        as_json = given.pop("json")
        result = getattr(undermap, function)(**given)
        if as_json:
            print(json.dumps(result.to_json(), indent=2, allow_nan=False))
        elif not given.get("quiet"):
            print(result.summary())
        raise typer.Exit(getattr(result, "exit_status", 0))

    parameters = [_parameter(option) for option in (*declared.declared(), _JSON)]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(option: Option) -> Parameter:
    needed = option.help.needed or option.default is MISSING
    metavar = (option.help.metavar or "|".join(option.choices)).format(properties="|".join(PROPERTIES))
    shown: dict[str, Any] = {"metavar": metavar or None, "help": option.help.text}
    if option.name in ("samples", "model"):
        info = typer.Argument(**shown)
    else:
        info = typer.Option(*dict.fromkeys(["--" + option.flag.lstrip("-"), option.flag]), **shown)
    kind: Any = list[str] if option.name == "samples" else option.plain_type
    default = Parameter.empty if needed else option.default
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info])
