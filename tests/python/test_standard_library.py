"""Iterators, containers and functions of Python's own library, as whole programs use them."""

import cmath
import collections
import datetime
import functools
import itertools
import json
import math
import os
import random
import statistics

import numpy as np
import pytest
from oracle import check
from working import X, has_slope, refused

import plait


def test_a_product_does_not_see_later_changes():
    def pairs(x):
        total, items = 0.0, [1.0, 2.0]
        for a, b in itertools.product(x, items):
            x[3] += 1
            items[1] += 1
            total += a * b
        return total

    check(pairs, X)


@pytest.mark.parametrize(
    "choose", [itertools.combinations, itertools.combinations_with_replacement, itertools.permutations]
)
def test_choices_are_loops(choose):
    def total(x):
        weighted = 0.0
        for k, (a, b, c) in enumerate(choose(x[x > 0.5], 3)):
            weighted += k * a * b / c
        return weighted, sum(x[i] * j for i, j in choose(range(len(x)), 2))

    compiled = check(total, np.tile(X, 3))  # far too many to unroll
    check(total, X[:2], compiled=compiled)


def test_running_iterators():
    def several(x):
        kept = x[x > 0]
        return (
            [b - a for a, b in itertools.pairwise(kept)],
            list(itertools.accumulate(kept)),
            list(itertools.accumulate(kept, max, initial=0.5)),
            list(itertools.takewhile(lambda a: a > -0.9, x)),
            list(itertools.dropwhile(lambda a: a > -0.9, x)),
            list(itertools.filterfalse(lambda a: a > 0, x)),
            list(itertools.compress(x, x > 0)),
            list(itertools.chain.from_iterable([kept, x[:2]])),
        )

    check(several, X)


def test_iterating_over_one_of_two_things():
    def total(x):
        offsets = [0.0] if x[0] > 0 else x
        return sum(k * a for k, a in enumerate(offsets)), [
            a * b for a, b in itertools.product(offsets, (1, 2))
        ]

    check(total, -X, compiled=check(total, X))


def test_an_object_whose_iterator_is_a_zip():
    class Pair:
        def __init__(self, x):
            self.x = x

        def __iter__(self):
            return zip(self.x, self.x[::-1])

        def __float__(self):
            return float(self.x.sum())

    def unpacked(x):
        first, second = Pair(x[:2])
        return first, second, float(Pair(x[:2])), math.exp(Pair(x[:2]))

    check(unpacked, X, rtol=1e-15)


def test_a_history_by_name():
    def run(x):
        history, sums = collections.defaultdict(list), collections.defaultdict(float, start=1.0)
        for value in x:
            for name in "abcdefgh":
                history[name].append(value * ord(name))
            sums["all"] += value
        return {name: np.array(values) for name, values in history.items()}, sums, type(sums), "z" in sums

    check(run, X)
    assert plait.jit(run, strict=True)(X)[1].default_factory is float
    has_slope(lambda x: run(x)[0]["c"] @ x, X)


def test_a_default_that_data_asks_for():
    def run(x):
        signs, bins = collections.defaultdict(list), collections.defaultdict(int)
        for value in x:
            if value > 0.99:
                signs["high"].append(value)
            bins[int(value * 3)] += 1
        return signs, bins

    check(run, X / 2, compiled=check(run, X))


def test_the_callers_history_and_counts():
    def step(x, history, counts):
        history["loss"].append(x.max())
        counts["calls"] += 1
        counts.update(["a", "a"])
        return counts["never"], counts.most_common(1), counts.total()

    compiled = plait.jit(step, strict=True)
    ours, theirs = ((collections.defaultdict(list), collections.Counter()) for _ in range(2))
    for k in range(4):
        assert compiled(X * k, *ours) == step(X * k, *theirs)
        assert ours == theirs


