"""k-means on a few thousand points in a few dimensions. Points are the columns of (d, n)."""

import numpy as np


def squared_distances(centres: np.ndarray, points: np.ndarray, norms: np.ndarray) -> np.ndarray:
    distances = (np.float32(-2) * centres.astype(np.float32)) @ points
    distances += (centres**2).sum(axis=1, dtype=np.float32)[:, None]
    distances += norms
    return distances


def nearest(distances: np.ndarray) -> np.ndarray:
    """(K, n) with a single 1 in each column, at its least distance."""
    members = (distances == distances.min(axis=0)).astype(np.float32)
    members /= members.sum(axis=0)
    return members


def seeds(points: np.ndarray, count: int, cost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: up to `count` more centres, given each point's squared distance `cost` to the present ones."""
    norms, chosen = (points**2).sum(axis=0), []
    for _ in range(count):
        total = np.cumsum(np.maximum(cost, 0), dtype=float)
        if not total[-1] > 0:
            break
        tried = np.searchsorted(total, rng.random(5) * total[-1])
        costs = np.minimum(squared_distances(points[:, tried].T, points, norms), cost)
        best = costs.sum(axis=1).argmin()
        chosen.append(tried[best])
        cost = costs[best]
    return points[:, chosen].T


def lloyd(
    points: np.ndarray, centres: np.ndarray, steps: int, cost: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Refined centres and their total cost. A point stays out if its `cost` is less than that of any centre."""
    norms, total = (points**2).sum(axis=0), np.inf
    for _ in range(steps):
        distances = squared_distances(centres, points, norms)
        if cost is not None:
            distances = np.vstack([distances, cost])
        before, total = total, float(distances.min(axis=0).sum(dtype=float))
        members = nearest(distances)[: len(centres)]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points.T / np.maximum(sizes, 1e-9), centres)
        if before - total <= 1e-4 * abs(total):
            break
    return centres, total


def kmeans(points: np.ndarray, K: int, runs: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """The posterior (K, n), all 0 or 1, of the best of several runs. It has fewer rows if few points are distinct."""
    some = (
        points
        if points.shape[1] <= max(4096, 40 * K)
        else points[:, rng.choice(points.shape[1], max(4096, 40 * K), replace=False)]
    )
    some = np.ascontiguousarray(some)
    results = []
    for _ in range(runs):
        first = some[:, [rng.integers(some.shape[1])]]
        centres = np.vstack([first.T, seeds(some, K - 1, ((some - first) ** 2).sum(axis=0), rng)])
        results.append(lloyd(some, centres, steps))
    centres = min(results, key=lambda result: result[1])[0]
    return nearest(squared_distances(centres, points, (points**2).sum(axis=0)))
