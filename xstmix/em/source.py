"""The data in blocks of whole curves, read from their source four times at most."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import dask.array as da
import numpy as np

from xstmix.blocks.split import Chunks, Region, as_blocks, coarsened, regions, regular, slabs, without
from xstmix.blocks.store import Stored
from xstmix.blocks.workspace import Workspace, in_chunks, is_full_disk, unchanged

MOST_READS = 4
_SHARED = 2**20  # values below which a second core gains nothing


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_full_disk(error) or isinstance(error, MemoryError):
            raise
        raise OSError(
            f"Could not read the data ({type(error).__name__}: {error}). A chunk or file may be corrupt, truncated "
            "or out of reach. Restore it, or select the data without it. Nothing was changed."
        ) from error


class Source:
    """`data` is (B, n0, n1, n2, T), and `mask` (B or 1, n0, n1, n2).

    Lazy data are staged, which is to say copied to the workspace: at once if they are small, if their curves span
    chunks, or if `many_reads` are expected, and otherwise only when a fifth read would be needed.
    """

    def __init__(
        self,
        workspace: Workspace,
        data: np.ndarray | da.Array,
        mask: np.ndarray | da.Array | None,
        many_reads: bool = False,
    ) -> None:
        self.workspace, self.shape, self.frames = workspace, data.shape[:4], data.shape[4]
        self.lazy = isinstance(data, da.Array)
        self._voxels = max(1, max(min(workspace.memory // 16, 2**26), 2**16) // (self.frames * data.dtype.itemsize))
        self._data, self._reads, self._staged = data, 0, not self.lazy
        self._skipped: set[tuple[int, ...]] = set()
        self.chunks: Chunks = slabs(self.shape, self._voxels, min(workspace.workers, 1 + data.size // _SHARED))
        self._split = isinstance(data, da.Array) and len(data.chunks[4]) > 1
        if isinstance(data, da.Array) and not self._split:
            self.chunks = coarsened(data.chunks[:4], max(1, self._voxels // 8))
        self._early = self._split or many_reads or 4 * data.nbytes <= workspace.memory
        self._mask = None if mask is None else self._placed_mask(mask)

    @property
    def certain_bytes(self) -> int:
        """The room that staging is sure to take."""
        return int(self._data.nbytes) if self._split else 0

    def _placed_mask(self, mask: np.ndarray | da.Array) -> da.Array:
        mask = np.broadcast_to(mask, self.shape)
        if isinstance(mask, np.ndarray):
            self.skip([region for _, region in regions(self.chunks) if not mask[region].any()])
            if self.workspace.client is None:
                return as_blocks(mask, self.chunks)
        with _reading():
            return self._copy(as_blocks(mask, self.chunks))

    def _copy(self, array: da.Array) -> da.Array:
        """The array in the same chunks, computed once and kept in the workspace."""
        kept, _ = self.workspace.keep(unchanged, [array], array.chunks, dtype=array.dtype)
        return in_chunks(kept, array.chunks)

    def skip(self, empty: Collection[Region]) -> None:
        """Never read these blocks again: no voxel in them gets a label."""
        starts = {tuple(s.start for s in region) for region in empty}
        self._skipped |= {i for i, region in regions(self.chunks) if tuple(s.start for s in region) in starts}

    def _blocks(self) -> da.Array:
        return as_blocks(self._data, (*self.chunks, (self.frames,)))

    def _stage_frames(self) -> None:
        """Gather whole curves. Time goes first in the copy, so that each frame is moved in one piece."""
        assert isinstance(self._data, da.Array)
        frames = da.moveaxis(self._data, -1, 0)
        each = math.prod(max(sizes) for sizes in frames.chunks)
        together = min(self.frames, max(frames.chunks[0]) * max(1, self._voxels * self.frames // (2 * each)))
        space = coarsened(frames.chunks[1:], max(1, self._voxels * self.frames // (8 * together)))
        frames = frames.rechunk((*regular((self.frames,), (together,)), *space))
        cell = (together, *(sizes[0] for sizes in self.chunks))
        kept, _ = self.workspace.keep(unchanged, [frames], frames.chunks, cell, dtype=frames.dtype)
        gathered = in_chunks(kept, ((self.frames,), *self.chunks))
        self._data = da.moveaxis(gathered if isinstance(kept, Stored) else self._copy(gathered), 0, -1)

    def _stage_curves(self) -> None:
        self._data = self._copy(without(self._blocks(), self._skipped))

    @contextmanager
    def read(self, last: bool = False, only: Callable[[Region], bool] | None = None) -> Iterator[list[da.Array | None]]:
        """The blocks of the data and the mask, for one pass. Those that `only` turns down come as zeros."""
        self._reads += 1
        due = self._early or (self._reads >= MOST_READS and not last)
        if due and not self._staged and (self._split or self.workspace.has_room(int(self._data.nbytes))):
            with _reading():
                (self._stage_frames if self._split else self._stage_curves)()
            self._staged = True
        unread = self._skipped | {i for i, region in regions(self.chunks) if only and not only(region)}
        inputs = [without(self._blocks(), unread), self._mask]
        if self._reads == 1 and not self._staged:
            with _reading():
                yield inputs
        else:
            yield inputs
