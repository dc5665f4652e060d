"""Labels and their uncertainty over the anatomy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from xstmix.inputs.arrays import BackgroundLike
from xstmix.inputs.results import ResultLike, as_result
from xstmix.palette import colours_of
from xstmix.plots import charts
from xstmix.plots.canvas import new_figure, root_of
from xstmix.plots.sheet import Sheet

_ALPHA = 0.6


def labels(
    result: ResultLike,
    background: BackgroundLike = "auto",
    *,
    cut: Mapping[str, int] | None = None,
    alpha: float = _ALPHA,
    figure: Figure | SubFigure | None = None,
) -> Figure:
    """The labels over the anatomy, to scale: three views of a volume, with the subject's left on the left.

    Parameters
    ----------
    result
        A result of `fit`, `predict` or `segment`, or the path of one. Of a cohort, the first six images are shown.
    background
        The anatomy: a scan, of which the mean over time is shown, or an image on any grid that has an affine.
        ``"auto"`` is the file that the result came from, if it is local and under 2 GiB. None shows the labels alone.
    cut
        The index of the plane along some dimensions, such as ``{"z": 40}``. By default, the planes that show the most
        of every cluster.
    alpha
        The opacity of the labels over the anatomy.
    figure
        Where to draw. By default a new figure.
    """
    result = as_result(result)
    sheet = Sheet.of(result, result["labels"], background, cut)
    figure = figure or new_figure(sheet.size[0] + 1, sheet.size[1])
    axes = _draw_labels(figure, sheet, result, alpha)
    names = charts.short_names(result)
    if len(names) <= charts.LONGEST_LEGEND:
        handles = [Patch(color=colour) for colour in colours_of(result)]
        beside = axes[len(sheet.widths) - 1]
        columns = -(-len(names) // max(4, int(3.5 * sheet.size[1] / len(sheet.rows))))
        beside.legend(handles, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, ncols=columns)
    return root_of(figure)


def uncertainty(
    result: ResultLike,
    background: BackgroundLike = "auto",
    *,
    cut: Mapping[str, int] | None = None,
    figure: Figure | SubFigure | None = None,
) -> Figure:
    """The model's probability that each voxel's label is wrong, on the planes that `labels` shows, with its options."""
    result = as_result(result)
    doubt = (1 - result["posterior"].max("cluster", skipna=False)).where(result["labels"] > 0)
    sheet = Sheet.of(result, doubt.assign_attrs(result["labels"].attrs), background, cut)
    figure = figure or new_figure(sheet.size[0] + 1, sheet.size[1])

    def paint(ax: Axes, plane: np.ndarray, over_anatomy: bool) -> Any:
        ax.imshow(
            plane,
            cmap="inferno",
            clim=(0, 0.5),
            alpha=np.clip(0.55 + 4 * np.nan_to_num(plane), 0, 1) if over_anatomy else None,
            origin="lower",
            interpolation="nearest",
        )
        if not over_anatomy:
            ax.set_facecolor("0.8")
        return ax.images[-1]

    axes, image = sheet.draw(figure, paint)
    bar = axes[len(sheet.widths) - 1].inset_axes((1.03, 0, 0.04 if sheet.size[0] < 7 or axes[1:] else 0.012, 1))
    figure.colorbar(image, cax=bar, extend="max", label="P(wrong label)")
    return root_of(figure)


def overview(
    result: ResultLike,
    background: BackgroundLike = "auto",
    *,
    cut: Mapping[str, int] | None = None,
    alpha: float = _ALPHA,
    spread: bool = True,
    centre: bool = False,
) -> Figure:
    """The map of `labels` with the chart of `curves`, or for a segmentation of `volumes`, and their options."""
    result = as_result(result)
    sheet = Sheet.of(result, result["labels"], background, cut)
    (width, height), dynamic = sheet.size, "curves" in result
    chart = 6.0 if dynamic else 2.6
    if width + chart <= 13:
        figure = new_figure(width + chart, max(height, 3.2))
        grid = figure.add_gridspec(1, 2, width_ratios=[width, chart])
    else:
        figure = new_figure(width, height + 3.2)
        grid = figure.add_gridspec(2, 1, height_ratios=[height, 3.2])
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    _draw_labels(left, sheet, result, alpha)
    if dynamic:
        return charts.curves(result, spread=spread, centre=centre, ax=right.add_subplot())
    return charts.volumes(result, ax=right.add_subplot())


def _draw_labels(figure: Figure | SubFigure, sheet: Sheet, result: xr.Dataset, alpha: float) -> list[Axes]:
    numbers = result["cluster"].values
    table = np.zeros((numbers.max() + 2, 4))  # the last row is for labels of clusters that were selected away
    table[numbers] = to_rgba_array(colours_of(result))

    def paint(ax: Axes, plane: np.ndarray, over_anatomy: bool) -> None:
        colours = table[np.minimum(np.nan_to_num(plane).astype(int), len(table) - 1)]
        colours[..., 3] *= alpha if over_anatomy else 1
        ax.imshow(colours, origin="lower", interpolation="nearest")

    return sheet.draw(figure, paint)[0]
