import errno
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sample_files import OBLIQUE, STRAIGHT, TIMES, TRUTH, contents, fitted, head, image, nifti, scan, segmented, values

import xstmix
from xstmix.io import derivatives
from xstmix.io import nifti as nifti_writer


def test_a_fit_becomes_bids_derivatives(tmp_path):
    result = fitted()
    files = xstmix.save(result, tmp_path / "new/folder", name="sub-01_trc-FDG_pet")
    assert sorted(files) == sorted((tmp_path / "new/folder").iterdir())
    found = {file.name.removeprefix("sub-01_trc-FDG_desc-pet_"): file for file in files}
    assert {file.name for file in files} == set(derivatives.possible_names(["sub-01_trc-FDG_pet"], "fit"))
    labels, curves = (pd.read_csv(found[name], sep="\t") for name in ("dseg.tsv", "curves.tsv"))
    assert labels["index"].tolist() == [1, 2, 3]
    np.testing.assert_allclose(labels["volume_ml"], np.bincount(TRUTH.ravel())[1:] * 0.02, rtol=1e-5)
    np.testing.assert_array_equal(curves.pop("time"), TIMES)
    np.testing.assert_allclose(curves.T, result["curves"], rtol=1e-6)
    assert json.loads(found["probseg.json"].read_text())["LabelMap"] == labels["name"].tolist() == list(curves)
    assert json.loads(found["curves.json"].read_text())["Units"] == "Bq/mL"
    np.testing.assert_array_equal(xstmix.predict(scan(), found["curves.tsv"])["labels"], TRUTH)
    xr.testing.assert_equal(xstmix.open(found["probseg.nii.gz"]).transpose("cluster", ...), result["posterior"])


def test_a_segmentation_becomes_bids_derivatives(tmp_path):
    result = segmented()
    files = xstmix.save(result, tmp_path, name="sub-01_T1w")
    assert {file.name for file in files} == set(derivatives.possible_names(["sub-01_T1w"], "segment"))
    table = pd.read_csv(tmp_path / "sub-01_desc-T1w_dseg.tsv", sep="\t")
    assert table["name"].tolist() == ["CSF", "GM", "WM"]
    np.testing.assert_allclose(table["volume_ml"], result["volume"], rtol=1e-6)
    bias = nib.load(tmp_path / "sub-01_desc-T1w_bias.nii.gz")
    np.testing.assert_array_equal(bias.dataobj, result["bias"])
    np.testing.assert_array_equal(bias.affine, head().affine)


@pytest.mark.parametrize("name", ["model.zarr", "model.nc"])
@pytest.mark.parametrize("make", [fitted, segmented])
def test_a_whole_result_comes_back(make, name, tmp_path):
    result = make().chunk(x=(3, 1, make().sizes["x"] - 4))
    xstmix.save(result, tmp_path / name)
    xstmix.save(result, tmp_path / name, overwrite=True)
    reloaded = xstmix.open(tmp_path / name)
    xr.testing.assert_equal(reloaded, result)
    assert reloaded.attrs == result.attrs and reloaded["labels"].dtype == result["labels"].dtype
    (first,), (second,) = (xstmix.save(r, tmp_path / f"{n}.nii") for n, r in enumerate([result, reloaded]))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize(("qform", "sform"), [(1, 4), (1, 0), (0, 2), (0, 0)])
def test_both_matrices_and_their_codes_are_kept(qform, sform, kind, tmp_path):
    source = image(kind=kind)
    source.set_qform(OBLIQUE, qform)
    source.set_sform(STRAIGHT, sform)
    source.header.set_xyzt_units("micron", "sec")
    source.to_filename(tmp_path / "scan.nii")
    (path,) = xstmix.predict(tmp_path / "scan.nii", fitted()).stmix.save(tmp_path / "labels.nii.gz")
    before, after = nib.load(tmp_path / "scan.nii"), nib.load(path)
    assert type(after) is kind and after.header.get_xyzt_units()[0] == "micron"
    assert (after.header["qform_code"], after.header["sform_code"]) == (qform, sform)
    np.testing.assert_allclose(after.affine, before.affine, rtol=0, atol=1e-6)
    if qform:
        np.testing.assert_allclose(after.get_qform(), before.get_qform(), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "key", [np.s_[3:12, 2:, 1:4], np.s_[::-1, ::2, :], np.s_[:, :, 3:4], np.s_[:, 4:5, :]], ids=str
)
def test_a_cropped_flipped_or_transposed_view_lands_in_its_place(key, tmp_path):
    source = image(affine=OBLIQUE)
    view = (2 * xstmix.open(source)[key].squeeze() / 2).transpose()
    (path,) = xstmix.predict(view, fitted()).stmix.save(tmp_path / "labels.nii")
    np.testing.assert_array_equal(nib.load(path).dataobj, TRUTH[key])
    first = [part.indices(n)[0] for part, n in zip(key, TRUTH.shape, strict=True)]
    steps = np.diag([part.step or 1 for part in key])
    np.testing.assert_allclose(nib.load(path).affine, OBLIQUE @ nib.affines.from_matvec(steps, first), atol=1e-4)


