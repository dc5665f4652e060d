"""Read NIfTI, and the other volumes that nibabel knows, as DataArrays."""

from dataclasses import dataclass
from typing import Any

import nibabel
import numpy as np
import xarray as xr
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError

from xstmix.inputs.chunks import grown_chunks
from xstmix.inputs.geometry import AXES, grid_coords
from xstmix.io.locations import Location
from xstmix.io.sidecars import Sidecar, read_sidecar
from xstmix.io.timing import Times, find_timing
from xstmix.io.unpacking import DAMAGE, open_stream, truncated
from xstmix.io.voxels import ProxyArray, RawArray

_BAD_HEADER: tuple[type[Exception], ...] = (*DAMAGE, HeaderDataError, WrapStructError)


@dataclass(frozen=True)
class Volume:
    """An image's voxels, which are unread if they are in a file, and their labels."""

    values: np.ndarray | RawArray | ProxyArray
    dims: tuple[str, ...]
    coords: dict[str, xr.Variable]
    attrs: dict[str, str]
    source: str | None

    @property
    def chunks(self) -> tuple[int, ...]:
        """Slabs along z with all frames, which are cheap to read and hold whole curves."""
        values, axes = self.values, range(len(self.dims))
        if not isinstance(values, RawArray):
            return values.shape
        return grown_chunks(values.shape, values.dtype.itemsize, [1] * values.ndim, [*axes[3:], *axes[:3]])

    def label(self, array: Any) -> xr.DataArray:
        data = xr.DataArray(array, self.coords, self.dims, "signal", self.attrs)
        if self.source:
            data.encoding["source"] = self.source
        return data

    def to_dataarray(self) -> xr.DataArray:
        if isinstance(self.values, np.ndarray):
            return self.label(self.values)
        import dask.array
        from dask.tokenize import tokenize

        name = f"read-image-{tokenize(self.values.key, self.chunks)}"
        meta = np.empty((0,) * self.values.ndim, self.values.dtype)
        return self.label(
            dask.array.from_array(self.values, self.chunks, name, fancy=False, meta=meta, inline_array=True)
        )


def load_volume(location: Location, times: Times = None) -> Volume:
    """Read the header and sidecars of an image file."""
    try:
        image = nibabel.load(location.url) if location.is_local else _load_remote(location)
    except _BAD_HEADER as error:
        raise truncated(location, f"its header cannot be read ({error})") from None
    except ImageFileError as error:
        raise ValueError(
            f"{location} is damaged, or is not NIfTI, Zarr, netCDF or another format that nibabel reads ({error})."
        ) from None
    return describe_volume(image, times, location)


def describe_volume(image: Any, times: Times = None, location: Location | None = None) -> Volume:
    """Label a nibabel image: x, y, z, then time and channel where it has more than one."""
    if location is None and image.get_filename():
        location = Location.of(image.get_filename())
    name = str(location or "The image")
    if not isinstance(image, SpatialImage):
        raise ValueError(f"{name} is a {type(image).__name__}, not a volume on a grid of voxels.")
    lengths = tuple(map(int, image.shape))
    if len(lengths) == 0 or min(lengths) < 1 or any(length > 1 for length in lengths[5:]):
        raise ValueError(f"{name} has the shape {lengths}. Expected x, y, z, then at most time and channel.")
    axes: tuple[str, ...] = (*AXES, "time", "channel")
    if isinstance(image, nibabel.Minc1Image) and len(lengths) == 4:
        axes = ("time", *AXES)
    sizes = {dim: length for dim, length in zip(axes, lengths, strict=False) if dim in AXES or length > 1}
    values = _values(image, tuple(sizes.values()), location)
    affine = image.header.get_best_affine() if image.affine is None else image.affine
    if not np.isfinite(affine).all():
        raise ValueError(f"{name} has an affine that is not finite: {affine.tolist()}. Repair its header.")
    coords = grid_coords([sizes[dim] for dim in AXES if dim in sizes], affine, **_transforms(image.header, affine))
    dims, attrs = tuple(sizes), {}
    if "time" in sizes:
        sidecar = read_sidecar(location) if location else Sidecar()
        if "LabelMap" in sidecar.fields:  # a probseg file: its fourth axis runs over labels
            dims = tuple("cluster" if dim == "time" else dim for dim in dims)
            coords["cluster"] = xr.Variable("cluster", np.arange(1, sizes["time"] + 1))
        else:
            timing = find_timing(name, sizes["time"], image.header, sidecar, times)
            coords |= timing.coords(sizes["time"])
            attrs["time_source"] = timing.source
        if "Units" in sidecar.fields:
            attrs["units"] = str(sidecar.fields["Units"])
    return Volume(values, dims, coords, attrs, location.url if location else None)


def _load_remote(location: Location) -> Any:
    with open_stream(location) as stream:
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        if kind.header_class.may_contain_header(start):
            header = kind.header_class(start[: kind.header_class.sizeof_hdr])
            if header["magic"] == header.single_magic:
                return kind(ArrayProxy(location.url, header), header.get_best_affine(), header)
    raise ImageFileError("from a URL, only single-file NIfTI, Zarr and netCDF are read")


def _values(image: Any, shape: tuple[int, ...], location: Location | None) -> np.ndarray | RawArray | ProxyArray:
    proxy = image.dataobj
    if type(proxy) is ArrayProxy and proxy.order == "F" and isinstance(proxy.file_like, str):
        return RawArray(Location.of(proxy.file_like, location.options if location else None), shape, proxy)
    if nibabel.is_proxy(proxy) and location is not None:
        return ProxyArray(location, shape, np.dtype(np.complex64 if image.get_data_dtype().kind == "c" else np.float32))
    return np.asanyarray(proxy).reshape(shape)


def _transforms(header: Any, affine: np.ndarray) -> dict[str, Any]:
    """Both of NIfTI's matrices with their codes, as plain numbers that any file format can hold."""
    if not isinstance(header, nibabel.Nifti1Header) or not np.allclose(header.get_best_affine(), affine, atol=1e-3):
        return {}
    found: dict[str, Any] = {"affine_units": {1: "meter", 3: "micron"}.get(int(header["xyzt_units"]) & 7, "mm")}
    found["nifti_version"] = 2 if isinstance(header, nibabel.Nifti2Header) else 1
    for name, (matrix, code) in {"qform": header.get_qform(coded=True), "sform": header.get_sform(coded=True)}.items():
        found[f"{name}_code"] = int(code)
        if code:
            found[name] = matrix.ravel().tolist()
    return found
