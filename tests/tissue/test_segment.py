"""What `segment` returns, and what it does not depend on."""

import json

import dask
import nibabel
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xstmix
from xstmix.tissue.phantom import t1


def test_the_phantom_is_reproducible(brain):
    xr.testing.assert_identical(t1(voxel=3), brain)
    assert (t1(1, voxel=3).truth != brain.truth).any()
    assert ((brain.signal > 0) == (brain.truth > 0)).all()
    assert np.ptp(brain.bias.values) == pytest.approx(0.3)
    with pytest.raises(ValueError, match="voxel > 0"):
        t1(voxel=0)


def test_the_result(brain, plain, dice):
    inside = brain.truth.values > 0
    assert dice(plain.labels, brain.truth).min() > 0.9
    assert plain.labels.dtype == np.uint8
    assert plain.name.values.tolist() == ["CSF", "GM", "WM"]
    assert (plain.kind, plain.format_version, plain.atlas) == ("segment", 1, "none")
    xr.testing.assert_identical(plain.x, brain.x)
    np.testing.assert_allclose(plain.posterior.sum("cluster"), inside, atol=1e-5)
    np.testing.assert_array_equal(plain.posterior.idxmax("cluster") * inside, plain.labels)
    np.testing.assert_allclose(plain.volume, np.bincount(plain.labels.values.ravel())[1:] * 0.027)
    np.testing.assert_allclose(plain.volume, np.bincount(brain.truth.values.ravel())[1:] * 0.027, rtol=0.15)
    np.testing.assert_allclose(plain.intensity, [300, 720, 1000], atol=50)


def test_the_bias_field_is_recovered(brain, plain):
    inside = brain.truth.values > 0
    assert np.log(plain.bias / brain.bias).values[inside].std() < 0.01
    assert np.log(plain.bias.values[inside]).mean() == pytest.approx(0, abs=1e-3)
    assert (plain.bias.values[~inside] == 1).all()


@pytest.mark.parametrize(("bias", "cost"), [(40, 0.005), (100, 0.02)])
def test_a_bias_field_costs_little(bias, cost, brain, dice):
    flat, shaded = (xstmix.segment(t1(voxel=3, bias=b), atlas=None) for b in (0, bias))
    assert dice(shaded.labels, brain.truth).mean() > dice(flat.labels, brain.truth).mean() - cost


def test_local_models_and_spatial_priors_each_help(dice):
    scan = t1(voxel=2.5, noise=8, bias=50)
    bare = {"context": False, "prior": None}
    steps = [bare | {"windows": (), "mixture": "free"}, {"preset": "xia2016"}, {"context": False}, {}]
    scores = [dice(xstmix.segment(scan, atlas=None, **step).labels, scan.truth).mean() for step in steps]
    assert (np.diff(scores) > 0.003).all(), scores


def test_a_preset_is_only_a_set_of_defaults(brain):
    paper = xstmix.segment(brain, atlas=None, preset="xia2016")
    options = json.loads(paper.options)
    assert (options["mixture"], options["context"], options["nuclei"], options["prior"]) == ("free", False, False, None)
    xr.testing.assert_equal(xstmix.segment(brain, atlas=None, **options), paper)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_the_result_survives_saving(lazy, brain, plain, tmp_path):
    result = xstmix.segment(brain.chunk(x=20), atlas=None) if lazy else plain
    result.to_zarr(tmp_path / "a.zarr")
    result.to_netcdf(tmp_path / "a.nc")
    for name in ("a.zarr", "a.nc"):
        with xr.open_dataset(tmp_path / name) as saved:
            xr.testing.assert_equal(saved.load(), result)
            assert saved.labels.dtype == np.uint8


@settings(max_examples=5, deadline=None, derandomize=True)
@given(
    gain=st.floats(-12, 12), offset=st.floats(-3000, 3000), order=st.permutations("xyz"), flip=st.sampled_from("xyz")
)
def test_labels_ignore_units_and_orientation(gain, offset, order, flip, brain, plain, same):
    backwards = {flip: slice(None, None, -1)}
    scan = (brain.signal.astype(float) + offset) * 10**gain
    assert same(xstmix.segment(scan.transpose(*order).isel(backwards), atlas=None).isel(backwards), plain) >= 0.999


def test_labels_ignore_what_lies_outside_the_mask(brain, plain):
    scan = brain.signal.where(brain.truth > 0, np.random.default_rng(0).normal(0, 1e4, brain.truth.shape))
    xr.testing.assert_equal(xstmix.segment(scan, mask=brain.truth, atlas=None).labels, plain.labels)


