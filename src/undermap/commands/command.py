"""Turns a function of one options object into the public function whose parameters are those options."""

import difflib
from collections.abc import Callable
from dataclasses import MISSING
from functools import wraps
from inspect import Parameter, Signature, formatannotation, signature
from typing import Any

from undermap.core.errors import InputError
from undermap.core.machine import in_plain_words
from undermap.core.outputs import guarding
from undermap.core.running import running
from undermap.options import Option, RunOptions


def command[**Given, Declared: RunOptions, Outcome](
    declared: Callable[Given, Declared],
) -> Callable[[Callable[[Declared], Outcome]], Callable[Given, Outcome]]:
    """``declared`` is the class of the options. An editor takes the signature from it, and ``help`` its texts too."""
    options: list[Option] = declared.declared()  # type: ignore[attr-defined]

    def decorate(steps: Callable[[Declared], Outcome]) -> Callable[Given, Outcome]:
        result = signature(steps).return_annotation
        public = Signature(list(map(_parameter, options)), return_annotation=result)
        optional = {option.name for option in options if option.default is not MISSING}

        @wraps(steps)
        def run(*arguments: Any, **keywords: Any) -> Outcome:
            _refuse_unknown(keywords, list(public.parameters), steps.__name__)
            named = public.bind(*arguments, **keywords).arguments
            given = declared(**{name: v for name, v in named.items() if v is not None or name not in optional})  # type: ignore[call-arg]
            with in_plain_words(), running(threads=given.threads, quiet=given.quiet), guarding():
                return steps(given)

        run.__signature__ = public  # type: ignore[attr-defined]
        run.__annotations__ = {option.name: option.type for option in options} | {"return": result}
        described = "".join(f"{o.name} : {formatannotation(o.type)}\n    {o.help.text}\n" for o in options)
        run.__doc__ = (steps.__doc__ or "").replace("Returns\n", f"Parameters\n----------\n{described}\nReturns\n", 1)
        return run

    return decorate


def _refuse_unknown(keywords: dict[str, Any], known: list[str], function: str) -> None:
    for name in keywords:
        if name not in known:
            nearest = difflib.get_close_matches(name.lower(), known, 1)
            remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(sorted(known))}."
            raise InputError(f"There is no option {name!r} in {function}. {remedy}")


def _parameter(option: Option) -> Parameter:
    kind = Parameter.POSITIONAL_OR_KEYWORD if option.positional else Parameter.KEYWORD_ONLY
    default = Parameter.empty if option.default is MISSING else option.default
    return Parameter(option.name, kind, default=default, annotation=option.type)
