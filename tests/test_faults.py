"""Inputs that trip other tools, each with the behaviour that is right."""

import gzip
import sys

import dask.array as da
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sample_files import OBLIQUE, SHAPE, STRAIGHT, TIMES, TRUTH, Page, fitted, image, nifti, scan, values

import xstmix

NOISY = values(noise=70)  # so noisy that some labels are in doubt, and a change in the model shows


@pytest.fixture(scope="module")
def clean():
    return xstmix.fit(scan(NOISY), 3)


def assert_same_fit(result, expected):
    np.testing.assert_array_equal(result["labels"], expected["labels"])
    np.testing.assert_allclose(result["posterior"], expected["posterior"], atol=0.01)


def read_only(samples):
    samples = samples.copy()
    samples.flags.writeable = False
    return samples


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param(NOISY * np.float32(1e-5), id="tiny"),
        pytest.param(NOISY * np.float32(1e6), id="huge"),
        pytest.param(NOISY + np.float32(1e4), id="offset"),
        pytest.param((NOISY + 30000).astype(np.int16), id="int16"),
        pytest.param(NOISY.astype(np.float16), id="float16"),
        pytest.param(NOISY.astype(">f4"), id="big-endian"),
        pytest.param(read_only(NOISY), id="read-only"),
    ],
)
def test_units_and_dtypes_do_not_change_the_labels(changed, clean):
    before = changed.copy()
    assert_same_fit(xstmix.fit(scan(changed), 3), clean)
    np.testing.assert_array_equal(changed, before)


GAPS = np.random.default_rng(1).random(NOISY.shape) < 0.2


@pytest.fixture(scope="module")
def with_nan():
    return xstmix.fit(scan(np.where(GAPS, np.nan, NOISY)), 3)


@pytest.mark.parametrize(
    "marked",
    [
        pytest.param(scan(np.ma.array(NOISY, mask=GAPS)), id="masked"),
        pytest.param(scan(da.ma.masked_array(NOISY, GAPS)), id="masked-lazy"),
        pytest.param(scan(np.where(GAPS, -999, NOISY).astype(np.int16)).assign_attrs(_FillValue=-999), id="fill"),
        pytest.param(scan(np.where(GAPS, np.float32(1e20), NOISY)).assign_attrs(missing_value=1e20), id="missing"),
        pytest.param(scan(np.where(GAPS, np.where(NOISY % 2, np.inf, -np.inf), NOISY)), id="infinite"),
    ],
)
def test_every_mark_of_a_missing_sample_acts_as_nan(marked, with_nan):
    assert_same_fit(xstmix.fit(marked, 3), with_nan)


@pytest.mark.parametrize("name", ["scan.nc", "scan.zarr"])
def test_fill_values_in_files_are_missing(name, with_nan, tmp_path):
    dataset = scan(np.where(GAPS, np.nan, NOISY)).to_dataset()
    encoding = {"signal": {"dtype": "int16", "_FillValue": -999}}
    if name.endswith("nc"):
        dataset.to_netcdf(tmp_path / name, encoding=encoding)
    else:
        dataset.to_zarr(tmp_path / name, encoding=encoding, zarr_format=2)
    assert_same_fit(xstmix.fit(tmp_path / name, 3), with_nan)


def test_a_true_zero_is_data():
    samples = values()
    samples[TRUTH == 3, 5:9] = 0
    result = xstmix.fit(scan(samples), 3, basis=np.eye(len(TIMES)))
    np.testing.assert_allclose(result["curves"].sel(cluster=int(result["labels"][-1, -1, -1]))[5:9], 0, atol=3)


INSIDE = np.zeros(SHAPE, bool)
INSIDE[2:13, 1:10] = True


@pytest.mark.parametrize("mask", [np.where(INSIDE, 1, np.nan), np.where(INSIDE, 255, 0).astype(np.uint8)])
def test_nan_and_zero_are_outside_a_mask(mask):
    result = xstmix.fit(scan(), 3, mask=mask)
    np.testing.assert_array_equal(result["labels"], TRUTH * INSIDE)


PADDING = ((20, 16), (14, 19), (1, 1))


def assert_as_cropped(result, clean):
    np.testing.assert_array_equal(result["labels"], np.pad(clean["labels"], PADDING))
    assert result.attrs["unlabelled"] == result["labels"].size - TRUTH.size
    np.testing.assert_array_equal(result["voxels"], clean["voxels"])
    np.testing.assert_allclose(result["curves"], clean["curves"], atol=1)


def test_a_zero_background_is_unlabelled(clean):
    padded = np.pad(NOISY, (*PADDING, (0, 0)))
    assert (padded == 0).mean() >= 0.95
    assert_as_cropped(xstmix.fit(scan(padded), 3), clean)


def test_a_rim_of_constant_curves_is_unlabelled(clean):
    rim = np.pad(NOISY, ((1, 1), (1, 1), (0, 0), (0, 0)), constant_values=137)
    padded = np.pad(rim, ((19, 15), (13, 18), (1, 1), (0, 0)))
    assert_as_cropped(xstmix.fit(scan(padded), 3), clean)


