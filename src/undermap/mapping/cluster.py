"""Tiles on a Dask cluster. Workers read the sources themselves and send their tiles back, so they share no disk."""

import pickle
from collections.abc import Iterator
from functools import cache
from itertools import islice

from threadpoolctl import threadpool_limits

from undermap.core.arrays import Floats
from undermap.core.errors import InputError, import_extra
from undermap.geo.grid import Window
from undermap.mapping.tile import MapJob, render_tile


def tiles_from_cluster(
    address: str, job: MapJob, windows: list[Window]
) -> Iterator[tuple[Window, list[Floats] | None]]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check --scheduler.") from error
    with client:
        # As a task, the job can be made again when a worker dies; scattered data would be lost with it.
        shared = client.submit(pickle.loads, pickle.dumps(job))
        waiting = iter(windows)
        first = islice(waiting, max(3 * sum(client.nthreads().values()), 8))
        running = distributed.as_completed(
            [client.submit(_render, shared, window) for window in first], loop=client.loop
        )
        for future in running:
            yield future.result()
            for window in islice(waiting, 1):
                running.add(client.submit(_render, shared, window))


def _render(job: MapJob, window: Window) -> tuple[Window, list[Floats] | None]:
    _pin_blas()
    return window, render_tile(job, window)


@cache
def _pin_blas() -> None:
    threadpool_limits(1, user_api="blas")
