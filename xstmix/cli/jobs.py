"""Turn parsed arguments into jobs: one for each scan, or one for a cohort."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xstmix.io.derivatives import COHORT, file_name
from xstmix.io.locations import Location
from xstmix.io.names import distinct_stems, parse_bids, safe_name, stem_of
from xstmix.io.opening import expand, is_pattern
from xstmix.io.publishing import local_path
from xstmix.io.saving import is_one_file

_PER_SCAN = ("mask", "confounds", "labels")


@dataclass(frozen=True)
class Job:
    """One result to make.

    Attributes
    ----------
    stem
        What the names of its files start with.
    scans, own
        Its scans, and for each of the options ``mask``, ``confounds`` and ``labels`` that was given, their files.
    options
        The other options, by the names that the library's functions give them.
    """

    stem: str
    scans: list[str]
    own: dict[str, list[str]]
    options: dict[str, Any]
    output: Path
    overwrite: bool
    report: bool
    quiet: bool

    @property
    def inputs(self) -> list[str]:
        """Every file that it reads."""
        named = [self.options.get(key) for key in ("model", "basis", "times")] + self.options.get("atlas", [])
        return [*self.scans, *(file for files in self.own.values() for file in files), *filter(None, named)]


def plan(arguments: dict[str, Any]) -> list[Job]:
    """The jobs that the arguments of one command ask for. Raises if they contradict each other."""
    options = dict(arguments)
    scans = _expanded(options.pop("scans", []))
    own = {key: _expanded(options.pop(key)) for key in _PER_SCAN if key in options}
    for key, files in own.items():
        if len(files) not in (1, len(scans)):
            raise ValueError(f"Found {len(files)} files for --{key} and {len(scans)} scans. Give one, or one for each.")
        if len(files) > 1:
            _check_pairs(key, files, scans)
    if "confound_columns" in options and "confounds" not in own:
        raise ValueError("--confound-columns picks from a table: name it with --confounds.")
    output, together = local_path(options.pop("output")), options.pop("cohort", False)
    flags = [options.pop(key, False) for key in ("overwrite", "no_report", "quiet")]
    whole = Job(COHORT if scans else "demo", scans, own, options, output, flags[0], not flags[1], flags[2])
    if together and len(own.get("confounds", [])) > 1:
        raise ValueError("A cohort takes one table of confounds. Fit the scans one by one to give each its own.")
    if together or not scans:
        return [whole]
    if len(scans) > 1 and (is_table(output) or is_one_file(output)):
        raise ValueError(f"{output.name} holds one result, but there are {len(scans)} scans. Name a folder with -o.")
    stems = distinct_stems(scans)
    if len({file_name(stem, "").casefold() for stem in stems}) < len(stems):
        raise ValueError(f"The results of {scans} would share file names. Rename the scans, or use separate folders.")
    jobs = []
    for n, (stem, scan) in enumerate(zip(stems, scans, strict=True)):
        its_options = dict(options)
        if "checkpoint" in options and len(scans) > 1:
            its_options["checkpoint"] = os.path.join(options["checkpoint"], safe_name(stem))
        its_own = {key: [files[n % len(files)]] for key, files in own.items()}
        jobs.append(replace(whole, stem=stem, scans=[scan], own=its_own, options=its_options))
    return jobs


def is_table(output: Path) -> bool:
    return output.suffix.lower() == ".tsv"


def _check_pairs(option: str, files: list[str], scans: list[str]) -> None:
    """Files go with scans by position, which their BIDS names must not contradict."""
    for pair in zip(files, scans, strict=True):
        first, second = ((parse_bids(stem_of(name)) or ({}, ""))[0] for name in pair)
        if any(first[key] != second[key] for key in {"sub", "ses", "run"} & set(first) & set(second)):
            raise ValueError(f"--{option} {pair[0]} would go with the scan {pair[1]}. Give both in the same order.")


def _expanded(names: list[str]) -> list[str]:
    """Patterns that the shell left alone, as it does on Windows, in quotes and in URLs."""
    found = []
    for name in names:
        location = Location.of(name)
        try:
            found += expand(location) if is_pattern(location) else [name]
        except FileNotFoundError:
            found.append(name)  # reported in its turn, as any missing file is
    return found
