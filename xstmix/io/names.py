"""Names of scans and of the files derived from them, after BIDS."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

_EXTENSION = re.compile(
    r"(\.(nii|hdr|img|mgh|mgz|mnc|par|rec|head|brik|v|zarr|nc4?|cdf|h5|hdf5|json|tsv))?(\.(gz|bz2|zst))?$",
    re.IGNORECASE,
)


def stem_of(path: str) -> str:
    """The file's name without its image and compression extensions."""
    return _EXTENSION.sub("", PurePath(path).name)


def parse_bids(stem: str) -> tuple[dict[str, str], str] | None:
    """The entities and suffix of ``sub-01_task-rest_bold``, or None for a name of another form."""
    *pairs, suffix = stem.split("_")
    if not suffix.isalnum() or not all(re.fullmatch(r"[a-z]+-[\w+]+", pair) for pair in pairs):
        return None
    return dict(pair.split("-") for pair in pairs), suffix


def derivative_prefix(stem: str) -> str:
    """What the names of a scan's outputs start with. A BIDS suffix moves into ``desc``, so T1w and T2w cannot clash."""
    entities, suffix = parse_bids(stem) or ({}, "")
    if not entities:
        return stem
    description = entities.pop("desc", "")
    entities["desc"] = description + suffix[0].upper() + suffix[1:] if description else suffix
    return "_".join(f"{key}-{value}" for key, value in entities.items())


def distinct_stems(paths: Sequence[str]) -> list[str]:
    """A different name for each file: its stem, led by as many of its folders as it takes."""
    parts = [(*PurePath(os.path.abspath(path)).parent.parts[1:], stem_of(path)) for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        stems = ["_".join(part[-depth:]) for part in parts]
        if len(set(stems)) == len(stems):
            return stems
    twice = [path for path, stem in zip(paths, stems, strict=True) if stems.count(stem) > 1]
    raise ValueError(f"These files have the same name, so their results would too: {twice}. Give each scan once.")


def subject_names(stems: Sequence[str]) -> list[str]:
    """``sub-01``, ``sub-02``, ... where that tells the scans apart, else their stems."""
    subjects = [stem.split("_")[0] for stem in stems]
    distinct = len(set(subjects)) == len(subjects) and all(name.startswith("sub-") for name in subjects)
    return subjects if distinct else list(stems)


def safe_name(text: str) -> str:
    """`text` as part of a file name: it cannot leave its folder, and any file system takes it."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]', "-", text).lstrip(".") or "scan"
