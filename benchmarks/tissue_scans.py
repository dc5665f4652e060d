"""The scans of the tissue benchmark, and the peers' results on them."""

import functools
import hashlib
import importlib
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import xarray as xr

import xstmix
from xstmix.inputs.geometry import grid_coords


@dataclass(frozen=True)
class Scan:
    """An image with its mask, reference labels and, if it is known, its bias field."""

    image: np.ndarray
    mask: np.ndarray
    spacing: tuple[float, ...]
    truth: np.ndarray
    bias: np.ndarray | None = None

    def segment(self, **options) -> xr.Dataset:
        coords = grid_coords(self.image.shape, np.diag([*self.spacing, 1.0]))
        return xstmix.segment(xr.DataArray(self.image, dims=("x", "y", "z"), coords=coords), mask=self.mask, **options)

    def dice(self, labels: np.ndarray) -> np.ndarray:
        """That of CSF, GM and WM."""
        pairs = [(np.asarray(labels) == k, self.truth == k) for k in (1, 2, 3)]
        return np.array([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])

    def bias_error(self, bias: np.ndarray) -> float:
        """The r.m.s. error within the mask, in per cent, apart from a constant factor."""
        return float(100 * np.log(np.asarray(bias)[self.mask] / self.bias[self.mask]).std())


@dataclass(frozen=True)
class Scans:
    """The evaluation folder, which holds `acceptance/t1_phantom.py` and `data/`."""

    folder: Path

    def phantom(self, voxel: int, noise: float, bias: float, seed: int = 0) -> Scan:
        subject = self._anatomy(voxel, seed)
        image, field = self._generator().scan(subject, noise, bias, seed, texture=2)
        return Scan(image, subject["mask"], (float(voxel),) * 3, subject["labels"], field)

    def simulated(self) -> Scan:
        image, mask, truth = (self._read(f"t1_simulated/{name}") for name in ("t1", "mask", "reference"))
        return Scan(image, mask > 0, (2.0,) * 3, truth)

    def subject(self) -> Scan:
        """Its reference is the largest of FSL FAST's fractions: a peer's result, and not the truth."""
        image, grey, white = (self._read(f"t1_subject/{name}") for name in ("bet", "pve_1", "pve_2"))
        grey, white = grey / grey.max(), white / white.max()
        return Scan(image, image > 0, (1.0,) * 3, (np.argmax([1 - grey - white, grey, white], 0) + 1) * (image > 0))

    def _read(self, name: str) -> np.ndarray:
        return nibabel.load(self.folder / "data" / f"{name}.nii.gz").get_fdata(dtype=np.float32)

    def _generator(self):
        if (path := str(self.folder / "acceptance")) not in sys.path:
            sys.path.append(path)
        return importlib.import_module("t1_phantom")

    @functools.cache  # noqa: B019
    def _anatomy(self, voxel: int, seed: int) -> dict:
        return self._generator().anatomy(voxel, seed)


def run_peer(python: str, name: str, scan: Scan, cache: Path | None = None) -> dict[str, np.ndarray]:
    """The result of one of `tissue_peers.METHODS`, run by the interpreter `python` unless `cache` has it."""
    digest = hashlib.sha1(scan.image.tobytes() + scan.mask.tobytes()).hexdigest()[:16]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "scan.npz"), Path(cache or folder, f"{name}-{digest}.npz")
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            np.savez(source, image=scan.image, mask=scan.mask, spacing=scan.spacing)
            script = Path(__file__).with_name("tissue_peers.py")
            subprocess.run([python, script, name, source, target], check=True)
        with np.load(target) as result:
            return dict(result)
