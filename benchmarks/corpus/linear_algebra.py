"""Dense linear algebra written out in loops, and BLAS-like updates."""

import math

import numpy as np

from .program import arguments_of


def positive_definite(rng, n):
    factor = rng.standard_normal((n, n))
    return factor @ factor.T / n + np.eye(n)


def lu_doolittle(A):
    n = A.shape[0]
    for k in range(n):
        for j in range(k, n):
            A[k, j] -= A[k, :k] @ A[:k, j]
        for i in range(k + 1, n):
            A[i, k] = (A[i, k] - A[i, :k] @ A[:k, k]) / A[k, k]


@arguments_of(lu_doolittle, large_size=220, loop_heavy=True)
def _lu_doolittle(rng, n):
    return (positive_definite(rng, n),)


def gaussian_elimination(A, b):
    n = len(b)
    M = np.hstack((A, b.reshape(-1, 1)))
    for col in range(n - 1):
        pivot = col + np.argmax(np.abs(M[col:, col]))
        if M[pivot, col] == 0:
            raise ValueError("singular matrix")
        if pivot != col:
            M[[col, pivot]] = M[[pivot, col]]
        factors = M[col + 1 :, col] / M[col, col]
        M[col + 1 :, col:] -= np.outer(factors, M[col, col:])
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (M[i, -1] - np.dot(M[i, i + 1 : n], x[i + 1 :])) / M[i, i]
    return x


@arguments_of(gaussian_elimination, large_size=450, rtol=1e-7)
def _gaussian_elimination(rng, n):
    return rng.standard_normal((n, n)), rng.standard_normal(n)


def cholesky_by_rows(A):
    assert A.shape[0] == A.shape[1], "matrix must be square"
    L = np.zeros_like(A)
    for i in range(len(A)):
        for j in range(i + 1):
            rest = A[i, j] - np.dot(L[i, :j], L[j, :j])
            L[i, j] = math.sqrt(rest) if i == j else rest / L[j, j]
    return L


@arguments_of(cholesky_by_rows, large_size=300, loop_heavy=True)
def _cholesky_by_rows(rng, n):
    return (positive_definite(rng, n),)


def triangular_solves(L, B):
    n, columns = B.shape
    for c in range(columns):
        x = B[:, c]
        for i in range(n):
            x[i] = (x[i] - L[i, :i].dot(x[:i])) / L[i, i]
        for i in range(n - 1, -1, -1):
            x[i] /= L[i, i]
            x[:i] -= x[i] * L[i, :i]


