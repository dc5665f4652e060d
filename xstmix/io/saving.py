"""`xstmix.save`: write a result to a folder or to one file."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import nibabel
import xarray as xr

from xstmix.inputs.arrays import BackgroundLike
from xstmix.inputs.dimensions import describe_sizes
from xstmix.inputs.results import ResultLike, as_result, is_result, map_layout, sources_of, with_labels_read
from xstmix.io import derivatives, models, nifti, opening
from xstmix.io.publishing import Writer, check_targets, local_path, publish

_NIFTI = (".nii", ".nii.gz")
_OTHER_FORMATS = (".html", ".tsv", ".csv", ".png", ".pdf", ".json", ".npy", ".npz", ".pkl", ".h5", ".gz", ".zip")


def save(
    result: ResultLike,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    report: bool = True,
    background: BackgroundLike = "auto",
    notes: Sequence[str] = (),
    overwrite: bool = False,
) -> list[Path]:
    """Write a result of `fit`, `predict` or `segment`. Either every file is written, or none is.

    Parameters
    ----------
    result
        The result, or the path of a saved one.
    path
        A folder takes NIfTI labels and probabilities on the input's grid, tables, the model and a report, named as
        BIDS derivatives. A name that ends in ``.zarr`` or ``.nc`` takes the whole result, for `xstmix.open` and
        `xstmix.predict`. One that ends in ``.nii`` or ``.nii.gz`` takes the labels alone.
    name
        What the names in a folder start with. By default the scan's own name.
    report, background, notes
        Whether a folder gets a report, and the options of `xstmix.report`.
    overwrite
        Whether to replace earlier results. A scan is never replaced.

    Returns
    -------
    list of Path
        The files written.
    """
    result = as_result(result)
    target, sources = local_path(path), sources_of(result)
    if is_one_file(target):
        check_file(target, overwrite, sources)
        return publish(target.parent, {target.name: _file_writer(result, target.name.lower())}, overwrite, sources)
    stem, result = name or derivatives.default_stem(result), with_labels_read(result)
    writers = derivatives.derivative_writers(result, stem)
    if report:
        from xstmix.reports.page import write_report

        page = partial(write_report, result, title=stem, background=background, notes=notes)
        writers[derivatives.file_name(stem, derivatives.REPORT)] = page
    return publish(target, writers, overwrite, sources)


def is_one_file(target: Path) -> bool:
    """Whether `save` takes `target` for a file, and not for a folder."""
    name = target.name.lower()
    if name.endswith((".zarr", ".nc", *_NIFTI)):
        return True
    if name.endswith(_OTHER_FORMATS) and not target.is_dir():
        raise ValueError(f"Cannot save as {target.name}. Name a folder, or a .zarr, .nc, .nii or .nii.gz file.")
    return False


def check_file(target: Path, overwrite: bool, sources: Sequence[str]) -> None:
    """Raise unless a result may be written as the one file `target`."""
    check_targets([target], overwrite, sources)
    # Arithmetic on a scan drops the record of its source, so the file itself is asked.
    if target.exists() and not _holds_result(target):
        raise ValueError(f"{target} is not a result of xstmix, and may be this one's source. Choose another name.")


def _file_writer(result: xr.Dataset, name: str) -> Writer:
    if not name.endswith(_NIFTI):
        return partial(models.write_zarr if name.endswith(".zarr") else models.write_netcdf, result)
    if (layout := map_layout(result)).images:
        raise ValueError(
            f"One NIfTI file holds one map, but the labels have {describe_sizes(result['labels'])}. "
            f"Save to a folder, or pick one with .isel({layout.images[0]}=0)."
        )
    return partial(nifti.write_nifti, derivatives.whole_labels(result), layout.space)


def _holds_result(path: Path) -> bool:
    try:
        if path.name.lower().endswith(_NIFTI):
            return bool(nibabel.load(path).header["descrip"] == nifti.DESCRIPTION)  # type: ignore[index]
        with warnings.catch_warnings(action="ignore"), opening.open(path) as found:
            return is_result(found)
    except (OSError, ValueError, nibabel.filebasedimages.ImageFileError):
        return path.is_file() and path.stat().st_size == 0
