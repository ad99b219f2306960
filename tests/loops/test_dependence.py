"""The dependence test against every pair of iterations."""

import itertools
import random

import numpy as np
import pytest

from plait.ir import sizes
from plait.ir.graph import INDEX, Value
from plait.loops.analysis import dependence
from plait.loops.analysis.dependence import ANY, SAME, Distance
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s

N = Value(INDEX, lower=0, upper=2**30)
GRID = ex.dense(ex.Memory(np.dtype(float), "scratch"), (1000, 1000))


def random_nest(rng):
    """Two loops, and a place inside them."""
    n = N.size
    outer = s.new_index(rng.choice([n, n - 1, 6]), rng.choice([0, 1]))
    i = outer.size
    inner = s.new_index(*rng.choice([(n, 0), (i, 0), (n, i + 1), (i + 1, 0), (3, 0)]))
    j = inner.size
    forms = [i, i, i, j, j, i + 1, i - 2, 2 * i, 2 * i + 1, n - i, i + j, 3 * i + j, 0, n - 1, i // 2]
    forms += [sizes.maximum(i - 1, 0), sizes.minimum(i + 1, n - 1), j - i]
    return outer, inner, lambda: GRID.at(rng.choice(forms), rng.choice(forms))


def visits(outer, inner, place, n):
    def steps(index, values):
        return range(*(sizes.evaluate(x, values.__getitem__) for x in (index.lower, index.upper + 1)))

    for i in steps(outer, {N: n}):
        for j in steps(inner, {N: n, outer: i}):
            yield i, tuple(sizes.evaluate(x, {N: n, outer: i, inner: j}.__getitem__) for x in place.index)


@pytest.mark.parametrize("is_one_loop", [True, False])
def test_no_pair_of_iterations_meets_outside_the_distance(is_one_loop):
    rng, verdicts = random.Random(0), []
    for _ in range(600):
        first = random_nest(rng)
        nests = first, first if is_one_loop else random_nest(rng)
        places = [draw() for _, _, draw in nests]
        loops = [s.over(i, s.over(j, s.Store(x, x))) for (i, j, _), x in zip(nests, places)]
        found = dependence.distance(*places, tuple(loops), s.effects_of(loops).writes)
        verdicts.append(found)
        for n in (1, 2, 7):
            early, late = (set(visits(i, j, x, n)) for (i, j, _), x in zip(nests, places))
            gaps = {b - a for (a, here), (b, there) in itertools.product(early, late) if here == there}
            assert all(found and found.least <= gap <= found.most for gap in gaps), (places, n, found)
    assert None in verdicts and SAME in verdicts and ANY in verdicts


@pytest.mark.parametrize(
    ("indices", "expected"),
    [
        (lambda i, j: [(i, j), (i, j - 1)], SAME),
        (lambda i, j: [(i, j), (i - 2, j)], Distance(2, 2)),
        (lambda i, j: [(2 * i, j), (2 * i + 1, j)], None),
        (lambda i, j: [(i, j), (j, i)], SAME),
        (lambda i, j: [(0, j), (0, j)], ANY),
    ],
)
def test_what_it_proves_below_the_diagonal(indices, expected):
    outer = s.new_index(N.size)
    inner = s.new_index(outer.size)
    stored, loaded = (GRID.at(*x) for x in indices(outer.size, inner.size))
    loop = s.over(outer, s.over(inner, s.Store(stored, loaded)))
    assert dependence.distance(stored, loaded, (loop, loop), loop.effects.writes) == expected
