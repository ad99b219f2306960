"""Gravity, molecular dynamics, Monte Carlo and ordinary differential equations."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .program import arguments_of


def gravity(position, mass):
    separation = position[np.newaxis, :, :] - position[:, np.newaxis, :]
    weight = (separation**2).sum(axis=-1)
    apart = weight > 0
    weight[apart] = (weight[apart] + 0.01) ** -1.5
    return np.einsum("ij,ijk->ik", weight * mass, separation)


def total_energy(position, velocity, mass):
    x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
    distance = np.sqrt((x - x.T) ** 2 + (y - y.T) ** 2 + (z - z.T) ** 2 + 0.01)
    potential = -np.sum(np.triu(np.outer(mass, mass) / distance, k=1))
    return potential + 0.5 * np.sum(mass[:, None] * velocity**2)


def leapfrog_nbody(position, velocity, mass, dt, duration):
    velocity -= np.average(velocity, axis=0, weights=mass)
    steps = int(np.ceil(duration / dt))
    energy = np.zeros(steps)
    acceleration = gravity(position, mass)
    for step in range(steps):
        velocity += acceleration * dt / 2
        position += velocity * dt
        acceleration = gravity(position, mass)
        velocity += acceleration * dt / 2
        energy[step] = total_energy(position, velocity, mass)
    return energy


@arguments_of(leapfrog_nbody, large_size=250)
def _leapfrog_nbody(rng, n):
    return rng.standard_normal((n, 3)), rng.standard_normal((n, 3)), rng.random(n) / n, 0.01, 0.15


def lennard_jones_forces(position, box, cutoff):
    n = position.shape[0]
    forces = np.zeros((n, 3))
    energy = 0
    for i in range(n - 1):
        for j in range(i + 1, n):
            d = position[i] - position[j]
            d -= box * np.rint(d / box)
            r2 = d[0] ** 2 + d[1] ** 2 + d[2] ** 2
            if r2 > cutoff * cutoff:
                continue
            inverse6 = 1 / r2**3
            energy += 4 * inverse6 * (inverse6 - 1)
            pair = 24 * inverse6 * (2 * inverse6 - 1) / r2 * d
            forces[i] += pair
            forces[j] -= pair
    return forces, energy


@arguments_of(lennard_jones_forces, large_size=200, loop_heavy=True)
def _lennard_jones_forces(rng, n):
    box = 1.5 * n ** (1 / 3)
    return box * rng.random((n, 3)), box, 2.5


class Plasma(NamedTuple):
    x: np.ndarray
    v: np.ndarray


def particle_in_cell(plasma, cells, dt, steps):
    x, v = plasma
    for _ in range(steps):
        left = np.floor(x).astype(int) % cells
        right = (left + 1) % cells
        fraction = x - np.floor(x)
        charge = np.zeros(cells)
        np.add.at(charge, left, 1 - fraction)
        np.add.at(charge, right, fraction)
        field = np.cumsum(charge / charge.mean() - 1)
        field -= field.mean()
        v = v + dt * (field[left] * (1 - fraction) + field[right] * fraction)
        x = np.mod(x + dt * v, cells)
    return Plasma(x, v)


@arguments_of(particle_in_cell, large_size=1000)
def _particle_in_cell(rng, n):
    return Plasma(n * rng.random(60 * n), rng.standard_normal(60 * n)), n, 0.05, 20


def ising_metropolis(spins, beta, uniforms):
    n, m = spins.shape
    accepted = 0
    for sweep in uniforms:
        for i in range(n):
            for j in range(m):
                around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % m] + spins[i, j - 1]
                cost = 2 * spins[i, j] * around
                if cost <= 0 or sweep[i, j] < math.exp(-beta * cost):
                    spins[i, j] *= -1
                    accepted += 1
    return accepted / uniforms.size, spins.mean()


@arguments_of(ising_metropolis, large_size=80, loop_heavy=True)
def _ising_metropolis(rng, n):
    return rng.choice(np.array([-1, 1], np.int8), (n, n + 1)), 0.4, rng.random((8, n, n + 1))


def first_passage_times(rng, walkers, barrier, steps):
    x = np.zeros(walkers)
    arrival = np.full(walkers, np.nan)
    for step in range(steps):
        x += 0.05 + 0.3 * rng.standard_normal(walkers)
        arrival[(x > barrier) & np.isnan(arrival)] = step
    return np.nanmean(arrival), np.isnan(arrival).sum()


@arguments_of(first_passage_times, large_size=30_000)
def _first_passage_times(rng, n):
    return rng, n, 2.0, 100


def van_der_pol(t, state, damping):
    x, v = state
    return np.array([v, damping * (1 - x * x) * v - x + 0.1 * np.sin(t)])


def runge_kutta(rhs, y, times):
    trajectory = [y]
    for t, t_next in zip(times[:-1], times[1:]):  # noqa: RUF007
        h = t_next - t
        k1 = rhs(t, y)
        k2 = rhs(t + h / 2, y + h / 2 * k1)
        k3 = rhs(t + h / 2, y + h / 2 * k2)
        k4 = rhs(t + h, y + h * k3)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        trajectory.append(y)
    return np.stack(trajectory)


def forced_oscillator(start, damping, samples):
    return runge_kutta(partial(van_der_pol, damping=damping), start, np.linspace(0, 0.01 * samples, samples))


@arguments_of(forced_oscillator, large_size=4000, loop_heavy=True)
def _forced_oscillator(rng, n):
    return rng.random(2), 1.5, n


def solve_kepler(mean_anomaly, eccentricity):
    anomaly = np.empty_like(mean_anomaly)
    for i, (M, e) in enumerate(zip(mean_anomaly, eccentricity)):
        E = M if e < 0.8 else math.pi
        for _ in range(50):
            step = (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
            E -= step
            if abs(step) < 1e-12:
                break
        else:
            raise RuntimeError("Newton's method did not converge")
        anomaly[i] = E
    return anomaly


@arguments_of(solve_kepler, large_size=25_000, loop_heavy=True)
def _solve_kepler(rng, n):
    return rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.95, n)


def great_circle_distances(latitude, longitude):
    phi, lam = np.radians(latitude), np.radians(longitude)
    a = np.sin(np.subtract.outer(phi, phi) / 2) ** 2
    a += np.cos(phi)[:, None] * np.cos(phi) * np.sin((lam[:, None] - lam) / 2) ** 2
    return 2 * 6371.0 * np.arctan2(np.sqrt(a), np.sqrt(1 - a))


@arguments_of(great_circle_distances, large_size=1100)
def _great_circle_distances(rng, n):
    return rng.uniform(-80, 80, n), rng.uniform(-180, 180, n)
