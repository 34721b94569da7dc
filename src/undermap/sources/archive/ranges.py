"""Many byte ranges of one file, in few requests."""

from undermap.core.errors import ServiceError
from undermap.core.running import in_parallel
from undermap.sources.remote import Remote

# Bytes worth wasting to save a request, and the length past which a retry would waste more.
_GAP, _LONGEST = 1 << 16, 1 << 22
_AT_ONCE = 32


def read_ranges(remote: Remote, path: str, spans: list[tuple[int, int]]) -> list[memoryview]:
    """The bytes of each (offset, length)."""
    runs: list[list[int]] = []
    run_of = {}
    for start, length in sorted(span for span in spans if span[1]):
        if not runs or start - runs[-1][1] > _GAP or start + length - runs[-1][0] > _LONGEST:
            runs.append([start, start])
        runs[-1][1] = max(runs[-1][1], start + length)
        run_of[start, length] = len(runs) - 1

    def read(run: list[int]) -> memoryview:
        data = remote.read(path, *run)
        if len(data) < run[1] - run[0]:
            raise ServiceError(f"{remote.root}/{path} is cut short: it ends before byte {run[1]:,}.")
        return memoryview(data)

    replies = list(in_parallel(read, runs, threads=_AT_ONCE if remote.is_url else 1))

    def piece(start: int, length: int) -> memoryview:
        run = run_of[start, length]
        return replies[run][start - runs[run][0] :][:length]

    return [piece(*span) if span[1] else memoryview(b"") for span in spans]
