"""Moves among labellings of the projected sample, judged by the mean-field free energy."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from xstmix.maths.priors import DAMPING
from xstmix.search import kmeans
from xstmix.search.projection import Projection
from xstmix.search.sample import Sample

# Mean field overprices borders, since it leaves out the many ways in which they can run. At full price, a small
# region could never pay for its own outline.
_BORDER_SHARE = 0.5
_NARROW = 8  # blurs
_EXACT_PAIRS = 24  # clusters up to which merges respect the patterns of gaps


@dataclass(frozen=True, order=True)
class Labelling:
    """A posterior (K, site) and its worth: the free energy, less the price of its clusters."""

    z: np.ndarray = field(compare=False)
    worth: float

    @property
    def K(self) -> int:
        return len(self.z)


def _xlogx(x: np.ndarray) -> np.ndarray:
    return x * np.log(np.maximum(x, np.float32(1e-30)))


class Moves:
    """`pull` is the Potts prior's factor on `Lattice.neighbours`. At 0, mixing proportions take its place."""

    def __init__(self, sample: Sample, projection: Projection, pull: float, rng: np.random.Generator) -> None:
        self.sample, self.lattice, self.projection, self.pull, self.rng = sample, sample.lattice, projection, pull, rng
        self.smallest = min(2.5, 0.002 * sample.n)
        self.price = len(projection.axes) / 2 + 2 * np.log(sample.n)  # of a cluster, in nats
        if not sample.whole:  # each patch can pick between two like clusters, at no cost in borders
            self.price += 0.6 * sample.lattice.shape[0]
        # With gaps, the projection can overrate a voxel by the inverse of the share that it observes.
        self._speck, self._surcharge = min(16, sample.n / 250), self.price * (2.2 / sample.observed - 1)
        self._share = _BORDER_SHARE if pull else 1.0
        self._untried: dict[int, np.ndarray] = {}
        self._blurs: dict[int, np.ndarray] = {}

    def surcharge(self, sizes: np.ndarray) -> np.ndarray:
        """What a speck pays on top: among thousands of voxels, a handful will always agree in their noise.

        `sizes` are sums of z², since a cluster that is spread thinly over many borders is no more than a speck.
        """
        return self._surcharge * np.clip(2 - sizes / self._speck, 0, 1)

    def be_strict(self, z: np.ndarray) -> None:
        """Raise the price well above what clusters earn by fitting the noise, which may be correlated in space.

        Splits of the labelling z, in which few real clusters are left to find, show how much that is.
        """
        earnings = [0.0] * 3
        for blur in (1, 2):
            grown = self.settle(self.grow(z, 5, blur), 4)
            earnings += [cost for cost, _ in islice(self.merges(grown, bare=True), max(len(grown) - len(z), 0))]
        self._untried.clear()
        self._speck, self._surcharge = 2 * self._speck, 6 * self.price
        least = 1.6 * self.price / self.sample.observed
        self.price = float(np.clip(3.2 * np.sort(earnings)[-3], least, 20 * least))

    def loglik(self, z: np.ndarray) -> np.ndarray:
        loglik = self.projection.loglik(self.projection.fit(z)[0])
        if not self.pull:
            loglik += np.log(np.maximum(z.sum(axis=1, keepdims=True), 1e-9) / self.sample.n)
        return loglik

    def settle(self, z: np.ndarray, steps: int) -> np.ndarray:
        """EM with two sweeps a step, until few voxels still move. Clusters that die are dropped."""
        z, spare = z.copy(), np.zeros_like(z)
        for step in range(steps):
            loglik = self.loglik(z)
            self.lattice.mean_field(z, loglik, self.pull, spare)
            self.lattice.mean_field(spare, loglik, self.pull, z, damping=DAMPING)
            spare -= z
            if step and np.vdot(spare, spare) < 1e-6 * self.sample.n:
                break
        sizes = z.sum(axis=1)
        alive = sizes >= min(self.smallest, sizes.max())
        return z if alive.all() else self.settle(z[alive], 1)

    def judged(self, z: np.ndarray) -> Labelling:
        each = np.float32(self.pull / 2) * self.lattice.neighbours(z)
        each -= np.log(np.maximum(z, np.float32(1e-30)))
        each *= np.float32(self._share)
        each += self.loglik(z)
        energy = np.einsum("ks,ks->s", z, each).sum(dtype=float)
        return Labelling(z, float(energy - (self.price + self.surcharge(np.vecdot(z, z))).sum()))

    @cached_property
    def _weight(self) -> np.ndarray:
        return self.projection.weight[None]

    def _blurred(self, times: int) -> np.ndarray:
        """The points and, last, their weight, blurred."""
        if times not in self._blurs:
            done = max((t for t in self._blurs if t < times), default=0)
            rows = self._blurs[done] if done in self._blurs else np.vstack([self.projection.points, self._weight])
            self._blurs[times] = self.lattice.blur(rows, times - done)
        return self._blurs[times]

    def start(self, K: int, blur: int) -> np.ndarray:
        """k-means on the blurred points."""
        rows = self.sample.picked(self._blurred(blur))
        return self.sample.placed(kmeans.kmeans(rows[:-1] / np.maximum(rows[-1], 1e-3), K, 1, 8, self.rng))

    def grow(self, z: np.ndarray, count: int, blur: int) -> np.ndarray:
        """Split new clusters off where the blurred residuals agree: in turn about the highest peak, and a random one.

        Peaks that were tried before, at this blur, are passed over.
        """
        centres, rows = self.projection.fit(z)[0].astype(np.float32), self._blurred(blur)
        residuals = rows[:-1] - centres.T @ self.lattice.blur(z * self._weight, blur)
        weight = np.maximum(rows[-1], np.float32(1e-3))
        # Few neighbours leave more noise, which must not pass for a peak.
        height = np.einsum("ds,ds->s", residuals, residuals) / weight * (1 + self.lattice.degree * (blur > 0))
        residuals /= weight
        fresh = self._untried.setdefault(blur, self.lattice.inside.copy())
        grown = np.vstack([z, self.lattice.zeros(count)])
        for new in range(len(z), len(grown)):
            if (new - len(z)) % 3 == 1:
                totals = np.cumsum(height, dtype=float)
                seed = np.searchsorted(totals, self.rng.random() * totals[-1])
            else:
                seed = np.argmax(height * fresh)
            host = np.argmax(grown[:, seed])
            sites = np.flatnonzero(grown[host] > 0.2)
            around, lead = residuals.take(sites, axis=1), residuals[:, seed]
            total, rest = around.sum(axis=1), np.zeros_like(lead)
            for _ in range(3 if blur <= _NARROW else 10):
                agree = (lead - rest) @ around > (lead @ lead - rest @ rest) / 2
                part, size = around @ agree.astype(np.float32), int(agree.sum())
                lead = part / max(size, 1)
                if blur > _NARROW:  # Two means split a broad region, but would dilute a small one with noise.
                    rest = (total - part) / max(len(sites) - size, 1)
            sites = sites[agree]
            grown[new, sites], grown[host, sites], height[sites] = grown[host, sites], 0, 0
            fresh[sites] = fresh[seed] = 0
        return grown[grown.any(axis=1)]

    def merges(self, z: np.ndarray, bare: bool = False) -> Iterator[tuple[float, np.ndarray]]:
        """Join the cheapest pair in turn. Yields what each join costs, and the matrix that maps z to the result.

        `bare` costs leave out the surcharge.
        """
        centres, weights = self.projection.fit(z)
        sizes, firm = z.sum(axis=1, dtype=float), np.vecdot(z, z)
        # A merge removes a border, and the doubt between the two clusters; 2.8 z z' is close to that entropy.
        bonus = (z @ (np.float32(self.pull) * self.lattice.neighbours(z) - np.float32(2.8) * z).T).astype(float)
        bonus *= self._share
        groups = np.eye(len(z), dtype=np.float32)
        while len(groups) > 1:
            costs = self._merge_costs(centres, weights) - bonus
            if not self.pull:
                costs -= _xlogx(sizes[:, None] + sizes) - _xlogx(sizes)[:, None] - _xlogx(sizes)
            if not bare:
                costs -= self.surcharge(np.minimum(firm[:, None], firm))
            np.fill_diagonal(costs, np.inf)
            a, b = np.unravel_index(np.argmin(costs), costs.shape)
            information = self.projection.information(weights[[a, b]])
            centres[a] = np.linalg.solve(information.sum(axis=0), np.einsum("kij,kj->i", information, centres[[a, b]]))
            bonus[:, a] += bonus[:, b]
            groups = groups.copy()
            for table in (weights, sizes, firm, groups, bonus):
                table[a] += table[b]
            kept = np.arange(len(groups)) != b
            centres, weights, sizes, firm, groups = (t[kept] for t in (centres, weights, sizes, firm, groups))
            bonus = bonus[kept][:, kept]
            yield float(costs[a, b]), groups

    def merge(self, z: np.ndarray, most: int, price: float) -> np.ndarray:
        """Down to `most` clusters, and on while one earns less than `price`."""
        joined = None
        for cost, groups in self.merges(z):
            if len(groups) < most and cost > price:
                break
            joined = groups
        return z if joined is None else joined @ z

    def _merge_costs(self, centres: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The log-likelihood lost by giving each pair one curve."""
        if weights.shape[1] > 1 and len(centres) <= _EXACT_PAIRS and not self.projection.give:
            doubt = np.linalg.inv(self.projection.information(weights))
            gaps = centres[:, None] - centres
            return 0.5 * (gaps * np.linalg.solve(doubt[:, None] + doubt, gaps[..., None])[..., 0]).sum(axis=2)
        doubt, norms = 1 / np.maximum(weights.sum(axis=1), 1e-9), (centres**2).sum(axis=1)
        inner = centres @ centres.T
        gaps = norms[:, None] + norms - 2 * inner
        if give := self.projection.give * self.projection.shares.sum():  # gains take up some of the gap
            gaps -= give * (norms[:, None] - norms) ** 2 / (4 + give * (norms[:, None] + norms + 2 * inner))
        return 0.5 * gaps / (doubt[:, None] + doubt)
