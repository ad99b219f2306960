"""Compressed sparse rows, and finite-element assembly."""

import numpy as np

from .program import arguments_of


def random_csr(rng, n):
    indptr = np.concatenate([[0], np.cumsum(rng.integers(0, 12, n))]).astype(np.int32)
    return indptr, rng.integers(0, n, indptr[-1], dtype=np.int32), rng.random(indptr[-1])


def csr_matvec(indptr, indices, data, x):
    y = np.empty(indptr.size - 1, dtype=data.dtype)
    for row in range(y.size):
        start, stop = indptr[row], indptr[row + 1]
        y[row] = data[start:stop] @ x[indices[start:stop]]
    return y


@arguments_of(csr_matvec, large_size=25_000, loop_heavy=True)
def _csr_matvec(rng, n):
    return *random_csr(rng, n), rng.random(n)


def csr_transposed_times_dense(indptr, indices, data, X):
    Y = np.zeros_like(X)
    for row in range(len(indptr) - 1):
        for k in range(indptr[row], indptr[row + 1]):
            Y[indices[k], :] += data[k] * X[row, :]
    return Y


@arguments_of(csr_transposed_times_dense, large_size=7000, loop_heavy=True)
def _csr_transposed_times_dense(rng, n):
    return *random_csr(rng, n), rng.random((n, 24))


def conjugate_gradient(indptr, indices, data, b, tol):
    rows = np.repeat(np.arange(len(b)), np.diff(indptr))

    def normal_operator(p):
        Ap = np.bincount(rows, weights=data * p[indices], minlength=len(b))
        return np.bincount(indices, weights=data * Ap[rows], minlength=len(b)) + 4 * p

    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rr = r @ r
    while np.sqrt(rr) > tol:
        q = normal_operator(p)
        alpha = rr / (p @ q)
        x += alpha * p
        r -= alpha * q
        rr, rr_old = r @ r, rr
        p = r + rr / rr_old * p
    return x


@arguments_of(conjugate_gradient, large_size=30_000, rtol=1e-7)
def _conjugate_gradient(rng, n):
    return *random_csr(rng, n), rng.random(n), 1e-9


def pagerank(sources, targets, pages, damping=0.85):
    degree = np.bincount(sources, minlength=pages)
    dangling = degree == 0
    rank = np.full(pages, 1 / pages)
    for _ in range(100):
        new = np.zeros(pages)
        np.add.at(new, targets, rank[sources] / degree[sources])
        new = damping * (new + rank[dangling].sum() / pages) + (1 - damping) / pages
        if np.allclose(new, rank, rtol=1e-8, atol=0):
            break
        rank = new
    return rank


@arguments_of(pagerank, large_size=50_000)
def _pagerank(rng, n):
    return rng.integers(0, n, 4 * n), rng.integers(0, n, 4 * n), n


def assemble_stiffness(points, triangles):
    K = np.zeros((len(points), len(points)))
    for nodes in triangles:
        x, y = points[nodes, 0], points[nodes, 1]
        b = np.array([y[1] - y[2], y[2] - y[0], y[0] - y[1]])
        c = np.array([x[2] - x[1], x[0] - x[2], x[1] - x[0]])
        area = 0.5 * abs(b[0] * c[1] - b[1] * c[0])
        local = (np.outer(b, b) + np.outer(c, c)) / (4 * area)
        for i in range(3):
            for j in range(3):
                K[nodes[i], nodes[j]] += local[i, j]
    return K


@arguments_of(assemble_stiffness, large_size=600, loop_heavy=True)
def _assemble_stiffness(rng, n):
    return rng.random((n, 2)), np.array([rng.choice(n, 3, replace=False) for _ in range(5 * n)])
