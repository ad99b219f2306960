"""The passes that keep data in the cache, or spare a copy of it, by counts on a tiny machine."""

import numpy as np
import pytest
import tiny
from looking import loops, scheduled, statements, whole_numbers
from oracle import check

import plait
from plait.loops.analysis import work
from plait.loops.ir import statements as s


def checked(function, *args, **options):
    return check(function, *args, compiled=tiny.jit(function), **options)


def changes(name, function, *args):
    explanation = tiny.explain(function, *args)
    before = explanation.stages[explanation.stages.index(name) - 1]
    return explanation.stage(name) != explanation.stage(before)


def two_stencils(x):
    slope = np.log(x[2:] * x[:-2]) ** 0.3 / np.exp(x[1:-1])
    return slope[2:] - 2 * slope[1:-1] + slope[:-2]


def two_sweeps(x):
    down, up = x * 2, x + 1
    for k in range(1, x.shape[1]):
        down[:, k] += down[:, k - 1] % 3
    for k in range(x.shape[1] - 2, -1, -1):
        up[:, k] = (up[:, k + 1] + down[:, k]) % 5
    return up - x


@pytest.mark.parametrize(("function", "shape"), [(two_stencils, (400, 8)), (two_sweeps, (400, 6))])
def test_an_array_between_two_stages_is_stored_only_a_band_at_a_time(function, shape):
    x = whole_numbers(*shape)
    made = [y for y in statements(checked(function, x, rtol=1e-12), x) if isinstance(y, s.Allocate)]
    assert made and max(work.likely_bytes(y.array) for y in made) < x.nbytes / 4


@pytest.mark.cpu
def test_every_row_of_a_product_takes_one_panel_before_the_next():
    def product(a, b):
        c = np.zeros((len(a), b.shape[1]))
        for i in range(len(a)):
            for k in range(len(b)):
                c[i] += a[i, k] * b[k]
        return c

    args = whole_numbers(12, 8), whole_numbers(8, 70)
    checked(product, *args)
    assert changes("panels", product, *args)


def from_a_copy(u, steps):
    for _ in range(steps):
        old = u.copy()
        u[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:]) % 7
        u[:, 0] = old[:, 1]


def until_it_settles(u, steps):
    taken = 0
    while u.sum() > 0 and taken < steps:
        u[1:-1, 1:-1] -= (u[2:, 1:-1] + u[:-2, 1:-1]) % 2
        taken += 1
    return taken


def leapfrog(u, steps):
    older, newer = u * 2, np.zeros_like(u)
    for _ in range(steps):
        newer[1:-1] = (u[2:] + u[:-2] - older[1:-1]) % 7
        older[:] = u
        u[:] = newer
    return older


@pytest.mark.parametrize("function", [from_a_copy, until_it_settles, leapfrog])
def test_a_copy_of_the_previous_state_becomes_a_move(function):
    u = whole_numbers(20, 12)
    compiled = checked(function, u, 50)
    in_steps = (y for x in statements(compiled, u, 50) if getattr(x, "location", None) for y in x.body)
    assert any(isinstance(x, s.Swap) for x in in_steps)
    for steps in (9, 0, 1, 33, 32):
        check(function, u, steps, compiled=compiled)


def test_only_the_edges_of_an_array_are_zeroed_before_its_interior_is_written():
    def interior(x):
        y = np.zeros_like(x)
        y[1:-1, 2:] = x[2:, :-2] * 2
        return y

    x = whole_numbers(20, 12)
    touched = (work.footprint(nest) for nest in scheduled(checked(interior, x), x).body)
    assert sum(count for each in touched for (_, is_write, _), count in each.items() if is_write) <= x.size


def forwards(L, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - L[i, :i] @ x[:i]) % 7
    return x


def backwards(L, b):
    for i in range(len(b) - 1, -1, -1):
        b[i] = (b[i] - L[i, i + 1 :] @ b[i + 1 :]) % 7


@pytest.mark.parametrize("function", [forwards, backwards])
@pytest.mark.parametrize("n", [30, 300])
def test_most_of_a_substitution_is_independent_sums(function, n):
    args = whole_numbers(n, n), whole_numbers(n)
    sums = [x for x in loops(checked(function, *args), *args) if x.location and x.is_independent]
    assert len(sums) == 1 and s.Reduce in sums[0].effects.kinds


def test_a_table_that_is_read_by_rows_and_by_columns_is_kept_both_ways():
    def best_splits(costs):
        n = len(costs)
        for i in range(n - 2, -1, -1):
            for j in range(i + 1, n):
                costs[i, j] += (costs[i, i:j] + costs[i + 1 : j + 1, j]).min()

    costs = whole_numbers(90, 90)
    check(best_splits, costs)
    assert "columns" in str(plait.explain(best_splits, costs))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, bool])
@pytest.mark.parametrize("function", [lambda a: a.T.copy(), lambda a: a[:, :203] + a[:203].T[:250]])
def test_a_transposed_array_is_read_in_squares(function, dtype):
    a = whole_numbers(250, 267).astype(dtype)
    check(function, a)
    assert max(len(x.body) for x in loops(function, a) if x.lanes > 1) == max(
        x.lanes for x in loops(function, a) if len(x.body) > 1
    )


@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int8, bool])
def test_short_rows_move_in_whole_vectors(width, dtype):
    def rotated(points):
        return np.stack([points[:, (k + 1) % width] for k in range(width)], 1), np.repeat(points[:, 0], width)

    check(rotated, np.arange(1001 * width).reshape(-1, width).astype(np.int8).astype(dtype))
    llvm = plait.explain(rotated, np.ones((1024, width), dtype)).stage("llvm")
    assert "masked.store" not in llvm and "scatter" not in llvm


def test_steps_on_stacked_coordinates_stay_in_registers():
    def orbit(points, steps):
        for _ in range(steps):
            x, y = points.T
            points = points + np.stack([y, -x], 1) * 0.5
        return points

    points = whole_numbers(200, 2)
    assert any(len(x.carries) == 2 for x in loops(checked(orbit, points, 20), points, 20))


def test_a_copy_does_not_take_an_array_that_the_next_step_needs():
    def mirrored(x, steps):
        state, kept = x * 2, x * 0
        for _ in range(steps):
            state[:] = (state - state[::-1] * 3) % 7
            kept = state.copy()
        return kept

    check(mirrored, whole_numbers(100), 12)


def test_a_sum_is_not_taken_ahead_of_a_write_in_its_own_step():
    def weighted_first(K, x):
        for i in range(len(x)):
            K[i, 0] *= 3
            x[i] = (x[i] + K[i, :i] @ x[:i]) % 7

    check(weighted_first, whole_numbers(100, 100), whole_numbers(100))


def test_names_that_are_chosen_by_the_step_may_be_one_array():
    def shifted(x, y, steps):
        for t in range(steps):
            source, target = y if t == 1 else x, y if t == 0 else x
            target[1:] = source[:-1] + 1

    check(shifted, whole_numbers(50), whole_numbers(50), 5)


def test_counts_go_to_a_strided_array_that_is_chosen_at_run_time():
    def tally(first, second, takes_first, labels):
        np.add.at(first if takes_first[0] else second, labels, 1)

    table, labels = np.zeros((10, 5000), int), np.arange(400_000) % 10
    plait.jit(tally, strict=True)(table[:, 0], table[:, 1], np.array([True]), labels)
    assert table[:, 0].tolist() == [40_000] * 10 and not table[:, 1:].any()
