"""Probabilistic atlases, and the ICBM152 2009a maps that nilearn ships."""

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xstmix.tissue.sample import BRAIN_LENGTH

# Centre and half-axes in MNI mm, and the turn about the vertical in degrees, of ellipsoids round the right nuclei.
_NUCLEI = {"thalamus": ((11, -19, 6), (14, 20, 13), 20), "putamen and pallidum": ((24, 0, 1), (11, 23, 15), 20)}


@dataclass(frozen=True)
class Atlas:
    """Maps (4, n0, n1, n2), 0 outside the brain: the probabilities of CSF, GM and WM, then of the deep grey nuclei.

    `affine` places them in mm. If it is None, they already lie on the grid of the scan.
    """

    maps: np.ndarray
    affine: np.ndarray | None
    name: str

    @classmethod
    def of(cls, tissues: np.ndarray, affine: np.ndarray | None, name: str) -> "Atlas":
        """An atlas from three maps in any common unit, such as 0 to 255."""
        maps = np.nan_to_num(tissues.astype(np.float32), posinf=0, neginf=0)
        total = maps.sum(0)
        if maps.min() < -0.01 * total.max() or not (maps.max((1, 2, 3)) > 0).all():
            raise ValueError(
                f"The atlas must hold probabilities of CSF, GM and WM, but its maps have minima {maps.min((1, 2, 3))} "
                f"and maxima {maps.max((1, 2, 3))}. Pass three maps that are not empty and not negative."
            )
        if affine is not None:
            spans = [np.ptp(index) + 1 for index in np.nonzero(total > 0.5 * total.max())]
            affine = np.diag([*[BRAIN_LENGTH / (spans * np.linalg.norm(affine[:3, :3], axis=0)).max()] * 3, 1]) @ affine
        return cls(np.concatenate([np.maximum(maps, 0) / total.max(), np.zeros_like(maps[:1])]), affine, name)


def require(*packages: str) -> None:
    """Say what to install if a package of the `atlas` extra is absent."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise ImportError(
            f"Registering the atlas needs {' and '.join(missing)}. Install the extra with pip install 'xstmix[atlas]', "
            "or segment without an atlas: atlas=None, or --atlas none on the command line."
        )


@functools.cache
def icbm152() -> Atlas:
    """ICBM152 at 2 mm, with CSF as what grey and white matter leave over inside the brain."""
    from scipy import ndimage

    (template, _), (grey, _), (white, affine) = (_read(name) for name in ("t1", "gm", "wm"))
    brain, grey, white = _halved(template > 0), _halved(grey) / grey.max(), _halved(white) / white.max()
    brain = np.maximum(brain, ndimage.binary_erosion(ndimage.binary_fill_holes(brain > 0.5)))
    affine = affine @ np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])
    tissues = np.stack([np.maximum(1 - grey - white, 0), grey, white])
    tissues *= brain / tissues.sum(0)
    return Atlas(np.concatenate([tissues, _nuclei(tissues, affine)[None]]).astype(np.float32), affine, "icbm152")


def _read(name: str) -> tuple[np.ndarray, np.ndarray]:
    """One map at 1 mm. Importing nilearn takes longer than a segmentation, so its file is read directly if it is there."""
    import nibabel

    spec = importlib.util.find_spec("nilearn")
    assert spec is not None and spec.origin is not None
    path = Path(spec.origin).parent / "datasets" / "data" / f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz"
    if path.exists():
        image = nibabel.Nifti1Image.from_filename(path)
    else:
        from nilearn import datasets

        image = getattr(datasets, f"load_mni152_{name}_template".replace("_t1", ""))(resolution=1)
    return np.asarray(image.dataobj), image.affine


def _halved(values: np.ndarray) -> np.ndarray:
    for _ in range(3):
        values = np.moveaxis(np.add(values[:-1:2], values[1::2], dtype=np.float32), 0, -1)
    return values / 8


def _nuclei(tissues: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The thalamus, putamen and pallidum. ICBM152 calls them half white, so a little grey near them is enough."""
    x, y, z = np.ix_(*(affine[i, 3] + affine[i, i] * np.arange(n) for i, n in enumerate(tissues.shape[1:])))
    near = np.zeros(tissues.shape[1:])
    for centre, half, turn in _NUCLEI.values():
        dx, dy, cos, sin = np.abs(x) - centre[0], y - centre[1], np.cos(np.radians(turn)), np.sin(np.radians(turn))
        offsets = cos * dx + sin * dy, cos * dy - sin * dx, z - centre[2]
        radius = np.sqrt(sum((offset / length) ** 2 for offset, length in zip(offsets, half, strict=True)))
        near = np.maximum(near, np.clip((1.15 - radius) / 0.2, 0, 1))
    return near * np.clip((0.88 - tissues[2]) / 0.2, 0, 1)
