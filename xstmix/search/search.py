"""The default search: rounds of moves on a projection of the sample, with exact M-steps between them."""

from dataclasses import dataclass, field, replace

import numpy as np

from xstmix.maths.lattice import total_weight
from xstmix.maths.model import FREE_GAIN, LEARNED, LEVEL, Directions, Model
from xstmix.maths.mstep import maximise
from xstmix.search import noise
from xstmix.search.faint import with_faint_cluster
from xstmix.search.moves import Labelling, Moves
from xstmix.search.outliers import lone_voxels
from xstmix.search.projection import gap_patterns, project
from xstmix.search.sample import Sample
from xstmix.search.spec import Spec
from xstmix.search.strength import FIRST, estimate_pull

_ROUNDS = 3
_TRIALS = 12
_WORK = 4_000_000  # values of the posterior that may be spent on trials that fail
_BLURS = (2, 6, 1, 4, 0, 8, 3, 6)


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
    sample, z = found.sample, found.z
    model = noise.with_learned(sample, found.model, z)
    model = replace(model, gain=noise.gain_of(sample, model, z))
    return replace(found, model=replace(model, dispersion=noise.dispersion_of(sample, model, z)))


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
        it becomes a nuisance if the clusters then leave much of it unexplained. Either is signal
        after all if the final clusters explain it.
        """
        variance, nuisance, undecided = noise.nuisances(sample, self.spec)
        found = self._first(sample, nuisance, variance)
        while undecided and (failed := undecided & noise.unexplained(found.sample, found.model, found.z)):
            nuisance, undecided = nuisance | failed, undecided - failed
            found = self._first(sample, nuisance, variance)
        if self.spec.noise == "shared" and found.pull < first_pull(self.spec) - 1e-9:
            found = self._second_opinion(found, nuisance, variance)
        found = self.improve(found)
        if self.spec.nuisance is None and nuisance and not self.spec.gain:
            found = self._with_fewer_nuisances(found, nuisance, variance)
        return self.choose(found)

    def _with_fewer_nuisances(self, found: Found, nuisance: set[str], variance: np.ndarray | None) -> Found:
        alone = found.model.K == 1 < self.most  # then the trends are all that differs
        if alone or found.pull < first_pull(self.spec) / 3:  # scattered clusters make any trend look rough
            other = self.improve(self._first(found.sample, set(), variance))
            better = other.model.K >= found.model.K and other.model.dispersion < 1.3
            if alone or (better and noise.explained(other.sample, other.model, other.z, nuisance) == nuisance):
                return other
        if explained := noise.explained(found.sample, found.model, found.z, nuisance):
            directions = self.spec.directions(found.sample.units, tuple(nuisance - explained))
            return self.improve(replace(found, model=replace(found.model, directions=directions)))
        return found

    def _first(
        self, sample: Sample, nuisance: set[str], variance: np.ndarray | None, learned: Directions | None = None
    ) -> Found:
        spec = self.spec
        if spec.robust and learned is None and (lone := lone_voxels(sample, LEVEL in nuisance)).any():
            sample = sample.of(sample.voxels[~lone])
        z = np.ones((1, sample.n), np.float32)
        model = spec.plain_model(sample.units, tuple(nuisance))
        if learned:
            model = replace(model, directions=model.directions.plus(LEARNED, learned.vectors, learned.precision))
        model = replace(model, variance=model.variance if variance is None else variance)
        model = maximise(model, sample.sums(model, z))
        model = replace(model, variance=model.variance if variance is None else variance, gain=FREE_GAIN * spec.gain)
        return self._round(Found(sample, model, z, first_pull(spec)), first=True)[0]

    def _second_opinion(self, found: Found, nuisance: set[str], variance: np.ndarray | None) -> Found:
        """Where the clusters slice one rough direction, start again with that as each voxel's own, and compare."""
        sample = found.sample
        sliced = noise.sliced_direction(noise.with_learned(sample, found.model, found.z), found.z.sum(axis=1))
        if sliced is None:
            return found

        def evidence(option: Found) -> float:
            model = noise.with_learned(sample, option.model, option.z)
            model = maximise(model, sample.sums(model, option.z))
            prior = replace(self.spec, prior="potts").prior_for(option.z.sum(axis=1), option.pull)
            return float(sample.weighed(replace(model, prior=prior))[1].mean(dtype=float))

        other = self._first(sample, nuisance, variance, sliced)
        return max(found, other, key=evidence)

    def improve(self, found: Found) -> Found:
        for left in reversed(range(_ROUNDS)):
            found, moved = self._round(with_spread(found) if self.spec.noise == "shared" else found, last=not left)
            if not moved:
                break
        return found

    def _moves(self, found: Found, room: int) -> tuple[Moves, Labelling]:
        """Moves about what was found, and that as a labelling. Where K is open, clusters must earn more."""
        patterns = gap_patterns(found.sample, found.model.levelled, self.rng)
        projection = project(found.sample, found.model, found.z, patterns, room)
        moves = Moves(found.sample, projection, found.pull, self.rng)
        z = found.sample.placed(found.z)
        if len(z) > 1:
            z = moves.settle(z, 6)
            if len(self.spec.Ks) > 1:
                moves.be_strict(z)
        elif len(self.spec.Ks) > 1:
            moves.price *= 4 / found.sample.observed
        return moves, moves.judged(z)

    def _round(self, found: Found, first: bool = False, last: bool = False) -> tuple[Found, bool]:
        """Try moves until they stop paying. Also says whether any changed the clusters."""
        K, lacking = self.most, self.most - found.model.K
        more = max(3, K // 3 if first else found.model.K // 8)
        moves, best = self._moves(found, K + 1 if first else 3 + min(lacking, more) + K // 16)

        def pruned(z: np.ndarray) -> Labelling:
            return moves.judged(moves.settle(moves.merge(moves.settle(z, 4), K, moves.price), 6))

        if first:
            return self._refitted(found, moves, max(pruned(moves.start(K + more, blur)) for blur in (1, 4)).z), True
        moved, failures = False, 0
        for attempt in range(_TRIALS):
            trial = pruned(moves.grow(best.z, more + min(K - best.K, max(2, more - 3)), _BLURS[attempt % len(_BLURS)]))
            changed = trial.worth > best.worth + moves.price * best.K / 50 and differ(trial.z, best.z)
            best = max(best, trial)
            moved, failures = moved or changed, 0 if changed else failures + 1
            # Try harder while there is a cluster to spare, or one that earns little, as far as trials are cheap.
            spare = best.K < K or next(moves.merges(best.z), (np.inf,))[0] < 20 * moves.price
            if failures >= min(8 if spare else 2, 1 + _WORK // best.z.size):
                break
        ends = (last or not moved) and found.pull and len(self.spec.Ks) == 1
        return self._refitted(found, moves, with_faint_cluster(moves, best.z, K) if ends else best.z), moved

    def _refitted(self, found: Found, moves: Moves, flat: np.ndarray) -> Found:
        """The exact M-step, and the prior's pull, for a posterior (K, site)."""
        sample, projection, pull = found.sample, moves.projection, self.spec.fixed_pull
        centres, z = projection.fit(flat)[0], sample.picked(flat)
        if pull is None:
            pull = estimate_pull(sample, flat, projection.loglik(centres))
        model = found.model.with_curves(centres @ projection.axes)
        return Found(sample, maximise(model, sample.sums(model, z)), z, pull)

    def choose(self, found: Found) -> Found:
        """Score each K by merging or splitting from the labelling found, and take the best."""
        Ks, sample = self.spec.Ks, found.sample
        if len(Ks) == 1:
            return found
        moves, middle = self._moves(found, 3)
        options: dict[int, Labelling] = {}
        below = above = middle
        for K in (K for K in reversed(Ks) if K <= middle.K):
            if K < below.K:
                below = moves.judged(moves.settle(moves.merge(below.z, K, -np.inf), 2))
            options[K] = below
        for K in (K for K in Ks if K > middle.K):
            options[K] = above = max(above, moves.judged(moves.settle(moves.grow(above.z, K - above.K, _BLURS[0]), 2)))
        # A cluster that could not be filled is still paid for.
        worth = {K: options[K].worth - moves.price * (K - options[K].K) for K in Ks}
        best = max(Ks, key=worth.__getitem__)
        if options[best] is not middle or middle.K != found.model.K:
            found = self._refitted(found, moves, options[best].z)
        return replace(found, scores={K: (worth[K] - worth[best]) / sample.n for K in Ks})
