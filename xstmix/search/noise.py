"""What varies within clusters: the noise, the nuisances, and the learned directions."""

from dataclasses import replace

import numpy as np

from xstmix.maths.model import DRIFT, LEARNED, LEVEL, Directions, Model
from xstmix.maths.mstep import FLOOR
from xstmix.search.projection import leading
from xstmix.search.sample import Sample
from xstmix.search.spec import Spec

_SOME = 3000  # curves that are enough for a covariance
_MOST_LEARNED = 3
_MOST_GAIN = 0.05
_EXCESS = 2  # the variance along a learned direction, in noise variances


def _trends(sample: Sample) -> dict[str, np.ndarray]:
    """The level and the drift, as unit vectors."""
    used, times = sample.units.used, sample.units.times
    rows = {LEVEL: used * 1.0, DRIFT: used * (times - times[used].mean())}
    return {name: (row / max(np.linalg.norm(row), 1e-300)).astype(np.float32) for name, row in rows.items()}


def _without_level(y: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return y - seen * (y.sum(axis=1, keepdims=True) / seen.sum(axis=1, keepdims=True).clip(1))


def _rows(sample: Sample, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    """Some curves with their levels, and their masks."""
    tile = sample.tile(levelled=True)
    y = tile.y[rows]
    seen = np.broadcast_to(sample.units.used.astype(np.float32), y.shape) if tile.seen is None else tile.seen[rows]
    return y + tile.level[rows, None] * seen, seen


def _pairs(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of voxels three steps apart: most share a cluster, but a smooth field differs between them."""
    ahead = np.pad(sample.adjacent[::2], ((0, 0), (0, 1)), constant_values=-1)
    far = np.take_along_axis(ahead, np.take_along_axis(ahead, ahead, axis=1), axis=1)
    side, first = np.nonzero(far >= 0)
    step = len(first) // _SOME + 1
    return first[::step], far[side, first][::step]


def local_noise(sample: Sample) -> tuple[np.ndarray | None, set[str]]:
    """From differences between nearby voxels: each frame's noise variance, and the trends that are rougher."""
    first, second = _pairs(sample)
    (a, seen_a), (b, seen_b) = _rows(sample, first), _rows(sample, second)
    seen = seen_a * seen_b
    shared = seen.sum(axis=1) > min(2, sample.units.used.sum() - 1)
    if shared.sum() < 50 or sample.units.used.sum() < 3:
        return None, set()
    difference, seen = ((a - b) * seen)[shared], seen[shared]
    centred = _without_level(difference, seen)
    energy = (centred**2).sum(axis=1) / seen.sum(axis=1)
    alike = energy <= 3 * np.median(energy)  # leaves out pairs across a border
    counts, squares = seen[alike].sum(axis=0), (centred[alike] ** 2).sum(axis=0, dtype=float) / 2
    variance = np.maximum((squares + 5 * squares.sum() / counts.sum()) / (counts + 5), FLOOR)
    rough = set()
    for (name, trend), values in zip(_trends(sample).items(), (difference, centred), strict=True):
        expected = 2 * seen @ (variance * trend**2)
        if np.quantile((values @ trend) ** 2 / expected.clip(1e-30), 0.3) > 4 * 0.148:  # the same quantile of χ²
            rough.add(name)
    return variance[None], rough


def drift_like(sample: Sample, variance: np.ndarray) -> bool:
    """Whether slopes look like scanner drift, and unlike uptake.

    The straight line must be a main axis of the curves by itself, and either slope both ways, or leave the mean
    curve with no other shape.
    """
    if sample.units.used.sum() < 8:
        return False
    y, seen = _rows(sample, slice(None, None, sample.n // _SOME + 1))
    y, trend = _without_level(y, seen), _trends(sample)[DRIFT]
    image = y.T @ (y @ trend).astype(float)
    centre = _without_level(
        (sample.units.centre / sample.units.scale * sample.units.used)[None], sample.units.used[None]
    )[0]
    rising = np.mean(y @ trend + centre @ trend > 0)
    mean = centre + y.sum(axis=0) / seen.sum(axis=0).clip(1)
    straight = ((mean - (mean @ trend) * trend) ** 2).sum() < 2 * (variance * sample.units.used).sum()
    return bool((image @ trend) ** 2 > 0.8 * (image @ image) and (straight or 0.15 < rising < 0.85))


def _without_confounds(sample: Sample, spec: Spec) -> Sample:
    model, units = spec.plain_model(sample.units, (LEVEL,)), sample.units
    tile = sample.tile(levelled=True)
    values = sample.residuals(model, np.ones((1, sample.n), np.float32)) + tile.level[:, None]
    values = values * units.scale + units.centre
    return sample.of(
        replace(sample.voxels, values=values if tile.seen is None else np.where(tile.seen, values, np.nan))
    )


def nuisances(sample: Sample, spec: Spec) -> tuple[np.ndarray | None, set[str], set[str]]:
    """The local noise, the trends that are nuisances from the outset, and those that may turn out to be."""
    if spec.confounds is not None:
        sample = _without_confounds(sample, spec)
    variance, rough = local_noise(sample)
    if spec.nuisance is not None:
        return variance, set(spec.nuisance), set()
    possible = {LEVEL} if sample.units.used.sum() >= 3 else set()
    if variance is not None and drift_like(sample, variance):
        possible.add(DRIFT)
    certain = (rough | {LEVEL} if spec.gain else rough) & possible
    return variance, certain, possible - certain


def unexplained(sample: Sample, model: Model, z: np.ndarray) -> set[str]:
    """The trends that vary from place to place within the clusters, far more than single frames do."""
    residuals = sample.residuals(replace(model, directions=model.directions.without(LEARNED)), z)
    trends = _trends(sample)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (3, residuals.shape[1]))
    probes = np.vstack([[trend, *(signs * trend)] for trend in trends.values()])
    blurred = sample.picked(sample.lattice.blur(sample.placed(probes @ residuals.T), 2))
    power = np.quantile(blurred[:, :: sample.n // _SOME + 1] ** 2, 0.7, axis=1).reshape(len(trends), -1)
    return {name for name, (along, *across) in zip(trends, power, strict=True) if along > 2.2 * np.mean(across) + FLOOR}


def explained(sample: Sample, model: Model, z: np.ndarray, names: set[str]) -> set[str]:
    """Those of the named trends that vary little more within the clusters than the noise makes them."""
    step, found, trends = sample.n // _SOME + 1, set(), _trends(sample)
    for name in names:
        bare = replace(model, directions=model.directions.without(name).without(LEARNED), gain=0.0)
        seen = sample.tile(bare.levelled).seen
        expected = (1 if seen is None else seen[::step]) * model.variance.mean(axis=0) @ trends[name] ** 2
        ratio = _variance((sample.residuals(bare, z, step) @ trends[name]) ** 2 / np.maximum(expected, 1e-30))
        if ratio < 2.5 and name not in unexplained(sample, bare, z):
            found.add(name)
    return found


def sliced_direction(model: Model, sizes: np.ndarray) -> Directions | None:
    """The main learned direction with the whole of its variance, if the clusters do little but slice it."""
    learned = np.flatnonzero(model.directions.of(LEARNED))
    if not len(learned) or model.K < 2:
        return None
    vector, precision = model.directions.vectors[learned[0]], model.directions.precision[learned[0]]
    bare, shares = replace(model, directions=model.directions.without(LEARNED)), sizes / sizes.sum()
    gaps = model.shapes - shares @ model.shapes
    dual = bare.precision_times(gaps)
    norm = bare.precision_times(vector[None])[0] @ vector
    along = shares @ (dual @ vector) ** 2 / norm
    if along < 0.7 * shares @ np.vecdot(dual, gaps):
        return None
    return Directions.none(len(vector)).plus(LEARNED, vector, 1 / (1 / precision + along / norm))


def _variance(squares: np.ndarray) -> float:
    """Of a normal variable, from a quantile of its squares."""
    return float(np.quantile(squares, 0.8)) / 1.642


def dispersion_of(sample: Sample, model: Model, z: np.ndarray) -> float:
    """How much more voxels scatter towards the nearest other cluster than the noise model says; at least 1.

    Noise that is correlated in time, for one, makes a curve weaker evidence than independent frames would be.
    """
    if model.K < 2:
        return 1.0
    step = sample.n // _SOME + 1
    seen = sample.tile(model.levelled).count[::step] / sample.units.used.sum()
    apart = model.separations()
    labels, rivals = z[:, ::step].argmax(axis=0), apart.argmin(axis=1)
    towards = (model.shapes[rivals] - model.shapes) * model.weights.mean(axis=0)
    scatter = np.vecdot(sample.residuals(model, z, step), towards[labels]) ** 2 / (
        apart.min(axis=1)[labels] * seen
    ).clip(1e-9)
    ratio = _variance(scatter)
    return float(ratio) if ratio > 1.15 else 1.0


def gain_of(sample: Sample, model: Model, z: np.ndarray) -> float:
    """How much voxels scale their curve's departure from the median curve, as partial volume and shading make them.

    Without it, the strongest clusters would be split by amplitude. It is capped, so that amplitude still counts.
    """
    if model.shape_only:
        return model.gain
    step = sample.n // (2 * _SOME) + 1
    residuals, labels = sample.residuals(replace(model, gain=0.0), z, step), z[:, ::step].argmax(axis=0)
    seen = sample.tile(model.levelled).count[::step] / sample.units.used.sum()
    norms = np.vecdot(model.precision_times(model.shapes), model.shapes)[labels] * seen
    along = np.vecdot(residuals, (model.shapes * model.weights.mean(axis=0))[labels]) ** 2 / norms.clip(1e-9)
    sizes = np.bincount(labels)
    excess = sum(sizes[k] * (_variance(along[labels == k]) - 1.5) for k in np.flatnonzero(sizes >= 20))
    return float(min(np.sqrt(max(excess, 0) / max(norms.sum(), 1e-9)), _MOST_GAIN))


def with_learned(sample: Sample, model: Model, z: np.ndarray) -> Model:
    """The model with the main axes of the spread within clusters, where they stand well above the noise."""
    bare = replace(model, directions=model.directions.without(LEARNED))
    step = sample.n // (2 * _SOME) + 1
    root = np.sqrt(model.variance[0])
    white = sample.residuals(bare, z, step) / root.astype(np.float32)
    energy = np.vecdot(white, white)
    white = white[energy <= 100 * np.quantile(energy, 0.9)]  # a region far from every cluster needs one of its own
    frames = int(sample.units.used.sum())
    observed = sample.observed
    count = min(_MOST_LEARNED, (frames - len(bare.directions.kinds)) // 4)
    if count < 1:
        return bare
    values, vectors = leading(white, count)
    # Gaps shrink the covariance between frames by the square of the observed share, and its diagonal by that share.
    excess = (values / len(white) - observed) / observed**2
    strong = excess > _EXCESS + ((1 + np.sqrt(frames / len(white))) ** 2 - 1) / observed
    rows = vectors[strong] * root
    norms = np.linalg.norm(rows, axis=1)
    return replace(
        bare, directions=bare.directions.plus(LEARNED, rows / norms[:, None], 1 / (excess[strong] * norms**2))
    )
