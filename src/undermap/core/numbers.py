"""Numbers as people read them."""

import math
from numbers import Integral, Real
from typing import Any


def number(value: Any, digits: int = 3) -> str:
    """A number to ``digits`` significant figures, a dash for a missing one, and anything else as text."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if not isinstance(value, Real):
        return "–" if value is None else str(value)
    size = abs(float(value))
    if not math.isfinite(size):
        return "–"
    if size == 0 or not 1e-4 <= size < 1e9:
        return f"{float(value):.{digits}g}"
    return f"{float(value):,.{max(digits - 1 - math.floor(math.log10(size)), 0)}f}"


def distance(metres: float) -> str:
    return f"{number(metres, 2)} m" if metres < 1000 else f"{number(metres / 1000, 2)} km"


def amount(value: float, units: str | None) -> str:
    return f"{number(value)} {units or ''}".strip()
