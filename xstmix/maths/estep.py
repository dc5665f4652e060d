"""The E-step on one tile: matrix products with the curves, around each voxel's own solves.

Missing samples are zeros in a tile, so they drop out of every product. What else depends on the observed frames
comes from one more product, with the tile's mask.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from xstmix.maths import voxelwise
from xstmix.maths.curves import Tile
from xstmix.maths.model import Model, Sums


def _single(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _round_up(rows: int) -> int:
    """BLAS takes rows in fours: seven cost it half as much again as eight."""
    return rows if rows < 3 else -(-rows // 4) * 4


def _padded(table: np.ndarray) -> np.ndarray:
    return _single(np.vstack([table, np.zeros((_round_up(len(table)) - len(table), table.shape[1]))]))


def _product(rows: np.ndarray, first: int, count: int, values: np.ndarray) -> np.ndarray:
    return (rows[first : first + _round_up(count)] @ values)[:count]


def _parts(rows: np.ndarray, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Consecutive rows of a 2D array, seen in the given shapes."""
    edges = [0, *itertools.accumulate(map(math.prod, shapes))]
    return [rows[a:b].reshape(*shape, rows.shape[1]) for a, b, shape in zip(edges, edges[1:], shapes, strict=False)]


@dataclass(frozen=True)
class _Solved:
    """All that depends on which frames were observed, and not on their values. See `voxelwise`."""

    inverse: np.ndarray
    shift: np.ndarray
    norm: np.ndarray
    constant: np.ndarray


@dataclass(frozen=True)
class Scores:
    """A tile under a model, valid until the next. `trust` is below 1 for outliers; `misfit` is usually near 1."""

    loglik: np.ndarray
    distance: np.ndarray
    trust: np.ndarray
    misfit: np.ndarray
    gain: np.ndarray
    free: np.ndarray
    solved: _Solved


