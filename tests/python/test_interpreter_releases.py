"""Where releases of Python or NumPy differ, compiled code does what the running one does."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from oracle import check

import plait


@pytest.mark.parametrize(
    "values", [[0.1] * 10, [1e100, 1.0, -1e100], [math.inf, 1.0], [1e308, 1e308, -1e308], [-0.0, -0.0]]
)
def test_sum_of_python_numbers_rounds_as_python_does(values):
    def totals(x, first):
        items = x.tolist()
        unrolled = sum([first, 1, first / 7, 3, -first]), sum([first, 0.1, x[0], 0.1, -first])
        return sum(items), sum(x), sum(items, -0.0), sum(complex(y, 0.1) for y in items), unrolled

    compiled = check(totals, np.array(values), 1e17)
    check(totals, np.array(values * 2), 0.3, compiled=compiled)


def test_the_errors_of_a_sum_have_no_derivative():
    assert plait.grad(lambda s: sum([s, 0.1, s * s]))(3.0) == 7


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_a_real_beside_a_complex_number(operation):
    def parts(x, z):
        return [(w.real, w.imag) for w in (operation(x, z), operation(z, x))]

    compiled = plait.jit(parts, strict=True)
    for x, z in itertools.product((2.0, -4.0), (complex(2, 0), complex(-1, -0.0), complex(0, 2), 1 + 1j)):
        check(parts, x, z, compiled=compiled)


@pytest.mark.skipif(not hasattr(functools, "Placeholder"), reason="it is new in Python 3.14")
def test_placeholders_in_a_partial():
    def weigh(a, b, c):
        return a - 2 * b + 4 * c

    outer = functools.partial(weigh, functools.Placeholder, 1)
    check(lambda x: (outer(x, 3), functools.partial(weigh, functools.Placeholder, x)(5, 7)), np.ones(2))
    check(lambda x: outer(), np.ones(2), raises=TypeError)


def test_the_truth_of_an_empty_array():
    def is_set(x):
        return 1 if x[x > 0] else 2

    for count in (0, 1, 2):
        check(is_set, np.arange(3) - 2 + count, raises=...)


def test_lengths_at_which_the_dtype_or_the_layout_changes():
    def make(slots, weights, columns):
        spread = np.ones((2, 3), order="F") + np.ones((2, 3))[:, :columns]
        spread.ravel()[0] = 0
        counted = np.append(slots, range(len(slots) // 2)), np.int64(2) * range(columns)
        return np.bincount(slots, weights, 2), np.polyval(weights, 2), counted, spread

    compiled = plait.jit(make, strict=True)
    for n, columns in ((3, 4), (2, 3), (0, 3), (1, 1), (4, 5)):
        check(make, np.zeros(n, int), np.ones(n), columns, compiled=compiled)


def test_a_reshape_is_read_only_at_the_sizes_where_it_is_a_view():
    def spoil(x):
        x.diagonal().ravel()[0] = 0

    compiled = plait.jit(spoil, strict=True)
    for n in (3, 2, 1):
        check(spoil, np.ones((n, n)), compiled=compiled, raises=...)
