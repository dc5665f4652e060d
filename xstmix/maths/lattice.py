"""Images laid out flat with a rim of zeros, so that every neighbour lies at a fixed offset."""

import math
from functools import cached_property

import numpy as np

from xstmix.maths import sweeps
from xstmix.maths.sweeps import TILE

Coupling = tuple[float, ...]


def coupling_of(shape: tuple[int, ...], spacing: tuple[float, ...]) -> Coupling:
    """Weight of the neighbour one step along each spatial axis: inverse to the spacing, and 0 on a flat axis.

    A diagonal neighbour has the product of its axes' weights. With 0.7 on the finest axis, that is close to
    weighting by inverse distance.
    """
    finest = min((step for n, step in zip(shape[-3:], spacing, strict=True) if n > 1), default=1.0)
    return tuple(0.7 * finest / step if n > 1 else 0.0 for n, step in zip(shape[-3:], spacing, strict=True))


def total_weight(coupling: Coupling) -> float:
    """The weight of all the neighbours of a voxel in the interior."""
    return max(math.prod(1 + 2 * a for a in coupling) - 1, 1e-9)


def nearest_weight(coupling: Coupling) -> float:
    return max(coupling) or 1.0


class Lattice:
    """The voxels `inside` (B, n0, n1, n2) and their neighbours. The B images never touch.

    Its methods work on float32 arrays (channel, site) that are zero outside, and skip tiles with nothing inside.
    """

    def __init__(self, inside: np.ndarray, coupling: Coupling) -> None:
        self.shape = inside.shape
        self.coupling = coupling
        self._padded = (inside.shape[0], *(n + (a > 0) for n, a in zip(inside.shape[1:], coupling, strict=True)))
        steps = (self._padded[2] * self._padded[3], self._padded[3])
        self.steps = [step for step, a in zip((*steps, 1), coupling, strict=True) if a > 0]
        along = [[(-s, a), (0, 1.0), (s, a)] if a > 0 else [(0, 1.0)] for s, a in zip(steps, coupling[:2], strict=True)]
        rows = [(s0 + s1, w0 * w1) for s0, w0 in along[0] for s1, w1 in along[1]]
        rows += [(0, 0.0)] * (-len(rows) % 3)
        self._rows = np.array([offset for offset, _ in rows], np.int64)
        self._weights = np.array([weight for _, weight in rows], np.float32)
        self._margin = 16 * (int(self._rows.max()) // 16 + 1)
        body = -(-math.prod(self._padded) // TILE) * TILE
        self.size = (body + 2 * self._margin) | 16  # an odd number of cache lines keeps channels off one cache set
        self.inside = self.embed(inside[None])[0]
        used = self.inside[self._margin : self._margin + body].reshape(-1, TILE).any(axis=1)
        self._tiles = self._margin + TILE * np.flatnonzero(used)

    def zeros(self, channels: int) -> np.ndarray:
        return np.zeros((channels, self.size), np.float32)

    def view(self, flat: np.ndarray) -> np.ndarray:
        """(channel, site) seen as (channel, B, n0, n1, n2), without a copy."""
        body = flat[:, self._margin : self._margin + math.prod(self._padded)].reshape(len(flat), *self._padded)
        return body[:, :, : self.shape[1], : self.shape[2], : self.shape[3]]

    def embed(self, images: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """(channel, B, n0, n1, n2) as (channel, site), with zeros outside `where`."""
        flat = self.zeros(len(images))
        np.copyto(self.view(flat), images, where=True if where is None or where.all() else where)
        return flat

    def _stencil(self, channels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, np.ndarray, np.ndarray]:
        line, work = np.zeros(TILE + 2, np.float32), np.zeros((channels, TILE), np.float32)
        return self._tiles, self._rows, self._weights, float(self.coupling[2]), line, work

    def _sum(self, z: np.ndarray, own: float, scale: np.ndarray) -> np.ndarray:
        out = self.zeros(len(z))
        sweeps.neighbour_sum(z, own, scale, *self._stencil(len(z)), out)
        return out

    def neighbours(self, z: np.ndarray) -> np.ndarray:
        """The weighted sum of z over each site's neighbours."""
        return self._sum(z, 0.0, self.inside)

    @cached_property
    def degree(self) -> np.ndarray:
        """The total weight of each site's neighbours."""
        return self.neighbours(self.inside[None])[0]

    def blur(self, values: np.ndarray, times: int = 1) -> np.ndarray:
        """The weighted mean over each site and its neighbours, taken `times` times."""
        scale = self.inside / (1 + self.degree)
        for _ in range(times):
            values = self._sum(values, 1.0, scale)
        return values

    def mean_field(
        self,
        z: np.ndarray,
        loglik: np.ndarray,
        pull: float,
        out: np.ndarray,
        *,
        damping: float = 0.0,
        trust: float = 1.0,
        favour: np.ndarray | float = 0.0,
    ) -> None:
        """Write softmax(trust * loglik + pull * neighbours(z) + favour), damped towards z, to `out`."""
        spare = np.empty((2, TILE), np.float32)
        options = (float(trust), float(pull), np.full(len(z), favour, np.float32), float(damping))
        sweeps.mean_field(z, loglik, *options, self.inside, *self._stencil(len(z)), spare, out)

    def gauss_markov(self, pi: np.ndarray, state: np.ndarray, xi2: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Overwrite the log-likelihoods in `state` with the paper's new π, and return the kernel's totals."""
        K = len(pi)
        z, spare, totals = np.empty((K, TILE), np.float32), np.empty((3, TILE), np.float32), np.zeros(K + 1)
        sites = (self.degree, self.inside, counted)
        sweeps.gauss_markov(pi, state, xi2.astype(np.float32), *sites, *self._stencil(K), z, spare, totals)
        return totals
