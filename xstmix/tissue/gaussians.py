"""Variational Bayes Gaussian mixtures with Dirichlet and Gauss-Wishart priors (Bishop 2006, section 10.2).

Many mixtures are fitted at once. They share the points, such as the bins of a histogram, and each has its own counts.
Shapes are written with W mixtures, J components, N points and D channels.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, multigammaln


@dataclass(frozen=True)
class Components:
    """Log-densities ``offset - (x - mean)' precision (x - mean) / 2``, weights and normalisation included."""

    offset: np.ndarray  # (W, J)
    mean: np.ndarray  # (W, J, D)
    precision: np.ndarray  # (W, J, D, D)

    def marginal(self, channels: np.ndarray) -> "Components":
        """The same components when only `channels` are observed."""
        precision = np.linalg.inv(np.linalg.inv(self.precision)[..., channels, :][..., channels])
        offset = self.offset + 0.5 * (np.linalg.slogdet(precision)[1] - np.linalg.slogdet(self.precision)[1])
        return Components(offset, self.mean[..., channels], precision)

    def coefficients(self) -> np.ndarray:
        """The log-densities as linear forms of `monomials`, (W, J, 1 + D + D * D)."""
        linear = np.einsum("wjde,wje->wjd", self.precision, self.mean)
        constant = self.offset - 0.5 * (linear * self.mean).sum(-1)
        return np.concatenate([constant[..., None], linear, -0.5 * self.precision.reshape(*constant.shape, -1)], -1)


@dataclass(frozen=True)
class Moments:
    """Sums of 1, x and x x' over the points, weighted by counts and responsibilities."""

    count: np.ndarray  # (W, J)
    first: np.ndarray  # (W, J, D)
    second: np.ndarray  # (W, J, D, D)

    @classmethod
    def of(cls, points: np.ndarray, weights: np.ndarray) -> "Moments":
        """Add up `points` (N, D) with `weights` (W, J, N)."""
        d = points.shape[1]
        sums = (weights.reshape(-1, len(points)) @ monomials(points).T).reshape(*weights.shape[:2], -1).astype(float)
        return cls(sums[..., 0], sums[..., 1 : 1 + d], sums[..., 1 + d :].reshape(*weights.shape[:2], d, d))


def monomials(points: np.ndarray) -> np.ndarray:
    """1, x and x x' of `points` (N, D), as (1 + D + D * D, N)."""
    x = points.T
    return np.concatenate([np.ones_like(x[:1]), x, (x[:, None] * x).reshape(len(x) ** 2, -1)])


def relative(logs: np.ndarray) -> np.ndarray:
    """Turn log-densities (..., J, N) into densities relative to the largest of the J, in place."""
    logs -= logs.max(-2, keepdims=True)
    return np.exp(np.maximum(logs, -50, out=logs), out=logs)  # subnormal numbers are slow


def responsibilities(coefficients: np.ndarray, points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each component's share (W, J, N) of the `counts` (W, N) of `points` (N, D), in the dtype of the arguments."""
    r = (coefficients.reshape(-1, coefficients.shape[-1]) @ monomials(points)).reshape(*coefficients.shape[:2], -1)
    r = relative(r)
    r *= (counts / r.sum(1))[:, None]
    return r


def expect(components: Components, points: np.ndarray, counts: np.ndarray) -> Moments:
    """The variational E-step, for `counts` (W, N) of `points` (N, D). With float32 counts it works in float32."""
    dtype = np.result_type(counts.dtype, np.float32)
    coefficients, points = components.coefficients().astype(dtype), points.astype(dtype)
    coefficients = np.broadcast_to(coefficients, (len(counts), *coefficients.shape[1:]))
    return Moments.of(points, responsibilities(coefficients, points, counts))


def expected_log_weight(alpha: np.ndarray) -> np.ndarray:
    """E[ln w] under a Dirichlet distribution along the last axis."""
    return digamma(alpha) - digamma(alpha.sum(-1, keepdims=True))


def outer(x: np.ndarray) -> np.ndarray:
    """x x' along the last axis."""
    return x[..., :, None] * x[..., None, :]


@dataclass(frozen=True)
class GaussWishart:
    """A prior or posterior: w ~ Dirichlet(alpha), L ~ Wishart(scatter^-1, nu) and mu ~ N(mean, (beta L)^-1)."""

    alpha: np.ndarray  # (W, J); a prior may have W = 1
    beta: np.ndarray  # (W, J)
    mean: np.ndarray  # (W, J, D)
    nu: np.ndarray  # (W, J)
    scatter: np.ndarray  # (W, J, D, D)

    def update(self, moments: Moments) -> "GaussWishart":
        """The variational M-step: the posterior, given this prior."""
        beta = self.beta + moments.count
        mean = (self.beta[..., None] * self.mean + moments.first) / beta[..., None]
        spread = moments.second + self.beta[..., None, None] * outer(self.mean) - beta[..., None, None] * outer(mean)
        return GaussWishart(self.alpha + moments.count, beta, mean, self.nu + moments.count, self.scatter + spread)

    def components(self) -> Components:
        """The expected log-density of each component."""
        d = self.mean.shape[-1]
        log_det = digamma((self.nu[..., None] - np.arange(d)) / 2).sum(-1) - np.linalg.slogdet(self.scatter / 2)[1]
        offset = expected_log_weight(self.alpha) + 0.5 * (log_det - d / self.beta - d * np.log(2 * np.pi))
        return Components(offset, self.mean, self.nu[..., None, None] * np.linalg.inv(self.scatter))

    def log_normaliser(self) -> np.ndarray:
        """The logarithm of the integral of the unnormalised density, (W,)."""
        d = self.mean.shape[-1]
        wishart = multigammaln(self.nu / 2, d) - self.nu / 2 * np.linalg.slogdet(self.scatter / 2)[1]
        return (gammaln(self.alpha) + wishart - d / 2 * np.log(self.beta)).sum(-1) - gammaln(self.alpha.sum(-1))


def lower_bound(prior: GaussWishart, points: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The bound on ln p(X), (W,), at the responsibilities `shares` (W, J, N) and the best posterior for them."""
    weights = shares * counts[:, None]
    posterior = prior.update(Moments.of(points, weights))
    entropy = -(weights * np.log(np.maximum(shares, 1e-300))).sum((1, 2))
    constant = counts.sum(-1) * points.shape[1] / 2 * np.log(2 * np.pi)
    return posterior.log_normaliser() - prior.log_normaliser() + entropy - constant
