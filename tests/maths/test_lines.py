import numpy as np

from xstmix.maths.lines import trace

FLAT = (0, 0.7, 0.7)
LINE = abs(np.arange(40)[:, None] - 15 - 0.3 * np.arange(50)) < 1
RATIO = (1.6 * np.random.default_rng(0).standard_normal((2, 1, 40, 50)) - 1.28).astype(np.float32)
RATIO[0, 0] += 2.56 * LINE


def test_a_line_is_found_and_noise_is_not():
    found = trace(RATIO, FLAT)[:, 0] > 0.5
    assert (found[0] != LINE).sum() < 0.35 * LINE.sum() < ((RATIO[0, 0] > 0) != LINE).sum()
    assert not found[1].any()


def test_the_direction_of_travel_does_not_matter():
    np.testing.assert_allclose(trace(RATIO.swapaxes(2, 3), FLAT), trace(RATIO, FLAT).swapaxes(2, 3), atol=1e-5)


def test_a_line_does_not_cross_a_gap_in_the_mask():
    gapped = RATIO.copy()
    gapped[..., 20:23] = np.nan
    assert trace(gapped, FLAT)[..., 20:23].max() < 0.05
