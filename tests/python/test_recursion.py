"""Recursion whose depth depends on data."""

import functools
from functools import lru_cache

import numpy as np
import pytest
from oracle import check

import plait

X = np.random.default_rng(0).random(200)
STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def paths(n):
    return 1 if n < 2 else paths(n - 1) + paths(n - 2)


@program
def on_an_int(x):
    return paths(len(x) // 10)


def quicksort(a, low, high):
    if low >= high:
        return
    cut = low
    for k in range(low, high):
        if a[k] < a[high]:
            a[k], a[cut] = a[cut], a[k]
            cut += 1
    a[cut], a[high] = a[high], a[cut]
    quicksort(a, low, cut - 1)
    quicksort(a, cut + 1, high=high)


@program
def sorting_in_place(x):
    items = x.tolist()
    quicksort(x, 0, len(x) - 1)
    quicksort(items, 0, len(x) - 1)
    return items


def ordered(items):
    if len(items) < 2:
        return items
    pivot = items[0]
    return (
        ordered([x for x in items[1:] if x < pivot]) + [pivot] + ordered([x for x in items[1:] if x >= pivot])
    )


@program
def sorting_lists(x):
    return ordered(list(x))


def peaks(a):
    if len(a) == 0:
        return 0.0, np.zeros(2)
    cut = np.argmax(a)
    (left, u), (right, v) = peaks(a[:cut]), peaks(a[cut + 1 :])
    return a[cut] + 0.5 * left * right, 0.5 * (u + v) + np.array([a[cut], 1.0])


@program
def on_slices(x):
    return peaks(x)


class Tree:
    def __init__(self, weight):
        self.weight, self.children = weight, []

    def total(self):
        return self.weight + sum(child.total() for child in self.children if child.weight > 0.1)

    def has(self, limit):
        return self.weight > limit or any(child.has(limit) for child in self.children)


@program
def walking_a_tree(x):
    nodes = [Tree(w) for w in x]
    for k in range(1, len(x)):
        nodes[int(x[k] * k)].children.append(nodes[k])
    return nodes[0].total(), nodes[0].has(0.99), nodes[0].has(2.0)


@program
def flooding(x):
    grid, order, count = (x[:100] > 0.35).reshape(10, 10), [], 0

    def fill(i, j):
        nonlocal count
        grid[i, j] = False
        order.append((i, j))
        for k, (di, dj) in enumerate(STEPS):
            if not (0 <= i + di < 10 and 0 <= j + dj < 10):
                continue
            if len(order) > 60:
                break
            if grid[i + di, j + dj]:
                count += fill(i + di, j + dj) * k
        else:
            return 1
        return 2

    return fill(5, 5), order, count


@program
def backtracking(x):
    n, columns = len(x) // 30, set()

    def place(row, diagonals):
        if row == n:
            return 1
        found = 0
        for column in range(n):
            if column not in columns and row + column not in diagonals:
                columns.add(column)
                found += place(row + 1, diagonals + [row + column])
                columns.remove(column)
        return found

    return place(0, [-1])


@program
def operands_are_evaluated_in_order(x):
    count, logs = 0, [[], []]

    def tick():
        nonlocal count
        count += 1

    def walk(n):
        own = 0

        def bump():
            nonlocal own
            own += n

        tick()
        bump()
        if n == 0:
            return 0
        logs[count % 2].append(walk(n // 2))
        return own + count + n + walk(n := n - 1)

    return walk(np.argmax(x[:6]) + 3), logs


def simpson(f, a, b, tolerance):
    middle = (a + b) / 2
    coarse = (b - a) * (f(a) + f(b)) / 2
    fine = (b - a) * (f(a) + 4 * f(middle) + f(b)) / 6
    if abs(fine - coarse) < tolerance:
        return fine
    return simpson(f, a, middle, tolerance / 2) + simpson(f, middle, b, tolerance / 2)


@program
def quadrature(x):
    return simpson(lambda t: np.exp(-x[0] * t * t), 0.0, 2.0, 1e-4)


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_python(name):
    compiled = check(PROGRAMS[name], X, rtol=1e-13)
    check(PROGRAMS[name], X[:150] ** 2, rtol=1e-13, compiled=compiled)


@pytest.mark.parametrize("function", [quadrature, lambda x: peaks(x)[0] + peaks(x)[1][0]])
def test_derivatives(function):
    x, direction = X[:20], np.cos(np.arange(20.0))
    slope = (function(x + 1e-7 * direction) - function(x - 1e-7 * direction)) / 2e-7
    assert plait.grad(plait.jit(function, strict=True))(x) @ direction == pytest.approx(slope, rel=1e-5)


def test_too_deep_is_an_error():
    def depth(n):
        return n and 1 + depth(n - 1)

    compiled = plait.jit(depth, strict=True)
    assert compiled(np.int64(500)) == 500
    with pytest.raises(RecursionError):
        compiled(np.int64(-1))


def is_even(n, weights):
    return weights[0] if n == 0 else 0.5 * is_odd(n - 1, weights) + n


def is_odd(n, weights):
    if n == 0:
        return weights[1]
    return is_even(n - 1, weights) + is_even(n // 5, weights) * weights[2]


def test_functions_that_call_each_other():
    def both(counts, weights):
        return sum(is_even(int(n), weights) - is_odd(int(n), weights) for n in counts)

    counts, weights = np.array([0, 1, 30, 41]), np.array([1.0, 2.0, 0.25])
    check(both, counts, weights)
    slope = plait.grad(both, 1)(counts, weights)[2]
    step = np.array([0, 0, 1e-6])
    assert slope == pytest.approx((both(counts, weights + step) - both(counts, weights - step)) / 2e-6)


def best_load(values, masses, room):
    calls = np.zeros(1)

    @lru_cache(maxsize=None)  # noqa: UP033
    def best(item, room):
        calls[0] += 1
        if item == len(values):
            return 0.0
        skipped = best(item + 1, room)
        if masses[item] > room:
            return skipped
        room -= int(masses[item])
        return max(skipped, values[item] + best(item + 1, room))

    return best(0, room), calls


def test_an_inner_function_under_a_cache_runs_once_for_each_key():
    check(best_load, X[:30], np.arange(30) % 7 + 1, 40)


def test_each_cache_starts_empty_and_tells_a_lone_int_from_a_float():
    def function(x):
        found = []
        for scale in (x[0], x[1]):

            @functools.cache
            def noted(key):
                found.append(key * scale)  # noqa: B023

            noted(1), noted(1.0), noted(True), noted(1), noted(2)
        return found

    check(function, X)


def test_a_cache_that_is_looked_at_is_left_to_python():
    def function(n):
        @functools.cache
        def square(k):
            return k * k

        return square(n) + square(k=n) + square.cache_info().misses

    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(function)(3) == 20
