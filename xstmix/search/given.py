"""The noise and the prior that go with curves given by the user."""

from dataclasses import replace

import numpy as np

from xstmix.maths.model import FREE_GAIN
from xstmix.maths.mstep import maximise
from xstmix.search import noise
from xstmix.search.outliers import lone_voxels
from xstmix.search.sample import Sample
from xstmix.search.search import Found, first_pull, with_spread
from xstmix.search.spec import Spec
from xstmix.search.strength import estimate_pull


def _settled(sample: Sample, spec: Spec, nuisance: set[str], variance: np.ndarray | None) -> Found:
    assert spec.curves is not None
    units, pull = sample.units, first_pull(spec)
    model = spec.plain_model(units, tuple(nuisance)).with_curves((spec.curves - units.centre) / units.scale)
    model = replace(
        model, variance=model.variance if variance is None else variance, gain=FREE_GAIN * spec.gain, frozen=True
    )
    if spec.robust and (lone := lone_voxels(sample, model.levelled)).any():
        sample = sample.of(sample.voxels[~lone])
    sizes = np.ones(model.K)
    for _ in range(3):
        z = sample.weighed(replace(model, prior=spec.prior_for(sizes, pull)))[0]
        model, sizes = maximise(model, sample.sums(model, z)), z.sum(axis=1)
        if spec.fixed_pull is None:
            pull = estimate_pull(sample, sample.placed(z), sample.placed(sample.loglik(model)))
    return Found(sample, model, z, pull)


def given_start(sample: Sample, spec: Spec) -> Found:
    variance, nuisance, undecided = noise.nuisances(sample, spec)
    found = _settled(sample, spec, nuisance, variance)
    if undecided and (failed := undecided & noise.unexplained(found.sample, found.model, found.z)):
        found = _settled(sample, spec, nuisance | failed, variance)
    return with_spread(found) if spec.noise == "shared" else found
