"""The kernels as hand-written parallel Numba loops, kept in float32 throughout."""

import numpy as np
from numba import njit, prange

f32 = np.float32
parallel = njit(parallel=True, fastmath=True)


@parallel
def rank_2_update(W, lr, h, v, h_neg, v_neg):
    rate = f32(lr)
    for i in prange(W.shape[0]):
        positive, negative = h[i], h_neg[i]
        for j in range(W.shape[1]):
            W[i, j] += rate * (positive * v[j] - negative * v_neg[j])
    return W


@parallel
def softmax(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        top = x[i, 0]
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        total = f32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


@parallel
def gelu(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            t = x[i, j]
            out[i, j] = f32(0.5) * t * (f32(1) + np.tanh(f32(0.7978845608) * (t + f32(0.044715) * t * t * t)))
    return out


@parallel
def layer_norm(x, gain, bias):
    out = np.empty_like(x)
    width = x.shape[1]
    for i in prange(x.shape[0]):
        total = f32(0)
        for j in range(width):
            total += x[i, j]
        mean = total / f32(width)
        squares = f32(0)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = f32(1) / np.sqrt(squares / f32(width) + f32(1e-5))
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    return out


@njit
def matmul(a, b):
    return a @ b


@parallel
def _stencil_step(u, new):
    for i in prange(1, u.shape[0] - 1):
        above, row, below, out = u[i - 1], u[i], u[i + 1], new[i]
        # Indices that are never negative spare Numba its wrap-around test, so the loop vectorises.
        for j in range(u.shape[1] - 2):
            out[j + 1] = f32(0.2) * (row[j + 1] + below[j + 1] + above[j + 1] + row[j + 2] + row[j])


@njit
def stencil(u, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        _stencil_step(u, new)
        u, new = new, u
    return u


@njit
def scale_and_shift(x):
    return x * f32(2) + f32(1)
