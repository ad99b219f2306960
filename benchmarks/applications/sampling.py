"""Monte Carlo methods, with seeded draws."""

import logging
import math
import random
import time
from collections import Counter, namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from ..corpus.program import arguments_of
from .reporting import progress, timer

log = logging.getLogger(__name__)


def darts_for_pi(throws, seed=1):
    generator = random.Random(seed)
    hits = 0
    for _ in range(throws):
        x, y = generator.random(), generator.random()
        if x * x + y * y <= 1:
            hits += 1
    log.info("%d hits in %d throws", hits, throws)
    return 4 * hits / throws


@arguments_of(darts_for_pi, large_size=100_000)
def _darts_for_pi(rng, size):
    return (size,)


class Ising:
    def __init__(self, side, temperature, seed):
        self.rng = np.random.default_rng(seed)
        self.spins = self.rng.choice([-1, 1], size=(side, side))
        self.side, self.beta = side, 1 / temperature

    def sweep(self):
        n, s = self.side, self.spins
        for _ in range(n * n):
            i, j = self.rng.integers(n), self.rng.integers(n)
            cost = 2 * s[i, j] * (s[(i + 1) % n, j] + s[i - 1, j] + s[i, (j + 1) % n] + s[i, j - 1])
            if cost <= 0 or self.rng.random() < math.exp(-self.beta * cost):
                s[i, j] *= -1


