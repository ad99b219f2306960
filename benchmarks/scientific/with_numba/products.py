"""Matrix products. The large ones go to BLAS."""

import numpy as np
from numba import prange

from . import parallel, serial
from .vectors import add_multiple, dot, interleaved

# A sum of rows is made in this many independent parts.
PARTS = 8


@serial
def _blend(alpha, product, beta, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            C[i, j] = alpha * product[i, j] + beta * C[i, j]
    return C


@serial
def scaled_gemm(alpha, beta, C, A, B):
    return _blend(alpha, A @ B, beta, C)


@serial
def two_matmuls(alpha, beta, A, B, C, D):
    return _blend(alpha, A @ B @ C, beta, D)


@serial
def _zero_parts(width):
    return np.zeros((PARTS, width))


@serial
def _total(parts):
    for part in range(1, PARTS):
        add_multiple(parts[0], 1.0, parts[part])
    return parts[0]


@parallel
def normal_matvec(A, x):
    n, parts = len(A), _zero_parts(len(x))
    for part in prange(PARTS):
        for i in range(part * n // PARTS, (part + 1) * n // PARTS):
            add_multiple(parts[part], dot(A[i], x), A[i])
    return _total(parts)


@parallel
def both_matvecs(A, p, r):
    n, parts = len(A), _zero_parts(len(p))
    q = np.empty(n)
    for part in prange(PARTS):
        for i in range(part * n // PARTS, (part + 1) * n // PARTS):
            total, weight = 0.0, r[i]
            for j in range(len(p)):
                total += A[i, j] * p[j]
                parts[part, j] += weight * A[i, j]
            q[i] = total
    return q, _total(parts)


@parallel
def rank_2_then_matvecs(alpha, beta, A, u1, v1, u2, v2, y, z):
    n, parts = len(A), _zero_parts(len(z))
    for part in prange(PARTS):
        for i in range(part * n // PARTS, (part + 1) * n // PARTS):
            first, second, weight = u1[i], u2[i], beta * y[i]
            for j in range(len(z)):
                A[i, j] += first * v1[j] + second * v2[j]
                parts[part, j] += weight * A[i, j]
    x, w = _total(parts), np.empty(n)
    add_multiple(x, 1.0, z)
    for i in prange(n):
        w[i] = alpha * dot(A[i], x)
    return A, x, w


@parallel
def summed_matvecs(alpha, beta, A, B, x):
    y = np.empty(len(A))
    for i in prange(len(A)):
        total = 0.0
        for j in range(len(x)):
            total += (alpha * A[i, j] + beta * B[i, j]) * x[j]
        y[i] = total
    return y


@serial
def tensor_by_matrix(T, M):
    return (T.reshape(-1, len(M)) @ M).reshape(T.shape)


@parallel
def symmetric_rank_k(alpha, beta, C, A):
    for turn in prange(len(A)):
        i = interleaved(np.int64(turn), len(A))
        for j in range(i + 1):
            C[i, j] = beta * C[i, j] + alpha * dot(A[i], A[j])
    return C


@parallel
def symmetric_rank_2k(alpha, beta, C, A, B):
    for turn in prange(len(A)):
        i = interleaved(np.int64(turn), len(A))
        for j in range(i + 1):
            total = 0.0
            for k in range(A.shape[1]):
                total += A[i, k] * B[j, k] + B[i, k] * A[j, k]
            C[i, j] = beta * C[i, j] + alpha * total
    return C


@parallel
def symmetric_multiply(alpha, beta, C, S, B):
    for i in prange(len(C)):
        for j in range(C.shape[1]):
            C[i, j] *= beta
        for k in range(len(S)):
            add_multiple(C[i], alpha * (S[i, k] if k <= i else S[k, i]), B[k])
    return C


@parallel
def triangular_multiply(alpha, L, B):
    out = np.empty_like(B)
    for turn in prange(len(B)):
        i = interleaved(np.int64(turn), len(B))
        for j in range(B.shape[1]):
            out[i, j] = alpha * B[i, j]
        for k in range(i + 1, len(B)):
            add_multiple(out[i], alpha * L[k, i], B[k])
    return out


@serial
def _centred(data):
    mean, centred = np.zeros(data.shape[1]), data.copy()
    for i in range(len(data)):
        add_multiple(mean, 1 / len(data), data[i])
    for i in range(len(data)):
        add_multiple(centred[i], -1.0, mean)
    return centred


@serial
def covariance(data):
    centred = _centred(data)
    return centred.T @ centred / (len(data) - 1)


@serial
def correlation(data):
    centred = _centred(data)
    result, scale = centred.T @ centred, np.empty(data.shape[1])
    for i in range(len(result)):
        spread = np.sqrt(result[i, i] / len(data))
        scale[i] = 1 / (np.sqrt(len(data)) * (1.0 if spread < 1e-8 else spread))
    for i in range(len(result)):
        for j in range(len(result)):
            result[i, j] *= scale[i] * scale[j]
        result[i, i] = 1
    return result
