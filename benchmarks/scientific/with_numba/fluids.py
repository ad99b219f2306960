"""Weather models and incompressible flow."""

import numpy as np
from numba import prange

from . import parallel, serial


@serial
def _laplacian_of_plane(field, i, out):
    before, plane, after = field[i - 1], field[i], field[i + 1]
    for j in range(len(plane) - 2):
        for k in range(plane.shape[1]):
            around = after[j + 1, k] + before[j + 1, k] + plane[j + 2, k] + plane[j, k]
            out[j + 1, k] = 4 * plane[j + 1, k] - around


@serial
def _limited(flux, slope):
    return 0.0 if flux * slope > 0 else flux


@serial
def _diffuse_planes(field, strength, out, start, stop):
    """Only three planes of the Laplacian are kept."""
    before, here, after = np.empty_like(field[0]), np.empty_like(field[0]), np.empty_like(field[0])
    _laplacian_of_plane(field, start + 1, here)
    _laplacian_of_plane(field, start + 2, after)
    for i in range(start, stop):
        before, here, after = here, after, before
        _laplacian_of_plane(field, i + 3, after)
        west, plane, east, weight, new = field[i + 1], field[i + 2], field[i + 3], strength[i], out[i]
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                value, laplacian = plane[j + 2, k], here[j + 2, k]
                new[j, k] = value - weight[j, k] * (
                    _limited(after[j + 2, k] - laplacian, east[j + 2, k] - value)
                    - _limited(laplacian - before[j + 2, k], value - west[j + 2, k])
                    + _limited(here[j + 3, k] - laplacian, plane[j + 3, k] - value)
                    - _limited(laplacian - here[j + 1, k], value - plane[j + 1, k])
                )


@parallel
def horizontal_diffusion(field, strength):
    out = np.empty_like(strength)
    for half in prange(2):
        _diffuse_planes(field, strength, out, half * len(out) // 2, (half + 1) * len(out) // 2)
    return out


@parallel
def vertical_advection(field, wind, tendency, rate):
    """The columns of a plane advance together, which hides the latency of their divisions."""
    planes, columns, levels = field.shape
    out = np.empty_like(field)
    for i in prange(planes):
        upper, x = np.empty((levels + 1, columns)), np.empty((levels + 1, columns))
        west, east = wind[i], wind[i + 1]
        for j in range(columns):
            upper[0, j] = x[0, j] = 0.0
        for k in range(levels):
            for j in range(columns):
                below, above = -0.25 * (east[j, k] + west[j, k]), 0.25 * (east[j, k + 1] + west[j, k + 1])
                inverse = 1 / (rate - below - above - below * upper[k, j])
                upper[k + 1, j] = above * inverse
                x[k + 1, j] = (rate * field[i, j, k] + tendency[i, j, k] - below * x[k, j]) * inverse
        for k in range(levels - 1, 0, -1):
            for j in range(columns):
                x[k, j] -= upper[k, j] * x[k + 1, j]
        for j in range(columns):
            for k in range(levels):
                out[i, j, k] = rate * (x[k + 1, j] - field[i, j, k])
    return out


# The cavity's helpers take the corner of a 3 x 3 patch.
@serial
def _slopes(f, i, j, h):
    return (f[i + 1, j + 2] - f[i + 1, j]) / (2 * h), (f[i + 2, j + 1] - f[i, j + 1]) / (2 * h)


@serial
def _neighbours(f, i, j):
    return f[i + 1, j + 2] + f[i + 1, j] + f[i + 2, j + 1] + f[i, j + 1]


@serial
def _transport(f, i, j, u, v, h, viscosity):
    centre = f[i + 1, j + 1]
    carried = u * (centre - f[i + 1, j]) + v * (centre - f[i, j + 1])
    return viscosity * (_neighbours(f, i, j) - 4 * centre) / h**2 - carried / h


@serial
def _relax(p, new, source):
    n = len(p)
    for i in range(n - 2):
        for j in range(n - 2):
            new[i + 1, j + 1] = 0.25 * (_neighbours(p, i, j) - source[i, j])
        new[i + 1, 0], new[i + 1, n - 1] = new[i + 1, 1], new[i + 1, n - 2]
    for j in range(n):
        new[0, j], new[n - 1, j] = new[1, j], 0.0


@serial
def cavity_flow(u, v, p, h, dt, viscosity, steps, relaxations):
    inner = len(p) - 2
    new_u, new_v, new_p, source = u.copy(), v.copy(), p.copy(), np.empty((inner, inner))
    for _ in range(steps):
        for i in range(inner):
            for j in range(inner):
                (ux, uy), (vx, vy) = _slopes(u, i, j, h), _slopes(v, i, j, h)
                source[i, j] = h**2 * ((ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2)
        for _ in range(relaxations):
            _relax(p, new_p, source)
            p, new_p = new_p, p
        for i in range(inner):
            for j in range(inner):
                (px, py), across, up = _slopes(p, i, j, h), u[i + 1, j + 1], v[i + 1, j + 1]
                new_u[i + 1, j + 1] = across + dt * (_transport(u, i, j, across, up, h, viscosity) - px)
                new_v[i + 1, j + 1] = up + dt * (_transport(v, i, j, across, up, h, viscosity) - py)
        u, new_u, v, new_v = new_u, u, new_v, v
    return u, v, p
