"""The largest table that is read."""

from undermap.core.errors import InputError

MAX_BYTES = 2 * 10**9
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000


def check_size(name: str, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    for count, limit, noun in (
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{name} has {count:,} {noun} or more, and the limit is {limit:,}. "
                "Remove the columns that are not needed, or split the table."
            )
