"""A grid of planes from the images of one result, read together and drawn to scale."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import dask
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from xstmix.inputs.arrays import BackgroundLike
from xstmix.inputs.geometry import geometry_of
from xstmix.inputs.results import each_image, map_layout
from xstmix.plots.anatomy import find_anatomy
from xstmix.plots.canvas import literal
from xstmix.plots.views import View, find_views

MOST_IMAGES = 6
_WIDEST = 6.0  # a strip that is longer for its height is stretched, or nothing in it could be seen
_PANEL_INCHES = 3.6
_PAGE_INCHES = 10.0


@dataclass(frozen=True)
class Panel:
    view: View
    title: str
    values: xr.DataArray
    anatomy: xr.DataArray | None
    proportion: float


@dataclass(frozen=True)
class Sheet:
    """Rows of panels: the three views of each volume, or the slices of several images side by side."""

    rows: list[list[Panel]]
    omitted: int

    @classmethod
    def of(
        cls, result: xr.Dataset, values: xr.DataArray, background: BackgroundLike, cut: Mapping[str, int] | None
    ) -> Self:
        """The planes of `values`, a map on the grid of the result's labels, for its first few images."""
        layout, anatomy = map_layout(result), find_anatomy(result, background)
        planned = []
        for name, index in itertools.islice(each_image(result), MOST_IMAGES):
            under = None if anatomy is None else anatomy.isel(index, missing_dims="ignore")
            for view in find_views(result["labels"].isel(index), layout, cut):
                place = [f"{dim} = {n}" for dim, n in view.at.items() if layout.sizes[dim] > 1]
                planes = [None if image is None else view.take(image) for image in (values.isel(index), under)]
                planned.append((view, ", ".join(filter(None, [name, *place])), planes))
        computed = dask.compute(*(planes for _, _, planes in planned))
        panels = [
            Panel(view, title, plane, under, view.proportion(layout.sizes))
            for (view, title, _), (plane, under) in zip(planned, computed, strict=True)
        ]
        solid = min(layout.shape[1:]) > 1
        columns = 1 if panels[0].proportion > 3 and not solid else 2 if len(panels) == 4 else 3
        rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
        return cls(rows, max(0, layout.shape[0] - MOST_IMAGES))

    @property
    def widths(self) -> list[float]:
        """Of the columns, for a common scale."""
        if len(self.rows[0]) == 1:
            return [1.0]
        return [_extent(panel)[0] for panel in self.rows[0]]

    @property
    def size(self) -> tuple[float, float]:
        """Width and height in inches."""
        first = self.rows[0]
        proportion = sum(_extent(panel)[0] for panel in first) / max(_extent(panel)[1] for panel in first)
        height = min(_PANEL_INCHES if len(self.rows) == 1 else 0.7 * _PANEL_INCHES, _PAGE_INCHES / proportion)
        return max(height * proportion, 1.5) + 0.3, (height + 0.5) * len(self.rows)

    def draw(self, figure: Any, paint: Callable[[Axes, np.ndarray, bool], Any]) -> tuple[list[Axes], Any]:
        """Draw the anatomy and call `paint(ax, plane, over_anatomy)` for each panel. Returns its last answer too."""
        grid = figure.add_gridspec(len(self.rows), len(self.widths), width_ratios=self.widths)
        axes, painted = [], None
        for r, row in enumerate(self.rows):
            limits = _grey_limits([panel.anatomy.values for panel in row if panel.anatomy is not None])
            for c, panel in enumerate(row):
                ax = figure.add_subplot(grid[r, c], facecolor="black")
                if panel.anatomy is not None:
                    ax.imshow(panel.anatomy.values, cmap="gray", clim=limits, origin="lower", interpolation="nearest")
                painted = paint(ax, panel.values.values, panel.anatomy is not None)
                _frame(ax, panel)
                axes.append(ax)
        if self.omitted:
            figure.supxlabel(f"{self.omitted} more images are not shown; pick them with .sel or .isel", size="small")
        return axes, painted


def _extent(panel: Panel) -> tuple[float, float]:
    """Width and height as drawn, in the units of the coordinates."""
    width = panel.values.shape[1] * panel.view.across.step
    proportion = min(max(panel.proportion, 1 / _WIDEST), _WIDEST) if _is_stretched(panel) else panel.proportion
    return width, width / proportion


def _is_stretched(panel: Panel) -> bool:
    return math.isinf(panel.proportion) or not (panel.view.across.sides or 1 / _WIDEST <= panel.proportion <= _WIDEST)


def _grey_limits(planes: list[np.ndarray]) -> tuple[float, float] | None:
    values = np.concatenate([plane[np.isfinite(plane) & (plane != 0)] for plane in planes] or [np.empty(0)])
    if values.size == 0:
        return None
    low, high = np.percentile(values, [0.5, 99.5])
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def _frame(ax: Axes, panel: Panel) -> None:
    view, (rows, columns), (width, height) = panel.view, panel.values.shape, _extent(panel)
    ax.set_aspect((height / rows) / (width / columns))
    ax.set_title(literal(panel.title), fontsize="small")
    placed = geometry_of(panel.values) is not None
    for axis, direction in ((ax.xaxis, view.across), (ax.yaxis, view.up)):
        if direction is None or placed or direction.dim not in panel.values.coords:
            axis.set_ticks([])
        else:
            _coordinate_ticks(axis, panel.values[direction.dim])
    marks = [(0.02, 0.5, view.across.sides[:1]), (0.98, 0.5, view.across.sides[1:])]
    for x, y, letter in [*marks, (0.5, 0.98, view.up.sides[1:] if view.up else "")]:
        if letter:
            align = {"ha": ("left", "center", "right")[round(2 * x)], "va": "top" if y > 0.5 else "center"}
            box = {"facecolor": "black", "alpha": 0.5, "pad": 1, "linewidth": 0}
            ax.text(x, y, letter, transform=ax.transAxes, color="white", size="small", bbox=box, **align)  # type: ignore[arg-type]


def _coordinate_ticks(axis: Any, coord: xr.DataArray) -> None:
    """Ticks at round values of a coordinate that need not be evenly spaced, or else at a few of its own."""
    values, voxels = coord.values, np.arange(coord.size)
    if values.dtype.kind in "iuf" and coord.size > 1 and (values[1:] > values[:-1]).all():
        marks = np.asarray(MaxNLocator(5, integer=values.dtype.kind != "f").tick_values(values[0], values[-1]))
        marks = marks[(values[0] <= marks) & (marks <= values[-1])]
        axis.set_ticks(np.interp(marks, values, voxels), [f"{mark:g}" for mark in marks])
    else:
        voxels = voxels[:: -(-coord.size // 5)]
        axis.set_ticks(voxels, [f"{v:.4g}" if values.dtype.kind == "f" else literal(v) for v in values[voxels]])
    units = coord.attrs.get("units")
    axis.set_label_text(literal(f"{coord.name} ({units})" if units else coord.name), size="small")
    axis.set_tick_params(labelsize="small")
