"""Tables with one row for each frame: confounds, design matrices and curves."""

import os
import re
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from xstmix.inputs.dimensions import describe_sizes, time_candidates
from xstmix.inputs.text import read_numbers
from xstmix.inputs.times import as_seconds, seconds_per

TableLike: TypeAlias = np.ndarray | xr.DataArray | pd.DataFrame | pd.Series | str | os.PathLike[str]

_TIMING = re.compile(
    r"(?:frame[ _-]?(?:times?)?[ _-]?(?P<role>start|end|duration)|times?|t)(?:[ _]*[(\[_ ](?P<unit>\w+)[)\]]?)?",
    re.IGNORECASE,
)


def as_frame_table(obj: TableLike, n_frames: int | None, what: str) -> tuple[np.ndarray, list[str], np.ndarray | None]:
    """Values as float64 (T, C), the C column names, and the table's own times in seconds if it has any.

    Missing values are NaN. Columns named ``time`` or ``FrameTimesStart``, ``FrameTimesEnd`` and ``FrameDuration`` give
    the times and are not among the values. With `n_frames` None, any number of rows is accepted. `what` names the
    table in errors.
    """
    if isinstance(obj, str | os.PathLike):
        what, obj = f"{what} ({obj})", read_numbers(obj)
    if isinstance(obj, xr.DataArray):
        frame, times = _from_dataarray(obj, n_frames, what)
    elif isinstance(obj, pd.DataFrame | pd.Series):
        frame, times = _split_times(pd.DataFrame(obj), what)
    else:
        frame, times = _from_dataarray(xr.DataArray(np.asanyarray(obj)), n_frames, what)
    if dates := [name for name, dtype in frame.dtypes.items() if dtype.kind in "mM"]:
        raise ValueError(f"{what} has dates or durations in {dates}. Name that column time, or drop it.")
    try:
        values = frame.to_numpy(np.float64, copy=True, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must hold only numbers: {error}. Drop the other columns.") from None
    if values.size == 0:
        raise ValueError(f"{what} has {len(values)} rows and {values.shape[1]} columns of values: it needs some.")
    if n_frames is not None and len(values) != n_frames:
        raise ValueError(f"{what} has {len(values)} rows, but the data have {n_frames} frames. Give one row for each.")
    return values, [str(name) for name in frame.columns], times


def read_times(path: str | os.PathLike[str]) -> np.ndarray:
    """Frame times in seconds, from a table's timing columns or from a bare column or row of numbers."""
    rest, times = _split_times(read_numbers(path), str(path))
    if times is not None:
        return times
    if min(rest.shape) != 1:
        raise ValueError(f"{path} has the columns {list(rest.columns)}. Name the one with the frame times 'time'.")
    return rest.to_numpy().ravel()


def _from_dataarray(table: xr.DataArray, n_frames: int | None, what: str) -> tuple[pd.DataFrame, np.ndarray | None]:
    if table.ndim not in (1, 2):
        raise ValueError(f"{what} must be a table of frames by columns, found {describe_sizes(table)}.")
    named = time_candidates(table)
    rows = [*named, *(dim for dim in table.dims if table.sizes[dim] == n_frames), table.dims[0]][0]
    table = table.transpose(rows, ...)
    frame = pd.DataFrame(table.values)
    labelled = table.ndim == 2 and table.dims[1] in table.coords
    frame.columns = pd.Index(table[table.dims[1]].values if labelled else range(1, frame.shape[1] + 1))
    return frame, as_seconds(table[rows]) if named and rows in table.coords else None


def _split_times(frame: pd.DataFrame, what: str) -> tuple[pd.DataFrame, np.ndarray | None]:
    if frame.index.dtype.kind in "mM" or _TIMING.fullmatch(str(frame.index.name)):
        frame = frame.reset_index(names=frame.index.name if _TIMING.fullmatch(str(frame.index.name)) else "time")
    timing, keep = {}, []
    for position, name in enumerate(frame.columns):
        match = _TIMING.fullmatch(str(name).strip())
        if match and (match["unit"] is None or seconds_per(match["unit"])):
            column = xr.DataArray(frame.iloc[:, position].to_numpy(), name=name, attrs={"units": match["unit"]})
            if (gaps := np.flatnonzero(frame.iloc[:, position].isin([np.inf, -np.inf]) | column.isnull().values)).size:
                raise ValueError(f"{what} has no {name!r} in row {gaps[0] + 1} of its values. Fill it in, or drop it.")
            timing[(match["role"] or "time").lower()] = as_seconds(column)
        else:
            keep.append(position)
    if not timing or "time" in timing:
        times = timing.get("time")
    elif "start" in timing and len(timing) > 1:
        times = (timing["start"] + timing["end"]) / 2 if "end" in timing else timing["start"] + timing["duration"] / 2
    else:
        raise ValueError(
            f"{what} gives only the frames' {' and '.join(timing)}. Give FrameTimesStart with FrameTimesEnd or "
            "FrameDuration, or mid-frame times in a column named time."
        )
    return frame.iloc[:, keep], times
