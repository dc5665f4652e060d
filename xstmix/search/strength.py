"""The strength of the Potts prior, by pseudo-likelihood, and the settings of its sweeps."""

from dataclasses import replace

import numpy as np

from xstmix.maths.lattice import total_weight
from xstmix.maths.model import Model, Sums
from xstmix.maths.priors import Potts, weigh
from xstmix.search.sample import Sample

_SOME = 4000
MOST = 9.0  # the pull of all of a voxel's neighbours together, in nats
FIRST = 7.0
LEAST = 1.0
_EXPOSED = 0.22  # the share of foreign neighbours from which a cluster counts as thin
_MOST_FAVOUR = 1.2
_RARITY = 0.14  # nats for each factor of e by which a cluster is smaller than the average
_FAINT = 20  # squared Mahalanobis distance to the nearest cluster
_MOST_LINES = 3
_TEMPERING = 0.45


def estimate_pull(sample: Sample, z: np.ndarray, loglik: np.ndarray) -> float:
    """The pull under which the neighbours' z (K, site) best predict each curve; 0 if they hardly help."""
    sites = sample.sites[:: sample.n // _SOME + 1]
    field, loglik = sample.lattice.neighbours(z).take(sites, axis=1), loglik.take(sites, axis=1)
    loglik = loglik - loglik.max(axis=0)
    one = np.ones((1, 1))
    unit = 1 / total_weight(sample.lattice.coupling)
    low, high = 0.0, MOST * unit
    for step in range(7):  # bisection on the slope, trying the upper end first
        pull = (low + high) / 2 if step else high
        prior = np.float32(pull) * field
        slope = np.vdot(weigh(prior + loglik, one)[0] - weigh(prior, one)[0], field)
        low, high = (pull, high) if slope >= 0 else (low, pull)
        if low == high:
            break
    return (low + high) / 2 if high > LEAST * unit else 0.0


def most_favour(model: Model, sums: Sums) -> np.ndarray:
    """Less than the evidence that one voxel gives against the nearest cluster, so that nothing spreads on it alone."""
    observed = sums.totals[4].sum() / sums.sizes.sum() / model.units.used.sum()
    evidence = model.separations().min(axis=1) * observed / model.dispersion * getattr(model.prior, "trust", 1)
    return np.minimum(0.3 * evidence, _MOST_FAVOUR)


def _exposure(sample: Sample, z: np.ndarray) -> np.ndarray:
    """The share of each cluster's neighbours that belong to others."""
    flat = sample.placed(z)
    return 1 - np.vecdot(flat, sample.lattice.neighbours(flat)) / np.maximum(flat @ sample.lattice.degree, 1e-9)


def _lines(sample: Sample, model: Model, prior: Potts, z: np.ndarray, thin: np.ndarray) -> tuple[int, ...]:
    """Those of the `thin` clusters that are small, faint, and mostly made of lines."""
    faint = model.separations().min(axis=1) * sample.observed / model.dispersion < _FAINT
    tried = np.flatnonzero(thin & faint & (z.mean(axis=1) < 0.05))[:_MOST_LINES]
    if not len(tried) or np.count_nonzero(prior.coupling) < 2:
        return ()
    state = sample.state(sample.loglik(model))
    pi = prior.sweep(state, None)[0]
    return tuple(int(k) for k in tried if prior.on_line(k, state, pi)[0][sample.places] @ z[k] > z[k].sum() / 2)


def with_tuned_sweeps(sample: Sample, model: Model, prior: Potts, z: np.ndarray, sums: Sums, doubt: float) -> Model:
    """`doubt` is the largest share of a cluster that depends on the neighbours: the more, the more sweeps.

    The neighbours pull every voxel of a thin cluster the other way, so it is traced as a line, or else gets a bonus.
    Small clusters pay a little, which keeps them from cropping up far from home.

    Where regions are smooth, mean field leaves a voxel's own curve too much say. The likelihood is tempered for the
    posterior, and keeps its full weight in the sweeps.
    """
    pull, exposure, sizes = prior.pull * total_weight(prior.coupling), _exposure(sample, z), z.sum(axis=1).clip(1)
    lines = _lines(sample, model, prior, z, exposure > 1.5 * _EXPOSED)
    bonus = np.maximum(pull * (exposure - _EXPOSED), 0) * ~np.isin(np.arange(model.K), lines)
    favour = np.minimum(bonus - _RARITY * np.maximum(np.log(sizes.mean() / sizes), 0), most_favour(model, sums))
    reach = 12 if lines or doubt > 0.3 else 6 if doubt > 0.05 else 3
    trust = 1 + _TEMPERING * (pull / MOST) ** 2
    prior = replace(prior, reach=reach, favour=favour, trust=trust, lines=lines)
    return replace(model, prior=prior, dispersion=model.dispersion * trust)
