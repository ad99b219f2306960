"""The passes that change the user's loops: when each applies, when it must not, and that results hold."""

import numpy as np
import pytest
import tiny
from looking import count, is_changed_by, loops, passes_over_first_argument, threaded, whole_numbers
from oracle import check

import plait
from plait.loops.ir import statements as s

RNG = np.random.default_rng(0)


def row_norms(A, out):
    for i in range(len(A)):
        for j in range(A.shape[1]):
            out[i] += A[i, j] ** 2


def running_rows(A, out):
    for i in range(1, len(A)):
        for j in range(A.shape[1]):
            out[i] += A[i, j] + out[i - 1] % 3


@pytest.mark.parametrize(("function", "expected"), [(row_norms, 1), (running_rows, 0)])
def test_only_independent_iterations_are_threaded(function, expected):
    args = whole_numbers(400, 300), np.zeros(400)
    assert threaded(function, *args) == expected
    check(function, *args)


def test_a_threaded_loop_minds_arguments_that_overlap():
    A = whole_numbers(400, 300)
    compiled = check(row_norms, A, np.zeros(400))
    expected = A.copy()
    row_norms(expected[:, :2], expected[::-1, 0])
    compiled(A[:, :2], A[::-1, 0])
    np.testing.assert_array_equal(A, expected)


def looked_up(A, places):
    out = np.zeros(len(places))
    for i in range(len(places)):
        out[i] = np.sum(A[places[i]] ** 2)
    return out


def test_the_first_iteration_to_fail_gives_the_error():
    A, places = whole_numbers(50, 200), RNG.integers(0, 50, 4000)
    assert threaded(looked_up, A, places)
    compiled = check(looked_up, A, places)
    places[[1990, 2001, 3999]] = 51, 52, 53
    with pytest.raises(IndexError, match="51"):
        compiled(A, places)


def test_a_loop_that_may_fail_writes_an_argument_in_order():
    def look_up(A, places, out):
        for i in range(len(places)):
            out[i] = np.sum(A[places[i]] ** 2)

    places = RNG.integers(0, 50, 4000)
    places[100] = 50
    check(look_up, whole_numbers(50, 200), places, np.zeros(4000), raises=IndexError)


def test_a_failed_allocation_in_a_threaded_loop_raises():
    def medians(lengths):
        out = np.zeros(len(lengths))
        for i in range(len(lengths)):
            out[i] = np.cumsum(np.arange(abs(lengths[i]) + 1.0))[-1]
        return out

    lengths = np.full(2000, 300)
    assert threaded(medians, lengths)
    compiled = check(medians, lengths)
    lengths[1500] = 2**55
    with pytest.raises(MemoryError):
        compiled(lengths)


def test_iterations_that_walk_down_columns_run_side_by_side():
    def multiply(L, B):
        for i in range(B.shape[0]):
            for j in range(B.shape[1]):
                B[i, j] += np.dot(L[i + 1 :, i], B[i + 1 :, j])

    args = whole_numbers(20, 20), whole_numbers(20, 40)
    assert [x.lanes > 1 for x in loops(multiply, *args)[-3:]] == [False, True, False]
    check(multiply, *args)


@pytest.mark.cpu
def test_an_array_that_is_read_by_columns_many_times_is_transposed():
    def update(C, A):
        for i in range(len(A)):
            for k in range(A.shape[1]):
                C[i, : i + 1] += A[i, k] * A[: i + 1, k]

    args = np.zeros((60, 60)), RNG.random((60, 50))
    assert [x.shape[1] for x in plait.explain(update, *args).temporaries] == [50]
    check(update, *args)


@pytest.mark.cpu
def test_a_matrix_of_long_dot_products_is_not_transposed():
    def follow(table, state, mixing):
        for _ in range(40):
            state = table[(state @ table.T).argmax(axis=-1)] + (mixing[:, 0] * mixing[:, 1])
        return state

    table = RNG.integers(-3, 4, (2000, 768)).astype("f")
    args = table, table[:1].copy(), np.ones((768, 40), "f")
    assert plait.explain(follow, *args).temporary_bytes < table.nbytes / 4
    check(follow, *args)


def test_products_by_rows_and_by_columns_share_one_pass():
    def normal(A, x):
        return A.T @ (A @ x)

    args = whole_numbers(900, 700), whole_numbers(700)
    assert passes_over_first_argument(normal, *args) == 1
    assert passes_over_first_argument(normal, args[0][:30], args[1]) == 2
    check(normal, whole_numbers(901, 650), whole_numbers(650), compiled=check(normal, *args))


def logistic(x, steps):
    for _ in range(steps):
        x = 3.5 * x * (1 - x)
    return x


def smoothed(x, steps):
    for _ in range(steps):
        x = (x + x[::-1] ** 2) / 2
    return x


@pytest.mark.parametrize(("function", "is_tiled"), [(logistic, True), (smoothed, False)])
@pytest.mark.cpu
def test_a_time_loop_is_tiled_only_if_elements_never_mix(function, is_tiled):
    x = RNG.random(50_001)
    assert is_changed_by("reuse", function, x, 20) == is_tiled
    check(function, x[:7], 0, compiled=check(function, x, 20))


def rolled(u, steps):
    for _ in range(steps):
        u = (np.roll(u, 2, 0) + 3 * np.roll(u, -1, 0) + np.roll(u, 1, 1)) % 7
    return u


def modulo(u, steps):
    n, m = u.shape
    for _ in range(steps):
        new = np.empty_like(u)
        for i in range(n):
            for j in range(m):
                new[i, j] = (u[(i + 1) % n, j] + 2 * u[i - 1, j] + u[i, j - 1]) % 7
        u = new
    return u


