"""Each voxel's own small solves, compiled so that they vectorise along the voxels of a tile (the last axis).

The first axis runs over the G noise groups: one for shared noise, K for noise by cluster. A group has J = K / G
clusters. With W the inverse noise variances of a voxel's observed frames, U the q directions and P the prior
precision of their coefficients a:

    inverse (G, q, q, n)   C = (U'WU + P)^-1, the covariance of a
    shift   (G, J, q, n)   R = C U'Wμ, so that a = C U'Wy - gain * R
    norm    (G, J, n)      μ'Wμ - μ'WU R
"""

import numpy as np

from xstmix.maths.compiled import kernel

_f = np.float32


@kernel
def eliminate(
    inverse: np.ndarray,
    cross: np.ndarray,
    shift: np.ndarray,
    norm: np.ndarray,
    pivots: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Invert U'WU + P in place by Gauss-Jordan steps, fill `shift` from `cross` = U'Wμ, and reduce `norm`.

    `pivots` enters as the diagonal. A direction that the observed frames cannot tell from the others is left out.
    """
    G, J, q, n = shift.shape
    scale, factor = spare[0], spare[1]
    for g in range(G):
        A = inverse[g]
        for p in range(q):
            for i in range(n):
                pivot = A[p, p, i]
                usable = _f(pivot > _f(1e-4) * pivots[g, p, i])
                pivots[g, p, i] = usable * pivot + (_f(1) - usable)
                scale[i] = usable / pivots[g, p, i]
                A[p, p, i] = 1
            for c in range(q):
                for i in range(n):
                    A[p, c, i] *= scale[i]
            for r in range(q):
                if r != p:
                    for i in range(n):
                        factor[i] = A[r, p, i]
                        A[r, p, i] = 0
                    for c in range(q):
                        target, source = A[r, c], A[p, c]
                        for i in range(n):
                            target[i] -= factor[i] * source[i]
        for k in range(J):
            for r in range(q):
                for i in range(n):
                    shift[g, k, r, i] = 0
                for c in range(q):
                    for i in range(n):
                        shift[g, k, r, i] += A[r, c, i] * cross[g, k, c, i]
                for i in range(n):
                    norm[g, k, i] -= shift[g, k, r, i] * cross[g, k, r, i]


@kernel
def distances(
    products: np.ndarray,
    energy: np.ndarray,
    inverse: np.ndarray,
    shift: np.ndarray,
    norm: np.ndarray,
    firmness: float,
    free: np.ndarray,
    gain: np.ndarray,
    out: np.ndarray,
) -> None:
    """Squared Mahalanobis distances `out` (G, J, n), from `products` = [μ'Wy; U'Wy] and `energy` = y'Wy.

    Fills `free` (G, q, n) with C U'Wy, and `gain` with its most probable value under N(1, 1 / firmness), never below 0.
    A firmness of 0 stands for a gain that is fixed at 1.
    """
    G, J, q, n = shift.shape
    p = _f(firmness)
    for g in range(G):
        for r in range(q):
            for i in range(n):
                free[g, r, i] = 0
            for c in range(q):
                for i in range(n):
                    free[g, r, i] += inverse[g, r, c, i] * products[g, J + c, i]
            for i in range(n):
                energy[g, i] -= free[g, r, i] * products[g, J + r, i]
        for k in range(J):
            match = out[g, k]
            for i in range(n):
                match[i] = products[g, k, i]
            for r in range(q):
                for i in range(n):
                    match[i] -= shift[g, k, r, i] * products[g, J + r, i]
            for i in range(n):
                best = max((p + match[i]) / (p + norm[g, k, i]), _f(0)) if p > 0 else _f(1)
                gain[g, k, i] = best
                match[i] = energy[g, i] + best * (best * norm[g, k, i] - _f(2) * match[i]) + p * (best - _f(1)) ** 2


@kernel
def temper(
    distance: np.ndarray,
    constant: np.ndarray,
    count: np.ndarray,
    typical: np.ndarray,
    limit: np.ndarray,
    weight: float,
    loglik: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Log-likelihoods (K, n) times `weight`, scaled down for a voxel that is further than `limit` from every cluster.

    Fills `spare` with that scale (1 for all but outliers), and with the least distance over its `typical` value.
    """
    K, n = distance.shape
    trust, misfit, a, b = spare[0], spare[1], spare[2], spare[3]
    for i in range(n):
        trust[i] = 0
        misfit[i] = 1e30
    for k in range(K):
        for i in range(n):
            each = max(distance[k, i], _f(1e-6)) / max(count[i], _f(1))
            # Short curves scatter more widely about their typical distance.
            a[i] = max(trust[i], limit[k] * (_f(1) + _f(4) / max(count[i], _f(1))) / each)
            b[i] = min(misfit[i], each / typical[k])
        for i in range(n):
            trust[i] = min(a[i], _f(1))
            misfit[i] = b[i]
    for k in range(K):
        for i in range(n):
            loglik[k, i] = _f(weight) * (constant[k, i] - _f(0.5) * trust[i] * distance[k, i])


@kernel
def moments(
    z: np.ndarray,
    gain: np.ndarray,
    firmness: float,
    free: np.ndarray,
    inverse: np.ndarray,
    shift: np.ndarray,
    norm: np.ndarray,
    zg: np.ndarray,
    za: np.ndarray,
    zs: np.ndarray,
    zgg: np.ndarray,
    zga: np.ndarray,
    zaa: np.ndarray,
    sums: np.ndarray,
    a: np.ndarray,
    doubt: np.ndarray,
) -> None:
    """Posterior moments of each voxel's gain g and coefficients a, weighted by z (G, J, n).

    `zg`, `zgg` and `zga` are by cluster; `zs` (of 1), `za` and `zaa` are summed over each group, and enter as zeros.
    `sums` (G, J, q) gains the total of z a.
    """
    G, J, q, n = shift.shape
    for g in range(G):
        for k in range(J):
            w, h = z[g, k], gain[g, k]
            for i in range(n):
                doubt[i] = w[i] / (_f(firmness) + norm[g, k, i]) if firmness > 0 else _f(0)
                zg[g, k, i] = w[i] * h[i]
                zgg[g, k, i] = w[i] * h[i] * h[i] + doubt[i]
            for i in range(n):
                zs[g, i] += w[i]
            for r in range(q):
                R = shift[g, k, r]
                total = _f(0)
                for i in range(n):
                    a[r, i] = free[g, r, i] - h[i] * R[i]
                    total += w[i] * a[r, i]
                sums[g, k, r] += total
                for i in range(n):
                    za[g, r, i] += w[i] * a[r, i]
                for i in range(n):
                    zga[g, k, r, i] = zg[g, k, i] * a[r, i] - doubt[i] * R[i]
                for c in range(r + 1):
                    for i in range(n):
                        zaa[g, r, c, i] += w[i] * a[r, i] * a[c, i] + doubt[i] * R[i] * shift[g, k, c, i]
        for r in range(q):
            for c in range(r + 1):
                for i in range(n):
                    zaa[g, r, c, i] += zs[g, i] * inverse[g, r, c, i]


@kernel
def tally(
    z: np.ndarray,
    rows: np.ndarray,
    level: np.ndarray,
    levels: np.ndarray,
    distance: np.ndarray,
    count: np.ndarray,
    by_row: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each of the moments' rows to `by_row`, and to `totals` what `Sums.totals` lists.

    A voxel's level is clipped to the range (2, K) that is ordinary in the cluster.
    """
    for r in range(len(by_row)):
        total = _f(0)
        for i in range(rows.shape[1]):
            total += rows[r, i]
        by_row[r] += total
    for k in range(len(z)):
        size = gain = levelled = far = samples = _f(0)
        lowest, highest = levels[0, k], levels[1, k]
        for i in range(z.shape[1]):
            w = z[k, i]
            size += w
            gain += rows[k, i]
            levelled += w * min(max(level[i], lowest), highest)
            far += w * distance[k, i]
            samples += w * count[i]
        totals[0, k] += size
        totals[1, k] += gain
        totals[2, k] += levelled
        totals[3, k] += far
        totals[4, k] += samples


@kernel
def scatter(values: np.ndarray, sites: np.ndarray, out: np.ndarray) -> None:
    """out[:, sites] = values, several times faster."""
    for k in range(len(values)):
        for i in range(len(sites)):
            out[k, np.uint64(sites[i])] = values[k, i]
