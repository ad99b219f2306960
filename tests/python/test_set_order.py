"""Sets that are built at run time give their items in Python's order."""

import numpy as np
import pytest
from oracle import check

import plait
from plait.capture.python.stored import slots

RNG = np.random.default_rng(0)
EDGES = np.array([0, -1, -2, 2**61 - 1, 2**61, -(2**61), 2**63 - 1, -(2**63), 8, 16, 24])
FLOATS = np.array([0.0, -1.0, 0.5, np.inf, -np.inf, 1e308, -5e-324, 2.0**61, 2.0**-61, 1 / 3, -1e22])
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def agree(function, *calls):
    compiled = plait.jit(function, strict=True)
    for args in calls:
        assert repr(compiled(*args)) == repr(function(*args))


def test_this_python_is_known():
    assert slots.are_this_pythons()


@pytest.mark.parametrize(
    "keys",
    [
        EDGES,
        EDGES.astype(np.uint64),
        EDGES.astype(np.int8),
        EDGES > 0,
        FLOATS,
        FLOATS[[0, 1, 2, 3, 9]].astype("f4"),
    ],
)
def test_hashes(keys):
    def orders(keys):
        return list(set(keys)), list({(a, (b, 1.5), None) for a in keys for b in keys})

    agree(orders, (np.tile(keys, 7),))


@program
def added_and_removed(a, b):
    items, seen = set(), []
    for x, y in zip(a, b):
        items.add(x)
        items.discard(y)
        if x % 11 == 0 and items:
            seen.append(items.pop())
        if x % 97 == 0:
            items.clear()
    return seen, list(items)


@program
def copies(a, b):
    items = set(a)
    first = list(items.copy())
    items.difference_update(b)
    return first, list(items), list(set(items))


@program
def unions(a, b):
    first, second = set(a), set(b)
    first.update(dict.fromkeys(b[::3]))
    return list(second | first), list(first | first)


@program
def differences(a, b):
    first = set(a)
    return list(first - set(b[: len(b) // 6])), list(first.difference(b))


@program
def intersections(a, b):
    first, second = set(a), set(b[::2])
    common = list(first & second)
    alias = first
    alias &= second
    return common, list(first)


@program
def symmetric(a, b):
    return list(set(a) ^ set(b))


@program
def nearest_first(a, b):
    unvisited, tour = set(range(1, len(a))), [0]
    while unvisited:
        tour.append(min(unvisited, key=lambda k: abs(a[k] - a[tour[-1]]) // 50))
        unvisited.remove(tour[-1])
    return tour


@program
def mapped(a, b):
    return list(set(x * 3 for x in set(a))), sum({x / 7 for x in set(b)})


@program
def neighbours(a, b):
    graph = {}
    for x, y in zip(a % 9, b):
        graph.setdefault(x, set()).add(y)
    return [y for x in graph for y in graph[x]]


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(function):
    sizes = [(n, top) for n in (40, 41, 200) for top in (12, 60, 3000)]
    agree(function, *(RNG.integers(-top // 4, top, (2, n)) * 8 // 3 for n, top in sizes))


def test_a_large_set_grows_by_less():
    agree(lambda a: next(iter(set(a))) + np.array(list(set(a)))[::1000], (RNG.integers(0, 2**40, 170_000),))


def test_the_callers_sets_keep_their_order():
    graph = {k: set(RNG.integers(0, 500, 9).tolist()) for k in range(500)}
    agree(lambda graph, k: [y for x in graph[int(k)] for y in graph[x]], (graph, 3.0), (graph, 4.0))


def test_a_gradient_passes_through():
    def by_label(x, labels):
        return sum(k * np.sum(x[labels == c]) ** 2 for k, c in enumerate(set(labels)))

    assert plait.check_grad(by_label, RNG.random(30), RNG.integers(0, 40, 30) * 8)


class Thing:
    def __init__(self, x):
        self.x = x


def test_objects_come_in_some_order():
    check(lambda a: sorted([t.x for t in {Thing(x) for x in a if x % 3}]), np.arange(50))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: list(set(a) | {64, 8, 0, 16}),
        lambda a: list({64, 8, 0, 16}.union(a)),
    ],
    ids=["constants", "constants first"],
)
def test_other_orders_are_refused(function):
    with pytest.raises(plait.CompileError):
        plait.jit(function, strict=True)(np.arange(50) * 8)


def test_another_interpreter_is_not_guessed_at(monkeypatch):
    monkeypatch.setattr(slots, "are_this_pythons", lambda: False)
    with pytest.raises(plait.CompileError, match="only Python knows the order"):
        plait.jit(lambda a: list(set(a)), strict=True)(np.arange(50))
    check(lambda a: sorted(set(a)), np.arange(50))