def with_ghost_rows(u, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        new[1:-1] = (u[2:] + 2 * u[:-2]) % 7
        new[0], new[-1] = new[-2], new[1]
        u, new = new, u
    return u


def padded(mode):
    def relax(u, steps):
        for _ in range(steps):
            wide = np.pad(u, 1, mode)
            u = (wide[2:, 1:-1] + 2 * wide[:-2, 1:-1] + wide[1:-1, 2:]) % 7
        return u

    return relax


@pytest.mark.parametrize(
    "function", [rolled, modulo, with_ghost_rows, *map(padded, ["wrap", "edge", "reflect"])]
)
@pytest.mark.cpu
def test_stencils_that_wrap_or_clamp_at_their_edges_are_tiled_in_time(function):
    u = whole_numbers(211, 600)
    assert is_changed_by("reuse", function, u, 9)
    compiled = tiny.jit(function)
    for rows in (41, 53, 38, 5, 3):
        check(function, whole_numbers(rows, 40), 9, compiled=compiled)


def test_a_short_branch_on_scalars_becomes_a_select():
    def checksum(message):
        total = 1
        for byte in message:
            total = (total >> 1) ^ 0xA001 if total & 1 else total ^ int(byte)
        return total

    message = RNG.integers(0, 256, 100, np.uint8)
    assert not count(s.If, checksum, message)
    check(checksum, message)


def in_place(w, B):
    y = np.ones(B.shape[1], B.dtype)
    for k in range(len(w)):
        y[1:] -= 2 * w[k] * B[k, 1:]
    return y


def horner(w, B):
    y = np.zeros(B.shape[1], B.dtype)
    for k in range(len(w)):
        y = y * B[0] + w[k]
    return y


def reading_its_own_element(w, B):
    y = B[0].copy()
    for k in range(len(w)):
        y += y[0] * w[k] * B[k]
    return y


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
@pytest.mark.parametrize(
    ("function", "stays"), [(in_place, True), (horner, True), (reading_its_own_element, False)]
)
def test_an_accumulator_stays_in_registers_and_keeps_its_rounding(function, stays, dtype):
    def arguments(steps, width):
        return [
            (RNG.random(shape) * (9 if dtype is np.int8 else 0.5)).astype(dtype)
            for shape in (steps, (steps + 1, width))
        ]

    assert (
        any(x.carries and s.Store not in x.effects.kinds for x in loops(function, *arguments(150, 77)))
        == stays
    )
    compiled = check(function, *arguments(150, 77))
    for steps, width in [(64, 3), (0, 5), (65, 130)]:
        check(function, *arguments(steps, width), compiled=compiled)


def upper_products(X, Y):
    out, largest = np.zeros((X.shape[1], Y.shape[1])), 0.0
    for i in range(X.shape[1]):
        out[i, i:] = X[:, i] @ Y[:, i:]
        largest = max(largest, out[i, -1])
    return out, largest


def projections(X, Y):
    out = np.zeros((len(X), len(Y)))
    for i in range(len(X) - 1, -1, -1):
        out[i] = Y @ X[i]
    return out


@pytest.mark.parametrize("function", [upper_products, projections])
def test_a_product_with_each_row_in_turn_is_one_matmul_for_many(function):
    args = whole_numbers(110, 110), whole_numbers(110, 110)
    assert count(s.Matmul, function, *args) == 1
    compiled = check(function, *args)
    check(function, whole_numbers(200, 200), whole_numbers(200, 200), compiled=compiled)
    check(function, whole_numbers(200, 200), whole_numbers(30, 31), compiled=compiled, raises=ValueError)


def test_a_product_with_a_matrix_that_changes_stays_in_its_loop():
    def solve(X):
        for i in range(len(X)):
            X[i] = (X[i] @ X) % 5

    assert not is_changed_by("products", solve, whole_numbers(64, 64))
    check(solve, whole_numbers(64, 64))


def test_a_branch_on_an_index_spares_its_check():
    def differences(x):
        for i in range(len(x)):
            if i > 0 and i != len(x) - 1:
                x[i] += x[i - 1] - x[i + 1]

    assert not count(s.Check, differences, whole_numbers(50))
    check(differences, whole_numbers(1), compiled=check(differences, whole_numbers(50)))


@pytest.mark.parametrize(("fastmath", "matmuls"), [(False, 1), (True, 0)])
def test_only_fastmath_reorders_a_chain(fastmath, matmuls):
    def chain(a, A, B, x):
        return a * A @ B @ x

    args = 2.0, whole_numbers(40, 50), whole_numbers(50, 60), whole_numbers(60)
    compiled = check(chain, *args, compiled=plait.jit(chain, strict=True, fastmath=fastmath))
    assert count(s.Matmul, compiled, *args) == matmuls


def test_a_time_loop_may_change_the_shape_of_its_array():
    def shrink(x, steps):
        for _ in range(steps):
            x = x[1:] * 2
        return x

    check(shrink, whole_numbers(40, 5000), 10)


def test_merged_passes_keep_the_accuracy_of_a_sum():
    def sums(A):
        return A.T.copy().sum(axis=1), A.sum(axis=1)

    A = np.full((1_000_000, 8), 0.1, np.float32)
    assert passes_over_first_argument(sums, A) == 1
    check(sums, A, rtol=5e-7)


def test_fastmath_scales_float16_where_the_user_does():
    def scores(q, k):
        return (q * 0.125) @ k.T

    q = np.full((8, 64), 40, np.float16)
    check(scores, q, q, compiled=plait.jit(scores, strict=True, fastmath=True))
