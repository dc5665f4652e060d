"""Perfusion, PET and fMRI examples, each with the troubles of its kind."""

import numpy as np
import xarray as xr
from scipy import ndimage

from xstmix.datasets.parts import example, gamma_variate, smooth_noise, territories

# Onset and rise in seconds, then the heights of the first pass and of the plateau.
_CHEST = {
    "chest wall": (24, 16, 3, 12),
    "lung": (8, 6, 45, 14),
    "liver": (26, 22, 10, 62),
    "right ventricle": (4, 5, 190, 52),
    "myocardium": (15, 9, 34, 40),
    "left ventricle": (11, 6, 160, 60),
    "perfusion defect": (19, 13, 6, 24),
}


def perfusion(size: int = 128, noise: float = 22, *, seed: int = 0) -> xr.Dataset:
    """A slice of first-pass cardiac MRI in 60 frames, under coil shading and on a textured baseline. K=7.

    The regions are chest wall, lung, liver, right ventricle, myocardium, left ventricle and a perfusion defect.
    """
    rng, shape, times = np.random.default_rng(seed), (size, size), np.arange(60.0)
    y, x = (
        (np.indices(shape) + 0.5) / size * 2 - 1 + 0.012 * np.stack([smooth_noise(rng, shape, size / 16) for _ in "yx"])
    )

    def oval(row: float, column: float, height: float, width: float) -> np.ndarray:
        return np.hypot((y - row) / height, (x - column) / width) < 1

    wall = oval(0.12, 0.16, 0.33, 0.33)
    regions = [
        oval(0, 0, 0.84, 0.98),
        oval(0.12, -0.58, 0.48, 0.26) | oval(0.08, 0.66, 0.5, 0.2),
        oval(-0.52, -0.22, 0.22, 0.46),
        oval(0.14, -0.14, 0.32, 0.22),
        wall,
        oval(0.12, 0.16, 0.2, 0.2),
        wall & ~oval(0.12, 0.16, 0.2, 0.2) & (abs(np.arctan2(y - 0.12, x - 0.16) + 0.7) < 0.55),
    ]
    truth = np.select(regions[::-1], list(range(len(regions), 0, -1)))
    curves = np.array(
        [
            peak * gamma_variate(times, onset, rise) + plateau * np.tanh(np.maximum(times - onset, 0) / (2 * rise))
            for onset, rise, peak, plateau in _CHEST.values()
        ]
    )
    shading = 1 + 0.12 * (y * rng.uniform(-1, 1) + x * rng.uniform(-1, 1)) + 0.08 * x * x
    baseline = 150 + 35 * smooth_noise(rng, shape, 1.5)
    signal = shading[..., None] * (baseline[..., None] + curves[truth - 1])
    signal += noise * rng.standard_normal(signal.shape)
    return example(signal * (truth > 0)[..., None], truth, times, (2.5, 2.5), "a.u.")


def _two_tissue(plasma: np.ndarray, K1: float, k2: float, k3: float) -> np.ndarray:
    """The irreversible two-tissue model on steps of one second, with rates per minute."""
    minutes = np.arange(len(plasma)) / 60
    response = K1 * (k3 + k2 * np.exp(-(k2 + k3) * minutes)) / (k2 + k3)
    return np.convolve(plasma, response)[: len(plasma)] / 60


def pet(shape: tuple[int, int, int] = (20, 48, 48), noise: float = 12, *, seed: int = 0) -> xr.Dataset:
    """A dynamic FDG-like scan on 26 frames of 10 s to 10 min, with count noise that is correlated in space. K=5.

    The regions are white matter, grey matter, cerebrospinal fluid, an artery and a small tumour.
    """
    rng = np.random.default_rng(seed)
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    radius = np.sqrt((z / 1.15) ** 2 + (y / 0.95) ** 2 + (x / 0.85) ** 2)
    folds = radius + 0.07 * smooth_noise(rng, shape, [n / 18 for n in shape])
    regions = [
        radius < 1,
        (radius < 1) & (folds > 0.68),
        np.sqrt((z / 0.4) ** 2 + (y / 0.35) ** 2 + (x / 0.16) ** 2) < 1,
        (radius < 1) & (np.hypot(y + 0.55 - 0.1 * z, x - 0.2) < 0.07),
        np.sqrt((z / 1.2 - 0.1) ** 2 + (y - 0.3) ** 2 + (x + 0.35) ** 2) < 0.15,
    ]
    truth = np.select(regions[::-1], list(range(len(regions), 0, -1)))
    durations = np.repeat([10, 20, 60, 120, 300, 600], [6, 6, 3, 5, 2, 4])
    ends = np.cumsum(durations)
    seconds = np.arange(float(ends[-1]))
    plasma = 70 * gamma_variate(seconds, 12, 22) + 12 * np.exp(-seconds / 2200) * np.tanh(seconds / 50) ** 4
    rates = [(0.05, 0.11, 0.045), (0.10, 0.13, 0.06), (0.012, 0.2, 0.01), (0.13, 0.14, 0.13)]
    fine = [_two_tissue(plasma, *row) for row in rates]
    fine.insert(3, plasma)
    clean = (np.add.reduceat(fine, ends - durations, axis=1) / durations)[truth - 1]
    grain = ndimage.gaussian_filter(rng.standard_normal(clean.shape), (0.35, 0.55, 0.55, 0))
    signal = clean + noise * np.sqrt((clean + 2) / durations) * grain / grain.std()
    return example(signal * (truth > 0)[..., None], truth, ends - durations / 2, (3.5, 2.5, 2.5), "kBq/mL")


def fmri(shape: tuple[int, ...] = (64, 64), frames: int = 150, noise: float = 9, *, seed: int = 0) -> xr.Dataset:
    """Four networks that follow their own blocks of activity by 0.7%, with drift and autocorrelated noise. K=4.

    The static anatomy is 20 times stronger than the responses. One frame in 25 is censored, as NaN.
    """
    rng, times = np.random.default_rng(seed), 2.0 * np.arange(frames)
    truth = territories(rng, shape, 4, [min(5, n / 8) for n in shape])
    haemodynamics = gamma_variate(times[:14], 0, 5.5, 5) - 0.15 * gamma_variate(times[:14], 0, 15, 12)
    active = rng.random((4, frames // 7 + 1)).repeat(7, axis=1)[:, :frames] < 0.45
    curves = np.array([np.convolve(row, haemodynamics)[:frames] for row in active]) / haemodynamics.sum()
    white = rng.standard_normal((*shape, frames + 1))
    signal = 5.6 * curves[truth - 1] + noise * (white[..., 1:] + 0.3 * white[..., :-1])
    signal += (800 + 110 * smooth_noise(rng, shape, 1.2))[..., None]
    signal += 7 * smooth_noise(rng, shape, 4)[..., None] * np.linspace(-1, 1, frames)
    signal[..., rng.choice(frames, frames // 25, replace=False)] = np.nan
    return example(signal, truth, times, [3.0] * len(shape), "a.u.")
