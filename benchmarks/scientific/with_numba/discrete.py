"""Programs on integers."""

import numpy as np
from numba import prange

from . import parallel, serial


@parallel
def floyd_warshall(distance):
    n = len(distance)
    for k in range(n):
        onward = distance[k].copy()
        for i in prange(n):
            to_k = distance[i, k]
            for j in range(n):
                distance[i, j] = min(distance[i, j], np.int32(to_k + onward[j]))
    return distance


@serial
def rna_folding(bases):
    """A transposed copy of the table makes the inner loop contiguous."""
    n = len(bases)
    pairs, turned = np.zeros((n, n), np.int32), np.zeros((n, n), np.int32)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            best = np.int32(pairs[i + 1, j - 1] + (j - i > 1 and bases[i] + bases[j] == 3))
            left, right = pairs[i, i:j], turned[j, i + 1 :]
            for k in range(len(left)):
                best = max(best, np.int32(left[k] + right[k]))
            pairs[i, j] = turned[j, i] = best
    return pairs


@parallel
def clip_and_combine(x, y, a, b, c):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = min(max(x[i, j], 5), 200) * a + y[i, j] * b + c
    return out
