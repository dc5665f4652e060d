"""Each step of Blekas et al. (2007) against a plain transcription."""

from dataclasses import replace

import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from xstmix.maths import priors, sweeps
from xstmix.maths.curves import Curves
from xstmix.maths.mstep import maximise
from xstmix.search.paper import coefficients

gaps = pytest.mark.parametrize("missing", [0, 0.45])


@gaps
def test_e_step(missing):
    y, model, pi = plain.problem(0, missing)
    loglik, reading = plain.read(model, y, pi)
    expected = plain.loglik(model, y)
    np.testing.assert_allclose(loglik, expected, atol=1e-4)
    np.testing.assert_allclose(priors.posterior(loglik, pi), plain.posterior(expected, pi), atol=1e-5)
    assert reading.evidence == pytest.approx(np.log((pi * np.exp(expected)).sum(axis=0)).sum(), rel=1e-6)


@gaps
def test_m_step(missing):
    y, model, pi = plain.problem(1, missing, basis=4)
    z = plain.posterior(plain.loglik(model, y), pi)
    sums = plain.read(model, y, pi)[1].sums
    new, (curves, variances) = maximise(model, sums), plain.m_step(model, y, z)
    np.testing.assert_allclose(new.curves, curves, atol=1e-5)
    np.testing.assert_allclose(new.variance, variances, rtol=1e-4)
    np.testing.assert_allclose(model.prior.updated(sums.sizes, None).weights, z.mean(axis=(1, 2, 3, 4)), rtol=1e-5)


def test_a_frame_that_nobody_observes_follows_the_polynomial():
    y, model, pi = plain.problem(2, basis=3)
    y[..., 4] = np.nan
    new = maximise(model, plain.read(model, y, pi)[1].sums)
    with np.errstate(invalid="ignore"):
        curves = plain.m_step(model, y, plain.posterior(plain.loglik(model, y), pi))[0]
    np.testing.assert_allclose(new.curves, curves, atol=1e-5)
    assert (new.variance > 0.05).all()


@pytest.mark.parametrize("slices", [1, 4], ids=["8 neighbours", "26 neighbours"])
@pytest.mark.parametrize("holes", [0, 0.6])
def test_prior_update(slices, holes):
    y, model, pi = plain.problem(3, 0.2)
    y, pi = y[:, :slices], pi[:, :, :slices]
    inside = np.random.default_rng(0).random(y.shape[:4]) >= holes
    loglik, xi2 = np.where(inside, plain.loglik(model, y), np.nan), np.array([0.2, 0.5, 1.1])
    prior = priors.GaussMarkov(xi2, (0.7 * (slices > 1), 0.7, 0.35), floor=0)
    new, totals = prior.sweep(loglik.astype(np.float32), pi * inside)
    expected, expected_xi2 = plain.gauss_markov(plain.posterior(loglik, pi), pi, xi2, inside)
    np.testing.assert_allclose(new, expected, atol=2e-5)
    sizes = np.array([inside.sum()])
    np.testing.assert_allclose(prior.updated(sizes, totals).xi2, expected_xi2, rtol=1e-3)
    np.testing.assert_array_equal(replace(prior, floor=99.0).updated(sizes, totals).xi2, 99)
    np.testing.assert_array_equal(replace(prior, floor=None).updated(sizes, totals).xi2, xi2)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.floats(-2, 3, width=32), min_size=2, max_size=9))
def test_projection_against_a_general_solver(point):
    work = np.array(point, np.float32)[:, None]
    sweeps.project_on_simplex(work, np.empty((3, 1), np.float32))
    np.testing.assert_allclose(work[:, 0], plain.nearest_on_simplex(np.array(point)), atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_simple_mixture_with_a_saturated_basis_is_a_diagonal_gaussian_mixture():
    y, model, _ = plain.problem(4)
    model = replace(model, basis=np.eye(plain.FRAMES))
    start = {"weights_init": model.prior.weights, "means_init": model.curves, "precisions_init": 1 / model.variance}
    peer = GaussianMixture(plain.K, covariance_type="diag", reg_covar=0, tol=0, max_iter=8, **start)
    peer.fit(y.reshape(-1, plain.FRAMES).astype(float))
    for _ in range(8):
        sums = plain.read(model, y)[1].sums
        model = replace(maximise(model, sums), prior=model.prior.updated(sums.sizes, None))
    np.testing.assert_allclose(model.curves, peer.means_, atol=1e-4)
    np.testing.assert_allclose(model.variance, peer.covariances_, atol=1e-4)
    np.testing.assert_allclose(model.prior.weights, peer.weights_, atol=1e-4)


@gaps
def test_start_coefficients_are_least_squares_with_a_ridge_for_gaps(missing):
    y, model, _ = plain.problem(5, missing)
    y[0, 0, 0, 0] = 1
    X = np.linalg.qr(np.vander(model.units.times, 3))[0]
    ((_, tile),) = Curves(y).tiles(model.units, levelled=False)
    for curve, found in zip(y.reshape(-1, plain.FRAMES), coefficients(tile, X).T, strict=True):
        seen = np.isfinite(curve)
        ridge = 0.1 * (1 - seen.mean()) * np.eye(3)
        np.testing.assert_allclose(
            found, np.linalg.solve(X[seen].T @ X[seen] + ridge, curve[seen] @ X[seen]), atol=1e-4
        )
