"""Tell the role of each dimension from its name and its coordinate."""

from collections.abc import Hashable, Sequence

import xarray as xr

_TIME = {"time", "times", "t", "frame", "frames"}
_IMAGES = {"subject", "sub", "participant", "patient", "session", "ses", "run", "scan", "image", "member"}
_SPACE = {
    *("x", "y", "z", "i", "j", "k", "row", "col", "column", "slice", "plane", "width", "height", "depth"),
    *("lat", "lon", "latitude", "longitude", "level", "lev", "altitude"),
}


def describe_sizes(data: xr.DataArray) -> str:
    """The dimensions of `data` for a message, such as ``(x: 64, y: 48)``."""
    return "(" + ", ".join(f"{dim}: {size}" for dim, size in data.sizes.items()) + ")"


def time_candidates(data: xr.DataArray) -> list[str]:
    """Dimensions that could be time: those named so, else those whose coordinate says so."""
    if "time" in data.dims:
        return ["time"]
    named = [dim for dim in data.dims if str(dim).lower() in _TIME]
    return [str(dim) for dim in named or [dim for dim in data.dims if _holds_times(data, dim)]]


def find_time(data: xr.DataArray, time: str | None, dynamic: bool) -> str | None:
    """The time dimension, or for a static image the dimension of its channels, if any."""
    found = describe_sizes(data)
    if time is not None:
        if time not in data.dims:
            raise ValueError(f"time={time!r} is not one of the dimensions {found}.")
        return time
    candidates = time_candidates(data)
    if not dynamic:
        if "channel" in data.dims:
            return "channel"
        if candidates and data.sizes[candidates[0]] > 1:
            raise ValueError(
                f"Expected one volume, found {found}. Pick a frame with .isel({candidates[0]}=0), or, if the frames "
                f"are contrasts such as T1 and T2, use .rename({candidates[0]}='channel')."
            )
        return candidates[0] if candidates else None
    if not candidates:
        raise ValueError(
            f"Found no time dimension among {found}. Name it with time=, or, for a structural scan, use segment."
        )
    if len(candidates) > 1:
        raise ValueError(f"Any of {candidates} could be time in {found}. Name the right one with time=.")
    return candidates[0]


def find_space(data: xr.DataArray, time: str | None, space: str | Sequence[str] | None) -> list[str]:
    """The one to three dimensions along which voxels are neighbours."""
    others = [str(dim) for dim in data.dims if dim != time]
    found = describe_sizes(data)
    if space is not None:
        chosen = [space] if isinstance(space, str) else list(space)
        if not 1 <= len(chosen) <= 3 or len(set(chosen) & set(others)) != len(chosen):
            raise ValueError(f"space={space!r} must name one to three of the dimensions {others}, each once.")
        return chosen
    chosen = [dim for dim in others if dim.lower() not in _IMAGES]
    known = [dim for dim in chosen if _is_spatial(data, dim)]
    unknown = [dim for dim in chosen if dim not in known and data.sizes[dim] > 1]
    if known and not unknown:
        chosen = known
    if len(chosen) > 3:
        chosen = [dim for dim in chosen if data.sizes[dim] > 1] or chosen[:3]
    if not chosen:
        raise ValueError(f"Found no spatial dimension in {found}. Pass an image, or name its dimensions with space=.")
    if len(chosen) > 3 or (known and unknown):
        raise ValueError(
            f"Cannot tell whether {unknown or chosen} in {found} run through space or hold separate images. Name the "
            f"one to three spatial dimensions with space=, such as space={tuple((known or chosen)[-3:])}; "
            "all others then hold separate images."
        )
    return chosen


def _holds_times(data: xr.DataArray, dim: Hashable) -> bool:
    coord = data[dim]
    return coord.dtype.kind in "mM" or coord.attrs.get("axis") == "T" or coord.attrs.get("standard_name") == "time"


def _is_spatial(data: xr.DataArray, dim: str) -> bool:
    attrs = data[dim].attrs
    return dim.lower() in _SPACE or attrs.get("axis") in ("X", "Y", "Z") or "voxel_axis" in attrs
