"""Segment one scan on Dask: read it once, learn from a bounded sample, then classify block by block.

After the first pass, everything happens in the box round the brain, and positions count from its corner.
"""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
from dask.array.overlap import overlap

from xstmix.blocks.halo import state_cell, sweep
from xstmix.blocks.split import Chunks, Region, as_blocks, coarsened, cubes, slabs
from xstmix.blocks.workspace import Output, Workspace, in_chunks
from xstmix.maths.lattice import coupling_of
from xstmix.maths.priors import Potts, labels_of, posterior
from xstmix.tissue.anatomy import with_atlas
from xstmix.tissue.atlas import Atlas
from xstmix.tissue.bias import Field
from xstmix.tissue.context import REACH, Context
from xstmix.tissue.grids import Grid, Positions
from xstmix.tissue.learning import bias_field, learn
from xstmix.tissue.model import Model
from xstmix.tissue.options import Options
from xstmix.tissue.sample import Sample, check_sample, plan_sample, without_air, without_islands
from xstmix.tissue.skull import check_stripped

Array = np.ndarray | da.Array

_BLOCK = 2**21  # voxels
_PLENTY = 150_000  # points of the sample, beyond which half of them serve to learn the context
_SWEEPS, _WEAK = 4, 0.1  # a weaker Potts prior has settled after one sweep
_DIAGONALS = 0.2  # scales the Potts prior's weight on diagonal neighbours, which would wear the thin cortex away


@dataclass(frozen=True)
class Segmentation:
    """The result for one scan. Its images are lazy if the scan was."""

    labels: Array  # (n0, n1, n2)
    posterior: Array  # (3, n0, n1, n2)
    bias: Array  # (D, n0, n1, n2)
    counts: np.ndarray  # (3,) voxels
    means: np.ndarray  # (3, D), in the units of the scan divided by its bias
    atlas_used: bool
    atlas_agreement: float


def segment_scan(
    workspace: Workspace,
    scan: Array,
    mask: Array | None,
    spacing: tuple[float, ...],
    atlas: Atlas | None,
    options: Options,
) -> Segmentation:
    """Segment `scan` (D, n0, n1, n2) within `mask` (n0, n1, n2)."""
    background = _background(workspace, scan)
    values, box, areas = _brain(workspace, scan, mask, background)
    sample = _sample(workspace, values, *plan_sample(areas, spacing), background)
    check_sample(sample)
    if mask is None:
        check_stripped(sample.values[0])
    sample = without_islands(without_air(sample))
    model, agreement = learn(sample, options), np.nan
    if atlas is not None:
        atlas = replace(atlas, maps=atlas.maps[:, *box]) if atlas.affine is None else atlas
        model, agreement = with_atlas(model, sample, atlas, options)
    depth = {1 + axis: REACH for axis in model.axes}
    haloed = overlap(values, depth, dict.fromkeys(depth, np.nan), allow_rechunk=False)
    if options.context:
        model = replace(model, context=_context(workspace, haloed, values.chunks, model, sample))
    z, counts = _classify(workspace, haloed, values.chunks, model, sample.spacing, options.strength)
    field, means = bias_field(model, sample)
    images: tuple[Array, ...] = (
        z.map_blocks(_labels, drop_axis=0, meta=np.empty((0, 0, 0), np.uint8)),
        z,
        values.map_blocks(partial(_bias, field), meta=values._meta),
    )
    if not isinstance(scan, da.Array):
        images = workspace.compute(*images)
    labels, probabilities, bias = map(partial(_uncropped, box, scan.shape[1:]), images, (0, 0, 1))
    return Segmentation(labels, probabilities, bias, counts, means, model.anatomy is not None, agreement)


def _background(workspace: Workspace, scan: Array) -> np.float32:
    """The value that most corners of the first channel share, or else 0."""
    (corners,) = workspace.compute(scan[0][tuple(slice(None, None, max(n - 1, 1)) for n in scan.shape[1:])])
    values, counts = np.unique(corners[np.isfinite(corners)], return_counts=True)
    return np.float32(values[counts.argmax()] if 2 * counts.max(initial=0) > corners.size else 0)


