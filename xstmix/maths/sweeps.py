"""Compiled loops over the voxels of a flat, padded lattice.

Arrays are float32 of shape (channel, site). Loops run along the sites of one tile, so that they vectorise. Indices
with an offset are unsigned, which spares them the wrap-around test that would stop that.
"""

import numpy as np

from xstmix.maths.compiled import kernel

TILE = 512
_u = np.uint64
_f = np.float32


@kernel
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to float32 accuracy, in a form that vectorises. Zero below -40, to avoid subnormals."""
    t = max(x, _f(-41)) * _f(1.442695041)
    n = np.floor(t + _f(0.5))
    r = t - n
    p = _f(9.618437357e-3) + r * (_f(1.339887440e-3) + r * _f(1.535336188e-4))
    p = _f(1) + r * (_f(6.931472029e-1) + r * (_f(2.402264791e-1) + r * (_f(5.550332471e-2) + r * p)))
    power = np.int32((np.int32(n) + np.int32(127)) << np.int32(23)).view(np.float32)
    return p * power if x > _f(-40) else _f(0)


@kernel
def _exponentials(work: np.ndarray, top: np.ndarray, total: np.ndarray) -> None:
    """Turn log weights (K, n) into weights in place, over the largest, whose log is `top`. `total` is their sum."""
    K, n = work.shape
    for i in range(n):
        top[i] = work[0, i]
    for k in range(0, K, 2):  # going to and fro between two rows keeps out masked stores, which are slow
        other = min(k + 1, K - 1)
        for i in range(n):
            total[i] = max(top[i], work[k, i])
        for i in range(n):
            top[i] = max(total[i], work[other, i])
    for i in range(n):
        total[i] = 0
    for k in range(K):
        for i in range(n):
            e = _exp(work[k, i] - top[i])
            work[k, i] = e
            total[i] += e


@kernel
def bayes(loglik: np.ndarray, pi: np.ndarray, start: int, z: np.ndarray, top: np.ndarray, total: np.ndarray) -> None:
    """The posterior z (K, n) of the sites from `start`; 0 where there is no likelihood or no prior.

    Their log evidence is `top + log(total)`.
    """
    (K, n), s = z.shape, _u(start)
    for k in range(K):
        for i in range(n):
            value = loglik[k, s + _u(i)]
            z[k, i] = value if (pi[k, s + _u(i)] > 0) & (value > _f(-1e37)) else _f(-1e37)
    _exponentials(z, top, total)
    for i in range(n):
        total[i] = 1e-37
    for k in range(K):
        for i in range(n):
            z[k, i] *= pi[k, s + _u(i)] * _f(top[i] > _f(-1e37))
            total[i] += z[k, i]
    for k in range(K):
        for i in range(n):
            z[k, i] /= total[i]


@kernel
def _around(
    z: np.ndarray, start: int, rows: np.ndarray, weights: np.ndarray, side: float, line: np.ndarray, out: np.ndarray
) -> None:
    """Weighted sums over the 3 x 3 x 3 neighbours of one tile: add up the nearby rows, then along the row."""
    K = z.shape[0]
    for k in range(K):
        for r in range(0, len(rows), 3):
            a, b, c = _u(start - 1 + rows[r]), _u(start - 1 + rows[r + 1]), _u(start - 1 + rows[r + 2])
            wa, wb, wc = weights[r], weights[r + 1], weights[r + 2]
            old = _f(r > 0)
            for i in range(len(line)):
                line[i] = old * line[i] + wa * z[k, a + _u(i)] + wb * z[k, b + _u(i)] + wc * z[k, c + _u(i)]
        for i in range(out.shape[1]):
            out[k, i] = line[i + 1] + _f(side) * (line[i] + line[i + 2]) - z[k, _u(start) + _u(i)]


@kernel
def neighbour_sum(
    z: np.ndarray,
    own: float,
    scale: np.ndarray,
    tiles: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    side: float,
    line: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = scale * (weighted sum of z over each site's neighbours + own * z)."""
    for start in tiles:
        _around(z, start, rows, weights, side, line, work)
        for k in range(z.shape[0]):
            for i in range(work.shape[1]):
                j = _u(start) + _u(i)
                out[k, j] = scale[j] * (work[k, i] + _f(own) * z[k, j])


