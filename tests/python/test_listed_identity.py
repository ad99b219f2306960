"""What a container of run-time size holds is still one thing with its other names once it is given out."""

import os

import numpy as np
import pytest
from oracle import assert_same, check

import plait

X = np.array([0.3, 0.9, 0.1, 0.7])


def history(x, steps):
    u, states = x, [x]
    for k in range(steps):
        if x[k % 4] > 0.2:
            u = u * 1.5
        states.append(u)
    return u, states


def windows(x, steps):
    parts = []
    for k in range(steps):
        z = x * (k + 1j)
        parts += [z.real[1:], z.imag[:3], z.real[::-1][:3]]
    return parts


def nested(x, steps):
    firsts, seconds = [], []
    for i in range(steps):
        for j in range(steps):
            u = x + i * j
            firsts.append(u)
            seconds += [u] * (i == j)
    return firsts[:3], seconds


def keyed(x, steps):
    table, u = {}, x
    for k in range(steps):
        table[int(3 * x[k])] = u = u[::-1] if k % 2 else u + 1
    return u, table


def updated_in_place(x, steps):
    bodies = []
    for k in range(steps):
        bodies.append(x + k)
    best = x + 9
    for body in bodies:
        body *= 2
        if body[0] < best[0]:
            best = body
    return best, bodies


@pytest.mark.parametrize("function", [history, windows, nested, keyed, updated_in_place])
def test_results_share_memory_as_in_numpy(function):
    compiled = check(function, X, 2)
    for steps in (3, 4):
        check(function, X, steps, compiled=compiled)


def test_one_array_is_one_object():
    u, states = plait.jit(history, strict=True)(X, 3)
    assert states[0] is X
    assert u is states[-1] is states[-2] is not states[-3]


def two_lists(x):
    every, large = [], []
    for value in x:
        every.append(row := [value])
        if value > 0.5:
            large.append(row)
    return every, large, row


def test_one_list_is_one_object():
    every, large, last = plait.jit(two_lists, strict=True)(X)
    assert [large[0], large[1]] == [[0.9], [0.7]]
    assert large[0] is every[1]
    assert large[1] is every[3] is last


def either_of_two(x):
    row, other, rows = [x[0]], [x[1]], []
    for value in x:
        if value < 0.5:
            row = other
        else:
            rows.append(row)
    return rows


def test_a_list_holds_whichever_object_was_chosen():
    check(either_of_two, X)


def halved_by_python(x, steps):
    os.getpid()
    u, states = history(x * 2, steps)
    os.getpid()
    u /= 2
    return np.array(states)


def test_a_write_in_python_reaches_the_list():
    x = np.tile(X, 2000)
    with pytest.warns(plait.FallbackWarning):
        assert_same(plait.jit(halved_by_python)(x, 50), halved_by_python(x, 50))


def test_tickets_cost_nothing_unless_the_list_is_given_out():
    def stacked(x, steps):
        return np.array(history(x, steps)[1])

    assert str(2**20) in plait.explain(history, X, 30).stage("motion")
    assert str(2**20) not in plait.explain(stacked, X, 30).stage("motion")


def test_a_read_only_view_stays_so_in_a_list():
    def repeated(x, count):
        wide = np.broadcast_to(x, (2, len(x)))
        return [wide for _ in range(count[0])]

    first, second = plait.jit(repeated, strict=True)(X, np.array([2]))
    assert first is second and np.shares_memory(first, X) and not first.flags.writeable


@pytest.mark.parametrize("step", [1, 2, -1])
def test_a_listed_array_keeps_its_strides(step):
    def flattened(x, count):
        held = [x * 2 for _ in range(count[0])]
        held.append(x)
        u = held[-1]
        return u.reshape(2, 2).ravel(), np.ascontiguousarray(u), u.strides, u.flags.c_contiguous

    x = np.arange(8.0)[::step][:4]
    found, wanted = plait.jit(flattened, strict=True)(x, np.array([3])), flattened(x, np.array([3]))
    assert_same(found, wanted)
    assert [np.shares_memory(u, x) for u in found[:2]] == [step == 1] * 2


def test_an_array_that_the_caller_gives_twice_is_one():
    def meetings(bodies, me):
        near = [body for body in bodies if body[0] > -9]
        return sum(body is me for body in near), sum(body is near[1] for body in near)

    bodies = [np.full(3, float(k)) for k in range(6)]
    compiled = plait.jit(meetings, strict=True)
    assert compiled(bodies, bodies[0].copy()) == (0, 1)
    assert compiled(bodies, bodies[3]) == (1, 1)
    assert compiled([*bodies[:5], bodies[1]], bodies[1]) == (2, 2)
    assert compiled(bodies, bodies[0].copy()) == (0, 1)
