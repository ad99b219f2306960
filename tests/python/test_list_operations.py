"""Slices, sorting, samples and shuffles of lists whose contents are known only at run time."""

import bisect
import heapq
import random

import numpy as np
import pytest
from oracle import check

import plait


def spliced(x, start, stop, step, count):
    items = list(x)
    items[start:stop:step] = [x[0] * k for k in range(count)]
    return items


def spliced_inside(x, start, stop, step, count):
    rows = [[v for v in x if v > k] for k in range(len(x))]
    rows[0][start:stop:step] = [x[0] * k for k in range(count)]
    return rows[:2]


@pytest.mark.parametrize("function", [spliced, spliced_inside])
def test_assigning_to_a_slice(function):
    x, compiled, rng = np.arange(1.0, 41), plait.jit(function, strict=True), random.Random(0)
    for _ in range(60):
        bounds = rng.randint(-45, 45), rng.randint(-45, 45), rng.choice([1, 1, 2, -1])
        count = rng.choice([len(range(40)[slice(*bounds)]), 3, 33])
        check(function, x, *bounds, count, raises=..., compiled=compiled)


def test_reversing_a_part_of_a_tour():
    def two_opt(moves):
        tour = list(range(20))
        for i, j in moves:
            tour[i : j + 1] = reversed(tour[i : j + 1])
        return tour

    check(two_opt, np.random.default_rng(0).integers(0, 20, (50, 2)))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("spoilt", [0, np.nan])
def test_sorting_is_stable_and_leaves_nans_where_python_does(reverse, spoilt):
    def order(x):
        by_key = sorted([(x[k], k) for k in range(len(x))], key=lambda row: row[0], reverse=reverse)
        pairs = [sorted([x[k], x[k + 1], 2.0 * x[0]], reverse=reverse)[1] for k in range(len(x) - 1)]
        return by_key, pairs, sorted([(int(v > 2), v) for v in x[4:]], reverse=reverse)

    x = np.random.default_rng(1).integers(0, 6, 77).astype(float)
    x[3] = spoilt
    check(order, x)


def test_sorting_ints_needs_no_python():
    assert not plait.explain(lambda x: sorted(x.tolist()), np.arange(99)).library_calls


@pytest.mark.parametrize(("count", "wanted"), [(5, 5), (21, 2), (22, 2), (85, 6), (300, 9), (2, 3)])
def test_samples_are_pythons(count, wanted):
    def samples(seed, count):
        rng = random.Random(seed)
        return [rng.sample(range(1, count + 1), wanted) for _ in range(50)], rng.random()

    check(samples, 3, count, raises=...)


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("count", [3, 50])
def test_shuffling_a_list(make, count):
    def shuffled(seed):
        rng, items = make(seed), [(k, k / 2) for k in range(count)]
        for _ in range(4):
            rng.shuffle(items)
        return items, rng.random()

    check(shuffled, 5)


def a_slice_at_a_place_that_data_chooses(x):
    knots = [-9.0, -1.0, 0.0, 2.5, 9.0]
    low, high = knots[(k := bisect.bisect(knots, x[0]) - 1) : k + 2]
    return (x[0] - low) / (high - low)


def a_slice_is_deleted(x):
    kept = [v for v in x if v > 0]
    del kept[-2:]
    del kept[::2]
    return kept


def the_rest_is_starred(x):
    first, *middle, last = sorted(v for v in x if v > 0)
    middle.append(first)
    return middle, last


@pytest.mark.parametrize(
    "function", [a_slice_at_a_place_that_data_chooses, a_slice_is_deleted, the_rest_is_starred]
)
def test_parts_of_lists(function):
    compiled, rng = plait.jit(function, strict=True), np.random.default_rng(0)
    for shift in np.linspace(-3, 3, 13):
        check(function, rng.normal(size=8) + shift, raises=..., compiled=compiled)


@pytest.mark.parametrize("choose", [heapq.nlargest, heapq.nsmallest])
@pytest.mark.parametrize("count", [0, 1, 3, 50])
def test_the_extremes_keep_pythons_order_for_ties_and_nans(choose, count):
    def extremes(x):
        return choose(count, range(len(x)), key=lambda k: x[k]), choose(count, (2 * v for v in x if v != 1))

    compiled, rng = plait.jit(extremes, strict=True), np.random.default_rng(0)
    for values in ([0.0, 1, 2, 3], [0, 1, 2, np.nan]):
        for _ in range(5):
            check(extremes, rng.choice(values, 40), compiled=compiled)


def test_data_says_how_many_extremes():
    def extremes(x):
        return heapq.nsmallest(int(x[0]), x.tolist())

    compiled = plait.jit(extremes, strict=True)
    for count in (3, 0, -1, 1, 99):
        check(extremes, np.r_[count, np.cos(np.arange(40))], compiled=compiled)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    ("dtype", "first"),
    [(np.float32, 0.0), (np.float32, 2**24 + 1), (np.float16, 1), (np.uint8, 7), (np.complex64, 0.5)],
)
def test_pythons_numbers_widen_an_array_of_narrow_ones(dtype, first):
    def history(x, first, skipped):
        items = [first]
        for value in x:
            if value != 0:
                items.append(value)
        if skipped:
            items = items[1:]
        return np.array(items), np.sum(items)

    x = np.array([1, 0, 3, 2], dtype)
    check(history, x, first, 0, compiled=plait.jit(history, strict=True, static="first"))
    check(history, x * 0, first, 0, compiled=plait.jit(history, static="first"))
    check(history, x, first, 1, compiled=plait.jit(history, static="first"))
