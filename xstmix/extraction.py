"""`extract`: the mean curve of any scan within each label of a map."""

import os
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from xstmix.blocks.split import as_blocks, slabs
from xstmix.inputs.arrays import ImageLike, as_dataarray
from xstmix.inputs.dimensions import time_candidates
from xstmix.inputs.layout import Layout, find_layout
from xstmix.inputs.masks import MaskLike, align_map
from xstmix.inputs.results import ResultLike, as_result, cluster_names, is_result
from xstmix.io.opening import open as open_file
from xstmix.summaries import table_times

_BLOCK_SAMPLES = 2**23
_TILE_SAMPLES = 2**17


def extract(
    data: ImageLike,
    labels: ResultLike | MaskLike,
    *,
    var: str | None = None,
    time: str | None = None,
    space: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """The mean of `data` over each cluster's voxels, frame by frame. This reads `data` once.

    Parameters
    ----------
    data
        Any scan on the grid of `labels`, with any frame times, or a static image. NaN and ±inf are left out.
    labels
        A result of `fit`, `predict` or `segment`, or a map of whole numbers, in memory or in a file. 0 is outside.
        One map serves every image of a cohort; a cohort's maps are paired with its scans by name.
    var, time, space
        As in `xstmix.fit`.

    Returns
    -------
    DataFrame
        A column for each cluster, and a row for each frame, indexed by ``time``: seconds if the unit is known. The
        dimensions of a cohort are outer levels of the index. A cluster with no sample in a frame has NaN there.
    """
    scan = as_dataarray(data, var)
    layout = find_layout(scan, time=time, space=space, dynamic=bool(time or time_candidates(scan)))
    if isinstance(labels, str | os.PathLike):
        labels = open_file(labels)
    result = as_result(labels) if isinstance(labels, xr.Dataset) and is_result(labels) else None
    regions = layout.to_canonical(align_map(labels if result is None else result["labels"], scan, layout, "the labels"))
    if result is None:
        numbers = _label_numbers(regions)
        names = [f"cluster_{number}" for number in numbers]
    else:
        numbers, names = result["cluster"].values, cluster_names(result)
    values = layout.to_canonical(scan)
    sums, counts = _totals(values if layout.time else values[..., None], regions, numbers)
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    return pd.DataFrame(means.reshape(-1, len(names)), _rows(scan, layout), names)


def _label_numbers(regions: Any) -> np.ndarray:
    found = pd.unique(np.asarray(regions).ravel("K"))
    found = np.sort(found[(found != 0) & (found == found)])
    if found.size == 0 or not np.isfinite(found).all() or (found % 1).any():
        raise ValueError(
            f"The labels must be whole numbers with 0 for outside, found {found[:5].tolist() or 'only 0'}. "
            "Pass a result or its dseg file; resample labels by nearest neighbour only."
        )
    return found.astype(np.int64)


def _totals(values: Any, regions: Any, numbers: np.ndarray) -> np.ndarray:
    """Sums and counts, (2, B, T, K), of (B, n0, n1, n2, T) values in their own chunks."""
    if not isinstance(values, da.Array):
        frames = values.shape[-1]
        values = as_blocks(values, (*slabs(values.shape[:-1], max(1, _BLOCK_SAMPLES // frames)), (frames,)))
    regions = as_blocks(np.broadcast_to(regions, values.shape[:-1]), values.chunks[:-1])
    totals = da.blockwise(
        _block_totals,
        "sbzyxtk",
        values,
        "bzyxt",
        regions,
        "bzyx",
        new_axes={"s": 2, "k": len(numbers)},
        adjust_chunks=dict.fromkeys("zyx", 1),
        meta=np.empty((0,) * 7),
        numbers=numbers,
    )
    return totals.sum((2, 3, 4)).compute()


def _block_totals(values: np.ndarray, regions: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    frames, lookup = values.shape[-1], pd.Index(numbers)
    totals = np.zeros((2, len(values), frames, len(numbers)))
    step = max(1024, _TILE_SAMPLES // frames)
    for (sums, counts), image, labels in zip(totals.swapaxes(0, 1), values, regions, strict=True):
        curves, codes = image.reshape(-1, frames), lookup.get_indexer(pd.Index(labels.ravel() + 0))
        for start in range(0, len(codes), step):
            tile = codes[start : start + step]
            kept = np.flatnonzero(tile >= 0)
            if kept.size == 0:
                continue
            starts = np.append(0, np.cumsum(tile >= 0))
            members = sparse.csc_array((np.ones(kept.size), tile[kept], starts), (len(numbers), len(tile)))
            samples = np.ascontiguousarray(curves[start : start + step], np.float64)
            if np.isfinite(part := members @ samples).all():
                counts += np.bincount(tile[kept], minlength=len(numbers))
            else:
                seen = np.isfinite(samples)
                part = members @ np.where(seen, samples, 0)
                counts += (members @ seen).T
            sums += part.T
    return totals[:, :, None, None, None]


def _rows(scan: xr.DataArray, layout: Layout) -> pd.Index:
    levels = [pd.Index(scan[dim].values, name=dim) for dim in layout.images]
    if layout.time:
        name = "channel" if layout.time == "channel" else "time"
        levels.append(pd.Index(table_times(scan[layout.time]), name=name))
    return pd.MultiIndex.from_product(levels) if len(levels) > 1 else levels[0] if levels else pd.RangeIndex(1)
