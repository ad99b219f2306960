"""Particles, fractals, transforms and measurements."""

import numpy as np


def _gravity(position, mass, softening):
    x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    weight = (dx**2 + dy**2 + dz**2 + softening**2) ** -1.5
    return np.hstack(((dx * weight) @ mass, (dy * weight) @ mass, (dz * weight) @ mass))


def n_body(position, velocity, mass, softening, dt, steps):
    kinetic = np.zeros(steps)
    acceleration = _gravity(position, mass, softening)
    for t in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = _gravity(position, mass, softening)
        velocity += 0.5 * dt * acceleration
        kinetic[t] = 0.5 * np.sum(mass * velocity**2)
    return position, velocity, kinetic


def mandelbrot(x, y, iterations):
    c = x + 1j * y[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, np.int64)
    for _ in range(iterations):
        inside = np.abs(z) < 2
        counts[inside] += 1
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


def stockham_fft(x, stages):
    """Each stage doubles the length of the transforms, which are the columns, and halves their number."""
    y = x.reshape(1, -1)
    for _ in range(stages):
        length, half = y.shape[0], y.shape[1] // 2
        twiddles = np.exp(-1j * np.pi * np.arange(length) / length)
        even, odd = y[:, :half], twiddles[:, None] * y[:, half:]
        y = np.concatenate((even + odd, even - odd))
    return y.ravel()


def radial_mean_by_masks(intensity, radius, rings):
    width = (radius.max() + 1) / rings
    means = np.zeros(rings)
    for i in range(rings):
        in_ring = np.logical_and(i * width <= radius, radius < (i + 1) * width)
        means[i] = intensity[in_ring].mean()
    return means


def radial_mean_by_histogram(intensity, radius, rings):
    counts = np.histogram(radius, rings)[0]
    totals = np.histogram(radius, rings, weights=intensity)[0]
    return totals / counts


def great_circle(latitude_1, longitude_1, latitude_2, longitude_2):
    haversine = (
        np.sin((latitude_2 - latitude_1) / 2) ** 2
        + np.cos(latitude_1) * np.cos(latitude_2) * np.sin((longitude_2 - longitude_1) / 2) ** 2
    )
    return 2 * np.arctan2(np.sqrt(haversine), np.sqrt(1 - haversine))


def trace_of_tanh(A):
    trace = 0.0
    for i in range(A.shape[0]):
        trace += np.tanh(A[i, i])
    return A + trace


def self_energy(green, coupling, phonons, neighbours):
    """Electrons scattered by phonons: sums of products of small complex blocks."""
    energies, atoms = green.shape[:2]
    sigma = np.zeros_like(green)
    for e in range(energies):
        for w in range(min(e + 1, len(phonons))):
            for a in range(atoms):
                for b in range(neighbours.shape[1]):
                    for i in range(3):
                        left = coupling[a, b, i] @ green[e - w, neighbours[a, b]]
                        for j in range(3):
                            sigma[e, a] += left @ (phonons[w, a, b, i, j] * coupling[a, b, j])
    return sigma
