"""Priors on the labels.

The state is float32 of shape (K, B, n0, n1, n2): log-likelihoods, which are NaN outside the mask, and π, which is
0 there. A prior's `sweep` maps both to a new π. It looks no further than `reach` voxels, so a block with a halo of
that depth gives the same π on its `core` as the whole image does.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from xstmix.maths import sweeps
from xstmix.maths.lattice import Coupling, Lattice, nearest_weight
from xstmix.maths.lines import CLIP, trace

Core = tuple[slice, ...]
WHOLE: Core = (slice(None),) * 5
DAMPING = 0.1
_STRIDE = 4112  # voxels that `posterior` treats at once, to stay in the cache


def weigh(loglik: np.ndarray, pi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bayes' rule on (K, n) arrays: the posterior, and each voxel's log evidence."""
    z, (top, total) = np.empty(loglik.shape, np.float32), np.empty((2, loglik.shape[1]), np.float32)
    weights = np.empty_like(z)
    weights[:] = pi
    sweeps.bayes(np.require(loglik, np.float32, ["C", "W"]), weights, 0, z, top, total)
    return z, top + np.log(total)


def posterior(loglik: np.ndarray, pi: np.ndarray) -> np.ndarray:
    """z from the state, and 0 outside the mask."""
    K = len(loglik)
    flat, weights = loglik.reshape(K, -1), np.broadcast_to(pi, loglik.shape).reshape(K, -1)
    z = np.empty(flat.shape, np.float32)
    for start in range(0, z.shape[1], _STRIDE):
        part = slice(start, start + _STRIDE)
        z[:, part] = weigh(flat[:, part], weights[:, part])[0]
    return z.reshape(loglik.shape)


def labels_of(z: np.ndarray) -> np.ndarray:
    """The most probable cluster, counted from 1, and 0 where z is 0."""
    labels = np.zeros(z.shape[1:], np.int16)
    best = np.zeros(z.shape[1:], z.dtype)
    for k, plane in enumerate(z, start=1):  # much faster than argmax down the first axis
        np.maximum(labels, (plane > best) * np.int16(k), out=labels)
        np.maximum(best, plane, out=best)
    return labels


@dataclass(frozen=True)
class Proportions:
    """No spatial prior: every voxel has the same π (equation 5 of Blekas et al., 2007)."""

    weights: np.ndarray
    name: ClassVar[str] = "none"
    reach: ClassVar[int] = 0
    remembers: ClassVar[bool] = False

    def sweep(self, loglik: np.ndarray, pi: np.ndarray | None, core: Core = WHOLE) -> tuple[np.ndarray, np.ndarray]:
        return np.isfinite(loglik[0]) * self.weights.astype(np.float32).reshape(-1, 1, 1, 1, 1), np.zeros(0)

    def updated(self, sizes: np.ndarray, totals: np.ndarray) -> Self:
        return replace(self, weights=np.maximum(sizes / sizes.sum(), 1e-30))

    def ordered(self, order: np.ndarray) -> Self:
        return replace(self, weights=self.weights[order])


