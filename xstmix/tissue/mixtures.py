"""Fit a mixture to the whole brain, and from it one to each window. Intensities are scaled so that WM is near 1."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from xstmix.tissue.gaussians import Components, GaussWishart, Moments, expect, outer
from xstmix.tissue.tied import Blends, Tied, graded

Kind = Literal["partial", "tied", "free"]

_WINDOW_COUNT = 1000.0  # what a full window weighs against the priors, whatever the voxel size
_GLOBAL_COUNT = 20000.0
_LEAST_NOISE = 0.02  # about the width of a bin; keeps the components of a noise-free image finite
_GAIN, _OWN = 0.05, 0.01  # how far a window's tissue means move together, and each by itself
_SOFTNESS = 0.04  # of a tissue fraction: tissues vary in brightness, so a blend near one half may be either
_BRAIN_STEPS, _WINDOW_STEPS, _CONTEXT_STEPS = 50, 10, 40
_SETTLED = 1e-4  # a change of the tissue means that ends a fit early
_CSF_OVER_GM = 0.45  # in a typical T1-weighted scan


@dataclass(frozen=True)
class Design:
    """The kind of the mixtures. In a `dry` scan there is no CSF to learn from, so its mean is fixed."""

    kind: Kind
    dry: bool = False

    @property
    def tempering(self) -> float:
        """The power of the tissues' weights in a window. Below 1, it leaves room for the spatial priors."""
        return 1.0 if self.kind == "free" else 0.5


@dataclass(frozen=True)
class Mixtures:
    """W fitted mixtures, whose first three components are the pure tissues."""

    components: Components
    members: np.ndarray  # (3, J): how much each component counts for each tissue
    share: np.ndarray  # (W, J): the components' weights

    @classmethod
    def tied(cls, fit: Tied) -> "Mixtures":
        members = np.exp(fit.blends.fractions.T / (2 * _SOFTNESS))
        return cls(fit.components(), (members / members.sum(0)).astype(np.float32), np.exp(fit.log_weight()))

    @classmethod
    def free(cls, fit: GaussWishart) -> "Mixtures":
        return cls(fit.components(), np.eye(3, dtype=np.float32), fit.alpha / fit.alpha.sum(1, keepdims=True))

    @property
    def means(self) -> np.ndarray:
        """The tissue means, (W, 3, D)."""
        return self.components.mean[:, :3]

    def tempered(self, power: float) -> Components:
        """The components with each tissue's total weight raised to `power`."""
        total = self.share @ self.members.T @ self.members
        return replace(self.components, offset=self.components.offset + (power - 1) * np.log(total))


def fit_windows(design: Design, points: np.ndarray, counts: np.ndarray) -> tuple[Mixtures, Mixtures]:
    """The mixture of the whole brain and those of the windows, from the windows' `counts` (W, N) of `points` (N, D)."""
    whole = counts.sum(0, keepdims=True) * (_GLOBAL_COUNT / counts.sum())
    counts = (counts * (_WINDOW_COUNT / counts.sum(1).max())).astype(np.float32)
    means, covariance = _start(points, whole[0], design.dry)
    if design.kind == "free":
        ones, nu = np.ones((1, 3)), 10.0 + points.shape[1]
        vague = GaussWishart(ones, ones, means[None], nu * ones, nu * np.tile(covariance, (1, 3, 1, 1)))
        free = _fit_free(vague, vague, points, whole, 10)
        near = replace(vague, mean=free.mean, scatter=free.scatter * (nu / free.nu)[..., None, None])
        return Mixtures.free(free), Mixtures.free(_fit_free(near, free, points, counts, 20))
    start = _vague(graded(2 if design.kind == "partial" else 0), means, covariance, design.dry)
    brain = _fit_tied(start, start, points, whole, _BRAIN_STEPS)
    mean, d = brain.mean[0], points.shape[1]
    together = np.einsum("kd,le,de->kdle", mean, mean, np.eye(d)).reshape(3 * d, 3 * d)
    spread = _GAIN**2 * together + _OWN**2 * np.eye(3 * d)
    prior = replace(brain, alpha=10 * brain.alpha / brain.alpha.sum() + 0.5, spread=spread[None], nu=np.full(1, 50.0))
    return Mixtures.tied(brain), Mixtures.tied(_fit_tied(prior, brain, points, counts, _WINDOW_STEPS))


