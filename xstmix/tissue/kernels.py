"""Compiled loops over lists of voxels. Indices are unsigned where that spares them a wrap-around test."""

import numpy as np

from xstmix.maths.compiled import kernel

_TILE = 256
_u = np.uint64
_f = np.float32


@kernel
def corners(
    sites: np.ndarray, shape: np.ndarray, lower: np.ndarray, past: np.ndarray, which: np.ndarray, weights: np.ndarray
) -> None:
    """The 8 grid points round each of the ascending `sites`, and their trilinear weights, both (n, 8).

    For each axis and position, `lower` holds what the points below and above add to a flat index of the grid, and
    `past` how far the position lies between them.
    """
    row, start = -1, -shape[2]
    base, plane = np.zeros(4, np.int32), np.zeros(4, np.float32)
    for i in range(len(sites)):
        if sites[i] >= start + shape[2]:
            row = sites[i] // shape[2]
            start = row * shape[2]
            a, b = row // shape[1], row % shape[1]
            for c in range(4):
                base[c] = lower[0, a, c >> 1] + lower[1, b, c & 1]
                plane[c] = (past[0, a] if c >> 1 else 1 - past[0, a]) * (past[1, b] if c & 1 else 1 - past[1, b])
        k = _u(sites[i] - start)
        below, above, t = lower[2, k, 0], lower[2, k, 1], past[2, k]
        for c in range(4):
            which[i, c], which[i, 4 + c] = base[c] + below, base[c] + above
            weights[i, c], weights[i, 4 + c] = plane[c] * (_f(1) - t), plane[c] * t


@kernel
def count(bins: np.ndarray, which: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    """Add each voxel to its bin in the histograms `which`, with the given weights."""
    for i in range(len(bins)):
        for c in range(which.shape[1]):
            counts[_u(which[i, c]), _u(bins[i])] += weights[i, c]


@kernel
def mix_tables(tables: np.ndarray, places: np.ndarray, which: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Weighted sums (3, n) over the `tables` (W, rows, 3) that `which` names, each read at a fractional row."""
    rows, flat = _u(tables.shape[1]), tables.ravel()
    for i in range(len(places)):
        row = _u(np.int32(places[i]))
        t = places[i] - _f(np.int32(row))
        p = q = r = _f(0)
        for c in range(which.shape[1]):
            j = _u(3) * (_u(which[i, c]) * rows + row)
            upper = weights[i, c] * t
            lower = weights[i, c] - upper
            p += lower * flat[j] + upper * flat[j + _u(3)]
            q += lower * flat[j + _u(1)] + upper * flat[j + _u(4)]
            r += lower * flat[j + _u(2)] + upper * flat[j + _u(5)]
        out[0, i], out[1, i], out[2, i] = p, q, r


@kernel
def mix_shares(forms: np.ndarray, terms: np.ndarray, which: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Weighted sums (n, J) of responsibilities, where the log-densities are `forms` (W, J, M) of `terms` (n, M)."""
    shares = np.empty(forms.shape[1], np.float32)
    for i in range(len(terms)):
        for c in range(which.shape[1]):
            top, total = _f(-np.inf), _f(0)
            for j in range(len(shares)):
                log = _f(0)
                for m in range(terms.shape[1]):
                    log += forms[_u(which[i, c]), j, m] * terms[i, m]
                shares[j], top = log, max(top, log)
            for j in range(len(shares)):
                shares[j] = np.exp(shares[j] - top) if shares[j] > top - 20 else 0
                total += shares[j]
            for j in range(len(shares)):
                out[i, j] += shares[j] * (weights[i, c] / total)


@kernel
def describe(flat: np.ndarray, sites: np.ndarray, offsets: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Write the features of `context.describe` to `out` (F, n). Shell s holds `offsets[ends[s]:ends[s + 1]]`."""
    faces, shells = ends[1], len(ends) - 1
    pairs = np.empty((2 * len(offsets), _TILE), np.float32)
    total, present, absent, first, gap, second = np.empty((6, _TILE), np.float32)
    for start in range(0, len(sites), _TILE):
        some = sites[start : start + _TILE]
        n, s = len(some), _u(start)
        for p in range(len(pairs)):
            offset = offsets[p >> 1] * (1 - 2 * (p & 1))
            for i in range(n):
                pairs[p, i] = flat[_u(some[i] + offset)]
        for i in range(n):
            total[i], present[i] = _f(1e-6) * flat[_u(some[i])], 1e-6
        for p in range(2 * faces * faces):
            for i in range(n):
                known = pairs[p, i] == pairs[p, i]
                total[i] += pairs[p, i] if known else _f(0)
                present[i] += _f(known)
            if p == 2 * faces - 1:
                for i in range(n):
                    absent[i] = _f(1) - present[i] / _f(2 * faces)
        for i in range(n):
            total[i] /= present[i]
        for shell in range(shells):
            for i in range(n):
                first[i] = gap[i] = second[i] = 0
            for p in range(ends[shell], ends[shell + 1]):
                for i in range(n):  # relative to the mean nearby, which absent neighbours take
                    a, b = pairs[2 * p, i] - total[i], pairs[2 * p + 1, i] - total[i]
                    a, b = a if a == a else _f(0), b if b == b else _f(0)
                    middle = _f(0.5) * (a + b)
                    first[i] += middle
                    gap[i] += abs(a - b)
                    second[i] += middle * middle
                    pairs[2 * p, i] = middle
            share = _f(1) / _f(ends[shell + 1] - ends[shell])
            for i in range(n):
                mean = first[i] * share
                out[3 * shell, s + _u(i)] = mean + total[i]
                out[3 * shell + 1, s + _u(i)] = gap[i] * share
                out[3 * shell + 2, s + _u(i)] = np.sqrt(max(second[i] * share - mean * mean, _f(0)))
        for p in range(1, faces):
            for i in range(n):
                out[3 * shells + p - 1, s + _u(i)] = pairs[2 * p, i] + total[i]
        for i in range(n):
            out[len(out) - 2, s + _u(i)], out[len(out) - 1, s + _u(i)] = absent[i], 1
