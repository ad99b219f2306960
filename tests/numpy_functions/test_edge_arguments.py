"""Ranges of run-time length, extreme numbers and empty operands."""

import math
import sys

import numpy as np
import pytest
from natively import agree, agree_at_sizes, floats, ints
from oracle import check

import plait

EXTREMES = (2, 3, sys.maxsize, -sys.maxsize - 1, -sys.maxsize, 2**62, -1)


def test_a_range_is_an_array_at_any_length():
    def pick(table, chosen):
        rows = range(len(chosen))
        table[rows, chosen] += 1
        table[:, 0] = rows
        return table[rows, chosen], np.take(chosen, rows), np.array(rows)

    agree_at_sizes(pick, lambda n: (floats(n, 3), ints(n, high=3)), (9, 12, 2))


def test_the_gradient_of_elements_picked_by_a_range():
    slope = plait.grad(lambda table, chosen: table[range(len(chosen)), chosen].sum())
    for n in (9, 12, 3):
        np.testing.assert_array_equal(slope(floats(n, 3), ints(n, high=3)), np.eye(3)[ints(n, high=3)])


def test_slices_take_any_int():
    agree(lambda x, n: (x[::n], x[n:, 1::n] * 2, x[:n:-1], x[n::n]), *((floats(4, 3), n) for n in EXTREMES))


def test_any_negative_extent_is_the_unknown_one():
    shapes = ((3, 4), (2, 6), (-1, 3), (4, -1), (-1, -1), (5, -1), (-1, 0), (-7, 2))
    agree(lambda x, shape: x.reshape(shape), *((floats(12), shape) for shape in shapes))


def test_arange_with_a_step_that_passes_the_stop_at_once():
    steps = (0.25, math.inf, -math.inf, 1e308, math.nan)
    agree(lambda stop, step: np.arange(0.0, stop, step), *((x, y) for y in steps for x in (1.0, 1e-30, 0.0)))
    agree(lambda step: np.arange(-5, 5, step), *((n,) for n in EXTREMES))


def test_bins_with_nan_edges():
    tables = ([1, 2, 3], [2, np.nan, 1], [np.nan, 2, 1], [1, 2, np.nan], [2, 2, np.nan], [1, np.nan, 3])
    values = np.array([np.nan, 0.5, 2, 4, 1, np.nan, 3])
    agree(
        lambda x, edges: (np.digitize(x, edges), np.digitize(x, edges, right=True)),
        *((values, np.array(table, float)) for table in tables),
    )
    agree(lambda x, edges: np.histogram(x, edges), (values, np.array([1, 2, np.nan])))


def test_python_numbers_take_the_dtype_of_what_they_are_joined_to():
    agree(lambda x, s: (np.concatenate((s, x, 2), None), np.append(x, s)), (floats(2, dtype=np.float32), 0.1))
    agree(lambda x, k: np.concatenate((x, k), None), *((ints(2, dtype=np.uint8), k) for k in (1, 7, 300)))


def test_an_exponent_of_a_half_is_a_root_where_numpy_takes_it_for_one():
    def powers(x, r):
        return (
            x**r,
            x[0] ** r,
            x ** np.full(3, r),
            np.float_power(x, 0.5),
            np.power(x[0], r),
            np.power(x, 0.5),
        )

    agree(powers, (np.array([-np.inf, -0.0, 4]), 0.5), (np.array([-np.inf, -0.0, 4]), 2.0))


def test_an_empty_mask_selects_nothing_from_any_axis():
    def clear(x, mask):
        x[mask] = 0
        return x[mask], x.T[:, mask]

    agree(clear, *((floats(3, 2), floats(n) > 0) for n in (3, 0, 2, 3)))


def test_take_checks_indices_only_if_there_are_rows():
    agree(
        lambda x, i: np.take(x, i, 1), *((floats(n, 2), np.array([k])) for n, k in ((2, 1), (0, 5), (1, 5)))
    )


def test_one_element_passes_for_a_number_where_numpy_lets_it():
    def store(target, x):
        target[0] = x

    for n in (1, 0, 2):
        for dtype in (bool, float):
            check(store, np.zeros(2, dtype), floats(n), raises=...)
        check(lambda x: (float(x), math.sqrt(x * x)), floats(n), raises=...)


def test_the_dtype_of_a_result_without_terms():
    def totals(slots, weights, x):
        sums = np.ones(3)
        sums += np.bincount(slots, weights, 3)
        return sums, np.bincount(slots, weights, 2), np.polyval(weights, x), np.polyval(weights, x[0])

    agree_at_sizes(totals, lambda n: (ints(n, high=3), floats(n), ints(2)), (0, 3, 2))


@pytest.mark.parametrize(
    "name", ["logaddexp", "hypot", "subtract", "gcd", "lcm", "floor_divide", "heaviside"]
)
def test_every_binary_ufunc_reduces_natively(name):
    ufunc = getattr(np, name)
    agree_at_sizes(
        lambda x: (
            ufunc.accumulate(x, 1),
            ufunc.reduce(x, initial=3),
            ufunc.reduce(x[0]),
            ufunc.reduce(x, 1),
        ),
        lambda n: (ints(2, n, high=30) + 1,),
        (4, 3, 1, 0),
        rtol=1e-14,
    )


def test_the_gradient_of_a_reduction_by_logaddexp():
    x = np.array([[0.5, -np.inf, 1], [-np.inf, -np.inf, 2], [1, -np.inf, 3]])
    slope = plait.grad(lambda x: np.logaddexp.reduce(np.logaddexp.reduce(x)))(x)
    np.testing.assert_allclose(slope, np.exp(x) / np.exp(x).sum())


@pytest.mark.parametrize(
    "function", [np.zeros, np.eye, lambda k: np.full((2, k), 1.5), lambda k: np.ones(1).reshape(k)]
)
def test_a_bool_is_not_an_extent(function):
    check(lambda k: function(k), True, raises=TypeError)
