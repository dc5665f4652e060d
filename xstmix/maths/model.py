"""The parameters of the regression mixture, and the sums from which they are solved.

    y = gain * μ_k + U a + ε,    μ_k = X β_k,    a ~ N(0, 1 / precision),    ε ~ N(0, diag(variance))

Everything is in the model's `Units`, and float64.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from xstmix.maths.curves import Units
from xstmix.maths.priors import Prior

LEVEL, DRIFT, CONFOUND, LEARNED = "level", "drift", "confound", "learned"
FREE_GAIN = 1.0


@dataclass(frozen=True)
class Directions:
    """The ways U (q, T) in which a voxel may depart from its cluster's curve.

    A precision of 0 makes a direction a pure nuisance, which says nothing about the cluster.
    """

    vectors: np.ndarray
    precision: np.ndarray
    kinds: tuple[str, ...]

    @classmethod
    def none(cls, frames: int) -> Self:
        return cls(np.zeros((0, frames)), np.zeros(0), ())

    def plus(self, kind: str, vectors: np.ndarray, precision: np.ndarray | float = 0.0) -> Self:
        vectors = np.atleast_2d(vectors)
        precisions = np.append(self.precision, np.broadcast_to(precision, len(vectors)))
        return type(self)(np.vstack([self.vectors, vectors]), precisions, self.kinds + (kind,) * len(vectors))

    def without(self, kind: str) -> Self:
        kept = ~self.of(kind)
        return type(self)(self.vectors[kept], self.precision[kept], tuple(k for k in self.kinds if k != kind))

    def of(self, *kinds: str) -> np.ndarray:
        return np.array([kind in kinds for kind in self.kinds], bool)


@dataclass(frozen=True)
class Bounds:
    """What is ordinary in each cluster: its mean and largest squared distance per sample, and its range of levels."""

    typical: np.ndarray
    limit: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def none(cls, K: int) -> Self:
        return cls(np.ones(K), np.full(K, 1e20), np.full(K, -1e20), np.full(K, 1e20))


@dataclass(frozen=True)
class Model:
    """`curves` is (K, T), `basis` (T, terms), and `variance` (1, T) for shared noise or (K, T).

    A basis of None leaves every frame free. `frozen` curves are the user's, and are never refitted. `gain` is the
    standard deviation of a voxel's gain about 1: none, a few percent, or `FREE_GAIN` to cluster by shape alone.
    Log-likelihoods are divided by `dispersion`: how much more voxels scatter between clusters than the noise explains.
    """

    units: Units
    curves: np.ndarray
    variance: np.ndarray
    directions: Directions
    prior: Prior
    bounds: Bounds
    basis: np.ndarray | None = None
    gain: float = 0.0
    frozen: bool = False
    dispersion: float = 1.0

    @property
    def K(self) -> int:
        return len(self.curves)

    @property
    def levelled(self) -> bool:
        return LEVEL in self.directions.kinds

    @property
    def shape_only(self) -> bool:
        return self.gain == FREE_GAIN

    @property
    def shapes(self) -> np.ndarray:
        """The curves, less their levels where those are a nuisance: float32 sums then keep their digits."""
        used = self.units.used
        return used * (self.curves - self.curves[:, used].mean(axis=1, keepdims=True) * self.levelled)

    @property
    def weights(self) -> np.ndarray:
        return self.units.used / self.variance

    @property
    def shared_variance(self) -> np.ndarray:
        """The variance (T,) that the learned directions add to the noise."""
        learned = self.directions.of(LEARNED)
        return (1 / self.directions.precision[learned]) @ self.directions.vectors[learned] ** 2

    def with_curves(self, curves: np.ndarray) -> Self:
        """The same noise around another set of curves."""
        return replace(self, curves=curves, bounds=Bounds.none(len(curves)))

    def ordered(self, order: np.ndarray) -> Self:
        """The same model with its clusters in another order."""
        return replace(
            self,
            curves=self.curves[order],
            variance=self.variance if len(self.variance) == 1 else self.variance[order],
            prior=self.prior.ordered(order),
            bounds=Bounds(*(bound[order] for bound in vars(self.bounds).values())),
        )

    def separations(self) -> np.ndarray:
        """The squared Mahalanobis distances (K, K) between complete curves, with inf on the diagonal."""
        gram = self.precision_times(self.shapes) @ self.shapes.T
        return np.diag(gram)[:, None] + np.diag(gram) - 2 * gram + np.diag(np.full(self.K, np.inf))

    def precision_times(self, rows: np.ndarray, seen: np.ndarray | float = 1.0) -> np.ndarray:
        """rows (n, T) times the inverse covariance of a curve that is observed on the fraction `seen` of each frame."""
        w, U = self.weights.mean(axis=0) * seen, self.directions.vectors
        inverse = np.linalg.pinv((U * w) @ U.T + np.diag(self.directions.precision), hermitian=True)
        return (rows - (rows * w) @ U.T @ inverse @ U) * w


@dataclass(frozen=True)
class Sums:
    """Sufficient statistics. They add over voxels, and m is 1 where a sample is observed.

    Cluster axes are split as (G, J), noise groups by their clusters. The last axis of `m`, `gg`, `ga` and `aa` holds
    the T sums over the observed frames, and then the sum over all voxels.
    """

    gy: np.ndarray  # (G, J, T)          Σ z E[g] y
    ay: np.ndarray  # (G, q, T)          Σ z E[a] y
    yy: np.ndarray  # (G, T)             Σ z y²
    m: np.ndarray  # (G, T + 1)          Σ z m
    gg: np.ndarray  # (G, J, T + 1)      Σ z E[g²] m
    ga: np.ndarray  # (G, J, q, T + 1)   Σ z E[g a] m
    aa: np.ndarray  # (G, q, q, T + 1)   Σ z E[a a'] m, the lower triangle
    a: np.ndarray  # (G, J, q)           Σ z E[a]
    totals: np.ndarray  # (5, K)         Σ z times 1, E[g], level, squared distance, samples

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def sizes(self) -> np.ndarray:
        return self.totals[0]

    @property
    def misfit(self) -> np.ndarray:
        """Each cluster's mean squared distance per sample: about 1 where the noise model holds."""
        return (np.maximum(self.totals[3], 0) + 1) / (self.totals[4] + 1)
