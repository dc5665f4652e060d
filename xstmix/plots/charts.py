"""Curves, tissue volumes, convergence and the choice of K."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from xstmix.inputs.results import ResultLike, as_result, cluster_names
from xstmix.inputs.times import as_seconds
from xstmix.palette import colours_of
from xstmix.plots.canvas import literal, new_figure, root_of

LONGEST_LEGEND = 24
_INK = "#33415c"


def curves(result: ResultLike, *, spread: bool = True, centre: bool = False, ax: Axes | None = None) -> Figure:
    """Each cluster's curve, in the colour of its label.

    Parameters
    ----------
    result
        A result of `fit` or `predict`, or the path of one.
    spread
        Whether to shade one standard deviation of the cluster's voxels about its curve.
    centre
        Whether to take each curve's mean away, which shows small changes on large levels, as in fMRI.
    ax
        Where to draw. By default a new figure.
    """
    result = _with(result, "curves", "Only fit and predict give curves; for a segmentation use plots.volumes.")
    (dim,) = (dim for dim in result["curves"].dims if dim != "cluster")
    times, unit = _time_axis(result[dim])
    order = np.argsort(times, kind="stable")
    values = result["curves"].transpose("cluster", dim).values[:, order]
    widths = result["spread"].transpose("cluster", dim).values[:, order] if spread and "spread" in result else None
    if centre:
        values = values - result["curves"].mean([dim]).values[:, None]
    ax = _axes(ax, unit, _value_label(result, centre))
    counts = result["voxels"].values if "voxels" in result else np.ones(len(values))
    for k, (colour, name) in enumerate(zip(colours_of(result), short_names(result), strict=True)):
        if counts[k] == 0:
            ax.plot([], [], color=colour, linestyle=":", label=f"{name} (empty)")
            continue
        ax.plot(times[order], values[k], color=colour, linewidth=1.8, label=name)
        if widths is not None:
            ax.fill_between(times[order], values[k] - widths[k], values[k] + widths[k], color=colour, alpha=0.16, lw=0)
    ax.margins(x=0.01)
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    if len(values) <= LONGEST_LEGEND:
        ax.legend(title="cluster", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=-(-len(values) // 12))
    return root_of(ax)


def volumes(result: ResultLike, *, ax: Axes | None = None) -> Figure:
    """The volume of each tissue of a segmentation; for a cohort, the mean with a dot for each scan."""
    result = _with(result, "volume", "Only segment gives tissue volumes.")
    each = result["volume"].transpose("cluster", ...).values.reshape(result.sizes["cluster"], -1)
    ax = _axes(ax, "", "volume (mL)")
    bars = ax.bar(short_names(result), each.mean(axis=1), color=colours_of(result), edgecolor=_INK, linewidth=0.5)
    if each.shape[1] > 1:
        ax.plot(each, "o", color=_INK, markersize=3)
    else:
        ax.bar_label(bars, fmt="{:.4g}")
    return root_of(ax)


def convergence(result: ResultLike, *, ax: Axes | None = None) -> Figure:
    """The objective at each iteration of a fit. With a spatial prior it need not rise at every step."""
    result = _with(result, "objective", "Only fit records one.")
    objective = result["objective"].values
    ax = _axes(ax, "iteration", "objective")
    ax.plot(np.arange(1, objective.size + 1), objective, "o-", color=_INK, markersize=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_title("converged" if result.attrs.get("converged", True) else "not converged", fontsize="medium")
    return root_of(ax)


def scores(result: ResultLike, *, ax: Axes | None = None) -> Figure:
    """The score of each K that was tried, with the chosen one ringed."""
    result = _with(result, "score", "Fit with K='auto' or a range of K to get scores.")
    score, chosen = result["score"].sortby("K"), result.sizes["cluster"]
    ax = _axes(ax, "K", "score (higher is better)")
    ax.plot(score["K"].values, score.values, "o-", color=_INK, markersize=4)
    best = score.where(score["K"] == chosen, drop=True)
    ax.plot(best["K"].values, best.values, "o", markersize=12, markerfacecolor="none", markeredgecolor="#d55e00")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    # The scores near the best decide, and differ far less than those of a K that is much too small.
    if (gaps := -score.values[score.values < 0]).size and gaps.max() > 30 * gaps.min():
        nearest = 10 ** np.ceil(np.log10(max(gaps.min(), gaps.max() / 1e4)))
        ax.set_yscale("symlog", linthresh=nearest)
        ax.set_ylim(top=0.3 * nearest)
    ax.set_title(f"K = {chosen}", fontsize="medium")
    return root_of(ax)


def short_names(result: xr.Dataset) -> list[str]:
    return [literal(name.removeprefix("cluster_")) for name in cluster_names(result)]


def _with(result: ResultLike, variable: str, advice: str) -> xr.Dataset:
    result = as_result(result)
    if variable not in result:
        raise ValueError(f"This result has no {variable!r}. {advice}")
    return result


def _axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = ax or new_figure(6.4, 4).add_subplot()
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _time_axis(coord: xr.DataArray) -> tuple[np.ndarray, str]:
    name = coord.attrs.get("long_name", coord.name)
    if coord.dtype.kind in "iufM":
        return coord.values, f"{name} ({coord.attrs['units']})" if "units" in coord.attrs else str(name)
    return as_seconds(coord), f"{name} (s)"


def _value_label(result: xr.Dataset, centre: bool) -> str:
    name, units = "signal less its mean" if centre else "signal", result["curves"].attrs.get("units")
    return f"{name} ({units})" if units else name
