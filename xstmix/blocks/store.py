"""Arrays in Zarr. Spilled state, staged data and checkpoints all go through `Stored`."""

import math
import os
import shutil
import uuid
import weakref
from functools import cached_property, partial
from typing import Any

import dask.array as da
import fsspec
import numpy as np

from xstmix.blocks.split import Chunks, Region, fresh_name, from_tasks, regions


def remove(url: str) -> None:
    """Delete a folder of ours, if it is there."""
    files, path = fsspec.url_to_fs(url)
    files.invalidate_cache()
    if files.exists(path):
        files.rm(path, recursive=True)


def located(place: str | os.PathLike[str]) -> str:
    """A URL as it is, or a path that means the same in every process."""
    place = os.fspath(place)
    return place if "://" in place else os.path.abspath(os.path.expanduser(place))


def free_space(place: str) -> float:
    """In bytes. An object store counts as endless."""
    return math.inf if "://" in place else shutil.disk_usage(place).free


def check_room(place: str, needed: int, option: str) -> None:
    """Fail now, and not hours into a fit, if a local folder cannot be written or is too small."""
    if "://" in place:
        return
    try:
        os.makedirs(place, exist_ok=True)
        if not os.access(place, os.W_OK):
            raise PermissionError("no permission to write")
    except OSError as error:
        raise OSError(f"Cannot write to {place} ({error}). Pass {option}= with a folder that you can write.") from error
    free = free_space(place)
    if free < needed:
        raise OSError(
            f"This needs {needed / 1e9:.2f} GB of disk space, but {place} has {free / 1e9:.2f} GB free. "
            f"Free some, or pass {option}= with a folder on a larger disk."
        )


def _remove_in_owner(url: str, process: int) -> None:
    if os.getpid() == process:
        remove(url)


class Lease:
    """A new folder under `parent`, removed once nothing in this process refers to it. Copies own nothing."""

    def __init__(self, parent: str) -> None:
        self.url = f"{parent.rstrip('/')}/xstmix-{uuid.uuid4().hex}"
        self.end = weakref.finalize(self, _remove_in_owner, self.url, os.getpid())

    def __getstate__(self) -> dict[str, str]:
        return {"url": self.url}

    def __deepcopy__(self, memo: dict) -> "Lease":
        return self


def cell_within(written: Chunks, wanted: tuple[int, ...]) -> tuple[int, ...]:
    """A Zarr chunk shape near `wanted` that no two of the blocks `written` share."""

    def side(sizes: tuple[int, ...], want: int) -> int:
        if len(sizes) == 1:
            return min(want, sizes[0])
        common = math.gcd(*sizes[:-1])
        return next((n for n in range(min(want, common), want // 4, -1) if common % n == 0), common)

    return tuple(side(sizes, want) for sizes, want in zip(written, wanted, strict=True))


class Stored:
    """An uncompressed Zarr array that tasks write and read by region."""

    def __init__(self, url: str, lease: Lease | None = None) -> None:
        self.url, self._lease = url, lease

    def __getstate__(self) -> dict[str, Any]:
        return {"url": self.url, "_lease": self._lease}

    def create(self, shape: tuple[int, ...], dtype: np.dtype | type, cell: tuple[int, ...], checked: bool) -> "Stored":
        """Make the array. `checked` adds a checksum to each chunk, for what outlives the process."""
        import zarr
        from zarr.codecs import Crc32cCodec

        codecs = [Crc32cCodec()] if checked else None
        zarr.create_array(self.url, shape=shape, dtype=np.dtype(dtype), chunks=cell, compressors=codecs, overwrite=True)
        return self

    @cached_property
    def _array(self) -> Any:
        import zarr

        opened: Any = zarr.open_array(self.url, mode="r+", zarr_format=3)
        return zarr.Array(zarr.AsyncArray(opened.metadata, opened.store_path, config={"write_empty_chunks": True}))

    @property
    def whole(self) -> bool:
        """Whether every chunk is there. Zarr would read a lost one as zeros."""
        return bool(self._array.nchunks_initialized == self._array.nchunks)

    def write(self, region: Region, block: np.ndarray) -> None:
        self._array[region] = block

    def read(self, region: Region) -> np.ndarray:
        return self._array[region]

    def blocks(self, chunks: Chunks, depth: tuple[int, ...] | None = None) -> da.Array:
        """The array in any chunks, each with a halo of `depth` where it has a neighbour.

        Every task reads its own halo, so no block waits in memory for its neighbours.
        """
        depth = depth or (0,) * len(chunks)
        shape = tuple(map(sum, chunks))
        tasks, sizes = {}, [list(axis) for axis in chunks]
        for index, region in regions(chunks):
            wide = widened(region, depth, shape)
            tasks[index] = (partial(self.read, wide),)
            for axis, i in enumerate(index):
                sizes[axis][i] = wide[axis].stop - wide[axis].start
        return from_tasks(fresh_name("read"), tasks, tuple(map(tuple, sizes)), self._array.dtype)


def widened(region: Region, depth: tuple[int, ...], shape: tuple[int, ...]) -> Region:
    return tuple(slice(max(s.start - d, 0), min(s.stop + d, n)) for s, d, n in zip(region, depth, shape, strict=True))
