"""Sets A and B after Blekas et al. (2007). The paper gives no image, curves or definition of SNR: these are ours."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from xstmix.datasets.parts import example, territories


def curves_a(frames: int = 50) -> np.ndarray:
    """A Gaussian, a Rayleigh and a logarithmic curve, each peaking at 1, as (3, frames)."""
    x = np.linspace(0, 1, frames)
    curves = np.array([np.exp(-20 * (x - 0.55) ** 2), x * np.exp(-8 * x**2), np.log1p(6 * x)])
    return curves / curves.max(axis=1, keepdims=True)


def curves_b(K: int = 3, frames: int = 50, seed: int = 0) -> np.ndarray:
    """Polynomials of degree 6 with standard normal Chebyshev coefficients, as (K, frames)."""
    coefficients = np.random.default_rng([seed, 1]).standard_normal((7, K))
    return np.polynomial.chebyshev.chebval(np.linspace(-1, 1, frames), coefficients)


def _noisy(curves: np.ndarray, shape: Sequence[int], snr: float, missing: float, seed: int) -> xr.Dataset:
    rng = np.random.default_rng(seed)
    truth = territories(rng, shape, len(curves), [min(7, n / 8) for n in shape])
    signal = rng.standard_normal((*shape, curves.shape[1]), np.float32)
    signal *= np.float32(np.sqrt(curves.var(axis=0).mean() * 10 ** (-snr / 10)))
    signal += curves.astype(np.float32)[truth - 1]
    if missing:
        signal[rng.random(signal.shape, np.float32) < missing] = np.nan
    return example(signal, truth, np.arange(curves.shape[1], dtype=float), [1.0] * len(shape), "a.u.")


def set_a(
    snr: float = -10, missing: float = 0, *, shape: Sequence[int] = (96, 96), frames: int = 50, seed: int = 0
) -> xr.Dataset:
    """Three regions with the curves of `curves_a`, in white noise.

    `snr` is in dB: the variance between the curves, averaged over time, over the noise variance. Each sample is NaN
    with probability `missing`.
    """
    return _noisy(curves_a(frames), shape, snr, missing, seed)


def set_b(
    snr: float = -10,
    missing: float = 0,
    *,
    K: int = 3,
    shape: Sequence[int] = (96, 96),
    frames: int = 50,
    seed: int = 0,
) -> xr.Dataset:
    """K regions with the curves of `curves_b`. The rest is as in `set_a`."""
    return _noisy(curves_b(K, frames, seed), shape, snr, missing, seed)
