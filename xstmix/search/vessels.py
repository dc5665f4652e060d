"""A last move, for a cluster that is still lacking: follow a line too faint for the Potts prior to hold."""

import itertools
import math

import numpy as np

from xstmix.maths.lines import trace
from xstmix.maths.priors import weigh
from xstmix.search.moves import Moves

_HALF_LENGTH = 5
_SEEDS = 16  # trial curves
_SURVIVORS = (6, 3, 2, 1, 1)  # of those, after each round
_SHORTEST = 30  # voxels


def _seeds(moves: Moves, z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Trial curves, from the short straight stretches along which the residuals agree best."""
    lattice, projection = moves.lattice, moves.projection
    residuals = lattice.blur(projection.points - centres.T @ z * projection.weight)
    reach = 2 if len(lattice.steps) == 2 else 1
    ways = itertools.product(range(-reach, reach + 1), repeat=len(lattice.steps))
    height, leads = np.zeros(lattice.size, np.float32), np.zeros_like(residuals)
    for way in (way for way in ways if way > (0,) * len(way) and math.gcd(*way) == 1):
        stretch = np.outer(np.arange(-_HALF_LENGTH, _HALF_LENGTH + 1), way) / np.abs(way).max()
        mean = sum(np.roll(residuals, int(offset), axis=1) for offset in np.rint(stretch) @ lattice.steps) / len(
            stretch
        )
        energy = np.einsum("ds,ds->s", mean, mean) * lattice.degree
        leads, height = np.where(energy > height, mean, leads), np.maximum(energy, height)
    seeds, mark = [], lattice.zeros(1)
    for _ in range(_SEEDS):
        site = height.argmax()
        seeds.append(z[:, site] @ centres + 1.2 * leads[:, site] / projection.shares.sum())
        mark[0, site] = 1
        height[lattice.blur(mark, 2)[0] > 0] = 0
    return np.array(seeds)


def with_vessel(moves: Moves, z: np.ndarray) -> np.ndarray | None:
    """The posterior (K, site) with one more cluster, or None if no line stands out from the noise."""
    lattice, projection = moves.lattice, moves.projection
    centres = projection.fit(z)[0].astype(np.float32)
    pi = weigh(np.float32(moves.pull) * lattice.neighbours(z), np.ones((1, 1)))[0]
    rest, trials = weigh(projection.loglik(centres), pi)[1], _seeds(moves, z, centres)
    for keep in _SURVIVORS:
        ratio = np.where(lattice.inside, projection.loglik(trials) - rest, np.nan)
        chance = lattice.zeros(len(trials))
        images = lattice.view(ratio).reshape(-1, *lattice.shape[1:])
        lattice.view(chance)[:] = trace(images, lattice.coupling).reshape(-1, *lattice.shape)
        chance *= lattice.inside
        gains = np.vecdot(chance, np.nan_to_num(ratio))
        best = np.argsort(-gains)[:keep]
        trials, line, gain = projection.fit(chance[best])[0], chance[best[:1]], gains[best[0]]
    if gain < 3 * moves.price or line.sum() < _SHORTEST:
        return None
    return np.vstack([z * (1 - line), line])
