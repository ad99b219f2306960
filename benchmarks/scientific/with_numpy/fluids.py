"""Weather models and incompressible flow."""

import numpy as np


def horizontal_diffusion(field, strength):
    """Fourth-order diffusion on each level, without the fluxes that would sharpen a gradient."""
    laplacian = 4 * field[1:-1, 1:-1] - (
        field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    )
    east = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    east = np.where(east * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, east)
    north = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    north = np.where(north * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, north)
    return field[2:-2, 2:-2] - strength * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1])


def vertical_advection(field, wind, tendency, rate):
    """An implicit step in each column, by the Thomas algorithm. The wind is staggered in x and z."""
    levels = field.shape[2]
    upper, x = np.zeros_like(field), np.zeros_like(field)
    for k in range(levels):
        below = -0.25 * (wind[1:, :, k] + wind[:-1, :, k])
        above = 0.25 * (wind[1:, :, k + 1] + wind[:-1, :, k + 1])
        pivot = rate - below - above
        right = rate * field[:, :, k] + tendency[:, :, k]
        if k > 0:
            pivot -= below * upper[:, :, k - 1]
            right -= below * x[:, :, k - 1]
        upper[:, :, k] = above / pivot
        x[:, :, k] = right / pivot
    for k in range(levels - 2, -1, -1):
        x[:, :, k] -= upper[:, :, k] * x[:, :, k + 1]
    return rate * (x - field)


def _along_x(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def _along_y(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def _neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def _transport(f, u, v, h, viscosity):
    centre = f[1:-1, 1:-1]
    carried = u[1:-1, 1:-1] * (centre - f[1:-1, :-2]) + v[1:-1, 1:-1] * (centre - f[:-2, 1:-1])
    return viscosity * (_neighbours(f) - 4 * centre) / h**2 - carried / h


def cavity_flow(u, v, p, h, dt, viscosity, steps, relaxations):
    """The lid is the last row of u."""
    for _ in range(steps):
        ux, uy, vx, vy = _along_x(u, h), _along_y(u, h), _along_x(v, h), _along_y(v, h)
        source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(relaxations):
            p[1:-1, 1:-1] = 0.25 * (_neighbours(p) - h**2 * source)
            p[:, 0] = p[:, 1]
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[-1, :] = 0
        du = _transport(u, u, v, h, viscosity) - _along_x(p, h)
        dv = _transport(v, u, v, h, viscosity) - _along_y(p, h)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
    return u, v, p