def test_counts_of_constants():
    def counted(x):
        counts = collections.Counter("abracadabra, xyz", b=2)
        counts.subtract({"a": 1, "q": 2})
        del counts["absent"]
        by_data = collections.Counter(a=1)
        for value in x:
            by_data[int(value * 2)] += 1
        return counts, [key for key, n in counts.items() if n > 1], by_data

    check(counted, X)
    refused(lambda: collections.Counter("ab") + collections.Counter("b"), match="Counter")


def test_splitting_where_data_says():
    def runs(x):
        return np.array([np.sum(part) ** 2 for part in np.split(x, np.flatnonzero(x > 0.8) + 1)])

    check(runs, X / 2, rtol=1e-14, compiled=check(runs, X, rtol=1e-14))
    has_slope(lambda x: runs(x).sum(), X)


def test_statistics():
    def summary(x):
        return statistics.mean(x), statistics.fmean(x), statistics.stdev(x.tolist()), statistics.median(x)

    check(summary, X)
    check(summary, X[:1], raises=statistics.StatisticsError)
    has_slope(lambda x: sum(summary(x)) + statistics.pvariance(x), X)


def test_a_user_list():
    class Poses(collections.UserList):
        def __init__(self, *items):
            super().__init__(items)

        def total(self):
            return sum(self)

    def extended(x):
        poses = Poses(x, 2 * x)
        poses.append(x**2)
        return poses.total(), len(poses), poses[-1]

    check(extended, X)


def test_tuples_of_run_time_length():
    def unzipped(x):
        values, squares = zip(*[(a, a * a) for a in x if a > 0])
        kept = tuple(a for a in x if a < 0)
        return np.dot(values, squares), values[1:], kept, len(kept), kept[-1], max(squares), 1.0 in values

    check(unzipped, X, rtol=1e-15)
    has_slope(lambda x: unzipped(x)[0], X)
    refused(lambda x: np.eye(9)[tuple(k for k in range(len(x)) if x[k] > 0.99)], X, match="run-time")


def test_dates(monkeypatch):
    def on_weekdays(x, start):
        total = (datetime.date(2021, 3, 1) - start.date()).days * float(os.getenv("PLAIT_TEST_SCALE", "1"))
        for k in range(len(x)):
            if (start + datetime.timedelta(hours=6) * k).weekday() < json.loads('{"days": 5}')["days"]:
                total += x[k]
        return total

    compiled = check(on_weekdays, X, datetime.datetime(2020, 1, 1))
    monkeypatch.setenv("PLAIT_TEST_SCALE", "2")
    check(on_weekdays, X, datetime.datetime(2020, 1, 1), compiled=compiled)
    check(on_weekdays, X, datetime.datetime(2020, 1, 4), compiled=compiled)
    refused(lambda: datetime.datetime(2020, 1, 1).timestamp(), match="timestamp")


def test_single_dispatch():
    @functools.singledispatch
    def size(x):
        return abs(x)

    compiled = check(lambda x: (size(x), size(x[1])), X)
    size.register(np.ndarray, lambda x: np.max(x))
    check(lambda x: (size(x), size(x[1])), X, compiled=compiled)


def test_the_views_of_a_dict_leave_with_its_values():
    def shown(x):
        found = {"first": x[0], "count": len(x[x > 0])}
        return f"{found.items()}", found.values(), isinstance(iter(x), collections.abc.Iterator)

    text, values, is_iterator = plait.jit(shown, strict=True)(X)
    assert (text, [*values], is_iterator) == (shown(X)[0], [*shown(X)[1]], True)


@pytest.mark.parametrize("kind", [np.array, list])
def test_itertools_would_see_changes_in_its_loop(kind):
    def smoothed(x):
        items = kind(x[:4])
        for k, (a, b) in enumerate(itertools.pairwise(items)):
            items[min(k + 2, 3)] = (a + b) / 2
        return items

    refused(smoothed, X, match="reads what the loop changes")


