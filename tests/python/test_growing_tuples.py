"""Tuples whose length data decides: in loops, in containers and as keys."""

import heapq
from collections import Counter, deque

import numpy as np
import pytest
from oracle import check

import plait

X = np.random.default_rng(0).normal(size=9)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def grown_in_a_loop(x):
    kept = ()
    for value in x:
        if value > 0:
            kept += (value,)
    return kept, len(kept), kept[1:], kept[::-1], bool(kept), isinstance(kept, tuple), x[0] in kept


@program
def grown_by_a_display(x):
    path, earlier = (0,), []
    while len(path) < 4 + (x[0] > 0) * 3:
        earlier.append(path)
        path = (*path, int(x[len(path)] > 0))
    return path, earlier, [x == path[:3] for x in earlier], [x < path[1:] for x in earlier]


@program
def cheapest_paths(x):
    queue, found = [(0.0, ())], {}
    while len(found) < 20:
        cost, path = heapq.heappop(queue)
        found[path] = cost
        for k in range(3):
            heapq.heappush(queue, (cost + float(abs(x[k + len(path) % 4])), path + (k,)))
    return found, found.get((0, 1)), (1,) in found, () in found


@program
def ties_are_broken_by_the_path(x):
    queue, order = [(0, ())], []
    while len(order) < 15:
        depth, path = heapq.heappop(queue)
        order.append(path)
        for k in range(2):
            heapq.heappush(queue, (depth + int(x[k] > 0), (k,) + path))
    return order


@program
def states_of_a_search(x):
    start = tuple(np.flatnonzero(x[:5] > -1).tolist())
    seen, queue = {start}, deque([start])
    while queue:
        state = queue.popleft()
        for k in range(len(state)):
            if (shorter := state[:k] + state[k + 1 :]) not in seen:
                seen.add(shorter)
                queue.append(shorter)
    return len(seen), sorted(seen)


@program
def counted(x):
    return Counter(tuple(int(v > 0) for v in x[k : k + 3] if v > -1) for k in range(len(x)))


@program
def chosen_by_a_branch(x):
    high = tuple(v for v in x if v > 0.5)
    best = high if len(high) > 1 else None
    return best, best == None, best != high  # noqa: E711


def _subsets(x, k, taken):
    if k == len(x):
        return sum(taken) ** 2
    return _subsets(x, k + 1, taken) + (_subsets(x, k + 1, taken + (x[k],)) if x[k] > -1 else 0.0)


@program
def passed_down_a_recursion(x):
    return _subsets(x, 0, (x[0],))


@program
def a_shape_stays_a_shape(x):
    shape = ()
    for k in range(4):
        shape += (k + 1,)
    return np.full(shape, x[0])


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_agrees_with_python(function):
    compiled = check(function, X, rtol=1e-13)
    check(function, -X, rtol=1e-13, compiled=compiled)


def test_its_floats_have_derivatives():
    def product_of_positives(x):
        kept = ()
        while len(kept) < len(x) and x[len(kept)] > 0:
            kept += (x[len(kept)],)
        return np.prod(kept)

    x = np.array([2.0, 3.0, 5.0, 7.0, -1.0, 4.0])
    np.testing.assert_allclose(plait.grad(product_of_positives)(x), [105, 70, 42, 30, 0, 0])


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_it_is_not_taken_for_a_list():
    def as_an_index(x):
        place = ()
        while len(place) < x.ndim and x.sum() > 0:
            place += (1,)
        return x[place], place == [1, 1, 1]

    def written(x):
        kept = ()
        while len(kept) < x.sum():
            kept += (1,)
        kept[0] = 2

    x = np.arange(8.0).reshape(2, 2, 2)
    check(as_an_index, x, compiled=plait.jit(as_an_index))
    check(written, x, compiled=plait.jit(written), raises=TypeError)
