"""The variational updates, against scikit-learn and against their equations written out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import digamma, softmax
from scipy.stats import multivariate_normal, multivariate_t
from sklearn.mixture import BayesianGaussianMixture

from xstmix.tissue.gaussians import Components, GaussWishart, Moments, expect, lower_bound, monomials, responsibilities
from xstmix.tissue.tied import Tied, graded


def clusters(seed, channels, n=300):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 2, (3, channels))[rng.integers(3, size=n)] + rng.normal(0, 0.7, (n, channels))


def prior_for(channels, components=3):
    ones = np.ones((1, components))
    scatter = np.tile(1.5 * np.eye(channels), (1, components, 1, 1))
    return GaussWishart(2 * ones, 0.3 * ones, np.full((1, components, channels), 0.1), (channels + 2) * ones, scatter)


def shares_of(fit, points):
    return responsibilities(fit.components().coefficients(), points, np.ones((1, len(points))))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_updates_and_bound_match_scikit_learn(channels):
    points, prior = clusters(channels, channels), prior_for(channels)
    counts = np.ones((1, len(points)))
    peer = BayesianGaussianMixture(
        n_components=3,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=2,
        mean_precision_prior=0.3,
        mean_prior=prior.mean[0, 0],
        degrees_of_freedom_prior=channels + 2,
        covariance_prior=prior.scatter[0, 0],
        reg_covar=0,
        init_params="random",
        max_iter=1,
        warm_start=True,
        random_state=0,
    ).fit(points)
    shares, gaps = peer.predict_proba(points).T[None], []
    for _ in range(25):
        peer.fit(points)
        gaps.append(lower_bound(prior, points, counts, shares)[0] - peer.lower_bound_)
        fit = prior.update(Moments.of(points, shares))
        shares = shares_of(fit, points)
    np.testing.assert_allclose(fit.mean[0], peer.means_, rtol=1e-7)
    np.testing.assert_allclose(fit.alpha[0], peer.weight_concentration_, rtol=1e-7)
    np.testing.assert_allclose(fit.scatter[0] / fit.nu[0, :, None, None], peer.covariances_, rtol=1e-7)
    np.testing.assert_allclose(shares[0].T, peer.predict_proba(points), atol=1e-8)
    assert np.ptp(gaps) < 1e-6  # scikit-learn leaves out the constants


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_the_lower_bound_never_falls(seed, channels):
    rng = np.random.default_rng(seed)
    points, prior = clusters(seed, channels, 60), prior_for(channels)
    counts, shares = rng.exponential(5, (4, 60)), rng.dirichlet(np.ones(3), (4, 60)).mT
    bounds = []
    for _ in range(30):
        bounds.append(lower_bound(prior, points, counts, shares))
        shares = shares_of(prior.update(Moments.of(points, shares * counts[:, None])), points)
    assert (np.diff(bounds, axis=0) > -1e-8).all()
    assert (bounds[-1] > bounds[0]).all()


def test_the_bound_of_one_component_is_the_exact_evidence():
    points, prior = clusters(0, 2, 12), prior_for(2, 1)
    evidence, fit = 0, prior
    for x in points:
        beta, freedom = fit.beta.item(), fit.nu.item() - 1
        evidence += multivariate_t(fit.mean[0, 0], fit.scatter[0, 0] * (1 + 1 / beta) / freedom, freedom).logpdf(x)
        fit = fit.update(Moments.of(x[None], np.ones((1, 1, 1))))
    assert lower_bound(prior, points, np.ones((1, 12)), np.ones((1, 1, 12))) == pytest.approx(evidence)


def test_a_histogram_counts_as_its_repeated_points():
    points, counts = clusters(1, 2, 20), np.arange(20) % 4
    components = prior_for(2).update(Moments.of(points, np.eye(3)[np.arange(20) % 3].T[None])).components()
    binned = expect(components, points, counts[None])
    repeated = expect(components, points.repeat(counts, 0), np.ones((1, counts.sum())))
    for name, value in vars(binned).items():
        np.testing.assert_allclose(value, getattr(repeated, name))


def test_a_marginal_is_the_density_of_the_channels_left():
    rng = np.random.default_rng(0)
    mean, covariance, points = rng.normal(size=3), np.cov(rng.normal(size=(3, 8))), rng.normal(size=(5, 2))
    offset = np.full((1, 1), -0.5 * np.linalg.slogdet(covariance)[1])
    whole, kept = Components(offset, mean[None, None], np.linalg.inv(covariance)[None, None]), np.array([0, 2])
    logs = whole.marginal(kept).coefficients()[0, 0] @ monomials(points) - np.log(2 * np.pi)
    np.testing.assert_allclose(logs, multivariate_normal(mean[kept], covariance[np.ix_(kept, kept)]).logpdf(points))


def test_tied_updates_follow_their_equations():
    rng = np.random.default_rng(0)
    x, counts, blends = np.linspace(0, 1.3, 40), rng.exponential(20, 40), graded(2)
    m, a = np.array([0.3, 0.7, 1.0]), blends.fractions
    spread, alpha, variance = 0.05**2 * np.outer(m, m) + 1e-4 * np.eye(3), rng.uniform(1, 5, 5), 0.07**2
    fit = prior = Tied(
        blends, alpha[None], m[None, :, None], spread[None], np.full(1, 50.0), np.full((1, 1, 1), variance)
    )
    mu, V, v, weights = m, spread, variance, alpha
    for _ in range(5):
        fit = prior.update(expect(fit.components(), x[:, None], counts[None]), fit.covariance)
        log_weight = digamma(weights)[[0, 1, 2, 3, 3, 4, 4]] - np.log([1, 1, 1, 2, 2, 2, 2])
        logs = [log_weight[c] - ((x - a[c] @ mu) ** 2 + a[c] @ V @ a[c]) / (2 * v) for c in range(7)]
        r = softmax(logs, axis=0) * counts
        V = np.linalg.inv(np.linalg.inv(spread) + sum(r[c].sum() * np.outer(a[c], a[c]) for c in range(7)) / v)
        mu = V @ (np.linalg.solve(spread, m) + sum(r[c] @ x * a[c] for c in range(7)) / v)
        v = (50 * variance + sum(r[c] @ ((x - a[c] @ mu) ** 2 + a[c] @ V @ a[c]) for c in range(7))) / (50 + r.sum())
        weights = alpha + np.bincount(blends.group, r.sum(1))
    np.testing.assert_allclose(fit.mean.ravel(), mu)
    np.testing.assert_allclose(fit.spread[0], V)
    np.testing.assert_allclose(fit.alpha[0], weights)
    assert fit.covariance.item() == pytest.approx(v)


def test_a_tied_mixture_recovers_two_correlated_channels():
    rng = np.random.default_rng(0)
    blends, means = graded(2), np.array([[0.3, 1.0], [0.7, 0.5], [1.0, 0.3]])
    covariance = np.array([[16, 6], [6, 9]]) * 1e-4
    points = (blends.fractions @ means)[rng.choice(7, 8000, p=[0.1, 0.4, 0.3, *[0.05] * 4])]
    points += rng.multivariate_normal([0, 0], covariance, len(points))
    fit = prior = Tied(
        blends, np.ones((1, 5)), means[None] + 0.04, np.eye(6)[None] / 100, np.ones(1), np.eye(2)[None] / 200
    )
    for _ in range(40):
        fit = prior.update(expect(fit.components(), points, np.ones((1, len(points)))), fit.covariance)
    np.testing.assert_allclose(fit.mean[0], means, atol=0.005)
    np.testing.assert_allclose(fit.covariance[0], covariance, rtol=0.1)
