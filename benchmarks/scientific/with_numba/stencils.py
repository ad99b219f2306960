"""Sweeps over regular grids."""

import numpy as np
from numba import prange

from . import parallel, serial


@serial
def _average_3(u, new):
    for i in range(len(u) - 2):
        new[i + 1] = (u[i] + u[i + 1] + u[i + 2]) * (1 / 3)


@serial
def jacobi_1d(u, v, steps):
    for _ in range(steps):
        _average_3(u, v)
        _average_3(v, u)
    return u, v


@parallel
def _average_5(u, new):
    for i in prange(1, len(u) - 1):
        above, row, below, out = u[i - 1], u[i], u[i + 1], new[i]
        for j in range(len(row) - 2):
            out[j + 1] = 0.2 * (row[j + 1] + above[j + 1] + below[j + 1] + row[j] + row[j + 2])


@serial
def jacobi_2d(u, v, steps):
    for _ in range(steps):
        _average_5(u, v)
        _average_5(v, u)
    return u, v


@parallel
def _heat_step(u, new):
    for i in prange(1, len(u) - 1):
        before, plane, after, out = u[i - 1], u[i], u[i + 1], new[i]
        for j in range(u.shape[1] - 2):
            for k in range(u.shape[2] - 2):
                around = plane[j, k + 1] + plane[j + 2, k + 1] + plane[j + 1, k] + plane[j + 1, k + 2]
                around += before[j + 1, k + 1] + after[j + 1, k + 1]
                out[j + 1, k + 1] = 0.4 * plane[j + 1, k + 1] + 0.1 * around


@serial
def heat_3d(u, v, steps):
    for _ in range(steps):
        _heat_step(u, v)
        _heat_step(v, u)
    return u, v


@parallel
def fdtd_2d(ex, ey, hz, source):
    rows, columns = hz.shape
    for t in range(len(source)):
        for i in prange(rows):
            if i == 0:
                for j in range(columns):
                    ey[0, j] = source[t]
            else:
                above = hz[i - 1]
                for j in range(columns):
                    ey[i, j] -= 0.5 * (hz[i, j] - above[j])
            for j in range(columns - 1):
                ex[i, j + 1] -= 0.5 * (hz[i, j + 1] - hz[i, j])
        for i in prange(rows - 1):
            below = ey[i + 1]
            for j in range(columns - 1):
                hz[i, j] -= 0.6 * (ex[i, j + 1] - ex[i, j] + below[j] - ey[i, j])
    return ex, ey, hz


@serial
def gauss_seidel(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            above, row, below = u[i - 1], u[i], u[i + 1]
            left = row[0]
            for j in range(len(row) - 2):
                around = above[j] + above[j + 1] + above[j + 2] + below[j] + below[j + 1] + below[j + 2]
                row[j + 1] = left = (around + row[j + 1] + row[j + 2] + left) * (1 / 9)
    return u


@serial
def _implicit_down_columns(u, new, p, q, r):
    n = len(u)
    for i in range(n - 2):
        q[0, i] = new[0, i + 1]
    for j in range(n - 2):
        inverse = 1 / (1 + 2 * r - r * p[j])
        p[j + 1] = r * inverse
        for i in range(n - 2):
            explicit = r * (u[j + 1, i] + u[j + 1, i + 2]) + (1 - 2 * r) * u[j + 1, i + 1]
            q[j + 1, i] = (explicit + r * q[j, i]) * inverse
    for j in range(n - 2, 0, -1):
        row, below, offset, factor = new[j], new[j + 1], q[j], p[j]
        for i in range(n - 2):
            row[i + 1] = factor * below[i + 1] + offset[i]


@serial
def _transpose(source, target):
    for i in range(len(target)):
        for j in range(target.shape[1]):
            target[i, j] = source[j, i]


@serial
def adi(u, r, steps):
    v, u_turned, v_turned = u.copy(), u.T.copy(), np.empty_like(u)
    p, q = np.zeros(len(u)), np.empty_like(u)
    for _ in range(steps):
        _implicit_down_columns(u, v, p, q, r)
        _transpose(v, v_turned)
        _implicit_down_columns(v_turned, u_turned, p, q, r)
        _transpose(u_turned, u)
    return u


@parallel
def recursive_filter(image, a0, a1, b1, b2):
    rows, columns = image.shape
    x, out = np.empty_like(image), np.empty_like(image)
    for i in prange(rows):
        row, smooth = image[i], x[i]
        older, old = a0 * row[0], a0 * row[1]
        smooth[0], smooth[1] = older, old
        for j in range(2, columns):
            older, old = old, a0 * row[j] + a1 * row[j - 1] + b2 * older + b1 * old
            smooth[j] = old
        older = old = 0.0
        for j in range(columns - 3, -1, -1):
            older, old = old, a1 * row[j + 1] + a0 * row[j + 2] + b2 * older + b1 * old
            smooth[j] += old
    for half in prange(2):
        _smooth_columns(x, out, half * columns // 2, (half + 1) * columns // 2, a0, a1, b1, b2)
    return out


@serial
def _smooth_columns(x, out, start, stop, a0, a1, b1, b2):
    for i in range(2):
        for j in range(start, stop):
            out[i, j] = a0 * x[i, j]
    for i in range(2, len(x)):
        here, above = x[i, start:stop], x[i - 1, start:stop]
        new, old, older = out[i, start:stop], out[i - 1, start:stop], out[i - 2, start:stop]
        for j in range(len(new)):
            new[j] = a0 * here[j] + a1 * above[j] + b1 * old[j] + b2 * older[j]
    old, older = np.zeros(stop - start), np.zeros(stop - start)
    for i in range(len(x) - 3, -1, -1):
        new, below, further = out[i, start:stop], x[i + 1, start:stop], x[i + 2, start:stop]
        for j in range(len(new)):
            older[j] = a1 * below[j] + a0 * further[j] + b1 * old[j] + b2 * older[j]
            new[j] += older[j]
        old, older = older, old
