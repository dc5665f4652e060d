"""What the generated examples are made of."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import ndimage


def smooth_noise(rng: np.random.Generator, shape: Sequence[int], width: float | Sequence[float]) -> np.ndarray:
    """A random field of mean 0 and variance 1, with features about `width` voxels across."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), width, mode="wrap")
    return (field - field.mean()) / field.std()


def territories(rng: np.random.Generator, shape: Sequence[int], K: int, width: float | Sequence[float]) -> np.ndarray:
    """Labels 1 to K in rounded regions of like total size."""
    return 1 + np.stack([smooth_noise(rng, shape, width) for _ in range(K)]).argmax(axis=0)


def gamma_variate(times: np.ndarray, onset: float, rise: float, sharpness: float = 2.5) -> np.ndarray:
    """A pulse that begins at `onset`, and peaks at 1 after `rise`."""
    x = np.maximum(times - onset, 0) / rise
    return (x * np.exp(1 - x)) ** sharpness


def example(
    signal: np.ndarray, truth: np.ndarray, times: np.ndarray, spacing: Sequence[float], units: str
) -> xr.Dataset:
    dims = ("z", "y", "x")[-truth.ndim :]
    coords = {
        dim: (dim, step * np.arange(n, dtype=float), {"units": "mm"})
        for dim, n, step in zip(dims, truth.shape, spacing, strict=True)
    }
    variables = {
        "signal": ((*dims, "time"), signal.astype(np.float32, copy=False), {"units": units}),
        "truth": (dims, truth.astype(np.int16)),
    }
    coords |= {"time": ("time", times, {"units": "s"})}
    return xr.Dataset(variables, coords)
