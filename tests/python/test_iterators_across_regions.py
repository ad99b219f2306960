"""Functions and iterators in variables, where a run-time branch or loop ends."""

import numpy as np
import pytest
from oracle import check

import plait


def taken_until_it_ends(x):
    rest, total = iter(x), 0.0
    while True:
        value = next(rest, -1.0)
        if value < 0:
            break
        total += value
    return total


def used_after_an_early_return(x):
    squares, total = (v * v for v in x), 0.0
    for value in x:
        if value < 0:
            return total
        total += value
    return total + sum(squares)


def a_helper_of_one_branch(x):
    if x[1] > 0:

        def scaled(value, factor=x[0]):
            return factor * value

        total = sum(scaled(v) for v in x)
    else:
        total = 0.0
    return total


@pytest.mark.parametrize(
    "function", [taken_until_it_ends, used_after_an_early_return, a_helper_of_one_branch]
)
def test_agrees_with_python(function):
    compiled = plait.jit(function, strict=True)
    for values in ([1.0, 2, 3, 4], [1.0, -2, 3, 4], [1.0, 2, 3, -4]):
        check(function, np.array(values), compiled=compiled)


@pytest.mark.parametrize("use", [lambda step: step is None, lambda step: step(1.0)])
def test_one_that_is_read_after_its_branch_is_refused(use):
    def chosen(x):
        step = None
        if x[0] > 0:

            def step(value, size=x[1]):
                return value + size

        return use(step)

    with pytest.raises(plait.CompileError, match=r"(?s)made inside a run-time branch.*use\(step\)"):
        plait.jit(chosen, strict=True)(np.ones(2))
