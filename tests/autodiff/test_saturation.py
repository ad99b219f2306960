"""Forward mode after an overflow that does not reach the result."""

import itertools

import numpy as np
import pytest
from exact_slopes import forward, reverse
from numpy.testing import assert_allclose

import plait


def levelled(x):
    grown = np.exp(300 * x)
    pairs = np.exp(x[:, None] * np.array([300, -300], x.dtype))
    return (
        1 / (1 + grown)
        + np.exp(-grown)
        + (1 + grown) ** -(x + 1)
        + np.tanh(np.sinh(300 * x))
        + np.arctan(grown)
        + np.logaddexp(-grown, 0)
        + x / np.cosh(300 * x) ** 2
        + 1 / (1 + pairs.sum(1))
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_slopes_vanish_in_every_mode(dtype):
    seconds = [
        outer(inner(levelled, 0), 0) for inner, outer in itertools.product((forward, reverse), repeat=2)
    ]
    results = plait.jit(lambda x: [each(x) for each in (forward(levelled, 0), *seconds)])
    assert_allclose(results(np.array([5, 1e4], dtype)), 0)


def test_a_tangent_that_overflows_before_its_value():
    def logistic(x):
        grown = np.exp(300 * x)
        return 1 / (1 + grown), np.log(1 / (1 + grown)), np.log((1 + grown) ** -0.5), np.exp(-grown)

    slopes = plait.jvp(logistic, (708 / 300,), (1.0,))[1]
    assert_allclose(slopes, [-300 * np.exp(-708), -300, -150, 0], 1e-9)


def test_a_pole_in_the_data_is_harmless():
    def response(p):
        return 1 / (1 + (p[0] / np.array([0.0, 2.0])) ** p[1])

    assert_allclose(plait.jacobian(response)(np.array([2.0, 3.0])), [[0, 0], [-0.375, 0]])


def test_a_pole_that_the_argument_crosses_gives_no_zero():
    def each_has_slope_one(x):
        stored = np.empty(2)
        stored[:] = 1 / x
        logarithms = np.log(x + np.array([0.0, 1.0]))
        return 1 / (1 / x), np.exp(np.log(x)), np.sqrt(x) ** 2, 1 / stored[1], np.exp(logarithms.sum())

    slopes = np.array(plait.jvp(each_has_slope_one, (np.float64(0),), (1.0,))[1])
    assert np.all(np.isnan(slopes) | (slopes == 1)), slopes


def test_an_overflow_that_reaches_the_result_has_an_infinite_slope():
    assert plait.jvp(lambda x: 1 + np.exp(x), (1000.0,), (1.0,)) == (np.inf, np.inf)


def test_an_overflow_that_went_through_memory():
    def f(x):
        grown = np.empty(2)
        for i in range(2):
            grown[i] = np.exp(-x[i])
        return 1 / (1 + grown)

    assert_allclose(plait.jvp(f, (np.array([800.0, -800.0]),), (np.ones(2),))[1], 0)
