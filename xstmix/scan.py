"""A checked dynamic image, and the means to make passes over it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import xarray as xr

from xstmix.blocks.workspace import DEFAULT_MEMORY, Workspace
from xstmix.em.passes import Passes
from xstmix.em.progress import Progress
from xstmix.em.source import Source
from xstmix.inputs.arrays import ImageLike, as_dataarray
from xstmix.inputs.layout import Layout, find_layout
from xstmix.inputs.masks import MaskLike, align_mask
from xstmix.inputs.times import frame_times
from xstmix.maths.lattice import Coupling, coupling_of

Place: TypeAlias = str | os.PathLike[str]

_RESERVED = ("cluster", "term", "iteration", "K", "direction", "bound")


@dataclass(frozen=True)
class Scan:
    data: xr.DataArray
    layout: Layout
    mask: Any
    times: np.ndarray

    @classmethod
    def of(
        cls,
        data: ImageLike,
        mask: MaskLike | None,
        var: str | None,
        time: str | None,
        space: str | Sequence[str] | None,
    ) -> Self:
        array = as_dataarray(data, var)
        layout = find_layout(array, time=time, space=space)
        if taken := [dim for dim in array.dims if dim in _RESERVED]:
            raise ValueError(f"The result needs the dimension name {taken[0]!r} for itself. Rename it in the data.")
        return cls(array, layout, align_mask(mask, array, layout), frame_times(array, layout))

    @property
    def coupling(self) -> Coupling:
        return coupling_of(self.layout.shape, self.layout.spacing)

    @contextmanager
    def passes(
        self, memory: int | str | None, scratch: Place | None, progress: bool | None, many_reads: bool = False
    ) -> Iterator[Passes]:
        values = self.layout.to_canonical(self.data)
        local = isinstance(values, np.ndarray)
        if local and memory is None:  # whoever holds the data can hold a state of their size
            memory = max(DEFAULT_MEMORY, 4 * values.nbytes)
        with Workspace(memory, scratch, local=local) as workspace, closing(Progress(progress)) as bar:
            workspace.watch(bar)
            mask = np.asarray(self.mask) if local and self.mask is not None else self.mask
            yield Passes(Source(workspace, values, mask, many_reads), bar)
