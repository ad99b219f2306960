"""`is` between things that compiled code copies, and the identity that containers try before `==`."""

import dataclasses
import heapq
import itertools

import numpy as np
import pytest
from oracle import check

import plait

X = np.array([3.0, 1.0, 2.0, -4.0])
DEFAULT = (0.0, 1.0)
pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")


def other_pairs(x):
    points, total = [(a, 1.0) for a in x if a > -5], np.sin(np.arange(50_000) * x[0]).max() * 0
    for p in points:
        for q in points:
            if p is not q:
                total += p[0] * q[0]
    return total


def without(points, best):
    return sum(p[0] for p in points if p is not best)


def all_but_the_best(x):
    points = [(a, 1.0) for a in np.tile(x, 500) if a > -5]
    return without(points, max(points))


@pytest.mark.parametrize("function", [other_pairs, all_but_the_best])
def test_tuples_are_left_to_python(function):
    assert plait.jit(function)(X) == function(X)
    for compiled in (plait.jit(function, strict=True), plait.grad(function)):
        with pytest.raises(plait.CompileError, match="compared with `is`"):
            compiled(X)


def test_the_callers_tuples_and_numbers_are_told_apart():
    compiled = plait.jit(lambda bounds, step: (bounds is DEFAULT, step is DEFAULT[1]), strict=True)
    assert compiled(*(DEFAULT, DEFAULT[1])) == (True, True)
    assert compiled((*DEFAULT[:1], 1.0), float("1")) == (False, False)


def test_numbers_and_constants():
    check(lambda x: ((x[0] > 0) is np.True_, (x[0] > 0) is True, (x[0] * np.nan) is np.nan), X)
    assert (
        plait.jit(lambda x, fill: np.sin(x).sum() if fill is np.nan else None)(np.zeros(50_000), np.nan) == 0
    )


@dataclasses.dataclass
class Particle:
    mass: float
    place: object


def worst_removed(x):
    population = [(a, x * a) for a in x if a > -5]
    population.remove(min(population, key=lambda p: p[0]))
    return population


def particle_removed(x):
    particles = [Particle(a, x * a) for a in x if a > -5]
    particles.remove(particles[1])
    return [p.mass for p in particles]


def found_despite_a_nan(x):
    particles = [Particle(a, np.nan) for a in x if a > -5]
    return particles[1] in particles


def first_array_removed(x):
    rows = [x * a for a in x if a > -5]
    rows.remove(rows[0])
    return rows


def ties_on_one_array(x):
    heap = []
    for k, a in enumerate(x):
        heapq.heappush(heap, (a * 0, x, -k))
    return heap[0][2]


@pytest.mark.parametrize(
    "function", [worst_removed, particle_removed, found_despite_a_nan, first_array_removed, ties_on_one_array]
)
def test_containers_try_identity_first(function):
    check(function, X)


def test_equal_arrays_are_still_compared():
    def second_removed(x):
        rows = [x * 1 for a in x if a > -5]
        rows.remove(rows[1])

    check(second_removed, X, raises=ValueError)


def test_a_generator_outlives_its_comprehension():
    check(lambda x: sum(itertools.chain(*[(a * w for a in x) for w in (1.0, 2.0)])), X)


def test_arrays_in_a_list_are_told_apart():
    def pairs(x):
        bodies = [x * 1 for a in np.tile(x, 12) if a > 0]
        return sum(1 for p in bodies for q in bodies if p is not q), bodies[0] is bodies[0], bodies[0] is x

    check(pairs, X)