def test_chunks_outside_the_mask_change_nothing(clean):
    padded = np.pad(NOISY, (*PADDING, (0, 0)), mode="wrap")
    mask = np.pad(np.ones(SHAPE, bool), PADDING)
    assert_as_cropped(xstmix.fit(scan(padded).chunk(x=10, y=15), 3, mask=mask), clean)


def test_a_first_frame_of_zeros_has_no_effect():
    blanked = scan(NOISY).copy()
    blanked[..., 0] = 0
    expected = xstmix.fit(blanked.isel(time=slice(1, None)), 3)
    np.testing.assert_array_equal(xstmix.fit(blanked, 3)["labels"], expected["labels"])


@pytest.mark.parametrize("noise", [0, 12])
def test_too_many_clusters_get_a_warning_that_names_the_cause(noise):
    with pytest.warns(xstmix.EmptyClusterWarning, match=r"K=5.*2 distinct curves"):
        result = xstmix.fit(scan(noise=noise).isel(y=slice(6)), 5)
    assert len(np.unique(result["labels"])) == 2


def test_a_mask_with_rounding_in_its_affine_is_accepted():
    mask = image(INSIDE.astype(np.uint8), OBLIQUE + 1e-7 * (np.arange(16).reshape(4, 4) < 12))
    np.testing.assert_array_equal(xstmix.fit(image(affine=OBLIQUE), 3, mask=mask)["labels"], TRUTH * INSIDE)


@pytest.mark.parametrize(
    "job",
    [lambda **k: xstmix.fit(image(), 3, **k), lambda **k: xstmix.segment(image(values()[..., 0]), atlas=None, **k)],
)
@pytest.mark.parametrize(
    ("move", "shown"),
    [
        (nib.affines.from_matvec(np.eye(3), [1, 0, 0]), "[2.0, 0.0, 0.0, -11.0]"),
        (nib.affines.from_matvec(np.diag([-1, 1, 1]), [13, 0, 0]), "[-2.0, 0.0, 0.0, 13.0]"),
    ],
    ids=["shifted", "flipped"],
)
def test_a_moved_mask_gets_an_error_that_shows_both_grids(job, move, shown):
    with pytest.raises(ValueError, match="not on the grid") as caught:
        job(mask=image(INSIDE.astype(np.uint8), STRAIGHT @ move))
    assert shown in str(caught.value)
    assert "[2.0, 0.0, 0.0, -13.0]" in str(caught.value)


DURATIONS = np.repeat([10, 60, 600], 6)
STARTS = np.cumsum(DURATIONS) - DURATIONS


def test_the_sidecar_wins_over_the_header_and_is_recorded(tmp_path):
    sidecar = {"FrameTimesStart": STARTS.tolist(), "FrameDuration": DURATIONS.tolist()}
    result = xstmix.fit(nifti(tmp_path / "sub-01_pet.nii.gz", sidecar=sidecar, step=1), 3)
    np.testing.assert_array_equal(result["time"], STARTS + DURATIONS / 2)
    assert "FrameTimesStart in sub-01_pet.json" in result.attrs["time_source"]


@pytest.mark.parametrize(
    ("starts", "durations", "fault"),
    [
        (10 * np.arange(45), np.full(45, 10), r"FrameTimesStart in .*sub-01_pet.json has 45 entries.* 18 frames"),
        (STARTS, STARTS + DURATIONS, r"FrameDuration in .*sub-01_pet.json holds end times"),
    ],
)
def test_a_wrong_sidecar_gets_an_error_that_names_file_field_and_fault(starts, durations, fault, tmp_path):
    sidecar = {"FrameTimesStart": starts.tolist(), "FrameDuration": durations.tolist()}
    with pytest.raises(ValueError, match=fault):
        xstmix.open(nifti(tmp_path / "sub-01_pet.nii.gz", sidecar=sidecar))


def test_a_step_in_milliseconds_is_the_same_as_in_seconds():
    in_seconds, in_milliseconds = (xstmix.fit(image(NOISY, step=s, unit=u), 3) for s, u in [(2, "sec"), (2000, "msec")])
    np.testing.assert_array_equal(in_milliseconds["time"], TIMES)
    xr.testing.assert_allclose(in_milliseconds, in_seconds)


@pytest.mark.parametrize(("step", "unit"), [(0, "sec"), (1, "unknown")])
def test_no_step_gives_the_frame_index_with_a_warning(step, unit):
    with pytest.warns(xstmix.XstmixWarning, match="frame index"):
        result = xstmix.fit(image(step=step, unit=unit), 3)
    np.testing.assert_array_equal(result["time"], np.arange(len(TIMES)))
    np.testing.assert_array_equal(result["labels"], TRUTH)
    assert result.attrs["time_source"] == "frame index"


ELAPSED = TIMES.astype("timedelta64[s]")


@pytest.mark.parametrize(
    "times",
    [
        ELAPSED,
        ELAPSED.astype("m8[ns]"),
        *((np.datetime64("2021-03-04") + ELAPSED).astype(f"M8[{u}]") for u in ("s", "us", "ns")),
    ],
    ids=lambda times: str(times.dtype),
)
def test_any_kind_of_time_gives_the_same_fit(times, clean):
    result = xstmix.fit(scan(NOISY).assign_coords(time=times), 3)
    assert_same_fit(result, clean)
    np.testing.assert_array_equal(result["time"], times)


