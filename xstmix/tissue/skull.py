"""Notice a scan that was not skull-stripped."""

import numpy as np

_ADVICE = (
    "It needs a brain mask: pass mask=, or --mask on the command line. SynthStrip, HD-BET and FSL's bet can make one."
)


def check_stripped(values: np.ndarray) -> None:
    """Raise if a T1-weighted image (n0, n1, n2), with NaN for its blank background, shows air or a skull."""
    present = values[np.isfinite(values)]
    low, high = np.quantile(present, [0.005, 0.97])
    bright = values > low + 0.25 * (high - low)
    sides = [np.moveaxis(bright, axis, 0)[::way] for axis in range(3) if bright.shape[axis] > 1 for way in (1, -1)]
    if (shells := sum(map(_has_shell, sides))) >= max(2, len(sides) / 2):
        raise ValueError(
            f"The scan seems to include the skull: on {shells} of its {len(sides)} sides a dark layer lies under a "
            f"bright one. {_ADVICE}"
        )
    if (dark := 1 - bright.sum() / present.size) > 0.5 and low < 0.3 * high:
        raise ValueError(f"The scan's background is not blank: {dark:.0%} of its voxels are as dark as air. {_ADVICE}")


def _has_shell(bright: np.ndarray) -> bool:
    """Whether most long rays down the first axis turn dark soon after they enter the head, and then bright again."""
    rays = bright.reshape(len(bright), -1)
    counts = rays.sum(0)
    rays = rays[:, counts >= 0.7 * np.quantile(counts[counts > 0], 0.9)] if counts.any() else rays
    solid = rays[:-1] & rays[1:]  # one bright voxel may be noise
    depths = solid.argmax(0) + np.arange(max(int(rays.sum(0).mean() / 3), 2))[:, None]
    dark = 1 - np.take_along_axis(rays, np.minimum(depths, len(rays) - 1), 0).mean(1)
    return bool(dark.max() > 0.45 and dark[dark.argmax() :].min() < 0.5 * dark.max())
