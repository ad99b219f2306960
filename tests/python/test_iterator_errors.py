"""What Python's iterators make of `StopIteration`, and of a dict that changes after they are made."""

import itertools
import operator

import numpy as np
import pytest
from oracle import check

import plait

pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
X = np.arange(50.0)


def until_three(value):
    if value > 2:
        raise StopIteration
    return True


def generator(x):
    for value in x:
        yield until_three(value)


def from_a_shorter_one(x):
    rest = iter(x[:3])
    return map(lambda _: next(rest), x)


def reraising(x):
    for value in x:
        try:
            yield until_three(value)
        except StopIteration:
            raise


@pytest.mark.parametrize(
    "items",
    [
        lambda x: map(until_three, x),
        lambda x: filter(until_three, x),
        lambda x: itertools.takewhile(until_three, x),
        lambda x: itertools.filterfalse(until_three, x),
        lambda x: itertools.accumulate(x, lambda total, value: total + until_three(value)),
        from_a_shorter_one,
    ],
)
def test_it_ends_an_iterator(items):
    def total(x):
        return sum(items(x)) + 0.5

    assert plait.jit(total)(X) == total(X)


@pytest.mark.parametrize("items", [generator, lambda x: (until_three(v) for v in x)])
def test_it_is_an_error_in_a_generator(items):
    def total(x):
        return sum(items(x))

    check(total, X[:3])
    with pytest.raises(RuntimeError, match="generator raised StopIteration"):
        plait.jit(total)(X)


def test_it_is_loud_when_raised_again():
    with pytest.raises((RuntimeError, plait.CompileError), match="StopIteration"):
        plait.jit(lambda x: sum(reraising(x)))(X)


def caught_in_the_generator(x):
    def pairs(values):
        rest = iter(values)
        while True:
            try:
                product = next(rest) * next(rest)
            except StopIteration:
                return
            yield product

    return sum(pairs(x))


def raised_by_the_loop_over_a_generator(x):
    total = 0.0
    for value in (2 * v for v in x):
        total += until_three(value)
    return total


def raised_in_a_comprehension(x):
    return [until_three(v) for v in x]


def test_elsewhere_it_is_an_exception_like_any_other():
    check(caught_in_the_generator, X[:7])
    check(raised_by_the_loop_over_a_generator, X, raises=StopIteration)
    check(raised_in_a_comprehension, X, raises=StopIteration)


@pytest.mark.parametrize("is_keyed_by_data", [False, True])
@pytest.mark.parametrize(
    "over",
    [
        lambda table: (value for value in table.values()),
        lambda table: filter(None, table),
        lambda table: itertools.filterfalse(None, table.values()),
        lambda table: itertools.pairwise(table.values()),
    ],
)
def test_a_dict_that_grows_before_the_first_item(over, is_keyed_by_data):
    def count(x):
        table = {int(x[1]) if is_keyed_by_data else 1: x[0], 2: x[1]}
        items = over(table)
        table[3] = x[2]
        return sum(1 for _ in items)

    with pytest.raises(RuntimeError, match="changed size"):
        plait.jit(count)(X)


@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        (operator.eq, np.float64(2), "a"),
        (operator.ne, "a", np.float32(2)),
        (operator.eq, 2.0, "a"),
        (operator.mul, np.int32(2), [1.5]),
        (operator.mul, np.float64(2), range(2)),
    ],
)
def test_a_number_beside_something_else(function, a, b):
    check(lambda a, b: function(a, b), a, b)


@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        (operator.matmul, 1.5, np.float64(2)),
        (operator.matmul, np.int32(2), [1]),
        (operator.mul, np.True_, [1]),
    ],
)
def test_operators_that_scalars_lack(function, a, b):
    check(lambda a, b: function(a, b), a, b, raises=TypeError)
