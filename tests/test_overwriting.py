"""`overwrite_*=True`: the argument holds what the library leaves in it, and results may lie there."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg as sl
import scipy.signal
from oracle import check

import plait

RNG = np.random.default_rng(0)
A = RNG.random((4, 4))
A = A @ A.T + np.eye(4)
L, B, V = np.linalg.cholesky(A), RNG.random((4, 3)), RNG.random(4)
SIDES = {
    "vector": V,
    "strided": np.repeat(V, 2)[::2],
    "C": B,
    "F": np.asfortranarray(B),
    "column": B[:, :1].copy(),
    "float32": V.astype("f4"),
    "int": np.arange(4),
}


@pytest.mark.parametrize("side", SIDES)
def test_whether_it_writes_depends_on_the_layout_and_the_dtype(side):
    def solve(factor, b):
        return sl.solve_triangular(factor, b, lower=True, overwrite_b=True)

    check(solve, L, SIDES[side], rtol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("function", [sl.lu_factor, sl.cholesky, sl.inv, sl.qr, sl.eigvalsh, sl.det])
def test_a_matrix_holds_what_the_library_left(function, order):
    check(lambda a: function(a, overwrite_a=True), A.copy(order), rtol=1e-10)


def discarded(factor, b):
    b = b.copy()
    sl.cho_solve((factor, True), b, True)
    return b


def grown(factor, b):
    factor = factor.copy()
    for k in range(1, len(b)):
        factor[k, :k] = b[:k]
        sl.solve_triangular(factor[:k, :k], factor[k, :k], lower=True, overwrite_b=True)
    return factor


def written_through_the_result(factor, b):
    b = b * 2
    x = sl.solve_triangular(factor, b, lower=True, overwrite_b=True)
    x[0] = 7
    return b


def workspace_used_again(factor, b):
    b = b * 2
    x = sl.solve_triangular(factor, b, lower=True, overwrite_b=True)
    b[1:] = 3
    return x * 1


def raising(factor, b):
    a = (factor @ factor.T).copy("F")
    a[3, 3] = -1
    try:
        sl.cholesky(a, overwrite_a=True)
    except np.linalg.LinAlgError:
        return a
    return b


def strided_transform(factor, b):
    z = factor + 1j
    return scipy.fft.fft(z[::-1, ::2], overwrite_x=True), z


def partitioned(factor, b):
    return np.median(b, overwrite_input=True), np.percentile(factor, 30, overwrite_input=True)


def detrended(factor, b):
    return scipy.signal.detrend(b + 1, overwrite_data=True), b


def chosen_at_run_time(factor, b):
    return sl.solve_triangular(factor, b, lower=True, overwrite_b=bool(b[0] > 0))


@pytest.mark.parametrize(
    "function",
    [
        *(discarded, grown, written_through_the_result, workspace_used_again, raising),
        *(strided_transform, partitioned, detrended, chosen_at_run_time),
    ],
)
def test_programs_that_see_the_write(function):
    check(function, L, V, rtol=1e-10, atol=1e-14)


def temporaries(b, overwrite):
    for _ in range(len(b)):
        b = sl.solve_triangular(L, b * b, lower=True, overwrite_b=overwrite)
        b[0] += 1
    return scipy.fft.fft(b + 0j, overwrite_x=overwrite).real.sum()


def test_an_argument_that_is_not_read_again_costs_nothing():
    for function in (temporaries, plait.grad(temporaries)):
        calls = [plait.explain(function, V, x).library_calls for x in (True, False)]
        assert calls[0] == calls[1]
    np.testing.assert_array_equal(plait.grad(temporaries)(V, True), plait.grad(temporaries)(V, False))


def test_the_differentiated_argument_may_be_overwritten():
    def total(b):
        return sl.solve_triangular(L, b, lower=True, overwrite_b=True).sum()

    np.testing.assert_allclose(plait.grad(total)(V.copy()), np.linalg.inv(L).sum(0))


def test_what_is_left_has_no_derivative():
    with pytest.raises(plait.CompileError, match="overwrite_b"):
        plait.grad(lambda b: discarded(L, b).sum())(V)


def test_a_read_only_argument_is_refused():
    b = V.copy()
    compiled = plait.jit(lambda b: sl.solve_triangular(L, b, overwrite_b=True), strict=True)
    compiled(b)
    b.flags.writeable = False
    with pytest.raises(plait.CompileError, match="read-only"):
        compiled(b)
