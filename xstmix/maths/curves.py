"""Reading the curves of a block, of any layout and dtype, a cache-sized tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from xstmix.maths.compiled import kernel

UNSEEN, ZERO, CONSTANT, VARYING = range(4)
_TILE_VALUES = 400000
_u = np.uint64
_f = np.float32


@kernel
def _classify(flat: np.ndarray, offsets: np.ndarray, step: int, frames: np.ndarray, kinds: np.ndarray) -> None:
    for i in range(len(offsets)):
        seen, first, kind = 0, 0.0, UNSEEN
        for t in frames:
            value = np.float64(flat[_u(offsets[i] + t * step)])
            if abs(value) < np.inf:
                if seen and value != first:
                    kind = VARYING
                    break
                seen, first = seen + 1, value
        if kind == UNSEEN and seen:
            kind = ZERO if first == 0 else CONSTANT if seen > 1 else VARYING
        kinds[i] = kind


@kernel
def _frame_kinds(flat: np.ndarray, offsets: np.ndarray, step: int, kinds: np.ndarray) -> None:
    for t in range(len(kinds)):
        for offset in offsets:
            value = np.float64(flat[_u(offset + t * step)])
            if value == 0:
                kinds[t] = ZERO
            elif abs(value) < np.inf:
                kinds[t] = VARYING
                break


@kernel
def _drop_spikes(y: np.ndarray, limits: np.ndarray, most: int) -> None:
    """Set the few samples that lie furthest beyond `limits` from their curve's level to NaN."""
    for _ in range(most):
        total, found = _f(0), _f(0)
        for t in range(len(y)):
            known = abs(y[t]) < _f(np.inf)
            total += y[t] if known else _f(0)
            found += _f(1) if known else _f(0)
        mean, beyond = total / max(found, _f(1)), _f(0)
        for t in range(len(y)):
            beyond += _f(1) if _f(np.inf) > abs(y[t] - mean) > limits[t] else _f(0)
        if beyond == 0 or found < 3:
            return
        worst, excess = 0, _f(0)
        for t in range(len(y)):
            if _f(np.inf) > abs(y[t] - mean) - limits[t] > excess:
                worst, excess = t, abs(y[t] - mean) - limits[t]
        y[worst] = np.nan


