"""Choose Dask chunks for an image in a file."""

import math
from collections.abc import Hashable, Sequence

import xarray as xr

from xstmix.inputs.dimensions import time_candidates

BLOCK_BYTES = 64 * 2**20


def grown_chunks(
    shape: Sequence[int], itemsize: int, stored: Sequence[int], order: Sequence[int], limit: int = BLOCK_BYTES
) -> tuple[int, ...]:
    """Merge the `stored` chunks, along the axes in `order`, into even blocks of at most `limit` bytes."""
    chunks = [max(1, min(chunk, length)) for chunk, length in zip(stored, shape, strict=True)]
    for axis in order:
        room = max(1, limit // (itemsize * math.prod(chunks)))
        count = max(1, math.ceil(shape[axis] / chunks[axis]))
        blocks = math.ceil(count / room)
        chunks[axis] = max(1, min(shape[axis], chunks[axis] * math.ceil(count / blocks)))
        if blocks > 1:
            break
    return tuple(chunks)


def file_chunks(data: xr.DataArray) -> dict[Hashable, int]:
    """Chunks that never split one of the file's own, and hold whole curves where those allow it."""
    preferred = data.encoding.get("preferred_chunks", {})
    time = [data.dims.index(dim) for dim in time_candidates(data)]
    order = [*time, *(axis for axis in reversed(range(data.ndim)) if axis not in time)]
    stored = [preferred.get(dim, 1) for dim in data.dims]
    return dict(zip(data.dims, grown_chunks(data.shape, data.dtype.itemsize, stored, order), strict=True))
