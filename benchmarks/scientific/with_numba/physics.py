"""Particles, fractals, transforms and measurements."""

import numpy as np
from numba import prange

from . import parallel, serial


@parallel
def _gravity(position, mass, softening, out):
    x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    for i in prange(len(x)):
        ax = ay = az = 0.0
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            square = dx * dx + dy * dy + dz * dz + softening * softening
            weight = mass[j] / (square * np.sqrt(square))
            ax += dx * weight
            ay += dy * weight
            az += dz * weight
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@serial
def n_body(position, velocity, mass, softening, dt, steps):
    kinetic, acceleration, masses = np.zeros(steps), np.empty_like(position), mass.ravel()
    _gravity(position, masses, softening, acceleration)
    for t in range(steps):
        for i in range(len(masses)):
            for axis in range(3):
                velocity[i, axis] += 0.5 * dt * acceleration[i, axis]
                position[i, axis] += dt * velocity[i, axis]
        _gravity(position, masses, softening, acceleration)
        for i in range(len(masses)):
            for axis in range(3):
                velocity[i, axis] += 0.5 * dt * acceleration[i, axis]
                kinetic[t] += 0.5 * masses[i] * velocity[i, axis] ** 2
    return position, velocity, kinetic


@parallel
def mandelbrot(x, y, iterations):
    counts = np.empty((len(y), len(x)), np.int64)
    for i in prange(len(y)):
        for j in range(len(x)):
            real, imaginary, count = 0.0, 0.0, 0
            while count < iterations and real * real + imaginary * imaginary < 4:
                real, imaginary = real * real - imaginary * imaginary + x[j], 2 * real * imaginary + y[i]
                count += 1
            counts[i, j] = count
    return counts


@parallel
def _butterflies(old, new, twiddles, length):
    half = len(old) // (2 * length)
    for row in prange(length):
        twiddle, start = twiddles[row * half], np.int64(row) * half
        for j in range(half):
            even, odd = old[2 * start + j], twiddle * old[2 * start + half + j]
            new[start + j], new[len(old) // 2 + start + j] = even + odd, even - odd


@parallel
def _twiddles(count):
    twiddles = np.empty(count, np.complex128)
    for i in prange(count):
        twiddles[i] = complex(np.cos(np.pi * i / count), -np.sin(np.pi * i / count))
    return twiddles


@serial
def stockham_fft(x, stages):
    old, new, twiddles = x.copy(), np.empty_like(x), _twiddles(len(x) // 2)
    for stage in range(stages):
        _butterflies(old, new, twiddles, 1 << stage)
        old, new = new, old
    return old


@parallel
def radial_mean_by_masks(intensity, radius, rings):
    width, means = (radius.max() + 1) / rings, np.empty(rings)
    for i in prange(rings):
        inner, outer, total, count = i * width, (i + 1) * width, 0.0, 0
        for k in range(len(radius)):
            in_ring = (inner <= radius[k]) & (radius[k] < outer)
            total += intensity[k] * in_ring
            count += in_ring
        means[i] = total / count
    return means


@parallel
def radial_mean_by_histogram(intensity, radius, rings):
    least = most = radius[0]
    for k in prange(len(radius)):
        least, most = min(least, radius[k]), max(most, radius[k])
    scale = rings / (most - least)
    totals, counts = np.zeros((2, rings)), np.zeros((2, rings))
    for half in prange(2):
        for k in range(half * len(radius) // 2, (half + 1) * len(radius) // 2):
            ring = min(int((radius[k] - least) * scale), rings - 1)
            totals[half, ring] += intensity[k]
            counts[half, ring] += 1
    return (totals[0] + totals[1]) / (counts[0] + counts[1])


@parallel
def great_circle(latitude_1, longitude_1, latitude_2, longitude_2):
    out = np.empty_like(latitude_1)
    for i in prange(len(out)):
        north, east = (
            np.sin((latitude_2[i] - latitude_1[i]) / 2),
            np.sin((longitude_2[i] - longitude_1[i]) / 2),
        )
        haversine = north * north + np.cos(latitude_1[i]) * np.cos(latitude_2[i]) * east * east
        out[i] = 2 * np.arctan2(np.sqrt(haversine), np.sqrt(1 - haversine))
    return out


@parallel
def trace_of_tanh(A):
    trace = 0.0
    for i in range(len(A)):
        trace += np.tanh(A[i, i])
    return A + trace


@serial
def _add_product(out, factor, left, right):
    for row in range(len(out)):
        for column in range(len(out)):
            total = 0j
            for k in range(len(out)):
                total += left[row, k] * right[k, column]
            out[row, column] += factor * total


@parallel
def self_energy(green, coupling, phonons, neighbours):
    sigma = np.zeros_like(green)
    for a in prange(green.shape[1]):
        left = np.empty_like(green[0, 0])
        for e in range(len(green)):
            for w in range(min(e + 1, len(phonons))):
                for b in range(neighbours.shape[1]):
                    for i in range(3):
                        left.fill(0)
                        _add_product(left, 1.0, coupling[a, b, i], green[e - w, neighbours[a, b]])
                        for j in range(3):
                            _add_product(sigma[e, a], phonons[w, a, b, i, j], left, coupling[a, b, j])
    return sigma
