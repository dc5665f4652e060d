"""Slow, plain transcriptions of the equations, and small problems to try them on."""

import itertools

import numpy as np
from scipy import optimize, stats

from xstmix.maths import block
from xstmix.maths.curves import UNSEEN, Units
from xstmix.maths.model import Bounds, Directions, Model
from xstmix.maths.priors import Proportions
from xstmix.maths.survey import Selection

SHAPE, FRAMES, K = (1, 4, 5, 6), 11, 3


def problem(seed, missing=0.0, noise="cluster", directions=None, gain=0.0, basis=None):
    """Curves (*SHAPE, T), a model that is near the truth, and some π."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(0, 1, FRAMES))
    curves = rng.normal(size=(K, 3)) @ np.vander(times, 3).T
    y = curves[rng.integers(K, size=SHAPE)] + 0.6 * rng.normal(size=(*SHAPE, FRAMES))
    y[..., 1:][rng.random((*SHAPE, FRAMES - 1)) < missing] = np.nan
    model = Model(
        Units(np.zeros(FRAMES), 1.0, np.ones(FRAMES, bool), times),
        curves + 0.1 * rng.normal(size=curves.shape),
        rng.uniform(0.3, 0.9, (K if noise == "cluster" else 1, FRAMES)),
        directions or Directions.none(FRAMES),
        Proportions(np.full(K, 1 / K)),
        Bounds.none(K),
        np.vander(times, basis) if basis else None,
        gain,
    )
    pi = np.moveaxis(rng.dirichlet(np.ones(K), SHAPE), -1, 0)
    return y.astype(np.float32), model, np.ascontiguousarray(pi, np.float32)


def read(model, y, pi=None):
    """The product's log-likelihoods and sums for one block."""
    request = block.Request(model, Selection(UNSEEN, model.units.used), True, True, model.prior.weights)
    return block.read(request, tuple(slice(0, n) for n in y.shape[:4]), y, None, pi)


def loglik(model, y):
    """Equations 2 and 17 of Blekas et al., with a dense covariance for directions and gain. Nuisances are vague."""
    U, precision = model.directions.vectors, np.maximum(model.directions.precision, 1e-7)
    out = np.empty((model.K, *y.shape[:-1]))
    for k, site in itertools.product(range(model.K), np.ndindex(y.shape[:-1])):
        seen, mean = np.isfinite(y[site]), model.curves[k]
        covariance = np.diag(model.variance[k % len(model.variance)]) + U.T / precision @ U
        covariance += model.gain**2 * np.outer(mean, mean)
        out[k, *site] = stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(y[site][seen])
    return out


def posterior(loglik, pi):
    """Equation 4."""
    joint = pi * np.exp(loglik - loglik.max(axis=0))
    return joint / joint.sum(axis=0)


def m_step(model, y, z):
    """Equations 6, 7 and 18: the curves, then the variances about them."""
    X, curves, variances = model.basis, [], []
    for k in range(model.K):
        normal, right = np.zeros((X.shape[1],) * 2), np.zeros(X.shape[1])
        for site, t in itertools.product(np.ndindex(y.shape[:-1]), range(y.shape[-1])):
            if np.isfinite(y[site][t]):
                weight = z[k, *site] / model.variance[k, t]
                normal += weight * np.outer(X[t], X[t])
                right += weight * X[t] * y[site][t]
        curves.append(X @ np.linalg.solve(normal, right))
        weights = z[k, ..., None] * np.isfinite(y)
        variances.append(np.nansum(weights * (y - curves[k]) ** 2, axis=(0, 1, 2, 3)) / weights.sum(axis=(0, 1, 2, 3)))
    return np.array(curves), np.array(variances)


def neighbours(inside, site):
    """The up to 26 neighbours of a voxel within its own image and the mask, each with its step."""
    for step in itertools.product((-1, 0, 1), repeat=3):
        other = (site[0], *np.add(site[1:], step))
        if any(step) and all(0 <= i < n for i, n in zip(other, inside.shape, strict=True)) and inside[other]:
            yield other, step


def nearest_on_simplex(point):
    """By a general solver."""
    return optimize.minimize(
        lambda p: (((p - point) ** 2).sum(), 2 * (p - point)),
        np.full(len(point), 1 / len(point)),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(point),
        constraints=optimize.LinearConstraint(np.ones(len(point)), 1, 1),
        options={"ftol": 1e-14},
    ).x


def gauss_markov(z, pi, xi2, inside):
    """Equation 15 and the projection, then ξ² by equation 16."""
    new, sites = np.zeros(pi.shape), list(zip(*np.nonzero(inside), strict=True))
    for site in sites:
        around = [pi[:, *other] for other, _ in neighbours(inside, site)]
        if around:
            mean = np.mean(around, axis=0)
            new[:, *site] = nearest_on_simplex((mean + np.sqrt(mean**2 + 4 * xi2 / len(around) * z[:, *site])) / 2)
        else:
            new[:, *site] = z[:, *site]
    rough = sum((new[:, *site] - new[:, *other]) ** 2 for site in sites for other, _ in neighbours(inside, site))
    return new, rough / len(sites)


def neighbour_sum(z, inside, coupling):
    out = np.zeros(z.shape)
    for site in zip(*np.nonzero(inside), strict=True):
        for other, step in neighbours(inside, site):
            out[:, *site] += np.prod(np.where(step, coupling, 1)) * z[:, *other]
    return out
