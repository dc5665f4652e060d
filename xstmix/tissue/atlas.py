"""Probabilistic atlases, and the ICBM152 2009a maps that nilearn ships."""

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xstmix.tissue.myelin import outline
from xstmix.tissue.sample import BRAIN_LENGTH


@dataclass(frozen=True)
class Atlas:
    """Maps (M, n0, n1, n2), 0 outside the brain: the probabilities of CSF, GM and WM, then any regions of `myelin`.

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
        return cls(np.maximum(maps, 0) / total.max(), affine, name)


def require(*packages: str) -> None:
    """Say what to install if a package of the `atlas` extra is absent."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise ImportError(
            f"Registering the atlas needs {' and '.join(missing)}. Install the extra with pip install '.[atlas]', "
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
    return Atlas(np.concatenate([tissues, outline(tissues[2], affine)]).astype(np.float32), affine, "icbm152")


def _read(name: str) -> tuple[np.ndarray, np.ndarray]:
    """One map at 1 mm. Importing nilearn takes longer than a segmentation, so its file is read directly if found."""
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
