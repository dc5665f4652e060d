"""The way between a user's dimensions and the fixed form (image, n0, n1, n2[, time])."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from xstmix.inputs.dimensions import describe_sizes, find_space, find_time
from xstmix.inputs.geometry import affine_of, step_of

__all__ = ["Layout", "affine_of", "find_layout"]


@dataclass(frozen=True)
class Layout:
    """The role of each dimension of an image.

    Attributes
    ----------
    images
        Dimensions that hold separate images, such as ``subject``.
    space
        One to three spatial dimensions, by descending name, so that any input order gives the same canonical array.
    time
        The time dimension; for a static image its channel dimension, or None.
    spacing
        Distance between neighbours along n0, n1 and n2, in mm where the units are a length.
    shape
        (B, n0, n1, n2): all images merged into B, and space left-padded with axes of length 1.
    sizes, coords, attrs
        The input's dimensions in its own order, its coordinates and its ``affine`` attribute, all without time.
    """

    images: tuple[str, ...]
    space: tuple[str, ...]
    time: str | None
    spacing: tuple[float, float, float]
    shape: tuple[int, int, int, int]
    sizes: Mapping[str, int] = field(repr=False, compare=False)
    coords: xr.Coordinates = field(repr=False, compare=False)
    attrs: Mapping[str, Any] = field(repr=False, compare=False)

    def to_canonical(self, data: xr.DataArray) -> Any:
        """The NumPy or Dask array of `data` as (B, n0, n1, n2), then T if it has the time dimension.

        NumPy data come back as a view, unless several image dimensions cannot be merged without a copy. Data that
        lack every image dimension get B = 1.
        """
        time = (self.time,) if self.time in data.dims else ()
        images = self.images if set(self.images) & set(data.dims) else ()
        array = data.variable.transpose(*images, *self.space, *time).data
        if len(images) > 1:
            array = array.reshape(self.shape[0], *array.shape[len(images) :])
        return array[(slice(None) if images else None, *[None] * (3 - len(self.space)))]

    def from_canonical(self, array: Any, leading: Sequence[str] = ()) -> xr.DataArray:
        """Label a (*leading, B, n0, n1, n2) array with the input's coordinates, `leading` first, then its own order."""
        lead = len(leading)
        array = array[(*[slice(None)] * lead, slice(None) if self.images else 0, *[0] * (3 - len(self.space)))]
        if len(self.images) > 1:
            array = array.reshape(*array.shape[:lead], *(self.sizes[dim] for dim in (*self.images, *self.space)))
        variable = xr.Variable((*leading, *self.images, *self.space), array).transpose(*leading, *self.sizes)
        return xr.DataArray(variable, coords=self.coords, attrs=dict(self.attrs)).rename(None)


def find_layout(
    data: xr.DataArray, *, time: str | None = None, space: str | Sequence[str] | None = None, dynamic: bool = True
) -> Layout:
    """Give each dimension of `data` its role. Reads coordinates only.

    With ``dynamic=False`` no time dimension is needed: ``channel``, or a time axis of length 1, takes its place.
    """
    if data.size == 0:
        raise ValueError(f"The image is empty: its dimensions are {describe_sizes(data)}. Check the selection.")
    time = find_time(data, time, dynamic)
    spatial = tuple(sorted(find_space(data, time, space), reverse=True))
    sizes = {str(dim): size for dim, size in data.sizes.items() if dim != time}
    images = tuple(sorted(dim for dim in sizes if dim not in spatial))
    padding = 3 - len(spatial)
    n0, n1, n2 = *[1] * padding, *(sizes[dim] for dim in spatial)
    d0, d1, d2 = *[1.0] * padding, *(step_of(data, dim) for dim in spatial)
    coords = data.coords.to_dataset().drop_dims([time] if time else [], errors="ignore").drop_encoding().coords
    attrs = {"affine": np.ravel(data.attrs["affine"]).tolist()} if "affine" in data.attrs else {}
    shape = (math.prod(sizes[dim] for dim in images), n0, n1, n2)
    return Layout(images, spatial, time, (d0, d1, d2), shape, sizes, coords, attrs)
