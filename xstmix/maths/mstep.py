"""The M-step: curves and noise from the sums. With no directions it is equations 6, 7 and 18 of Blekas et al."""

from dataclasses import dataclass, replace

import numpy as np

from xstmix.maths.bases import Family
from xstmix.maths.model import CONFOUND, LEARNED, Model, Sums

FLOOR = 1e-6  # of the data's variance: the least noise variance, and about what float32 sums can resolve
_BATCH = 2**22  # values in the design matrices that are solved at once


@dataclass(frozen=True)
class _Means:
    """Each cluster's mean curve (K, T) as if every frame were free, with its precision.

    `lift` is the part that comes from the members' mean level and directions, and `gain` is their mean gain. Moving
    those into the curve (parameter expansion) spares EM a slow crawl along the directions.
    """

    values: np.ndarray
    precision: np.ndarray
    lift: np.ndarray
    gain: np.ndarray


def _means(model: Model, sums: Sums) -> _Means:
    K, U = model.K, model.directions.vectors
    sizes = np.maximum(sums.sizes, 1e-30)[:, None]
    weight = sums.gg.reshape(K, -1)[:, :-1]
    own = (sums.gy - np.einsum("gkjt,jt->gkt", sums.ga[..., :-1], U)).reshape(K, -1)
    known = weight > 1e-6
    own = np.where(known, own / np.where(known, weight, 1), model.shapes)
    alive = sizes > 1e-6
    gain = np.where(alive, np.maximum(sums.totals[1][:, None] / sizes, 1e-3), 1)
    lift = np.where(
        alive, (sums.a.reshape(K, len(U)) @ U + sums.totals[2][:, None]) / sizes, model.curves - model.shapes
    )
    return _Means(gain * own + lift, known * weight * model.weights / gain**2, lift, gain)


