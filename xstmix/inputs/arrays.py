"""Turn any accepted kind of image into a DataArray of real numbers, with NaN for missing samples."""

import os
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union

import numpy as np
import xarray as xr

from xstmix.inputs.chunks import file_chunks
from xstmix.inputs.dimensions import time_candidates

if TYPE_CHECKING:
    from nibabel.filebasedimages import FileBasedImage

ImageLike: TypeAlias = Union[xr.DataArray, xr.Dataset, "FileBasedImage", str, os.PathLike[str]]
BackgroundLike: TypeAlias = ImageLike | np.ndarray | Literal["auto"] | None

_COMPANIONS = {"truth", "mask", "labels", "reference", "bias"}
_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset")
_LOAD_AT_ONCE = 256 * 2**20


def is_nibabel_image(obj: object) -> bool:
    """Whether `obj` is a nibabel volume, without importing nibabel."""
    return hasattr(obj, "dataobj") and hasattr(obj, "affine")


def as_dataarray(obj: ImageLike, var: str | None = None) -> xr.DataArray:
    """The image in `obj`. Lazy data stay lazy, ordinary data are not copied, and `obj` is left as it was."""
    if isinstance(obj, str | os.PathLike) or is_nibabel_image(obj):
        from xstmix.io.opening import open as open_image

        obj = open_image(obj, var=var)
    if isinstance(obj, xr.Dataset):
        obj = pick_variable(obj, var)
    elif not isinstance(obj, xr.DataArray):
        raise TypeError(
            f"Expected a DataArray, a Dataset, a nibabel image or a path, found {type(obj).__name__}. Give a bare "
            "array its dimensions, as in xr.DataArray(values, dims=('y', 'x', 'time')); stack files with xstmix.open."
        )
    if obj.dtype.kind not in "biuf":
        advice = "Take the magnitude with abs(data)." if obj.dtype.kind == "c" else "Convert it to numbers."
        raise TypeError(f"The image must hold real numbers, found dtype {obj.dtype}. {advice}")
    if obj.chunks is None and not obj.variable._in_memory and obj.nbytes > _LOAD_AT_ONCE:
        obj = obj.chunk(file_chunks(obj))  # opened without Dask: touching .data would load it whole
    return _decoded(obj)


def pick_variable(dataset: xr.Dataset, var: str | None) -> xr.DataArray:
    """The variable `var`, or else the only one that can be the image."""
    names = [str(name) for name in dataset.data_vars]
    if var is None:
        candidates = _image_candidates(dataset)
        if len(candidates) != 1:
            raise ValueError(
                f"Cannot tell which of the variables {candidates or names} is the image. Name it with var=."
            )
        var = candidates[0]
    if var not in names:
        raise ValueError(f"var={var!r} is not one of the variables {names}.")
    data = dataset[var].copy(deep=False)
    if "source" in dataset.encoding:
        data.encoding.setdefault("source", dataset.encoding["source"])
    return data


def _image_candidates(dataset: xr.Dataset) -> list[str]:
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
    arrays = {
        str(name): array
        for name, array in dataset.data_vars.items()
        if array.ndim and array.dtype.kind in "biufc" and name not in bounds
    }
    if dynamic := [name for name, array in arrays.items() if array.ndim > 1 and time_candidates(array)]:
        return dynamic
    rank = max((array.ndim for array in arrays.values()), default=0)
    largest = [name for name, array in arrays.items() if array.ndim == rank]
    return [name for name in largest if name not in _COMPANIONS] or largest


def _decoded(data: xr.DataArray) -> xr.DataArray:
    """Apply masks and CF packing that the reader left undecoded, and give compiled code a dtype that it takes."""
    fills = [fill for key in _PACKING[:2] for fill in np.ravel(data.attrs.get(key, [])) if not np.isnan(fill)]
    scale, offset = float(data.attrs.get("scale_factor", 1)), float(data.attrs.get("add_offset", 0))
    masked = data.chunks is not None and isinstance(getattr(data.data, "_meta", None), np.ma.MaskedArray)
    if fills or masked or (scale, offset) != (1, 0) or data.dtype.str[1:] == "f2":
        dtype = np.result_type(data.dtype, np.float32)
    elif not data.dtype.isnative:
        dtype = data.dtype.newbyteorder("=")
    else:
        return data
    if data.chunks is None:
        values = _decode_block(data.values, dtype, fills, scale, offset)
    else:
        values = data.data.map_blocks(
            _decode_block, dtype, fills, scale, offset, meta=np.empty((0,) * data.ndim, dtype)
        )
    decoded = data.copy(deep=False, data=values)
    decoded.attrs = {key: value for key, value in data.attrs.items() if key not in _PACKING}
    return decoded


def _decode_block(block: np.ndarray, dtype: np.dtype, fills: list[Any], scale: float, offset: float) -> np.ndarray:
    stored = np.ma.getdata(block)
    values = stored.astype(dtype)
    if dtype.kind != "f":
        return values
    if np.ma.is_masked(block):
        values[np.ma.getmaskarray(block)] = np.nan
    for fill in fills:
        # An attribute of 1e20 in float64 is not the 1e20 that float32 data hold.
        with np.errstate(over="ignore"):
            values[stored == (stored.dtype.type(fill) if stored.dtype.kind == "f" else fill)] = np.nan
    if (scale, offset) != (1, 0):
        values *= scale
        values += offset
    return values