@pytest.mark.parametrize("chunks", [{"z": 1}, {"x": 13, "y": 29, "z": 17}])
def test_dask_input_is_read_once_and_gives_the_same_labels(chunks, brain, plain, same, monkeypatch):
    monkeypatch.setattr("xstmix.tissue.driver._BLOCK", 20_000)
    reads = []

    def counted(block):
        reads.append(block.size)
        return block

    scan = brain.signal.chunk(chunks)
    result = xstmix.segment(scan.copy(data=scan.data.map_blocks(counted, meta=scan.data._meta)), atlas=None)
    assert result.labels.data.npartitions > 4
    assert same(result, plain) >= 0.999
    np.testing.assert_allclose(result.posterior, plain.posterior, atol=0.05)
    np.testing.assert_allclose(result.bias, plain.bias, atol=1e-3)
    assert sum(reads) < 1.25 * scan.size  # the blocks at the corners are read twice


def test_spilling_to_disk_gives_the_same_labels(brain, plain, same, tmp_path):
    result = xstmix.segment(brain.chunk(z=20), atlas=None, memory="1MB", scratch=tmp_path)
    assert any(tmp_path.iterdir())
    assert same(result, plain) >= 0.999


def test_a_cluster_of_processes_gives_the_same_labels(brain, plain, same):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with dask.config.set(scheduler=None), distributed.Client(**options):
        assert same(xstmix.segment(brain.chunk(z=20), atlas=None), plain) >= 0.999


def test_each_subject_is_segmented_by_itself(brain, plain):
    other = t1(1, voxel=3).signal / 7
    result = xstmix.segment(xr.concat([brain.signal, other], "subject"), atlas=None)
    xr.testing.assert_equal(result.isel(subject=0), plain)
    xr.testing.assert_equal(result.isel(subject=1), xstmix.segment(other, atlas=None))


def test_a_slice_needs_no_atlas(dice):
    scan = t1().sel(z=80)
    result = scan.stmix.segment()
    assert result.labels.dims == ("x", "y")
    assert not result.atlas_used
    assert dice(result.labels, scan.truth).min() > 0.88
    assert result.volume.sum() == pytest.approx((scan.truth > 0).sum() * 0.008)


def test_a_file_with_thick_slices_small_integers_and_a_trailing_axis(dice, tmp_path):
    scan = t1().isel(y=slice(None, None, 2))
    values = np.rint(scan.signal.values / 16).astype(np.int16)[..., None]
    affine = np.array([[0, 0, -2, 900], [2, 0, 0, -400], [0, 4, 0, 300], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.Nifti1Image(values, affine), tmp_path / "t1.nii.gz")
    result = xstmix.segment(tmp_path / "t1.nii.gz", atlas=None)
    assert dice(result.labels, scan.truth).min() > 0.92
    assert result.volume.sum() == pytest.approx((scan.truth > 0).sum() * 0.016)


@pytest.mark.parametrize("preset", ["default", "xia2016"])
def test_a_second_channel_helps_even_where_it_is_incomplete(preset, dice):
    scan = t1(voxel=3, noise=9)
    t2 = np.array([0, 90, 45, 30])[scan.truth] + np.random.default_rng(0).normal(0, 5, scan.truth.shape)
    both = xr.concat([scan.signal, scan.signal.copy(data=t2).where(scan.z > 40)], "channel")
    one, two = (xstmix.segment(data, atlas=None, preset=preset) for data in (scan.signal, both))
    assert dice(two.labels, scan.truth).mean() > dice(one.labels, scan.truth).mean() + 0.03
    assert ((two.labels > 0) == (scan.truth > 0)).all()
    assert two.bias.dims == ("channel", "x", "y", "z")
    np.testing.assert_allclose(two.intensity[:, 1], [90, 45, 30], atol=7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "xia"}, "must be one of"),
        ({"windows": [40]}, "fractions of the brain's length"),
        ({"mixture": "full"}, "must be one of"),
        ({"prior": "gmrf"}, "'potts' or None"),
        ({"smoothness": -1}, "0 or more"),
        ({"atlas_weight": np.nan}, "0 or more"),
    ],
)
def test_bad_options_are_named(options, message, brain):
    with pytest.raises(ValueError, match=f"{next(iter(options))}=.*{message}"):
        xstmix.segment(brain, **options)
