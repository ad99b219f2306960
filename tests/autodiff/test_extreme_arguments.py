"""Derivatives at huge, tiny and infinite arguments."""

import exact_slopes
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from exact_slopes import forward, reverse
from numpy.testing import assert_allclose, assert_array_equal

import plait


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("tanh", "float32"),
        ("tan", "complex128"),
        ("arcsin", "float64"),
        ("arcsinh", "float32"),
        ("arcsinh", "complex128"),
        ("arctan", "float64"),
        ("arctanh", "complex64"),
        ("hypot", "float32"),
        ("power", "float64"),
        ("sinc", "float64"),
        ("erfcx", "float64"),
        ("betaln", "float32"),
        ("i0e", "float64"),
        ("logaddexp.reduce", "float64"),
    ],
)
def test_against_mpmath(name, dtype):
    assert not exact_slopes.CASES[name].faults(dtype)


def test_the_side_of_a_branch_cut_is_that_of_the_value():
    above, below = complex(2, 0.0), complex(2, -0.0)
    z = np.array([above, below, -above, -below])
    nearby = z + 1e-12j * np.copysign(1, z.imag)
    for function in (np.arcsin, np.arccos, np.arccosh):
        slope = plait.jit(forward(function, 0))
        assert_allclose(slope(z), slope(nearby), 1e-9)


@pytest.mark.parametrize(("dtype", "far"), [("float32", 70), ("float64", 600)])
def test_logarithm_of_a_tiny_quotient(dtype, far):
    def surprise(x):
        return -np.log(1 / (1 + np.exp(x)))

    for mode in (forward, reverse):
        assert_allclose(plait.jit(mode(surprise, 0))(np.array([far], dtype)), 1, 1e-5)


def test_an_operand_that_is_not_the_extreme_counts_for_nothing():
    def clipped(x):
        return np.minimum(np.exp(-1000 * x), 2) + np.sqrt(np.maximum(x, 0)) + np.fmax(np.log(x + 1), -5)

    for mode in (forward, reverse):
        assert_array_equal(plait.jit(mode(clipped, 0))(np.array([-1.0, -2.0])), 0)


def test_infinite_operands():
    def limits(x, y):
        return np.hypot(x, y), np.arctan2(y, x), np.logaddexp(x, y), x**-y

    point, ones = (np.array([np.inf]), np.array([2.0])), np.ones(1)
    assert_array_equal(np.ravel(plait.jvp(limits, point, (ones, 3 * ones))[1]), [1, 0, 1, 0])


def test_fourth_derivative_of_sinc_at_zero():
    fourth = plait.grad(plait.grad(plait.grad(plait.grad(np.sinc))))
    assert_allclose(fourth(0.0), np.pi**4 / 5)


def test_library_functions_that_scale_their_arguments():
    for size in (1e-200, 1e200):
        value, gradient = plait.value_and_grad(lambda x: scipy.linalg.norm(x))(np.array([3, 4]) * size)
        assert_allclose([value / size, *gradient], [5, 0.6, 0.8])
    a = np.array([[0.5, 1], [-2, 0.1]])
    tangent = plait.jvp(lambda a: scipy.linalg.expm(a), (a,), (1e100 * a,))[1]
    assert_allclose(tangent, 1e100 * a @ scipy.linalg.expm(a))


def test_an_infinite_slope_at_a_python_float():
    assert plait.grad(scipy.special.logit)(0.0) == np.inf
