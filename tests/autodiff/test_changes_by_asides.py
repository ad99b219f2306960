"""A line that Python runs inside a gradient gets copies, so no change that it makes may go unnoticed."""

import bisect
import collections
import os

import numpy as np
import pytest

import plait

pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
X = np.array([3.0, 2.0])


class Body:
    def __init__(self, mass):
        self.mass = mass


class Slotted:
    __slots__ = ("mass",)


class Heir(Slotted):
    __slots__ = ("spin",)


class Series(list):
    pass


class Watcher:
    def __init__(self, items):
        self.items, self.process = items, os.getpid()


def a_deque(x):
    queue = collections.deque([1.0, 2.0, 3.0])
    bisect.insort(queue, 1.5 + 0 * os.getpid())
    return x[0] * queue[1]


def an_object_in_a_list_that_data_sizes(x):
    bodies = [Body(1.0) for v in x if v > 0]
    bodies[0].mass = 2.0 + 0 * os.getpid()
    return x[0] * bodies[0].mass


def an_inherited_slot(x):
    heir = Heir()
    heir.mass = heir.spin = 1.0
    heir.mass = 2.0 + 0 * os.getpid()
    return x[0] * heir.mass


def a_subclass_of_list(x):
    series = Series([1.0])
    series.append(2.0 + 0 * os.getpid())
    return x[0] * len(series)


def a_bound_method_of_a_list(x):
    add = (items := []).append
    add(os.getpid())
    return x[0] * len(items)


def a_bound_method_of_an_array(x):
    fill = (weights := np.ones(3)).fill
    fill(0.0 * os.getpid())
    return x[0] * weights[0]


def a_change_and_then_an_exception(x):
    items = [1.0, 2.0]
    try:
        items.pop() / (0 * os.getpid())
    except ZeroDivisionError:
        x = x * 2
    return x[0] * len(items)


def an_assignment_and_then_an_exception(x):
    scale = 1.0
    try:
        (scale := 2.0) / (0 * os.getpid())
    except ZeroDivisionError:
        x = x * 2
    return x[0] * scale


def a_kept_deque_that_goes_out_of_date(x):
    queue, count = collections.deque([1.0]), 0
    watcher = Watcher(queue)
    queue.append(2.0)
    count = len(watcher.items)
    return x[0] * count


def a_kept_array_of_a_loop(x):
    count, last = 0, np.zeros(2)
    count = 0 * os.getpid()
    watcher = Watcher([])
    for _ in range(int(x[0])):
        last = np.ones(2)
        watcher.items.append(last)
    last[0] = 5
    count = int(watcher.items[-1][0])
    return x[0] * count


def a_kept_array_of_a_branch(x):
    count, last = 0, np.zeros(2)
    watcher = Watcher([])
    if x[0] > 0:
        last = np.ones(2)
        watcher.items.append(last)
    last[0] = 5
    count = int(watcher.items[-1][0])
    return x[0] * count


@pytest.mark.parametrize(
    "function",
    [
        a_deque,
        an_object_in_a_list_that_data_sizes,
        an_inherited_slot,
        a_subclass_of_list,
        a_bound_method_of_a_list,
        a_bound_method_of_an_array,
        a_change_and_then_an_exception,
        an_assignment_and_then_an_exception,
        a_kept_deque_that_goes_out_of_date,
        a_kept_array_of_a_loop,
        a_kept_array_of_a_branch,
    ],
)
def test_a_change_is_refused(function):
    with pytest.raises(plait.CompileError) as caught:
        plait.grad(function)(X)
    assert "could not follow" not in caught.value.cause


def test_a_long_chain_of_objects_may_be_read():
    def chained(x):
        last = None
        for _ in range(int(x[0]) * 1000):
            body = Body(1.0)
            body.next, last = last, body
        print(last.mass, os.getpid())
        return x[0] * x[1]

    assert plait.grad(chained)(X).tolist() == [2, 3]


def test_an_exception_that_changes_nothing_is_handled():
    def guarded(x):
        items = collections.deque([1.0, 2.0])
        try:
            items[0] / (0 * os.getpid())
        except ZeroDivisionError:
            x = x * 2
        return x[0] * len(items)

    assert plait.grad(guarded)(X).tolist() == [4, 0]


def test_a_bound_method_that_is_returned_is_the_real_one():
    def adder(x):
        items = [x.sum()]
        return items, items.append

    items, add = plait.jit(adder)(X)
    add(1.0)
    assert items == [5, 1]
