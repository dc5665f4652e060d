"""Finding regions too small to be in the sample, by how badly the model fits them."""

import numpy as np

from xstmix.maths.block import Reading

_MOST_PATCHES = 16


def standing_out(reading: Reading) -> np.ndarray:
    """The patches whose misfit is well beyond what the largest of so many ordinary ones would be, worst first."""
    pieces = np.hstack(reading.misfits)
    patches, which = np.unique(pieces[0].astype(np.int64), return_inverse=True)
    excess, voxels = np.bincount(which, pieces[1]), np.bincount(which, pieces[2])
    score = (excess - voxels * np.median(excess / voxels)) / np.sqrt(voxels)
    spread = max(np.quantile(score, 0.84) - np.median(score), 1e-3)
    worst = np.argsort(-score, kind="stable")[: max(_MOST_PATCHES, len(reading.sums.sizes) // 3)]
    return patches[worst[score[worst] > spread * (np.sqrt(2 * np.log(len(patches))) + 1.2)]]
