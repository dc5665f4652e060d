"""Finding samples and frames that are artefacts, so that they can be left out."""

from dataclasses import replace

import numpy as np

from xstmix.maths.curves import Units
from xstmix.maths.model import Model
from xstmix.search.sample import Sample

_FRAMES = 12  # with fewer, a spike cannot be told from the curve
_RARE = 0.002  # the share of voxels with spikes below which it is enough to distrust them whole
_WIDTHS = 5  # noise standard deviations


def with_spike_limits(sample: Sample) -> Units | None:
    """Units that drop spikes, if many voxels have some.

    A spike lies further from its voxel's level than any group of neighbours does in that frame, by far.
    """
    tile, adjacent = sample.tile(levelled=True), sample.adjacent
    if sample.units.used.sum() < _FRAMES or sample.n < 200 or not len(adjacent):
        return None
    some = np.abs(tile.y[:: sample.n // 1500 + 1])
    widths = np.quantile(some, 1 - 0.32 * sample.observed, axis=0)
    margin = _WIDTHS * np.maximum(widths, np.median(widths)) + 1e-3
    if (some > 1.2 * margin).any(axis=1).mean() < _RARE:
        return None
    sizes = np.abs(np.pad(tile.y, ((0, 1), (0, 0))))  # a lacking neighbour is the last row
    supported = np.zeros(sizes.shape[1], np.float32)
    for ahead, behind in zip(adjacent[::2], adjacent[1::2], strict=True):
        supported = np.maximum(supported, np.minimum(np.minimum(sizes[ahead], sizes[behind]), sizes[:-1]).max(axis=0))
    limits = (1.5 * supported + margin).astype(np.float32)
    return replace(sample.units, spike_limits=limits) if (sizes > limits).any(axis=1).mean() > _RARE else None


def artefact_frames(model: Model) -> np.ndarray:
    """The frames (T,) that are nearly all that parts some cluster from another, as a dropout would."""
    used = model.units.used
    frames, shapes = np.zeros(len(used), bool), model.shapes[:, used]
    for k in range(1, model.K if used.sum() >= _FRAMES else 0):
        gaps = shapes[:k] - shapes[k]
        if model.levelled:
            gaps -= np.median(gaps, axis=1, keepdims=True)
        parts = gaps**2 * model.weights.mean(axis=0)[used]
        frames[np.flatnonzero(used)[parts.argmax(axis=1)[parts.max(axis=1) > 0.8 * parts.sum(axis=1)]]] = True
    return frames