@dataclass(frozen=True)
class Potts:
    """Mean-field Potts prior: π ∝ exp(strength * weighted sum of the neighbours' z).

    The nearest neighbours have weight 1. Sweeps always begin from the likelihood alone, so π is a function of the
    model, and of nothing that came before. They anneal: the pull rises from under half the strength, which lets noise
    average out before regions harden, to a third above it, which clears the last specks. π takes the strength itself.
    During the sweeps each cluster gets its `favour`, in nats, which keeps thin ones from wearing away, and the
    log-likelihoods are multiplied by `trust`. The clusters in `lines` are also traced as vessels.
    """

    strength: float
    coupling: Coupling
    reach: int = 12
    favour: np.ndarray | float = 0.0
    trust: float = 1.0
    lines: tuple[int, ...] = ()
    name: ClassVar[str] = "potts"
    remembers: ClassVar[bool] = False

    @property
    def pull(self) -> float:
        """The factor on `Lattice.neighbours`."""
        return self.strength / nearest_weight(self.coupling)

    def sweep(self, loglik: np.ndarray, pi: np.ndarray | None, core: Core = WHOLE) -> tuple[np.ndarray, np.ndarray]:
        inside = np.isfinite(loglik[0])
        lattice = Lattice(inside, self.coupling)
        flat = lattice.embed(loglik, inside)
        z, spare = lattice.zeros(len(flat)), lattice.zeros(len(flat))
        for step in range(self.reach):
            heat = (step > 0) * (0.4 + step / self.reach)
            damping, favour = DAMPING * (step > 1), heat * self.favour
            lattice.mean_field(z, flat, heat * self.pull, spare, damping=damping, trust=self.trust, favour=favour)
            z, spare = spare, z
        lattice.mean_field(z, flat, self.pull, spare, trust=0)
        new = lattice.view(spare)
        for k in self.lines:
            self._add_line(k, loglik, new)
        return np.ascontiguousarray(new[core]), np.zeros(0)

    def on_line(self, k: int, loglik: np.ndarray, pi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability that each voxel lies on a line of cluster k, and its own log-likelihood ratio for that."""
        others, flat = np.arange(len(pi)) != k, np.float32(self.trust) * loglik.reshape(len(pi), -1)
        weights = pi[others].reshape(len(pi) - 1, -1)
        rest = weigh(flat[others], weights / np.maximum(weights.sum(axis=0), 1e-30))[1]
        ratio = np.fmax(flat[k] - rest, -CLIP).clip(max=CLIP).reshape(pi.shape[1:])
        return trace(ratio, self.coupling), ratio

    def _add_line(self, k: int, loglik: np.ndarray, pi: np.ndarray) -> None:
        """Raise π of cluster k to what the rest of the line says about each voxel."""
        chance, ratio = self.on_line(k, loglik, pi)
        odds = chance / (1.001 - chance) * np.exp(-ratio / np.float32(self.trust))
        raised = np.maximum(pi[k], odds / (1 + odds)) * np.isfinite(loglik[0])
        pi *= (1 - raised) / np.maximum(1 - pi[k], 1e-7)
        pi[k] = raised

    def updated(self, sizes: np.ndarray, totals: np.ndarray) -> Self:
        return self

    def ordered(self, order: np.ndarray) -> Self:
        lines = tuple(np.flatnonzero(np.isin(order, self.lines)).tolist())
        return replace(self, favour=np.broadcast_to(self.favour, len(order))[order], lines=lines)


@dataclass(frozen=True)
class GaussMarkov:
    """The class-adaptive Gaussian Markov field on π of Blekas et al. (2007), equations 11 to 16.

    `floor` bounds the estimate of ξ² from below; None keeps ξ² fixed. `penalty` is log p(π) per voxel.
    """

    xi2: np.ndarray
    coupling: Coupling
    floor: float | None = 0.3
    penalty: float = field(default=0.0, compare=False)
    name: ClassVar[str] = "gmrf"
    reach: ClassVar[int] = 2  # one step for equation 15, and one for equation 16 on its result
    remembers: ClassVar[bool] = True

    def sweep(self, loglik: np.ndarray, pi: np.ndarray | None, core: Core = WHOLE) -> tuple[np.ndarray, np.ndarray]:
        """The new π, and totals over the core: the sums of equation 16, then the squared change of π."""
        inside = np.isfinite(loglik[0])
        lattice = Lattice(inside, tuple(float(a > 0) for a in self.coupling))
        K = len(loglik)
        old = np.repeat(lattice.inside[None] / np.float32(K), K, axis=0) if pi is None else lattice.embed(pi)
        new = lattice.embed(loglik, inside)
        counted = lattice.zeros(1)
        lattice.view(counted)[core] = 1
        totals = lattice.gauss_markov(old, new, self.xi2, counted[0])
        return np.ascontiguousarray(lattice.view(new)[core]), totals

    def updated(self, sizes: np.ndarray, totals: np.ndarray) -> Self:
        roughness = np.maximum(totals[:-1], 0) / sizes.sum()
        xi2 = self.xi2 if self.floor is None else np.maximum(roughness, max(self.floor, 1e-12))
        return replace(self, xi2=xi2, penalty=float(-0.5 * (np.log(xi2) + roughness / xi2).sum()))

    def ordered(self, order: np.ndarray) -> Self:
        return replace(self, xi2=self.xi2[order])


Prior = Proportions | Potts | GaussMarkov
