"""Escape-time iterations: with masks, with shrinking arrays and point by point."""

import numpy as np

from .program import arguments_of


def mandelbrot_masked(width, height, iterations):
    c = np.linspace(-2.1, 0.7, width) + 1j * np.linspace(-1.2, 1.3, height)[:, None]
    z = np.zeros(c.shape, dtype=np.complex128)
    count = np.zeros(c.shape, dtype=np.int32)
    for n in range(iterations):
        bounded = np.abs(z) < 2.0
        count[bounded] = n
        z[bounded] = z[bounded] ** 2 + c[bounded]
    count[count == iterations - 1] = 0
    return count


@arguments_of(mandelbrot_masked, large_size=500)
def _mandelbrot_masked(rng, n):
    return n + 3, n, 50


def julia_shrinking(c, resolution, iterations):
    rows, cols = np.mgrid[0:resolution, 0:resolution]
    axis = np.linspace(-1.6, 1.5, resolution)
    z = (axis[cols] + 1j * axis[rows]).ravel()
    rows, cols = rows.ravel(), cols.ravel()
    escape_time = np.zeros((resolution, resolution), dtype=np.int64)
    for n in range(1, iterations + 1):
        if len(z) == 0:
            break
        np.multiply(z, z, out=z)
        z += c
        escaped = z.real**2 + z.imag**2 > 4
        escape_time[rows[escaped], cols[escaped]] = n
        remaining = ~escaped
        z, rows, cols = z[remaining], rows[remaining], cols[remaining]
    return escape_time


@arguments_of(julia_shrinking, large_size=750)
def _julia_shrinking(rng, n):
    return -0.4 + 0.6j, n, 60


def ship_escape_time(cx, cy, limit):
    x = y = 0.0
    for n in range(limit):
        x, y = x * x - y * y + cx, 2 * abs(x * y) + cy
        if x * x + y * y > 4:
            return n
    return limit


def burning_ship(image, limit):
    height, width = image.shape
    for row in range(height):
        for col in range(width):
            image[row, col] = ship_escape_time(-2.2 + 3.5 * col / width, -1.9 + 2.7 * row / height, limit)


@arguments_of(burning_ship, large_size=180, loop_heavy=True)
def _burning_ship(rng, n):
    return np.zeros((n, n + 5), np.uint8), 60


def newton_basins(resolution, iterations):
    x, y = np.meshgrid(np.linspace(-1.3, 1.1, resolution), np.linspace(-1.07, 1.21, resolution))
    z = x + y * 1j
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(iterations):
            z -= (z**3 - 1) / (3 * z**2)
    roots = np.exp(2j * np.pi * np.arange(3) / 3)
    distance = np.abs(z[..., None] - roots)
    return np.where(distance.min(axis=-1) < 1e-3, distance.argmin(axis=-1), -1)


@arguments_of(newton_basins, large_size=350)
def _newton_basins(rng, n):
    return n, 20
