"""Reading images, checked against nibabel."""

import gc
import gzip
import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import OBLIQUE, SHAPE, TIMES, TRUTH, image, nifti, values

import xstmix
from xstmix.inputs.geometry import affine_of
from xstmix.io import unpacking, voxels
from xstmix.io.locations import Location
from xstmix.io.volumes import load_volume

NIBABEL_DATA = Path(nib.__file__).parent / "tests" / "data"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nib.Nifti1Image, "a.nii"),
        (nib.Nifti1Image, "a.nii.gz"),
        (nib.Nifti1Image, "a.nii.bz2"),
        (nib.Nifti1Image, "A.NII.GZ"),
        (nib.Nifti1Image, "a [1].nii"),
        (nib.Nifti2Image, "a.nii.gz"),
        (nib.Nifti1Pair, "a.hdr"),
        (nib.Nifti1Pair, "a.img.gz"),
        (nib.Nifti2Pair, "a.img"),
    ],
)
def test_every_form_of_nifti(kind, name, tmp_path):
    data = xstmix.open(nifti(tmp_path / name, affine=OBLIQUE, kind=kind))
    assert data.dims == ("x", "y", "z", "time") and data.chunks
    np.testing.assert_array_equal(data, values())
    np.testing.assert_array_equal(data["time"], TIMES)
    np.testing.assert_allclose(affine_of(data), OBLIQUE, atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::xstmix.XstmixWarning")
@pytest.mark.parametrize(
    "name",
    [
        *("functional.nii", "anatomical.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "test.mgz"),
        *("minc1_4d.mnc", "minc2_4d.mnc", "tiny.mnc", "phantom_EPI_asc_CLEAR_2_1.PAR", "example4d+orig.HEAD"),
    ],
)
def test_nibabels_own_samples(name):
    if not (NIBABEL_DATA / name).exists():
        pytest.skip("this nibabel ships without its sample files")
    expected, data = nib.load(NIBABEL_DATA / name), xstmix.open(NIBABEL_DATA / name)
    assert data.dtype.isnative
    np.testing.assert_allclose(data, expected.get_fdata(), rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(affine_of(data), expected.affine, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((*SHAPE, 1), "x y z"), ((*SHAPE, 18, 1), "x y z time"), ((*SHAPE, 1, 2), "x y z channel"), (SHAPE[:2], "x y")],
)
def test_trailing_axes(shape, dims, tmp_path):
    assert xstmix.open(nifti(tmp_path / "a.nii", np.ones(shape, np.int16))).dims == tuple(dims.split())


@pytest.fixture(scope="module")
def through_xarray(tmp_path_factory):
    return xr.open_dataset(nifti(tmp_path_factory.mktemp("backend") / "a.nii.gz"), cache=False)


@settings(max_examples=80, deadline=None)
@given(
    st.tuples(*(st.slices(n) | st.integers(-n, n - 1) for n in (*SHAPE, len(TIMES)))), st.sampled_from([1, 100, 2**16])
)
def test_any_slice_reads_as_in_numpy(through_xarray, key, shortest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(voxels, "_SHORTEST_READ", shortest)
        raw = load_volume(Location.of(through_xarray.encoding["source"])).values
        np.testing.assert_array_equal(raw[key], values()[key])


def test_xarray_opens_nifti_and_fits_it(through_xarray):
    np.testing.assert_array_equal(through_xarray["signal"].isel(x=[5, 1], time=3), values()[[5, 1], ..., 3])
    np.testing.assert_array_equal(through_xarray.stmix.fit(3)["labels"], TRUTH)


@pytest.fixture
def unpacked(monkeypatch):
    """The files that were decompressed, in order."""
    seen, unpack = [], unpacking._unpack
    monkeypatch.setattr(unpacking, "_unpack", lambda location, size: seen.append(location) or unpack(location, size))
    return seen


def test_a_compressed_file_is_unpacked_once_and_not_on_opening(unpacked, tmp_path):
    data = xstmix.open(nifti(tmp_path / "a.nii.gz"))
    assert unpacked == []
    result = data.chunk(z=1, time=5).stmix.fit(3)
    result.stmix.save(tmp_path / "out")
    gc.collect()
    data.stmix.extract(result)
    assert len(unpacked) == 1


def test_the_unpacked_copy_goes_with_the_last_array(tmp_path):
    data = xstmix.open(nifti(tmp_path / "a.nii.gz"))
    data.max().compute()
    (file,) = [copy.file for key, copy in unpacking._copies.items() if key[0] == str(tmp_path / "a.nii.gz")]
    assert not file.closed
    del data
    gc.collect()
    assert file.closed


def test_a_cohort_larger_than_the_disk_is_read_in_turns(monkeypatch, tmp_path):
    def held():
        return sum(copy.size for copy in unpacking._copies.values())

    cohort = xstmix.open([nifti(tmp_path / f"{n}.nii.gz", values(seed=n)) for n in range(8)])
    disk = 5 * values().nbytes
    monkeypatch.setattr(unpacking, "_copies", OrderedDict())
    monkeypatch.setattr(unpacking.shutil, "disk_usage", lambda _: SimpleNamespace(free=disk - held()))
    np.testing.assert_array_equal(cohort.compute(scheduler="sync"), [values(seed=n) for n in range(8)])
    assert 0 < held() <= disk / 2
    disk = values().nbytes // 2
    with pytest.raises(OSError, match="Set TMPDIR"):
        cohort.compute(scheduler="sync")


def test_an_opened_file_travels_to_workers_without_its_voxels(tmp_path):
    data = xstmix.open(nifti(tmp_path / "a.nii.gz"))
    data.max().compute()
    message = pickle.dumps(data.data)
    assert len(message) < values().nbytes / 10
    np.testing.assert_array_equal(pickle.loads(message), values())


def test_gzip_of_several_members(tmp_path):
    content = nifti(tmp_path / "a.nii").read_bytes()
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(content[:40000]) + gzip.compress(content[40000:]))
    np.testing.assert_array_equal(xstmix.open(tmp_path / "b.nii.gz"), values())


def test_a_flipped_bit_is_noticed(tmp_path):
    content = bytearray(gzip.compress(nifti(tmp_path / "a.nii").read_bytes(), compresslevel=0))
    content[30000] ^= 1
    (tmp_path / "b.nii.gz").write_bytes(content)
    with pytest.raises(OSError, match="b.nii.gz is truncated or damaged"):
        xstmix.open(tmp_path / "b.nii.gz").compute()


def test_a_file_replaced_after_opening_is_not_misread(tmp_path):
    data = xstmix.open(nifti(tmp_path / "a.nii"))
    nifti(tmp_path / "a.nii", values().astype(float))
    with pytest.raises(OSError, match="changed since it was opened"):
        data.compute()


def test_nibabel_images_are_read_as_they_stand(tmp_path):
    loaded = nib.load(nifti(tmp_path / "a.nii", sidecar={"RepetitionTime": 3}))
    assert xstmix.open(loaded).chunks
    np.testing.assert_array_equal(xstmix.open(loaded)["time"], 1.5 * TIMES)
    np.testing.assert_array_equal(xstmix.open(loaded.slicer[2:5]), values()[2:5])
    np.testing.assert_array_equal(xstmix.open(image()), values())


@pytest.mark.parametrize("inner", ["", "series/IM0001"])
def test_dicom_points_to_dcm2niix(inner, tmp_path):
    (tmp_path / "series").mkdir()
    (tmp_path / "series/IM0001").write_bytes(bytes(128) + b"DICM" + bytes(40))
    with pytest.raises(ValueError, match="dcm2niix"):
        xstmix.open(tmp_path / inner)


def test_what_is_no_image_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for name, error, message in [
        ("absent.nii", FileNotFoundError, "absent.nii does not exist"),
        ("*.nii", FileNotFoundError, "No file matches"),
        ("notes.txt", ValueError, "is not NIfTI, Zarr, netCDF"),
        ("", ValueError, "folder but not a Zarr store"),
    ]:
        with pytest.raises(error, match=message):
            xstmix.open(tmp_path / name)
