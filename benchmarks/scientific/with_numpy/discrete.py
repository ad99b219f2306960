"""Programs on integers."""

import numpy as np


def floyd_warshall(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, np.add.outer(distance[:, k], distance[k, :]))
    return distance


def rna_folding(bases):
    """The most nested pairs in each stretch of a strand. Two bases pair if their codes add up to 3."""
    n = len(bases)
    pairs = np.zeros((n, n), np.int32)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            best = pairs[i + 1, j - 1]
            if j - i > 1 and bases[i] + bases[j] == 3:
                best += 1
            for k in range(i, j):
                best = max(best, pairs[i, k] + pairs[k + 1, j])
            pairs[i, j] = best
    return pairs


def crc_16(message):
    crc = 0xFFFF
    for byte in message:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xA001
            else:
                crc >>= 1
    return crc


def clip_and_combine(x, y, a, b, c):
    return np.clip(x, 5, 200) * a + y * b + c