@kernel
def _load(
    flat: np.ndarray,
    offsets: np.ndarray,
    step: int,
    centre: np.ndarray,
    factor: np.ndarray,
    limits: np.ndarray,
    levelled: bool,
    row: np.ndarray,
    y: np.ndarray,
    squares: np.ndarray,
    seen: np.ndarray,
    level: np.ndarray,
    count: np.ndarray,
) -> None:
    """Fill a tile. `factor` is NaN for unused frames; `seen` has no rows where the caller expects no gaps."""
    n, T = y.shape
    if step != 1:  # frames lie far apart: read along each frame, for a few voxels at a time
        for first in range(0, n, 64):
            for t in range(T):
                for i in range(_u(first), _u(min(first + 64, n))):
                    y[i, t] = (flat[_u(offsets[i] + t * step)] - centre[t]) * factor[t]
    for i in range(n):
        if step == 1:
            start = _u(offsets[i])
            for t in range(T):
                row[t] = (flat[start + _u(t)] - centre[t]) * factor[t]
        else:
            for t in range(T):
                row[t] = y[i, t]
        if len(limits):
            _drop_spikes(row, limits, 2 + T // 20)
        total, found = _f(0), _f(0)
        for t in range(T):
            known = abs(row[t]) < _f(np.inf)
            total += min(max(row[t], _f(-1e9)), _f(1e9)) if known else _f(0)
            found += _f(1) if known else _f(0)
        mean = total / max(found, _f(1)) if levelled else _f(0)
        level[i], count[i] = mean, found
        for t in range(T):
            value = min(max(row[t], _f(-1e9)), _f(1e9)) - mean if abs(row[t]) < _f(np.inf) else _f(0)
            y[i, t] = value
            squares[i, t] = value * value
        if len(seen):
            for t in range(T):
                seen[i, t] = _f(1) if abs(row[t]) < _f(np.inf) else _f(0)


@dataclass(frozen=True)
class Units:
    """The map from the data to the values that the model sees: (data - centre) / scale, on the `used` frames.

    With `spike_limits` (T,), a few samples of each curve count as missing if they lie that far from its level.
    """

    centre: np.ndarray
    scale: float
    used: np.ndarray
    times: np.ndarray
    spike_limits: np.ndarray | None = None


@dataclass(frozen=True)
class Tile:
    """n curves as float32 (n, T), with 0 for missing samples. `seen` is None if no sample is missing."""

    y: np.ndarray
    squares: np.ndarray
    seen: np.ndarray | None
    level: np.ndarray
    count: np.ndarray


class Curves:
    """The curves of a block (..., T) that lie `inside`, in the order in which memory holds them.

    `sites` are their flat indices in the block.
    """

    def __init__(self, block: np.ndarray, inside: np.ndarray | None = None) -> None:
        if block.dtype.kind == "b" or block.dtype.char == "e":
            block = block.astype(np.float32)
        elif not block.dtype.isnative or min(block.strides) < 0 or not block.flags.aligned:
            block = np.ascontiguousarray(block, block.dtype.newbyteorder("="))
        self.shape, self.frames = block.shape[:-1], block.shape[-1]
        *steps, self._step = (stride // block.itemsize for stride in block.strides)
        span = 1 + sum((n - 1) * step for n, step in zip(block.shape, (*steps, self._step), strict=True))
        self._flat = as_strided(block, (span,), (block.itemsize,), writeable=False)
        order = np.argsort([-step for step in steps], kind="stable")
        offsets = np.ravel(sum(np.ix_(*(np.arange(self.shape[axis]) * steps[axis] for axis in order))))
        self.sites = np.arange(offsets.size).reshape(self.shape).transpose(order).ravel()
        self._offsets = offsets
        if inside is not None:
            self.keep(inside.transpose(order).ravel())

    def keep(self, chosen: np.ndarray) -> None:
        if not chosen.all():
            self.sites, self._offsets = self.sites[chosen], self._offsets[chosen]

    def kinds(self, used: np.ndarray) -> np.ndarray:
        """For each curve, over the used frames: UNSEEN, ZERO, CONSTANT or VARYING. Lone samples count as varying."""
        kinds = np.empty(len(self.sites), np.uint8)
        _classify(self._flat, self._offsets, self._step, np.flatnonzero(used), kinds)
        return kinds

    def frame_kinds(self) -> np.ndarray:
        """For each frame: UNSEEN, ZERO, or VARYING once it holds any other value."""
        kinds = np.full(self.frames, UNSEEN, np.uint8)
        _frame_kinds(self._flat, self._offsets, self._step, kinds)
        return kinds

    def tiles(self, units: Units, levelled: bool, size: int | None = None) -> Iterator[tuple[np.ndarray, Tile]]:
        """The sites and curves of each tile, valid until the next. `levelled` takes each curve's own mean off."""
        size = size or min(max(_TILE_VALUES // self.frames, 256), 4096) // 16 * 16 | 16
        exact = np.result_type(self._flat.dtype, np.float32)
        centre = units.centre.astype(exact)
        factor = np.where(units.used, 1 / units.scale, np.nan).astype(exact)
        limits = np.array([] if units.spike_limits is None else units.spike_limits, np.float32)
        source = self._step, centre, factor, limits, levelled
        row, full, gaps = np.empty(self.frames, np.float32), units.used.sum(), False
        # Fresh buffers for each tile would be paged in anew, at twice the cost, under the allocator of Dask's workers.
        buffers = np.empty((3, min(size, len(self.sites)), self.frames), np.float32)
        for start in range(0, len(self.sites), size):
            offsets = self._offsets[start : start + size]
            y, squares, marks = buffers[:, : len(offsets)]
            level, count = np.empty((2, len(offsets)), np.float32)
            while True:  # Expect gaps if the last tile had some; go round again if that was wrong.
                seen = marks[: len(offsets) * gaps]
                _load(self._flat, offsets, *source, row, y, squares, seen, level, count)
                gaps = bool(count.min() < full)
                if len(seen) or not gaps:
                    break
            yield self.sites[start : start + size], Tile(y, squares, seen if gaps else None, level, count)
