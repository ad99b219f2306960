"""Each choice of the schedule, by counts, on a machine for which these arrays are large."""

import math

import numpy as np
import pytest
import tiny
from looking import count, loops, passes_over_first_argument, statements, whole_numbers
from oracle import check

import plait
from plait.loops.ir import statements as s


def checked(function, *args, **options):
    return check(function, *args, compiled=tiny.jit(function), **options)


def branching(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        if x[i] > 2:
            y[i] = math.sqrt(x[i]) / 3
        elif x[i] == 1:
            continue
        else:
            y[i] = -x[i]
    return y


def halving(x):
    steps = np.zeros(len(x), int)
    for i in range(len(x)):
        v = x[i] ** 5
        while v > 1:
            v /= 2
            steps[i] += 1
    return steps


def leaving_early(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        v = x[i]
        for _ in range(50):
            v = v * 1.5 + 1
            if v > 100:
                break
        y[i] = v
    return y


def comprehended(x):
    return np.array([math.sqrt(v) if v > 2 else v / 3 for v in x])


@pytest.mark.parametrize("function", [branching, halving, leaving_early, comprehended])
def test_a_scalar_loop_runs_in_lanes_and_on_threads(function):
    x = whole_numbers(101)
    found = [x for x in loops(checked(function, x), x) if x.location]
    assert any(x.lanes > 1 for x in found) and any(x.is_threaded for x in found)


def test_a_running_total_keeps_its_order_while_its_terms_are_vectorised():
    def total_of_roots(x):
        total = 0.0
        for v in x:
            total += np.sqrt(v) / (1 + v) / 3
        return total

    x = np.random.default_rng(0).random(300)
    assert any(x.lanes > 1 for x in loops(checked(total_of_roots, x), x))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (a.sum(), (a * a).sum(), a.min(), a.max()),
        lambda a: (a.max(0), a.max(1)),
        lambda a: (a @ a[0], a[1] @ a),
        lambda a: (a + 1, a.sum(1)),
    ],
)
def test_reductions_of_one_array_share_a_pass(function):
    a = whole_numbers(40, 40)
    assert passes_over_first_argument(checked(function, a), a) == 1


def sliced(u, steps):
    for _ in range(steps):
        u[1:-1] = (u[2:] + u[:-2]) % 7


def with_edges(u, steps):
    for t in range(steps):
        u[1:-1] = (u[2:] + u[:-2]) % 7
        u[0], u[-1] = u[1], t


def by_element(u, steps):
    v = u.copy()
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            v[i] = (u[i + 1] + u[i - 1]) % 7
        u, v = v, u
    return u


def threads_around_a_time_loop(function, *args):
    inner = (y for x in loops(function, *args) if x.is_threaded for y in s.flattened(x.body))
    return any(isinstance(x, s.For) and not x.is_independent for x in inner)


@pytest.mark.parametrize("function", [sliced, with_edges, by_element])
def test_a_stencil_is_tiled_in_time_with_its_threads_outside(function):
    u = whole_numbers(400)
    assert threads_around_a_time_loop(checked(function, u, 20), u, 20)


@pytest.mark.cpu
def test_steps_that_mix_distant_rows_are_not_tiled_and_explain_says_so():
    def mirrored(u, steps):
        for _ in range(steps):
            u = (u[::-1] + u) % 7
        return u

    u = whole_numbers(400)
    assert not threads_around_a_time_loop(checked(mirrored, u, 20), u, 20)
    (declined,) = tiny.explain(mirrored, u, 20).declined
    assert (declined.optimisation, declined.lines[0].line) == (
        "tiling in time",
        mirrored.__code__.co_firstlineno + 1,
    )
    assert "far apart" in declined.reason


@pytest.mark.cpu
def test_explain_says_why_a_loop_is_not_vectorised():
    def recurrence(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1] / 2

    explanation = plait.explain(recurrence, whole_numbers(100))
    assert [x.optimisation for x in explanation.declined] == ["vectors"]
    assert "an element that another one uses" in str(explanation)


def test_a_loop_with_nothing_to_explain_declines_nothing():
    assert not tiny.explain(branching, whole_numbers(101)).declined


@pytest.mark.parametrize(
    "function", [lambda x: (x > 3).any(), lambda x: (x < 9).all(), lambda x: np.argmax(x > 3)]
)
def test_a_search_stops_when_it_is_decided(function):
    x = whole_numbers(500)
    assert count(s.While, checked(function, x), x)


def test_masked_steps_end_when_no_element_changes():
    def growing(x):
        for _ in range(10**4):
            x = np.where(x < 100, x * 1.5, x)
        return x

    x = whole_numbers(50)
    assert count(s.While, checked(growing, x), x) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.roll(x, 1) + np.roll(x, -2),
        lambda x: np.diff(np.pad(x, 1, mode="edge")),
        lambda x: np.diff(np.pad(x, 1)),
        lambda x: np.array([x[(i + 1) % len(x)] - x[i - 1] for i in range(len(x))]),
    ],
)
def test_the_middle_of_a_wrapped_or_padded_array_is_read_as_a_slice_is(function):
    x = whole_numbers(100)
    compiled = checked(function, x)
    middle = max(loops(compiled, x), key=lambda loop: loop.extent)
    assert middle.lanes > 1 and not middle.effects.may_fail
    assert {y.op for y in s.expressions(middle.body)} <= {"load", "variable", "add", "subtract"}
    assert not any(y.inputs for y in s.expressions(middle.body) if y.op == "load")


def test_several_rows_of_an_ordered_product_share_their_loads():
    def product(a, b, c):
        for i in range(len(a)):
            for k in range(len(b)):
                c[i] += a[i, k] * b[k]

    args = whole_numbers(32, 8), whole_numbers(8, 16), whole_numbers(32, 16)
    carried = [len(x.carries) for x in statements(checked(product, *args), *args) if isinstance(x, s.For)]
    assert max(carried) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.sum(),
        lambda a: a.sum(0),
        lambda a: (a * a).sum(1),
        lambda a: a.T @ (a @ a[0]),
        lambda a: np.array([row @ a.T for row in a[:40]]),
    ],
)
def test_earlier_calls_change_no_bit(function):
    rng = np.random.default_rng(0)
    large, warmed = rng.random((700, 500)), plait.jit(function, strict=True)
    for side in (5, 9, 40):
        warmed(rng.random((side + 2, side)))
    np.testing.assert_array_equal(warmed(large), plait.jit(function, strict=True)(large), strict=True)


@pytest.mark.parametrize("width", [3, 9, 100])
def test_a_width_that_has_varied_changes_no_bit(width):
    def filtered(x, taps):
        y = np.zeros(len(x) - len(taps))
        for i in range(len(y)):
            y[i] = (x[i : i + len(taps)] * taps).sum()
        square = taps[:, None] + taps
        return y, square @ square

    rng, warmed = np.random.default_rng(0), plait.jit(filtered, strict=True)
    x, taps = rng.random(2000), rng.random(width)
    warmed(x, rng.random(12))
    for ours, theirs in zip(warmed(x, taps), plait.jit(filtered, strict=True)(x, taps)):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_large_call_after_small_ones_is_planned_for_its_size():
    compiled = plait.jit(lambda x: x * 2, strict=True)
    for size in (10, 20, 30, 2**20, 2**21, 40):
        compiled(np.ones(size))
    assert compiled.cache_info().compiles == 3
