"""Where an archive lives, its list of files, and which of them hold a place."""

import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import LRUCache, cached

from undermap.core.cache import disk_cache
from undermap.core.errors import InputError, ServiceError
from undermap.core.progress import notice
from undermap.sources.keeping import DamagedError, checked, recalled
from undermap.sources.remote import NotFoundError, Remote
from undermap.sources.services import ARCHIVE_INDEX, service_url
from undermap.sources.utm import Boxes

_FILES_SUFFIX, _MOSAIC_SUFFIX = "/aef/v1/annual", "/aef-mosaic"
_EDGES = ["utm_west", "utm_south", "utm_east", "utm_north"]
_COLUMNS = ["year", "crs", "path", *_EDGES]
_TAIL_BYTES = 1 << 18


@dataclass(frozen=True)
class Hosts:
    """One root that the user gave, or the public mirror with a second host behind it.

    Pickled copies compare equal, so a worker keeps what it holds in memory from one task to the next.
    """

    remotes: tuple[Remote, ...] = field(compare=False)
    mosaic: Remote | None = field(compare=False)
    _failed: set[str] = field(default_factory=set, compare=False)
    _identity: uuid.UUID = field(default_factory=uuid.uuid4)

    @classmethod
    def of(cls, root: str | None) -> Hosts:
        if root is None:
            first, second = (Remote(service_url(name)) for name in ("UNDERMAP_ARCHIVE", "UNDERMAP_ARCHIVE_FALLBACK"))
            return cls(
                (first,) if first.root == second.root else (first, second), Remote(service_url("UNDERMAP_MOSAIC"))
            )
        remote = Remote(root)
        if "://" in root and not remote.is_url:
            raise InputError(f"--embeddings cannot read {root}. Give the archive's https:// address, or a folder.")
        has_sibling = remote.is_url and remote.root.endswith(_FILES_SUFFIX)
        return cls((remote,), Remote(_MOSAIC_SUFFIX.join(root.rsplit(_FILES_SUFFIX, 1))) if has_sibling else None)

    @property
    def root(self) -> str:
        return self.remotes[0].root

    @property
    def is_url(self) -> bool:
        return self.remotes[0].is_url

    def first_to_answer[Result](
        self, read: Callable[[Remote], Result], is_cached: Callable[[Remote], bool] = lambda remote: False
    ) -> Result:
        """``read`` runs whole against one host, as the hosts need not hold the same bytes at the same offsets."""
        *preferred, last = sorted(self.remotes, key=lambda remote: (not is_cached(remote), remote.root in self._failed))
        for remote in preferred:
            try:
                return read(remote)
            except NotFoundError:
                continue
            except ServiceError:
                if remote.root not in self._failed:
                    self._failed.add(remote.root)
                    notice(f"{remote.root} is failing; trying {last.root}.")
        return read(last)


class Index:
    def __init__(self, table: pa.Table) -> None:
        years = table["year"].to_numpy()
        self.years: list[int] = np.unique(years).tolist()
        self._keys, self._paths = years << 16 | table["epsg"].to_numpy(), table["path"]
        self._edges = np.stack([table[name].to_numpy() for name in _EDGES])

    def files_under(self, boxes: Boxes) -> Iterator[tuple[str, Boxes]]:
        """The path of each file that is touched, with the boxes that touch it."""
        key = boxes.year << 16 | boxes.epsg
        first, last = np.searchsorted(self._keys, [key, key + 1])
        low, high, files = boxes.edges[:2], boxes.edges[2:], self._edges[:, first:last]
        near = (files[:2] < high.max(axis=1)[:, None]) & (files[2:] > low.min(axis=1)[:, None])
        for row in first + np.flatnonzero(near.all(axis=0)):
            west, south, east, north = self._edges[:, row]
            touching = np.flatnonzero((high[0] > west) & (low[0] < east) & (high[1] > south) & (low[1] < north))
            if len(touching):
                yield self._paths[row].as_py(), boxes[touching]


@cached(LRUCache(maxsize=4), condition=threading.Condition())
def index_of(hosts: Hosts) -> Index:
    """The index, which is downloaded once and then kept."""
    if hosts.is_url and (stored := recalled(_key(hosts), lambda data: Index(pa.ipc.open_stream(data).read_all()))):
        return stored
    return download_index(hosts)


def download_index(hosts: Hosts) -> Index:
    try:
        table = hosts.first_to_answer(lambda remote: checked(ARCHIVE_INDEX, lambda afresh: _read_table(remote)))
    except NotFoundError:
        raise InputError(
            f"{hosts.root} holds no {ARCHIVE_INDEX}. Give --embeddings the root of an archive, where that file lies."
        ) from None
    if not len(table):
        raise InputError(f"{hosts.root}/{ARCHIVE_INDEX} lists no files. Give --embeddings another archive.")
    index = Index(table)
    if hosts.is_url:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write(table)
        disk_cache().put(_key(hosts), sink.getvalue().to_pybytes())
    return index


def _key(hosts: Hosts) -> str:
    return f"index 1 of {hosts.root}"


def _read_table(remote: Remote) -> pa.Table:
    try:
        return _tidied(_read_columns(remote))
    except (pa.ArrowException, OSError, KeyError) as error:
        raise (DamagedError if remote.is_url else InputError)(
            f"{remote.root}/{ARCHIVE_INDEX} is not an archive's index, which is a Parquet file with the columns "
            f"{', '.join(_COLUMNS)}: {str(error).splitlines()[0]}"
        ) from None


def _read_columns(remote: Remote) -> pa.Table:
    """Most of the file is outlines, so only the wanted columns are fetched, into their places in a blank copy."""
    tail, size = remote.read_with_size(ARCHIVE_INDEX, -_TAIL_BYTES)
    footer = int.from_bytes(tail[-8:-4], "little") + 8
    if len(tail) < footer <= size and tail.endswith(b"PAR1"):
        tail = remote.read(ARCHIVE_INDEX, -footer)
    copy = np.zeros(size, np.uint8)
    copy[size - len(tail) :] = np.frombuffer(tail, np.uint8)
    file = pq.ParquetFile(pa.BufferReader(pa.py_buffer(copy)), page_checksum_verification=True)
    row_groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = [group.column(number) for group in row_groups for number in range(group.num_columns)]
    spans = [
        (start, chunk.total_compressed_size)
        for chunk in chunks
        if chunk.path_in_schema in _COLUMNS
        and (start := chunk.dictionary_page_offset or chunk.data_page_offset) < size - len(tail)
    ]
    for (start, length), data in zip(spans, remote.read_ranges(ARCHIVE_INDEX, spans), strict=True):
        copy[start : start + length] = np.frombuffer(data, np.uint8)
    return file.read(columns=_COLUMNS)


def _tidied(table: pa.Table) -> pa.Table:
    # The last three segments of a path are the same on every host.
    paths = pc.extract_regex(table["path"].cast(pa.string()), r"(?P<tail>(?:[^/]+/){0,2}[^/]+)$")
    columns = {
        "year": table["year"].cast(pa.int64()),
        "epsg": pc.utf8_slice_codeunits(table["crs"].cast(pa.string()), -5).cast(pa.int64()),
        "path": pc.struct_field(paths, "tail"),
        **{name: table[name].cast(pa.float64()) for name in _EDGES},
    }
    return pa.table(columns).drop_null().sort_by([(name, "ascending") for name in ("year", "epsg", "path")])