def ising_magnet(sweeps):
    model, magnetisation = Ising(12, temperature=2.3, seed=7), []
    for _ in progress(range(sweeps), "sweeps"):
        model.sweep()
        magnetisation.append(abs(model.spins.mean()))
    return np.mean(magnetisation[sweeps // 2 :])


@arguments_of(ising_magnet, large_size=30)
def _ising_magnet(rng, size):
    return (size,)


def log_posterior(theta, x, y):
    slope, intercept, log_sigma = theta
    residuals = (y - slope * x - intercept) / np.exp(log_sigma)
    return -0.5 * np.sum(residuals**2) - len(x) * log_sigma - 0.005 * np.dot(theta, theta)


def metropolis_regression(x, y, draws):
    assert len(x) == len(y), "x and y differ in length"
    rng = np.random.default_rng(0)
    chain, theta, accepted = np.empty((draws, 3)), np.zeros(3), 0
    current = log_posterior(theta, x, y)
    for k in range(draws):
        proposal = theta + 0.08 * rng.standard_normal(3)
        candidate = log_posterior(proposal, x, y)
        if np.log(rng.random()) < candidate - current:
            theta, current = proposal, candidate
            accepted += 1
        chain[k] = theta
    log.info("accepted %.0f%%", 100 * accepted / draws)
    return (
        pd.DataFrame(chain[draws // 2 :], columns=["slope", "intercept", "log_sigma"]).describe().to_numpy()
    )


@arguments_of(metropolis_regression, large_size=2000)
def _metropolis_regression(rng, size):
    x = rng.normal(size=50)
    return x, 2 * x + 1 + rng.normal(0, 0.5, 50), size


Point = namedtuple("Point", "q p")
Tree = namedtuple("Tree", "left right sample weight is_open")


def hamiltonian(point, precision):
    return 0.5 * (point.q @ precision @ point.q + point.p @ point.p)


def has_not_turned(left, right):
    span = right.q - left.q
    return span @ left.p >= 0 and span @ right.p >= 0


def grow_tree(point, step, depth, precision, energy, rng):
    if depth == 0:
        p = point.p - 0.5 * step * (precision @ point.q)
        q = point.q + step * p
        leaf = Point(q, p - 0.5 * step * (precision @ q))
        return Tree(leaf, leaf, q, math.exp(energy - hamiltonian(leaf, precision)), True)
    first = grow_tree(point, step, depth - 1, precision, energy, rng)
    return double_tree(first, step, depth - 1, precision, energy, rng) if first.is_open else first


def double_tree(old, step, depth, precision, energy, rng):
    new = grow_tree(old.right if step > 0 else old.left, step, depth, precision, energy, rng)
    left, right = (old.left, new.right) if step > 0 else (new.left, old.right)
    weight = old.weight + new.weight
    sample = new.sample if new.is_open and rng.random() < new.weight / weight else old.sample
    return Tree(left, right, sample, weight, new.is_open and has_not_turned(left, right))


def no_u_turn_sampler(precision, draws, step=0.2):
    rng = np.random.default_rng(3)
    q, samples, depths = np.ones(len(precision)), [], Counter()
    for _ in range(draws):
        start = Point(q, rng.standard_normal(len(q)))
        tree, depth = Tree(start, start, q, 1.0, True), 0
        energy = hamiltonian(start, precision)
        while tree.is_open and depth < 6:
            direction = 1 if rng.random() < 0.5 else -1
            tree = double_tree(tree, direction * step, depth, precision, energy, rng)
            depth += 1
        q = tree.sample
        samples.append(q)
        depths[depth] += 1
    return np.cov(np.array(samples).T), dict(depths)


@arguments_of(no_u_turn_sampler, large_size=80)
def _no_u_turn_sampler(rng, size):
    return np.diag([1.0, 2.0, 3.0, 4.0]) + 0.2, size


def gillespie_gene(rates, duration):
    rng = np.random.default_rng(11)
    transcribe, translate, decay = rates
    t, mrna, protein = 0.0, 0, 0
    times, counts = [0.0], [0]
    while t < duration:
        propensities = [transcribe, translate * mrna, mrna, decay * protein]
        total = sum(propensities)
        t += rng.exponential(1 / total)
        pick = rng.random() * total
        if pick < propensities[0]:
            mrna += 1
        elif pick < sum(propensities[:2]):
            protein += 1
        elif pick < sum(propensities[:3]):
            mrna -= 1
        else:
            protein -= 1
        times.append(t)
        counts.append(protein)
    return np.average(counts[:-1], weights=np.diff(times)), len(times)


@arguments_of(gillespie_gene, large_size=150)
def _gillespie_gene(rng, size):
    return (5.0, 4.0, 0.2), size


@dataclass(frozen=True)
class Option:
    strike: float
    maturity: float = 1.0
    kind: str = "call"

    def payoff(self, price):
        if self.kind not in ("call", "put"):
            raise ValueError(f"unknown kind {self.kind!r}")
        return np.maximum(price - self.strike if self.kind == "call" else self.strike - price, 0)


def asian_option(market, paths, dates=50):
    spot, rate, volatility = market
    option, rng = Option(strike=100.0), np.random.default_rng(5)
    dt = option.maturity / dates
    with timer("paths"):
        shocks = volatility * np.sqrt(dt) * rng.standard_normal((paths, dates))
        prices = spot * np.exp(np.cumsum((rate - volatility**2 / 2) * dt + shocks, axis=1))
    values = np.exp(-rate * option.maturity) * option.payoff(prices.mean(axis=1))
    log.info("price %.3f +- %.3f", values.mean(), stats.sem(values))
    return values.mean()


@arguments_of(asian_option, large_size=10_000)
def _asian_option(rng, size):
    return np.array([100.0, 0.03, 0.2]), size


def bootstrap_difference(treated, control, resamples):
    rng, differences = np.random.default_rng(2), []
    for _ in range(resamples):
        a = rng.choice(treated, size=len(treated), replace=True)
        b = rng.choice(control, size=len(control), replace=True)
        differences.append(np.median(a) - np.median(b))
    low, high = np.percentile(differences, [2.5, 97.5])
    test = stats.ttest_ind(treated, control, equal_var=False)
    return {"low": low, "high": high, "p": float(test.pvalue)}


@arguments_of(bootstrap_difference, large_size=400)
def _bootstrap_difference(rng, size):
    return rng.normal(0.5, 1, 60), rng.normal(0, 1, 80), size


def annealed_tour(cities, moves, seconds_allowed=600):
    rng, n = random.Random(4), len(cities)
    distance = np.linalg.norm(cities[:, None] - cities[None], axis=-1)
    tour, temperature = list(range(n)), 0.5
    deadline = time.monotonic() + seconds_allowed
    for move in range(moves):
        i, j = sorted(rng.sample(range(1, n), 2))
        a, b, c, d = tour[i - 1], tour[i], tour[j], tour[(j + 1) % n]
        change = distance[a, c] + distance[b, d] - distance[a, b] - distance[c, d]
        if change < 0 or rng.random() < math.exp(-change / temperature):
            tour[i : j + 1] = reversed(tour[i : j + 1])
        temperature *= 0.999
        if move % 1000 == 0 and time.monotonic() > deadline:
            break
    return tour, sum(distance[tour[k - 1], tour[k]] for k in range(n))


@arguments_of(annealed_tour, large_size=5000)
def _annealed_tour(rng, size):
    return rng.random((30, 2)), size
