"""What the machine refuses, as a message with its remedy."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from undermap.core.errors import InputError

_FULL = "Free some space and run again."
_TOO_MANY = "Raise the limit, as with ulimit -n 1024, or give fewer --threads."
_REMEDIES = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or write to a disk without one. FAT32 stops at 4 GB.",
    errno.EMFILE: _TOO_MANY,
    errno.ENFILE: _TOO_MANY,
    errno.ENAMETOOLONG: "Choose a shorter name.",
}


@contextmanager
def in_plain_words() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not error.errno or error.errno == errno.EPIPE:
            raise
        named = f" ({error.filename})" if error.filename else ""
        remedy = _REMEDIES.get(error.errno, "Check the disk and its permissions, and run again.")
        raise InputError(f"{os.strerror(error.errno)}{named}. {remedy}") from error
