"""A generated T1-weighted brain with known tissues. It is built from ellipsoids, and owes nothing to any atlas."""

import numpy as np
import xarray as xr

from xstmix.inputs.geometry import grid_coords
from xstmix.tissue.options import TISSUES

_BOX = np.array([(-76.0, 76.0), (-110.0, 78.0), (-72.0, 86.0)])  # mm, from the anterior commissure
_BRIGHTNESS = (0.3, 0.72, 1.0)  # CSF, GM, WM
_NUCLEI_BRIGHTNESS = 0.83
_CORTEX = 4.2  # mm thick

# The centre and half-axes in mm of ellipsoids in the right half of the brain.
_CEREBRUM = [((6, -20, 22), (60, 82, 56)), ((42, -20, -12), (27, 46, 30)), ((16, 34, 10), (38, 36, 34))]
_CEREBELLUM = [((18, -62, -36), (38, 30, 28))]
_STEM = [((0, -28, -28), (15, 15, 42))]
_VENTRICLES = [((8, -2, 19), (7, 28, 6)), ((24, -40, 13), (7, 13, 9)), ((0, -12, 0), (2, 14, 9))]
_FISSURES = [((41, 0, 0), (2.5, 24, 14)), ((52, -16, 13), (16, 24, 2.5)), ((0, -42, 0), (8, 8, 10))]  # lined by cortex
_ISLANDS = [((13, 13, 5), (6, 11, 12)), ((26, -16, -18), (9, 22, 8))]  # caudate nucleus, hippocampus
_NUCLEI = [((11, -19, 6), (10, 15, 9)), ((25, 1, 1), (6, 17, 10))]  # thalamus, putamen

Points = tuple[np.ndarray, ...]


def t1(seed: int = 0, *, voxel: float = 2.0, noise: float = 4.0, bias: float = 30.0) -> xr.Dataset:
    """A skull-stripped brain with a folded cortex, ventricles and deep grey nuclei.

    Parameters
    ----------
    seed
        Sets the folds, the bias field and the noise.
    voxel
        The voxel size in mm.
    noise
        The Rician noise's standard deviation, in per cent of white matter.
    bias
        The range of the bias field in per cent: 30 spans 0.85 to 1.15 within the brain.

    Returns
    -------
    Dataset
        ``signal``, ``truth`` (1 CSF, 2 GM, 3 WM, 0 outside) and the true ``bias``, over x, y and z.
    """
    if not (voxel > 0 and noise >= 0 and 0 <= bias < 200):
        raise ValueError(f"Expected voxel > 0, noise >= 0 and 0 <= bias < 200, found {voxel}, {noise} and {bias}.")
    rng = np.random.default_rng(seed)
    points = np.ix_(*(np.arange(low, high, voxel, dtype=np.float32) for low, high in _BOX))
    fractions, nuclei, inside = _anatomy(rng, points, voxel)
    field = _waves(rng, points, 320)[0]
    field = 1 + bias / 100 * ((field - field[inside].min()) / np.ptp(field[inside]) - 0.5)
    clean = np.tensordot(_BRIGHTNESS, fractions, 1) + (_NUCLEI_BRIGHTNESS - _BRIGHTNESS[1]) * nuclei
    real, imaginary = noise / 100 * rng.standard_normal((2, *inside.shape), np.float32)
    affine = np.diag([voxel, voxel, voxel, 1.0])
    affine[:3, 3] = _BOX[:, 0]
    images = {
        "signal": ((1000 * np.hypot(clean * field + real, imaginary) * inside).astype(np.float32), "T1-weighted"),
        "truth": (((fractions.argmax(0) + 1) * inside).astype(np.uint8), f"true tissue: {', '.join(TISSUES)}"),
        "bias": (np.where(inside, field, 1).astype(np.float32), "true bias field"),
    }
    return xr.Dataset(
        {name: (("x", "y", "z"), values, {"long_name": meaning}) for name, (values, meaning) in images.items()},
        grid_coords(inside.shape, affine),
    )


def _anatomy(rng: np.random.Generator, points: Points, voxel: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fractions (3, x, y, z) of the tissues, the fraction of bright nuclei, and the mask."""

    def filled(depth: np.ndarray) -> np.ndarray:
        return np.clip(0.5 + depth / voxel, 0, 1)

    cerebrum, cerebellum, stem = (_depth(points, part) for part in (_CEREBRUM, _CEREBELLUM, _STEM))
    cerebrum = np.minimum(cerebrum, np.maximum(points[2] + 20, np.minimum(np.abs(points[0]) - 18, points[1] + 45)))
    outer = np.maximum(cerebrum, cerebellum)
    height, slope = _waves(rng, points, 32)
    midline = np.hypot(points[0], np.maximum(cerebrum - 40, 0))
    sulci = np.hypot(height / slope, np.maximum(np.minimum(outer, midline + 8) - 16, 0))
    under = np.minimum(np.minimum(outer - 1, -_depth(points, _FISSURES)), np.minimum(sulci, midline) - 0.7)
    tissue = filled(np.maximum(under, stem - 1))
    white = filled(np.maximum(np.minimum(under - _CORTEX, np.maximum(cerebrum, cerebellum - 12)), stem - 1))
    nuclei = filled(_depth(points, _NUCLEI))
    white *= (1 - nuclei) * filled(-_depth(points, _ISLANDS))
    dry = filled(-_depth(points, _VENTRICLES))
    fractions = np.stack([1 - tissue * dry, (tissue - white) * dry, white * dry])
    return fractions, nuclei * tissue * dry, np.maximum(outer, stem) > -1.5


def _depth(points: Points, ellipsoids: list) -> np.ndarray:
    """About how many mm each point lies within the ellipsoids or their mirror images; negative outside."""
    depths = []
    for centre, half in ellipsoids:
        scaled = [(x - c + 1e-3) / h for x, c, h in zip((np.abs(points[0]), *points[1:]), centre, half, strict=True)]
        radius = np.sqrt(sum(u**2 for u in scaled))
        depths.append((1 - radius) * radius / np.sqrt(sum((u / h) ** 2 for u, h in zip(scaled, half, strict=True))))
    return np.max(depths, axis=0)


def _waves(rng: np.random.Generator, points: Points, wavelength: float) -> tuple[np.ndarray, np.ndarray]:
    """A sum of plane waves in random directions, and the length of its gradient."""
    directions = rng.standard_normal((3, 24))
    k = 2 * np.pi / wavelength * directions / np.linalg.norm(directions, axis=0)
    along = [np.exp(1j * x.reshape(-1, 1) * row).astype(np.complex64) for x, row in zip(points, k, strict=True)]
    amplitudes = np.exp(2j * np.pi * rng.random(k.shape[1])) * np.vstack([np.ones(k.shape[1]), 1j * k])
    height, *gradient = (
        ((along[0][:, None] * along[1] * a.astype(np.complex64)) @ along[2].T).real for a in amplitudes
    )
    return height, np.linalg.norm(gradient, axis=0)
