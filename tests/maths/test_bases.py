import numpy as np
import pytest
from scipy.interpolate import BSpline

from xstmix.maths.bases import NAMES, Family, bsplines

PET_TIMES = np.cumsum(np.repeat([10.0, 30, 120, 600], [6, 5, 5, 4]))


def test_bsplines_against_scipy():
    x, knots = np.linspace(0, 1, 31), np.array([0.1, 0.15, 0.6])
    expected = BSpline.design_matrix(x, np.r_[[0] * 4, knots, [1] * 4], 3).toarray()
    np.testing.assert_allclose(bsplines(x, knots, 3), expected, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("terms", [1, 2, 7])
def test_bases_hold_a_constant_and_are_well_conditioned_on_uneven_frames(name, terms):
    X = Family(name, PET_TIMES, np.ones(20, bool))(terms)
    assert X.shape == (20, terms)
    assert np.linalg.cond(X) < 500
    np.testing.assert_allclose(X @ np.linalg.lstsq(X, np.ones(20))[0], 1)


def test_splines_follow_a_bolus_that_a_polynomial_misses():
    curve = PET_TIMES / 40 * np.exp(1 - PET_TIMES / 40) + 0.2 * (1 - np.exp(-PET_TIMES / 300))

    def miss(name):
        X = Family(name, PET_TIMES, np.ones(20, bool))(9)
        return np.abs(X @ np.linalg.lstsq(X, curve)[0] - curve).max()

    assert miss("bspline") < 0.04 < 0.15 < miss("polynomial")
