"""Checks leave loops, or are made ahead of them. An exception finds the arrays as NumPy leaves them."""

import math

import numpy as np
import pytest
import tiny
from looking import loops, threaded, whole_numbers
from oracle import check

import plait


def diffuse(u, dt, dx, steps):
    for _ in range(steps):
        u[0] += 1
        u[1:-1] += dt / dx**2 * (u[2:] - 2 * u[1:-1] + u[:-2])


def test_a_division_of_arguments_is_checked_before_anything_is_written():
    explanation = plait.explain(diffuse, whole_numbers(50), 0.1, 1.0, 9)
    assert "check" not in explanation.stage("premises").partition("loop")[2]
    assert "check" in explanation.stage("motion").partition("loop")[2]


@pytest.mark.parametrize("order", [(1.0, 0.0, 1.0, 0.0), (0.0, 1.0)])
def test_a_false_premise_raises_where_python_would(order):
    compiled = plait.jit(diffuse, strict=True)
    for dx in order:
        check(
            diffuse,
            whole_numbers(50),
            0.1,
            dx,
            9,
            compiled=compiled,
            raises=None if dx else ZeroDivisionError,
        )
    assert compiled.cache_info().compiles <= 3


def test_a_false_premise_does_no_harm_to_a_loop_that_ends_before_its_check():
    def unless_small(u, dx):
        while u[0] > 100:
            u[0] -= 1
            u[1] += 1 / dx

    check(unless_small, whole_numbers(5), 0.0)
    assert plait.profile(unless_small, whole_numbers(5), 0.0).seconds > 0


def test_an_index_that_a_count_of_run_time_size_bounds_is_checked_once():
    def fill(y, n):
        for i in range(n):
            y[i] = i

    compiled = plait.jit(fill, strict=True)
    for length, n in ((20, 10), (90, 30), (70, 70), (40, 41), (50, 20)):
        check(fill, np.zeros(length), n, compiled=compiled, raises=IndexError if n > length else None)


def roots(x, places, out):
    for i in range(len(out)):
        out[i] = 1
        out[i] += math.sqrt(x[i]) + np.exp(np.sin(x / (i + 1))).sum() * x[places[i]]


def test_threads_share_a_loop_whose_checks_are_made_first():
    args = whole_numbers(60), np.arange(60), np.zeros(60)
    assert threaded(check(roots, *args, compiled=tiny.jit(roots), rtol=1e-14), *args)
    assert any(x.fails_last for x in loops(tiny.jit(roots), *args))


@pytest.mark.parametrize(("negative", "beyond"), [(0, 59), (31, 59), (50, 12), (59, 59)])
def test_no_iteration_after_the_one_that_fails_has_written(negative, beyond):
    x, places = whole_numbers(60), np.arange(60)
    x[negative], places[beyond] = -1, 60
    raises = ValueError if negative <= beyond else IndexError
    check(roots, x, places, np.zeros(60), compiled=tiny.jit(roots), rtol=1e-14, raises=raises)


def test_a_large_call_of_run_time_size_has_no_clamps_and_a_short_one_still_clamps():
    def windows(x, width):
        y = np.zeros(len(x) - 40)
        for k in range(width):
            y += x[k : k + len(y)]
        return y

    compiled = plait.jit(windows, strict=True)
    for length, width in ((50, 9), (60, 12), (70_000, 41), (80_000, 30)):
        check(windows, whole_numbers(length), width, compiled=compiled)
    assert compiled.cache_info().compiles == 3
    check(windows, whole_numbers(70_000), 43, compiled=compiled, raises=ValueError)


def test_a_lane_that_fails_in_one_branch_stops_the_writes_of_the_other():
    def counted(marks, counts):
        for i in range(len(counts)):
            if marks[i] > 0:
                counts[i] += 1
            elif marks[i] < -5:
                raise ValueError("a bad mark")

    marks = np.ones(100)
    marks[2] = -9
    check(counted, marks, np.zeros(100), raises=ValueError)


def test_an_iteration_that_would_never_end_is_not_started_after_one_that_fails():
    def steps_to_one(starts, places, weights):
        out = np.zeros(len(starts))
        for i in range(len(starts)):
            v, steps = starts[i], 0
            while v != 1:
                v, steps = v // 2, steps + 1
            out[i] = steps * weights[places[i]]
        return out

    starts, places = np.full(64, 9), np.zeros(64, int)
    starts[3], places[2] = 0, 7
    check(steps_to_one, starts, places, np.ones(3), raises=IndexError)
