"""A prior for vessels: thin lines that a Potts prior would wear away.

A line is a hidden Markov chain of square cross-sections, one to three voxels wide, that runs along an axis and may
drift sideways by a voxel a step. A filter in each direction gathers the evidence along it, so a line can be followed
where no single voxel gives it away. Nearby sections exclude each other.
"""

import numpy as np
from scipy import ndimage

from xstmix.maths.lattice import Coupling, nearest_weight

CLIP = 6.0  # nats that one voxel can give
_BEGIN, _GO_ON = 1e-6, 0.97
_DRIFT = np.array([0.2, 0.6, 0.2], np.float32)
_WIDEN = np.array([[0.8, 0.1, 0.02], [0.18, 0.8, 0.18], [0.02, 0.1, 0.8]], np.float32)
_RIVALS = np.ones(7, np.float32)


def _spread(values: np.ndarray, weights: np.ndarray, axes: list[int]) -> np.ndarray:
    for axis in axes:
        values = ndimage.correlate1d(values, weights, axis, mode="constant")
    return values


def _boxed(values: np.ndarray, sides: dict[int, int], back: bool = False) -> np.ndarray:
    """Sums over each section or, `back`, over the sections that hold each voxel."""
    for axis, side in sides.items():
        if side > 1:
            box = np.array([side > 2, 1, 1], np.float32)
            values = _spread(values, box[::-1] if back else box, [axis])
    return values


def _along(ratio: np.ndarray, shares: dict[int, float]) -> np.ndarray:
    """For lines along the first axis of (step, image, a, b). `shares` are the other axes' voxels per finest voxel."""
    across = list(shares)
    sections = [{axis: round(width * share) for axis, share in shares.items()} for width in (1, 2, 3)]
    fits = np.exp(np.stack([_boxed(ratio, sides) for sides in sections], axis=1).clip(-20, 20))
    fits = np.stack([fits, fits[::-1]], axis=2)  # (step, width, direction, image, a, b)
    expected, seen = np.empty_like(fits), np.zeros_like(fits[0])
    for step, fit in enumerate(fits):
        carried = _spread((_WIDEN @ seen.reshape(3, -1)).reshape(seen.shape), _DRIFT, across)
        expected[step] = _BEGIN + _GO_ON * carried
        seen = expected[step] * fit
        seen /= 1 + _spread(seen.sum(axis=0), _RIVALS, across)
    odds = expected[:, :, 0] * expected[::-1, :, 1] * fits[:, :, 0] / np.float32(_BEGIN)
    odds /= 1 + _spread(odds.sum(axis=1, keepdims=True), _RIVALS, across)
    return np.sum([_boxed(odds[:, w], sides, back=True) for w, sides in enumerate(sections)], axis=0)


def trace(ratio: np.ndarray, coupling: Coupling) -> np.ndarray:
    """The probability that each voxel lies on a line, from its log-likelihood `ratio` (B, n0, n1, n2) for that."""
    ratio = np.fmax(ratio, -CLIP).clip(max=CLIP).astype(np.float32)
    best = np.zeros_like(ratio)
    for axis in np.flatnonzero(coupling):
        others = np.delete(coupling, axis) / nearest_weight(coupling)
        shares = {place: share for place, share in zip((-2, -1), others, strict=True) if share}
        found = _along(np.ascontiguousarray(np.moveaxis(ratio, axis + 1, 0)), shares)
        np.maximum(best, np.moveaxis(found, 0, axis + 1), out=best)
    return np.minimum(best, 1)
