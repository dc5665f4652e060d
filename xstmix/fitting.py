"""`xstmix.fit`: group voxels by their time curves."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import xarray as xr

from xstmix.em.checkpoint import Checkpoint
from xstmix.em.driver import Driver
from xstmix.errors import ConvergenceWarning, EmptyClusterWarning, warn
from xstmix.inputs.arrays import ImageLike
from xstmix.inputs.masks import MaskLike
from xstmix.inputs.tables import TableLike
from xstmix.options import describe, make_spec
from xstmix.result import model_dataset, with_maps
from xstmix.scan import Place, Scan
from xstmix.search.spec import Spec

Preset = Literal["preset"]


def fit(
    data: ImageLike,
    K: int | Iterable[int] | Literal["auto"],
    *,
    mask: MaskLike | None = None,
    var: str | None = None,
    time: str | None = None,
    space: str | Sequence[str] | None = None,
    preset: Literal["default", "blekas2007"] = "default",
    basis: str | TableLike = "preset",
    order: int | Literal["auto"] = "auto",
    prior: Literal["potts", "gmrf"] | Preset | None = "preset",
    smoothness: float | None = None,
    xi2_floor: float = 0.3,
    noise: Literal["shared", "cluster"] | Preset = "preset",
    nuisance: str | Sequence[str] | None = "preset",
    gain: bool = False,
    confounds: TableLike | None = None,
    robust: bool | Preset = "preset",
    start: Literal["search", "kmeans"] | Preset = "preset",
    max_iter: int | Preset = "preset",
    tol: float | Preset = "preset",
    seed: int = 0,
    progress: bool | None = None,
    memory: int | str | None = None,
    scratch: Place | None = None,
    checkpoint: Place | None = None,
) -> xr.Dataset:
    """Group voxels by their time curves, with a spatial prior. NaN is a missing sample.

    The call computes, on the active Dask cluster if the data are lazy. Where two values are given below, the first
    is the default preset's and the second that of ``"blekas2007"``.

    Parameters
    ----------
    data
        A DataArray, Dataset, nibabel image or path, with time and one to three spatial dimensions in any order.
        A dimension such as ``subject`` holds separate images that share the curves.
    K
        The number of clusters, several to choose from, or ``"auto"`` for 1 to 12.
    mask
        The voxels to label; 0 and NaN are outside. Without one, constant curves are background.
    var, time, space
        The variable of a Dataset, and the dimensions of time and space, where they are not plain.
    preset
        ``"blekas2007"`` gives the defaults of the spatial regression mixture of Blekas et al. (2007).
    basis
        ``"bspline"`` | ``"polynomial"``; or ``"cosine"``, or a design matrix with one row for each frame.
    order
        The polynomial's degree. Every named basis has ``order + 1`` terms.
    prior
        ``"potts"`` | ``"gmrf"``; or None for no spatial prior.
    smoothness
        Fixes the Potts strength for each nearest neighbour, or ξ², which are otherwise estimated.
    xi2_floor
        The least estimate of ξ². 0 follows the paper to the letter, and gives worse labels.
    noise
        ``"shared"`` | ``"cluster"``: one noise model for all clusters, or a variance for each cluster and frame.
    nuisance
        ``"auto"`` | None; or any of ``"level"`` and ``"drift"``: what a voxel may have of its own.
    gain
        Whether each voxel may scale its curve, so that clusters differ by shape alone.
    confounds
        Time series, such as motion, of which each voxel may hold any amount. One row for each frame.
    robust
        True | False: whether hot voxels and spikes are kept from shaping the model.
    start
        ``"search"`` | ``"kmeans"``: a search with split and merge moves, or the paper's start.
    max_iter, tol
        100 | 500 rounds at most. They end when each curve's squared step is below `tol` (1e-3 | 1e-5) of its squared
        distance to the nearest other curve, and the noise and π have settled too.
    seed
        The same data and seed give the same labels, however they are chunked.
    progress
        Whether to show a progress bar. By default one appears after three seconds.
    memory, scratch
        How much memory the working arrays may take (1 GiB), and the folder or URL where larger ones go.
    checkpoint
        A folder or URL where the state is saved after each round. The same call resumes from it.

    Returns
    -------
    Dataset
        ``labels`` (1 to K, and 0 for none), ``posterior`` and ``prior``, which are lazy if the data were; ``curves``,
        ``curves_se``, ``spread`` and ``variance`` in the data's units; ``beta`` and ``basis``; ``voxels``,
        ``smoothness``, ``objective``, and ``score`` if K was chosen. It is also the model that `predict` takes.

    Warns
    -----
    ConvergenceWarning
        If `max_iter` rounds were too few.
    EmptyClusterWarning
        If a cluster has no voxels.
    """
    scan = Scan.of(data, mask, var, time, space)
    spec = make_spec(
        scan.times,
        scan.coupling,
        K,
        preset,
        basis=basis,
        order=order,
        prior=prior,
        smoothness=smoothness,
        xi2_floor=xi2_floor,
        noise=noise,
        nuisance=nuisance,
        gain=gain,
        confounds=confounds,
        robust=robust,
        start=start,
        max_iter=max_iter,
        tol=tol,
        seed=seed,
    )
    result = run(scan, spec, memory, scratch, progress, checkpoint).assign_attrs(preset=preset)
    _warn_of_empty(result)
    return result


def run(
    scan: Scan,
    spec: Spec,
    memory: int | str | None,
    scratch: Place | None,
    progress: bool | None,
    checkpoint: Place | None = None,
    clusters: np.ndarray | None = None,
) -> xr.Dataset:
    """Fit a checked scan with checked options. `clusters` are numbers for curves that were given."""
    saved = None
    if checkpoint is not None:
        saved = Checkpoint(os.fspath(checkpoint), spec, 4 * max(spec.Ks) * math.prod(scan.layout.shape))
    with scan.passes(memory, scratch, progress, many_reads=spec.start == "kmeans") as passes:
        outcome = Driver(passes, spec, scan.mask is not None, saved).run()
    if not outcome.state.converged:
        warn(f"The fit had not settled after {spec.max_iter} rounds. Raise max_iter or tol.", ConvergenceWarning)
    found = outcome.state.model.K
    model = model_dataset(outcome, min(K for K in spec.Ks if found <= K), scan, describe(spec))
    if clusters is not None:
        model = model.assign_coords(cluster=clusters)
    return with_maps(model, outcome, model["cluster"].values[:found], scan)


def _warn_of_empty(result: xr.Dataset) -> None:
    K, empty = result.sizes["cluster"], result["cluster"].values[result["voxels"].values == 0].tolist()
    if empty:
        warn(
            f"K={K}, but the data hold only {K - len(empty)} distinct curve{'s' * (K - len(empty) > 1)}, so these "
            f"clusters are empty: {empty}. Lower K, or pass K='auto'.",
            EmptyClusterWarning,
        )
