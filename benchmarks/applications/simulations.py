"""Time stepping, with the configuration, logs and output files that surround it."""

import csv
import logging
import math
import os
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from ..corpus.program import arguments_of
from .reporting import progress, timed, timer

log = logging.getLogger(__name__)


@dataclass
class PlateConfig:
    steps: int
    cells: int = 48
    diffusivity: float = 1.0
    report_every: int = 100

    def __post_init__(self):
        if self.cells < 3:
            raise ValueError(f"need at least 3 cells, got {self.cells}")
        self.dx = 1.0 / (self.cells - 1)
        self.dt = 0.2 * self.dx**2 / self.diffusivity


def heated_plate(edge, steps):
    config = PlateConfig(steps, cells=len(edge))
    log.info("starting with %s", config)
    u = np.zeros((config.cells, config.cells))
    u[0] = edge
    r = config.diffusivity * config.dt / config.dx**2
    start = time.perf_counter()
    for step in range(config.steps):
        u[1:-1, 1:-1] += r * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        if step % config.report_every == 0:
            log.info("step %d, mean %.4f", step, u.mean())
    log.debug("took %.3f s", time.perf_counter() - start)
    return float(u.mean())


@arguments_of(heated_plate, large_size=1000)
def _heated_plate(rng, size):
    return rng.random(48), size


class Cluster:
    def __init__(self, positions, softening=0.1):
        self.x = np.array(positions, dtype=float)
        self.v = np.zeros_like(self.x)
        self.softening = softening
        self.time = 0.0

    def accelerations(self):
        d = self.x[None] - self.x[:, None]
        r2 = (d**2).sum(axis=-1) + self.softening**2
        return (d / r2[..., None] ** 1.5).mean(axis=1)

    def step(self, dt):
        self.v += 0.5 * dt * self.accelerations()
        self.x += dt * self.v
        self.v += 0.5 * dt * self.accelerations()
        self.time += dt

    @property
    def kinetic_energy(self):
        return 0.5 * np.sum(self.v**2)


def star_cluster(positions, steps):
    cluster = Cluster(positions)
    for _ in progress(range(steps), "leapfrog"):
        cluster.step(0.005)
    return cluster.kinetic_energy


@arguments_of(star_cluster, large_size=150)
def _star_cluster(rng, size):
    return rng.normal(size=(32, 3)), size


def seir_rates(y, beta, sigma, gamma):
    s, e, i, _ = y
    return np.array([-beta * s * i, beta * s * i - sigma * e, sigma * e - gamma * i, gamma * i])


def rk4(f, y, dt, *args):
    k1 = f(y, *args)
    k2 = f(y + dt / 2 * k1, *args)
    k3 = f(y + dt / 2 * k2, *args)
    k4 = f(y + dt * k3, *args)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def epidemic_to_csv(rates, days):
    y, rows = np.array([0.99, 0.01, 0.0, 0.0]), []
    for day in range(days):
        for _ in range(10):
            y = rk4(seir_rates, y, 0.1, *rates)
        rows.append({"day": day, "infected": y[2], "recovered": y[3]})
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "seir.csv")
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, ["day", "infected", "recovered"])
            writer.writeheader()
            writer.writerows(rows)
        return float(pd.read_csv(path)["infected"].max())


@arguments_of(epidemic_to_csv, large_size=120)
def _epidemic_to_csv(rng, size):
    return np.array([0.5, 0.2, 0.1]), size


def laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def reaction_with_checkpoints(seed_pattern, steps, feed=0.035, kill=0.06):
    u, v = np.ones_like(seed_pattern), seed_pattern.copy()
    with tempfile.TemporaryDirectory() as folder:
        for step in range(1, steps + 1):
            reaction = u * v * v
            u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
            v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
            if step % (steps // 2) == 0:
                np.savez(Path(folder) / f"state_{step:05d}.npz", u=u, v=v)
        saved = sorted(os.listdir(folder))
        with np.load(Path(folder) / saved[-1]) as last:
            return saved, last["v"]


@arguments_of(reaction_with_checkpoints, large_size=200)
def _reaction_with_checkpoints(rng, size):
    return 0.25 * rng.random((64, 64)), size


@dataclass
class Probe:
    position: int
    readings: list = field(default_factory=list)

    def __call__(self, step, u):
        self.readings.append(u[self.position])


def string_with_callbacks(shape, steps):
    if shape.ndim != 1 or not np.all(np.isfinite(shape)):
        raise ValueError("the shape must be a finite vector")
    probes = [Probe(10), Probe(len(shape) // 2)]
    u, previous = shape.copy(), shape.copy()
    with timer("string"):
        for step in range(steps):
            following = np.zeros_like(u)
            following[1:-1] = 2 * u[1:-1] - previous[1:-1] + 0.25 * np.diff(u, 2)
            previous, u = u, following
            for probe in probes:
                probe(step, u)
    return sum(np.std(probe.readings) for probe in probes)


@arguments_of(string_with_callbacks, large_size=2000)
def _string_with_callbacks(rng, size):
    return np.sin(np.linspace(0, np.pi, 200)) ** 3, size


@timed
def spike_times(current, dt=0.1, tau=10.0, threshold=1.0):
    v, rest, spikes = 0.0, 0, []
    for k, drive in enumerate(current):
        if rest > 0:
            rest -= 1
            continue
        v += dt * (drive - v) / tau
        if v >= threshold:
            spikes.append(k * dt)
            v, rest = 0.0, 20
    return spikes


def spiking_neuron(current):
    spikes = spike_times(current)
    if len(spikes) < 2:
        log.warning("only %d spikes", len(spikes))
        return {"count": len(spikes), "cv": math.nan}
    intervals = np.diff(spikes)
    return {"count": len(spikes), "cv": intervals.std() / intervals.mean()}


@arguments_of(spiking_neuron, large_size=500)
def _spiking_neuron(rng, size):
    return (1.5 + rng.normal(size=100 * size),)


@dataclass
class Ball:
    height: float
    speed: float = 0.0
    bounces: int = 0

    def advance(self, dt):
        self.speed -= (9.81 + 0.02 * self.speed * abs(self.speed)) * dt
        self.height += self.speed * dt
        if self.height < 0:
            self.height, self.speed = -self.height, -0.9 * self.speed
            self.bounces += 1


def bouncing_balls(heights, steps):
    balls = [Ball(float(height)) for height in heights]
    for step in range(steps):
        for ball in balls:
            ball.advance(0.002)
        if step % 500 == 0:
            log.info("%d bounces so far", sum(ball.bounces for ball in balls))
    return sum(ball.height for ball in balls) / len(balls)


@arguments_of(bouncing_balls, large_size=1500)
def _bouncing_balls(rng, size):
    return rng.uniform(0.5, 2, 40), size


def projectile_range(angle, drag, dt):
    x, y, vx, vy = 0.0, 0.0, 30 * math.cos(angle), 30 * math.sin(angle)
    while y >= 0:
        speed = math.hypot(vx, vy)
        vx -= drag * speed * vx * dt
        vy -= (9.81 + drag * speed * vy) * dt
        x, y = x + vx * dt, y + vy * dt
    return x


def parameter_sweep(drags, angles):
    records = []
    for drag in drags:
        for degrees in np.linspace(20, 60, angles):
            distance = projectile_range(math.radians(degrees), drag, 0.005)
            records.append({"drag": drag, "degrees": degrees, "distance": distance})
    results = pd.DataFrame(records)
    best = results.loc[results.groupby("drag")["distance"].idxmax()]
    return best.to_numpy()


@arguments_of(parameter_sweep, large_size=12, small_sizes=(2,))
def _parameter_sweep(rng, size):
    return [0.0, 0.005, 0.01, 0.02], size
