"""``--where``: conditions on rows. They are parsed and walked, never run as code."""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from undermap.core.arrays import Flags
from undermap.core.errors import InputError
from undermap.tables import cells
from undermap.tables.cells import as_text, missing_codes
from undermap.tables.columns import (
    NO_LABEL,
    as_label,
    labels,
    read_cells,
    refuse_cells,
    refuse_unreadable,
    require_column,
)
from undermap.tables.samples import Samples
from undermap.tables.unmatched import with_unmatched

EXCLUDED_BY_WHERE = "excluded by --where"

_LONGEST = 10_000
_TOKENS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[<>=!]=|<>|&&?|\|\|?|[=~]|\b(?:AND|OR|NOT|IN)\b""")
_SPELLINGS = {"=": "==", "<>": "!=", "&": "and", "&&": "and", "|": "or", "||": "or", "~": "not"}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, np.ufunc] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def matching(samples: Samples, expression: str | None) -> Samples:
    """``samples`` less the rows for which ``expression`` does not hold."""
    if expression is None:
        return samples
    condition = _Condition(samples, expression)
    holds = condition.holds()
    for (column, as_part), texts in condition.sought.items():
        if not all(texts.values()):
            samples = with_unmatched(samples, column, list(texts), as_part)
    return samples.without(~holds, EXCLUDED_BY_WHERE)


class _Condition:
    def __init__(self, samples: Samples, expression: str) -> None:
        self.samples, self.expression = samples, expression
        self.quoted: dict[str, str] = {}
        # (column, whether as a part of a cell) -> text -> whether it was found
        self.sought: dict[tuple[str, bool], dict[str, bool]] = {}

    def holds(self) -> Flags:
        if len(self.expression) > _LONGEST:
            raise InputError(f"--where is longer than {_LONGEST:,} characters. Mark the rows in a column instead.")
        try:
            tree = ast.parse(_TOKENS.sub(self._as_python, self.expression).strip(), mode="eval")
            with np.errstate(all="ignore"):
                return np.broadcast_to(self._truth(tree.body), len(self.samples))
        except InputError:
            raise
        except SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
            raise InputError(
                f"--where {self.expression[:200]!r} is not understood. Compare columns with numbers or 'quoted text', "
                "join conditions with and, or and not, and put backticks around names with spaces, "
                "as in \"`top depth` < 30 and country in ('FR', 'BE')\"."
            ) from None

    def _as_python(self, match: re.Match[str]) -> str:
        token = match[0]
        if token[0] == "`":
            self.quoted[name := f"quoted_column_{len(self.quoted)}"] = token[1:-1]
            return f" {name} "
        return repr(token[1:-1]) if token[0] in "'\"" else f" {_SPELLINGS.get(token, token.lower())} "

    def _truth(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(op, values):
                return reduce(np.logical_and if isinstance(op, ast.And) else np.logical_or, map(self._truth, values))
            case ast.UnaryOp(ast.Not(), operand):
                return np.logical_not(self._truth(operand))
            case ast.Compare(left, ops, rights):
                return reduce(np.logical_and, map(self._compare, [left, *rights[:-1]], ops, rights, strict=True))
            case ast.Call(ast.Attribute(ast.Name(name), "isna" | "isnull" | "notna" | "notnull" as method), [], []):
                return (labels(self.samples, self._column(name)) == "") == method.startswith("is")
            case ast.Call(ast.Attribute(ast.Name() as column, "isin"), [choices], []):
                return self._compare(column, ast.In(), choices)
            case ast.Name(name):
                text = as_text(self.samples.table[self._column(name)].iloc[self.samples.rows]).str.lower()
                if text.isin(["true", "yes", "1", "false", "no", "0", ""]).all():
                    return text.isin(["true", "yes", "1"]).to_numpy(bool)
        raise SyntaxError

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        match op, right:
            case ast.NotIn(), _:
                return np.logical_not(self._compare(left, ast.In(), right))
            case ast.In(), ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return reduce(np.logical_or, (self._compare(left, ast.Eq(), item) for item in items), np.False_)
            case ast.In(), ast.Name(name) if isinstance(left, ast.Constant):
                part = as_label(str(left.value))
                holds = np.array([part in text for text in self._text(right)], bool)
                self.sought.setdefault((self._column(name), True), {})[part] = bool(holds.any())
                return holds
            case ast.In(), _:
                return self._compare(left, ast.Eq(), right)
            case ast.Eq() | ast.NotEq(), ast.Constant(bool(wanted)):
                return _COMPARISONS[type(op)](self._truth(left), wanted)
        if type(op) not in _COMPARISONS:
            raise SyntaxError
        compare, sides = _COMPARISONS[type(op)], (left, right)
        texts = [side.value for side in sides if isinstance(side, ast.Constant) and isinstance(side.value, str)]
        if texts and _ISO_DATE.fullmatch(texts[0]):
            first, second = map(self._date, sides)
            return compare(first, second)
        by_equality = isinstance(op, ast.Eq | ast.NotEq)
        if by_equality and (texts or all(map(self._is_text_column, sides))):
            first, second = sorted(sides, key=lambda side: isinstance(side, ast.Constant))
            found, text = self._text(first), self._text(second)
            if texts and isinstance(first, ast.Name):
                text = "" if text in NO_LABEL and text not in found else text
                self.sought.setdefault((self._column(first.id), False), {})[text] = text in found
            return compare(found, text)
        return compare(self._number(left), self._number(right))

    def _column(self, name: str) -> str:
        return require_column(self.samples, self.quoted.get(name, name), "in --where, text needs 'quotes'")

    def _is_text_column(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and cells.TEXT in read_cells(self.samples, self._column(node.id)).kinds

    def _text(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(str(text)):
                return as_label(text.strip())
            case ast.Name(name):
                return labels(self.samples, self._column(name))
        raise SyntaxError

    def _date(self, node: ast.expr) -> Any:
        text = self._text(node)
        if isinstance(node, ast.Name):
            other = np.array([bool(cell) and not _ISO_DATE.match(cell) for cell in text])
            refuse_cells(self.samples, self._column(node.id), other, "must be written as 2021-05-31 for --where")
        return np.array(text, dtype="U10").astype("datetime64[D]")

    def _number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(value) | float(value) | str(value)):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._number(left), self._number(right))
            case ast.Name(name):
                column = self._column(name)
                found = read_cells(self.samples, column)
                refuse_unreadable(self.samples, column, found)
                values = np.where(found.kinds == cells.BELOW, np.nan_to_num(found.values) / 2, found.values)
                return np.where(missing_codes(values), np.nan, values)
        raise SyntaxError
