"""Laziness, aliasing and exact types in the standard library and in objects that the function makes."""

import collections
import datetime
import itertools
import random
import statistics
import warnings

import numpy as np
import pytest
from oracle import check
from working import has_slope, refused

import plait

X = np.array([1.0, -2.0, 3.0, 4.0, -5.0, 6.0])


def tee_of_a_list_that_grows(x):
    first, _ = itertools.tee(items := [1, 2])
    items.append(3)
    return list(first)


def tee_of_an_array_that_is_written(x):
    first, _ = itertools.tee(x)
    x[1] = 7
    return list(first)


def tee_of_an_array_that_the_loop_writes(x):
    total = 0.0
    for value in itertools.tee(x)[0]:
        x[1], total = 7, total + value
    return total


def tee_of_a_generator(x):
    first, _ = itertools.tee(2 * v for v in x)
    x[0] = 9
    return sum(first)


def values_that_the_loop_changes(x):
    table, seen = {"a": 1, "b": 2}, []
    for value, _ in itertools.zip_longest(table.values(), (1, 2, 3)):
        table["b"] = 5
        seen.append(value)
    return seen


def totals_that_the_loop_changes(x):
    for k, total in enumerate(itertools.accumulate(([1], [2], [3]))):
        if k == 1:
            total.append(0)
    return total


def rows_that_the_loop_changes(x):
    for total in itertools.accumulate((x[:2], x[2:4], x[4:])):
        total *= 2
    return total


def a_later_list_that_grows(x):
    later, total = [2], 0
    for value in itertools.chain.from_iterable(([1], later)):
        later += [5] * (value == 1)
        total += value
    return total


def an_error_that_is_never_reached(x):
    for total in itertools.accumulate((1, 2, "a")):
        if total == 3:
            return total


def a_cycle_that_the_loop_changes(x):
    items, total = [1, 2], 0.0
    for value, weight in zip(x, itertools.cycle(items)):
        items[1], total = 9, total + value * weight
    return total


def one_iterator_twice(x):
    items = iter((1, 2, 3, 4))
    return list(itertools.zip_longest(items, items))


def a_long_tuple_in_a_pattern(x):
    match tuple(v for v in x if v > 4):
        case (only,):
            return only
    return 0.0


def a_long_tuple_as_axes(x):
    return np.sum(x.reshape(2, 3), tuple(int(v) for v in x if 0 < v < 2))


def globals_twice(x):
    return globals() is globals()


def a_list_in_an_exception(x):
    try:
        raise ValueError(items := [1])
    except ValueError as error:
        items.append(2)
        return error.args[0]


def an_array_in_an_exception(x):
    try:
        raise ValueError(x)
    except ValueError as error:
        return error.args[0] is x


def a_missing_key(x):
    try:
        return {1: 2}[int(x[5])]
    except KeyError as error:
        return error.args


def fields_that_overlap(x):
    table = np.zeros(2, {"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [0, 0]})
    table["a"] = 3
    return table["b"]


class Counted(np.ndarray):
    def __array_finalize__(self, obj):
        self.depth = getattr(obj, "depth", 0) + 1


class Logged(np.ndarray):
    def __array_finalize__(self, obj):
        self.log = getattr(obj, "log", [])
        self.log.append(1)


def a_reshape_that_copies(x):
    return x.view(Counted).reshape(2, 3).T.reshape(6).depth


def a_finalizer_with_an_effect(x):
    logged = x.view(Logged)
    logged[:2] = logged[2:4]
    return len(logged.log)


def flat_of_a_subclass(x):
    return x.view(Counted).flat[1:3]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (tee_of_a_list_that_grows, "has changed since"),
        (tee_of_an_array_that_is_written, "has changed since"),
        (tee_of_an_array_that_the_loop_writes, "what the loop changes"),
        (tee_of_a_generator, "is given an iterator"),
        (values_that_the_loop_changes, "what the loop changes"),
        (totals_that_the_loop_changes, "what the loop changes"),
        (rows_that_the_loop_changes, "what the loop changes"),
        (a_later_list_that_grows, "what the loop changes"),
        (an_error_that_is_never_reached, "raises"),
        (a_cycle_that_the_loop_changes, "`cycle`"),
        (one_iterator_twice, "what `iter` gives"),
        (a_long_tuple_in_a_pattern, "sequence pattern"),
        (a_long_tuple_as_axes, "tuple of run-time length"),
        (globals_twice, "constant names"),
        (a_list_in_an_exception, "an exception holds it"),
        (an_array_in_an_exception, "`args` of an exception"),
        (a_missing_key, "`args` of an exception"),
        (fields_that_overlap, "overlap"),
        (a_reshape_that_copies, "twice"),
        (a_finalizer_with_an_effect, "has an effect"),
        (flat_of_a_subclass, "`flat`"),
    ],
)
def test_what_would_differ_is_left_to_python(function, cause):
    refused(function, X.copy(), match=cause)
    with warnings.catch_warnings(action="ignore"):
        check(function, X, compiled=plait.jit(function))


