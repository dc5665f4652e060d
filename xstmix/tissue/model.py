"""A learned model of one scan, and what it says about any block of that scan."""

from dataclasses import dataclass

import numpy as np

from xstmix.tissue.bias import Field
from xstmix.tissue.classifier import Classifier
from xstmix.tissue.context import REACH, Context, Neighbours
from xstmix.tissue.grids import Grid, Positions, pick, place
from xstmix.tissue.mixtures import Design, Mixtures
from xstmix.tissue.myelin import Myelin
from xstmix.tissue.sample import Sample
from xstmix.tissue.scale import Scale

_FLOOR = 1e-6  # of a probability
_CONTEXT_SHARE = 0.6  # of the evidence; the windows give the rest. Their errors differ, so together they do better
_CSF_FAVOUR = 0.45  # nats. Most CSF lies in thin sheets, so the most probable label would undercount it
_ATLAS_FLOOR = 0.03  # no tissue is ruled out anywhere


@dataclass(frozen=True)
class Correction:
    """What makes each tissue equally bright throughout the scan."""

    scale: Scale
    field: Field
    myelin: Myelin | None = None

    def __call__(self, values: np.ndarray, at: Positions) -> np.ndarray:
        """The corrected `values` (D, n0, n1, n2), which lie at the points `at`."""
        x = self.scale.apply(values)
        x /= self.field.gain(at)
        if self.myelin is not None:
            self.myelin.darken(x, at)
        return self.scale.clip(x)


@dataclass(frozen=True)
class Anatomy:
    """An atlas on the scan."""

    grid: Grid
    log_prior: np.ndarray  # (3, *grid.shape)

    @classmethod
    def of(cls, grid: Grid, maps: np.ndarray, weight: float) -> "Anatomy":
        """From the maps of an `Atlas`. The prior is relative to each tissue's abundance, which the mixtures know."""
        tissues = maps[:3].copy()
        tissues[0] += np.maximum(1 - tissues.sum(0), 0)
        log_prior = np.log((tissues + _ATLAS_FLOOR) / (maps[:3].sum((1, 2, 3), keepdims=True) / maps[:3].sum()))
        return cls(grid, weight * log_prior)


@dataclass(frozen=True)
class Model:
    """Everything that is learned from the sample. Blocks have shape (D, n0, n1, n2), and NaN where there is no data."""

    correction: Correction
    design: Design
    centres: Grid
    brain: Mixtures
    windows: Mixtures
    axes: tuple[int, ...]  # those along which the scan has neighbours
    anatomy: Anatomy | None = None
    context: Context | None = None

    def tissues(self, sample: Sample) -> np.ndarray:
        """The windows' combined probabilities (3, n0, n1, n2), and 0 where values are missing or extreme."""
        x = self.correction(sample.values, sample.grid.positions)
        windows = Classifier(self.windows.tempered(self.design.tempering), self.windows.members)
        sites, out = np.flatnonzero(self.correction.scale.typical(x)), np.zeros((3, *sample.grid.shape), np.float32)
        for part, which, weights in self.centres.corners(sample.grid.positions, sites):
            place(windows(pick(x, sites[part]), which, weights), sites[part], out)
        return out

    def features(self, values: np.ndarray, at: Positions, where: np.ndarray) -> np.ndarray:
        """What `Context` knows of the neighbours of the voxels `where`, (F, n), in a block with a halo of `REACH`."""
        return Neighbours(self.correction(values, at)[0], self.axes).describe(self._within_halo(where))

    def log_likelihood(self, values: np.ndarray, at: Positions) -> np.ndarray:
        """The evidence (3, ...) for each tissue in a block with a halo of `REACH`; NaN without the first channel."""
        padded = self.correction(values, at)
        core = tuple(slice(REACH, -REACH) if axis in self.axes else slice(None) for axis in range(3))
        at = [x[part] for x, part in zip(at, core, strict=True)]
        neighbours = Neighbours(padded[0], self.axes)
        out = np.full((3, *map(len, at)), np.nan, np.float32)
        prior = None if self.anatomy is None else self.anatomy.grid.interpolate(self.anatomy.log_prior, at)
        for channels, used in _patterns(padded[:, *core]):
            windows = Classifier(self.windows.tempered(self.design.tempering).marginal(channels), self.windows.members)
            if self.context is not None:
                contexts = Classifier(
                    self.context.mixtures.components.marginal(channels), self.context.mixtures.members
                )
            sites, padded_sites = np.flatnonzero(used), self._within_halo(used)
            for part, which, weights in self.centres.corners(at, sites):
                x = pick(padded, padded_sites[part])[channels]
                evidence = np.log(windows(x, which, weights) + _FLOOR)
                if self.context is not None:
                    placed = contexts(x, *self.context.choose(neighbours.describe(padded_sites[part])))
                    evidence += _CONTEXT_SHARE * (np.log(placed + _FLOOR) - evidence)
                    evidence[0] += _CSF_FAVOUR
                place(evidence if prior is None else evidence + pick(prior, sites[part]), sites[part], out)
        return out

    def _within_halo(self, where: np.ndarray) -> np.ndarray:
        """The flat indices of the voxels `where`, once the block has its halo."""
        return np.flatnonzero(np.pad(where, [(REACH * (axis in self.axes),) * 2 for axis in range(3)]))


def _patterns(x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each set of channels that some voxels have, with those voxels. All have the first channel."""
    present = np.isfinite(x)
    patterns, left = [], present[0].copy()
    while left.any():
        has = present[:, *np.unravel_index(left.argmax(), left.shape)]
        used = (present == has[:, None, None, None]).all(0)
        patterns.append((np.flatnonzero(has), used))
        left &= ~used
    return patterns