def test_unsorted_frames_give_the_same_fit(clean):
    result = xstmix.fit(scan(NOISY).isel(time=np.random.default_rng(0).permutation(len(TIMES))), 3)
    assert_same_fit(result, clean)
    np.testing.assert_allclose(result["curves"].sortby("time"), clean["curves"], atol=0.1)


def test_nat_is_an_error():
    times = np.datetime64("2021-03-04") + ELAPSED
    times[4] = np.datetime64("NaT")
    with pytest.raises(ValueError, match=r"NaT.*frames \[4\]"):
        xstmix.fit(scan().assign_coords(time=times), 3)


def test_two_islands_with_one_curve_are_one_cluster():
    mask = TRUTH != 3
    mask[2:4] = False
    np.testing.assert_array_equal(xstmix.fit(scan(), 2, mask=mask)["labels"], TRUTH * mask)


@pytest.mark.parametrize("preset", ["default", "blekas2007"])
def test_nothing_is_smoothed_across_a_gap_or_round_the_edge(preset):
    """The plane at x = 0 is cut off by a gap at x = 1, so no change to the rest may reach it."""
    model = xstmix.fit(scan(NOISY), 3, preset=preset, smoothness=0.5)
    mask = np.ones(SHAPE, bool)
    mask[1] = False
    other = NOISY.copy()
    other[2:] = NOISY[:1:-1]
    first, second = (xstmix.predict(scan(samples), model, mask=mask) for samples in (NOISY, other))
    assert abs(first["prior"] - second["prior"]).isel(x=[2, -1]).max() > 0.3
    np.testing.assert_allclose(first["prior"].isel(x=0), second["prior"].isel(x=0), atol=2e-3)


def test_scaled_oblique_input_is_saved_as_exact_labels_and_float_probabilities(tmp_path):
    source = image(NOISY / 7, OBLIQUE)
    source.set_data_dtype(np.int16)
    source.to_filename(tmp_path / "scan.nii.gz")
    source = nib.load(tmp_path / "scan.nii.gz")
    assert source.dataobj.slope != 1
    result = xstmix.fit(tmp_path / "scan.nii.gz", 3)
    xstmix.save(result, tmp_path, report=False)
    labels, posterior = (nib.load(tmp_path / f"scan_{suffix}.nii.gz") for suffix in ("dseg", "probseg"))
    assert np.asarray(labels.dataobj).dtype.kind in "iu"
    assert posterior.get_data_dtype() == np.float32
    np.testing.assert_array_equal(labels.dataobj, result["labels"])
    np.testing.assert_array_equal(posterior.dataobj, result["posterior"].transpose(..., "cluster"))
    np.testing.assert_array_equal(labels.affine, source.affine)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no < in a file name")
def test_markup_in_names_and_attributes_stays_text(tmp_path):
    units = r"</dd><script>alert(1)</script> $\bad{$"
    path = nifti(tmp_path / "<script>alert(2)<b onclick='x'>.nii", sidecar={"Units": units})
    page = Page(xstmix.report(xstmix.fit(path, 3), tmp_path / "report.html", notes=["<i>note</i>"]))
    assert not {"script", "b", "i"} & {tag for tag, _ in page.elements}
    for text in (units, path.name, "<i>note</i>"):
        assert text in page.text


def test_formulas_in_names_stay_text_in_tables(tmp_path):
    names = ["=SUM(A1)", "@x\ty", "-2+3"]
    xstmix.save(fitted().assign_coords(name=("cluster", names)), tmp_path, report=False)
    quoted = ["'=SUM(A1)", "'@x y", "'-2+3"]
    assert pd.read_csv(tmp_path / "fit_dseg.tsv", sep="\t")["name"].tolist() == quoted
    assert pd.read_csv(tmp_path / "fit_curves.tsv", sep="\t").columns.tolist() == ["time", *quoted]


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz", "scan.nc", "classic.nc"])
@pytest.mark.parametrize("share", [0.002, 0.6, 0.99])
def test_a_truncated_file_is_refused_on_opening(name, share, tmp_path):
    path = tmp_path / name
    if name.endswith("nc"):
        scan().to_netcdf(path, engine="scipy" if name == "classic.nc" else "h5netcdf")
    else:
        nifti(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises((OSError, ValueError), match=rf"{name} is (truncated or )?damaged"):
        xstmix.open(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_header_that_claims_a_huge_array_is_refused_on_opening(pack, tmp_path):
    content = nifti(tmp_path / "small.nii").read_bytes()
    header = nib.Nifti1Header(content[:348])
    header.set_data_shape((30000, 30000, 30000, 1000))
    path = tmp_path / ("huge.nii" if pack is bytes else "huge.nii.gz")
    path.write_bytes(pack(header.binaryblock + content[348:]))
    with pytest.raises(OSError, match="header describes 30000 × 30000 × 30000 × 1000"):
        xstmix.open(path)
