"""Sweeps over regular grids."""

import jax.numpy as jnp
from jax import lax

from . import jit


def _alternate(interior_from, u, v, steps):
    interior = (slice(1, -1),) * u.ndim

    def step(_, grids):
        u, v = grids
        v = v.at[interior].set(interior_from(u))
        return u.at[interior].set(interior_from(v)), v

    return lax.fori_loop(0, steps, step, (u, v))


@jit(donate=("u", "v"), static="steps")
def jacobi_1d(u, v, steps):
    return _alternate(lambda u: (u[:-2] + u[1:-1] + u[2:]) * (1 / 3), u, v, steps)


@jit(donate=("u", "v"), static="steps")
def jacobi_2d(u, v, steps):
    def average(u):
        return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    return _alternate(average, u, v, steps)


@jit(donate=("u", "v"), static="steps")
def heat_3d(u, v, steps):
    def diffuse(u):
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        return 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2])

    return _alternate(diffuse, u, v, steps)


@jit(donate=("ex", "ey", "hz"))
def fdtd_2d(ex, ey, hz, source):
    def step(fields, value):
        ex, ey, hz = fields
        ey = (ey - 0.5 * jnp.pad(hz[1:] - hz[:-1], ((1, 0), (0, 0)))).at[0].set(value)
        ex -= 0.5 * jnp.pad(hz[:, 1:] - hz[:, :-1], ((0, 0), (1, 0)))
        hz -= 0.6 * jnp.pad(ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1], (0, 1))
        return (ex, ey, hz), None

    return lax.scan(step, (ex, ey, hz), source)[0]


@jit(donate="u", static="sweeps")
def gauss_seidel(u, sweeps):
    def relax_cell(left, total):
        value = (total + left) / 9
        return value, value

    def relax_row(i, u):
        row, outer = u[i], u[i - 1] + u[i + 1]
        totals = row[1:-1] + row[2:] + outer[:-2] + outer[1:-1] + outer[2:]
        return u.at[i, 1:-1].set(lax.scan(relax_cell, row[0], totals)[1])

    return lax.fori_loop(0, sweeps, lambda _, u: lax.fori_loop(1, len(u) - 1, relax_row, u), u)


def _implicit_down_columns(u, new, r):
    def eliminate(previous, explicit):
        p, q = previous
        pivot = 1 + 2 * r - r * p
        return ((r / pivot, (explicit + r * q) / pivot),) * 2

    def substitute(below, factors):
        p, q = factors
        return (p * below + q,) * 2

    explicit = r * (u[1:-1, :-2] + u[1:-1, 2:]) + (1 - 2 * r) * u[1:-1, 1:-1]
    _, factors = lax.scan(eliminate, (0.0, new[0, 1:-1]), explicit)
    return new.at[1:-1, 1:-1].set(lax.scan(substitute, new[-1, 1:-1], factors, reverse=True)[1])


@jit(donate="u", static="steps")
def adi(u, r, steps):
    def step(_, u):
        return _implicit_down_columns(_implicit_down_columns(u, u, r).T, u.T, r).T

    return lax.fori_loop(0, steps, step, u)


def _smooth_columns(x, a0, a1, b1, b2):
    def recur(previous, drive):
        old, older = previous
        new = drive + b1 * old + b2 * older
        return (new, old), new

    zeros = jnp.zeros_like(x[0])
    _, forward = lax.scan(recur, (a0 * x[1], a0 * x[0]), a0 * x[2:] + a1 * x[1:-1])
    _, backward = lax.scan(recur, (zeros, zeros), a1 * x[1:-1] + a0 * x[2:], reverse=True)
    return jnp.concatenate((a0 * x[:2], forward)) + jnp.pad(backward, ((0, 2), (0, 0)))


@jit()
def recursive_filter(image, a0, a1, b1, b2):
    return _smooth_columns(_smooth_columns(image.T, a0, a1, b1, b2).T, a0, a1, b1, b2)
