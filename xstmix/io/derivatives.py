"""The set of files that a result becomes in a folder, named as BIDS derivatives."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

import xstmix
from xstmix.inputs.results import cluster_names, each_image, map_layout, sources_of
from xstmix.io.models import write_zarr
from xstmix.io.names import derivative_prefix, safe_name, stem_of
from xstmix.io.nifti import write_nifti
from xstmix.io.publishing import Writer
from xstmix.io.tsv import write_tsv
from xstmix.summaries import curve_table, label_table

COHORT = "group"
REPORT = "report.html"
_MAPS = ("dseg.nii.gz", "dseg.tsv", "dseg.json", "probseg.nii.gz", "probseg.json")
_ENDINGS = {
    "fit": (*_MAPS, "curves.tsv", "curves.json", "model.zarr", REPORT),
    "segment": (*_MAPS, "bias.nii.gz", REPORT),
}


def file_name(stem: str, ending: str) -> str:
    """The name of one output of the scan `stem`."""
    return f"{safe_name(derivative_prefix(stem))}_{ending}"


def possible_names(stems: Iterable[str], kind: str) -> list[str]:
    """The names that results of `kind` for these scans may take, to be checked before the work starts."""
    return [file_name(stem, ending) for stem in stems for ending in _ENDINGS[kind]]


def default_stem(result: xr.Dataset) -> str:
    """The name of the scan that `result` came from, or else a word for what it is."""
    if "scan" in result.coords and "subject" in result.coords:
        return COHORT if result["scan"].ndim else str(result["scan"].item())
    sources = sources_of(result)
    return stem_of(sources[0]).removesuffix("_model") if len(sources) == 1 else str(result.attrs["kind"])


def derivative_writers(result: xr.Dataset, stem: str) -> dict[str, Writer]:
    """A writer for each file but the report: maps for each image, then what the images share."""
    files: list[tuple[str, Writer]] = []
    for name, index in each_image(result):
        image = result.isel(index)
        if list(index) == ["subject"] and "scan" in result.coords:
            own = str(image["scan"].item())
            name = own if stem == COHORT else f"{stem}_{own}"
        else:
            name = f"{stem}_{name}" if index else stem
        files += [(file_name(name, ending), writer) for ending, writer in _map_writers(image).items()]
    if result.attrs["kind"] == "fit":
        files += [(file_name(stem, ending), writer) for ending, writer in _model_writers(result).items()]
    if len({name.casefold() for name, _ in files}) < len(files):
        names = [name for name, _ in each_image(result)]
        raise ValueError(f"The images {names} would share file names. Give each its own name with assign_coords.")
    return dict(files)


def _map_writers(image: xr.Dataset) -> dict[str, Writer]:
    space = map_layout(image).space
    about = _provenance(image)
    writers: dict[str, Writer] = {
        "dseg.nii.gz": partial(write_nifti, whole_labels(image), space),
        "dseg.tsv": lambda path: write_tsv(label_table(image), path),
        "dseg.json": partial(_write_json, {"Description": "Labels; 0 is outside the mask or without data", **about}),
        "probseg.nii.gz": partial(write_nifti, image["posterior"], space),
        "probseg.json": partial(_write_json, {"LabelMap": cluster_names(image), **about}),
    }
    if "bias" in image and image.attrs["kind"] == "segment":
        writers["bias.nii.gz"] = partial(write_nifti, image["bias"], space)
    return writers


def whole_labels(result: xr.Dataset) -> xr.DataArray:
    """The labels as integers, even after `where` has turned some into NaN."""
    labels = result["labels"]
    return labels.fillna(0).astype("int32") if labels.dtype.kind == "f" else labels


def _model_writers(result: xr.Dataset) -> dict[str, Writer]:
    about = {"Description": "The fitted curve of each cluster", **_provenance(result)}
    if "units" in result["curves"].attrs:
        about["Units"] = str(result["curves"].attrs["units"])
    if "time_source" in result.attrs:
        about["TimeSource"] = str(result.attrs["time_source"])
    return {
        "curves.tsv": partial(write_tsv, curve_table(result)),
        "curves.json": partial(_write_json, about),
        "model.zarr": partial(write_zarr, result),
    }


def _provenance(result: xr.Dataset) -> dict[str, Any]:
    return {
        "GeneratedBy": [{"Name": "xstmix", "Version": xstmix.__version__}],
        "Options": json.loads(result.attrs.get("options", "{}")),
    }


def _write_json(fields: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
