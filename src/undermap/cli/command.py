"""Commands are described as data, so that an option is defined once and help needs no heavy import."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

import undermap


@dataclass(frozen=True)
class Option:
    """A keyword of the Python function. One that is not given is not passed, so defaults live in Python alone."""

    name: str
    metavar: str
    help: str
    type: Any = str
    required: bool = False
    short: str | None = None

    def needed(self) -> Option:
        return replace(self, required=True)


def flag(name: str, help: str) -> Option:
    return Option(name, "", help, bool)


@dataclass(frozen=True)
class Command:
    """The result of ``function`` has ``summary()`` for people, ``to_json()`` for programs, perhaps ``exit_status``."""

    name: str
    function: str
    help: str
    argument: Option | None
    options: tuple[Option, ...]

    def callback(self) -> Callable[..., None]:
        def run(**given: Any) -> None:
            as_json = given.pop("json")
            arguments = [given.pop(self.argument.name)] if self.argument else []
            keywords = {name: value for name, value in given.items() if value is not None and value is not False}
            result = getattr(undermap, self.function)(*arguments, **keywords)
            if as_json:
                print(json.dumps(result.to_json(), indent=2, allow_nan=False))
            elif not keywords.get("quiet"):
                print(result.summary())
            raise typer.Exit(getattr(result, "exit_status", 0))

        parameters = [_parameter(option) for option in (*self.options, flag("json", "Print the result as JSON."))]
        if self.argument:
            info = typer.Argument(metavar=self.argument.metavar, help=self.argument.help, show_default=False)
            parameters.insert(0, _described(self.argument, info))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run


def _parameter(option: Option) -> inspect.Parameter:
    flags = ["--" + option.name.replace("_", "-"), *([option.short] if option.short else [])]
    return _described(
        option, typer.Option(*flags, metavar=option.metavar or None, help=option.help, show_default=False)
    )


def _described(option: Option, info: Any) -> inspect.Parameter:
    default = inspect.Parameter.empty if option.required else False if option.type is bool else None
    annotation = Annotated[option.type, info]  # type: ignore[name-defined]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
