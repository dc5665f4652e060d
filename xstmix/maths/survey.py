"""The first look at the data: what it holds, and a bounded sample of it.

The sample is made of small patches, so that its voxels have neighbours. Each patch of the whole grid has a rank,
hashed from its place and the seed, and the patches of lowest rank are taken. No chunking can change that choice.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xstmix.maths.curves import CONSTANT, UNSEEN, VARYING, Curves, Units

Region = tuple[slice, ...]


def scrambled(keys: np.ndarray, seed: int = 0) -> np.ndarray:
    """The SplitMix64 hash of each key."""
    x = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@dataclass(frozen=True)
class Patches:
    """A tiling of the grid (B, n0, n1, n2) by boxes of about `voxels`."""

    shape: tuple[int, ...]
    voxels: int = 240

    @property
    def sides(self) -> tuple[int, ...]:
        sides, left = [1] * 4, float(self.voxels)
        for done, axis in enumerate(sorted((1, 2, 3), key=lambda axis: self.shape[axis])):
            sides[axis] = max(1, min(self.shape[axis], round(left ** (1 / (3 - done)))))
            left /= sides[axis]
        return tuple(sides)

    def of(self, *coordinates: np.ndarray) -> np.ndarray:
        """The patch that holds each voxel."""
        counts = tuple(-(-n // side) for n, side in zip(self.shape, self.sides, strict=True))
        return np.ravel_multi_index([c // side for c, side in zip(coordinates, self.sides, strict=True)], counts)

    def _edges(self, region: Region) -> list[np.ndarray]:
        return [
            np.maximum(np.arange(s.start // side * side, s.stop, side), s.start)
            for s, side in zip(region, self.sides, strict=True)
        ]

    def within(self, region: Region) -> np.ndarray:
        """The patches that a block touches, as a 4D array."""
        return self.of(*np.ix_(*self._edges(region)))

    def total(self, values: np.ndarray, region: Region) -> np.ndarray:
        """A block's values, summed over each of the patches `within` it."""
        for axis, edges in enumerate(self._edges(region)):
            if len(edges) < values.shape[axis]:
                parts = np.split(values, edges[1:] - edges[0], axis)
                values = np.stack([part.sum(axis, np.float32) for part in parts], axis)
        return values

    def spread(self, values: np.ndarray, region: Region) -> np.ndarray:
        """One value for each of the patches `within` a block, repeated for its voxels."""
        for axis, edges in reversed(list(enumerate(self._edges(region)))):
            values = np.repeat(values, np.diff(edges, append=region[axis].stop), axis)
        return values


@dataclass(frozen=True)
class Selection:
    """Which voxels get a label: those of at least this kind (see `Curves.kinds`) on the `used` frames."""

    least: int
    used: np.ndarray

    def curves(self, block: np.ndarray, mask: np.ndarray | None) -> Curves:
        curves = Curves(block, mask)
        if self.least > UNSEEN:
            curves.keep(curves.kinds(self.used) >= self.least)
        return curves


@dataclass(frozen=True)
class Voxels:
    """Some voxels' coordinates (n, 4), curves (n, T) and ranks."""

    places: np.ndarray
    values: np.ndarray
    ranks: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.places[rows], self.values[rows], self.ranks[rows])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Plan:
    """What to sample: all if at most `whole` voxels are selected, else about `size`; or just the `wanted` patches."""

    patches: Patches
    selection: Selection
    whole: int
    size: int
    seed: int
    wanted: np.ndarray | None = None
    checksum: bool = False


@dataclass(frozen=True)
class Survey:
    """Counts of voxels by kind, the kind of each frame, the sample, and the blocks with nothing selected."""

    plan: Plan
    kinds: np.ndarray
    frames: np.ndarray
    sample: Voxels
    empty: tuple[Region, ...]
    checksum: int

    @property
    def selected(self) -> int:
        return int(self.kinds[self.plan.selection.least :].sum())

    @property
    def mostly_constant(self) -> bool:
        return bool(self.kinds[CONSTANT] > self.kinds[VARYING])

    def __add__(self, other: Self) -> Self:
        parts = [self.sample, other.sample]
        if self.plan.wanted is None and self.selected + other.selected > self.plan.whole:
            ranks = np.concatenate([part.ranks for part in parts])
            last = np.sort(ranks)[min(self.plan.size, len(ranks)) - 1]
            parts = [part[part.ranks <= last] for part in parts]
        return replace(
            self,
            kinds=self.kinds + other.kinds,
            frames=np.maximum(self.frames, other.frames),
            sample=parts[0] + parts[1],
            empty=self.empty + other.empty,
            checksum=(self.checksum + other.checksum) % 2**64,
        )


def _checksum(curves: Curves, region: Region, shape: tuple[int, ...]) -> int:
    """A hash of the curves and their places, that adds over blocks."""
    T, total = curves.frames, 0
    keys = scrambled(np.arange(T)) | np.uint64(1)
    for sites, tile in curves.tiles(Units(np.zeros(T), 1.0, np.ones(T, bool), np.zeros(T)), levelled=False):
        places = [c + s.start for c, s in zip(np.unravel_index(sites, curves.shape), region, strict=True)]
        bits = (tile.y if tile.seen is None else np.where(tile.seen, tile.y, np.float32(np.nan))).view(np.uint32)
        total += int(scrambled(bits @ keys + scrambled(np.ravel_multi_index(places, shape))).sum())
    return total % 2**64


def survey(plan: Plan, region: Region, block: np.ndarray, mask: np.ndarray | None) -> Survey:
    curves = Curves(block, mask)
    kinds = curves.kinds(plan.selection.used)
    curves.keep(kinds >= plan.selection.least)
    taken = np.zeros(curves.shape, bool)
    taken.reshape(-1)[curves.sites] = True
    patches = plan.patches.within(region)
    if plan.wanted is not None:
        taken &= plan.patches.spread(np.isin(patches, plan.wanted), region)
    elif len(curves.sites) > plan.whole:
        ranks = scrambled(patches, plan.seed)
        order = np.argsort(ranks, axis=None)
        counts = np.cumsum(plan.patches.total(taken, region).ravel()[order], dtype=np.int64)
        taken &= plan.patches.spread(ranks <= ranks.ravel()[order[np.searchsorted(counts, plan.size)]], region)
    where = np.unravel_index(np.flatnonzero(taken), taken.shape)
    places = np.column_stack(where) + [s.start for s in region]
    return Survey(
        plan,
        np.array([np.count_nonzero(kinds == kind) for kind in range(VARYING + 1)]),
        curves.frame_kinds(),
        Voxels(places, block[where], scrambled(plan.patches.of(*places.T), plan.seed)),
        () if len(curves.sites) else (region,),
        _checksum(curves, region, plan.patches.shape) if plan.checksum else 0,
    )
