"""The grey image under a map."""

import warnings

import numpy as np
import xarray as xr

from xstmix.inputs.arrays import BackgroundLike, as_dataarray
from xstmix.inputs.dimensions import time_candidates
from xstmix.inputs.geometry import geometry_of
from xstmix.inputs.layout import Layout
from xstmix.inputs.masks import align_map
from xstmix.inputs.results import map_layout, sources_of

_MOST_FRAMES = 16
_LARGEST_SOURCE = 2**31


def find_anatomy(result: xr.Dataset, background: BackgroundLike) -> xr.DataArray | None:
    """`background` as a static image on the grid of the labels, lazy if it was.

    ``"auto"`` is the file that the result came from, if that is local, still there, and quick to read.
    """
    if background is None:
        return None
    if not (isinstance(background, str) and background == "auto"):
        return _on_grid(background, result)
    from xstmix.io.opening import open as open_file

    sources = sources_of(result)
    if not sources or any("://" in source for source in sources):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            scan = open_file(sources if len(sources) > 1 else sources[0], times="header")
        if isinstance(scan, xr.Dataset) or scan.nbytes > _LARGEST_SOURCE * len(sources):
            return None
        return _on_grid(scan, result)
    except (OSError, ValueError, ImportError):
        return None


def _on_grid(background: BackgroundLike, result: xr.Dataset) -> xr.DataArray:
    labels, layout = result["labels"], map_layout(result)
    if isinstance(background, np.ndarray):
        return align_map(background, labels, layout, "the background")
    image = _static(as_dataarray(background), result)  # type: ignore[arg-type]
    placed = geometry_of(image) is not None and geometry_of(labels) is not None
    for dim, index in image.indexes.items():  # the result may be of a part of the scan
        if dim in labels.coords and index.is_unique and not (placed and dim in ("x", "y", "z")):
            wanted = labels[dim].values
            image = image.sel({dim: wanted}) if np.isin(wanted, index).all() else image
    try:
        return align_map(image, labels, layout, "the background")
    except ValueError:
        if not placed:
            raise
        return _resampled(image, labels, layout)


def _static(scan: xr.DataArray, result: xr.Dataset) -> xr.DataArray:
    """The first channel, and the mean of a few frames."""
    scan = scan.isel(channel=0, missing_dims="ignore")
    for dim in {*time_candidates(scan), result.attrs.get("time_dim")} & set(scan.dims):
        frames = scan.isel({dim: slice(None, None, -(-scan.sizes[dim] // _MOST_FRAMES))})
        scan = xr.apply_ufunc(
            _finite_mean,
            frames.chunk({dim: -1}) if frames.chunks else frames,
            input_core_dims=[[dim]],
            dask="parallelized",
            output_dtypes=[np.float32],
            keep_attrs=True,
        )
    return scan


def _finite_mean(frames: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        mean = np.einsum("...t->...", frames, dtype=np.float32, casting="unsafe") / frames.shape[-1]
    gapped = ~np.isfinite(mean)
    seen = np.isfinite(curves := frames[gapped])
    mean[gapped] = np.where(seen, curves, 0).sum(axis=-1) / np.maximum(seen.sum(axis=-1), 1)
    return mean


def _resampled(image: xr.DataArray, labels: xr.DataArray, layout: Layout) -> xr.DataArray:
    """`image` at the places in the world where the voxels of `labels` lie."""
    from scipy import ndimage

    source, target = geometry_of(image), geometry_of(labels)
    assert source is not None and target is not None
    own = [dim for dim in source.axes if dim]
    shape = [layout.sizes[dim] if dim else 1 for dim in target.axes]
    matrix = np.linalg.inv(source.matrix()) @ target.matrix()

    def resample(volume: np.ndarray) -> np.ndarray:
        solid = volume[tuple(slice(None) if dim else None for dim in source.axes)].astype(np.float32)
        moved = ndimage.affine_transform(solid, matrix, output_shape=shape, order=1, mode="grid-constant")
        return moved[tuple(slice(None) if dim else 0 for dim in target.axes)]

    bare = image.drop_vars(own, errors="ignore").compute()
    dims = [dim for dim in target.axes if dim]
    moved = xr.apply_ufunc(
        resample, bare, input_core_dims=[own], output_core_dims=[dims], exclude_dims=set(own), vectorize=True
    )
    return align_map(moved.drop_vars(["x", "y", "z"], errors="ignore").drop_attrs(), labels, layout, "the background")
