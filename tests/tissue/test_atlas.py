"""The atlas: its registration, its failures, and the bright grey matter that it marks."""

import importlib.util
import sys

import nibabel
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage
from scipy.spatial.transform import Rotation

import xstmix
from xstmix.tissue.atlas import icbm152
from xstmix.tissue.phantom import t1

extra = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("nilearn", "SimpleITK"))), reason="needs the atlas extra"
)


def template_scan(brighter=(0, 0)):
    """A scan drawn from ICBM152, its labels and its two regions, which are `brighter` on the way from GM to WM."""
    maps = icbm152().maps
    regions = maps[3:] > 0.5
    truth = (maps[:3].argmax(0) + 1) * (maps[:3].sum(0) > 0.5)
    truth[regions.any(0) & (truth == 3)] = 2
    clean = np.array([0, 30, 70, 100.0])[truth] + 30 * np.tensordot(brighter, regions, 1) * (truth == 2)
    values = (clean + np.random.default_rng(0).normal(0, 3, truth.shape)) * (truth > 0)
    return xr.DataArray(values, dims=("x", "y", "z")), truth, regions & (truth == 2)


def soft_truth(scan):
    return [scan.signal.copy(data=ndimage.gaussian_filter(1.0 * (scan.truth.values == k), 0.7)) for k in (1, 2, 3)]


@pytest.mark.parametrize("package", ["nilearn", "SimpleITK"])
def test_without_the_extra_the_default_says_what_to_do(package, brain, plain, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"{package}.*\[atlas\].*atlas=None"):
        xstmix.segment(brain)
    xr.testing.assert_identical(xstmix.segment(brain, atlas=None), plain)


@extra
def test_the_atlas_is_nilearns_with_csf_as_the_remainder():
    from nilearn.datasets import load_mni152_gm_template

    atlas, grey = icbm152(), load_mni152_gm_template(resolution=1)
    found = nibabel.affines.apply_affine(atlas.affine, ndimage.center_of_mass(atlas.maps[1]))
    expected = nibabel.affines.apply_affine(grey.affine, ndimage.center_of_mass(grey.get_fdata()))
    np.testing.assert_allclose(found, expected, atol=0.5)
    assert atlas.maps.min() >= 0
    np.testing.assert_allclose(atlas.maps[:3, 40:60, 50:70, 40:55].sum(0), 1, atol=1e-5)


@extra
@pytest.mark.parametrize("preset", ["default", "xia2016"])
def test_the_generated_brain_takes_the_atlas(preset, brain, dice, same):
    result = brain.stmix.segment(preset=preset)
    assert result.atlas_used
    assert result.atlas == "icbm152"
    assert dice(result.labels, brain.truth).mean() > (0.92 if preset == "default" else 0.85)
    assert same(brain.chunk(x=20, z=30).stmix.segment(preset=preset), result) >= 0.999


@extra
@pytest.mark.parametrize("angles", [(0, 0, 0), (90, 180, 0), (25, -30, 140)])
def test_registration_finds_any_orientation(angles):
    from xstmix.tissue.registration import depth_of, register

    atlas, spacing, shape = icbm152(), (3.0, 4.0, 2.5), np.array([70, 52, 84])
    matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing / 2 * 1.1
    offset = np.array(atlas.maps.shape[1:]) / 2 - matrix @ shape / 2
    true = np.stack([ndimage.affine_transform(m, matrix, offset, tuple(shape), order=1) for m in atlas.maps[:3]])
    maps, stretch = register(atlas, depth_of(true), spacing)
    inside = true.sum(0) > 0.9
    assert np.corrcoef(maps[2][inside], true[2][inside])[0, 1] > 0.95
    assert stretch < 1.1


@extra
def test_bright_nuclei_and_cerebellar_cortex_are_grey_matter(dice):
    scan, truth, regions = template_scan((0.7, 0.5))
    without, result = xstmix.segment(scan, nuclei=False), xstmix.segment(scan)
    assert (without.labels.values[regions[0]] == 2).mean() < 0.5
    for region in regions:
        assert (result.labels.values[region] == 2).mean() > 0.9
    assert dice(result.labels, truth).min() > 0.97


@extra
def test_nuclei_as_dark_as_the_cortex_are_left_alone():
    scan = template_scan()[0][::2, ::2, ::2]
    xr.testing.assert_equal(xstmix.segment(scan), xstmix.segment(scan, nuclei=False))


@extra
@pytest.mark.parametrize(
    "spoil",
    [lambda scan: scan[26:], lambda scan: scan[:, :, 26:36], lambda scan: (1400 - scan) * (scan > 0)],
    ids=["hemisphere", "slab", "inverted contrast"],
)
def test_an_atlas_that_does_not_fit_is_reported_and_left_out(spoil, brain):
    scan = spoil(brain.signal)
    with pytest.warns(xstmix.RegistrationWarning, match="correlates with the tissues"):
        result = xstmix.segment(scan, mask=scan > 0)
    assert not result.atlas_used
    xr.testing.assert_equal(result.posterior, xstmix.segment(scan, mask=scan > 0, atlas=None).posterior)


@extra
def test_an_error_in_simpleitk_is_reported_and_survived(brain, plain, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("Exception thrown\nAll samples map outside moving image buffer.")

    monkeypatch.setattr("SimpleITK.ImageRegistrationMethod.Execute", fail)
    with pytest.warns(xstmix.RegistrationWarning, match="All samples map outside"):
        xr.testing.assert_equal(xstmix.segment(brain).labels, plain.labels)


def test_an_atlas_on_the_scans_grid_needs_no_extra(brain, plain, dice, monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    maps = soft_truth(brain)
    result = xstmix.segment(brain, atlas=maps, atlas_weight=1)
    assert (result.atlas, bool(result.atlas_used)) == ("custom", True)
    assert dice(result.labels, brain.truth).mean() > dice(plain.labels, brain.truth).mean() + 0.01
    stacked = xstmix.segment(brain, atlas=255 * xr.concat(maps, "tissue"), atlas_weight=1)
    np.testing.assert_allclose(stacked.posterior, result.posterior, atol=1e-4)


@extra
def test_an_atlas_on_another_grid_is_registered(brain, tmp_path):
    maps = np.stack(soft_truth(t1(voxel=4)), -1)[:, ::-1]
    nibabel.save(nibabel.Nifti1Image(maps, np.diag([4, -4, 4, 1.0])), tmp_path / "maps.nii.gz")
    result = xstmix.segment(brain, atlas=tmp_path / "maps.nii.gz")
    assert result.atlas_used
    assert result.atlas_agreement > 0.9


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda maps: "mni", "must be 'icbm152', None"),
        (lambda maps: False, "must be 'icbm152', None"),
        (lambda maps: maps[:2], "three maps"),
        (lambda maps: maps[0], "three maps"),
        (lambda maps: [m - 0.5 for m in maps], "must hold probabilities"),
        (lambda maps: [0 * maps[0], *maps[1:]], "must hold probabilities"),
        (lambda maps: [m.isel(z=9) for m in maps], "Only a 3D atlas"),
    ],
)
def test_bad_atlases(spoil, message, brain):
    with pytest.raises(ValueError, match=message):
        xstmix.segment(brain, atlas=spoil(soft_truth(brain)))
