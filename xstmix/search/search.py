"""The default search: rounds of moves on a projection of the sample, with exact M-steps between them."""

from dataclasses import dataclass, field, replace

import numpy as np

from xstmix.maths.lattice import total_weight
from xstmix.maths.model import DRIFT, LEVEL, Model
from xstmix.maths.mstep import maximise
from xstmix.search import noise
from xstmix.search.moves import Labelling, Moves
from xstmix.search.outliers import lone_voxels
from xstmix.search.projection import gap_patterns, project
from xstmix.search.sample import Sample
from xstmix.search.spec import Spec
from xstmix.search.strength import FIRST, estimate_pull

_ROUNDS = 3
_TRIALS = 12
_BLURS = (2, 6, 1, 0)


@dataclass(frozen=True)
class Found:
    """A model with its posterior (K, n) on the sample, its Potts pull, and the score of each K that was compared."""

    sample: Sample
    model: Model
    z: np.ndarray
    pull: float
    scores: dict[int, float] = field(default_factory=dict)


def first_pull(spec: Spec) -> float:
    return FIRST / total_weight(spec.coupling) if spec.fixed_pull is None else spec.fixed_pull


def with_spread(found: Found) -> Found:
    """Learn how the voxels spread within the present clusters."""
    model = noise.with_learned(found.sample, found.model, found.z)
    return replace(found, model=replace(model, dispersion=noise.dispersion_of(found.sample, model, found.z)))


def differ(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two posteriors have other clusters, and not just other borders."""
    if len(a) != len(b):
        return True
    overlap = a @ b.T / np.sqrt(np.outer(np.vecdot(a, a), np.vecdot(b, b))).clip(1e-9)
    return bool(overlap.max(axis=1).min() < 0.85)


class Search:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.rng = spec, np.random.default_rng(spec.seed)
        self.most = max(spec.Ks)

    def run(self, sample: Sample) -> Found:
        """Search with the nuisances that the data call for.

        A trend that jumps from voxel to voxel is a nuisance from the outset. One that is smooth may be the signal:
        it becomes a nuisance if the clusters then leave much of it unexplained.
        """
        variance, nuisance, undecided = noise.nuisances(sample, self.spec)
        found = self._first(sample, nuisance, variance)
        while undecided and (failed := undecided & noise.unexplained(found.sample, found.model, found.z)):
            nuisance, undecided = nuisance | failed, undecided - failed
            found = self._first(sample, nuisance, variance)
        found = self.improve(found)
        if found.model.K == 1 < min(self.spec.Ks) and self.spec.nuisance is None and nuisance & {LEVEL, DRIFT}:
            return self.improve(self._first(sample, set(), variance))  # the trends are all that differs
        return found

    def _first(self, sample: Sample, nuisance: set[str], variance: np.ndarray | None) -> Found:
        spec = self.spec
        if spec.robust and (lone := lone_voxels(sample, LEVEL in nuisance)).any():
            sample = sample.of(sample.voxels[~lone])
        z = np.ones((1, sample.n), np.float32)
        model = spec.plain_model(sample.units, tuple(nuisance))
        model = maximise(model, sample.sums(model, z))
        model = replace(model, variance=model.variance if variance is None else variance, gain=spec.gain)
        return self._round(Found(sample, model, z, first_pull(spec)), first=True)[0]

    def improve(self, found: Found) -> Found:
        for _ in range(_ROUNDS):
            found, moved = self._round(with_spread(found) if self.spec.noise == "shared" else found)
            if not moved:
                break
        return found

    def _round(self, found: Found, first: bool = False) -> tuple[Found, bool]:
        sample, model, K = found.sample, found.model, self.most
        patterns = gap_patterns(sample, model.levelled, self.rng)
        room = K + 1 if first else 3 + K - model.K
        projection = project(sample, model, found.z, sample.residuals(model, found.z), patterns, room)
        moves = Moves(sample, projection, found.pull, self.rng)
        price, more = len(projection.axes) / 2 + 2 * np.log(sample.n), max(3, K // 3)

        def pruned(z: np.ndarray) -> Labelling:
            return moves.judged(moves.settle(moves.merge(moves.settle(z, 4), K, price), 6))

        def worth(labelling: Labelling) -> float:
            return labelling.energy - price * labelling.K

        if first:
            best = max((pruned(moves.start(K + more, blur)) for blur in (1, 4)), key=worth)
        else:
            best = moves.judged(moves.settle(sample.placed(found.z), 6))
        moved, failures = False, 0
        for attempt in range(0 if first else _TRIALS):
            trial = pruned(moves.grow(best.z, K - best.K + more, _BLURS[attempt % len(_BLURS)]))
            better = worth(trial) > worth(best)
            changed = better and differ(trial.z, best.z)
            best = trial if better else best
            moved, failures = moved or changed, 0 if changed else failures + 1
            # Try harder while there is a cluster to spare, or one that earns little.
            if failures >= (8 if len(moves.merge(best.z, K, 20 * price)) < K else 2):
                break
        centres, pull = projection.fit(best.z)[0], self.spec.fixed_pull
        if pull is None:
            pull = estimate_pull(sample, best.z, projection.loglik(centres))
        z = sample.picked(best.z)
        model = model.with_curves(centres @ projection.axes)
        return Found(sample, maximise(model, sample.sums(model, z)), z, pull), moved
