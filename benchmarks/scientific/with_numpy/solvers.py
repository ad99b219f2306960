"""Factorisations and linear systems."""

import numpy as np


def cholesky(A):
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] = (A[i, j] - np.dot(A[i, :j], A[j, :j])) / A[j, j]
        A[i, i] = np.sqrt(A[i, i] - np.dot(A[i, :i], A[i, :i]))
    return A


def lu(A):
    n = A.shape[0]
    for i in range(n):
        for j in range(i):
            A[i, j] = (A[i, j] - A[i, :j] @ A[:j, j]) / A[j, j]
        for j in range(i, n):
            A[i, j] -= A[i, :i] @ A[:i, j]
    return A


def lu_and_solve(A, b):
    lu(A)
    n = len(b)
    x, y = np.zeros(n), np.zeros(n)
    for i in range(n):
        y[i] = b[i] - A[i, :i] @ y[:i]
    for i in range(n - 1, -1, -1):
        x[i] = (y[i] - A[i, i + 1 :] @ x[i + 1 :]) / A[i, i]
    return A, x


def triangular_solve(L, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]
    return x


def gram_schmidt(A):
    Q = A.copy()
    n = Q.shape[1]
    R = np.zeros((n, n))
    for k in range(n):
        R[k, k] = np.sqrt(np.dot(Q[:, k], Q[:, k]))
        Q[:, k] /= R[k, k]
        for j in range(k + 1, n):
            R[k, j] = np.dot(Q[:, k], Q[:, j])
            Q[:, j] -= R[k, j] * Q[:, k]
    return Q, R


def levinson_durbin(r):
    """The autoregressive coefficients for the autocorrelations r at lags 1, 2, ..."""
    a = np.zeros_like(r)
    error = 1.0
    for k in range(len(r)):
        reflection = -(r[k] + np.dot(np.flip(r[:k]), a[:k])) / error
        a[:k] += reflection * np.flip(a[:k])
        a[k] = reflection
        error *= 1 - reflection * reflection
    return a


def csr_matvec(row_starts, columns, values, x):
    y = np.empty(len(row_starts) - 1)
    for i in range(len(y)):
        start, stop = row_starts[i], row_starts[i + 1]
        y[i] = values[start:stop] @ x[columns[start:stop]]
    return y


def contour_moments(coefficients, probes, points):
    """The first two moments of the inverse of a matrix polynomial, over the points of a contour."""
    zeroth, first = np.zeros_like(probes), np.zeros_like(probes)
    for z in points:
        T = np.zeros_like(coefficients[0])
        for power in range(len(coefficients)):
            T += z**power * coefficients[power]
        X = np.linalg.solve(T, probes)
        if abs(z) < 1:
            X = -X
        zeroth += X
        first += z * X
    return zeroth, first
