"""Variational mixtures whose components are blends of three tissue means, and share one covariance.

Component j is N(fractions[j] @ mu, L^-1). The prior on mu can say that the tissues brighten together, so a tissue that
a window lacks follows the others. Shapes are those of `gaussians`, with 3 tissues.
"""

from dataclasses import dataclass

import numpy as np

from xstmix.tissue.gaussians import Components, Moments, expected_log_weight


@dataclass(frozen=True)
class Blends:
    """The tissue fractions of each component. The components of one group split its weight equally."""

    fractions: np.ndarray  # (J, 3)
    group: np.ndarray  # (J,)

    @property
    def members(self) -> np.ndarray:
        """Which components belong to which group, (J, G)."""
        return np.eye(self.group.max() + 1)[self.group]


def graded(steps: int) -> Blends:
    """The three pure tissues, then `steps` blends of CSF with GM in one group, and as many of GM with WM in another."""
    within = (np.arange(steps) + 0.5) / max(steps, 1)
    depth = np.concatenate([[0, 1, 2], within, 1 + within])
    return Blends(
        np.maximum(1 - np.abs(depth[:, None] - np.arange(3)), 0), np.repeat(range(5), [1, 1, 1, steps, steps])
    )


@dataclass(frozen=True)
class Tied:
    """A prior or posterior: w ~ Dirichlet(alpha), mu ~ N(mean, spread) and L ~ Wishart((nu covariance)^-1, nu)."""

    blends: Blends
    alpha: np.ndarray  # (W, G); a prior may have W = 1
    mean: np.ndarray  # (W, 3, D)
    spread: np.ndarray  # (W, 3 D, 3 D), tissue by tissue
    nu: np.ndarray  # (W,)
    covariance: np.ndarray  # (W, D, D)

    def update(self, moments: Moments, covariance: np.ndarray) -> "Tied":
        """The variational M-step from this prior: q(mu) given the last `covariance`, then q(L) given q(mu)."""
        a = self.blends.fractions
        w, _, d = moments.first.shape
        precision = np.broadcast_to(np.linalg.inv(covariance), (w, d, d))
        gram = np.einsum("wj,jk,jl->wkl", moments.count, a, a)
        sums = a.T @ moments.first
        known = np.linalg.inv(self.spread)
        spread = np.linalg.inv(known + np.einsum("wkl,wde->wkdle", gram, precision).reshape(w, 3 * d, 3 * d))
        pull = known @ self.mean.reshape(-1, 3 * d, 1) + (sums @ precision).reshape(w, 3 * d, 1)
        mean = (spread @ pull).reshape(w, 3, d)
        cross = sums.mT @ mean
        scatter = moments.second.sum(1) - cross - cross.mT + mean.mT @ gram @ mean
        scatter += np.einsum("wkl,wkdle->wde", gram, spread.reshape(w, 3, d, 3, d))
        nu = self.nu + moments.count.sum(1)
        covariance = (self.nu[:, None, None] * self.covariance + scatter) / nu[:, None, None]
        return Tied(self.blends, self.alpha + moments.count @ self.blends.members, mean, spread, nu, covariance)

    def log_weight(self) -> np.ndarray:
        """E[ln w] of each component, (W, J)."""
        return (expected_log_weight(self.alpha) - np.log(self.blends.members.sum(0)))[:, self.blends.group]

    def components(self) -> Components:
        """The expected log-density of each component, up to a constant for each mixture."""
        a = self.blends.fractions
        w, _, d = self.mean.shape
        precision = np.linalg.inv(self.covariance)
        doubt = np.einsum("wkdle,wde->wkl", self.spread.reshape(w, 3, d, 3, d), precision)
        offset = self.log_weight() - 0.5 * ((a @ doubt) * a).sum(-1)
        mean = np.broadcast_to(a @ self.mean, (*offset.shape, d))
        return Components(offset, mean, np.broadcast_to(precision[:, None], (*offset.shape, d, d)))
