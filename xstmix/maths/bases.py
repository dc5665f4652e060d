"""Bases for the curves, as matrices (frame, term)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

NAMES = ("bspline", "polynomial", "cosine")
_LARGEST = {"bspline": 256, "cosine": 256, "polynomial": 31}


def bsplines(x: np.ndarray, knots: np.ndarray, degree: int) -> np.ndarray:
    """B-splines on [0, 1] with the given inner knots, by the Cox-de Boor recursion."""
    t = np.concatenate([np.zeros(degree + 1), knots, np.ones(degree + 1)])
    x = np.clip(x, 0, np.nextafter(1, 0))[:, None]
    values = ((t[:-1] <= x) & (x < t[1:])).astype(float)
    for d in range(1, degree + 1):
        width = t[d:] - t[:-d]
        rise = (x - t[:-d]) / np.where(width > 0, width, 1)
        values = rise[:, :-1] * values[:, :-1] + (1 - rise[:, 1:]) * values[:, 1:]
    return values


@dataclass(frozen=True)
class Family:
    """Bases of one kind and of any size on the frame `times`, placed by the `used` frames."""

    name: str
    times: np.ndarray
    used: np.ndarray

    @cached_property
    def _known(self) -> np.ndarray:
        return np.unique(self.times[self.used])

    @property
    def most(self) -> int:
        """The number of terms that leaves every frame free."""
        return len(self._known)

    def sizes(self) -> list[int]:
        """The sizes among which a fit chooses."""
        top = min(self.most, _LARGEST[self.name])
        steps = range(1, top) if self.name == "polynomial" else np.rint(1.25 ** np.arange(1, 26)).astype(int)
        return sorted({int(size) for size in steps if size < top} | {top})

    def __call__(self, terms: int) -> np.ndarray:
        known = self._known
        span = (known[-1] - known[0]) or 1.0
        x = (self.times - known[0]) / span
        if self.name == "polynomial":
            return np.polynomial.legendre.legvander(2 * x - 1, terms - 1)
        if self.name == "cosine":
            half = 0.5 / len(known)  # half a frame at each end, as in the discrete cosine transform
            return np.cos(np.pi * np.outer(half + x * (1 - 2 * half), np.arange(terms)))
        # De Boor's averaging of frame quantiles: each knot span holds frames, so the fit is well conditioned.
        degree = min(3, terms - 1)
        if degree == 0:
            return np.ones((len(x), 1))
        sites = np.interp(np.linspace(0, len(known) - 1, terms), np.arange(len(known)), (known - known[0]) / span)
        knots = np.convolve(sites, np.full(degree, 1 / degree), "valid")[1:-1]
        return bsplines(x, knots, degree)
