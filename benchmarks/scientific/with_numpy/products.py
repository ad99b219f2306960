"""Matrix products, whole and by rows and columns."""

import numpy as np


def scaled_gemm(alpha, beta, C, A, B):
    C[:] = alpha * A @ B + beta * C
    return C


def two_matmuls(alpha, beta, A, B, C, D):
    D[:] = alpha * A @ B @ C + beta * D
    return D


def three_matmuls(A, B, C, D):
    return A @ B @ C @ D


def normal_matvec(A, x):
    return A.T @ (A @ x)


def both_matvecs(A, p, r):
    return A @ p, r @ A


def rank_2_then_matvecs(alpha, beta, A, u1, v1, u2, v2, y, z):
    A += np.outer(u1, v1) + np.outer(u2, v2)
    x = beta * y @ A + z
    return A, x, alpha * A @ x


def summed_matvecs(alpha, beta, A, B, x):
    return alpha * A @ x + beta * B @ x


def tensor_by_matrix(T, M):
    planes, rows, width = T.shape
    T[:] = (T.reshape(planes, rows, 1, width) @ M).reshape(planes, rows, width)
    return T


def symmetric_rank_k(alpha, beta, C, A):
    """The lower triangle of beta C + alpha A A'."""
    n, rank = A.shape
    for i in range(n):
        C[i, : i + 1] *= beta
        for k in range(rank):
            C[i, : i + 1] += alpha * A[i, k] * A[: i + 1, k]
    return C


def symmetric_rank_2k(alpha, beta, C, A, B):
    """The lower triangle of beta C + alpha (A B' + B A')."""
    n, rank = A.shape
    for i in range(n):
        C[i, : i + 1] *= beta
        for k in range(rank):
            C[i, : i + 1] += alpha * (A[i, k] * B[: i + 1, k] + B[i, k] * A[: i + 1, k])
    return C


def symmetric_multiply(alpha, beta, C, S, B):
    """beta C + alpha S B, where only the lower triangle of the symmetric S is stored."""
    C *= beta
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            C[:i, j] += alpha * B[i, j] * S[i, :i]
            C[i, j] += alpha * (S[i, : i + 1] @ B[: i + 1, j])
    return C


def triangular_multiply(alpha, L, B):
    """alpha L' B in place, for a lower triangular L with a unit diagonal."""
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            B[i, j] += np.dot(L[i + 1 :, i], B[i + 1 :, j])
    B *= alpha
    return B


def covariance(data):
    samples, features = data.shape
    centred = data - np.mean(data, axis=0)
    result = np.zeros((features, features))
    for i in range(features):
        result[i, i:] = result[i:, i] = centred[:, i] @ centred[:, i:] / (samples - 1)
    return result


def correlation(data):
    samples, features = data.shape
    spread = np.std(data, axis=0)
    spread[spread < 1e-8] = 1.0
    scores = (data - np.mean(data, axis=0)) / (np.sqrt(samples) * spread)
    result = np.eye(features)
    for i in range(features - 1):
        result[i, i + 1 :] = result[i + 1 :, i] = scores[:, i] @ scores[:, i + 1 :]
    return result
