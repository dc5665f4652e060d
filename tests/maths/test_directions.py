"""Nuisances, learned directions and gain against a dense Gaussian, with and without gaps."""

from dataclasses import replace

import numpy as np
import plain
import pytest

from xstmix.maths.model import CONFOUND, LEARNED, LEVEL, Directions
from xstmix.maths.mstep import maximise

T = plain.FRAMES
WAVES = np.sin(np.outer([1.0, 2.1], np.arange(T)))
NUISANCES = Directions.none(T).plus(LEVEL, np.full(T, T**-0.5)).plus(CONFOUND, WAVES[0])
RANDOM = Directions.none(T).plus(LEARNED, WAVES, np.array([0.5, 3.0]))
each_gap = pytest.mark.parametrize("missing", [0, 0.3])
each_noise = pytest.mark.parametrize("noise", ["shared", "cluster"])


@each_gap
@each_noise
def test_learned_directions_are_integrated_out(missing, noise):
    y, model, _ = plain.problem(0, missing, noise, RANDOM)
    np.testing.assert_allclose(plain.read(model, y)[0], plain.loglik(model, y), atol=2e-4)


@each_gap
def test_gain_is_integrated_out(missing):
    y, model, _ = plain.problem(1, missing, "shared", RANDOM, gain=0.05)
    np.testing.assert_allclose(plain.read(model, y)[0], plain.loglik(model, y), atol=2e-4)


@each_gap
@each_noise
def test_nuisances_are_the_limit_of_a_vague_prior(missing, noise):
    y, model, _ = plain.problem(2, missing, noise, NUISANCES)
    found, expected = plain.read(model, y)[0], plain.loglik(model, y)
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=2e-3)


@each_gap
def test_any_amount_of_a_nuisance_changes_nothing(missing):
    y, model, _ = plain.problem(3, missing, "shared", NUISANCES)
    amounts = np.random.default_rng(0).normal(size=(*plain.SHAPE, 2)) * [500, 5]
    shifted = (y + amounts @ NUISANCES.vectors).astype(np.float32)
    np.testing.assert_allclose(plain.read(model, shifted)[0], plain.read(model, y)[0], atol=5e-3)


@each_gap
@each_noise
@pytest.mark.parametrize("directions", [None, NUISANCES, RANDOM], ids=["none", "nuisances", "learned"])
@pytest.mark.parametrize("gain", [0, 0.1])
def test_the_evidence_never_falls_without_a_spatial_prior(missing, noise, directions, gain):
    y, model, _ = plain.problem(4, missing, noise, directions, gain, basis=4)
    history = []
    for _ in range(9):
        reading = plain.read(model, y)[1]
        history.append(reading.evidence)
        model = replace(maximise(model, reading.sums), prior=model.prior.updated(reading.sums.sizes, None))
    assert (np.diff(history[1:]) > -1e-2).all()  # the first curves lie outside the basis
    assert history[-1] > history[1]


@each_gap
def test_sums_add_over_blocks(missing):
    y, model, _ = plain.problem(5, missing, "shared", RANDOM, gain=0.05)
    parts = plain.read(model, y[:, :1])[1] + plain.read(model, y[:, 1:])[1]
    for name, whole in vars(plain.read(model, y)[1].sums).items():
        np.testing.assert_allclose(getattr(parts.sums, name), whole, rtol=1e-4, atol=1e-4)
