"""Running one task per block, and keeping what the tasks return: in memory, on the workers, or in Zarr."""

import errno
import functools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Self

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.local import get_sync
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

from xstmix.blocks.split import Chunks, Region, fresh_name, from_tasks, regions
from xstmix.blocks.store import Lease, Stored, cell_within, check_room, free_space, located

DEFAULT_MEMORY = 2**30
_FAN_IN = 8

Kept = da.Array | Stored
Merge = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Output:
    """What a block's task returns: its part of a large array, and a small summary to be merged with the others."""

    block: np.ndarray | None = None
    summary: Any = None

    def __sizeof__(self) -> int:
        return 0 if self.block is None else self.block.nbytes


def _block_of(output: Output) -> np.ndarray | None:
    return output.block


def _merged(merge: Merge, *outputs: Output) -> Output:
    found = [output.summary for output in outputs if output.summary is not None]
    return Output(summary=functools.reduce(merge, found) if found else None)


def _boxed(output: Output) -> np.ndarray:
    box = np.empty(1, object)
    box[0] = output.summary
    return box


def _written(function: Callable[..., Output], store: Stored, region: Region, *blocks: Any) -> Output:
    output = function(region, *blocks)
    assert output.block is not None
    store.write(region, output.block)
    return Output(summary=output.summary)


def _copied(target: np.ndarray, region: Region, block: np.ndarray) -> Output:
    target[region] = block
    return Output()


def _outputs(function: Callable[..., Output], inputs: Sequence[da.Array | None], chunks: Chunks) -> da.Array:
    keys = [None if a is None else [(a.name, *index) for index in np.ndindex(a.numblocks)] for a in inputs]
    tasks = {
        index: (partial(function, region), *(None if column is None else column[i] for column in keys))
        for i, (index, region) in enumerate(regions(chunks))
    }
    return from_tasks(fresh_name("xstmix"), tasks, chunks, object, *(a for a in inputs if a is not None))


def _reduced(outputs: da.Array, merge: Merge) -> da.Array:
    """Merge the summaries in a tree of fixed shape, so that sums do not depend on the order in which tasks end."""
    keys = [(outputs.name, *index) for index in np.ndindex(outputs.numblocks)]
    while len(keys) > 1:
        groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
        tasks = {(i,): (partial(_merged, merge), *group) for i, group in enumerate(groups)}
        outputs = from_tasks(fresh_name("merge"), tasks, ((1,) * len(groups),), object, outputs)
        keys = [(outputs.name, i) for i in range(len(groups))]
    return from_tasks(fresh_name("summary"), {(0,): (_boxed, keys[0])}, ((1,),), object, outputs)


