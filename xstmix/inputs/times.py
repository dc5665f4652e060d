"""Frame times in seconds."""

import numpy as np
import xarray as xr

from xstmix.inputs.layout import Layout

_UNITS = {
    1e-9: ("ns", "nanosecond"),
    1e-6: ("us", "µs", "usec", "microsecond"),
    1e-3: ("ms", "msec", "millisecond"),
    1.0: ("s", "sec", "second"),
    60.0: ("min", "minute"),
    3600.0: ("h", "hr", "hour"),
    86400.0: ("d", "day"),
}
_SECONDS = {name: factor for factor, names in _UNITS.items() for name in names}


def seconds_per(unit: object) -> float | None:
    """The length of `unit` ("ms", "minutes", "days since 1970") in seconds, or None if it is no known unit of time."""
    word = str(unit).strip().lower().partition(" ")[0]
    return _SECONDS.get(word) or _SECONDS.get(word.removesuffix("s"))


def frame_times(data: xr.DataArray, layout: Layout) -> np.ndarray:
    """The time of each frame as float64 (T,), in the order of the frames; their index if there is no coordinate."""
    return as_seconds(data[layout.time])


def as_seconds(coord: xr.DataArray) -> np.ndarray:
    """Numbers in their ``units``, timedeltas, or dates counted from the earliest, as finite float64 seconds."""
    values = coord.values
    absent = coord.isnull().values | (np.isinf(values) if values.dtype.kind == "f" else False)
    if absent.any():
        raise ValueError(
            f"The coordinate {coord.name!r} is NaT, NaN or infinite at frames {np.flatnonzero(absent)[:10].tolist()}. "
            "Give those frames a time, or drop them with .isel."
        )
    if values.dtype.kind in "iuf":
        return values.astype(np.float64) * (seconds_per(coord.attrs.get("units")) or 1.0)
    if values.dtype.kind == "M" or hasattr(values[0], "timetuple"):  # the latter: datetime and cftime objects
        values = values - values.min()
    if values.dtype.kind == "m":
        if np.datetime_data(values.dtype)[0] in ("Y", "M"):
            values = values.astype("timedelta64[s]")
        return values / np.timedelta64(1, "s")
    if hasattr(values[0], "total_seconds"):
        return np.array([value.total_seconds() for value in values])
    raise ValueError(
        f"The coordinate {coord.name!r} must hold numbers, timedeltas or datetimes, found {values[0]!r}. "
        f"Convert it, or use the frame index with .drop_vars({coord.name!r})."
    )
