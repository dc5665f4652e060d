"""Put finished files in place: all of them or none, and never over an input."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from xstmix.io.locations import ZARR_MARKS, Location

Writer: TypeAlias = Callable[[Path], object]


def local_path(path: str | os.PathLike[str]) -> Path:
    location = Location.of(path)
    if not location.is_local:
        raise ValueError(f"{location} is a URL, but only local files are written. For a store, use result.to_zarr.")
    return Path(location.url)


def check_targets(targets: Iterable[Path], overwrite: bool, sources: Iterable[str] = ()) -> None:
    """Raise if writing `targets` would touch one of `sources`, or replace something without leave."""
    inputs = [Path(source) for source in sources if "://" not in source and os.path.exists(source)]
    inputs_by_identity = {_identity(path): path for path in inputs}
    holders = {_identity(folder): path for path in inputs for folder in path.resolve().parents}
    taken = []
    for target in targets:
        existing = [path for path in (target, *target.resolve().parents) if path.exists()]
        clashes = [inputs_by_identity.get(_identity(path)) for path in existing]
        if source := next(filter(None, clashes), target.exists() and holders.get(_identity(target))):
            raise ValueError(f"Writing {target} would change {source}, the result's own source. Choose another place.")
        if existing[0] != target and not existing[0].is_dir():
            raise NotADirectoryError(f"Cannot write {target}, since {existing[0]} is a file. Name a folder.")
        if not os.access(next(path for path in existing if path != target), os.W_OK):
            raise PermissionError(f"No permission to write {target}. Choose another place.")
        if target.is_dir() and not any((target / mark).exists() for mark in ZARR_MARKS):
            raise FileExistsError(f"{target} is a folder, and is never replaced. Choose another name.")
        if os.path.lexists(target):
            taken.append(target)
    if taken and not overwrite:
        more = f", as do {len(taken) - 1} more of the outputs" if len(taken) > 1 else ""
        raise FileExistsError(
            f"{taken[0]} exists{more}. Choose another place, or pass overwrite=True (--overwrite on the command line)."
        )


def publish(folder: Path, writers: Mapping[str, Writer], overwrite: bool, sources: Iterable[str] = ()) -> list[Path]:
    """Have each writer make its file in a hidden folder, then move them all into `folder` under their names."""
    targets = [folder / name for name in writers]
    check_targets(targets, overwrite, sources)
    folder.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".xstmix-", dir=folder))
    new, old = staging / "new", staging / "old"
    try:
        new.mkdir()
        old.mkdir()
        for name, write in writers.items():
            write(new / name)
        check_targets(targets, overwrite)  # another process may have got there first
        moves = [(target, old / target.name) for target in targets if os.path.lexists(target)]
        _move_all([*moves, *((new / target.name, target) for target in targets)])
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return targets


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    try:
        for origin, destination in moves:
            origin.rename(destination)
    except BaseException:
        for origin, destination in reversed(moves):
            if os.path.lexists(destination) and not os.path.lexists(origin):
                destination.rename(origin)
        raise


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name of one file: links, and spellings that differ in case."""
    status = path.stat()
    return status.st_dev, status.st_ino
