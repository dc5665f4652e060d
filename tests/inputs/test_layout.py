import itertools

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from sample_files import OBLIQUE, SHAPE, TRUTH, image, scan, values

import xstmix
from xstmix.inputs.arrays import as_dataarray
from xstmix.inputs.geometry import affine_of
from xstmix.inputs.layout import find_layout
from xstmix.inputs.masks import align_mask


def blank(**sizes):
    return xr.DataArray(np.zeros(tuple(sizes.values())), dims=tuple(sizes))


@pytest.mark.parametrize("order", list(itertools.permutations(("x", "y", "z", "time")))[::5])
def test_any_order_gives_one_canonical_view_and_comes_back(order):
    data = scan().transpose(*order)
    layout = find_layout(data)
    canonical = layout.to_canonical(data)
    assert np.shares_memory(canonical, data.values)
    np.testing.assert_array_equal(canonical[0], values().transpose(2, 1, 0, 3))
    xr.testing.assert_equal(layout.from_canonical(canonical[..., 4]), data.isel(time=4, drop=True))


def test_several_image_dimensions_come_back():
    data = blank(run=2, x=3, subject=4, time=5).copy(data=np.arange(120).reshape(2, 3, 4, 5))
    layout = find_layout(data)
    assert layout.shape == (8, 1, 1, 3)
    xr.testing.assert_equal(layout.from_canonical(layout.to_canonical(data)[..., 1]), data.isel(time=1))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (blank(x=2, y=3), "no time dimension.*time="),
        (blank(x=2, t=3, frame=4), "could be time.*time="),
        (blank(x=2, y=3, echo=2, time=4), r"\['echo'\].*space="),
        (blank(subject=2, time=4), "no spatial dimension"),
        (blank(x=0, time=4), "empty"),
    ],
)
def test_unclear_roles_name_the_option_that_settles_them(data, message):
    with pytest.raises(ValueError, match=message):
        find_layout(data)


def test_stacked_voxels_can_be_unstacked_and_saved(tmp_path):
    result = xstmix.fit(scan().stack(voxel=("x", "y", "z")), 3, prior=None)
    np.testing.assert_array_equal(result["labels"].unstack(), TRUTH)
    (path,) = xstmix.save(result, tmp_path / "model.zarr")
    np.testing.assert_array_equal(xstmix.open(path)["x"], result["x"])


def test_an_unnamed_axis_of_length_one_is_no_fourth_direction():
    layout = find_layout(xr.DataArray(np.zeros((4, 5, 6, 1))), dynamic=False)
    assert sorted(layout.space) == ["dim_0", "dim_1", "dim_2"]


def test_spacing_is_in_millimetres():
    data = blank(x=3, y=4, time=2).assign_coords(x=("x", [0, 0.2, 0.4], {"units": "cm"}), y=[9, 6, 3, 0])
    assert find_layout(data).spacing == pytest.approx((1, 3, 2))


def test_the_affine_follows_slicing_as_nibabel_has_it():
    source = image(affine=OBLIQUE)
    view = xstmix.open(source).isel(x=slice(2, None, 3), z=slice(1, 4)).where(True).mean("time").transpose()
    np.testing.assert_allclose(affine_of(view), source.slicer[2::3, :, 1:4].affine, atol=1e-5)
    assert affine_of(view.isel(y=[0, 1, 5])) is None


@pytest.mark.parametrize(
    ("thing", "message"), [(values(), "Give a bare array its dimensions"), (scan() * 1j, "magnitude")]
)
def test_what_cannot_be_an_image(thing, message):
    with pytest.raises(TypeError, match=message):
        as_dataarray(thing)


def test_every_kind_of_mask_marks_the_same_voxels(tmp_path):
    data, inside = xstmix.open(image()), TRUTH == 2
    nib.save(image(inside[..., None].astype(np.uint8)), tmp_path / "mask.nii.gz")
    named = xr.DataArray(inside, dims=("x", "y", "z"))
    for mask in (inside, inside.tolist(), named.transpose(), named.chunk(), tmp_path / "mask.nii.gz"):
        np.testing.assert_array_equal(align_mask(mask, data, find_layout(data))[0], inside.T)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros(SHAPE), "mask is empty"),
        (TRUTH.T, r"\(5, 11, 14\), but the data have \(14, 11, 5\)"),
        (scan(), "no time"),
    ],
)
def test_bad_masks(mask, message):
    with pytest.raises(ValueError, match=message):
        align_mask(mask, scan(), find_layout(scan()))


def test_a_cohorts_masks_are_paired_by_name():
    data = blank(subject=2, x=2, time=3).assign_coords(subject=["a", "b"])
    masks = xr.DataArray([[0, 1], [1, 0]], {"subject": ["b", "a"]}, ("subject", "x"))
    assert align_mask(masks, data, find_layout(data)).reshape(2, 2).tolist() == [[True, False], [False, True]]
    with pytest.raises(ValueError, match="same names"):
        align_mask(masks.assign_coords(subject=["b", "c"]), data, find_layout(data))
