"""A learned model of one scan, and what it says about any block of that scan."""

from dataclasses import dataclass

import numpy as np

from xstmix.tissue.bias import Field
from xstmix.tissue.context import REACH, Context, describe
from xstmix.tissue.grids import Grid, Positions
from xstmix.tissue.mixtures import Mixtures
from xstmix.tissue.windows import blend

_FLOOR = 1e-6  # of a probability
_CONTEXT_SHARE = 0.6  # of the evidence; the windows give the rest. Their errors differ, so together they do better
_ATLAS_FLOOR = 0.03  # no tissue is ruled out anywhere


@dataclass(frozen=True)
class Scale:
    """The map from the scan's units to ones in which no signal is near 0 and WM near 1, for each channel.

    It comes from quantiles within the mask, so labels depend on neither the scan's unit nor its offset.
    """

    origin: np.ndarray  # (D, 1, 1, 1)
    unit: np.ndarray

    def corrected(self, values: np.ndarray, field: Field, at: Positions) -> np.ndarray:
        """`values` (D, n0, n1, n2) in the new units, without the bias `field`, and clipped to `limits`."""
        x = (values - self.origin) / self.unit
        x *= np.exp(-field.log_gain(at))
        return np.clip(x, *self.limits, out=x)

    def typical(self, x: np.ndarray) -> np.ndarray:
        """Where corrected values are all present and were not clipped."""
        low, high = self.limits
        return ((x > low) & (x < high)).all(0)

    @property
    def limits(self) -> tuple[np.float32, np.ndarray]:
        """Beyond these lie fat, vessels and faults. Channels after the first, such as T2, may have bright CSF."""
        return np.float32(-0.25), np.array([1.5, *[2.5] * (len(self.unit) - 1)], np.float32).reshape(self.unit.shape)


@dataclass(frozen=True)
class Anatomy:
    """An atlas on the scan."""

    grid: Grid
    log_prior: np.ndarray  # (3, *grid.shape)
    nuclei: np.ndarray  # (*grid.shape): how far each point belongs to the deep grey nuclei
    nuclei_depth: float = 0.0  # their brightness, from 0 for that of the cortex to 1 for WM

    @classmethod
    def of(cls, grid: Grid, maps: np.ndarray, weight: float) -> "Anatomy":
        """From the maps of an `Atlas`. The prior is relative to each tissue's abundance, which the mixtures know."""
        tissues, nuclei = maps[:3].copy(), maps[3]
        tissues[1:] += np.stack([nuclei, -nuclei]) * tissues[2]
        tissues[0] += np.maximum(1 - tissues.sum(0), 0)
        log_prior = np.log((tissues + _ATLAS_FLOOR) / (maps[:3].sum((1, 2, 3), keepdims=True) / maps[:3].sum()))
        return cls(grid, weight * log_prior, nuclei)

    def darken_nuclei(self, x: np.ndarray, means: np.ndarray, at: Positions) -> None:
        """Map the brightness of the deep nuclei to that of the cortex in `x`, and keep that of CSF and WM."""
        if self.nuclei_depth > 0:
            share = self.grid.interpolate(self.nuclei, at)
            near = np.nonzero(share > 0.01)
            shift = self.nuclei_depth * (means[2] - means[1])
            grey = np.interp(x[0][near], [means[0, 0], means[1, 0] + shift[0], means[2, 0]], [0, 1, 0])
            x[:, *near] -= shift[:, None] * grey * share[near]


@dataclass(frozen=True)
class Model:
    """Everything that is learned from the sample. Blocks have shape (D, n0, n1, n2), and NaN where there is no data."""

    scale: Scale
    field: Field
    centres: Grid
    brain: Mixtures
    windows: Mixtures
    axes: tuple[int, ...]  # those along which the scan has neighbours
    tempering: float  # the power of the tissues' weights
    anatomy: Anatomy | None = None
    context: Context | None = None

    def corrected(self, values: np.ndarray, at: Positions) -> np.ndarray:
        x = self.scale.corrected(values, self.field, at)
        if self.anatomy is not None:
            self.anatomy.darken_nuclei(x, self.brain.means[0], at)
        return x

    def local(self, x: np.ndarray, at: Positions, used: np.ndarray, channels: np.ndarray | None = None) -> np.ndarray:
        """The windows' combined probabilities (3, n0, n1, n2) of corrected values, from all or some `channels`."""
        components = self.windows.tempered(self.tempering)
        if channels is not None:
            components, x = components.marginal(channels), x[channels]
        return blend(self.centres, components, self.windows.members, at, x, used)

    def core(self, at: Positions) -> tuple[tuple[slice, ...], Positions]:
        """The slices and positions of a block without its halo."""
        part = tuple(slice(REACH, -REACH) if axis in self.axes else slice(None) for axis in range(3))
        return part, [x[s] for x, s in zip(at, part, strict=True)]

    def features(self, values: np.ndarray, at: Positions, where: np.ndarray) -> np.ndarray:
        """What `Context` knows of the neighbours of the voxels `where`, (F, n), in a block with a halo of `REACH`."""
        return np.concatenate(list(describe(self.corrected(values, at)[0], where, self.axes)), axis=1)

    def log_likelihood(self, values: np.ndarray, at: Positions) -> np.ndarray:
        """The evidence (3, ...) for each tissue in a block with a halo of `REACH`; NaN without the first channel."""
        padded = self.corrected(values, at)
        part, at = self.core(at)
        x = padded[:, *part]
        out = np.full((3, *x.shape[1:]), np.nan, np.float32)
        for channels, used in _patterns(x):
            evidence = np.log(_pick(self.local(x, at, used, channels), used) + _FLOOR)
            if self.context is not None:
                placed = self.context.tissues(describe(padded[0], used, self.axes), _pick(x[channels], used), channels)
                evidence += _CONTEXT_SHARE * (np.log(placed + _FLOOR) - evidence)
            if self.anatomy is not None:
                evidence += _pick(self.anatomy.grid.interpolate(self.anatomy.log_prior, at), used)
            for plane, row in zip(out, evidence, strict=True):
                plane[used] = row
        return out


def _pick(planes: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.stack([plane[where] for plane in planes])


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
