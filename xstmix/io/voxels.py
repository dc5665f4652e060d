"""Lazy, picklable arrays over the voxels of an image file."""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any

import nibabel
import numpy as np

from xstmix.io import unpacking
from xstmix.io.locations import Location

_DEFLATE_LIMIT = 1032  # no gzip stream expands by more
_SHORTEST_READ = 2**16


class ProxyArray:
    """Any image that nibabel reads, opened anew for each read, since not all of its proxies can be pickled."""

    def __init__(self, location: Location, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.location, self.shape, self.dtype, self.ndim = location, shape, dtype, len(shape)
        self.key = (location.url, *location.version(), shape, dtype.str)

    def __getitem__(self, key: tuple[int | slice, ...]) -> np.ndarray:
        image: Any = nibabel.load(self.location.url)
        try:
            values = np.asarray(image.dataobj, self.dtype).reshape(self.shape)
        except (OSError, EOFError, TypeError, ValueError) as error:
            raise unpacking.truncated(self.location, str(error).splitlines()[0]) from None
        return values[key]


class RawArray:
    """Voxels stored one after another with x fastest, as in NIfTI, Analyze and MGH.

    Reads come back Fortran-ordered, in native byte order, and as float32 if the file is scaled. `shape` is the file's,
    with or without its axes of length 1.
    """

    def __init__(self, location: Location, shape: tuple[int, ...], proxy: Any) -> None:
        self.location, self.shape, self.ndim = location, shape, len(shape)
        self.stored, self.offset = np.dtype(proxy.dtype), int(proxy.offset)
        self.slope, self.intercept = float(proxy.slope), float(proxy.inter)
        self.scaled = (self.slope, self.intercept) != (1, 0) and self.stored.kind != "c"
        self.dtype = np.dtype(np.float32) if self.scaled else self.stored.newbyteorder("=")
        self.end = self.offset + math.prod(shape) * self.stored.itemsize
        self.version = location.version()
        self.key = (location.url, *self.version, shape, self.stored.str, self.offset, self.slope, self.intercept)
        self.on_worker = False
        self._claim = unpacking.claim(self.key)
        self._check_size()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker's instance lives for one task only, so its plain copy has to outlast it.
        self.__dict__.update(state, on_worker=True)

    def __getitem__(self, key: tuple[int | slice, ...]) -> np.ndarray:
        picks = [range(length)[index] for length, index in zip(self.shape, key, strict=True)]
        block = self._read([pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks])
        if not self.stored.isnative:
            block = block.byteswap(inplace=True).view(self.stored.newbyteorder("="))
        if self.scaled:
            block = block.astype(np.float32, copy=False)
            block *= self.slope
            block += self.intercept
        return block[tuple(slice(None) if isinstance(pick, range) else 0 for pick in picks)]

    def _read(self, picks: list[range]) -> np.ndarray:
        """Read one run of bytes for each index of the axes after the first that is not taken whole."""
        if not all(picks):
            return np.empty([len(pick) for pick in picks], self.stored)
        strides = [self.stored.itemsize * math.prod(self.shape[:axis]) for axis in range(self.ndim + 1)]
        partial = (n for n, pick in enumerate(picks) if len(pick) < self.shape[n] and strides[n + 1] > _SHORTEST_READ)
        cut = next(partial, self.ndim - 1)
        spans = [*map(range, self.shape[:cut]), range(min(picks[cut]), max(picks[cut]) + 1)]
        outer = picks[cut + 1 :]
        block = np.empty([len(span) for span in (*spans, *outer)], self.stored, order="F")
        runs = block.reshape(-1, order="F").view(np.uint8).reshape(-1, len(spans[cut]) * strides[cut])
        starts = itertools.product(
            *([n * strides[cut + 1 + a] for n in pick] for a, pick in reversed([*enumerate(outer)]))
        )
        with self._opened() as (file, lock):
            for run, start in zip(runs, starts, strict=True):
                with lock:
                    file.seek(self.offset + spans[cut].start * strides[cut] + sum(start))
                    if file.readinto(run) != run.size:  # type: ignore[attr-defined]
                        raise unpacking.truncated(self.location, "it ends before its last voxel")
        if spans == picks[: cut + 1]:
            return block
        wanted = (slice(p.start - s.start, None, p.step) for p, s in zip(picks, spans, strict=False))
        return block[tuple(wanted)][tuple(slice(len(pick)) for pick in picks)].copy(order="F")

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], AbstractContextManager[Any]]]:
        # Other hosts may hold their own copy of the file, with another date.
        if self.location.is_local and not self.on_worker and self.location.version() != self.version:
            raise OSError(f"{self.location} has changed since it was opened. Open it again.")
        if unpacking.is_packed(self.location):
            copy = unpacking.plain_copy(self.key, expire=self.on_worker)
            yield copy.fill(self.location, self.end), copy.lock
        else:
            with self.location.open() as file:
                yield file, nullcontext()

    def _check_size(self) -> None:
        """Refuse a short file at once, from its size and its gzip trailer."""
        size, name = self.version[0], self.location.url.lower()
        gzipped = name.endswith(unpacking.GZIP_SUFFIXES)
        if not name.endswith((".bz2", ".zst")) and self.end > size * (_DEFLATE_LIMIT if gzipped else 1):
            claim = f"{' × '.join(map(str, self.shape))} values of {self.stored.name}, or {self.end:,} bytes"
            raise unpacking.truncated(self.location, f"its header describes {claim}, but the file has {size:,}")
        if gzipped:
            with self.location.open() as file:
                file.seek(size - 4)
                length = int.from_bytes(file.read(4), "little")
            if (length - self.end) % 2**32 > 2**16:
                # A file of several gzip members also ends so: only unpacking tells the two apart.
                unpacking.plain_copy(self.key, expire=False).fill(self.location, self.end)
