"""What each command does with one job. Each returns a line about the outcome, and the files that it wrote."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import xstmix
from xstmix.cli.jobs import Job, is_table
from xstmix.inputs.tables import read_times
from xstmix.inputs.text import read_numbers
from xstmix.io.derivatives import file_name, possible_names
from xstmix.io.names import distinct_stems
from xstmix.io.publishing import check_targets, publish
from xstmix.io.saving import check_file, is_one_file
from xstmix.io.tsv import write_tsv
from xstmix.summaries import agreement

Outcome = tuple[str, list[Path]]


def fit(job: Job, notes: list[str]) -> Outcome:
    _check_output(job, "fit")
    scan, options = _open(job)
    result = xstmix.fit(scan, progress=_progress(job), **options)
    return _describe_clusters(result), _save(job, result, scan, notes)


def predict(job: Job, notes: list[str]) -> Outcome:
    _check_output(job, "fit")
    scan, options = _open(job)
    result = xstmix.predict(scan, progress=_progress(job), **options)
    return _describe_clusters(result), _save(job, result, scan, notes)


def segment(job: Job, notes: list[str]) -> Outcome:
    _check_output(job, "segment")
    scan, options = _open(job)
    if len(options.get("atlas", ())) == 1:
        options["atlas"] = options["atlas"][0]
    result = xstmix.segment(scan, **options)
    means = result["volume"].mean([dim for dim in result["volume"].dims if dim != "cluster"])
    line = ", ".join(f"{name} {volume:.1f} mL" for name, volume in zip(means["name"].values, means.values, strict=True))
    return line, _save(job, result, scan, notes)


def extract(job: Job, notes: list[str]) -> Outcome:
    if not is_table(job.output) and is_one_file(job.output):
        raise ValueError(f"Cannot write a table as {job.output.name}. Name a folder or a .tsv file with -o.")
    target = job.output if is_table(job.output) else job.output / file_name(job.stem, "timeseries.tsv")
    check_targets([target], job.overwrite, job.inputs)
    scan, options = _open(job)
    table = xstmix.extract(scan, **options)
    rows = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
    files = publish(target.parent, {target.name: partial(write_tsv, rows)}, job.overwrite, job.inputs)
    return f"{table.shape[1]} curves of {len(table)} rows", files


def demo(job: Job, notes: list[str]) -> Outcome:
    _check_output(job, "fit")
    example = xstmix.datasets.perfusion()
    truth = example["truth"].values
    result = xstmix.fit(example, len(np.unique(truth[truth > 0])), progress=False)
    right = agreement(result["labels"], example["truth"])
    line = f"{_describe_clusters(result)}; {right:.1%} agree with the generated truth"
    return line, _save(job, result, example["signal"], notes)


COMMANDS: dict[str, Callable[[Job, list[str]], Outcome]] = {
    command.__name__: command for command in (demo, fit, predict, segment, extract)
}


def _check_output(job: Job, kind: str) -> None:
    """Fail before the work, and not after it, if the results have nowhere to go."""
    if is_one_file(job.output):
        check_file(job.output, job.overwrite, job.inputs)
    else:
        stems = [job.stem, *(distinct_stems(job.scans) if len(job.scans) > 1 else [])]
        check_targets([job.output / name for name in possible_names(stems, kind)], job.overwrite, job.inputs)


def _open(job: Job) -> tuple[xr.DataArray, dict[str, Any]]:
    """The job's scan, and the options for the library's function."""
    options = dict(job.options)
    times = options.pop("times", None)
    times = times if times in (None, "header") else read_times(times)
    scan = xstmix.open(job.scans if len(job.scans) > 1 else job.scans[0], var=options.pop("var", None), times=times)
    if isinstance(scan, xr.Dataset):
        raise ValueError(f"{job.scans[0]} is a saved result, not a scan. Pass it to predict with --model.")
    for key, files in job.own.items():
        options[key] = files[0] if len(files) == 1 else _stacked(files)
    if columns := options.pop("confound_columns", None):
        table = read_numbers(options["confounds"])
        if absent := [name for name in columns if name not in table]:
            raise ValueError(f"{options['confounds']} has no column {absent}. Its columns are {list(table.columns)}.")
        options["confounds"] = table[columns]
    return scan, options


def _progress(job: Job) -> bool | None:
    """A bar for a long fit, but none in a log file."""
    return None if sys.stderr.isatty() and not job.quiet else False


def _stacked(masks: list[str]) -> xr.DataArray:
    """A cohort's masks, paired with its scans by position."""
    return xstmix.open(masks).drop_vars(["subject", "scan"])


def _save(job: Job, result: xr.Dataset, scan: xr.DataArray, notes: list[str]) -> list[Path]:
    return xstmix.save(
        result, job.output, name=job.stem, report=job.report, background=scan, notes=notes, overwrite=job.overwrite
    )


def _describe_clusters(result: xr.Dataset) -> str:
    return f"{result.sizes['cluster']} clusters over {int(result['voxels'].sum()):,} voxels"
