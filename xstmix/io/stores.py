"""Read Zarr and netCDF."""

import importlib.util
import math
from typing import Any

import numpy as np
import xarray as xr

from xstmix.inputs.arrays import pick_variable
from xstmix.inputs.chunks import file_chunks, grown_chunks
from xstmix.inputs.results import check_version, is_result
from xstmix.io.locations import Location
from xstmix.io.unpacking import truncated

_SMALL = 2**20  # values; a saved result's variables up to this size are read at once


def open_zarr(location: Location, var: str | None) -> xr.DataArray | xr.Dataset:
    """A group's image or saved result, or a lone array."""
    import zarr

    options = None if location.is_local else location.options
    try:
        node = zarr.open(location.url, mode="r", storage_options=options)
    except FileNotFoundError:
        raise FileNotFoundError(f"Found no Zarr group or array at {location}.") from None
    if isinstance(node, zarr.Array):
        return _lone_array(node, location)
    try:
        raw = xr.open_zarr(
            node.store,
            group=node.path or None,
            chunks=None,
            decode_cf=False,
            consolidated=node.metadata.consolidated_metadata is not None,
            zarr_format=node.metadata.zarr_format,
        )
    except KeyError:
        raise ValueError(
            f"The arrays {sorted(node.array_keys())} in {location} do not all name their dimensions. "
            f"Open one by its own path, as in {location}/NAME."
        ) from None
    if node.metadata.zarr_format == 2:
        for name, variable in raw.variables.items():
            # Format 2 has one field for "unwritten" and "missing", and Zarr's default for it is 0, which is data.
            if variable.attrs.get("_FillValue") == 0:
                del variable.attrs["_FillValue"]
                variable.attrs.update({k: v for k, v in node[str(name)].attrs.items() if k == "_FillValue"})
    return _select(xr.decode_cf(raw), location, var)


def open_netcdf(location: Location, var: str | None, classic: bool) -> xr.DataArray | xr.Dataset:
    """A file's image or saved result. `classic` is the format before netCDF-4, which SciPy reads."""
    engine = "scipy" if classic else netcdf_engine(f"Reading {location}")
    try:
        dataset = xr.open_dataset(location.url if location.is_local else location.open(), engine=engine)
    except (OSError, ValueError, IndexError) as error:
        raise truncated(location, f"it cannot be read as netCDF ({error})") from None
    return _select(dataset, location, var)


def netcdf_engine(purpose: str) -> Any:
    """The name of an installed xarray engine for netCDF-4."""
    for name in ("h5netcdf", "netCDF4"):
        if importlib.util.find_spec(name):
            return name.lower()
    raise ImportError(f"{purpose} needs the netcdf extra. Install it, or run: pip install h5netcdf h5py")


def _select(dataset: xr.Dataset, location: Location, var: str | None) -> xr.DataArray | xr.Dataset:
    dataset.encoding["source"] = location.url
    if var is not None or not is_result(dataset):
        return _chunked(pick_variable(dataset, var), location)
    check_version(dataset)
    for coord in dataset.coords.values():
        coord.load()
    arrays = {
        name: _chunked(array, location) if array.size > _SMALL else array.load()
        for name, array in dataset.data_vars.items()
    }
    result = dataset.assign(arrays).drop_encoding()
    result.encoding["source"] = location.url
    result.set_close(dataset.close)
    return result


def _chunked(data: xr.DataArray, location: Location) -> xr.DataArray:
    stored = np.dtype(data.encoding.get("dtype", data.dtype))
    variable = data.variable.chunk(file_chunks(data), name=_key(location, data.name, data.shape, stored))
    if data.dtype == np.float64 and stored.itemsize <= 2:  # packed integers, which xarray widens more than they need
        variable = variable.astype(np.float32)
    chunked = data.copy(deep=False, data=variable.data)
    chunked.encoding = {"source": location.url}
    return chunked


def _lone_array(array: Any, location: Location) -> xr.DataArray:
    import dask.array

    attrs = dict(array.attrs)
    names = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    dims = [name or f"dim_{axis}" for axis, name in enumerate(names or [None] * array.ndim)]
    fill = attrs.pop("_FillValue", array.fill_value if array.metadata.zarr_format == 2 else None)
    if isinstance(fill, str):
        fill = xr.backends.zarr.FillValueCoder.decode(fill, array.dtype)
    if fill and not math.isnan(fill):
        attrs["_FillValue"] = fill
    chunks = grown_chunks(array.shape, array.dtype.itemsize, array.chunks, range(array.ndim)[::-1])
    values = dask.array.from_array(array, chunks, name=_key(location, array.shape, array.dtype))
    data = xr.DataArray(values, dims=dims, attrs=attrs, name="signal")
    data.encoding["source"] = location.url
    return data


def _key(location: Location, *details: object) -> str:
    """A Dask key that is the same in every process, and changes when a local store is rewritten."""
    from dask.tokenize import tokenize

    return f"read-store-{tokenize(location.url, location.version() if location.is_local else None, *details)}"
