"""`xstmix.report`: one HTML file that needs no other file, no script and no network."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import resources
from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import xstmix
from xstmix import plots
from xstmix.inputs.arrays import BackgroundLike
from xstmix.inputs.results import ResultLike, as_result, each_image, map_layout, sources_of, with_labels_read
from xstmix.io.derivatives import default_stem
from xstmix.io.publishing import local_path, publish
from xstmix.plots.anatomy import find_anatomy
from xstmix.plots.canvas import detached_figures
from xstmix.reports import facts
from xstmix.reports.markup import Markup, definitions, picture, table, tag
from xstmix.summaries import label_table

_KEPT_ANATOMY = 2**27
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_METHODS = {
    "fit": "Clustering of time curves with a spatial prior, after Blekas et al. (2007)",
    "segment": "Brain tissue segmentation with local mixtures, after Xia, Ji and Zhang (2016)",
}


def report(
    result: ResultLike,
    path: str | os.PathLike[str],
    *,
    background: BackgroundLike = "auto",
    title: str | None = None,
    notes: Sequence[str] = (),
    overwrite: bool = False,
) -> Path:
    """Write one self-contained HTML page: maps, curves or volumes, uncertainty, convergence and options.

    Parameters
    ----------
    result
        A result of `fit`, `predict` or `segment`, or the path of one.
    path
        The file to write, ending in ``.html``.
    background
        The anatomy under the maps, as in `xstmix.plots.labels`.
    title
        The heading. By default the scan's name.
    notes
        Lines of plain text to show at the top. The command line puts its warnings here.
    overwrite
        Whether to replace an existing file.
    """
    result, target = as_result(result), local_path(path)
    if target.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report's name must end in .html, found {target.name}.")
    page = partial(write_report, result, title=title or default_stem(result), background=background, notes=notes)
    return publish(target.parent, {target.name: page}, overwrite, sources_of(result))[0]


def write_report(result: xr.Dataset, path: Path, title: str, background: BackgroundLike, notes: Sequence[str]) -> None:
    result = with_labels_read(result)
    counts = label_table(result)
    lines = [*([notes] if isinstance(notes, str) else notes), *facts.cautions(result, counts["voxels"].tolist())]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{title} · xstmix"),
        tag("style", Markup(resources.files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("p", _METHODS[result.attrs["kind"]])),
        tag("ul", *(tag("li", line) for line in lines), class_="notes") if lines else "",
        definitions(facts.summary(result, int(counts["voxels"].sum()))),
        *_sections(result, counts, background),
        tag("footer", f"Made by xstmix {xstmix.__version__}. For research; not a medical device."),
    )
    path.write_text(f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n", "utf-8", errors="replace")


def _sections(result: xr.Dataset, counts: pd.DataFrame, background: BackgroundLike) -> Iterator[Markup]:
    anatomy = find_anatomy(result, background)
    if anatomy is not None and anatomy.nbytes <= _KEPT_ANATOMY:
        anatomy = anatomy.compute()  # once, for both maps
    yield tag("h2", "Labels")
    yield _map(plots.labels, result, anatomy, "The most probable label of each voxel.")
    yield _label_rows(counts)
    if map_layout(result).images:
        yield tag("h2", "Images")
        yield _image_rows(result, counts)
    if "curves" in result:
        yield tag("h2", "Curves")
        yield _chart(plots.curves, result, 9, "Each cluster's curve, with one standard deviation of its voxels.")
        if _levels_hide_shapes(result["curves"]):
            yield _chart(partial(plots.curves, centre=True, spread=False), result, 9, "The curves less their means.")
    yield tag("h2", "Uncertainty")
    yield _map(plots.uncertainty, result, anatomy, "The model's probability that each label is wrong.")
    if "score" in result:
        yield tag("h2", "Choice of K")
        yield _chart(plots.scores, result, 6, "The score of each number of clusters that was tried.")
    if "objective" in result and result["objective"].size > 1:
        yield tag("h2", "Convergence")
        yield _chart(plots.convergence, result, 6, "The objective at each iteration.")
    yield tag("h2", "Options")
    yield definitions(facts.options(result))


def _map(draw: Callable[..., Figure], result: xr.Dataset, anatomy: xr.DataArray | None, caption: str) -> Markup:
    with detached_figures():
        return picture(draw(result, anatomy), caption)


def _chart(draw: Callable[..., Figure], result: xr.Dataset, width: float, caption: str) -> Markup:
    return picture(draw(result, ax=Figure((width, 0.45 * width)).add_subplot()), caption)


def _levels_hide_shapes(curves: xr.DataArray) -> bool:
    time = [dim for dim in curves.dims if dim != "cluster"]
    return bool((curves.max(time) - curves.min(time)).median() < 0.15 * (curves.max() - curves.min()))


def _label_rows(counts: pd.DataFrame) -> Markup:
    total, sized = max(1, counts["voxels"].sum()), "volume_ml" in counts
    rows = [
        [
            tag("span", tag("span", class_="swatch", style=f"background: {row['color']}"), row["name"]),
            row["index"],
            f"{row['voxels']:,}",
            f"{row['voxels'] / total:.1%}",
            *([f"{row['volume_ml']:,.2f}"] if sized else []),
        ]
        for row in counts.to_dict("records")
    ]
    return table(["Name", "Label", "Voxels", "Share", *(["Volume (mL)"] if sized else [])], rows)


def _image_rows(result: xr.Dataset, counts: pd.DataFrame) -> Markup:
    column, unit, form = ("volume_ml", "mL", ",.1f") if "volume" in result else ("voxels", "voxels", ",")
    rows = [
        [name, *(format(value, form) for value in label_table(result.isel(index))[column])]
        for name, index in each_image(result)
    ]
    return table([f"Image ({unit})", *counts["name"].str.removeprefix("cluster_")], rows)
