"""Write a map as NIfTI on the grid that it carries, a slab at a time."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
import xarray as xr
from isal import igzip

from xstmix.inputs.geometry import Geometry, placement

DESCRIPTION = b"xstmix"
_SLAB_BYTES = 128 * 2**20
_LONGEST_NIFTI1_AXIS = 2**15 - 1


def write_nifti(image: xr.DataArray, space: Sequence[str], path: Path) -> None:
    """Integers are written as labels and all else as float32, unscaled. A dimension beyond `space` is the fourth."""
    geometry = placement(image, space)
    extra = [dim for dim in image.dims if dim not in geometry.axes]
    values = image.variable.transpose(*filter(None, geometry.axes), *extra).data
    values = values[(*(slice(None) if axis else None for axis in geometry.axes), slice(None) if extra else None)]
    shape = values.shape if extra else values.shape[: 2 if _from_flat_file(image, geometry) else 3]
    header = _header(geometry, shape, _stored_dtype(image.dtype))
    if not path.name.lower().endswith(".gz"):
        with path.open("wb") as file:
            _write(file, header, values)
        return
    with tempfile.TemporaryFile(dir=path.parent) as plain:
        _write(plain, header, values)
        plain.seek(0)
        with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:
            shutil.copyfileobj(plain, packed, 2**20)


def _from_flat_file(image: xr.DataArray, geometry: Geometry) -> bool:
    return "qform_code" in geometry.header and all(c.attrs.get("voxel_axis") != 2 for c in image.coords.values())


def _stored_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "f":
        return np.dtype(np.float32)
    return dtype if dtype in (np.uint8, np.int16) else np.dtype(np.int32)


def _header(geometry: Geometry, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    known = geometry.header
    wide = max(shape) > _LONGEST_NIFTI1_AXIS or known.get("nifti_version") == 2
    header: Any = nibabel.Nifti2Header() if wide else nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_data_offset(header.single_vox_offset)
    header.set_slope_inter(1, 0)
    header.set_xyzt_units(known.get("affine_units", "mm"))
    header["descrip"] = DESCRIPTION
    header["pixdim"][1:4] = np.linalg.norm(geometry.matrix()[:3, :3], axis=0)
    if dtype.kind != "f":
        header.set_intent("label")
    for name, setter in (("sform", header.set_sform), ("qform", header.set_qform)):
        if code := int(known.get(f"{name}_code", 0)):
            setter(geometry.matrix(name), code)
    # With neither code, readers make up an affine from the voxel sizes: right only for a whole file that had none.
    if not np.allclose(header.get_best_affine(), geometry.matrix(), rtol=1e-5, atol=1e-4):
        header.set_sform(geometry.matrix(), "aligned")
    return header


def _write(file: IO[bytes], header: Any, values: Any) -> None:
    """`values` is (x, y, z, volume), in NumPy or Dask. Each slab is computed once, for all volumes."""
    header.write_to(file)
    dtype = header.get_data_dtype()
    axis = max((n for n in range(3) if values.shape[n] > 1), default=0)
    plane = math.prod(values.shape[:axis]) * dtype.itemsize
    thickness = max(1, _SLAB_BYTES // (plane * values.shape[3]))
    chunk = values.chunksize[axis] if hasattr(values, "chunksize") else 1
    if thickness > chunk:
        thickness -= thickness % chunk
    for start in range(0, values.shape[axis], thickness):
        slab = np.asarray(values[(*[slice(None)] * axis, slice(start, start + thickness))], dtype)
        for volume in range(values.shape[3]):
            file.seek(header.get_data_offset() + (volume * values.shape[axis] + start) * plane)
            file.write(slab[..., volume].tobytes("F"))
