"""Where a fit stands between two rounds."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from xstmix.blocks.workspace import Kept
from xstmix.maths.model import Model


@dataclass(frozen=True)
class State:
    """`sizes`, `misfit` (K,) and the curves' standard `errors` (K, T) come from the last sums."""

    model: Model
    sizes: np.ndarray
    misfit: np.ndarray
    errors: np.ndarray
    pi: Kept | None = None
    objective: tuple[float, ...] = ()
    converged: bool = False
    scores: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, sizes: np.ndarray) -> Self:
        """Before any round."""
        return cls(model, sizes, np.ones(model.K), np.zeros_like(model.curves))

    @property
    def weights(self) -> np.ndarray:
        """What stands in for π while there is none."""
        if self.model.prior.remembers:
            return np.full(self.model.K, 1 / self.model.K)
        return getattr(self.model.prior, "weights", np.maximum(self.sizes / self.sizes.sum(), 1e-30))
