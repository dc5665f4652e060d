import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_rgba_array
from sample_files import STRAIGHT, TRUTH, fitted, head, image, nifti, scan, segmented, values

import xstmix
from xstmix.palette import colours_of

COLOURS = to_rgba_array(colours_of(xr.Dataset(coords={"cluster": [1, 2, 3]})))[:, :3]
CUT = {"x": 10, "y": 7, "z": 2}


def shown(ax):
    """The labels in a panel, with the top row first."""
    assert ax.images[-1].origin == "lower"
    colours = np.asarray(ax.images[-1].get_array())[::-1]
    nearest = np.abs(colours[..., None, :3] - COLOURS).sum(axis=-1).argmin(axis=-1) + 1
    return np.where(colours[..., 3] > 0, nearest, 0)


def labelled(data):
    return xstmix.predict(data, fitted())


def test_three_views_to_scale():
    figure = xstmix.plots.labels(labelled(image()), cut=CUT)
    for ax, plane, aspect, letters in zip(
        figure.axes,
        [TRUTH[10], TRUTH[:, 7], TRUTH[:, :, 2]],
        [4 / 2.5, 4 / 2, 2.5 / 2],
        ["PAS", "LRS", "LRA"],
        strict=True,
    ):
        np.testing.assert_array_equal(shown(ax), np.rot90(plane))
        assert ax.get_aspect() == pytest.approx(aspect)
        assert "".join(text.get_text() for text in ax.texts) == letters


@pytest.mark.parametrize("codes", ["LAS", "PIR", "SLP"])
def test_the_picture_does_not_depend_on_the_order_of_storage(codes):
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", codes)))
    turned = image().as_reoriented(turn)
    cut = {"xyz"[int(axis)]: n if sign > 0 else -1 - n for n, (axis, sign) in zip(CUT.values(), turn, strict=True)}
    upright, other = (xstmix.plots.labels(labelled(i), i, cut=c) for i, c in [(image(), CUT), (turned, cut)])
    for a, b in zip(upright.axes, other.axes, strict=True):
        np.testing.assert_array_equal(shown(a), shown(b))
        np.testing.assert_allclose(a.images[0].get_array(), b.images[0].get_array(), rtol=1e-5)
        assert a.get_aspect() == pytest.approx(b.get_aspect())


def test_the_default_planes_pass_through_a_small_cluster():
    result = labelled(image())
    result["labels"].values[:] = 1
    result["labels"].values[1, 9, 4] = 2
    assert all((shown(ax) == 2).sum() == 1 for ax in result.stmix.plot_labels().axes)


def test_a_slice_has_its_first_row_on_top_unless_coordinates_say_otherwise():
    flat = scan().isel(z=2)
    np.testing.assert_array_equal(shown(labelled(flat).stmix.plot().axes[0]), TRUTH[:, :, 2].T)
    unnamed = flat.rename(x="dim_0", y="dim_1")
    np.testing.assert_array_equal(shown(labelled(unnamed).stmix.plot().axes[0]), TRUTH[:, :, 2])
    for step, expected in [(1, np.rot90(TRUTH[:, :, 2])), (-1, TRUTH[:, :, 2].T)]:
        placed = flat.rename(x="lon", y="lat").assign_coords(lat=step * np.arange(11))
        np.testing.assert_array_equal(shown(labelled(placed).stmix.plot().axes[0]), expected)


def test_a_line_of_voxels():
    np.testing.assert_array_equal(shown(labelled(scan().isel(y=7, z=2)).stmix.plot().axes[0]), [TRUTH[:, 7, 2]])


def test_the_source_file_is_the_anatomy_while_it_exists(tmp_path):
    path = nifti(tmp_path / "scan.nii")
    result = labelled(xstmix.open(path).isel(x=slice(2, None))).compute()
    grey = result.stmix.plot_labels(cut={"z": 2}).axes[2].images[0].get_array()
    np.testing.assert_allclose(grey, values()[2:, :, 2, ::2].mean(axis=-1).T, rtol=1e-4)
    path.unlink()
    assert len(result.stmix.plot_labels().axes[2].images) == 1


def test_the_anatomy_passes_over_missing_samples():
    samples = np.full((14, 11, 18), 7.0)
    samples[3, 4, :5], samples[5, 6, 2] = np.nan, np.inf
    background = xr.DataArray(samples, dims=("x", "y", "time")).chunk(time=1)
    grey = labelled(scan().isel(z=2)).stmix.plot_labels(background).axes[0].images[0].get_array()
    np.testing.assert_allclose(grey.filled(np.nan), 7)


def test_anatomy_on_another_grid_is_resampled():
    fine = nib.affines.from_matvec(np.eye(3), [-20, -20, 0])
    world_x = np.broadcast_to(np.arange(-20.0, 20)[:, None, None], (40, 40, 30))
    figure = xstmix.plots.labels(labelled(image()), image(world_x.copy(), fine), cut=CUT)
    np.testing.assert_allclose(figure.axes[2].images[0].get_array()[0], STRAIGHT[0, 3] + 2 * np.arange(14), atol=1e-4)


def test_uncertainty_is_one_less_the_largest_posterior():
    result = xstmix.fit(image(values(noise=150)), 2, prior=None, mask=TRUTH != 3)
    drawn = result.stmix.plot_uncertainty(cut=CUT).axes[2].images[-1].get_array()
    expected = np.where(TRUTH != 3, 1 - result["posterior"].max("cluster"), np.nan)[:, :, 2].T
    assert np.nanmax(expected) > 0.1
    np.testing.assert_allclose(drawn.filled(np.nan), expected, atol=1e-6)


def test_a_large_cohort_says_what_is_left_out():
    cohort = xr.concat([scan().isel(z=2)] * 8, "subject").assign_coords(subject=list("abcdefgh"))
    figure = labelled(cohort).stmix.plot_labels(cohort)
    assert [ax.get_title() for ax in figure.axes] == list("abcdef")
    assert "2 more images" in figure.get_supxlabel()


def test_a_segmentation_beside_its_volumes():
    figure = segmented().stmix.plot(head())
    figure.canvas.draw()
    assert [bar.get_height() for bar in figure.axes[-1].patches] == pytest.approx(segmented()["volume"].values)


def test_bad_requests():
    with pytest.raises(ValueError, match="cut=.*'z': 5"):
        fitted().stmix.plot(cut={"z": 40})
    with pytest.raises(ValueError, match="the background"):
        fitted().stmix.plot(np.zeros((3, 3)))
    with pytest.raises(ValueError, match="Expected the result of fit"):
        scan().stmix.plot()
