"""Programs that between them use each way in which Plait runs loops.

Each takes two float matrices of one shape, with values from 0 to 1, and a vector of valid row numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def arithmetic(a: Any, b: Any, rows: Any) -> Any:
    a *= b + 3
    return np.sqrt(a) / (b + 1) - a * b, np.where(a > 2, a % 0.3, -b), (a * 99).astype(np.int16) // 7


def sixteen_bits(a: Any, b: Any, rows: Any) -> Any:
    return a.astype(np.float16) * b.astype(np.float16) + 1, (a * 1e-6).astype(np.float16)


def maths(a: Any, b: Any, rows: Any) -> Any:
    return (
        np.exp(a),
        np.log(b + 2),
        np.tanh(a),
        np.sin(a * 1e14),
        np.arctan2(a, b),
        (a + 1) ** b,
        np.exp(a + 1j * b),
    )


def transposes(a: Any, b: Any, rows: Any) -> Any:
    return a.T.copy() + b[::-1].T, np.roll(a, 1, 0), np.concatenate([a, b], 1)


def sums(a: Any, b: Any, rows: Any) -> Any:
    return a.sum(), a.sum(0), (a * b).sum(1), (a + 1j * b).sum(), np.exp(a) / np.exp(a).sum(1, keepdims=True)


def searches(a: Any, b: Any, rows: Any) -> Any:
    return a.max(), a.min(0), a.argmax(), b.argmin(1), (a > 0.999).any(1), (a < b).sum()


def scans(a: Any, b: Any, rows: Any) -> Any:
    whole = (a * 9).astype(np.int64)
    return whole.cumsum(), whole.cumsum(0), a.cumsum(1), np.maximum.accumulate(b.ravel())


def masks(a: Any, b: Any, rows: Any) -> Any:
    b[a > 0.7] = 0
    return a[a > b], np.nonzero(b < 0.1), np.repeat(rows, rows % 3)


def scatters(a: Any, b: Any, rows: Any) -> Any:
    b[rows] = a[rows[::-1]] + np.arange(len(rows))[:, None]


def counts(a: Any, b: Any, rows: Any) -> Any:
    labels, seen = (a.ravel() * 50).astype(np.int64), np.zeros(51, np.uint8)
    np.add.at(seen, labels, 1)
    return np.bincount(labels), seen


def scattered_sums(a: Any, b: Any, rows: Any) -> Any:
    return np.bincount((a.ravel() * 50).astype(np.int64), b.ravel())


def products(a: Any, b: Any, rows: Any) -> Any:
    left, right = a[:300], b[:200]
    return np.tanh(left @ right.T / a.shape[1]), left[:, :250].T @ left[:, :100], a @ b[0], a[:, 0] @ b


def stencil(a: Any, b: Any, rows: Any) -> Any:
    for _ in range(20):
        a[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
        a[0, 0] = b[0, 0]


def iteration(a: Any, b: Any, rows: Any) -> Any:
    steps = 0
    while (a - b).max() > 0.01:
        a += 0.5 * (b - a)
        steps += 1
    return steps


def scalar_loops(a: Any, b: Any, rows: Any) -> Any:
    found = np.zeros(len(a), np.int64)
    for i in range(len(a)):
        z, count = a[i, 0], 0
        while count < 20 and z < 2:
            z, count = z * z + b[i, 0], count + 1
        found[i] = count
    return found


def rows_in_turn(a: Any, b: Any, rows: Any) -> Any:
    for i in range(len(a)):
        row = a[i] * b[i]
        a[i] = row[::-1] - row.max()


def bad_index(a: Any, b: Any, rows: Any) -> Any:
    for i in range(len(a)):
        a[i, 0] = b[i + len(a) // 3 + 1, 0] if b[i, 0] > 0.2 else 0
    a += 1


def library_call(a: Any, b: Any, rows: Any) -> Any:
    return np.median(a * 2, axis=0) + b


def sorts(a: Any, b: Any, rows: Any) -> Any:
    return np.sort(a * 2) + b, np.argsort((b * 99).astype(np.int16), axis=0, stable=True)


def fourier(a: Any, b: Any, rows: Any) -> Any:
    return np.fft.fft2(a + 1j * b, norm="forward"), np.fft.irfft(np.fft.rfft(a, axis=0), len(a), axis=0)


def solves(a: Any, b: Any, rows: Any) -> Any:
    left, right = a[:300], b[:300]
    matrix = left @ right.T / a.shape[1] + np.eye(len(left), dtype=a.dtype) * 2 * len(left)
    return np.linalg.solve(matrix, right[:, :9]), np.linalg.inv(matrix), np.linalg.cholesky(matrix)


ROUNDED = (maths, sums, scans, scattered_sums, products, fourier, solves)
EXACT = (
    *(arithmetic, sixteen_bits, transposes, searches, masks, scatters, counts, stencil, iteration),
    *(scalar_loops, rows_in_turn, bad_index, library_call, sorts),
)