class Likelihood:
    """A model, laid out for products with tiles. It also adds up the sums of the tiles given to `count`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        w, U = model.weights, model.directions.vectors * model.units.used
        (G, T), K, q = w.shape, model.K, len(U)
        self._sizes = G, J, _ = G, K // G, q
        mu = model.shapes.reshape(G, J, T)
        self._signals = _single(np.vstack([model.shapes, np.tile(U, (G, 1))]))
        on_values = np.concatenate([mu, np.broadcast_to(U, (G, q, T))], axis=1) * w[:, None]
        self._on_values, self._on_squares = _padded(on_values.reshape(-1, T)), _padded(w)
        on_mask = [
            mu * mu * w[:, None],
            mu[:, :, None] * U * w[:, None, None],
            U[:, None] * U * w[:, None, None],
            model.units.used * np.log(2 * np.pi * model.variance),
        ]
        self._on_mask = _padded(np.vstack([part.reshape(-1, T) for part in on_mask]))
        self._bounds = [_single(b) for b in (model.bounds.typical, model.bounds.limit)]
        self._levels = _single(np.array([model.bounds.lowest, model.bounds.highest]) * model.levelled)
        self._firmness = float(model.gain**-2) if model.gain else 0.0
        self._buffers: dict[str, np.ndarray] = {}
        self._complete: dict[int, _Solved] = {}
        self._moments = ((G, J), (G, q), (G,), (G, J), (G, J, q), (G, q, q))
        self._with_values, self._with_squares = np.zeros((K + G * q, T)), np.zeros((G, T))
        self._with_mask = np.zeros((G + K + K * q + G * q * q, T))
        self._without_gaps, self._with_gaps = np.zeros((2, len(self._with_values) + len(self._with_mask)))
        self._a, self._totals = np.zeros((G, J, q)), np.zeros((5, K))

    def _buffer(self, name: str, *shape: int) -> np.ndarray:
        """Work space that lasts from tile to tile, for the reason given in `Curves.tiles`."""
        if name not in self._buffers or self._buffers[name].shape != shape:
            self._buffers[name] = np.empty(shape, np.float32)
        return self._buffers[name]

    def _times(self, name: str, table: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.matmul(table, values.T, out=self._buffer(name, len(table), len(values)))

    def _solve(self, seen: np.ndarray) -> _Solved:
        (G, J, q), n = self._sizes, len(seen)
        masked = self._times("masked", self._on_mask, seen)
        norm, cross, inverse, volume = _parts(masked, (G, J), (G, J, q), (G, q, q), (G, 1))
        shift = self._buffer("shift", *cross.shape)
        if q:
            precision = self.model.directions.precision
            for j in np.flatnonzero(precision):
                inverse[:, j, j] += np.float32(precision[j])
            pivots = _single(np.einsum("gjjn->gjn", inverse).copy())
            voxelwise.eliminate(inverse, cross, shift, norm, pivots, np.empty((2, n), np.float32))
            volume += np.log(pivots).sum(axis=1, keepdims=True) - np.float32(np.log(precision[precision > 0]).sum())
            np.maximum(norm, 0, out=norm)
        if self.model.gain:
            volume = volume + np.log1p(norm * np.float32(self.model.gain**2))
        else:
            volume = np.repeat(volume, J, axis=1)
        return _Solved(inverse, shift, norm, np.float32(-0.5) * volume.reshape(G * J, n))

    def _solve_complete(self, n: int) -> _Solved:
        if n not in self._complete:
            one = self._solve(_single(self.model.units.used[None]))
            self._complete[n] = _Solved(*(np.repeat(part, n, axis=-1) for part in vars(one).values()))
        return self._complete[n]

    def score(self, tile: Tile) -> Scores:
        (G, J, q), n = self._sizes, len(tile.y)
        solved = self._solve_complete(n) if tile.seen is None else self._solve(tile.seen)
        products = self._times("products", self._on_values, tile.y)[: G * (J + q)].reshape(G, J + q, n)
        energy = self._times("energy", self._on_squares, tile.squares)[:G]
        free, spare = self._buffer("free", G, q, n), self._buffer("spare", 4, n)
        gain, distance, loglik = self._buffer("scores", 3, G, J, n)
        voxelwise.distances(
            products, energy, solved.inverse, solved.shift, solved.norm, self._firmness, free, gain, distance
        )
        distance, loglik = distance.reshape(-1, n), loglik.reshape(-1, n)
        typical, limit = self._bounds
        voxelwise.temper(
            distance, solved.constant, tile.count, typical, limit, 1 / self.model.dispersion, loglik, spare
        )
        return Scores(loglik, distance, spare[0], spare[1], gain, free, solved)

    def _expected(self, scores: Scores, z: np.ndarray, a: np.ndarray) -> np.ndarray:
        (G, J, q), n, solved = self._sizes, z.shape[1], scores.solved
        rows = self._buffer("rows", len(self._with_gaps) + 3, n)  # with room for `_product` to round up
        rows.fill(0)
        given = (scores.gain, self._firmness, scores.free, solved.inverse, solved.shift, solved.norm)
        arguments = (*given, *_parts(rows, *self._moments), a, np.empty((q, n), np.float32), np.empty(n, np.float32))
        voxelwise.moments(z.reshape(G, J, n), *arguments)
        return rows

    def residuals(self, tile: Tile, z: np.ndarray) -> np.ndarray:
        """What is left of each curve (n, T) after its expected cluster curve and its own directions."""
        rows = self._expected(self.score(tile), z, self._a.copy())
        left = rows[: len(self._signals)].T @ self._signals
        np.subtract(tile.y, left, out=left)
        if tile.seen is not None:
            left *= tile.seen
        return left

    def count(self, tile: Tile, scores: Scores, z: np.ndarray) -> None:
        """Add a tile to the sums, given its posterior z (K, n). Outliers count for next to nothing."""
        if scores.trust.min() < 1:
            z = z * np.where(scores.trust > 1e-6, scores.trust, np.float32(0)) ** 3
        rows, G = self._expected(scores, z, self._a), self._sizes[0]
        linear = len(self._with_values)
        self._with_values += _product(rows, 0, linear, tile.y)
        self._with_squares += _product(rows, linear, G, tile.squares)
        if tile.seen is not None:
            self._with_mask += _product(rows, linear, len(self._with_mask), tile.seen)
        by_row = self._without_gaps if tile.seen is None else self._with_gaps
        voxelwise.tally(z, rows, tile.level, self._levels, scores.distance, tile.count, by_row, self._totals)

    @property
    def sums(self) -> Sums:
        complete, gapped = self._without_gaps[len(self._with_values) :], self._with_gaps[len(self._with_values) :]
        observed = self._with_mask + np.outer(complete, self.model.units.used)
        gy, ay = _parts(self._with_values, *self._moments[:2])
        m, gg, ga, aa = _parts(np.column_stack([observed, complete + gapped]), *self._moments[2:])
        return Sums(gy, ay, self._with_squares, m, gg, ga, aa, self._a, self._totals)
