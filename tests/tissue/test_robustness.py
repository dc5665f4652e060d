"""Scans and masks that are not as they should be."""

import numpy as np
import pytest
from scipy import ndimage

import xstmix
from xstmix.tissue.phantom import t1


def with_air(brain):
    air = np.hypot(*np.random.default_rng(0).normal(0, 40, (2, *brain.truth.shape)))
    return brain.signal.where(brain.truth > 0, air)


def test_hot_voxels_change_no_others(brain, plain, dice):
    hot = np.random.default_rng(0).random(brain.truth.shape) < 0.01
    result = xstmix.segment(brain.signal.where(~hot, 1e6), mask=brain.truth, atlas=None)
    assert dice(result.labels, plain.labels.where(~hot, 0)).min() > 0.98


def test_bright_objects_far_from_the_brain(brain, plain, dice):
    values = np.pad(brain.signal.values, 40)
    values[2:5, 2:5, 2:5] = values[-5:-2, -5:-2, -5:-2] = 4000
    scan = brain.signal.drop_vars(["x", "y", "z"]).pad(x=40, y=40, z=40).copy(data=values)
    assert dice(xstmix.segment(scan, atlas=None).labels, np.pad(plain.labels, 40)).min() > 0.98


def test_a_marker_beside_the_brain_does_not_bend_the_field(brain, plain):
    scan = brain.signal.copy()
    scan[3:9, 3:9, 42:48] = 1300
    change = np.log(xstmix.segment(scan, atlas=None).bias / plain.bias).where(brain.truth > 0)
    assert abs(change).max() < 0.005


@pytest.mark.parametrize("air", [False, True])
def test_a_loose_mask(air, brain, plain, dice):
    mask = ndimage.binary_dilation(brain.truth, iterations=4)
    result = xstmix.segment(with_air(brain) if air else brain, mask=mask, atlas=None)
    assert dice(result.labels, brain.truth).mean() > dice(plain.labels, brain.truth).mean() - 0.015
    assert (result.labels.values[mask & (brain.truth.values == 0)] == 1).mean() > 0.999


@pytest.mark.parametrize(("voxel", "noise"), [(3, 0), (3, 4), (3, 9), (2, 2)])
def test_a_mask_with_no_csf(voxel, noise, dice):
    scan = t1(voxel=voxel, noise=noise)
    truth = scan.truth.where(scan.truth > 1, 0)
    result = xstmix.segment(scan.signal * (truth > 0), atlas=None)
    assert result.volume[0] < 0.02 * result.volume.sum()
    assert dice(result.labels, truth, (2, 3)).min() > 0.88


@pytest.mark.parametrize("levels", [(0, 30, 74, 100), (0, 1, 2, 3), (0, 70, 85, 100), (0, 0, 50, 100)])
def test_an_image_of_a_few_values_is_labelled_exactly(levels, brain):
    scan = brain.truth.copy(data=np.array(levels, np.uint8)[brain.truth])
    result = xstmix.segment(scan, atlas=None)
    np.testing.assert_array_equal(result.labels, brain.truth * (scan > 0))
    assert np.isfinite(result.posterior).all()


def test_missing_voxels_get_no_label(brain, plain, dice):
    scan = brain.signal.copy()
    scan[20:24], scan[:, 30], scan[:, :, 30] = np.nan, np.inf, -np.inf
    labels = xstmix.segment(scan, atlas=None).labels
    assert ((labels > 0) == (np.isfinite(scan) & (brain.truth > 0))).all()
    assert dice(labels, plain.labels.where(labels > 0, 0)).min() > 0.97


@pytest.mark.parametrize("air", [False, True])
@pytest.mark.parametrize("part", [{}, {"z": 34}])
def test_a_scan_with_a_skull_asks_for_a_mask(air, part, brain):
    padded = brain.drop_vars(["x", "y", "z"]).pad(x=7, y=7, z=7, constant_values=0)
    distance = ndimage.distance_transform_edt(padded.truth == 0)
    head = (with_air(padded) if air else padded.signal) + 80 * (distance > 0) * (distance <= 2)
    head = (head + 1100 * (distance > 2) * (distance <= 5)).isel(part)
    with pytest.raises(ValueError, match="needs a brain mask: pass mask="):
        xstmix.segment(head, atlas=None)
    masked = xstmix.segment(head, mask=padded.truth.isel(part), atlas=None)
    np.testing.assert_array_equal(masked.labels, xstmix.segment(padded.isel(part), atlas=None).labels)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda scan: scan * 0, "nothing to segment"),
        (lambda scan: scan * np.nan, "nothing to segment"),
        (lambda scan: scan > 0, "no contrast"),
        (lambda scan: scan[20:24, 20:24, 20:24], "at least 100"),
        (lambda scan: scan.expand_dims(time=3), "Expected one volume"),
    ],
)
def test_scans_that_cannot_be_segmented(spoil, message, brain):
    with pytest.raises(ValueError, match=message):
        xstmix.segment(spoil(brain.signal), atlas=None)
