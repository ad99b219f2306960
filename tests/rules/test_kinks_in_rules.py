"""The scaled Bessel functions have a kink at zero, which another one may cancel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import plait

X = np.array([0.0, -0.7, 2.0])


@pytest.mark.parametrize(
    ("function", "order"),
    [
        (lambda x: special.i0e(x) * np.exp(np.abs(x)), 0),
        (lambda x: special.i1e(x) * np.exp(np.abs(x)), 1),
        (lambda x: special.ive(2, x) * np.exp(np.abs(x)), 2),
    ],
)
def test_second_derivative_with_the_scale_taken_off(function, order):
    assert_allclose(plait.hessian(lambda x: function(x).sum())(X), np.diag(special.ivp(order, X, 2)), 1e-12)


def test_second_derivative_of_a_logarithm_and_of_a_ratio():
    assert_allclose(plait.hessian(lambda x: np.log(special.i0e(x)) + abs(x))(0.0), 0.5)
    assert_allclose(plait.hessian(lambda x: x * special.i1e(x) / special.i0e(x))(0.0), 1)


def test_the_order_has_no_derivative():
    with pytest.raises(plait.CompileError, match="ive"):
        plait.grad(lambda order: special.ive(order, 2.0))(1.5)
