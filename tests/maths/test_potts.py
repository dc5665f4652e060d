import numpy as np
import plain
import pytest
from scipy.special import softmax

from xstmix.maths.lattice import coupling_of
from xstmix.maths.priors import DAMPING, Potts, labels_of, posterior


def state(shape, holes=0.3, K=3):
    rng = np.random.default_rng(0)
    inside = rng.random(shape) >= holes
    return np.where(inside, 2 * rng.standard_normal((K, *shape)), np.nan).astype(np.float32), inside


@pytest.mark.parametrize("shape", [(1, 1, 1, 17), (2, 1, 5, 7), (2, 3, 4, 5), (1, 4, 1, 5)])
def test_sweeps_against_plain_loops(shape):
    loglik, inside = state(shape)
    favour = np.array([0, 0.4, -0.2])
    prior = Potts(0.8, coupling_of(shape, (4.0, 2.0, 2.5)), reach=4, favour=favour, trust=1.3)
    own = 1.3 * np.nan_to_num(loglik)
    z = softmax(own, axis=0) * inside
    for step in range(1, 4):
        field = prior.pull * plain.neighbour_sum(z, inside, prior.coupling) + favour.reshape(3, 1, 1, 1, 1)
        new = softmax(own + (0.4 + step / 4) * field, axis=0) * inside
        z = new + DAMPING * (step > 1) * (z - new)
    expected = softmax(prior.pull * plain.neighbour_sum(z, inside, prior.coupling), axis=0) * inside
    np.testing.assert_allclose(prior.sweep(loglik, None)[0], expected, atol=1e-5)


def test_thick_slices_pull_less():
    assert coupling_of((1, 5, 5, 5), (6.0, 2.0, 2.0)) == pytest.approx((0.7 / 3, 0.7, 0.7))


def test_a_halo_of_the_reach_is_enough():
    loglik, _ = state((1, 1, 9, 40), holes=0)
    prior = Potts(1.5, (0, 0.7, 0.7), reach=5)
    np.testing.assert_allclose(
        prior.sweep(loglik[..., 10:30], None)[0][..., 5:-5], prior.sweep(loglik, None)[0][..., 15:25], atol=1e-6
    )


def test_posterior_survives_extreme_likelihoods_and_is_zero_outside():
    loglik = np.array([[0, -1e30, np.nan], [-1e6, -2e30, np.nan]], np.float32)
    z = posterior(loglik, np.array([[0, 0.5, 0.5], [1, 0.5, 0.5]], np.float32))
    np.testing.assert_allclose(z, [[0, 1, 0], [1, 0, 0]], atol=1e-6)
    assert labels_of(z).tolist() == [2, 1, 0]
