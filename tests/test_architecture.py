"""The rules of docs/architecture.md that can be read from the source."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import undermap
from undermap.properties import PROPERTIES

SOURCE = Path(undermap.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
ORDER = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", PAGE, re.MULTILINE)
TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
    if path.parent != SOURCE or not path.name.startswith("__")
}


def imported_by(tree):
    """The package's own modules, lazy imports included."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in (name.removeprefix("undermap.") for name in names if name.startswith("undermap.")):
            yield from [module for module in (name, name.rpartition(".")[0]) if module in TREES][:1]


IMPORTS = {module: set(imported_by(tree)) for module, tree in TREES.items()}


def package(module):
    return module.partition(".")[0]


def test_a_package_imports_only_from_those_above_it():
    assert set(ORDER) == set(map(package, TREES))
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert len(pairs) > 500
    assert [(a, b) for a, b in pairs if ORDER.index(package(b)) > ORDER.index(package(a))] == []


def test_no_modules_import_each_other_in_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(TREES)


def test_commands_share_steps_and_not_each_other():
    among_commands = {other for module in IMPORTS for other in IMPORTS[module] if package(other) == "commands"}
    assert among_commands == {"commands.command"}


def test_only_a_property_knows_its_name():
    knowing = {
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.Dict | ast.MatchValue)
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in PROPERTIES
    }
    # The simulated survey has columns of these names.
    assert {module for module in knowing if package(module) != "properties"} == {"sources.simulated"}


def test_every_public_name_is_described():
    assert all(getattr(undermap, name).__doc__ for name in undermap.__all__)
