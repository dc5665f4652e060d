"""`xstmix.predict`: label a scan with a fitted model, or with the user's curves."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xstmix.em.census import take_census
from xstmix.em.labelling import label
from xstmix.em.state import State
from xstmix.fitting import run
from xstmix.inputs.arrays import ImageLike
from xstmix.inputs.masks import MaskLike
from xstmix.inputs.results import as_result
from xstmix.inputs.tables import TableLike, as_frame_table
from xstmix.maths.model import CONFOUND, DRIFT, LEVEL
from xstmix.options import finite_table, make_spec
from xstmix.result import model_of, with_maps, without_maps
from xstmix.scan import Place, Scan

_TABLES = (".tsv", ".csv", ".txt")
_INHERITED = ("prior", "smoothness", "xi2_floor", "noise", "gain", "robust", "seed")


def predict(
    data: ImageLike,
    model: xr.Dataset | TableLike,
    *,
    mask: MaskLike | None = None,
    var: str | None = None,
    time: str | None = None,
    space: str | Sequence[str] | None = None,
    confounds: TableLike | None = None,
    nuisance: str | Sequence[str] | None = "model",
    gain: bool | None = None,
    progress: bool | None = None,
    memory: int | str | None = None,
    scratch: Place | None = None,
) -> xr.Dataset:
    """Label a scan, on any grid, by curves that stay as they are.

    On the frame times of a fit, the whole model applies, so a fit's own data get its labels again. On other times
    within its range, with new confounds or nuisances, or with your own curves, the noise and the strength of the
    prior are estimated from the scan.

    Parameters
    ----------
    data, mask, var, time, space, progress, memory, scratch
        As in `fit`.
    model
        The result of `fit` or the path of a saved one. Or a table (array, DataFrame, DataArray, TSV or CSV) with one
        column for each curve in the data's units, and either a row for each frame or times of its own.
    confounds
        This scan's confounds. Needed if the fit had any.
    nuisance, gain
        As in `fit`. They default to those of the model, and for a table to ``"auto"`` and False.

    Returns
    -------
    Dataset
        As from `fit`, with the clusters numbered as in `model`.
    """
    scan = Scan.of(data, mask, var, time, space)
    changes: dict[str, Any] = {} if isinstance(nuisance, str) and nuisance == "model" else {"nuisance": nuisance}
    changes |= {name: value for name, value in [("gain", gain), ("confounds", confounds)] if value is not None}
    is_path = isinstance(model, str | os.PathLike)
    if not isinstance(model, xr.Dataset) and (not is_path or str(model).lower().endswith(_TABLES)):
        table, names, times = as_frame_table(model, None, "The table of curves")
        curves = _curves_at(scan.times, times, finite_table(table, names, "The table of curves").T)
        result = _with_curves(scan, curves, changes, memory, scratch, progress)
        return result.assign_coords(name=("cluster", np.array(names, object)))

    fitted = as_result(model)  # type: ignore[arg-type]
    if fitted.attrs["kind"] != "fit":
        raise ValueError("predict takes the result of fit, but this is a segmentation. Call segment on the new scan.")
    stored = without_maps(fitted)
    known, clusters = model_of(stored, scan.coupling)
    if CONFOUND in known.directions.kinds and confounds is None:
        raise ValueError("The fit had confounds, and each scan has its own. Pass this scan's with confounds=.")
    times = _on_clock_of(stored, scan)
    same = times.shape == known.units.times.shape and np.allclose(times, known.units.times, rtol=1e-6, atol=1e-9)
    if same and not changes:
        with scan.passes(memory, scratch, progress) as passes:
            passes.reserve(known.K)
            census = take_census(passes, scan.mask is not None, 1, 1, 0, checksum=False)
            used = known.units.used & census.selection.used
            if not used.any():
                raise ValueError("This scan has data only in frames where the fit had none. Fit it by itself.")
            state = State.of(replace(known, units=replace(known.units, used=used)), np.ones(known.K))
            outcome = label(passes, state, census.selection, census.blank)
        return with_maps(stored, outcome, clusters, scan)

    options = {name: value for name, value in json.loads(stored.attrs["options"]).items() if name in _INHERITED}
    options["nuisance"] = [kind for kind in (LEVEL, DRIFT) if kind in known.directions.kinds]
    curves = _curves_at(times, known.units.times, known.curves * known.units.scale + known.units.centre)
    result = _with_curves(scan, curves, options | changes, memory, scratch, progress, clusters)
    return result.assign_coords({name: stored[name].sel(cluster=clusters) for name in stored.coords if name == "name"})


def _with_curves(
    scan: Scan,
    curves: np.ndarray,
    options: dict[str, Any],
    memory: int | str | None,
    scratch: Place | None,
    progress: bool | None,
    clusters: np.ndarray | None = None,
) -> xr.Dataset:
    spec = replace(make_spec(scan.times, scan.coupling, len(curves), **options), curves=curves)
    return run(scan, spec, memory, scratch, progress, clusters=clusters)


def _on_clock_of(model: xr.Dataset, scan: Scan) -> np.ndarray:
    """The scan's times in the model's seconds. Dates count from the scan's own start, unless the fit spans them."""
    old, new = model[model.attrs["time_dim"]].values, scan.data[scan.layout.time].values
    if old.dtype.kind == new.dtype.kind == "M" and old.min() <= new.min() and new.max() <= old.max():
        return scan.times + (new.min() - old.min()) / np.timedelta64(1, "s")
    return scan.times


def _curves_at(wanted: np.ndarray, times: np.ndarray | None, curves: np.ndarray) -> np.ndarray:
    """Curves (K, frames) at the `wanted` times, which may pass either end by half a frame."""
    from scipy.interpolate import PchipInterpolator

    if times is None:
        if curves.shape[1] != len(wanted):
            raise ValueError(
                f"The table of curves has {curves.shape[1]} rows, but the data have {len(wanted)} frames. "
                "Give one row for each frame, or add a column named time."
            )
        return curves
    times, first = np.unique(times, return_index=True)
    margin = np.diff(times)[[0, -1]] / 2 if len(times) > 1 else np.zeros(2)
    if wanted.min() < times[0] - margin[0] or wanted.max() > times[-1] + margin[1]:
        raise ValueError(
            f"The scan's frames run from {wanted.min():g} to {wanted.max():g} s, outside the range of the curves, "
            f"{times[0]:g} to {times[-1]:g} s. Select the frames within that range, or check the units of time."
        )
    if len(times) == 1:
        return np.repeat(curves[:, :1], len(wanted), axis=1)
    return PchipInterpolator(times, curves[:, first], axis=1)(np.clip(wanted, times[0], times[-1]))
