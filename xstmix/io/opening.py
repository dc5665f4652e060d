"""`xstmix.open`: tell a file's format and hand it to its reader."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from xstmix.inputs.arrays import is_nibabel_image
from xstmix.inputs.dimensions import time_candidates
from xstmix.io.cohorts import stack
from xstmix.io.locations import ZARR_MARKS, Location
from xstmix.io.timing import Times, given_timing

if TYPE_CHECKING:
    from nibabel.filebasedimages import FileBasedImage


def open(
    source: "str | os.PathLike[str] | FileBasedImage | Sequence[str | os.PathLike[str] | FileBasedImage]",
    *,
    var: str | None = None,
    times: Times = None,
    storage_options: dict[str, Any] | None = None,
) -> Any:
    """Open an image, a cohort or a saved result. Reads headers only.

    Parameters
    ----------
    source
        A path or fsspec URL of NIfTI, Zarr, netCDF or another volume that nibabel reads, or a nibabel image. A list of
        them, or a pattern such as ``"sub-*/pet/*_pet.nii.gz"``, is stacked along ``subject``.
    var
        The variable to take from a Zarr or netCDF file that holds several images.
    times
        Frame times in seconds, in place of the file's; or ``"header"`` to pass over those in a sidecar.
    storage_options
        Passed to fsspec for a URL.

    Returns
    -------
    DataArray or Dataset
        A Dask-backed DataArray in the file's axis order: x, y, z, time for NIfTI, with ``attrs["time_source"]``
        saying where the times came from. A saved `fit` or `segment` result comes back as its Dataset.
    """
    if isinstance(source, str | os.PathLike):
        location = Location.of(source, storage_options)
        if not is_pattern(location):
            return _open_file(location, var, times)
        source = expand(location)
    elif is_nibabel_image(source):
        from xstmix.io.volumes import describe_volume

        return describe_volume(source, times).to_dataarray()
    elif isinstance(source, xr.DataArray | xr.Dataset) or hasattr(source, "dtype") or not hasattr(source, "__iter__"):
        raise TypeError(f"Expected a path, a nibabel image or a list of them, found {type(source).__name__}.")
    scans = [open(item, var=var, times=times, storage_options=storage_options) for item in source]  # type: ignore[union-attr]
    if not scans or not all(isinstance(scan, xr.DataArray) for scan in scans):
        raise ValueError(f"Expected scans to stack, found {'saved results' if scans else 'an empty list'}.")
    return stack(scans)


def is_pattern(location: Location) -> bool:
    """Whether `location` stands for many files. In a URL only ``*`` does, since ``?`` starts a query."""
    wild = glob.has_magic(location.url) if location.is_local else "*" in location.url
    return wild and not (location.is_local and os.path.lexists(location.url))


def expand(pattern: Location) -> list[str]:
    """The files that match, sorted."""
    filesystem, path = pattern.resolve()
    if pattern.is_local:
        found = glob.glob(path, recursive=True)
    else:
        found = [filesystem.unstrip_protocol(match) for match in filesystem.glob(path)]
    if not found:
        raise FileNotFoundError(f"No file matches {pattern}.")
    return sorted(found)


def _open_file(location: Location, var: str | None, times: Times) -> xr.DataArray | xr.Dataset:
    from xstmix.io import stores, volumes

    filesystem, path = location.resolve()
    if location.is_local and not location.exists():
        raise FileNotFoundError(f"{location} does not exist.")
    if os.path.isdir(path) if location.is_local else ".zarr" in path or not filesystem.isfile(path):
        if location.is_local:
            _check_folder(Path(path))
        return _with_times(stores.open_zarr(location, var), times)
    start = _first_bytes(location)
    if _is_dicom(path, start):
        raise _dicom_error(location.url)
    # MINC files are netCDF or HDF5 inside.
    if start.startswith((b"CDF", b"\x89HDF")) and not path.lower().endswith(".mnc"):
        return _with_times(stores.open_netcdf(location, var, classic=start[:4] in (b"CDF\x01", b"CDF\x02")), times)
    return volumes.load_volume(location, times).to_dataarray()


def _with_times(data: xr.DataArray | xr.Dataset, times: Times) -> xr.DataArray | xr.Dataset:
    if times is None or isinstance(times, str) or isinstance(data, xr.Dataset) or not time_candidates(data):
        return data
    time = time_candidates(data)[0]
    timing = given_timing(data.encoding["source"], data.sizes[time], times)
    return data.assign_coords({time: (time, timing.times, {"units": "s"})}).assign_attrs(time_source=timing.source)


def _check_folder(folder: Path) -> None:
    if any((folder / mark).exists() for mark in ZARR_MARKS):
        return
    files = (path for _, path in zip(range(200), folder.rglob("*"), strict=False) if path.is_file())
    if any(_is_dicom(str(path), _first_bytes(Location(str(path)))) for path in files):
        raise _dicom_error(str(folder))
    raise ValueError(
        f"{folder} is a folder but not a Zarr store. Name a file in it, or many with a pattern such as "
        f"{folder / '*.nii.gz'}."
    )


def _first_bytes(location: Location) -> bytes:
    with location.open() as file:
        return file.read(132)


def _is_dicom(path: str, start: bytes) -> bool:
    return start[128:] == b"DICM" or path.lower().endswith((".dcm", ".ima"))


def _dicom_error(path: str) -> ValueError:
    return ValueError(
        f"{path} holds DICOM, which xstmix does not read. Convert the series to NIfTI with a BIDS sidecar: "
        "dcm2niix -b y -z y -o OUTPUT_FOLDER DICOM_FOLDER"
    )
