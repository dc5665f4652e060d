"""The sample, laid out on a lattice of its own, with the exact EM steps that run on it."""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from xstmix.maths import voxelwise
from xstmix.maths.curves import Curves, Tile, Units
from xstmix.maths.estep import Likelihood
from xstmix.maths.lattice import Coupling, Lattice
from xstmix.maths.model import Model, Sums
from xstmix.maths.priors import weigh
from xstmix.maths.survey import Patches, Voxels

_CELL_VOXELS = 25


def units_of(values: np.ndarray, used: np.ndarray, times: np.ndarray, centred: bool) -> Units:
    """Units in which a typical sample is about 1, whatever the data's own are, and however wild a few voxels are."""
    some = values[:: max(1, len(values) // 512)].astype(float)
    some = np.sort(np.where(np.isfinite(some) & used, some, np.nan), axis=0)
    counts = np.isfinite(some).sum(axis=0)
    median = some[np.maximum(counts - 1, 0) // 2, np.arange(len(used))]
    median = np.where(counts > 0, median, np.median(median[counts > 0]) if counts.any() else 0)
    deviations = np.abs(some - median)
    deviations = deviations[deviations > 0]
    scale = np.quantile(deviations, 0.68) if len(deviations) else np.abs(median).max()
    scale, middle = float(scale) or 1.0, np.median(median)
    return Units(median.clip(middle - 1e9 * scale, middle + 1e9 * scale) * centred, scale, used, times)


def _packed(places: np.ndarray, patches: Patches, whole: bool) -> np.ndarray:
    """Coordinates on a small grid: the image less its empty planes if that is small enough, else a stack of patches."""
    if whole:
        columns = []
        for column in places.T:
            taken, inverse = np.unique(column, return_inverse=True)
            columns.append(np.append(0, np.cumsum(np.minimum(np.diff(taken), 2)))[inverse])
        if math.prod(int(column.max()) + 1 for column in columns) <= 8 * len(places) + 50_000:
            return np.column_stack(columns)
    packed = places % patches.sides
    packed[:, 0] = np.unique(patches.of(*places.T), return_inverse=True)[1]
    return packed


def _lattice_of(places: tuple[np.ndarray, ...], coupling: Coupling) -> tuple[Lattice, np.ndarray]:
    """The smallest lattice that holds these places, and the site of each."""
    inside = np.zeros([int(column.max()) + 1 for column in places], bool)
    inside[places] = True
    lattice = Lattice(inside, coupling)
    return lattice, lattice.view(np.arange(lattice.size)[None])[0][places]


class Sample:
    """n voxels. Arrays over them are (channel, n), or (channel, site) on the `lattice`."""

    def __init__(self, voxels: Voxels, patches: Patches, whole: bool, coupling: Coupling, units: Units) -> None:
        self.voxels = voxels[np.argsort(np.ravel_multi_index(tuple(voxels.places.T), patches.shape))]
        self.patches, self.whole, self.units, self.n = patches, whole, units, len(voxels)
        self.places = tuple(_packed(self.voxels.places, patches, whole).T)
        self.lattice, self.sites = _lattice_of(self.places, coupling)
        self._tiles: dict[bool, Tile] = {}

    def of(self, voxels: Voxels) -> "Sample":
        return Sample(voxels, self.patches, self.whole, self.lattice.coupling, self.units)

    def tile(self, levelled: bool) -> Tile:
        if levelled not in self._tiles:
            self._tiles[levelled] = next(Curves(self.voxels.values).tiles(self.units, levelled, self.n))[1]
        return self._tiles[levelled]

    def in_units(self, units: Units) -> "Sample":
        return Sample(self.voxels, self.patches, self.whole, self.lattice.coupling, units)

    @cached_property
    def observed(self) -> float:
        """The share of the samples that are not missing, on the used frames."""
        return float(self.tile(levelled=True).count.mean() / self.units.used.sum())

    def placed(self, values: np.ndarray) -> np.ndarray:
        flat = self.lattice.zeros(len(values))
        voxelwise.scatter(np.ascontiguousarray(values, np.float32), self.sites, flat)
        return flat

    def picked(self, flat: np.ndarray) -> np.ndarray:
        return flat.take(self.sites, axis=1)

    @cached_property
    def adjacent(self) -> np.ndarray:
        """(2 * axes, n): each voxel's neighbour one step either way along each axis, or -1."""
        index = np.full(self.lattice.size, -1)
        index[self.sites] = np.arange(self.n)
        steps = [sign * step for step in self.lattice.steps for sign in (1, -1)]
        return index[self.sites + np.array(steps, int)[:, None]]

    @cached_property
    def _cells(self) -> tuple[Lattice, sparse.csr_array]:
        sides = Patches(self.lattice.shape, _CELL_VOXELS if self.n > 40 * _CELL_VOXELS else 1).sides
        places = tuple(place // side for place, side in zip(self.places, sides, strict=True))
        lattice, sites = _lattice_of(places, self.lattice.coupling)
        scale = (np.bincount(sites)[sites] ** -0.5).astype(np.float32)
        return lattice, sparse.csr_array((scale, (sites, np.arange(self.n))), shape=(lattice.size, self.n))

    def pooled(self, curves: np.ndarray, blurs: tuple[int, ...]) -> list[np.ndarray]:
        """Curves (n, T) summed over small boxes, which are then blurred so many times: (boxes, T) for each."""
        lattice, pooling = self._cells
        flat, inside, pooled = np.ascontiguousarray((pooling @ curves).T), lattice.inside > 0, []
        for before, after in zip((0, *blurs), blurs, strict=False):
            flat = lattice.blur(flat, after - before)
            pooled.append((flat[:, inside] * (1 + lattice.degree[inside]) ** (0.5 * (after > 0))).T)
        return pooled

    @cached_property
    def smooth_fields(self) -> np.ndarray:
        """(terms, n): polynomials in the voxels' places, of mean 0 and variance 1."""
        places = self.voxels.places[:, 1:].T
        axes = [((p - p.min()) / np.ptp(p) * 2 - 1).astype(np.float32) for p in places if np.ptp(p) >= 8]
        degree = 3 if len(axes) == 3 else 4
        powers = [np.polynomial.legendre.legvander(axis, degree).T for axis in axes]
        orders = [o for o in itertools.product(range(degree + 1), repeat=len(axes)) if 0 < sum(o) <= degree]
        terms = np.array([math.prod(p[n] for p, n in zip(powers, o, strict=True)) for o in orders], np.float32).reshape(
            -1, self.n
        )
        terms -= terms.mean(axis=1, keepdims=True)
        return terms / terms.std(axis=1, keepdims=True).clip(1e-6)

    def loglik(self, model: Model) -> np.ndarray:
        return Likelihood(model).score(self.tile(model.levelled)).loglik

    def state(self, loglik: np.ndarray) -> np.ndarray:
        """Log-likelihoods (K, n) in the form that priors sweep."""
        state = np.full((len(loglik), *self.lattice.shape), np.nan, np.float32)
        state[:, *self.places] = loglik
        return state

    def weighed(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        """The posterior (K, n) and each voxel's log evidence, after one sweep of the model's prior."""
        loglik = self.loglik(model)
        return weigh(loglik, model.prior.sweep(self.state(loglik), None)[0][:, *self.places])

    def sums(self, model: Model, z: np.ndarray) -> Sums:
        """The sufficient statistics for a given posterior (K, n)."""
        likelihood, tile = Likelihood(model), self.tile(model.levelled)
        likelihood.count(tile, likelihood.score(tile), z)
        return likelihood.sums

    def residuals(self, model: Model, z: np.ndarray, step: int = 1) -> np.ndarray:
        """Of every `step`-th voxel."""
        parts: Any = vars(self.tile(model.levelled)).values()
        parts = [part if part is None else np.ascontiguousarray(part[::step]) for part in parts]
        return Likelihood(model).residuals(Tile(*parts), np.ascontiguousarray(z[:, ::step]))

    def gains(self, model: Model, z: np.ndarray) -> np.ndarray:
        """Each voxel's expected gain."""
        return (Likelihood(model).score(self.tile(model.levelled)).gain.reshape(z.shape) * z).sum(axis=0)
