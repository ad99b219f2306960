"""A slice of `make slopes`, and the points at which the rarer functions' rules must be right or raise."""

import exact_slopes
import library_slopes
import numpy as np
import oracle
import pytest
import scipy.linalg as sla
import scipy.special as sp
import slopes
from library_slopes import DEFECTIVE, SPINNING, A, B, V, W
from numpy.polynomial import chebyshev
from numpy.testing import assert_allclose
from slopes import normal

import plait


@pytest.mark.parametrize("name", ["eig, complex pair", "defective roots", "put", "chebdiv"])
def test_against_differences(name):
    library_slopes.check(name)


@pytest.mark.parametrize("name", ["gammainc", "ellipk"])
def test_against_mpmath(name):
    assert not exact_slopes.CASES[name].faults("float64")


def test_a_tail_that_ends_in_a_distant_cliff():
    slope = plait.grad(lambda b: sp.betainc(0.001, b, 1e-300))(30.0)
    assert_allclose(slope, 1.705490195e-5, rtol=1e-6)  # from mpmath


def test_the_ends_of_a_support():
    shapes, x = np.array([1.0, 2, 3, 2]), np.array([0, 0, 0, np.inf])
    by_shape, by_x = plait.grad(lambda a, x: sp.gammainc(a, x).sum(), wrt=(0, 1))(shapes, x)
    assert_allclose([by_shape, by_x], [[0, 0, 0, 0], [1, 0, 0, 0]])
    by_shape, by_x = plait.grad(lambda a, x: sp.betainc(a, 1.0, x).sum(), wrt=(0, 1))(
        shapes[:2], np.arange(2.0)
    )
    assert_allclose([by_shape, by_x], [[0, 0], [1, 2]])


@pytest.mark.parametrize(
    ("function", "point", "words"),
    [
        (
            lambda a: abs(np.linalg.eigvals(a)).max(),
            [np.eye(3), A @ DEFECTIVE @ np.linalg.inv(A), DEFECTIVE],
            "equal",
        ),
        (
            lambda a: abs(sla.sqrtm(a)).sum(),
            [np.diag([0.0, 1, 2]), np.diag([-1.0, 1, 2])],
            "zero or negative",
        ),
        (
            lambda p: abs(np.roots(p)).sum(),
            [np.poly([0.3, 0.3, 2]), np.poly([0.7, 0.7, 0.7])],
            "multiple root",
        ),
        (lambda c: chebyshev.chebmul(c, V).sum(), [np.zeros(3)], "highest coefficient"),
        (lambda x: np.unique(x).sum(), [np.ones(2)], "equal"),
        (lambda a: abs(sla.eig(a, B)[0]).sum(), [A], r"scipy\.linalg\.eig.* with `b`"),
        (lambda b: abs(sla.eig(A, b)[0]).sum(), [B], "no derivative rule"),
        (lambda x: np.polyfit(x, W, 1, full=True)[0].sum(), [W], "with `full`"),
        *slopes.slice_of(
            [
                (lambda a: sla.null_space(a)[0, 0], [normal(1, 3)], "null space"),
                (lambda a: sla.null_space(a).sum(), [np.array([[1.0, 2], [2, 4]])], "can raise it"),
                (lambda a: sla.schur(a, "complex")[1][1, 0].real, [SPINNING], "phase"),
                (lambda a: sla.schur(a)[1][0, 0], [np.array([[1.0, -2], [2, 1]])], "arbitrary"),
            ]
        ),
        (lambda a: sp.hyp1f1(a, 2, 0.5), [0.3], "no derivative rule by .* with these options"),
    ],
)
@pytest.mark.filterwarnings("ignore:Matrix is singular")
def test_what_has_no_derivative_raises(function, point, words):
    gradient = plait.grad(function)
    for x in point:
        with pytest.raises(plait.CompileError, match=words):
            gradient(x)


def test_one_program_serves_real_and_complex_spectra():
    slopes.check(lambda a: np.linalg.inv(np.linalg.eig(a)[1]), (SPINNING,), (A + A.T,))


def test_a_result_that_is_real_for_these_arguments():
    assert_allclose(plait.grad(lambda a: np.trace(sla.sqrtm(a)))(4 * np.eye(2)), np.eye(2) / 4, atol=1e-15)
    gradient = plait.grad(lambda x: np.emath.sqrt(x).sum())
    assert_allclose(gradient(np.array([1.0, 4])), [0.5, 0.25])
    with pytest.raises(TypeError, match="is complex"):
        gradient(np.array([1.0, -4]))


def test_calls_on_constants_stay_constants():
    def loss(x):
        return np.linalg.matrix_power(x, int(sp.binom(3, 2)))[0, 0] * len(np.unique([5, 7, 5]))

    assert_allclose(plait.grad(loss)(np.eye(2)), [[6, 0], [0, 0]])


def test_functions_that_give_views():
    def written(x):
        np.rollaxis(x, 2, 1)[0, 1] *= 2
        np.asarray_chkfinite(x)[1] *= 3
        return [np.rollaxis(x, axis, start) for axis in (0, -1) for start in (-3, -1, 0, 2, 3)]

    oracle.check(written, normal(2, 3, 4))
    slopes.check(written, (normal(2, 3, 4),))
    with pytest.raises(ValueError, match="infs or NaNs"):
        plait.jit(written, strict=True)(np.full((2, 3, 4), np.nan))


def test_sizes_that_change_between_calls():
    def series(c):
        return chebyshev.chebval(V, chebyshev.chebder(c)), np.delete(c, 1), sla.toeplitz(c)

    slopes.check(series, (normal(3),), (normal(5),), (normal(6),))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["sylvester", "hankel", "solveh_banded"])
def test_a_call_in_a_rule_that_rejects_made_up_arguments(name):
    """It is first compiled as a stub, which must be reached."""
    function, *args = library_slopes.CASES[name]
    assert plait.grad(lambda *args: slopes.squashed(function(*args)))(*args).any()
    library_slopes.check(name)


@pytest.mark.filterwarnings("ignore:the result does not depend")
def test_a_rule_whose_value_always_raises():
    def double(x):
        return 2 * x

    with plait.scoped_rules():

        @plait.derivative(of=double, mode="forward")
        def rule(x):
            return np.linalg.cholesky(np.outer(x, x[1:])).sum(1), lambda dx: 2 * dx

        with pytest.raises(np.linalg.LinAlgError):
            plait.grad(lambda x: double(x).sum())(V)
