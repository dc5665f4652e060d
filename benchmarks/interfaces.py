"""Time each feature through the function, the accessor and the command line, on a small and a large generated scan.

    python benchmarks/interfaces.py [--sizes small large] [--repeats 3]

Every call starts from a ``.nii.gz`` file. The function and the accessor run in this process, after one call that is
not timed. The command line runs in a new process, so its time includes imports and writing every output.
"""

import argparse
import gc
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import nibabel as nib
import numpy as np
import xarray as xr

import xstmix

SIZES = {"small": ((20, 48, 48), 3.0), "large": ((100, 128, 128), 1.0)}  # the PET grid, and the T1 voxel in mm


def write_scans(folder: Path, shape: tuple[int, int, int], voxel: float) -> tuple[Path, Path]:
    dynamic = xstmix.datasets.pet(shape)["signal"].transpose("x", "y", "z", "time")
    nib.save(nib.Nifti1Image(dynamic.values, np.diag([2.0, 2, 2, 1])), folder / "dynamic.nii.gz")
    (folder / "dynamic.json").write_text(f'{{"VolumeTiming": {dynamic["time"].values.tolist()}}}')
    t1 = xstmix.datasets.t1(voxel=voxel)["signal"].transpose("x", "y", "z")
    nib.save(nib.Nifti1Image(t1.values, np.diag([voxel, voxel, voxel, 1])), folder / "t1.nii.gz")
    return folder / "dynamic.nii.gz", folder / "t1.nii.gz"


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "xstmix", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def draw(figure: plt.Figure) -> None:
    figure.canvas.draw()
    plt.close(figure)


def features(folder: Path, scan: Path, t1: Path) -> dict[str, list[Callable[[], object] | None]]:
    """For each feature: the function, the accessor and the command, where it has them."""
    fresh = (folder / f"out-{n}" for n in itertools.count())
    fit: xr.Dataset = xstmix.fit(scan, 5).compute()
    (model,) = xstmix.save(fit, folder / "model.zarr")
    return {
        "read (nibabel)": [lambda: np.asarray(nib.load(scan).dataobj), None, None],
        "read": [lambda: xstmix.open(scan).compute(), None, None],
        "fit": [
            lambda: xstmix.fit(scan, 5, progress=False)["labels"].compute(),
            lambda: xstmix.open(scan).stmix.fit(5, progress=False)["labels"].compute(),
            lambda: command("fit", scan, "-K", 5, "-o", next(fresh)),
        ],
        "predict": [
            lambda: xstmix.predict(scan, model, progress=False)["labels"].compute(),
            lambda: xstmix.open(scan).stmix.predict(model, progress=False)["labels"].compute(),
            lambda: command("predict", scan, "--model", model, "-o", next(fresh)),
        ],
        "segment, no atlas": [
            lambda: xstmix.segment(t1, atlas=None)["labels"].compute(),
            lambda: xstmix.open(t1).stmix.segment(atlas=None)["labels"].compute(),
            lambda: command("segment", t1, "--atlas", "none", "-o", next(fresh)),
        ],
        "extract": [
            lambda: xstmix.extract(scan, fit),
            lambda: xstmix.open(scan).stmix.extract(fit),
            lambda: command("extract", scan, "--labels", model, "-o", next(fresh)),
        ],
        "save, no report": [
            lambda: xstmix.save(fit, next(fresh), report=False),
            lambda: fit.stmix.save(next(fresh), report=False),
            None,
        ],
        "report": [
            lambda: xstmix.report(fit, next(fresh) / "report.html"),
            lambda: fit.stmix.report(next(fresh) / "report.html"),
            None,
        ],
        "plot": [lambda: draw(xstmix.plots.overview(fit)), lambda: draw(fit.stmix.plot()), None],
        "start up": [None, None, partial(command, "--version")],
    }


def seconds(call: Callable[[], object]) -> float:
    gc.collect()  # frees the unpacked copy of the scan, which would speed up this call
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    arguments = parser.parse_args()
    plt.switch_backend("agg")
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            scan, t1 = write_scans(Path(folder), *SIZES[size])
            print(f"\n{size}: dynamic {nib.load(scan).shape}, T1 {nib.load(t1).shape}; seconds\n")
            print("| Feature | Function | Accessor | Command line |\n|---|---|---|---|")
            for name, calls in features(Path(folder), scan, t1).items():
                if calls[0]:
                    calls[0]()
                cells = [f"{min(seconds(c) for _ in range(arguments.repeats)):.2f}" if c else "" for c in calls]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
