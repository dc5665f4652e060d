"""Sweeps of a spatial prior over blocks with halos. The state has shape (K, B, n0, n1, n2)."""

from functools import partial

import dask.array as da
import numpy as np
from dask.array.overlap import overlap

from xstmix.blocks.split import Chunks, Region, cubes
from xstmix.blocks.store import Stored, cell_within, widened
from xstmix.blocks.workspace import Kept, Output, Workspace, in_chunks
from xstmix.maths.priors import Prior

_BLOCK_BYTES = 64 * 2**20
_ONE_TASK = 2**19  # values of state below which halos cost more than a second core gains


def state_cell(chunks: Chunks) -> tuple[int, ...]:
    """The Zarr chunk shape for state that is written in `chunks`: small, so that halos read little in vain."""
    shape = tuple(map(sum, chunks))
    rows = 32 if chunks[2][0] >= 8 else 128
    return cell_within(chunks, (shape[0], 1, 32, rows, max(128, 2**15 // (min(32, shape[2]) * min(rows, shape[3])))))


def _swept(
    prior: Prior, depth: tuple[int, ...], shape: tuple[int, ...], region: Region, loglik: np.ndarray, pi: np.ndarray
) -> Output:
    wide = widened(region, depth, shape)
    core = tuple(slice(s.start - w.start, s.stop - w.start) for s, w in zip(region, wide, strict=True))
    return Output(*prior.sweep(loglik, pi, core))


def _with_halo(state: Kept, chunks: Chunks, depth: tuple[int, ...]) -> da.Array:
    if isinstance(state, Stored):
        return state.blocks(chunks, depth)
    blocks = in_chunks(state, chunks)
    return overlap(blocks, dict(enumerate(depth)), "none", allow_rechunk=False) if any(depth) else blocks


def _joined(sizes: tuple[int, ...], least: int) -> tuple[int, ...]:
    """Join neighbouring chunks until each is at least `least` long."""
    joined: list[int] = []
    for size in sizes:
        if joined and joined[-1] < least:
            joined[-1] += size
        else:
            joined.append(size)
    if len(joined) > 1 and joined[-1] < least:
        joined[-2:] = [sum(joined[-2:])]
    return tuple(joined)


def sweep(
    workspace: Workspace, prior: Prior, loglik: Kept, pi: Kept | None, chunks: Chunks, into: str | None = None
) -> tuple[Kept, np.ndarray]:
    """The prior's new π and its totals, from log-likelihoods that were written in `chunks`.

    Blocks are cut anew, since the state is far smaller than the data and halos favour large, compact blocks.
    """
    shape = tuple(map(sum, chunks))
    K, size = shape[0], int(np.prod(shape))
    stored = into is not None or workspace.spills(4 * size)
    cell = state_cell(chunks) if stored else (K, 1, 1, 1, 1)
    # Many clusters get more room, or their blocks would be mostly halo.
    voxels = max(min(workspace.memory // 24, _BLOCK_BYTES) * (1 + (K > 32)), 2**20) // (4 * K)
    blocks = ((K,), *cubes(shape[1:], voxels, min(workspace.workers, size // _ONE_TASK), cell[1:]))
    if not workspace.spills(4 * size):  # `overlap` cannot reach past the next block
        blocks = (*blocks[:2], *(_joined(sizes, prior.reach) for sizes in blocks[2:]))
    depth = (0, 0, *(prior.reach * (len(sizes) > 1) for sizes in blocks[2:]))
    inputs = [None if state is None else _with_halo(state, blocks, depth) for state in (loglik, pi)]
    return workspace.keep(partial(_swept, prior, depth, shape), inputs, blocks, cell, into=into)
