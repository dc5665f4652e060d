"""Run a command's jobs one after another, and carry on past those that fail."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import PurePath
from typing import Any

from xstmix.cli.commands import COMMANDS
from xstmix.cli.jobs import Job, plan
from xstmix.errors import XstmixWarning
from xstmix.io.locations import Location

_EXPECTED = (ValueError, TypeError, OSError, ImportError)


def run(arguments: dict[str, Any]) -> int:
    """The exit status of the command."""
    command, scheduler = arguments.pop("command"), arguments.pop("scheduler", None)
    verbose = arguments.pop("traceback", False)
    try:
        jobs = plan(arguments)
        with _cluster(scheduler):
            failed = [job for job in jobs if not _attempt(command, job, verbose)]
    except KeyboardInterrupt:
        print("xstmix: interrupted; finished results are kept", file=sys.stderr)
        return 130
    except _EXPECTED as error:
        print(f"xstmix: error: {error}", file=sys.stderr)
        return 2
    if failed and len(jobs) > 1:
        print(f"xstmix: {len(failed)} of {len(jobs)} scans failed: {', '.join(map(_name, failed))}", file=sys.stderr)
    return 1 if failed else 0


def _attempt(command: str, job: Job, verbose: bool) -> bool:
    try:
        with _reported_warnings(job) as notes:
            outcome, files = COMMANDS[command](job, notes)
    except Exception as error:
        if verbose:
            traceback.print_exc()
        message = str(error) if isinstance(error, _EXPECTED) else f"{type(error).__name__}: {error} (see --traceback)"
        print(f"xstmix: error: {_name(job)}: {message}", file=sys.stderr)
        return False
    if not job.quiet:
        print(f"{_name(job)}: {outcome}", *(f"  {file}" for file in files), sep="\n", flush=True)
    return True


@contextmanager
def _reported_warnings(job: Job) -> Iterator[list[str]]:
    """Print each warning as one line, and gather the library's own for the report."""
    notes: list[str] = []

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        print(f"xstmix: warning: {_name(job)}: {message}", file=sys.stderr)
        if issubclass(category, XstmixWarning):
            notes.append(_without_folders(str(message), job))

    with warnings.catch_warnings(action="always", category=XstmixWarning):
        warnings.showwarning = show
        yield notes


def _without_folders(message: str, job: Job) -> str:
    for file in job.inputs:
        message = message.replace(Location.of(file).url, PurePath(file).name)
    return message


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs the cluster extra. Install it, or run: pip install distributed") from None
    return Client(address)


def _name(job: Job) -> str:
    return job.scans[0] if len(job.scans) == 1 else job.stem
