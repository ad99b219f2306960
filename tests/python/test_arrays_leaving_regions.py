"""An array that leaves a run-time branch or loop keeps its order, and what it shares memory with."""

import numpy as np
import oracle
import pytest


def reshaped_after_swaps(a, c, count):
    for _ in range(count):
        a, c = c, a
    c.T.reshape(-1)[:-1] -= 1


def test_fortran_order_survives_a_loop():
    a = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    oracle.check(reshaped_after_swaps, a, a, 3)


def scaled_until_large(a):
    while a.sum() < 1000:
        a = a * 2
    flat = a.T.ravel()
    flat[0] = -1
    return a


def test_a_new_array_in_a_loop_keeps_the_order_of_the_old():
    oracle.check(scaled_until_large, np.asfortranarray(np.arange(12.0).reshape(3, 4)))


def view_and_maybe_its_base(x, flag):
    c = x + 1
    view = c[1:, ::-1]
    if flag:
        c = c * 2
    return c, view


@pytest.mark.parametrize("flag", [0.0, 1.0])
def test_results_share_memory_through_a_branch(flag):
    oracle.check(view_and_maybe_its_base, np.ones((3, 3)), flag)


def reversed_view_replaced_in_a_loop(a, count):
    v = a[-1, ::-1]
    for _ in range(count):
        a[1:] = a[:-1]
        v = v + 1
    return v


def test_a_link_that_no_longer_holds_is_not_read():
    f = reversed_view_replaced_in_a_loop
    oracle.check(f, np.arange(16).reshape(4, 4), 3, compiled=oracle.interpreted(f))


def reshaped_twice(a, start):
    flat = a[::-1, start:].reshape(-1)[::-1]
    flat.reshape(len(flat))[:-1] = -1


def test_a_reshape_that_is_a_view_at_run_time_stays_one():
    compiled = None
    for rows, start in ((5, 0), (7, 1)):
        compiled = oracle.check(reshaped_twice, np.ones((rows, 2)), start, compiled=compiled)


@pytest.mark.parametrize("steps", [1, 60])
def test_the_flags_of_an_array_whose_order_a_loop_decides(steps):
    def flags(a, b):
        for _ in range(steps):
            a = np.add(b, a.T)
        return a.flags.f_contiguous

    oracle.check(flags, np.ones((3, 3)), np.ones((3, 3)))
    oracle.check(flags, np.ones((3, 3)), np.ones(3))


def test_a_view_that_a_branch_does_not_take_of_an_empty_selection():
    def alone(x):
        chosen = x[x > 1]
        return chosen[0, ...] if len(chosen) == 1 else chosen

    oracle.check(alone, np.zeros(3))
