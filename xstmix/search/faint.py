"""Last moves, for a cluster that is lacking or worthless: regions too faint to pay the Potts prior for their borders.

They are judged by their fit alone, against what the same move makes of noise.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from xstmix.maths.lines import trace
from xstmix.maths.priors import weigh
from xstmix.search.moves import Moves

_BROAD = 16  # blurs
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
        seeds.append(z[:, site] @ centres + 1.2 * leads[:, site] / max(projection.shares.sum(), 1e-9))
        mark[0, site] = 1
        height[lattice.blur(mark, 2)[0] > 0] = 0
    return np.array(seeds)


def _with_vessel(moves: Moves, z: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """The gain in fit from a line that stands out from the noise, if there is one, and the posterior with it."""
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
    if gain > 3 * moves.price and line.sum() > _SHORTEST:
        yield float(gain), np.vstack([z * (1 - line), line])


def _fit(moves: Moves, z: np.ndarray) -> float:
    return float(np.vecdot(z, moves.loglik(z)).sum(dtype=float))


def _with_broad_split(moves: Moves, z: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """The same for large regions whose curves hardly differ."""
    before = _fit(moves, z)
    for _ in range(3):
        grown = moves.grow(z, 1, _BROAD)
        gain, host = _fit(moves, grown) - before, np.argmax(z @ grown[-1])
        if gain > 1.5 * moves.price + z[host].sum() / 100:
            yield gain, grown


def with_faint_cluster(moves: Moves, z: np.ndarray, K: int) -> np.ndarray:
    """The posterior z (at most K, site), with a faint cluster if there is room for one and one is found."""
    base = z
    if len(z) == K:
        cost, groups = next(moves.merges(z), (np.inf, z))
        if cost > 1.5 * moves.price:
            return z
        base = moves.settle(groups @ z, 4)
    options = [(1.5 * (_fit(moves, z) - _fit(moves, base)), z), *_with_broad_split(moves, base)]
    if len(moves.lattice.steps) > 1:
        options += _with_vessel(moves, base)
    return max(options, key=lambda option: option[0])[1]
