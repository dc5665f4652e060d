"""Tables that describe a result, for files, plots and reports."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xstmix.inputs.geometry import MILLIMETRES, geometry_of
from xstmix.inputs.results import cluster_names, map_layout
from xstmix.inputs.times import as_seconds, seconds_per
from xstmix.palette import colours_of


def label_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each label: ``index``, ``name``, ``color``, ``voxels``, and ``volume_ml`` if the voxel size is known.

    Counts are over all of the result's images. A tissue's volume is the model's own estimate.
    """
    numbers = result["cluster"].values
    voxels = count_labels(result["labels"].data, int(numbers.max()))[numbers]
    table = pd.DataFrame({"index": numbers, "name": cluster_names(result), "color": colours_of(result)})
    table["voxels"] = voxels
    if "volume" in result:
        table["volume_ml"] = result["volume"].sum([d for d in result["volume"].dims if d != "cluster"]).values
    elif size := _voxel_millilitres(result):
        table["volume_ml"] = voxels * size
    return table.round({"volume_ml": 6})


def curve_table(result: xr.Dataset) -> pd.DataFrame:
    """``time``, then a column for each cluster's curve. `xstmix.predict` takes such a table as its model."""
    curves = result["curves"].transpose(..., "cluster")
    table = pd.DataFrame(curves.values, columns=cluster_names(result))
    table.insert(0, "time", table_times(curves[curves.dims[0]]), allow_duplicates=True)
    return table


def agreement(labels: xr.DataArray, truth: xr.DataArray) -> float:
    """The share of the voxels with `truth` above 0 that are labelled right, under the best pairing of numbers."""
    from scipy.optimize import linear_sum_assignment

    known = truth.values > 0
    table = pd.crosstab(truth.values[known], labels.transpose(*truth.dims).values[known])
    pairs = table.drop(columns=0, errors="ignore").to_numpy()
    return float(pairs[linear_sum_assignment(pairs, maximize=True)].sum() / known.sum())


def table_times(coord: xr.DataArray) -> np.ndarray:
    """Seconds where the coordinate is a duration in a known unit, else its values as they are."""
    in_seconds = coord.dtype.kind == "m" or (coord.dtype.kind in "iuf" and seconds_per(coord.attrs.get("units")))
    return as_seconds(coord) if in_seconds else coord.values


def count_labels(labels: Any, highest: int) -> np.ndarray:
    """How many voxels of a NumPy or Dask array hold each of 0 to `highest`."""
    if isinstance(labels, np.ndarray):
        return _counts(labels, highest).ravel()
    chunks = (*[1] * labels.ndim, highest + 1)
    counts = labels.map_blocks(
        _counts, highest, chunks=chunks, new_axis=labels.ndim, meta=np.empty((0,) * len(chunks), int)
    )
    return counts.sum(tuple(range(labels.ndim))).compute()


def _counts(block: np.ndarray, highest: int) -> np.ndarray:
    whole = np.nan_to_num(block).astype(int) if block.dtype.kind == "f" else block
    return np.bincount(whole.ravel("K"), minlength=highest + 1)[(*[None] * block.ndim, slice(highest + 1))]


def _voxel_millilitres(result: xr.Dataset) -> float | None:
    if geometry := geometry_of(result["labels"]):
        unit = MILLIMETRES.get(geometry.header.get("affine_units", "mm"), 1.0)
        return abs(float(np.linalg.det(geometry.matrix()[:3, :3]))) * unit**3 / 1000
    layout = map_layout(result)
    lengths = [
        dim for dim in layout.space if layout.sizes[dim] > 1 and result[dim].attrs.get("units") in ("mm", *MILLIMETRES)
    ]
    return math.prod(layout.spacing) / 1000 if len(lengths) == 3 else None
