"""Learn the model of a scan from a bounded sample of it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from xstmix.maths.lattice import Lattice, coupling_of
from xstmix.tissue.bias import Field
from xstmix.tissue.grids import pick, place
from xstmix.tissue.mixtures import Design, fit_windows
from xstmix.tissue.model import Correction, Model
from xstmix.tissue.myelin import Myelin
from xstmix.tissue.options import Options
from xstmix.tissue.sample import BRAIN_LENGTH, Sample
from xstmix.tissue.scale import Scale
from xstmix.tissue.windows import Bins, cover, histograms

_PRECISION = 5e5  # of the mean log-gain over the brain; with the field's prior, it sets how smooth the field is
_PURITY = 8  # a voxel counts towards the field by this power of its tissue's share among its neighbours
_ROUGH, _SETTLED = 0.04, 0.008  # a stage is repeated until it changes the log-gain by less than this, r.m.s.
_MOST_ROUNDS = 5
_RIM = 2.5  # mm
_BRIGHTEST_CSF = 0.62  # over GM, in a T1-weighted scan


def learn(sample: Sample, options: Options) -> Model:
    """Fit windows from wide to narrow. All but the last serve to remove the bias field; the last ones classify."""
    scale = Scale.of(sample.values)
    model = _learn(sample, scale, Design(options.mixture), options.windows)
    if options.mixture != "free" and _lacks_csf(model, sample):
        # The darkest voxels are then no guide to where the signal starts, unless a channel was centred.
        return _learn(sample, scale.from_zero(scale.zero < 0.5), Design(options.mixture, dry=True), options.windows)
    return model


def relearn(model: Model, sample: Sample, regions: np.ndarray, options: Options) -> Model:
    """Allow for bright grey matter in `regions`. It passes for dark WM at first, and so has misled the field."""
    correction, means = model.correction, model.brain.means[0]
    for _ in range(2):
        myelin = Myelin.measure(sample.grid, regions, correction(sample.values, sample.grid.positions)[0], means)
        if myelin is None:
            break
        if len(options.windows) > 1:
            model = replace(model, correction=replace(correction, myelin=myelin))
            correction = replace(correction, field=_measure_field(model, sample))
        model = _fit(sample, replace(correction, myelin=myelin), model.design, options.windows[-1:])
    return model


def bias_field(model: Model, sample: Sample) -> tuple[Field, np.ndarray]:
    """The field to divide the scan by, with a geometric mean of 1 over the brain, and the tissue means (3, D) then."""
    scale, means = model.correction.scale, model.brain.means[0]
    magnitude = means[1] - scale.zero > 0.2  # else the scan was centred, and its zero means nothing
    sites = np.flatnonzero(np.isfinite(sample.values[0]))
    own = pick(model.correction.field.log_gain(sample.grid.positions), sites)
    # A prior about as large as the field found keeps the tissues' own variation out of a weak field.
    field = replace(model.correction.field, size=max(1.5 * float(own.std(1).max()), 0.005))
    model = replace(model, correction=replace(model.correction, field=field))
    field = _measure_field(model, sample, scale.from_zero(magnitude))
    level = pick(field.log_gain(sample.grid.positions), sites).mean(1)
    return field.scaled(-level), scale.origin.ravel() + scale.unit.ravel() * np.exp(own.mean(1)) * means


def _learn(sample: Sample, scale: Scale, design: Design, widths: tuple[float, ...]) -> Model:
    at = sample.grid.positions
    field = Field.flat(sample.grid, sample.spacing, len(sample.values))
    sites = np.flatnonzero(np.isfinite(sample.values).all(0))
    stages: list[tuple[tuple[float, ...], Callable[[Model, Sample], Field], float]]
    stages = [((width,), _follow_windows, _ROUGH) for width in widths[:-1]]
    for width, improve, tolerance in [*stages, ((), _measure_field, _SETTLED)] if stages else []:
        for _ in range(_MOST_ROUNDS):
            old, field = field, improve(_fit(sample, Correction(scale, field), design, width), sample)
            if pick(field.log_gain(at) - old.log_gain(at), sites).std(1).max() < tolerance:
                break
    return _fit(sample, Correction(scale, field), design, widths[-1:])


def _lacks_csf(model: Model, sample: Sample) -> bool:
    """Whether the darkest tissue is too bright for CSF, and is no tissue of its own, as it is in a scan with an offset.

    It may be the grey matter itself, a part of it that noise sets apart, or its rim beside the CSF that was masked out.
    """
    brain = model.brain
    csf, grey, white = brain.means[0, :, 0] - model.correction.scale.zero[0]
    if not csf > _BRIGHTEST_CSF * grey > 0 or grey - csf > 1.25 * (white - grey):
        return False
    noise = np.linalg.inv(brain.components.precision[0, 0])[0, 0] ** 0.5
    dark = model.tissues(sample)[0] > 0.5
    rim = [2 * max(round(_RIM / step), 1) + 1 for step in sample.steps]
    within = dark & ndimage.minimum_filter(np.isfinite(sample.values[0]), rim, mode="nearest")
    return bool(
        brain.share[0, 1] < 0.25 * brain.share[0, 0] or grey - csf < 2.2 * noise or within.sum() < 0.35 * dark.sum()
    )


def _fit(sample: Sample, correction: Correction, design: Design, width: tuple[float, ...]) -> Model:
    """With windows of the one `width` given, or else with one window over the whole brain."""
    at = sample.grid.positions
    x = correction(sample.values, at)
    sites = np.flatnonzero(correction.scale.typical(x))
    centres = cover(sample.grid, sample.spacing, BRAIN_LENGTH * min(width, default=np.inf))
    bins = Bins.of(pick(x, sites))
    brain, windows = fit_windows(design, bins.points, histograms(centres, at, sites, bins))
    axes = tuple(axis for axis, n in enumerate(sample.grid.shape) if n > 1)
    return Model(correction, design, centres, brain, windows, axes)


def _follow_windows(model: Model, sample: Sample) -> Field:
    """Fit the field to the gains of the windows: how much brighter than the whole brain's their tissues are."""
    at, field, means = sample.grid.positions, model.correction.field, model.brain.means[0]
    gain = (model.windows.means * means).sum(1) / (means * means).sum(0)
    log_gain = model.centres.interpolate(np.log(gain.clip(0.5, 2)).T.reshape(-1, *model.centres.shape), at)
    inside = np.isfinite(sample.values).all(0)
    return field.fitted(at, field.log_gain(at) + log_gain, inside * (_PRECISION / inside.sum()))