def test_tee_of_what_stays_the_same():
    check(lambda x: [sum(items) for items in itertools.tee(x)], X)


def test_an_iterator_checks_its_arguments_when_it_is_made():
    def unused(x):
        enumerate([1, 2] if x[0] > 0 else None)

    check(lambda x: list(itertools.product(x, repeat=-1)), X, raises=ValueError)
    check(lambda x: len([itertools.takewhile(bool, x[0])]), X, raises=TypeError)
    check(lambda x: len([itertools.zip_longest([1], 5)]), X, raises=TypeError)
    check(unused, -X, raises=TypeError, compiled=check(unused, X))


def test_an_ellipsis_is_an_item_like_any_other():
    check(lambda x: list(itertools.pairwise([... if v > 3 else v for v in x if v > 0])), X)


def test_a_pool_keeps_the_rows_that_it_was_given():
    def pairs(x):
        rows = x.reshape(3, 2)
        every = itertools.product(rows, (1, 2))
        rows.shape = (6,)
        return sum(row.sum() * k for row, k in every)

    check(pairs, X)


def test_a_pool_takes_a_generators_items_at_once():
    def pairs(x):
        items = [1, 2, 3]
        every = itertools.combinations((k for k in items), 2)
        items[0] = 7
        return x[0], list(every)

    check(pairs, X)


def test_a_dict_is_no_population():
    def draw(rng):
        return rng.sample(dict.fromkeys(range(rng.randrange(3, 6)), 1.0), 2)

    with pytest.raises(TypeError), warnings.catch_warnings(action="ignore"):
        plait.jit(draw)(random.Random(1))


def test_a_counter_takes_none_and_any_mapping():
    def count(x):
        counts = collections.Counter(a=1)
        counts.update(None)
        counts.update(collections.UserDict(a=5))
        counts.subtract(None)
        return x[0], counts, hasattr(counts, "python_type")

    check(count, X)


def test_a_list_asks_the_other_operand_before_it_extends_itself():
    class Total:
        def __radd__(self, items):
            return len(items)

    def add(x):
        first = second = third = fourth = before = [1.0] * 6
        fourth += x[0]
        first += x
        second *= x
        third += Total()
        return first, second, third, fourth, before

    check(add, X)


def test_a_calendar_date_is_returned():
    check(lambda x: (x[0], datetime.date(2020, 1, 1).isocalendar()), X)


def test_statistics_keep_their_types_under_a_derivative():
    def scaled(x):
        means = statistics.mean([v for v in x if v > 0]), statistics.mean(x.tolist())
        kinds = [*means, statistics.median([1.0, 2, 3])]
        return sum(means) * sum(k + 1 for k, v in enumerate(kinds) if type(v) is float)

    has_slope(scaled, X)
    with pytest.raises(plait.CompileError, match="not finite"):
        plait.grad(lambda x: statistics.median(x))(np.array([1.0, np.nan, 2.0]))


def test_strings_that_are_returned_twice_are_one_array():
    first, second = plait.jit(lambda names: [np.unique(names)] * 2, strict=True)(np.array(["b", "a"]))
    assert first is second


def test_strings_are_written_by_python():
    names = np.array(["b", "a"])
    refused(lambda names: np.copyto(names, "z"), names, match="only be read")
    with warnings.catch_warnings(action="ignore"):
        plait.jit(lambda names: np.copyto(names, "z"))(names)
    assert names.tolist() == ["z", "z"]
