"""From a sample to the model with which the rounds over all voxels begin."""

from dataclasses import dataclass, replace

import numpy as np

from xstmix.maths.model import LEARNED, Model
from xstmix.maths.mstep import maximise
from xstmix.maths.priors import Potts, weigh
from xstmix.maths.survey import Voxels
from xstmix.search.given import given_start
from xstmix.search.outliers import bounds_of, lone_voxels
from xstmix.search.paper import kmeans_start
from xstmix.search.sample import Sample
from xstmix.search.search import Found, Search, differ
from xstmix.search.spec import Spec
from xstmix.search.spikes import artefact_frames, with_spike_limits
from xstmix.search.strength import with_tuned_sweeps

_CLEAR = 0.05  # the share of a cluster that may depend on the neighbours


@dataclass(frozen=True)
class Start:
    """`sizes` are the clusters' voxels in the sample. `clear` clusters can be told apart without their neighbours."""

    found: Found
    model: Model
    sizes: np.ndarray
    clear: bool


def _completed(found: Found, spec: Spec, voxels: int) -> Start:
    """Give the model its basis, its kind of noise, its prior and its bounds."""
    sample, model, z = found.sample, found.model, found.z
    if spec.noise == "cluster":
        model = replace(model, variance=np.repeat(model.variance, model.K, axis=0))
    sums = sample.sums(model, z)
    model = maximise(spec.with_basis(model, sums, voxels), sums)
    sizes = np.maximum(sums.sizes, 1e-3)
    # The paper's priors start out even.
    prior = spec.prior_for(np.ones(model.K) if spec.start == "kmeans" else sizes, found.pull)
    model = replace(model, prior=prior, bounds=bounds_of(sample, model, z) if spec.robust else model.bounds)
    alone = weigh(sample.loglik(model), (sizes / sizes.sum())[:, None])[0]
    doubt = float((np.abs(alone - z).sum(axis=1) / sizes).max())
    if isinstance(prior, Potts) and spec.smoothness is None:
        model = with_tuned_sweeps(sample, model, prior, z, sums, doubt)
    return Start(found, model, sizes, doubt < _CLEAR)


def _with_interleaved(found: Found, spec: Spec) -> Found:
    """Clusters that alternate voxel by voxel vanish when smoothed, and pass for a learned direction."""
    learned = found.model.directions.of(LEARNED).sum()
    if min(spec.Ks) <= found.model.K or not learned:
        return found
    other = Search(spec).improve(replace(kmeans_start(found.sample, spec), pull=spec.fixed_pull or 0.0))
    return other if other.model.K > found.model.K and other.model.directions.of(LEARNED).sum() < learned else found


def _searched(sample: Sample, spec: Spec) -> Found:
    """Search, and again without any frame that alone makes a cluster, unless that leaves fewer clusters."""
    found = _with_interleaved(Search(spec).run(sample), spec)
    if spec.robust and (frames := artefact_frames(found.model)).any() and frames.sum() <= 2:
        again = Search(spec).run(sample.in_units(replace(sample.units, used=sample.units.used & ~frames)))
        return again if again.model.K >= found.model.K else found
    return found


def start(sample: Sample, spec: Spec, voxels: int) -> Start:
    """`voxels` is the size of the whole from which the sample was drawn."""
    if spec.robust and (units := with_spike_limits(sample)):
        sample = sample.in_units(units)
    if spec.curves is not None:
        found = given_start(sample, spec)
    elif spec.start == "search":
        found = _searched(sample, spec)
    elif len(spec.Ks) == 1:
        found = kmeans_start(sample, spec)
    else:
        chosen = Search(replace(spec, noise="shared")).run(sample)
        found = replace(kmeans_start(sample, replace(spec, Ks=(chosen.model.K,))), scores=chosen.scores)
    return _completed(found, spec, voxels)


def restart(old: Start, spec: Spec, voxels: int, more: Voxels) -> Start | None:
    """Search on with some more voxels, which the model fits badly. None if they bring no new cluster."""
    sample = old.found.sample
    known = np.isin(*(np.ravel_multi_index(tuple(v.places.T), sample.patches.shape) for v in (more, sample.voxels)))
    sample = sample.of(sample.voxels + more[~known])
    if spec.robust:
        sample = sample.of(sample.voxels[~lone_voxels(sample, old.model.levelled)])
    z = sample.weighed(old.model)[0]
    search = Search(spec)
    found = search.improve(replace(old.found, sample=sample, z=z))
    return _completed(search.choose(found), spec, voxels) if differ(found.z, z) else None
