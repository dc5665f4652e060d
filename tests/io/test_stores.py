import numpy as np
import pytest
import xarray as xr
import zarr
from sample_files import TRUTH, fitted, scan, values

import xstmix


@pytest.mark.parametrize("form", [2, 3, "h5netcdf", "scipy"])
def test_a_scan_comes_back_lazily_as_it_was_stored(form, tmp_path):
    dataset, path = scan().to_dataset().assign(mask=scan().isel(time=0, drop=True) > 0), tmp_path / "store"
    if isinstance(form, int):
        dataset.chunk(time=1).to_zarr(path, zarr_format=form, consolidated=False)
    else:
        dataset.to_netcdf(path, engine=form)
    data = xstmix.open(path)
    assert data.chunks and data.encoding["source"] == str(path)
    xr.testing.assert_equal(data, scan())


def test_several_images_need_var(tmp_path):
    xr.Dataset({"a": scan(), "b": -scan()}).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(ValueError, match=r"\['a', 'b'\].*var="):
        xstmix.open(tmp_path / "two.nc")
    np.testing.assert_array_equal(xstmix.open(tmp_path / "two.nc", var="b"), -values())


@pytest.mark.parametrize("inner", ["", "signal"])
def test_zarrs_default_fill_value_of_zero_is_data(inner, tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    array = group.create_array("signal", data=np.eye(4, 5, dtype=np.float32), fill_value=0)
    array.attrs["_ARRAY_DIMENSIONS"] = ["x", "time"]
    np.testing.assert_array_equal(xstmix.open(tmp_path / "a.zarr" / inner), np.eye(4, 5))


def test_an_array_with_no_names_is_fitted_once_time_is_named(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=values())
    np.testing.assert_array_equal(xstmix.fit(tmp_path / "a.zarr", 3, time="dim_3")["labels"], TRUTH)


def test_a_rewritten_store_is_read_anew(tmp_path):
    scan().to_zarr(tmp_path / "a.zarr", zarr_format=2)
    before = xstmix.open(tmp_path / "a.zarr").persist()
    (2 * scan()).to_zarr(tmp_path / "a.zarr", zarr_format=2, mode="w")
    np.testing.assert_array_equal(xstmix.open(tmp_path / "a.zarr") - before, values())


def test_a_result_from_a_later_version_is_refused(tmp_path):
    fitted().assign_attrs(format_version=99).to_netcdf(tmp_path / "model.nc")
    with pytest.raises(ValueError, match="model.nc has format version 99.*Upgrade"):
        xstmix.open(tmp_path / "model.nc")
