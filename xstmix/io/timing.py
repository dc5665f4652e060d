"""The time coordinate of an image file: from the caller, else its sidecar, else its header."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xstmix.errors import warn
from xstmix.inputs.times import as_seconds
from xstmix.io.names import stem_of
from xstmix.io.sidecars import Sidecar

Times: TypeAlias = ArrayLike | Literal["header"] | None

_OVERRIDE = "Correct the sidecar, or give the frame times yourself with times= (--times on the command line)."


@dataclass(frozen=True)
class Timing:
    """Frame times and durations in seconds, and where they came from. No times means the frame index."""

    source: str
    times: np.ndarray | None = None
    durations: np.ndarray | None = None

    def coords(self, n_frames: int) -> dict[str, xr.Variable]:
        if self.times is None:
            return {"time": xr.Variable("time", np.arange(n_frames), {"long_name": "frame"})}
        columns = {"time": self.times, "frame_duration": self.durations}
        return {name: xr.Variable("time", v, {"units": "s"}) for name, v in columns.items() if v is not None}


def find_timing(name: str, n_frames: int, header: Any, sidecar: Sidecar, times: Times) -> Timing:
    """The timing of the image `name`, whose nibabel header is `header`."""
    if times is not None and not (isinstance(times, str) and times == "header"):
        return given_timing(name, n_frames, times)
    from_header = _from_header(n_frames, header)
    if times is None and (timing := _from_sidecar(name, n_frames, sidecar, from_header)):
        return timing
    if from_header is None:
        warn(
            f"{name} has no frame times in a sidecar and no time step in its header, so the frame index stands for "
            "time. That is right for evenly spaced frames; otherwise add a BIDS sidecar or pass times= to xstmix.open."
        )
        return Timing("frame index")
    if times is None and stem_of(name).endswith("_pet"):
        warn(
            f"{name} has no sidecar with FrameTimesStart, so its header's even time step is used, though PET frames "
            "are rarely even. Add the sidecar, or pass times= to xstmix.open."
        )
    return from_header


def given_timing(name: str, n_frames: int, times: Any) -> Timing:
    """The caller's own frame times."""
    if np.shape(times) != (n_frames,):
        found = repr(times) if np.ndim(times) == 0 else f"shape {np.shape(times)}"
        raise ValueError(f"times= must hold one time for each of the {n_frames} frames of {name}, found {found}.")
    return Timing("given by the caller", as_seconds(xr.DataArray(times, name="times")))


def _from_header(n_frames: int, header: Any) -> Timing | None:
    zooms = header.get_zooms()
    step = float(str(zooms[3])) if len(zooms) > 3 else 0.0  # through text, so that float32 2.2 stays 2.2
    start, unit = 0.0, "msec" if type(header).__name__ == "MGHHeader" else "unknown"
    if hasattr(header, "get_xyzt_units"):
        start = float(np.nan_to_num(header["toffset"]))
        unit = {0: "unknown", 8: "sec", 16: "msec", 24: "usec"}.get(int(header["xyzt_units"]) & 56, "other")
    # A step of 1 with no unit is what every new header holds.
    if not 0 < step < np.inf or unit == "other" or (unit, step) == ("unknown", 1):
        return None
    per_second = {"msec": 1e3, "usec": 1e6}.get(unit, 1.0)
    source = "header, taken as seconds" if unit == "unknown" else "header"
    return Timing(source, start / per_second + step / per_second * np.arange(n_frames))


def _from_sidecar(name: str, n_frames: int, sidecar: Sidecar, header: Timing | None) -> Timing | None:
    def source(key: str) -> str:
        return f"{key} in {Path(sidecar.files[key]).name}"

    if "FrameTimesStart" in sidecar.fields:
        starts, durations = _pet_frames(name, n_frames, sidecar)
        return Timing(f"mid-frame times from {source('FrameTimesStart')}", starts + durations / 2, durations)
    if "VolumeTiming" in sidecar.fields:
        onsets = _numbers(sidecar, "VolumeTiming")
        _refuse(name, _length_faults(sidecar, n_frames, VolumeTiming=onsets))
        return Timing(source("VolumeTiming"), onsets)
    if "RepetitionTime" in sidecar.fields:
        steps = _numbers(sidecar, "RepetitionTime")
        if steps.size != 1 or steps[0] < 0:
            file = sidecar.files["RepetitionTime"]
            _refuse(name, [f"RepetitionTime in {file} must be one positive number, found {steps.tolist()}"])
        times = steps[0] * np.arange(n_frames)
        if steps[0] > 0:
            if header and header.times is not None and not 0.01 < times[1] / np.diff(header.times)[0] < 100:
                warn(
                    f"{source('RepetitionTime')} is {times[1]:g} s, but the header of {name} says "
                    f"{np.diff(header.times)[0]:g} s. The sidecar is used; pass times='header' if it is the wrong one."
                )
            return Timing(source("RepetitionTime"), times)
    return None


def _pet_frames(name: str, n_frames: int, sidecar: Sidecar) -> tuple[np.ndarray, np.ndarray]:
    if "FrameDuration" not in sidecar.fields:
        _refuse(name, [f"{sidecar.files['FrameTimesStart']} has FrameTimesStart but no FrameDuration"])
    starts, durations = _numbers(sidecar, "FrameTimesStart"), _numbers(sidecar, "FrameDuration")
    faults = _length_faults(sidecar, n_frames, FrameTimesStart=starts, FrameDuration=durations)
    where = f"FrameDuration in {sidecar.files['FrameDuration']}"
    if (durations <= 0).any():
        faults.append(f"{where} must be positive, found {durations.min():g}")
    elif starts.size == durations.size > 1:
        order = np.argsort(starts)
        begin, length, gap = starts[order][:-1], durations[order][:-1], np.diff(starts[order])
        # Scanners round both fields, often to whole seconds.
        if (late := np.flatnonzero(length - gap > np.maximum(1, 0.1 * gap))).size:
            n = late[0]
            fault = "holds end times, not durations" if (durations > starts).all() else "makes frames overlap"
            faults.append(
                f"{where} {fault}: the frame at {begin[n]:g} s would last {length[n]:g} s, "
                f"but the next starts at {begin[n] + gap[n]:g} s"
            )
    _refuse(name, faults)
    return starts, durations


def _numbers(sidecar: Sidecar, key: str) -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(sidecar.fields[key], float))
        if values.ndim == 1 and np.isfinite(values).all():
            return values
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"{key} in {sidecar.files[key]} must hold numbers in seconds, found {sidecar.fields[key]!r:.80}. {_OVERRIDE}"
    )


def _length_faults(sidecar: Sidecar, n_frames: int, **fields: np.ndarray) -> list[str]:
    return [
        f"{key} in {sidecar.files[key]} has {values.size} entries, but the image has {n_frames} frames"
        for key, values in fields.items()
        if values.size != n_frames
    ]


def _refuse(name: str, faults: list[str]) -> None:
    if faults:
        raise ValueError(f"The frame times of {name} are wrong: {'; '.join(faults)}. {_OVERRIDE}")
