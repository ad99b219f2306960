"""Functions of a few microseconds, where the cost of a call is all that there is."""

import logging
import math
import time

import numpy as np

from ..corpus.program import arguments_of

log = logging.getLogger(__name__)


def tiny_checked_norm(v):
    if not isinstance(v, np.ndarray) or v.shape != (3,):
        raise TypeError("expected a vector of three")
    return math.sqrt(np.sum(v * v))


def tiny_logged_energy(v, mass=2.0):
    energy = 0.5 * mass * (v * v).sum()
    log.debug("energy %g", energy)
    return energy


def tiny_timed_step(v, dt=0.01):
    start = time.perf_counter()
    moved = v + dt * np.sin(v)
    return moved, time.perf_counter() >= start


def tiny_polynomial(v, x=0.3):
    total = 0.0
    for coefficient in v:
        total = total * x + coefficient
    return total * math.exp(-x)


def _vector(rng, size):
    return (rng.normal(size=3),)


_tiny_checked_norm = arguments_of(tiny_checked_norm, large_size=3)(_vector)
_tiny_logged_energy = arguments_of(tiny_logged_energy, large_size=3)(_vector)
_tiny_timed_step = arguments_of(tiny_timed_step, large_size=3)(_vector)
_tiny_polynomial = arguments_of(tiny_polynomial, large_size=3)(_vector)