def test_labels_from_plain_coordinates_serve_again_as_a_map(tmp_path):
    data = scan().assign_coords(x=("x", 5 - 0.2 * np.arange(14), {"units": "cm"})).transpose("time", "z", "y", "x")
    (path,) = xstmix.predict(data, fitted()).stmix.save(tmp_path / "labels.nii")
    np.testing.assert_allclose(nib.load(path).affine[0], [-2, 0, 0, 50], atol=1e-5)
    np.testing.assert_allclose(xstmix.extract(data, path), xstmix.extract(scan(), TRUTH))


@pytest.mark.parametrize("planes", [slice(None), 2])
def test_writing_in_slabs_gives_the_same_file(planes, monkeypatch, tmp_path):
    result = fitted().isel(z=planes)
    xstmix.save(result, tmp_path / "whole", report=False)
    monkeypatch.setattr(nifti_writer, "_SLAB_BYTES", 400)
    xstmix.save(result.chunk(x=5, y=2), tmp_path / "slabs", report=False)
    for name in ("fit_dseg.nii.gz", "fit_probseg.nii.gz", "fit_dseg.tsv"):
        assert (tmp_path / "slabs" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_an_axis_too_long_for_nifti_1(tmp_path):
    line = xr.DataArray(np.arange(40000) % 300, dims="x")
    nifti_writer.write_nifti(line, ["x"], tmp_path / "line.nii")
    np.testing.assert_array_equal(np.ravel(nib.load(tmp_path / "line.nii").dataobj), line)


def test_nothing_is_replaced_or_added_without_leave(tmp_path):
    (tmp_path / "fit_curves.tsv").write_text("mine")
    with pytest.raises(FileExistsError, match="fit_curves.tsv exists.*overwrite=True"):
        xstmix.save(fitted(), tmp_path)
    assert contents(tmp_path) == {Path("fit_curves.tsv"): b"mine"}


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("stage", ["writing", "moving"])
def test_a_failed_save_leaves_the_earlier_result_whole(stage, failure, monkeypatch, tmp_path):
    xstmix.save(fitted(), tmp_path, report=False)
    before, rename = contents(tmp_path), Path.rename

    def fail(origin, destination):
        if stage == "moving" and not (origin.parent.name == "new" and origin.name == "fit_curves.tsv"):
            return rename(origin, destination)
        raise failure

    monkeypatch.setattr(*((Path, "rename") if stage == "moving" else (derivatives, "write_zarr")), fail)
    with pytest.raises(type(failure)):
        xstmix.save(fitted().isel(x=slice(5)), tmp_path, report=False, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["scan.zarr", "scan.nc", "scan.nii.gz"])
@pytest.mark.parametrize("route", ["direct", "link", "arithmetic"])
def test_a_result_is_never_written_over_its_source(name, route, tmp_path):
    path = tmp_path / name
    {".zarr": lambda p: scan().to_zarr(p, zarr_format=2), ".nc": scan().to_netcdf, ".gz": nifti}[path.suffix](path)
    before, data = contents(tmp_path), xstmix.open(path)
    result = xstmix.predict(data + 0 if route == "arithmetic" else data, fitted())
    if route == "link":
        (tmp_path / "alias").symlink_to(tmp_path)
        path = tmp_path / "alias" / name
    with pytest.raises(ValueError, match="source"):
        xstmix.save(result, path, overwrite=True)
    assert contents(tmp_path) == before


def test_nor_inside_it_nor_over_the_store_that_it_was_reloaded_from(tmp_path):
    (path,) = xstmix.save(fitted(), tmp_path / "model.zarr")
    for target in (path, path / "labels"):
        with pytest.raises(ValueError, match="own source"):
            xstmix.save(xstmix.open(path), target, overwrite=True)


def test_bad_destinations_are_named(tmp_path):
    (tmp_path / "folder.zarr").mkdir()
    (tmp_path / "file").write_text("")
    for target, error, message in [
        (tmp_path / "folder.zarr", FileExistsError, "is a folder, and is never replaced"),
        (tmp_path / "file", NotADirectoryError, "is a file"),
        (tmp_path / "labels.png", ValueError, "Name a folder, or a .zarr"),
        ("memory://out", ValueError, "only local files"),
    ]:
        with pytest.raises(error, match=message):
            xstmix.save(fitted(), target, overwrite=True)
    with pytest.raises(ValueError, match="Expected the result of fit"):
        xstmix.save(scan(values()), tmp_path)


def test_image_names_cannot_leave_the_folder_or_collide(tmp_path):
    pair = xstmix.predict(xr.concat([scan(), scan()], "run"), fitted())
    files = xstmix.save(pair.assign_coords(run=["../up", "b"]), tmp_path / "out", report=False)
    assert {file.parent for file in files} == {tmp_path / "out"}
    with pytest.raises(ValueError, match="share file names"):
        xstmix.save(pair.assign_coords(run=["a/b", "a:b"]), tmp_path / "other")
    with pytest.raises(ValueError, match=r"One NIfTI file holds one map.*isel\(run=0\)"):
        xstmix.save(pair, tmp_path / "labels.nii")
