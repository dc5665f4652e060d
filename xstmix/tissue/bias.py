"""A smooth field, as a Gaussian process in a separable basis of cosines."""

from dataclasses import dataclass, replace

import numpy as np

from xstmix.tissue.grids import Grid, Positions, transform

_TERMS = 9  # along each axis
_PERIOD = 560.0  # mm: twice a box that holds the brain with a margin, so that the field need not be flat at its edge
_LENGTH = 70.0  # mm: the Matérn kernel's length
_ROUGHNESS = 4.0  # its order
_NEGLIGIBLE = 5e-3  # terms with a smaller share of the standard deviation are left out


@dataclass(frozen=True)
class Field:
    """The logarithm of each channel's gain."""

    centre: tuple[float, ...]  # in voxel indices
    spacing: tuple[float, ...]
    coefficients: np.ndarray  # (D, t0, t1, t2)
    size: float = 0.15  # the prior's standard deviation

    @classmethod
    def flat(cls, sample: Grid, spacing: tuple[float, ...], channels: int) -> "Field":
        centre = tuple(float(x.mean()) for x in sample.positions)
        return cls(centre, spacing, np.zeros((channels, *(_TERMS if n > 1 else 1 for n in sample.shape))))

    def log_gain(self, at: Positions) -> np.ndarray:
        """The field, (D, n0, n1, n2)."""
        return transform(self.coefficients.astype(np.float32), [basis.astype(np.float32) for basis in self._bases(at)])

    def gain(self, at: Positions) -> np.ndarray:
        """The factor by which the scan is too bright, (D, n0, n1, n2)."""
        log_gain = self.log_gain(at)
        return np.exp(log_gain, out=log_gain)

    def fitted(self, at: Positions, observed: np.ndarray, precision: np.ndarray) -> "Field":
        """The posterior mean, given `observed` (D, n0, n1, n2) with independent errors of `precision` (n0, n1, n2)."""
        bases = self._bases(at)
        terms = self.coefficients.shape[1:]
        products = [(basis[:, :, None] * basis[:, None]).reshape(len(basis), -1).T for basis in bases]
        gram = transform(precision, products).reshape(np.repeat(terms, 2)).transpose(0, 2, 4, 1, 3, 5)
        sums = transform(precision * observed, [basis.T for basis in bases]).reshape(len(observed), -1)
        variances = self._variances().ravel()
        kept = np.flatnonzero(variances > (_NEGLIGIBLE * self.size) ** 2)
        system = gram.reshape(len(variances), -1)[kept].take(kept, 1) + np.diag(1 / variances[kept])
        coefficients = np.zeros_like(sums)
        coefficients[:, kept] = np.linalg.solve(system, sums[:, kept].T).T
        return replace(self, coefficients=coefficients.reshape(self.coefficients.shape))

    def scaled(self, log_factor: np.ndarray) -> "Field":
        """The same field times one factor for each channel."""
        coefficients = self.coefficients.copy()
        coefficients[:, 0, 0, 0] += log_factor
        return replace(self, coefficients=coefficients)

    def _bases(self, at: Positions) -> list[np.ndarray]:
        axes = zip(at, self.centre, self.spacing, self.coefficients.shape[1:], strict=True)
        phases = [np.clip((x - c) * h / _PERIOD + 0.25, 0, 0.5)[:, None] * np.arange(n) for x, c, h, n in axes]
        return [np.cos(2 * np.pi * phase) for phase in phases]

    def _variances(self) -> np.ndarray:
        orders = np.indices(self.coefficients.shape[1:])
        squared = ((2 * np.pi * _LENGTH / _PERIOD * orders) ** 2).sum(0)
        spectrum = (1 + squared / (2 * _ROUGHNESS)) ** -(_ROUGHNESS + 1.5)
        repeats = 2.0 ** (orders > 0).sum(0)
        return self.size**2 * spectrum * repeats / spectrum.sum()
