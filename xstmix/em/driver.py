"""The schedule of every fit: a start from a sample, rounds over all voxels, and a last E-step."""

from dataclasses import replace

import numpy as np

from xstmix.blocks.workspace import Kept
from xstmix.em.census import Census, take_census
from xstmix.em.checkpoint import Checkpoint
from xstmix.em.labelling import Outcome, label
from xstmix.em.passes import Passes
from xstmix.em.rescue import standing_out
from xstmix.em.state import State
from xstmix.maths.block import Reading, Request
from xstmix.maths.model import Model
from xstmix.maths.mstep import maximise, standard_errors
from xstmix.maths.priors import Potts, Proportions
from xstmix.search.sample import Sample, units_of
from xstmix.search.spec import Spec
from xstmix.search.start import restart, start
from xstmix.search.strength import most_favour

_OPEN_BASIS = 12  # rounds in which the size of the basis may still change


def _settled(old: Model, new: Model, tol: float, allowance: np.ndarray) -> bool:
    """Whether each curve moved by little, against its distance to the nearest other, and the noise did too."""
    step = new.shapes - old.shapes
    moved = np.vecdot(new.precision_times(step), step)
    apart = np.clip(new.separations().min(axis=1), 1, 1e4)
    noise = np.log(new.variance / old.variance)[:, new.units.used]
    return bool((moved < tol * apart + allowance).all() and np.mean(noise**2) < 10 * tol + np.min(allowance))


def _seed_free_order(model: Model) -> np.ndarray:
    """By the curves' means, in which early frames count for more, so that centred curves have an order too."""
    times = model.units.times[model.units.used]
    weights = 2 - np.argsort(np.argsort(times, kind="stable")) / len(times)
    return np.argsort(model.curves[:, model.units.used] @ weights, kind="stable")


class Driver:
    def __init__(self, passes: Passes, spec: Spec, masked: bool, checkpoint: Checkpoint | None = None) -> None:
        self.passes, self.spec, self.checkpoint = passes, spec, checkpoint
        passes.reserve(max(spec.Ks))
        fewest = 1 if spec.curves is not None else min(spec.Ks)
        self.census: Census = take_census(passes, masked, fewest, max(spec.Ks), spec.seed, checkpoint is not None)

    def run(self) -> Outcome:
        survey = self.census.survey
        state = self.checkpoint and self.checkpoint.resume(survey.plan.patches.shape, survey.checksum)
        state = state or self._saved(self._begin())
        while not state.converged and len(state.objective) < self.spec.max_iter:
            state = self._saved(self._round(state))
        if not state.model.frozen:
            order = _seed_free_order(state.model)
            pi = self.passes.ordered(state.pi, order) if state.pi is not None and state.model.prior.remembers else None
            tables = {name: getattr(state, name)[order] for name in ("sizes", "misfit", "errors")}
            state = replace(state, model=state.model.ordered(order), pi=pi, **tables)
        return label(self.passes, state, self.census.selection, self.census.blank)

    def _saved(self, state: State) -> State:
        if self.checkpoint:
            self.checkpoint.save(state)
        return state

    def _sweep(self, state: State, loglik: Kept | None, iteration: int) -> tuple[Kept, np.ndarray]:
        into = self.checkpoint.place(iteration) if self.checkpoint else None
        return self.passes.sweep(state.model.prior, state.model.K, loglik, state.pi, into)

    def _begin(self) -> State:
        """Search the sample, look at all voxels under the model found, and search on if some fit badly."""
        spec, census, survey = self.spec, self.census, self.census.survey
        self.passes.progress.begin("searching")
        units = units_of(survey.sample.values, census.selection.used, spec.times, centred=not spec.gain)
        sample = Sample(survey.sample, survey.plan.patches, census.whole, spec.coupling, units)
        begun = start(sample, spec, survey.selected)
        patches = survey.plan.patches if spec.start == "search" and spec.curves is None and not census.whole else None
        while True:
            model = begun.model
            state = replace(State.of(model, begun.sizes), scores=begun.found.scores)
            # The first sums can do without a spatial prior if the clusters are clear. The paper's begin without one.
            sums = begun.clear or not isinstance(model.prior, Potts)
            self.passes.progress.begin("round 1")
            request = Request(model, census.selection, model.prior.remembers or not sums, sums, state.weights, patches)
            loglik, reading = self.passes.read(request)
            if not patches or not len(wanted := standing_out(reading)):
                break
            more = self.passes.survey(replace(survey.plan, wanted=wanted, checksum=False))
            again, patches = restart(begun, spec, survey.selected, more.sample), None
            if again is None:
                break
            begun = again
        if not sums:
            state = replace(state, pi=self._sweep(state, loglik, 0)[0])
            loglik, reading = self.passes.read(replace(request, loglik=False, sums=True, patches=None), state.pi)
        return self._advanced(state, loglik, reading)

    def _round(self, state: State) -> State:
        self.passes.progress.begin(f"round {len(state.objective) + 1}")
        spatial = not isinstance(state.model.prior, Proportions)
        request = Request(state.model, self.census.selection, spatial, True, state.weights)
        return self._advanced(state, *self.passes.read(request, state.pi))

    def _advanced(self, state: State, loglik: Kept | None, reading: Reading) -> State:
        """The M-step, and the next π."""
        spec, model, sums, done = self.spec, state.model, reading.sums, len(state.objective)
        pi, totals = (state.pi, np.zeros(0)) if loglik is None else self._sweep(state, loglik, done + 1)
        new = maximise(spec.with_basis(model, sums, int(sums.sizes.sum())) if done < _OPEN_BASIS else model, sums)
        new = replace(new, prior=model.prior.updated(sums.sizes, totals))
        if isinstance(new.prior, Potts):
            new = replace(new, prior=replace(new.prior, favour=np.minimum(new.prior.favour, most_favour(new, sums))))
        # At the default tolerance, a step within the standard error of a curve is no reason for another round.
        terms = new.units.used.sum() if new.basis is None else new.basis.shape[1]
        errors = terms * sums.misfit * model.dispersion / np.maximum(np.minimum(state.sizes, sums.sizes), 1)
        converged = spec.tol > 0 and _settled(model, new, spec.tol, 2000 * spec.tol * errors * (spec.start == "search"))
        if model.prior.remembers:
            converged = converged and bool(totals[-1] / reading.voxels < spec.tol)
        evidence = (reading.evidence - sums.totals[4].sum() * np.log(model.units.scale)) / reading.voxels
        objective = (*state.objective, float(evidence + getattr(new.prior, "penalty", 0.0)))
        return State(new, sums.sizes, sums.misfit, standard_errors(new, sums), pi, objective, converged, state.scores)
