"""The default search: rounds of moves on a projection of the sample, with exact M-steps between them."""

import os
from dataclasses import dataclass, field, replace

import numpy as np

from xstmix.maths.model import DRIFT, LEVEL, Model
from xstmix.maths.mstep import maximise
from xstmix.maths.priors import Potts
from xstmix.search import noise
from xstmix.search.moves import Labelling, Moves
from xstmix.search.outliers import lone_voxels
from xstmix.search.projection import gap_patterns, project
from xstmix.search.sample import Sample
from xstmix.search.spec import Spec
from xstmix.search.strength import estimate_pull, favour_of, total_weight

_ROUNDS = int(os.environ.get("RO", 4))
_BLURS = (2, 6, 1, 0)
_FIRST_PULL = float(os.environ.get("FP", 7))
_SEARCH_PULL = float(os.environ.get("SP", 8))
V = os.environ.get("V")


@dataclass(frozen=True)
class Found:
    """A model with its posterior (K, n) on the sample, its Potts pull, and the score of each K that was compared."""

    sample: Sample
    model: Model
    z: np.ndarray
    pull: float
    scores: dict[int, float] = field(default_factory=dict)


class Search:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.rng = spec, np.random.default_rng(spec.seed)
        self.most = max(spec.Ks)

    def run(self, sample: Sample) -> Found:
        """Search with the nuisances that the data call for.

        A trend that jumps from voxel to voxel is a nuisance from the outset. One that is smooth may be the signal:
        it becomes a nuisance if the clusters then leave much of it unexplained.
        """
        spec = self.spec
        variance, rough = noise.local_noise(sample)
        if spec.nuisance is not None:
            return self._from_scratch(sample, set(spec.nuisance), variance)
        open_ = {LEVEL, DRIFT} if variance is not None and noise.drift_like(sample, variance) else {LEVEL}
        if sample.units.used.sum() < 3:
            open_ = set()
        nuisance = (rough | {LEVEL} if spec.gain else rough) & open_
        while True:
            found = self._from_scratch(sample, nuisance, variance, check=open_ - nuisance)
            if isinstance(found, Found):
                break
            nuisance |= found
        if found.model.K == 1 < min(spec.Ks) and nuisance:  # the trends are all that differs
            return self._from_scratch(sample, set(), variance)
        return found

    def _from_scratch(self, sample, nuisance, variance, check=frozenset()):
        spec = self.spec
        if V: print("nuisance", nuisance)
        if spec.robust and (lone := lone_voxels(sample, LEVEL in nuisance)).any():
            if V: print("lone", lone.sum())
            sample = sample.of(sample.voxels[~lone])
        z = np.ones((1, sample.n), np.float32)
        model = spec.plain_model(sample.units, tuple(nuisance))
        model = maximise(model, sample.sums(model, z))
        model = replace(model, variance=model.variance if variance is None else variance, gain=spec.gain)
        pull = 0.0 if spec.prior is None else _FIRST_PULL / total_weight(sample)
        found = self._round(Found(sample, model, z, pull), first=True)[0]
        if check and (failed := check & noise.unexplained(sample, found.model, found.z)):
            return failed
        return self.improve(found)

    def improve(self, found: Found) -> Found:
        for _ in range(_ROUNDS - 1):
            if self.spec.noise == "shared":
                model = noise.with_learned(found.sample, found.model, found.z)
                if not os.environ.get("ND"): model = replace(model, dispersion=noise.dispersion_of(found.sample, model, found.z))
                found = replace(found, model=model)
            found, moved = self._round(found)
            if not moved:
                break
        return found

    def _round(self, found: Found, first: bool = False) -> tuple[Found, bool]:
        sample, model, spec, K = found.sample, found.model, self.spec, self.most
        patterns = gap_patterns(sample, model.levelled, self.rng)
        projection = project(sample, model, found.z, sample.residuals(model, found.z), patterns, K + 1 if first else 3 + K - model.K)
        pull = found.pull if spec.smoothness is not None else min(found.pull, _SEARCH_PULL / total_weight(sample))
        moves, price = Moves(sample, projection, pull, self.rng), len(projection.axes) / 2 + float(os.environ.get("PR",2)) * np.log(sample.n)
        more = max(int(os.environ.get("MO",3)), K // 3)

        def pruned(z: np.ndarray) -> Labelling:
            z = moves.settle(z, 4)
            return moves.judged(moves.settle(moves.merge(z, K, price), 6))

        def worth(labelling: Labelling) -> float:
            return labelling.energy - price * labelling.K

        if first:
            best = max((pruned(moves.start(K + more, blur)) for blur in (1, 4)), key=worth)
        else:
            best = moves.judged(moves.settle(sample.placed(found.z), 6))
        moved, failures = False, 0
        for attempt in range(0 if first else 12):
            trial = pruned(moves.grow(best.z, K - best.K + more, _BLURS[attempt % len(_BLURS)]))
            better = worth(trial) > worth(best)
            changed = better and (trial.K != best.K or _differ(trial.z, best.z))
            if V: print("  try", attempt, trial.K, round(worth(trial) - worth(best)), changed, trial.z.sum(1).astype(int))
            best = trial if better else best
            moved, failures = moved or changed, 0 if changed else failures + 1
            if failures == (int(os.environ.get("FA", 8)) if moves.merge(best.z, K, 20 * price).shape[0] < K else 2):
                break
        centres = projection.fit(best.z)[0]
        pull = found.pull
        if spec.prior is not None and spec.smoothness is None:
            pull = estimate_pull(sample, best.z, projection.loglik(centres))
        z = sample.picked(best.z)
        model = model.with_curves(centres @ projection.axes)
        model = maximise(model, sample.sums(model, z))
        if V: print("round", best.K, "d", len(projection.axes), "pull", pull * total_weight(sample), z.sum(1).astype(int))
        return Found(sample, model, z, pull), moved


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether some cluster of a has no counterpart in b."""
    overlap = a @ b.T / np.sqrt(np.outer(np.einsum("ks,ks->k", a, a), np.einsum("ks,ks->k", b, b)))
    return bool(overlap.max(axis=1).min() < 0.85)
