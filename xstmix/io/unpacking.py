"""Random access to compressed or remote files, through one plain copy for each process.

The copies are nameless temporary files, so the system removes them even when the process is killed. Each worker of a
cluster makes its own, and needs no scratch disk in common with the others.
"""

import errno
import shutil
import tempfile
import threading
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from isal import igzip, isal_zlib
from nibabel.openers import ImageOpener

from xstmix.io.locations import Location

GZIP_SUFFIXES = (".gz", ".mgz")
DAMAGE: tuple[Any, ...] = (EOFError, zlib.error, isal_zlib.error, igzip.BadGzipFile)
_MOST_COPIES = 128  # each holds a file descriptor, and macOS allows 256
_IDLE_SECONDS = 300.0
_STEP = 2**20


def is_packed(location: Location) -> bool:
    """Whether the file needs a plain local copy before parts of it can be read cheaply."""
    return not location.is_local or location.url.lower().endswith((*GZIP_SUFFIXES, ".bz2", ".zst"))


@contextmanager
def open_stream(location: Location) -> Iterator[IO[bytes]]:
    """The file's content from its start, decompressed."""
    if location.url.lower().endswith(GZIP_SUFFIXES):
        with location.open() as packed, igzip.open(packed) as stream:
            yield stream
    elif location.is_local:
        with ImageOpener(location.url) as opener:
            yield opener.fobj  # type: ignore[misc]
    else:
        with location.open() as file:
            yield file


class PlainCopy:
    """The decompressed content of one file. Hold `lock` while using `file`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.file: IO[bytes] | None = None
        self.size = 0
        self.timer: threading.Timer | None = None

    def fill(self, location: Location, size: int) -> IO[bytes]:
        """The copy, made now unless it exists. The header says that it has `size` bytes."""
        with self.lock:
            if self.file is None:
                _make_room(size)
                self.file, self.size = _unpack(location, size), size
                weakref.finalize(self, self.file.close)
            return self.file


_copies: OrderedDict[Hashable, PlainCopy] = OrderedDict()
_copies_lock = threading.RLock()  # re-entrant: the collector may call `release` while it is held


def plain_copy(key: Hashable, expire: bool) -> PlainCopy:
    """This process's copy for `key`. With `expire` it is released once it has lain unused for a few minutes."""
    with _copies_lock:
        copy = _copies.setdefault(key, PlainCopy())
        _copies.move_to_end(key)
        if len(_copies) > _MOST_COPIES:
            release(next(iter(_copies)))
        if expire:
            if copy.timer:
                copy.timer.cancel()
            copy.timer = threading.Timer(_IDLE_SECONDS, release, [key])
            copy.timer.daemon = True
            copy.timer.start()
        return copy


class Claim:
    """Keeps the copy for one key for as long as any array in this process refers to it."""


_claims: weakref.WeakValueDictionary[Hashable, Claim] = weakref.WeakValueDictionary()


def claim(key: Hashable) -> Claim:
    with _copies_lock:
        if (found := _claims.get(key)) is None:
            found = _claims[key] = Claim()
            weakref.finalize(found, release, key)
        return found


def release(key: Hashable) -> None:
    """Forget a copy. Its disk space is freed when the last read of it ends."""
    with _copies_lock:
        copy = _copies.pop(key, None)
    if copy and copy.timer:
        copy.timer.cancel()


def _make_room(size: int) -> None:
    """Release the copies that have lain unused longest, so that a cohort leaves half of the free disk to others."""
    free = shutil.disk_usage(tempfile.gettempdir()).free - size
    with _copies_lock:
        sizes = {key: copy.size for key, copy in list(_copies.items()) if copy.size}
    held = size + sum(sizes.values())
    for key, freed in sizes.items():
        if held <= free:
            break
        release(key)
        held, free = held - freed, free + freed


def truncated(location: Location, found: str) -> OSError:
    return OSError(f"{location} is truncated or damaged: {found}. Copy or convert the file again.")


def _unpack(location: Location, size: int) -> IO[bytes]:
    folder = tempfile.gettempdir()
    no_room = OSError(
        errno.ENOSPC,
        f"Unpacking {location} takes {size / 1e9:.3g} GB by its header, more than is free in {folder}. "
        "Set TMPDIR to a larger disk, or use an uncompressed local file.",
    )
    if shutil.disk_usage(folder).free < size:
        raise no_room
    file = tempfile.TemporaryFile(prefix="xstmix-")  # noqa: SIM115
    try:
        with open_stream(location) as stream:
            while file.tell() < size and (piece := stream.read(_STEP)):
                file.write(piece)
            stream.read(_STEP)  # reach the checksum, without unpacking whatever else may follow the image
        file.flush()
        if file.tell() < size:
            raise truncated(location, f"its header describes {size:,} bytes, but it holds {file.tell():,}")
    except BaseException as error:
        file.close()
        if isinstance(error, DAMAGE):
            raise truncated(location, str(error)) from None
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise no_room from None
        raise
    return file
