"""Small scans and their files, with a different length on every axis so that no transposition goes unseen."""

import functools
import json
import os
from html.parser import HTMLParser
from pathlib import Path

import nibabel as nib
import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

import xstmix

# Public scans, which are not part of the project. Tests that need them skip without them.
PUBLIC = Path(os.environ.get("XSTMIX_SHARED", Path(__file__).parents[2] / "shared")) / "data"
SHAPE = (14, 11, 5)
TIMES = 2.0 * np.arange(18)
CURVES = np.array([200 + 3 * TIMES, 300 + 150 * np.exp(-(((TIMES - 14) / 6) ** 2)), 500 - 4 * TIMES])
TRUTH = np.ones(SHAPE, np.uint8)
TRUTH[6:, :6], TRUTH[9:, 6:, 1:] = 2, 3
STRAIGHT = nib.affines.from_matvec(np.diag([2.0, 2.5, 4.0]), [-13, -12, 7])
OBLIQUE = nib.affines.from_matvec(
    Rotation.from_euler("xyz", [12, -7, 20], degrees=True).as_matrix() * [-2, 2.5, 4], [30.5, -41.25, 9]
)


def values(noise=12, seed=0):
    """(x, y, z, time), in whole numbers, so that narrow dtypes hold them exactly."""
    samples = CURVES[TRUTH - 1] + noise * np.random.default_rng(seed).standard_normal((*SHAPE, len(TIMES)))
    return samples.round().astype(np.float32)


def scan(samples=None, **options):
    samples = values(**options) if samples is None else samples
    return xr.DataArray(samples, {"time": ("time", TIMES, {"units": "s"})}, ("x", "y", "z", "time"), "signal")


def image(samples=None, affine=STRAIGHT, step=2.0, unit="sec", kind=nib.Nifti1Image):
    made = kind(values() if samples is None else samples, affine)
    if made.ndim > 3:
        made.header.set_zooms((*made.header.get_zooms()[:3], step, *[1] * (made.ndim - 4)))
    made.header.set_xyzt_units("mm", unit)
    return made


def nifti(path, samples=None, sidecar=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image(samples, **options).to_filename(path)
    if sidecar is not None:
        path.with_name(path.name.split(".")[0] + ".json").write_text(json.dumps(sidecar))
    return path


@functools.cache
def _fitted():
    return xstmix.fit(xstmix.open(image(affine=OBLIQUE)).assign_attrs(units="Bq/mL"), 3)


def fitted():
    """A fit of the oblique scan, whose labels are `TRUTH`."""
    return _fitted().copy(deep=True)


@functools.cache
def head():
    """A coarse T1 phantom as a nibabel image."""
    t1 = xstmix.datasets.t1(voxel=5)["signal"].transpose("x", "y", "z")
    return image(t1.values, np.diag([5.0, 5, 5, 1]))


@functools.cache
def _segmented():
    return xstmix.segment(head(), atlas=None)


def segmented():
    return _segmented().copy(deep=True)


def contents(folder):
    """Every file under `folder` with its bytes."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Page(HTMLParser):
    """The elements and the text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + "\n"
