"""The functions of `math` that are library calls."""

import math

import numpy as np
import pytest
from oracle import check

import plait

X = np.array([0.6, -1.3, 2.9])


def summed_as_found(x):
    return math.fsum([a**3 for a in x if a > 0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.gamma(x[0]) + math.gamma(x[1]) * math.gamma(float(x[2])),
        lambda x: math.fsum(x**3),
        lambda x: math.fsum([x[0] * x[1], 2, 1.5, x[2]]) ** 2,
        lambda x: math.fsum(a**3 for a in x),
        summed_as_found,
        lambda x: math.dist(x, (1, 2, x[0] ** 2)),
        lambda x: math.remainder(x[2] ** 2, x[0]) ** 2 + math.remainder(x[1], 1),
        lambda x: math.ldexp(x[0], 3) ** 2,
        lambda x: math.frexp(x[2])[0] ** 2 * math.frexp(x[2])[1],
        lambda x: math.modf(x[2])[0] ** 2 * math.modf(x[2])[1],
    ],
)
def test_values_and_derivatives(function):
    assert plait.value_and_grad(function)(X)[0] == pytest.approx(function(X), rel=1e-15)
    assert plait.check_grad(function, X, order=2)


@pytest.mark.parametrize("x", [X, np.array([1e100, 1.0, -1e100]), np.zeros(2)])
def test_a_sum_is_exact(x):
    def total(x):
        return math.fsum(a for a in x if a)

    assert plait.value_and_grad(total)(x)[0] == check(total, x)(x)


@pytest.mark.parametrize("function", [lambda x: math.gamma(x[0] * 0), lambda x: math.dist(x, (1.0,))])
def test_errors_are_pythons(function):
    with pytest.raises(ValueError):
        plait.grad(function)(X)
