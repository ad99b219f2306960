"""Factorisations and linear systems. Most steps are too short to share between threads."""

import numpy as np
from numba import prange

from . import parallel, serial
from .vectors import add_multiple, dot


@serial
def cholesky(A):
    for i in range(len(A)):
        for j in range(i):
            A[i, j] = (A[i, j] - dot(A[i, :j], A[j, :j])) / A[j, j]
        A[i, i] = np.sqrt(A[i, i] - dot(A[i, :i], A[i, :i]))
    return A


@serial
def lu(A):
    for k in range(len(A)):
        for i in range(k + 1, len(A)):
            A[i, k] /= A[k, k]
            add_multiple(A[i, k + 1 :], -A[i, k], A[k, k + 1 :])
    return A


@serial
def lu_and_solve(A, b):
    lu(A)
    x = b.copy()
    for i in range(len(x)):
        x[i] -= dot(A[i, :i], x[:i])
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - dot(A[i, i + 1 :], x[i + 1 :])) / A[i, i]
    return A, x


@parallel
def triangular_solve(L, b):
    """The rows of a block take their terms from all earlier blocks at once."""
    x = np.empty_like(b)
    for start in range(0, len(b), 128):
        stop = min(start + 128, len(b))
        for i in prange(start, stop):
            x[i] = b[i] - dot(L[i, :start], x[:start])
        for row in range(start, stop):
            x[row] = (x[row] - dot(L[row, start:row], x[start:row])) / L[row, row]
    return x


@serial
def gram_schmidt(A):
    columns = A.T.copy()
    R = np.zeros((len(columns), len(columns)))
    for k in range(len(columns)):
        unit = columns[k]
        R[k, k] = norm = np.sqrt(dot(unit, unit))
        for i in range(len(unit)):
            unit[i] /= norm
        for j in range(k + 1, len(columns)):
            R[k, j] = dot(unit, columns[j])
            add_multiple(columns[j], -R[k, j], unit)
    return columns.T, R


@serial
def levinson_durbin(r):
    """The coefficients are also kept backwards, so that every loop runs forwards."""
    n = len(r)
    a, backwards = np.zeros(n), np.zeros(n)
    error = 1.0
    for k in range(n):
        flipped = backwards[n - k :]
        reflection = -(r[k] + dot(flipped, r)) / error
        for i in range(k):
            a[i], flipped[i] = a[i] + reflection * flipped[i], flipped[i] + reflection * a[i]
        a[k] = backwards[n - k - 1] = reflection
        error *= 1 - reflection * reflection
    return a


@parallel
def csr_matvec(row_starts, columns, values, x):
    y = np.empty(len(row_starts) - 1)
    for i in prange(len(y)):
        total = 0.0
        for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
            total += values[k] * x[np.uint64(columns[k])]
        y[i] = total
    return y
