"""Loops in which Python and compiled code take turns at every step. Neither has more than a moment's work."""

import numpy as np

from ..corpus.program import arguments_of

STEPS = 2000


def handing_out_of_a_native_loop(u, steps):
    for _ in range(steps):
        u = u + 0.01 * np.sin(u) - 0.001 * u * u
        if u[0] > 0:
            id(steps)
    return u


def handing_in_from_a_python_loop(u, steps):
    for _ in range(steps):
        u = u + 0.01 * np.sin(u) - 0.001 * u * u
        id(steps)
    return u


def advanced(u):
    return u + 0.01 * np.sin(u) - 0.001 * u * u


def handing_to_a_callee(u, steps):
    for _ in range(steps):
        u, _ = advanced(u), id(steps)
    return u


def _start(rng, size):
    return 1 + rng.random(8), size


_out_of = arguments_of(handing_out_of_a_native_loop, large_size=STEPS)(_start)
_in_from = arguments_of(handing_in_from_a_python_loop, large_size=STEPS)(_start)
_to_a_callee = arguments_of(handing_to_a_callee, large_size=STEPS)(_start)
