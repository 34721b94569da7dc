import pytest

from undermap.tables.options import TableOptions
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
        return read_samples(source, target, TableOptions(**options), needs_target=needs_target)

    return run
