"""Particles, fractals, transforms and measurements."""

import jax.numpy as jnp
from jax import lax

from . import jit


def _gravity(position, mass, softening):
    dx, dy, dz = (x - x[:, None] for x in position.T)
    weight = mass.T * lax.rsqrt(dx**2 + dy**2 + dz**2 + softening**2) ** 3
    return jnp.stack([(d * weight).sum(axis=1) for d in (dx, dy, dz)], axis=1)


@jit(donate=("position", "velocity"), static="steps")
def n_body(position, velocity, mass, softening, dt, steps):
    def step(state, _):
        position, velocity, acceleration = state
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = _gravity(position, mass, softening)
        velocity += 0.5 * dt * acceleration
        return (position, velocity, acceleration), 0.5 * jnp.sum(mass * velocity**2)

    start = position, velocity, _gravity(position, mass, softening)
    (position, velocity, _), kinetic = lax.scan(step, start, length=steps)
    return position, velocity, kinetic


@jit(static="iterations")
def mandelbrot(x, y, iterations):
    c = x + 1j * y[:, None]

    def step(_, state):
        z, counts = state
        inside = z.real**2 + z.imag**2 < 4
        return jnp.where(inside, z * z + c, z), counts + inside

    return lax.fori_loop(0, iterations, step, (jnp.zeros_like(c), jnp.zeros(c.shape, int)))[1]


@jit(static="stages")
def stockham_fft(x, stages):
    y = x.reshape(1, -1)
    for _ in range(stages):
        length, half = y.shape[0], y.shape[1] // 2
        twiddles = jnp.exp(-1j * jnp.pi * jnp.arange(length) / length)
        even, odd = y[:, :half], twiddles[:, None] * y[:, half:]
        y = jnp.concatenate((even + odd, even - odd))
    return y.ravel()


@jit(static="rings")
def radial_mean_by_masks(intensity, radius, rings):
    width = (radius.max() + 1) / rings
    return lax.map(
        lambda i: intensity.mean(where=(i * width <= radius) & (radius < (i + 1) * width)), jnp.arange(rings)
    )


@jit(static="rings")
def radial_mean_by_histogram(intensity, radius, rings):
    # `jnp.histogram` would search the edges, though they are evenly spaced.
    ring = jnp.minimum(((radius - radius.min()) * (rings / jnp.ptp(radius))).astype(jnp.int32), rings - 1)
    return jnp.bincount(ring, intensity, length=rings) / jnp.bincount(ring, length=rings)


@jit()
def great_circle(latitude_1, longitude_1, latitude_2, longitude_2):
    north, east = jnp.sin((latitude_2 - latitude_1) / 2), jnp.sin((longitude_2 - longitude_1) / 2)
    haversine = north**2 + jnp.cos(latitude_1) * jnp.cos(latitude_2) * east**2
    return 2 * jnp.arctan2(jnp.sqrt(haversine), jnp.sqrt(1 - haversine))


@jit()
def trace_of_tanh(A):
    return A + jnp.tanh(jnp.diagonal(A)).sum()


@jit()
def self_energy(green, coupling, phonons, neighbours):
    left = jnp.einsum("abixy,eabyz->eabixz", coupling, green[:, neighbours])
    right = jnp.einsum("wabij,abjxy->wabixy", phonons, coupling)
    sigma = jnp.zeros_like(green)
    for w in range(min(len(green), len(phonons))):
        sigma = sigma.at[w:].add(jnp.einsum("eabixy,abiyz->eaxz", left[: len(green) - w], right[w]))
    return sigma
