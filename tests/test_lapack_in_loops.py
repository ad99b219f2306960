"""SciPy's spellings of small linear algebra, which are native, and direct calls of LAPACK."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy import linalg as la
from oracle import assert_same, check, interpreted
from python_calls import calls_made
from scipy import linalg as sl

import plait
from plait.capture.library import lapack_functions

with_one_lapack = pytest.mark.skipif(
    not lapack_functions._rounds_as_numpy(), reason="NumPy's LAPACK rounds differently from SciPy's"
)


def numbers(*shape, dtype="f8"):
    real, imaginary = np.random.default_rng(len(shape)).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype[0] == "c" else real).astype(dtype)


def definite(order, dtype="f8"):
    a = numbers(2, order, order, dtype=dtype)
    return a @ a.conj().mT + np.eye(order, dtype=dtype)


def looped(function):
    def loop(matrices, b):
        for a in matrices:
            found = function(a, b)
        return found

    return loop


def check_without_python(function, *args, rtol=0.0, compiled=None):
    compiled = check(function, *args, rtol=rtol, compiled=compiled)
    assert not calls_made(compiled, *args)
    return compiled


def solves(a, b):
    return sl.inv(a), sl.det(a), sl.solve(a, b), sl.solve(np.tril(a), b, lower=True, assume_a="pos")


def triangles(a, b):
    return (
        sl.cholesky(a),
        sl.cho_factor(a, lower=True),
        sl.cho_solve((a, True), b),
        sl.solve_triangular(a, b),
        sl.solve_triangular(a, b, "C", unit_diagonal=True),
    )


def eliminations(a, b):
    return sl.lu_factor(a[1:]), sl.lu_solve(sl.lu_factor(a[::-1]), b, 1), sl.solve_banded((1, 1), a[:3], b)


def decompositions(a, b):
    return la.svd(a), la.svdvals(a), la.qr(a), la.qr(a, "complete"), la.lstsq(a, b)


def squares(a, b):
    return la.eigh(a), la.eigvalsh(a, "U"), la.solve(a, b), la.inv(a), la.cholesky(a, upper=True)


@pytest.mark.parametrize(("order", "dtype", "sides"), [(2, "f8", ()), (6, "c16", (2,))])
@pytest.mark.parametrize("function", [solves, triangles])
def test_scipys_spellings_are_native(function, order, dtype, sides):
    check_without_python(looped(function), definite(order, dtype), numbers(order, *sides), rtol=1e-12)


@pytest.mark.parametrize(("function", "order", "dtype"), [(triangles, 17, "c8"), (eliminations, 4, "f8")])
def test_scipys_routines_give_its_bits(function, order, dtype):
    arguments = definite(order, dtype), numbers(order, dtype=dtype)
    check_without_python(looped(function), *arguments)
    check(looped(function), *arguments, compiled=interpreted(looped(function)))


@with_one_lapack
@pytest.mark.parametrize(
    ("function", "matrices"),
    [
        (decompositions, numbers(2, 5, 3, dtype="f4")),
        (decompositions, numbers(2, 3, 4, dtype="c16")),
        (squares, definite(17, "c16")),
        (lambda a, b: (la.det(a), la.slogdet(a), la.pinv(a[2:]), la.eigh(a[::-1].T)), numbers(2, 17, 17)),
    ],
)
def test_numpys_routines_give_its_bits(function, matrices):
    check_without_python(looped(function), matrices, numbers(matrices.shape[1], dtype="f4"))


@with_one_lapack
def test_sizes_that_vary():
    loop, compiled = looped(lambda a, b: (la.lstsq(a, b), la.qr(a, "r"))), None
    for rows, columns in [(9, 8), (10, 12), (14, 9)]:
        compiled = check_without_python(loop, numbers(2, rows, columns), numbers(rows, 2), compiled=compiled)
    check(loop, np.ones((2, 14, 9)), numbers(14, 2), compiled=compiled)  # no residuals at a lower rank
    check(loop, numbers(2, 80, 70), numbers(80, 2), compiled=compiled)
    check(loop, numbers(2, 14, 9), numbers(13, 2), compiled=compiled, raises=la.LinAlgError)


def test_only_the_first_copies_in_an_unrolled_loop_are_direct():
    loop, arguments = looped(lambda a, bs: [sl.lu_factor(a + b) for b in bs]), (definite(2), [*numbers(6, 2)])
    assert len(calls_made(check(loop, *arguments), *arguments)) == 2 * 2


def test_layouts():
    def loop(matrices):
        for a in matrices:
            found = [x.flags.f_contiguous for x in (sl.inv(a), sl.cholesky(a), la.eigh(a.T)[1])]
        return found

    check(loop, definite(3))


def test_a_factor_from_before_the_loop():
    def march(a, x, lower):
        factor = sl.cho_factor(a, lower)
        for _ in range(50):
            x = sl.cho_solve(factor, x) + 1
        return x

    for order, lower in [(3, True), (3, False), (17, True)]:
        arguments = definite(order)[0], numbers(order), lower
        assert calls_made(check(march, *arguments, rtol=1e-13), *arguments) == ["scipy.linalg.cho_factor"]


def outcome(function, *args):
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            result = function(*args)
        except ValueError as error:
            result = type(error), str(error).split(" (at ")[0].strip()
    return result, [(x.category, str(x.message)) for x in said if x.category is sl.LinAlgWarning]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: sl.solve(a, b),
        lambda a, b: sl.solve(a, b, assume_a="pos"),
        lambda a, b: sl.inv(a),
        lambda a, b: sl.cholesky(a),
        lambda a, b: sl.cholesky(a, check_finite=False),
        lambda a, b: sl.solve_triangular(a, b),
        lambda a, b: sl.lu_factor(a),
        lambda a, b: la.svd(a.clip(-9, 9)),
    ],
)
def test_errors_and_warnings_are_the_librarys(function):
    loop = looped(function)
    compiled = plait.jit(loop, strict=True)
    for a in ([1, 1, 1, 1], [1, 0, 0, 0], [1, 0, 0, 1e-20], [2, 1, np.nan, 2], [2, np.inf, 1, 2]):
        for b in ([1.0, 2.0], [np.inf, 0.0]):
            arguments = np.tile(np.reshape(a, (2, 2)), (2, 1, 1)).astype(float), np.array(b)
            assert_same(outcome(compiled, *arguments), outcome(loop, *arguments), rtol=1e-14)


@pytest.mark.parametrize("function", [sl.inv, lambda a: sl.lu_factor(a)[0], sl.cholesky])
def test_errors_can_be_caught(function):
    def loop(matrices):
        results = np.zeros(len(matrices))
        for k in range(len(matrices)):
            try:
                results[k] = function(matrices[k])[1, 1]
            except la.LinAlgError:
                results[k] = -1
            except (ValueError, sl.LinAlgWarning):
                results[k] = -2
        return results

    matrices = np.array([np.eye(2), np.ones((2, 2)), np.diag([1, np.nan]), np.diag([1, 1e-20])])
    with warnings.catch_warnings(action="error", category=sl.LinAlgWarning):
        assert_same(plait.jit(loop, strict=True)(matrices), loop(matrices), rtol=1e-15)


def test_other_options_stay_library_calls():
    def others(a, b):
        return sl.solve(a, b, assume_a="sym"), sl.solve(a, b, transposed=True), sl.inv(a.astype("f4"))

    arguments = definite(3), numbers(3)
    assert len(calls_made(check(looped(others), *arguments), *arguments)) == 6


def test_transformations():
    def energy(a):
        factor = sl.cho_factor(a)
        return sl.cho_solve(factor, a[0] ** 2).sum() + la.eigh(a)[1][0, 0] ** 2 + sl.det(a)

    def total(matrices):
        result = 0.0
        for a in matrices:
            result += energy(a)
        return result

    matrices = definite(3)
    slopes = np.array([plait.grad(energy)(a) for a in matrices])
    assert_same(plait.grad(total)(matrices), slopes, rtol=1e-10)
    assert_same(plait.vmap(energy)(matrices), np.array([energy(a) for a in matrices]), rtol=1e-12)


def test_plait_does_not_import_scipy_for_this():
    script = """
import sys, numpy as np, plait
plait.vmap(np.linalg.eigvalsh)(np.ones((2, 3, 3)))
assert "scipy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
