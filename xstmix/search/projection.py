"""The sample in a few coordinates, in which thousands of trial steps cost next to nothing.

The coordinates span the present curves and the strongest spatially coherent residuals, and the noise is white in
them. A voxel's log-likelihood under a curve with coordinates c is then c·f - c'Qc / 2. With complete curves, Q is
the identity and that is exact. With gaps, voxels share one Q for each of a few patterns of gaps, and f is set so that
value and slope are exact at the voxel's present curve.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xstmix.maths.bases import Family
from xstmix.maths.compiled import kernel
from xstmix.maths.model import Model
from xstmix.search.kmeans import kmeans
from xstmix.search.sample import Sample

_MOST_CURVES = 56
_PATTERNS = 6
_NOISY = 2  # times the shared noise variance


def leading(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues of rows'rows, and their eigenvectors as rows, by subspace iteration."""
    span = np.eye(rows.shape[1], dtype=rows.dtype)
    if rows.shape[1] > 4 * count + 32:
        span = np.random.default_rng(0).standard_normal((rows.shape[1], count + 12)).astype(rows.dtype)
        for _ in range(3):
            span = np.linalg.qr(rows.T @ (rows @ span))[0]
    reduced = (rows @ span).astype(float)
    values, vectors = np.linalg.eigh(reduced.T @ reduced)
    return values[::-1][:count], (span @ vectors[:, ::-1][:, :count]).T


@kernel
def _loosen(loglik: np.ndarray, norms: np.ndarray, give: float, price: np.ndarray) -> None:
    """Add what each voxel wins by a gain of its own."""
    half, firmness = np.float32(0.5), np.float32(1 / give)
    for k in range(len(loglik)):
        cost = price[k]
        for i in range(loglik.shape[1]):
            along = loglik[k, i] - half * norms[k, i]
            loglik[k, i] += half * along * along / (firmness + norms[k, i]) - cost


