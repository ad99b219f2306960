"""Matrix products."""

import jax.numpy as jnp

from . import jit


@jit(donate="C")
def scaled_gemm(alpha, beta, C, A, B):
    return alpha * (A @ B) + beta * C


@jit(donate="D")
def two_matmuls(alpha, beta, A, B, C, D):
    return alpha * (A @ B @ C) + beta * D


@jit()
def three_matmuls(A, B, C, D):
    return A @ B @ C @ D


@jit()
def normal_matvec(A, x):
    return (A @ x) @ A


@jit()
def both_matvecs(A, p, r):
    return A @ p, r @ A


@jit(donate="A")
def rank_2_then_matvecs(alpha, beta, A, u1, v1, u2, v2, y, z):
    A += jnp.outer(u1, v1) + jnp.outer(u2, v2)
    x = beta * (y @ A) + z
    return A, x, alpha * (A @ x)


@jit()
def summed_matvecs(alpha, beta, A, B, x):
    return alpha * (A @ x) + beta * (B @ x)


@jit(donate="T")
def tensor_by_matrix(T, M):
    return T @ M


@jit(donate="C")
def symmetric_rank_k(alpha, beta, C, A):
    return jnp.where(jnp.tri(len(C), dtype=bool), beta * C + alpha * (A @ A.T), C)


@jit(donate="C")
def symmetric_rank_2k(alpha, beta, C, A, B):
    product = A @ B.T
    return jnp.where(jnp.tri(len(C), dtype=bool), beta * C + alpha * (product + product.T), C)


@jit(donate="C")
def symmetric_multiply(alpha, beta, C, S, B):
    return beta * C + alpha * (jnp.where(jnp.tri(len(S), dtype=bool), S, S.T) @ B)


@jit(donate="B")
def triangular_multiply(alpha, L, B):
    return alpha * (B + jnp.tril(L, -1).T @ B)


@jit()
def covariance(data):
    centred = data - data.mean(axis=0)
    return centred.T @ centred / (len(data) - 1)


@jit()
def correlation(data):
    spread = data.std(axis=0)
    scores = (data - data.mean(axis=0)) / (len(data) ** 0.5 * jnp.where(spread < 1e-8, 1, spread))
    return jnp.where(jnp.eye(len(spread), dtype=bool), 1, scores.T @ scores)
