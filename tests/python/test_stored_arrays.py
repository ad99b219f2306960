"""Arrays that are written in place while containers of run-time size hold them."""

import numpy as np
import pytest
from oracle import check

import plait

X = np.random.default_rng(0).random(60)


def sums_by_key(x):
    sums = {}
    for v in x:
        if (key := int(v * 5)) not in sums:
            sums[key] = np.zeros(3)
        sums[key] += x[:3] * v
    return sums


def rows_of_a_list(x):
    rows = []
    for k, v in enumerate(x):
        if v > 0.5 or not rows:
            rows.append(np.full(3, v))
        rows[int(v * len(rows))][k % 3] *= v
    return rows


def two_names(x):
    table, total = {int(v * 9): x[:4] * v for v in x}, 0.0
    table[20] = table[int(x[0] * 9)]
    for v in x:
        row, other = table[int(v * 9)], table[20][1:]
        before = other.sum()
        row[1:3] += v
        total += other.sum() - before
    return total, table


def chosen_by_a_branch(x):
    table = {int(v * 4): np.zeros(2) for v in x}
    for v in x:
        row = table[0] if v > 0.5 else table[int(v * 4)]
        row += v
    return table


class Particle:
    def __init__(self, v):
        self.position, self.velocity = np.array([v, 1.0]), np.array([1.0, -v])


def particles(x):
    swarm = [Particle(v) for v in x if v > 0.2]
    for _ in range(3):
        for particle in swarm:
            particle.velocity *= 0.5
            particle.position += particle.velocity * swarm[0].position
    return sum(p.position @ p.position for p in swarm)


@pytest.mark.parametrize("function", [sums_by_key, rows_of_a_list, two_names, chosen_by_a_branch, particles])
def test_agrees_with_python(function):
    check(function, X, rtol=1e-14)


def test_derivatives():
    step = np.zeros(len(X))
    step[1] = 1e-6
    assert plait.grad(particles)(X)[1] == pytest.approx((particles(X + step) - particles(X - step)) / 2e-6)


def the_original_is_read(x):
    table, first = {}, np.zeros(2)
    table[int(x[0] * 3)] = first
    table[int(x[0] * 3)] += 1
    return first


def one_array_in_two_places(x):
    table, zero = {}, np.zeros(2)
    for v in x:
        table[int(v * 3)] = zero
    table[0] += 1
    return table[1]


def a_view_is_stored(x):
    table = {int(v * 3): np.zeros(2) for v in x}
    table[5] = table[0][::-1]
    table[0][0] = 1
    return table[5]


def an_argument_is_stored(x):
    table = {int(x[0] * 3): x}
    table[int(x[0] * 3)][1] = 7


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    "function", [the_original_is_read, one_array_in_two_places, a_view_is_stored, an_argument_is_stored]
)
def test_a_write_that_another_name_would_see_is_never_lost(function):
    check(function, X, compiled=plait.jit(function))
