import re
from pathlib import Path

import undermap

ORDER = [
    "core",
    "geo",
    "properties",
    "tables",
    "sources",
    "features",
    "learners",
    "validation",
    "model",
    "mapping",
    "studies",
    "report",
    "commands",
    "cli",
]


def test_a_package_imports_only_from_those_above_it():
    root = Path(undermap.__file__).parent
    upward = [
        (str(path.relative_to(root)), imported)
        for position, package in enumerate(ORDER)
        for path in (root / package).rglob("*.py")
        for imported in re.findall(r"(?:from|import) undermap\.(\w+)", path.read_text())
        if ORDER.index(imported) > position
    ]
    assert upward == []


def test_every_public_name_exists():
    assert all(getattr(undermap, name).__doc__ for name in undermap.__all__)