@dataclass(frozen=True)
class Projection:
    """`axes` (d, T) turn coordinates into curves. `rows` holds f (d, site) and then each pattern's weights.

    `give` is the variance of a voxel's gain, times the dispersion.
    """

    axes: np.ndarray
    rows: np.ndarray
    grams: np.ndarray
    give: float = 0.0

    @property
    def points(self) -> np.ndarray:
        return self.rows[: len(self.axes)]

    @property
    def weight(self) -> np.ndarray:
        """How much each site tells, relative to an average voxel."""
        return (np.einsum("rii->r", self.grams) / len(self.axes)).astype(np.float32) @ self.rows[len(self.axes) :]

    def fit(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's coordinates (K, d), and its total weight on each pattern."""
        d = len(self.axes)
        sums = (z @ self.rows.T).astype(float)
        if len(self.grams) == 1:
            return sums[:, :d] / np.maximum(sums[:, d:], 1e-9), sums[:, d:]
        return np.linalg.solve(self.information(sums[:, d:]), sums[:, :d, None])[..., 0], sums[:, d:]

    def information(self, weights: np.ndarray) -> np.ndarray:
        """The precision (K, d, d) of the clusters' coordinates."""
        ridge = 1e-6 * weights.sum(axis=1) + 1e-9
        return np.tensordot(weights, self.grams, 1) + ridge[:, None, None] * np.eye(len(self.axes))

    def loglik(self, centres: np.ndarray) -> np.ndarray:
        squares = ((centres @ self.grams) * centres).sum(axis=2).T
        loglik = np.hstack([centres, -0.5 * squares]).astype(np.float32) @ self.rows
        if self.give:
            norms = squares.astype(np.float32) @ self.rows[len(self.axes) :]
            typical = squares @ self.shares
            _loosen(loglik, norms, self.give, (0.5 * np.log1p(self.give * typical)).astype(np.float32))
        return loglik

    @cached_property
    def shares(self) -> np.ndarray:
        """The mean weight of a voxel on each pattern."""
        weights = self.rows[len(self.axes) :]
        return weights.sum(axis=1) / max(np.count_nonzero(weights), 1)


def gap_patterns(sample: Sample, levelled: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A few typical masks (R, T), and each voxel's weight (R, n) on its own. Gaps that fall at random need just one."""
    tile = sample.tile(levelled)
    if tile.seen is None:
        return sample.units.used[None] * 1.0, np.ones((1, sample.n), np.float32)
    members = np.ones((1, sample.n), np.float32)
    some = tile.seen[:: max(1, sample.n // 2048)]
    mean = some.mean(axis=0)
    values, vectors = leading(some - mean, 3)
    if values[0] > 2 * len(some) * (mean * (1 - mean)).max() * (1 + np.sqrt(len(mean) / len(some))) ** 2:
        members = kmeans(vectors.astype(np.float32) @ tile.seen.T, _PATTERNS, 1, 10, rng)
        members = members[members.any(axis=1)]
    masks = members @ tile.seen / members.sum(axis=1, keepdims=True)
    return masks.astype(float), members * tile.count / np.maximum(masks.sum(axis=1, keepdims=True), 1e-9)


def _strongest(rows: np.ndarray) -> np.ndarray:
    return rows[np.argmax(np.einsum("ct,ct->c", rows, rows))]


def _candidates(model: Model, sizes: np.ndarray, pooled: list[np.ndarray], root: np.ndarray, extra: int) -> np.ndarray:
    """Whitened directions: the curves, and the main axes and peaks of the pooled residuals.

    Weak clusters show soonest in the slow part of the curves, which holds little of the noise. The fast part
    comes in only where it stands above that noise; otherwise any speck could earn a cluster by fitting it.
    """
    family = Family("bspline", model.units.times, model.units.used)
    slow = np.linalg.qr(
        family(min(family.most, max(10, min(family.most // 5, 32)))) * (model.units.used / root)[:, None]
    )[0]
    spare, cells = max(family.most - slow.shape[1], 0), len(pooled[0])
    peak = model.dispersion * (np.sqrt(spare) + np.sqrt(2 * np.log(cells + 1)) + 1) ** 2
    curves = model.shapes / root
    curves -= (mean := sizes @ curves / sizes.sum())
    fast = curves - curves @ slow @ slow.T
    curves -= fast * (sizes * np.vecdot(fast, fast) < peak)[:, None]
    if model.K > _MOST_CURVES:
        curves = leading(curves, _MOST_CURVES)[1]
    rows, slow, known = [mean, *curves], slow.astype(np.float32), np.linalg.qr(curves.T)[0].astype(np.float32)
    for scale, white in enumerate(part / root.astype(np.float32) for part in pooled):
        if 1 < model.K < slow.shape[1]:
            white -= white @ known @ known.T
        coefficients = white @ slow
        rows.append(slow @ _strongest(coefficients))
        if scale == 0:
            rows.extend(leading(coefficients, extra)[1] @ slow.T)
            white -= coefficients @ slow.T
            values, vectors = leading(white, min(extra, _MOST_CURVES))
            rows.extend(vectors[values > 1.1 * model.dispersion * (np.sqrt(cells) + np.sqrt(spare)) ** 2])
            rows.extend(row for row in [_strongest(white)] if row @ row > peak)
    return np.array(rows)


def _axes(model: Model, sizes: np.ndarray, pooled: list[np.ndarray], seen: np.ndarray, extra: int) -> np.ndarray:
    root = np.sqrt(model.variance.mean(axis=0))
    rows = _candidates(model, sizes, pooled, root, extra)
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30) * root * model.units.used
    values, vectors = np.linalg.eigh(model.precision_times(rows, seen) @ rows.T)
    kept = values >= min(1e-7, values[-1])
    return (vectors[:, kept] / np.sqrt(np.maximum(values[kept], 1e-7))).T @ rows


def _shading(
    sample: Sample, model: Model, z: np.ndarray, residuals: np.ndarray, weight: np.ndarray, seen: np.ndarray
) -> np.ndarray | None:
    """The part of the curves that a smooth gain field explains, such as a coil's. It would split large regions.

    The field is fitted to gradients within the clusters, so a true step in amplitude is no part of it.
    """
    used = model.units.used
    curves = model.curves + model.units.centre / model.units.scale
    curves = (curves - curves[:, used].mean(axis=1, keepdims=True)) * used
    dual = model.precision_times(curves, seen)
    energy = z * np.vecdot(dual, curves).astype(np.float32)[:, None] * weight
    along = (z * ((curves * model.weights.mean(axis=0)).astype(np.float32) @ residuals.T)).sum(axis=0)
    terms = sample.smooth_fields
    sums = (energy @ terms.T).astype(float)
    means = sums / np.maximum(energy.sum(axis=1, keepdims=True), 1e-9)
    normal = (terms * energy.sum(axis=0)) @ terms.T - means.T @ sums
    right = terms @ along
    field = np.linalg.solve(normal + (1e-5 * np.trace(normal) + 100) * np.eye(len(terms)), right)
    if field @ right < 4 * len(terms) * model.dispersion:
        return None
    gain = field.astype(np.float32) @ terms
    amounts = z * np.clip(gain / np.maximum(1 + gain, 0.5), -0.5, 0.5)
    return amounts.T @ (dual / np.maximum(seen * model.weights.mean(axis=0), 1e-30)).astype(np.float32)


def _trust(sample: Sample, model: Model, residuals: np.ndarray) -> np.ndarray:
    """Less weight for voxels with much more noise than the rest, which would otherwise draw the clusters to them."""
    count = sample.tile(model.levelled).count.clip(1)
    misfit = np.einsum("nt,nt,t->n", residuals, residuals, model.weights.mean(axis=0).astype(np.float32)) / count
    return (_NOISY * (1 + 4 / count) / misfit.clip(1e-6)).clip(0.01, 1)


def project(
    sample: Sample,
    model: Model,
    z: np.ndarray,
    patterns: tuple[np.ndarray, np.ndarray],
    extra: int,
) -> Projection:
    """Project about the posterior z (K, n), with room for `extra` new directions."""
    masks, weights = patterns
    seen = weights.sum(axis=1) @ masks / sample.n
    residuals = sample.residuals(model if model.shape_only else replace(model, gain=0.0), z)
    trust = _trust(sample, model, residuals) if model.K > 1 else 1
    if not model.shape_only and model.K > 1:
        shading = _shading(sample, model, z, residuals, weights.sum(axis=0), seen)
        if shading is not None:
            observed = sample.tile(model.levelled).seen
            residuals = residuals - (shading if observed is None else shading * observed)
    axes = _axes(model, z.sum(axis=1) / seen[model.units.used].mean(), sample.pooled(residuals, (0, 1, 3)), seen, extra)
    grams = np.array([model.precision_times(axes, mask) @ axes.T for mask in masks])
    present = (model.precision_times(axes, seen) @ model.shapes.T).astype(np.float32) @ z
    if model.shape_only:
        present *= sample.gains(model, z)
    points = (axes * model.weights.mean(axis=0)).astype(np.float32) @ residuals.T
    for gram, weight in zip(grams.astype(np.float32), weights, strict=True):
        points += gram @ present * weight
    if model.shape_only:  # Take each voxel's length for its gain, which needs no labels.
        length = np.sqrt((points**2).sum(axis=0)) / np.maximum(weights.sum(axis=0), 1e-3)
        length /= max(length.mean(), 1e-30)
        points, weights = points * length, weights * length**2
    points, weights = points * trust, weights * trust
    give = 0.0 if model.shape_only else model.gain**2 * model.dispersion
    return Projection(axes, sample.placed(np.vstack([points, weights]) / np.float32(model.dispersion)), grams, give)
