"""Grids, histograms, blending, neighbourhoods and the bias field, against plain references."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from xstmix.tissue.bias import Field
from xstmix.tissue.classifier import Classifier
from xstmix.tissue.context import REACH, Neighbours
from xstmix.tissue.gaussians import Components
from xstmix.tissue.grids import Grid
from xstmix.tissue.windows import Bins, histograms

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 10**6)


def scene(seed):
    """A grid, points that reach past its ends, some of those points, and every grid point's tent at them."""
    rng = np.random.default_rng(seed)
    grid = Grid(tuple(rng.uniform(0, 3, 3)), tuple(rng.uniform(1, 4, 3)), tuple(rng.integers(1, 5, 3)))
    at = [np.arange(-2, n) for n in rng.integers(0, 9, 3)]
    tents = [
        [np.interp(x, nodes, row) for row in np.eye(len(nodes))] for x, nodes in zip(at, grid.positions, strict=True)
    ]
    weights = np.einsum("ai,bj,ck->abcijk", *tents).reshape(np.prod(grid.shape), -1)
    sites = np.flatnonzero(rng.permutation(weights.shape[1]) % 3 != 1)
    return rng, grid, at, sites, weights[:, sites]


@quick
@given(seeds)
def test_interpolation_weighs_by_tents(seed):
    rng, grid, at, sites, tents = scene(seed)
    values = rng.random(grid.shape)
    np.testing.assert_allclose(grid.interpolate(values, at).ravel()[sites], values.ravel() @ tents, atol=1e-6)


@quick
@given(seeds, st.integers(1, 3))
def test_histograms_weigh_by_tents(seed, channels):
    rng, grid, at, sites, tents = scene(seed)
    values = rng.random((channels, len(sites)))
    bins = Bins.of(values)
    assert np.abs(bins.points[bins.index] - values.T).max() <= 0.1
    expected = tents @ np.eye(len(bins.points))[bins.index]
    np.testing.assert_allclose(histograms(grid, at, sites, bins), expected, atol=1e-5)


@quick
@given(seeds, st.integers(1, 2))
def test_windows_are_combined_linearly(seed, channels):
    rng, grid, at, sites, tents = scene(seed)
    offset, mean = rng.normal(size=(len(tents), 5)), rng.random((len(tents), 5, channels))
    precision = rng.uniform(10, 40, (len(tents), 5, 1, 1)) * (np.eye(channels) + 0.3)
    members = rng.dirichlet(np.ones(3), 5).T.astype(np.float32)
    values = rng.uniform(-0.25, 1.5, (channels, len(sites))).astype(np.float32)
    gaps = values.T - mean[:, :, None]
    shares = softmax(offset[..., None] - 0.5 * np.einsum("wjnd,wjde,wjne->wjn", gaps, precision, gaps), axis=1)
    ((_, which, weights),) = grid.corners(at, sites)
    found = Classifier(Components(offset, mean, precision), members)(values, which, weights)
    np.testing.assert_allclose(found, np.einsum("kj,wjn,wn->kn", members, shares, tents), atol=2e-3)


@quick
@given(st.integers(0, 9), st.integers(1, 4), st.integers(1, 6), st.integers(0, 30), st.integers(1, 12))
def test_a_block_finds_its_part_of_the_sample(start, step, count, low, length):
    grid = Grid((start,) * 3, (step,) * 3, (count,) * 3)
    in_block, in_grid = grid.within((slice(low, low + length),) * 3)
    expected = [x for x in grid.positions[0] if low <= x < low + length]
    assert list(np.arange(low, low + length)[in_block[0]]) == list(grid.positions[0][in_grid[0]]) == expected


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2), (0, 2), (2,)])
def test_neighbours_are_described_without_the_voxel_itself(axes):
    rng = np.random.default_rng(0)
    image = rng.random([n if axis in axes else 1 for axis, n in enumerate((7, 8, 11))]).astype(np.float32)
    image[rng.permutation(image.size).reshape(image.shape) % 11 == 0] = np.nan
    padded = np.pad(image, [(REACH * (axis in axes),) * 2 for axis in range(3)], constant_values=np.nan)
    unit = np.eye(3, dtype=int)[list(axes)]
    moves = [np.dot(m, unit) for m in itertools.product((-1, 0, 1), repeat=len(axes)) if m > (0,) * len(axes)]
    shells = [[m for m in moves if np.abs(m).sum() == n + 1] for n in range(len(axes))] + [list(2 * unit)]
    expected = []
    for voxel in np.argwhere(np.isfinite(padded)):
        pairs = [np.array([(padded[*voxel + m], padded[*voxel - m]) for m in shell]) for shell in shells]
        nearby, absent = np.nanmean(np.concatenate(pairs[: min(2, len(axes))])), np.isnan(pairs[0]).mean()
        pairs = [np.nan_to_num(p, nan=nearby) for p in pairs]
        summary = [(p.mean(), np.ptp(p, axis=1).mean(), p.mean(1).std()) for p in pairs]
        expected.append([*np.ravel(summary), *pairs[0].mean(1)[1:], absent, 1])
    found = Neighbours(padded, axes).describe(np.flatnonzero(np.isfinite(padded)))
    np.testing.assert_allclose(found.T, expected, atol=3e-4)


def test_the_field_averages_noise_away_and_bridges_a_hole():
    rng = np.random.default_rng(0)
    grid = Grid((0, 0, 0), (1, 1, 1), (24, 30, 27))
    x, y, z = np.ix_(*grid.positions)
    true = 0.1 * np.sin(x / 9) * np.cos(y / 12) + 0.004 * z
    seen = (x - 12) ** 2 + (y - 15) ** 2 + (z - 13) ** 2 > 16
    observed = np.where(seen, true + rng.normal(0, 0.05, true.shape), 99)
    field = Field.flat(grid, (6.0,) * 3, 1).fitted(grid.positions, observed[None], seen / 0.05**2)
    error = field.log_gain(grid.positions)[0] - true
    assert error.std() < 0.005
    assert np.abs(error[~seen]).max() < 0.01