def test_runs_of_equal_keys():
    def runs(x):
        by_sign = [(key, sum(group)) for key, group in itertools.groupby(x, key=lambda a: a > 0)]
        return by_sign, [(key, list(group)) for key, group in itertools.groupby("aabca")]

    check(runs, X)


def test_a_group_is_used_up_by_the_next():
    check(lambda x: (x[0], {key: list(group) for key, group in dict(itertools.groupby("aabca")).items()}), X)


def test_groups_are_not_taken_ahead_where_that_would_show():
    def drawing(x):
        rng = np.random.default_rng(0)
        return [rng.random() for _ in itertools.groupby(x, key=lambda _: rng.random() > 0.5)]

    def flipping(x):
        x = x.copy()
        for _ in itertools.groupby(x, key=lambda a: a > 0):
            x[:] = -x
        return x

    refused(drawing, X, match="has an effect")
    refused(flipping, X, match="reads what the loop changes")


def test_an_iterator_over_constants_is_not_used_up_by_a_path_not_taken():
    def pairs(x):
        every = itertools.combinations((1, 2, 3), 2)
        return list(every) if x[0] > 5 else [], list(every)

    refused(pairs, X, match="a second time|run-time")


def test_importing_what_a_library_may_lack():
    def product(x):
        try:
            from numpy import no_such_product as prod
        except ImportError:
            from numpy import prod
        return prod(x[:2])

    check(product, X)


def test_eval_of_a_constant():
    def windowed(x, name="hanning"):
        return x * eval("np." + name + "(len(x))")

    check(windowed, X, rtol=1e-15)


@pytest.mark.parametrize("function", [cmath.log, cmath.sqrt, cmath.exp, cmath.tanh, cmath.phase])
def test_cmath(function):
    compiled = check(lambda z: function(z), -2 + 0.5j, rtol=1e-15)
    for z in (0j, complex(-1, -0.0), 1000 + 1j, complex("inf"), complex("nan")):
        check(function, z, rtol=1e-15, raises=..., compiled=compiled)
    has_slope(lambda x: abs(function(complex(x[0], x[1]))), X)


def test_a_draw_among_objects_gives_the_object():
    def reactions(x):
        generator, bins, total = random.Random(3), [[], [], []], 0.0
        kinds = [("decay", {"rate": 2.0}), ("birth", {"rate": 3.0})]
        for value in x:
            generator.choice(bins).append(value)
            ((name, kind),) = generator.choices(kinds, weights=[1, abs(value)])
            first, _ = generator.sample([x, 2 * x, 3 * x], 2)
            total += kind["rate"] * (name == "birth") + first[0]
        return bins, total

    check(reactions, X)


def test_a_normal_distribution_is_followed():
    def tails(x):
        errors = statistics.NormalDist(x[0], 2.0) * 3 + statistics.NormalDist()
        return (
            errors.cdf(x[1]) + errors.pdf(x[2]),
            errors.inv_cdf(0.9),
            statistics.NormalDist().inv_cdf(0.975),
        )

    check(tails, np.array([0.5, 1.0, -2.0]), rtol=1e-14)
    slope = plait.grad(lambda x: statistics.NormalDist(1.0, 2.0).cdf(x))(0.3)
    assert slope == pytest.approx(statistics.NormalDist(1.0, 2.0).pdf(0.3))


def test_counters_are_added_and_subtracted_in_place():
    def tallied(x):
        total = collections.Counter()
        for row in x:
            total += collections.Counter(row.tolist())
            total -= collections.Counter({int(row[0]): 2})
        return total, list(total)

    check(tallied, np.random.default_rng(0).integers(0, 6, (40, 5)))


def test_counters_of_constant_keys_are_added_in_place():
    def tallied(x):
        total = alias = collections.Counter(a=2, b=1)
        total += collections.Counter(a=1, c=3)
        total -= collections.Counter(b=4)
        return x * alias["a"], list(alias)

    check(tallied, X)