@arguments_of(triangular_solves, large_size=200, loop_heavy=True)
def _triangular_solves(rng, n):
    return np.linalg.cholesky(positive_definite(rng, n)), rng.standard_normal((n, n // 2))


def modified_gram_schmidt(A):
    Q = A.copy()
    n = Q.shape[1]
    R = np.zeros((n, n), dtype=A.dtype)
    for j in range(n):
        for i in range(j):
            R[i, j] = Q[:, i] @ Q[:, j]
            Q[:, j] -= R[i, j] * Q[:, i]
        R[j, j] = np.linalg.norm(Q[:, j])
        Q[:, j] /= R[j, j]
    return Q, R


@arguments_of(modified_gram_schmidt, large_size=180, loop_heavy=True)
def _modified_gram_schmidt(rng, n):
    return (rng.standard_normal((n + 20, n)),)


def householder_qr(A):
    m, n = A.shape
    R = np.array(A, dtype=float)
    Q = np.eye(m)
    for k in range(min(m - 1, n)):
        v = R[k:, k].copy()
        v[0] += np.copysign(np.sqrt(np.sum(v**2)), v[0])
        v = v / np.linalg.norm(v)
        R[k:, k:] -= 2.0 * v[:, None] * (v @ R[k:, k:])
        Q[:, k:] -= 2.0 * np.outer(Q[:, k:] @ v, v)
    return Q, np.triu(R)


@arguments_of(householder_qr, large_size=280)
def _householder_qr(rng, n):
    return (rng.standard_normal((n + 3, n)),)


def levinson_recursion(autocorrelation, order):
    a = np.zeros(order)
    error = autocorrelation[0]
    for k in range(order):
        reflection = (autocorrelation[k + 1] - np.dot(a[:k], np.flip(autocorrelation[1 : k + 1]))) / error
        a[:k] -= reflection * a[:k][::-1]
        a[k] = reflection
        error *= 1 - reflection**2
    return a, error


@arguments_of(levinson_recursion, large_size=5000, loop_heavy=True)
def _levinson_recursion(rng, n):
    return 1 / (1 + np.arange(n + 1.0)), n


def symmetric_rank_2k_update(C, A, B, alpha, beta):
    for row in range(C.shape[0]):
        lower = C[row, : row + 1]
        lower *= beta
        for k in range(A.shape[1]):
            lower += alpha * (A[row, k] * B[: row + 1, k] + B[row, k] * A[: row + 1, k])


@arguments_of(symmetric_rank_2k_update, large_size=160, loop_heavy=True)
def _symmetric_rank_2k_update(rng, n):
    return rng.random((n, n)), rng.random((n, n - 2)), rng.random((n, n - 2)), 0.7, 1.3


def symmetric_product(S, X, Y, alpha=1.0):
    """Y += alpha * S @ X, reading only the lower triangle of S."""
    for j in range(X.shape[1]):
        for i in range(S.shape[0]):
            Y[i, j] += alpha * (S[i, : i + 1] @ X[: i + 1, j])
            Y[:i, j] += alpha * X[i, j] * S[i, :i]
    return Y


@arguments_of(symmetric_product, large_size=140, loop_heavy=True)
def _symmetric_product(rng, n):
    return rng.random((n, n)), rng.random((n, n + 1)), rng.random((n, n + 1))


def bfgs_update(H, s, y, gradient):
    rho = 1.0 / (y @ s)
    Hy = H @ y
    H -= rho * (np.outer(s, Hy) + np.outer(Hy, s))
    H += rho * (1 + rho * y.dot(Hy)) * np.outer(s, s)
    return -H @ gradient


@arguments_of(bfgs_update, large_size=1800)
def _bfgs_update(rng, n):
    return np.eye(n), rng.random(n), rng.random(n), rng.standard_normal(n)


def scaled_matrix_chain(A, B, C, D, alpha, beta):
    D[:] = alpha * (A @ B) @ C.T + beta * D


@arguments_of(scaled_matrix_chain, large_size=900)
def _scaled_matrix_chain(rng, n):
    return *(rng.random(s) for s in [(n, n + 1), (n + 1, n + 2), (n + 3, n + 2), (n, n + 3)]), 0.5, 2.0


def tensor_mode_product(T, U):
    p, q, r = T.shape
    T[...] = (T.reshape(p * q, r) @ U).reshape(p, q, r)
    return np.einsum("ijk,ijl->kl", T, T)


@arguments_of(tensor_mode_product, large_size=120)
def _tensor_mode_product(rng, n):
    return rng.random((n - 1, n + 1, n)), rng.random((n, n))


def power_iteration(A, tol=1e-10, max_iterations=500):
    v = np.ones(A.shape[1])
    eigenvalue = 0
    for iteration in range(max_iterations):
        w = A.T @ (A @ v)
        previous, eigenvalue = eigenvalue, np.linalg.norm(w)
        v = w / eigenvalue
        if abs(eigenvalue - previous) < tol * eigenvalue:
            return eigenvalue, v, iteration
    return eigenvalue, v, max_iterations


@arguments_of(power_iteration, large_size=800)
def _power_iteration(rng, n):
    return (rng.standard_normal((n + 2, n)),)


def jacobi_eigenvalues(S, sweeps):
    A = S.copy()
    n = A.shape[0]
    for _ in range(sweeps):
        for p in range(n - 1):
            for q in range(p + 1, n):
                if abs(A[p, q]) < 1e-14:
                    continue
                angle = 0.5 * math.atan2(2 * A[p, q], A[q, q] - A[p, p])
                c, s = math.cos(angle), math.sin(angle)
                A[p], A[q] = c * A[p] - s * A[q], s * A[p] + c * A[q]
                A[:, p], A[:, q] = c * A[:, p] - s * A[:, q], s * A[:, p] + c * A[:, q]
    return np.sort(np.diag(A))


@arguments_of(jacobi_eigenvalues, large_size=40, loop_heavy=True)
def _jacobi_eigenvalues(rng, n):
    return positive_definite(rng, n), 20
