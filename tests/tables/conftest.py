import pytest

from undermap.options import TableOptions
from undermap.properties import property_for
from undermap.tables.reading import read_samples


@pytest.fixture
def save(tmp_path):
    def write(content, name="samples.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(save):
    """Read a table given as its text, its bytes, a path or a frame."""

    def run(source, target=None, needs_target=False, **options):
        source = save(source) if isinstance(source, str | bytes) else source
        given = TableOptions(**options)
        return read_samples(source, target, given, property_for(given), needs_target=needs_target)

    return run
