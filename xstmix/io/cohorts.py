"""Stack scans on one grid along ``subject``."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from xstmix.errors import warn
from xstmix.inputs.dimensions import describe_sizes, time_candidates
from xstmix.inputs.grids import check_same_grid
from xstmix.io.names import distinct_stems, subject_names

_ADVICE = "Resample the scans to one grid, or fit some of them and label the others with predict."


def stack(scans: Sequence[xr.DataArray]) -> xr.DataArray:
    """Join `scans` lazily. Where their frame times differ, each is missing at the times that only others have."""
    sources = [scan.encoding.get("source") for scan in scans]
    names = [source or f"scan-{n + 1}" for n, source in enumerate(sources)]
    stems = distinct_stems(names)
    first = scans[0]
    time = next(iter(time_candidates(first)), None)
    space = [str(dim) for dim in first.dims if dim != time]
    for scan, name in zip(scans, names, strict=True):
        if set(scan.dims) != set(first.dims) or "subject" in scan.dims:
            raise ValueError(
                f"Cannot stack {name}, with {describe_sizes(scan)}, on {names[0]}, with {describe_sizes(first)}. "
                "Each file must hold one scan, with the same dimensions."
            )
        check_same_grid(scan, first, space, (name, names[0]), _ADVICE)
        _check_units(scan, first, (name, names[0]), "values")
        if time:
            _check_units(scan[time], first[time], (name, names[0]), "frame times")
    if time:
        scans = _on_common_times(scans, time)
    variables = [scan.variable.transpose(*first.dims) for scan in scans]
    coords = {name: coord.variable for name, coord in scans[0].coords.items()} | {
        "subject": xr.Variable("subject", np.array(subject_names(stems), object)),
        "scan": xr.Variable("subject", np.array(stems, object)),
    }
    stacked = xr.DataArray(xr.Variable.concat(variables, "subject"), coords, name=first.name, attrs=first.attrs)
    if len({scan.attrs.get("time_source") for scan in scans}) > 1:
        stacked.attrs["time_source"] = f"{first.attrs.get('time_source')}; each other scan has its own"
    stacked.encoding = {"source": tuple(filter(None, sources))}
    return stacked


def _check_units(a: xr.DataArray, b: xr.DataArray, names: tuple[str, str], what: str) -> None:
    units = [array.attrs.get("units") for array in (a, b)]
    if str(units[0]).lower() != str(units[1]).lower() and (what != "values" or all(units)):
        raise ValueError(
            f"The {what} of {names[0]} are in {units[0] or 'no known unit'}, but those of {names[1]} are in "
            f"{units[1] or 'no known unit'}. Bring them to the same unit, so that they can share curves."
        )


def _on_common_times(scans: Sequence[xr.DataArray], time: str) -> Sequence[xr.DataArray]:
    times = [scan[time].values for scan in scans]
    if times[0].dtype.kind == "f":
        times = [values.round(3 if np.ptp(times[0]) > 1 else 9) for values in times]  # headers round differently
    if all(np.array_equal(values, times[0]) for values in times):
        return scans
    union = np.unique(np.concatenate(times))
    if union.size > 2 * max(map(len, times)):
        warn(
            f"The scans have {union.size} different frame times between them, so the stack is mostly missing samples "
            "and slow to fit. If the times differ only slightly, give all scans the same with times=."
        )
    spread = []
    for scan, values in zip(scans, times, strict=True):
        bare = scan.drop_vars([name for name, coord in scan.coords.items() if time in coord.dims])
        bare = bare.assign_coords({time: (time, values, scan[time].attrs)})
        wide = bare.astype(np.result_type(scan.dtype, np.float32)).reindex({time: union})
        spread.append(wide.chunk({time: -1}) if scan.chunks and len(scan.chunksizes[time]) == 1 else wide)
    return spread