def _active_client() -> Any:
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if "distributed" in sys.modules and isinstance(owner, sys.modules["distributed"].Client) else None


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class Workspace:
    """Where one job runs and keeps its large arrays. Use it as a context.

    An array stays in memory while it takes at most a quarter of `memory`, and goes to `scratch` beyond that. On a
    cluster it stays with the workers, which spill by themselves, unless `scratch` is given. A `local` job, whose
    data are in this process, always runs on its threads.
    """

    def __init__(
        self, memory: int | str | None = None, scratch: str | os.PathLike[str] | None = None, *, local: bool = False
    ) -> None:
        self.memory = DEFAULT_MEMORY if memory is None else parse_bytes(memory)
        if self.memory <= 0:
            raise ValueError(f"memory must be a positive size such as '4GB', but is {memory!r}.")
        self.client = None if local else _active_client()
        self._local = local
        self._named = scratch is not None
        self.scratch = located(scratch or dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        threads = 1 if get_scheduler() is get_sync else dask.config.get("num_workers", None) or CPU_COUNT
        self.workers = max(1, sum(self.client.nthreads().values()) if self.client else threads)
        self._endings: list[Callable[[], Any]] = []
        self._options: dict[str, Any] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._named:
            check_room(self.scratch, 0, "scratch")
        self._stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))  # Dask's threads fill the cores
        if get_scheduler(cls=da.Array) is dask.threaded.get or self._local:
            self._options["scheduler"] = "threads"
            # A pool of our own can be drained, so that no task writes to scratch space after its removal.
            self._options["pool"] = pool = ThreadPoolExecutor(self.workers)
            self._stack.callback(pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stack.close()
        self._options.clear()
        if error is not None:
            for end in self._endings:
                end()
        if isinstance(error, KeyboardInterrupt):
            error.add_note("xstmix was interrupted. The input is untouched, and temporary files are removed.")
        if is_full_disk(error):
            advice = "Free some space, or point scratch= and checkpoint= at a larger disk. The input is untouched."
            raise OSError(errno.ENOSPC, f"The disk filled up while temporary arrays were written. {advice}") from error

    def spills(self, nbytes: int) -> bool:
        return 4 * nbytes > self.memory and (self.client is None or self._named)

    def has_room(self, nbytes: int) -> bool:
        """Whether an array that the job could do without can be kept, with room to spare."""
        if self.spills(nbytes):
            return free_space(self.scratch) > 1.25 * nbytes
        if self.client is None:
            return True
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return 2 * nbytes < sum(worker["memory_limit"] or math.inf for worker in workers)

    def watch(self, callback: Callback) -> None:
        """Report the tasks of this job, where they run in this process."""
        if self.client is None and "pool" in self._options:
            self._options["callbacks"] = [*Callback.active, callback._callback]

    def reserve(self, *sizes: int) -> None:
        """Check that there is scratch space for arrays of these sizes in bytes."""
        if needed := sum(size for size in sizes if self.spills(size)):
            check_room(self.scratch, needed, "scratch")

    def compute(self, *arrays: Any) -> tuple[Any, ...]:
        return dask.compute(*arrays, **self._options)

    def gather(self, *arrays: da.Array) -> list[Any]:
        """As `compute`, for a local job: each task copies its own block into place."""
        targets = [np.empty(array.shape, array.dtype) for array in arrays]
        tasks = [_outputs(partial(_copied, t), [a], a.chunks) for a, t in zip(arrays, targets, strict=True)]
        dask.persist(*tasks, **self._options)
        return targets

    def reduce(
        self, function: Callable[..., Output], inputs: Sequence[da.Array | None], chunks: Chunks, merge: Merge = np.add
    ) -> Any:
        """Merge the summaries of `function(region, *blocks)` over the blocks of `chunks`.

        Each input has one block for each region, in the same order, or is None.
        """
        return self.compute(_reduced(_outputs(function, inputs, chunks), merge))[0][0]

    def keep(
        self,
        function: Callable[..., Output],
        inputs: Sequence[da.Array | None],
        chunks: Chunks,
        cell: tuple[int, ...] | None = None,
        *,
        dtype: np.dtype | type = np.float32,
        merge: Merge = np.add,
        into: str | None = None,
    ) -> tuple[Kept, Any]:
        """As `reduce`, and keep the array that the blocks make up, from the same read.

        `cell` is the shape in which it will be read back, by default that of its blocks.
        `into` names a lasting store for it.
        """
        shape = tuple(map(sum, chunks))
        if into is None and not self.spills(math.prod(shape) * np.dtype(dtype).itemsize):
            (outputs,) = dask.persist(_outputs(function, inputs, chunks), **self._options)
            blocks = {index: (_block_of, (outputs.name, *index)) for index in np.ndindex(outputs.numblocks)}
            kept = from_tasks(fresh_name("kept"), blocks, chunks, dtype, outputs)
            return kept, self.compute(_reduced(outputs, merge))[0][0]
        if into is None:
            lease = Lease(self.scratch)
            self._endings.append(lease.end)
            store = Stored(lease.url, lease)
        else:
            store = Stored(into)
        cell = cell or tuple(sizes[0] for sizes in chunks)
        store.create(shape, dtype, cell_within(chunks, cell), checked=into is not None)
        return store, self.reduce(partial(_written, function, store), inputs, chunks, merge)


def unchanged(region: Region, block: np.ndarray) -> Output:
    """The function that makes `Workspace.keep` keep an array as it is."""
    return Output(block)


def in_chunks(kept: Kept, chunks: Chunks) -> da.Array:
    return kept.blocks(chunks) if isinstance(kept, Stored) else kept.rechunk(chunks, method="tasks")
