"""Factorisations and linear systems."""

import jax
import jax.numpy as jnp
from jax import lax

from . import jit


@jit(donate="A")
def cholesky(A):
    index = jnp.arange(len(A))

    def finish_column(j, A):
        column = A[:, j] - A @ jnp.where(index < j, A[j], 0)
        return A.at[:, j].set(jnp.where(index >= j, column / jnp.sqrt(column[j]), A[:, j]))

    return lax.fori_loop(0, len(A), finish_column, A)


@jit(donate="A")
def lu(A):
    index = jnp.arange(len(A))

    def finish_row_and_column(k, A):
        row = A[k] - jnp.where(index < k, A[k], 0) @ A
        column = A[:, k] - A @ jnp.where(index < k, A[:, k], 0)
        A = A.at[k].set(jnp.where(index >= k, row, A[k]))
        return A.at[:, k].set(jnp.where(index > k, column / row[k], A[:, k]))

    return lax.fori_loop(0, len(A), finish_row_and_column, A)


@jit(donate="A")
def lu_and_solve(A, b):
    A, n = lu(A), len(b)
    # The unknowns start at zero, so whole rows need no mask.
    y = lax.fori_loop(0, n, lambda i, y: y.at[i].set(b[i] - A[i] @ y), jnp.zeros(n))

    def substitute(step, x):
        i = n - 1 - step
        return x.at[i].set((y[i] - A[i] @ x) / A[i, i])

    return A, lax.fori_loop(0, n, substitute, jnp.zeros(n))


@jit()
def triangular_solve(L, b):
    return lax.fori_loop(0, len(b), lambda i, x: x.at[i].set((b[i] - L[i] @ x) / L[i, i]), jnp.zeros_like(b))


@jit()
def gram_schmidt(A):
    index = jnp.arange(A.shape[1])

    def project_out(columns, k):
        unit = columns[k] / jnp.linalg.norm(columns[k])
        row = jnp.where(index >= k, columns @ unit, 0)
        return columns - jnp.outer(row, unit), (unit, row)

    _, (units, R) = lax.scan(project_out, A.T, index)
    return units.T, R


@jit()
def levinson_durbin(r):
    def extend(k, state):
        a, flipped, error = state
        reflection = -(r[k] + flipped @ r) / error
        longer = (a + reflection * flipped).at[k].set(reflection)
        flipped = jnp.concatenate((reflection[None], (flipped + reflection * a)[:-1]))
        return longer, flipped, error * (1 - reflection**2)

    return lax.fori_loop(0, len(r), extend, (jnp.zeros_like(r), jnp.zeros_like(r), 1.0))[0]


@jit()
def csr_matvec(row_starts, columns, values, x):
    rows = jnp.cumsum(jnp.zeros(len(values), jnp.int32).at[row_starts[1:-1]].add(1))
    return jax.ops.segment_sum(values * x[columns], rows, len(row_starts) - 1, indices_are_sorted=True)


@jit()
def contour_moments(coefficients, probes, points):
    def add_point(moments, z):
        T = sum(z**power * coefficient for power, coefficient in enumerate(coefficients))
        X = jnp.where(abs(z) < 1, -1, 1) * jnp.linalg.solve(T, probes)
        return (moments[0] + X, moments[1] + z * X), None

    return lax.scan(add_point, (jnp.zeros_like(probes), jnp.zeros_like(probes)), points)[0]
