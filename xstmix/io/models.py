"""Write a whole result as Zarr or netCDF."""

from pathlib import Path

import pandas as pd
import xarray as xr

from xstmix.inputs.chunks import grown_chunks
from xstmix.io.stores import netcdf_engine

_CHUNK_BYTES = 8 * 2**20


def write_zarr(result: xr.Dataset, path: Path) -> None:
    import zarr

    result = _storable(result)
    lazy = {name: _in_even_chunks(array.variable) for name, array in result.data_vars.items() if array.chunks}
    result = result.assign(lazy)
    # Format 2, since its strings and consolidated metadata are read by every Zarr library.
    result.to_zarr(path, mode="w-", zarr_format=2, consolidated=True, write_empty_chunks=True)
    for name in lazy:
        array = zarr.open_array(path / str(name), mode="r", zarr_format=2)
        if array.nchunks_initialized < array.nchunks:
            raise OSError(
                f"Only {array.nchunks_initialized} of the {array.nchunks} chunks of {name!r} arrived: the workers do "
                "not share this disk. Save to a shared folder, or save result.compute()."
            )


def write_netcdf(result: xr.Dataset, path: Path) -> None:
    _storable(result).to_netcdf(path, engine=netcdf_engine(f"Writing {path.name}"))


def _storable(result: xr.Dataset) -> xr.Dataset:
    """Without the packing and chunks of the file that it came from, and with its coordinates in memory."""
    result = result.reset_index([dim for dim in result.dims if isinstance(result.indexes.get(dim), pd.MultiIndex)])
    lazy = {name: coord.variable.compute() for name, coord in result.coords.items() if coord.chunks}
    return result.assign_coords(lazy).drop_encoding()


def _in_even_chunks(variable: xr.Variable) -> xr.Variable:
    sizes = [max(chunks) for chunks in variable.chunks or ()]
    chunks = grown_chunks(variable.shape, variable.dtype.itemsize, sizes, range(variable.ndim), _CHUNK_BYTES)
    return variable.chunk(dict(zip(variable.dims, chunks, strict=True)))
