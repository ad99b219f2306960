import contextlib

import numpy as np
import pytest
import tiny
from natively import complexes, floats, ints
from numpy import linalg as la
from oracle import assert_same, check

import plait
from plait.capture.library import direct_calls


def solved(a, b):
    return la.inv(a), la.solve(a, b), la.det(a), la.slogdet(a)


def factored(a):
    return la.cholesky(a), la.cholesky(a, upper=True)


def one_by_one(function):
    def loop(stack):
        results = np.empty_like(stack)
        for k in range(len(stack)):
            results[k] = function(stack[k])
        return results

    return loop


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)


@contextlib.contextmanager
def without_lapack():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(la._linalg, "_umath_linalg", None)
        yield


def check_native(function, *args, rtol=1e-13, compiled=None):
    compiled = check(function, *args, rtol=rtol, compiled=compiled)
    with without_lapack():
        compiled(*args)
    return compiled


@pytest.mark.parametrize(("order", "dtype"), [(1, "i4"), (3, "f4"), (16, "c16")])
def test_stacks_agree_with_lapack(order, dtype):
    make = {"i": lambda *shape: ints(*shape) + 1, "f": floats, "c": complexes}[dtype[0]]
    a, b = make(20, 2, order, order).astype(dtype), make(2, order, 2).astype(dtype)
    rtol = 3e-7 if dtype == "f4" else 1e-12
    check_native(factored, definite(a), rtol=rtol)
    a[::2, :, 0, 0] *= order == 1  # the first pivot must come from another row
    check_native(solved, a, b, rtol=rtol)


def test_cholesky_reads_one_triangle():
    a = definite(floats(32, 3, 3))
    check_native(lambda a, b: (la.cholesky(a), la.cholesky(b, upper=True)), np.tril(a), np.triu(a))


def test_a_kalman_filter():
    def track(measurements, F, H):
        x, P, likelihood = np.zeros(len(F)), np.eye(len(F)), 0.0
        for z in measurements:
            x, P = F @ x, F @ P @ F.T + np.eye(len(F))
            S, residual = H @ P @ H.T + np.eye(len(H)), z - H @ x
            likelihood -= la.slogdet(S).logabsdet + residual @ la.solve(S, residual)
            gain = P @ H.T @ la.inv(S)
            x, P = x + gain @ residual, P - gain @ H @ P
        return x, likelihood

    check_native(track, floats(9, 5), 0.9 * np.eye(7), floats(5, 7), rtol=1e-11)


def test_lists_and_mixed_dtypes():
    def area(points, weights):
        total = np.float32(0)
        for x, y in points:
            total += la.det([[x, y], [1, x]]) + la.solve(np.array([[x, y], [-y, x]]), weights)[0]
            total += la.solve([[x, 1], [2, y]], [1, 0])[1]
        return total

    check_native(area, floats(5, 2, dtype=np.float32), ints(2, dtype=np.int8))


@pytest.mark.cpu
def test_a_single_call_and_a_large_matrix_are_left_to_numpy(monkeypatch):
    monkeypatch.setattr(direct_calls, "may_replace_python", lambda: False)
    for function, a in ((lambda a: la.inv(a), floats(31, 3, 3)), (one_by_one(la.inv), floats(2, 17, 17))):
        compiled = check(function, a)
        with without_lapack(), pytest.raises(AttributeError):
            compiled(a)


def test_doubtful_matrices_are_left_to_lapack():
    def outcomes(a, b, which):
        if which == 0:
            return la.det(a)[:, None, None]
        return la.solve(a, b) if which == 1 else la.cholesky(a)

    order = 3
    identity, thin = np.eye(order), floats(order, order - 1)
    a, b, compiled = np.tile(identity, (40, 1, 1)), floats(order, 1), plait.jit(outcomes, strict=True)
    doubtful = [
        np.arange(order**2.0).reshape(order, order),
        thin @ thin.T,
        *(identity * x for x in (0, 1e-300, 1e300)),
    ]
    doubtful += [np.where(np.eye(order, k=k), x, identity) for x in (np.nan, np.inf) for k in (0, -1)]
    for a[3] in doubtful:
        for which in np.arange(3):
            check(outcomes, a, b, which, compiled=compiled, raises=...)
    a[3], b[1] = identity, np.inf
    check(outcomes, a, b, np.int64(1), compiled=compiled)


def test_only_the_doubtful_matrices_of_a_stack_are_repeated():
    a, compiled = floats(5, 8, 2, 2), plait.jit(lambda a: la.slogdet(a), strict=True)
    expected = compiled(a)
    a[3, 4], expected.sign[3, 4], expected.logabsdet[3, 4] = 1, 0, -np.inf
    assert_same(compiled(a), expected)


def test_a_singular_matrix_with_no_tiny_pivot():
    """The rounding error of one small pivot makes the next, which should be zero, just as large."""
    rng, compiled = np.random.default_rng(0), plait.jit(one_by_one(la.inv), strict=True)
    for _ in range(200):
        left, right = rng.integers(-9, 9, (2, 5, 4)).astype(float)
        left[:, 3] /= 2**24
        check(one_by_one(la.inv), np.stack([left @ right.T] * 2), compiled=compiled, raises=...)