def _measure_field(model: Model, sample: Sample, scale: Scale | None = None) -> Field:
    """Fit the field to GM and WM voxels that are surrounded by their own tissue, and so are likely to be pure."""
    at, field, myelin = sample.grid.positions, model.correction.field, model.correction.myelin
    tissues = model.tissues(sample)[1:]
    if myelin is not None:
        tissues *= np.maximum(1 - myelin.excess / 0.1, 0)
    used = np.isfinite(sample.values).all(0)
    lattice = Lattice(used[None], coupling_of(used.shape, sample.steps))
    around = lattice.view(lattice.neighbours(lattice.embed(tissues[:, None])) / max(lattice.degree.max(), 1e-6))[:, 0]
    sites = np.flatnonzero(tissues.sum(0) > 0.01)
    weights = (pick(tissues, sites) + 1e-9) * np.maximum(pick(around, sites), 0.05) ** _PURITY
    total = weights.sum(0)
    log_gain = pick(field.log_gain(at), sites)
    flat = pick((scale or model.correction.scale).apply(sample.values), sites) * np.exp(-log_gain)
    means = flat @ weights.T / weights.sum(1)
    observed = log_gain + np.clip(flat * (1 / means @ weights) / total - 1, -0.5, 0.5)
    precision = place(total[None] * (_PRECISION / total.sum()), sites, np.zeros((1, *used.shape)))[0]
    return field.fitted(at, place(observed, sites, np.zeros(sample.values.shape)), precision)
