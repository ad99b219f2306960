"""Sweeps over regular grids."""

import numpy as np


def jacobi_1d(u, v, steps):
    for _ in range(steps):
        v[1:-1] = (u[:-2] + u[1:-1] + u[2:]) * (1 / 3)
        u[1:-1] = (v[:-2] + v[1:-1] + v[2:]) * (1 / 3)
    return u, v


def jacobi_2d(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[1:-1, 1:-1] = 0.2 * (v[1:-1, 1:-1] + v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:])
    return u, v


def _heat_step(u, new):
    centre = u[1:-1, 1:-1, 1:-1]
    new[1:-1, 1:-1, 1:-1] = (
        centre
        + 0.1 * (u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1])
        + 0.1 * (u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1])
        + 0.1 * (u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2])
    )


def heat_3d(u, v, steps):
    for _ in range(steps):
        _heat_step(u, v)
        _heat_step(v, u)
    return u, v


def fdtd_2d(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.6 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return ex, ey, hz


def gauss_seidel(u, sweeps):
    """Nine-point averages. Only the left neighbour has to be added one cell at a time."""
    rows, columns = u.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            above, below = u[i - 1], u[i + 1]
            u[i, 1:-1] += (
                u[i, 2:] + above[:-2] + above[1:-1] + above[2:] + below[:-2] + below[1:-1] + below[2:]
            )
            for j in range(1, columns - 1):
                u[i, j] = (u[i, j] + u[i, j - 1]) / 9
    return u


def adi(u, r, steps):
    """Heat flow on a square by half steps that are implicit down the columns, then along the rows."""
    n = u.shape[0]
    v = u.copy()
    p, q = np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        q[1:-1, 0] = v[0, 1:-1]
        for j in range(1, n - 1):
            pivot = 1 + 2 * r - r * p[1:-1, j - 1]
            p[1:-1, j] = r / pivot
            q[1:-1, j] = (r * (u[j, :-2] + u[j, 2:] + q[1:-1, j - 1]) + (1 - 2 * r) * u[j, 1:-1]) / pivot
        for j in range(n - 2, 0, -1):
            v[j, 1:-1] = p[1:-1, j] * v[j + 1, 1:-1] + q[1:-1, j]
        q[1:-1, 0] = u[1:-1, 0]
        for j in range(1, n - 1):
            pivot = 1 + 2 * r - r * p[1:-1, j - 1]
            p[1:-1, j] = r / pivot
            q[1:-1, j] = (r * (v[:-2, j] + v[2:, j] + q[1:-1, j - 1]) + (1 - 2 * r) * v[1:-1, j]) / pivot
        for j in range(n - 2, 0, -1):
            u[1:-1, j] = p[1:-1, j] * u[1:-1, j + 1] + q[1:-1, j]
    return u


def _smooth_rows(x, a0, a1, b1, b2):
    forward, backward = a0 * x, np.zeros_like(x)
    for j in range(2, x.shape[1]):
        forward[:, j] += a1 * x[:, j - 1] + b1 * forward[:, j - 1] + b2 * forward[:, j - 2]
    for j in range(x.shape[1] - 3, -1, -1):
        backward[:, j] = (
            a1 * x[:, j + 1] + a0 * x[:, j + 2] + b1 * backward[:, j + 1] + b2 * backward[:, j + 2]
        )
    return forward + backward


def recursive_filter(image, a0, a1, b1, b2):
    """A second-order filter, run both ways along the rows and then along the columns."""
    return _smooth_rows(_smooth_rows(image, a0, a1, b1, b2).T, a0, a1, b1, b2).T
