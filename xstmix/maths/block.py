"""One read of one block under a model."""

import math
from dataclasses import dataclass

import numpy as np

from xstmix.maths import voxelwise
from xstmix.maths.estep import Likelihood
from xstmix.maths.model import Model, Sums
from xstmix.maths.priors import weigh
from xstmix.maths.survey import Patches, Region, Selection

_MOST_MISFIT = 4  # so that one wild voxel cannot make its patch stand out


@dataclass(frozen=True)
class Request:
    """What a read should return: log-likelihoods, sums, and the misfit of each of these patches.

    `weights` (K,) stand in for π where there is none yet.
    """

    model: Model
    selection: Selection
    loglik: bool
    sums: bool
    weights: np.ndarray
    patches: Patches | None = None


@dataclass(frozen=True)
class Reading:
    """What adds over blocks. Each item of `misfits` has the rows: patch, sum of misfit - 1, number of voxels."""

    sums: Sums
    evidence: float
    voxels: int
    misfits: tuple[np.ndarray, ...] = ()

    def __add__(self, other: "Reading") -> "Reading":
        return Reading(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


def _columns(sites: np.ndarray, ascending: bool) -> slice | np.ndarray:
    """The sites, as a slice if they are consecutive."""
    run = sites[-1] - sites[0] == len(sites) - 1 and ascending
    return slice(sites[0], sites[-1] + 1) if run else sites


def read(
    request: Request, region: Region, block: np.ndarray, mask: np.ndarray | None, pi: np.ndarray | None
) -> tuple[np.ndarray | None, Reading]:
    """The log-likelihoods (K, B, n0, n1, n2) if asked for, and the sums under the prior π."""
    model, K = request.model, request.model.K
    curves = request.selection.curves(block, mask)
    size, likelihood, evidence = math.prod(curves.shape), Likelihood(model), 0.0
    loglik = np.empty((K, size * request.loglik), np.float32)
    if len(curves.sites) < size:
        loglik.fill(np.nan)
    misfit = np.zeros((2, size * (request.patches is not None)), np.float32)
    flat = None if pi is None else pi.reshape(K, size)
    ascending = bool((curves.sites[1:] > curves.sites[:-1]).all())
    for sites, tile in curves.tiles(model.units, model.levelled):
        scores, columns = likelihood.score(tile), _columns(sites, ascending)
        if request.loglik and isinstance(columns, slice):
            loglik[:, columns] = scores.loglik
        elif request.loglik:
            voxelwise.scatter(scores.loglik, sites, loglik)
        if request.patches:
            misfit[0, columns], misfit[1, columns] = np.minimum(scores.misfit, _MOST_MISFIT) - 1, 1
        if request.sums:
            if flat is None:
                prior = request.weights[:, None]
            else:
                prior = flat[:, columns] if isinstance(columns, slice) else flat.take(sites, axis=1)
            z, log_evidence = weigh(scores.loglik, prior)
            likelihood.count(tile, scores, z)
            evidence += float(log_evidence.sum())
    misfits = []
    if request.patches:
        totals = [request.patches.total(part.reshape(curves.shape), region).ravel() for part in misfit]
        misfits.append(np.array([request.patches.within(region).ravel(), *totals])[:, totals[1] > 0])
    reading = Reading(likelihood.sums, evidence, len(curves.sites), tuple(misfits))
    return loglik.reshape(K, *curves.shape) if request.loglik else None, reading