def test_badly_scaled_matrices_need_no_call():
    scales = np.logspace(-3, 3, 6)
    a = definite(floats(32, 6, 6)) * scales * scales[:, None]
    check_native(lambda a: (la.inv(a), la.cholesky(a)), a, rtol=1e-11)


@pytest.mark.parametrize("function", [la.inv, la.cholesky])
def test_the_same_bits_once_sizes_have_varied(function):
    loop = one_by_one(function)
    varied = plait.jit(loop, strict=True)
    for shape in ((3, 7, 7), (4, 6, 6), (5, 17, 17)):
        check(loop, definite(floats(*shape)), compiled=varied, rtol=1e-12)
    ties = np.sign(floats(9, 4, 4)) @ np.diag([1, 1 / 3, 1 / 7, 0.1]) + np.triu(floats(4, 4)) * [0, 1, 1, 1]
    for a in (definite(floats(6, 5, 5)), ties if function is la.inv else definite(ties)):
        assert_same(varied(a), plait.jit(loop, strict=True)(a))
    with without_lapack():
        varied(a)
    assert_same(tiny.jit(loop)(a), varied(a))


def in_a_list(a, n):
    return np.array([la.det(a[k]) for k in range(n)])


def with_a_first_iteration(a, n):
    total = np.float32(0)
    for k in range(n):
        total = total + la.det(a[k]) / (k + 1) ** 9
    return total


def selected(a, n):
    return la.det(a[:n][a[:n, 0, 0] < 0])


@pytest.mark.parametrize("function", [in_a_list, with_a_first_iteration, selected])
def test_the_same_bits_whether_or_not_a_loop_is_unrolled(function):
    a, varied = floats(9, 2, 2) * 1e9 - 1e10, plait.jit(function, strict=True)
    varied(a, 7), varied(a, 8)
    for n in (1, 9):
        assert_same(varied(a, n), plait.jit(function, strict=True)(a, n))


def test_a_long_unrolled_loop_is_not_all_native(monkeypatch):
    monkeypatch.setattr(direct_calls, "may_replace_python", lambda: False)

    def total(matrices):
        found = 0.0
        for k in range(2):
            for a in matrices:
                found += la.det(a + k)
        return found

    matrices = list(floats(17, 1, 1))
    compiled = check(total, matrices, rtol=1e-14)
    with without_lapack(), pytest.raises(AttributeError):
        compiled(matrices)


def test_an_order_that_changes_in_the_loop():
    def minors(a):
        found = np.zeros(len(a) + 1)
        for k in range(len(a) + 1):
            found[k] = la.det(a[:k, :k])
        return found

    check(minors, floats(19, 19), rtol=1e-12)


def test_other_shapes_and_dtypes():
    def solve(a, b):
        for _ in range(2):
            b = la.solve(a, b)
        return b

    compiled = plait.jit(solve, strict=True)
    for shapes in ((3, 2), (3,)), ((3, 3), (4,)), ((2, 2, 2), (3, 2, 1)), ((3,), (3,)):
        check(solve, *(floats(*shape) for shape in shapes), compiled=compiled, raises=ValueError)
    for shapes in ((0, 2, 2), (0, 2, 1)), ((0, 0), (0,)), ((2, 2), (2, 0)), ((2, 2), (3, 2, 1)):
        check(solve, *(floats(*shape) for shape in shapes), rtol=1e-13)
    check(solve, floats(2, 2, dtype=np.float16), floats(2), raises=TypeError)


def test_errors_can_be_caught():
    def factor(stack):
        results = np.zeros_like(stack)
        for k in range(len(stack)):
            try:
                results[k] = la.cholesky(stack[k])
            except la.LinAlgError:
                results[k] = -1
        return results

    a = definite(floats(4, 2, 2))
    compiled = check_native(factor, a)
    a[1], a[2] = -a[1], a[2] * 1e-300
    check(factor, a, compiled=compiled, rtol=1e-13)


def test_writes_before_an_error_are_kept():
    def invert(stack):
        for matrix in stack:
            matrix[:] = la.inv(matrix)

    check(invert, np.array([np.eye(2) * 2, np.ones((2, 2)), np.eye(2) * 4]), raises=la.LinAlgError)


def test_errstate():
    def strictly(function):
        def run(a):
            with np.errstate(all="raise"):
                return function(a)

        return run

    stack = np.tile(np.eye(2), (32, 1, 1))
    check_native(strictly(la.inv), stack)
    check(strictly(la.det), stack * 1e200, raises=FloatingPointError)
    check(strictly(la.inv), (stack * 1e-40).astype(np.float32), raises=FloatingPointError)


def test_vmap():
    a, b = floats(3, 5, 5), floats(5)
    compiled = plait.jit(plait.vmap(la.solve, (0, None)), strict=True)
    check_native(la.solve, a, b, compiled=compiled)


def test_derivatives_in_a_loop():
    def loss(stack, b):
        total = 0.0
        for a in stack:
            total += la.slogdet(a)[1] + b @ la.solve(a, b)
        return total

    a, b, gradient = floats(3, 5, 5), floats(5), plait.jit(plait.grad(loss), strict=True)
    inverse = la.inv(a)
    expected = inverse.mT - (b @ inverse)[:, :, None] * (inverse @ b)[:, None]
    np.testing.assert_allclose(gradient(a, b), expected, rtol=1e-10)
    with without_lapack():
        gradient(a, b)