@kernel
def mean_field(
    z: np.ndarray,
    loglik: np.ndarray,
    trust: float,
    strength: float,
    favour: np.ndarray,
    damping: float,
    inside: np.ndarray,
    tiles: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    side: float,
    line: np.ndarray,
    work: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> None:
    """One synchronous sweep: out = softmax(trust * loglik + strength * neighbours' z + favour), damped towards z."""
    K, n = work.shape
    top, total = spare[0], spare[1]
    for start in tiles:
        s = _u(start)
        if strength:
            _around(z, start, rows, weights, side, line, work)
        for k in range(K):
            extra = favour[k]
            for i in range(n):
                work[k, i] = _f(trust) * loglik[k, s + _u(i)] + _f(strength) * work[k, i] + extra
        _exponentials(work, top, total)
        for k in range(K):
            for i in range(n):
                j = s + _u(i)
                new = work[k, i] / total[i]
                mixed = new + _f(damping) * (z[k, j] - new)
                out[k, j] = inside[j] * (mixed if mixed > _f(1e-18) else _f(0))


@kernel
def project_on_simplex(work: np.ndarray, spare: np.ndarray) -> None:
    """Replace each column of (K, n) by the nearest probability vector (Michelot's finite algorithm)."""
    K, n = work.shape
    shift, total, active = spare[0], spare[1], spare[2]
    for i in range(n):
        shift[i] = -np.inf
    for _ in range(K):
        for i in range(n):
            total[i] = -1
            active[i] = 0
        for k in range(K):
            for i in range(n):
                kept = _f(work[k, i] > shift[i])
                total[i] += kept * work[k, i]
                active[i] += kept
        moved = _f(0)
        for i in range(n):
            new = max(shift[i], total[i] / active[i])
            moved += _f(new > shift[i])
            shift[i] = new
        if moved == 0:
            break
    for k in range(K):
        for i in range(n):
            work[k, i] = max(work[k, i] - shift[i], _f(0))


@kernel
def gauss_markov(
    pi: np.ndarray,
    state: np.ndarray,
    xi2: np.ndarray,
    count: np.ndarray,
    inside: np.ndarray,
    counted: np.ndarray,
    tiles: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    side: float,
    line: np.ndarray,
    work: np.ndarray,
    z: np.ndarray,
    spare: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Overwrite the log-likelihoods in `state` with the new π: equations 4 and 15 of Blekas et al. (2007), projected.

    A site with no neighbour has no prior to obey, and takes its z. Over the `counted` sites, `totals` gains the K
    sums of equation 16 and then the squared change of π.
    """
    K, n = work.shape
    top, total = spare[0], spare[1]
    for start in tiles:
        s = _u(start)
        bayes(state, pi, start, z, top, total)
        _around(pi, start, rows, weights, side, line, work)
        for k in range(K):
            pull = _f(4) * xi2[k]
            for i in range(n):
                neighbours = count[s + _u(i)]
                share = _f(1) / max(neighbours, _f(1))
                mean, own = work[k, i] * share, z[k, i]
                root = _f(0.5) * (mean + np.sqrt(mean * mean + pull * share * own))
                work[k, i] = root if neighbours > 0 else own
        project_on_simplex(work, spare)
        for k in range(K):
            for i in range(n):
                state[k, s + _u(i)] = inside[s + _u(i)] * work[k, i]
    for start in tiles:
        _around(state, start, rows, weights, side, line, work)
        for k in range(K):
            rough, moved = _f(0), _f(0)
            for i in range(n):
                j = _u(start) + _u(i)
                # Each pair of neighbours comes up twice, so these terms add up to the squared differences.
                rough += counted[j] * state[k, j] * (count[j] * state[k, j] - work[k, i])
                moved += counted[j] * (state[k, j] - pi[k, j]) * (state[k, j] - pi[k, j])
            totals[k] += 2 * rough
            totals[K] += moved
