"""How arrays of shape (B, n0, n1, n2, ...) are cut into blocks."""

import itertools
import math
import uuid
from collections.abc import Collection, Iterator
from functools import partial

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

Chunks = tuple[tuple[int, ...], ...]
Region = tuple[slice, ...]


def fresh_name(prefix: str) -> str:
    """A graph key that costs no hashing of the data."""
    return f"{prefix}-{uuid.uuid4().hex}"


def regions(chunks: Chunks) -> Iterator[tuple[tuple[int, ...], Region]]:
    """Each block's index, and its place in the whole array."""
    edges = [[0, *itertools.accumulate(sizes)] for sizes in chunks]
    for index in itertools.product(*(range(len(sizes)) for sizes in chunks)):
        yield index, tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, index, strict=True))


def regular(shape: tuple[int, ...], block: tuple[int, ...]) -> Chunks:
    return tuple((size,) * (n // size) + (n % size,) * (n % size > 0) for n, size in zip(shape, block, strict=True))


def from_tasks(name: str, tasks: dict, chunks: Chunks, dtype: np.dtype | type, *needs: da.Array) -> da.Array:
    """A Dask array from one task for each block index."""
    layer: dict = {(name, *index): task for index, task in tasks.items()}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=needs)  # type: ignore[arg-type]
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def as_blocks(array: np.ndarray | da.Array, chunks: Chunks) -> da.Array:
    """The array in the given chunks. The blocks of a NumPy array are views, where `da.from_array` would copy."""
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    return from_tasks(fresh_name("view"), {i: array[region] for i, region in regions(chunks)}, chunks, array.dtype)


def slabs(shape: tuple[int, ...], voxels: int, workers: int = 1) -> Chunks:
    """Chunks of at most `voxels` that cut the leading axes first, in a number that keeps the workers equally busy."""
    pieces = -(-math.prod(shape) // voxels)
    pieces = -(-pieces // workers) * workers
    block = []
    for n in shape:
        block.append(-(-n // min(n, pieces)))
        pieces = -(-pieces // n)
    return regular(shape, tuple(block))


def cubes(shape: tuple[int, ...], voxels: int, workers: int, cell: tuple[int, ...]) -> Chunks:
    """Chunks of about `voxels` at most, made of whole cells, with little surface. Images are parted first."""
    counts = [1] * len(shape)

    def sides() -> tuple[int, ...]:
        return tuple(min(n, c * -(-n // (k * c))) for n, k, c in zip(shape, counts, cell, strict=True))

    while math.prod(block := sides()) > voxels or math.prod(map(len, regular(shape, block))) < workers:
        divisible = [axis for axis in range(len(shape)) if block[axis] > cell[axis]]
        if not divisible:
            break
        counts[max(divisible, key=lambda axis: (axis == 0, block[axis]))] += 1
    return regular(shape, sides())


def coarsened(chunks: Chunks, voxels: int) -> Chunks:
    """Regular chunks made by joining the given ones, last axis first, until a block has `voxels`."""
    shape, block = tuple(map(sum, chunks)), [max(sizes) for sizes in chunks]
    for axis in reversed(range(len(block))):
        block[axis] = min(shape[axis], block[axis] * -(-voxels // math.prod(block)))
    return regular(shape, tuple(block))


def without(array: da.Array, unread: Collection[tuple[int, ...]]) -> da.Array:
    """The array with zeros in the blocks whose leading four indices are in `unread`, so that nothing reads them."""
    if not unread:
        return array
    tasks = {
        index: (partial(np.broadcast_to, array.dtype.type(0), [s.stop - s.start for s in region]),)
        if index[:4] in unread
        else (array.name, *index)
        for index, region in regions(array.chunks)
    }
    return from_tasks(fresh_name("sparse"), tasks, array.chunks, array.dtype, array)
