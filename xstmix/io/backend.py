"""The xarray backend behind ``xr.open_dataset("scan.nii.gz")``."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

_SUFFIXES = (".nii", ".nii.gz", ".nii.bz2", ".hdr", ".hdr.gz", ".mgh", ".mgz")


class NiftiBackend(BackendEntrypoint):
    """Opens an image as a Dataset with one variable, ``signal``."""

    description = "Open NIfTI and other nibabel volumes, with frame times from BIDS sidecars"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return isinstance(filename_or_obj, str | os.PathLike) and str(filename_or_obj).lower().endswith(_SUFFIXES)

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        times: Any = None,
        storage_options: dict[str, Any] | None = None,
    ) -> xr.Dataset:
        # Imported here, since xarray loads every backend whenever it opens any file.
        from xstmix.io.locations import Location
        from xstmix.io.volumes import load_volume

        volume = load_volume(Location.of(filename_or_obj, storage_options), times)
        data = volume.label(indexing.LazilyIndexedArray(_Voxels(volume.values)))
        data.encoding["preferred_chunks"] = dict(zip(volume.dims, volume.chunks, strict=True))
        return data.to_dataset().drop_vars(drop_variables or [], errors="ignore")


class _Voxels(BackendArray):
    def __init__(self, values: Any) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.values.__getitem__)
