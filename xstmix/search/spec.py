"""What a fit was asked for, in plain arrays, and the parts of a model that follow from it."""

from dataclasses import dataclass, replace

import numpy as np

from xstmix.maths.bases import Family
from xstmix.maths.curves import Units
from xstmix.maths.lattice import Coupling, nearest_weight
from xstmix.maths.model import CONFOUND, DRIFT, LEVEL, Bounds, Directions, Model, Sums
from xstmix.maths.mstep import choose_basis
from xstmix.maths.priors import GaussMarkov, Potts, Prior, Proportions


@dataclass(frozen=True)
class Spec:
    """The options of `xstmix.fit`, checked. None stands for a choice that is left to the data.

    `curves` (K, T) are given by the user, in the data's units, and stay as they are.
    """

    Ks: tuple[int, ...]
    times: np.ndarray
    coupling: Coupling
    basis: str | np.ndarray = "bspline"
    terms: int | None = None
    prior: str | None = "potts"
    smoothness: float | None = None
    xi2_floor: float = 0.3
    noise: str = "shared"
    nuisance: tuple[str, ...] | None = None
    gain: bool = False
    confounds: np.ndarray | None = None
    robust: bool = True
    start: str = "search"
    max_iter: int = 100
    tol: float = 1e-3
    seed: int = 0
    curves: np.ndarray | None = None

    def directions(self, units: Units, nuisance: tuple[str, ...]) -> Directions:
        """Orthonormal nuisance directions, the level first."""
        used = units.used
        rows = [(LEVEL, np.ones(len(used)))] * (LEVEL in nuisance)
        rows += [(DRIFT, self.times - self.times[used].mean())] * (DRIFT in nuisance)
        if self.confounds is not None:
            rows += [(CONFOUND, row - row[used].mean()) for row in self.confounds.T]
        directions = Directions.none(len(used))
        for kind, row in rows:
            new = row * used - (row * used) @ directions.vectors.T @ directions.vectors
            if np.linalg.norm(new) > 1e-7 * np.linalg.norm(row[used]):
                directions = directions.plus(kind, new / np.linalg.norm(new))
        return directions

    def plain_model(self, units: Units, nuisance: tuple[str, ...]) -> Model:
        """One cluster, with unit noise."""
        flat = np.zeros((1, len(self.times)))
        directions = self.directions(units, nuisance)
        return Model(units, flat, flat + 1, directions, Proportions(np.ones(1)), Bounds.none(1))

    def with_basis(self, model: Model, sums: Sums, voxels: int) -> Model:
        if model.frozen:
            return model
        if not isinstance(self.basis, str):
            return replace(model, basis=self.basis)
        family = Family(self.basis, self.times, model.units.used)
        if self.terms is None:
            return replace(model, basis=choose_basis(model, sums, family, voxels))
        return replace(model, basis=family(min(self.terms, family.most)))

    @property
    def fixed_pull(self) -> float | None:
        """The Potts prior's factor on `Lattice.neighbours`, unless it is left to the data."""
        if self.prior is None or not any(self.coupling):
            return 0.0
        if self.prior == Potts.name and self.smoothness is not None:
            return self.smoothness / nearest_weight(self.coupling)
        return None

    def prior_for(self, sizes: np.ndarray, pull: float) -> Prior:
        """The prior to start from. A Potts prior of no strength is plain mixing proportions."""
        if self.prior == GaussMarkov.name:
            fixed = self.smoothness is not None
            xi2 = np.full(len(sizes), self.smoothness if fixed else max(self.xi2_floor, 0.3))
            return GaussMarkov(xi2, self.coupling, None if fixed else self.xi2_floor)
        if self.prior == Potts.name and pull:
            return Potts(pull * nearest_weight(self.coupling), self.coupling)
        return Proportions(np.maximum(sizes / sizes.sum(), 1e-30))
