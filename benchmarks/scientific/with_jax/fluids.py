"""Weather models and incompressible flow."""

import jax.numpy as jnp
from jax import lax

from ..with_numpy.fluids import _along_x, _along_y, _neighbours, _transport
from . import jit


@jit()
def horizontal_diffusion(field, strength):
    around = field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    laplacian = 4 * field[1:-1, 1:-1] - around
    east = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    east = jnp.where(east * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, east)
    north = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    north = jnp.where(north * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, north)
    return field[2:-2, 2:-2] - strength * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1])


@jit()
def vertical_advection(field, wind, tendency, rate):
    def eliminate(previous, level):
        (upper, x), (below, above, right) = previous, level
        pivot = rate - below - above - below * upper
        return ((above / pivot, (right - below * x) / pivot),) * 2

    def substitute(x_above, level):
        upper, x = level
        return (x - upper * x_above,) * 2

    lift = jnp.moveaxis(0.25 * (wind[1:] + wind[:-1]), 2, 0)
    right = jnp.moveaxis(rate * field + tendency, 2, 0)
    zeros = jnp.zeros_like(right[0])
    _, levels = lax.scan(eliminate, (zeros, zeros), (-lift[:-1], lift[1:], right))
    _, x = lax.scan(substitute, zeros, levels, reverse=True)
    return rate * (jnp.moveaxis(x, 0, 2) - field)


@jit(donate=("u", "v", "p"), static=("steps", "relaxations"))
def cavity_flow(u, v, p, h, dt, viscosity, steps, relaxations):
    def step(_, state):
        u, v, p = state
        ux, uy, vx, vy = _along_x(u, h), _along_y(u, h), _along_x(v, h), _along_y(v, h)
        source = h**2 * ((ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2)

        def relax(_, p):
            return jnp.pad(0.25 * (_neighbours(p) - source), 1, mode="edge").at[-1].set(0)

        p = lax.fori_loop(0, relaxations, relax, p)
        du = _transport(u, u, v, h, viscosity) - _along_x(p, h)
        dv = _transport(v, u, v, h, viscosity) - _along_y(p, h)
        return u + jnp.pad(dt * du, 1), v + jnp.pad(dt * dv, 1), p

    return lax.fori_loop(0, steps, step, (u, v, p))