def _brain(
    workspace: Workspace, scan: Array, mask: Array | None, background: np.float32
) -> tuple[da.Array, Region, list[np.ndarray]]:
    """The float32 values in the box round the voxels with data, with NaN for all others; that box; and along each of
    its axes, how many voxels have data in each plane."""
    shape = scan.shape[1:]
    space = (
        coarsened(scan.chunks[1:], _BLOCK) if isinstance(scan, da.Array) else slabs(shape, _BLOCK, workspace.workers)
    )
    chunks = ((scan.shape[0],), *space)
    inputs = [as_blocks(scan, chunks), None if mask is None else as_blocks(mask, space)]
    kept, counts = workspace.keep(partial(_masked, background, shape), inputs, chunks, (1, 32, 128, 128))
    if not counts.any():
        found = f"every voxel is {background:g} or missing" if mask is None else "the mask is empty, or holds only NaN"
        raise ValueError(f"There is nothing to segment: {found}. Check the scan and its mask.")
    areas = np.split(counts, np.cumsum(shape)[:-1])
    box = tuple(slice(int(used[0]), int(used[-1]) + 1) for used in map(np.flatnonzero, areas))
    shape = tuple(part.stop - part.start for part in box)
    space = cubes(shape, _BLOCK, min(workspace.workers, 8 * math.prod(shape) // _BLOCK), (16, 16, 16))
    # A last chunk that is thinner than the halo joins its neighbour.
    space = tuple((*s[:-2], sum(s[-2:])) if s[-1] < REACH else s for s in space)
    values = in_chunks(kept, chunks)[:, *box].rechunk((-1, *space), method="tasks")
    return values, box, [area[part] for area, part in zip(areas, box, strict=True)]


def _masked(
    background: np.float32, shape: tuple[int, ...], region: Region, block: np.ndarray, mask: np.ndarray | None
) -> Output:
    """Its summary counts the voxels with data in each plane of the scan, one axis after another."""
    values = block.astype(np.float32, order="C")
    keep = np.isfinite(values) & (values[0] != background if mask is None else mask)
    np.copyto(values, np.nan, where=~(keep & keep[0]))
    rows, stacked = keep[0].sum(2, np.int32), keep[0].sum(0, np.int32)
    areas = zip((rows.sum(1), rows.sum(0), stacked.sum(0)), region[1:], shape, strict=True)
    return Output(values, np.concatenate([np.pad(area, (r.start, n - r.stop)) for area, r, n in areas]))


def _sample(
    workspace: Workspace, values: da.Array, grid: Grid, spacing: tuple[float, ...], background: np.float32
) -> Sample:
    (points,) = workspace.compute(values[:, *grid.within(tuple(slice(0, n) for n in values.shape[1:]))[0]])
    if not (points[0] < background).any():  # blanked voxels within a loose mask get a label, but are no tissue
        points = np.where(points[0] == background, np.nan, points)
    return Sample(points, grid, spacing)


def _positions(region: Region, axes: tuple[int, ...] = ()) -> Positions:
    """Those of the voxels of a block, with a halo along `axes`."""
    return [np.arange(r.start - REACH * (i in axes), r.stop + REACH * (i in axes)) for i, r in enumerate(region[-3:])]


def _context(workspace: Workspace, haloed: da.Array, chunks: Chunks, model: Model, sample: Sample) -> Context:
    x = model.correction(sample.values, sample.grid.positions)
    chosen = model.correction.scale.typical(x)
    if np.count_nonzero(chosen) > _PLENTY:
        chosen &= sum(np.indices(chosen.shape, sparse=True)) % 2 == 0
    describe = partial(_features, model, sample.grid, chosen)
    points, features = zip(*workspace.reduce(describe, [haloed], chunks, operator.add), strict=True)
    return Context.learn(
        np.concatenate(features, 1), x[:, *np.concatenate(points, 1)], model.brain.means[0], model.design.dry
    )


def _features(model: Model, grid: Grid, typical: np.ndarray, region: Region, block: np.ndarray) -> Output:
    """The indices in the sample of its `typical` points in this block, and their features."""
    in_block, in_grid = grid.within(region[1:])
    where = np.zeros([r.stop - r.start for r in region[1:]], bool)
    where[in_block] = chosen = typical[in_grid]
    if not chosen.any():
        return Output()
    points = np.array(np.nonzero(chosen)) + [[part.start] for part in in_grid]
    return Output(summary=[(points, model.features(block, _positions(region, model.axes), where))])


def _classify(
    workspace: Workspace, haloed: da.Array, chunks: Chunks, model: Model, spacing: tuple[float, ...], strength: float
) -> tuple[da.Array, np.ndarray]:
    """The posterior (3, n0, n1, n2), and how many voxels each tissue wins."""
    chunks = ((3,), (1,), *chunks[1:])
    cell = state_cell(chunks)
    loglik, _ = workspace.keep(partial(_log_likelihood, model), [haloed], chunks, cell)
    pi = None
    if strength > 0:
        coupling = tuple(_DIAGONALS * weight for weight in coupling_of(tuple(map(sum, chunks)), spacing))
        prior = Potts(strength, coupling, 1 if strength < _WEAK else _SWEEPS)
        pi = in_chunks(sweep(workspace, prior, loglik, None, chunks)[0], chunks)
    z, counts = workspace.keep(_posterior, [in_chunks(loglik, chunks), pi], chunks, cell)
    return in_chunks(z, chunks)[:, 0], counts


def _log_likelihood(model: Model, region: Region, block: np.ndarray) -> Output:
    return Output(model.log_likelihood(block, _positions(region, model.axes))[:, None])


def _posterior(region: Region, loglik: np.ndarray, pi: np.ndarray | None) -> Output:
    z = posterior(loglik, np.ones(1, np.float32) if pi is None else pi)
    labels = labels_of(z)
    return Output(z, np.array([np.count_nonzero(labels == k) for k in (1, 2, 3)]))


def _labels(z: np.ndarray) -> np.ndarray:
    return labels_of(z).astype(np.uint8)


def _bias(field: Field, block: np.ndarray, block_info: dict | None = None) -> np.ndarray:
    assert block_info is not None
    at = _positions(tuple(slice(*span) for span in block_info[0]["array-location"]))
    return np.where(np.isnan(block[0]), np.float32(1), field.gain(at))


def _uncropped(box: Region, shape: tuple[int, ...], image: Array, fill: int) -> Array:
    widths = [(0, 0)] * (image.ndim - 3) + [(part.start, n - part.stop) for part, n in zip(box, shape, strict=True)]
    if isinstance(image, da.Array):
        return da.pad(image, widths, constant_values=fill).rechunk(image.chunksize)  # Zarr takes only even chunks
    padded = np.zeros((*image.shape[:-3], *shape), image.dtype)  # untouched zeros cost neither time nor memory
    if fill:
        padded.fill(fill)
    padded[..., box[0], box[1], box[2]] = image
    return padded
