"""Learn the model of a scan from a bounded sample of it."""

import numpy as np

from xstmix.maths.lattice import Lattice, coupling_of
from xstmix.tissue.bias import Field
from xstmix.tissue.grids import pick, place
from xstmix.tissue.mixtures import Kind, fit_windows
from xstmix.tissue.model import Model
from xstmix.tissue.options import Options
from xstmix.tissue.sample import BRAIN_LENGTH, Sample
from xstmix.tissue.scale import Scale
from xstmix.tissue.windows import Bins, cover, histograms

_LEAST_VOXELS = 100
_GAIN_PRECISION = 5e5
_PURE_PRECISION = 5e5
_PURITY = 8
_REF = 2
_OR = 0.3


def learn(sample: Sample, options: Options) -> Model:
    """Fit windows from wide to narrow. All but the last serve to remove the bias field; the last ones classify."""
    scale, at = Scale.of(sample.values), sample.grid.positions
    field = Field.flat(sample.grid, sample.spacing, len(sample.values))
    inside = np.isfinite(sample.values).all(0)
    for width in options.windows[:-1]:
        model = _fit(sample, scale, field, width, options.mixture)
        means = model.brain.means[0]
        gain = (model.windows.means * means).sum(1) / (means * means).sum(0)
        log_gain = model.centres.interpolate(np.log(gain.clip(0.5, 2)).T.reshape(-1, *model.centres.shape), at)
        field = field.fitted(at, field.log_gain(at) + log_gain, inside * (_GAIN_PRECISION / inside.sum()))
    if len(options.windows) > 1:
        for _ in range(_REF):
            field = _measure_field(_fit(sample, scale, field, None, options.mixture), sample, scale)
    return _fit(sample, scale, field, options.windows[-1] if options.windows else None, options.mixture)


def bias_field(model: Model, sample: Sample) -> tuple[Field, np.ndarray]:
    """The field to divide the scan by, with a geometric mean of 1 over the brain, and the tissue means (3, D) then."""
    grey = model.scale.origin + model.scale.unit * model.brain.means[0, 1].reshape(-1, 1, 1, 1)
    magnitude = grey > 0.2 * model.scale.unit  # else the scan was centred, and its zero means nothing
    scale = Scale(np.where(magnitude, 0, model.scale.origin), model.scale.unit)
    field = _measure_field(model, sample, scale)
    inside = np.isfinite(sample.values[0])
    level, model_level = (f.log_gain(sample.grid.positions)[:, inside].mean(1) for f in (field, model.field))
    means = model.scale.origin.ravel() + model.scale.unit.ravel() * np.exp(model_level) * model.brain.means[0]
    return field.scaled(-level), means


def nuclei_depth(model: Model, sample: Sample, nuclei: np.ndarray) -> float:
    """How far the brightness of the deep grey `nuclei` lies from the cortex's towards that of WM."""
    x = model.scale.corrected(sample.values, model.field, sample.grid.positions)[0]
    _, grey, white = model.brain.means[0, :, 0]
    depth = (x[(nuclei > 0.5) & np.isfinite(x)] - grey) / (white - grey)
    depth = depth[depth > -0.5]
    typical = np.quantile(depth, NQ) if len(depth) else 0.0
    return float(np.clip(2 * typical - 0.55, 0, min(typical, 0.7)))


NQ = 0.4


def check_sample(sample: Sample) -> None:
    """Raise unless there are enough voxels, and enough contrast, for three tissues."""
    count = np.isfinite(sample.values).all(0).sum()
    if count < _LEAST_VOXELS:
        raise ValueError(
            f"Found {count} voxels with data in every channel, but three tissues need at least {_LEAST_VOXELS}. "
            "Check the mask, and that the scan is not empty."
        )


def _fit(sample: Sample, scale: Scale, field: Field, width: float | None, kind: Kind) -> Model:
    at = sample.grid.positions
    x = scale.corrected(sample.values, field, at)
    sites = np.flatnonzero(scale.typical(x))
    centres = cover(sample.grid, sample.spacing, np.inf if width is None else width * BRAIN_LENGTH)
    bins = Bins.of(pick(x, sites))
    brain, windows = fit_windows(kind, bins.points, histograms(centres, at, sites, bins))
    axes = tuple(axis for axis, n in enumerate(sample.grid.shape) if n > 1)
    return Model(scale, field, centres, brain, windows, axes, 1.0 if kind == "free" else 0.5)


def _measure_field(model: Model, sample: Sample, scale: Scale) -> Field:
    """Fit the field to GM and WM voxels that are surrounded by their own tissue, and so are likely to be pure."""
    at = sample.grid.positions
    x = model.corrected(sample.values, at)
    used = model.scale.typical(x)
    tissues = model.local(x, at, used)[1:]
    lattice = Lattice(used[None], coupling_of(used.shape, sample.steps))
    around = lattice.view(lattice.neighbours(lattice.embed(tissues[:, None])) / max(lattice.degree.max(), 1e-6))[:, 0]
    sites = np.flatnonzero(used)
    weights = pick(tissues, sites) * np.maximum(pick(around, sites), 0.05) ** _PURITY
    total = weights.sum(0)
    log_gain = pick(model.field.log_gain(at), sites)
    flat = pick((sample.values - scale.origin) / scale.unit, sites) * np.exp(-log_gain)
    means = flat @ weights.T / weights.sum(1)
    observed = log_gain + np.clip(flat * (1 / means @ weights) / total - 1, -0.5, 0.5)
    precision = place(total[None] * (_PURE_PRECISION / total.sum()), sites, np.zeros((1, *used.shape)))[0]
    return model.field.fitted(at, place(observed, sites, np.zeros(x.shape)), precision)
