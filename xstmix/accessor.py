"""``.stmix`` on xarray objects. Each method forwards to the function that documents its options."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

import xstmix

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@xr.register_dataarray_accessor("stmix")
@xr.register_dataset_accessor("stmix")
class StmixAccessor:
    """On a scan: `fit`, `predict`, `segment` and `extract`. On a result: `save`, `report` and the plots."""

    def __init__(self, obj: xr.DataArray | xr.Dataset) -> None:
        self._obj: Any = obj

    def fit(self, K: Any, **options: Any) -> xr.Dataset:
        """Cluster the voxels by their time curves. See `xstmix.fit`."""
        return xstmix.fit(self._obj, K, **options)

    def predict(self, model: Any, **options: Any) -> xr.Dataset:
        """Label this scan with a fit, a saved fit or your own curves. See `xstmix.predict`."""
        return xstmix.predict(self._obj, model, **options)

    def segment(self, **options: Any) -> xr.Dataset:
        """Label this T1-weighted brain scan as CSF, grey matter and white matter. See `xstmix.segment`."""
        return xstmix.segment(self._obj, **options)

    def extract(self, labels: Any, **options: Any) -> "pd.DataFrame":
        """The mean curve of this scan in each cluster of `labels`. See `xstmix.extract`."""
        return xstmix.extract(self._obj, labels, **options)

    def save(self, path: str | os.PathLike[str], **options: Any) -> list[Path]:
        """Write this result to a folder of BIDS derivatives, or to one file. See `xstmix.save`."""
        return xstmix.save(self._obj, path, **options)

    def report(self, path: str | os.PathLike[str], **options: Any) -> Path:
        """Write one self-contained HTML page about this result. See `xstmix.report`."""
        return xstmix.report(self._obj, path, **options)

    def plot(self, background: Any = "auto", **options: Any) -> "Figure":
        """The label map beside its curves or tissue volumes. See `xstmix.plots.overview`."""
        return xstmix.plots.overview(self._obj, background, **options)

    def plot_labels(self, background: Any = "auto", **options: Any) -> "Figure":
        """The labels over the anatomy. See `xstmix.plots.labels`."""
        return xstmix.plots.labels(self._obj, background, **options)

    def plot_uncertainty(self, background: Any = "auto", **options: Any) -> "Figure":
        """The probability that each label is wrong. See `xstmix.plots.uncertainty`."""
        return xstmix.plots.uncertainty(self._obj, background, **options)

    def plot_curves(self, **options: Any) -> "Figure":
        """Each cluster's curve with its spread. See `xstmix.plots.curves`."""
        return xstmix.plots.curves(self._obj, **options)

    def plot_convergence(self, **options: Any) -> "Figure":
        """The objective at each iteration. See `xstmix.plots.convergence`."""
        return xstmix.plots.convergence(self._obj, **options)

    def plot_scores(self, **options: Any) -> "Figure":
        """The score of each K that was tried. See `xstmix.plots.scores`."""
        return xstmix.plots.scores(self._obj, **options)