def fit_contexts(points: np.ndarray, counts: np.ndarray, means: np.ndarray, dry: bool) -> Mixtures:
    """Mixtures of finely graded blends that share everything but their weights, one for each row of `counts`."""
    fractions = graded(6).fractions
    prior = _vague(Blends(fractions, np.arange(len(fractions))), means, 0.06**2 * np.eye(points.shape[1]), dry)
    fit, alpha = prior, np.tile(np.where(fractions.max(1) == 1, 8.0, 1.0), (len(counts), 1))
    for _ in range(_CONTEXT_STEPS):
        moments = _moments(replace(fit, alpha=alpha), points, counts)
        fit = prior.update(Moments(*(part.sum(0, keepdims=True) for part in vars(moments).values())), fit.covariance)
        alpha = moments.count + 0.5
    return Mixtures.tied(replace(fit, alpha=alpha))


def _start(points: np.ndarray, counts: np.ndarray, dry: bool) -> tuple[np.ndarray, np.ndarray]:
    """Tissue means (3, D) and their pooled covariance, by k-means on the first channel."""
    first = points[:, 0]
    centres = np.quantile(first, [0.02, 0.4, 0.85], weights=counts, method="inverted_cdf")
    for _ in range(10):
        if dry:
            centres[0] = _CSF_OVER_GM * centres[1]
        weights = (np.abs(first - centres[:, None]).argmin(0) == np.arange(3)[:, None]) * counts + 1e-9
        means = weights @ points / weights.sum(1)[:, None]
        centres = means[:, 0]
    covariance = np.einsum("kn,knde->de", weights, outer(points - means[:, None])) / counts.sum()
    if dry:
        means[0, 0] = _CSF_OVER_GM * means[1, 0]
    return means, covariance + _LEAST_NOISE**2 * np.eye(points.shape[1])


def _vague(blends: Blends, means: np.ndarray, covariance: np.ndarray, dry: bool) -> Tied:
    alpha, spread = 10 * np.ones((1, blends.members.shape[1])), np.full(means.size, 0.05)
    spread[0] = 1e-5 if dry else spread[0]
    return Tied(blends, alpha, means[None], np.diag(spread**2)[None], np.full(1, 10.0), covariance[None])


def _moments(fit: Tied | GaussWishart, points: np.ndarray, counts: np.ndarray) -> Moments:
    moments = expect(fit.components(), points, counts)
    floor = moments.count[..., None, None] * _LEAST_NOISE**2 * np.eye(points.shape[1])
    return replace(moments, second=moments.second + floor)


def _fit_tied(prior: Tied, fit: Tied, points: np.ndarray, counts: np.ndarray, iterations: int) -> Tied:
    for _ in range(iterations):
        old, fit = fit, prior.update(_moments(fit, points, counts), fit.covariance)
        if np.abs(fit.mean - old.mean).max() < _SETTLED:
            break
    return fit


def _fit_free(
    prior: GaussWishart, fit: GaussWishart, points: np.ndarray, counts: np.ndarray, iterations: int
) -> GaussWishart:
    """Free components can change places, so they are sorted by their means afterwards."""
    for _ in range(iterations):
        fit = prior.update(_moments(fit, points, counts))
    rows, order = np.arange(len(counts))[:, None], fit.mean[..., 0].argsort(1)
    return GaussWishart(**{name: value[rows, order] for name, value in vars(fit).items()})