def _regress(model: Model, means: _Means, sizes: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Weighted least squares of the means on the basis and the directions: the curves, and all that is fitted."""
    units, directions = model.units, model.directions
    offset = units.centre / units.scale
    target = means.values + offset
    # A frame that a cluster never observes follows the basis or, where that leaves it free, its neighbours in time.
    least = np.maximum(1e-2 / np.maximum(sizes[:, None], 1) ** 2, 1e-9)
    weight = np.maximum(means.precision / np.maximum(means.precision.max(axis=1, keepdims=True), 1e-300), least)
    weight = weight * np.where(units.used, 1, 1e-3)
    confounds = directions.vectors[directions.of(CONFOUND)]
    if basis is None:
        return means.values - target @ np.linalg.pinv(confounds) @ confounds, means.values
    design = np.hstack([basis / np.maximum(np.linalg.norm(basis, axis=0), 1e-300), directions.vectors.T])
    p = basis.shape[1]
    # Where the basis and a direction overlap, the curve keeps the level and drift, and gives up the confounds.
    nearest = np.linalg.lstsq(design[:, :p], np.column_stack([np.ones(len(design)), design[:, p:]]), 1e-10)[0]
    outside = design[:, p:] - design[:, :p] @ nearest[:, 1:]
    inside = np.linalg.norm(outside, axis=0) < 1e-6 * np.linalg.norm(design[:, p:], axis=0)
    kept = np.append(np.ones(p, bool), ~inside | directions.of(CONFOUND))
    tie = 1e-10 if len(confounds) else 1e-14
    scale = np.maximum(means.precision.max(axis=1), 1e-300)
    ridge = np.hstack([np.full((model.K, p), tie), 1e-14 + np.outer(sizes / scale, directions.precision)])[:, kept]
    design = design[:, kept]
    # The mean goes round the ridge, which would otherwise shrink a large baseline.
    start = np.zeros((model.K, design.shape[1]))
    start[:, :p] = np.outer(target[:, units.used].mean(axis=1), nearest[:, 0])
    coefficients, step = start, max(1, _BATCH // design.size)
    for first in range(0, model.K, step):
        k = slice(first, first + step)
        weighted = design.T * weight[k, None]
        normal = weighted @ design + ridge[k, :, None] * np.eye(design.shape[1])
        coefficients[k] += np.linalg.solve(normal, weighted @ (target[k] - start[k] @ design.T)[..., None])[..., 0]
    return coefficients[:, :p] @ design[:, :p].T - offset, coefficients @ design.T - offset


def _fill_unseen(means: _Means, model: Model) -> _Means:
    """Guess each mean at the frames that its cluster never observes, from the frames beside them."""
    values, offset = means.values.copy(), model.units.centre / model.units.scale
    times = model.units.times
    order = np.argsort(times, kind="stable")
    for k in np.flatnonzero((means.precision == 0).any(axis=1) & means.precision.any(axis=1)):
        known, unseen = order[means.precision[k, order] > 0], means.precision[k] == 0
        values[k, unseen] = np.interp(times[unseen], times[known], (values[k] + offset)[known]) - offset[unseen]
    return replace(means, values=values)


def _noise(model: Model, sums: Sums, shapes: np.ndarray) -> np.ndarray:
    """The mean squared residual of each group and frame, about `shapes` (K, T)."""
    U = model.directions.vectors
    mu = shapes.reshape(sums.gy.shape)
    crossed = np.einsum("gkjt,jt->gkt", sums.ga[..., :-1], U)
    symmetric = 2 - np.eye(len(U))
    squares = (
        sums.yy
        + (mu * (mu * sums.gg[..., :-1] + 2 * crossed - 2 * sums.gy)).sum(axis=1)
        + np.einsum("gijt,ij,it,jt->gt", sums.aa[..., :-1], symmetric, U, U, optimize=len(U) > 4)
        - 2 * (sums.ay * U).sum(axis=1)
    )
    counts = sums.m[:, :-1]
    # Two samples are the least from which a variance can be told. With fewer, borrow from the other frames.
    enough = counts >= 2
    pooled = (enough * squares).sum(axis=1, keepdims=True) + 1e-9 * model.variance.mean()
    pooled /= (enough * counts).sum(axis=1, keepdims=True) + 1e-9
    variance = np.where(enough, squares / np.maximum(counts, 2), pooled)
    return np.maximum(variance, FLOOR * np.maximum(1, sums.yy / np.maximum(counts, 2)))


def maximise(model: Model, sums: Sums) -> Model:
    """New curves under the old noise, then the new noise about them."""
    if model.frozen:
        return replace(model, variance=_noise(model, sums, model.shapes))
    means = _fill_unseen(_means(model, sums), model)
    curves, fitted = _regress(model, means, sums.sizes, model.basis)
    directions = model.directions
    if (learned := directions.of(LEARNED)).any():
        a = sums.a.reshape(model.K, -1)
        spread = np.einsum("gjj->j", sums.aa[..., -1]) - (a * a / np.maximum(sums.sizes, 1e-30)[:, None]).sum(axis=0)
        directions = replace(directions, precision=learned * sums.sizes.sum() / np.maximum(spread, 1e-30))
    variance = _noise(model, sums, (fitted - means.lift) / means.gain)
    return replace(model, curves=curves, variance=variance, directions=directions)


def choose_basis(model: Model, sums: Sums, family: Family, voxels: float) -> np.ndarray | None:
    """The basis of the size with the best BIC for the clusters' mean curves, or None if every frame should be free.

    `voxels` is the number that the curves will be fitted to. A sample cannot show the detail that they will
    resolve, so a basis that serves a sample takes the next sizes up.
    """
    means = _fill_unseen(_means(model, sums), model)
    means = replace(means, precision=means.precision / np.maximum(sums.misfit, 1e-3)[:, None])
    sizes, curves = family.sizes(), (sums.sizes > 1).sum()
    scores: list[float] = []
    cost = curves * np.log(max(family.most, 8))
    for terms in sizes:
        fitted = _regress(model, means, sums.sizes, family(terms))[1]
        left, free = (means.precision * (fitted - means.values) ** 2).sum(), curves * (family.most - terms)
        scores.append(left + terms * cost)
        # Stop once more terms could not pay, or have not for a while and what is left looks like noise.
        if terms * cost > min(scores) or (len(scores) - np.argmin(scores) > 3 and left < free + 4 * np.sqrt(free)):
            break
    if family.name != "polynomial" and sizes[-1] < family.most and family.most * cost < min(scores):
        return None
    best = int(np.argmin(scores))
    if family.name != "polynomial":
        best += 1 + int(np.log(max(voxels / sums.sizes.sum(), 1)) / 2)
    return family(sizes[min(best, len(sizes) - 1)])


def standard_errors(model: Model, sums: Sums) -> np.ndarray:
    """Of the curves (K, T), for known labels and independent voxels, scaled by each cluster's own misfit."""
    precision = _means(model, sums).precision
    with np.errstate(divide="ignore"):
        variance = 1 / precision
    if model.basis is not None:
        X = model.basis / np.maximum(np.linalg.norm(model.basis, axis=0), 1e-300)
        for k in np.flatnonzero(precision.any(axis=1)):
            normal = (X.T * (precision[k] + 1e-12 * precision[k].max())) @ X
            variance[k] = np.einsum("tp,pt->t", X, np.linalg.pinv(normal, 1e-14, hermitian=True) @ X.T)
    variance = variance + model.shared_variance / np.maximum(sums.sizes, 1e-30)[:, None]
    return np.sqrt(variance * sums.misfit[:, None])
