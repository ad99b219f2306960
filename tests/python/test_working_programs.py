"""What whole programs do round their arithmetic: histories, chains, labels, look-ups and reports."""

import cmath
import collections
import copy
import dataclasses
import datetime
import functools
import importlib
import itertools
import json
import math
import os
import statistics
import types
import typing
from fractions import Fraction

import numpy as np
import pytest
from oracle import check

import plait
from plait.capture.core import budget
from plait.capture.python import iteration

X = np.sin(np.arange(1.0, 41.0) ** 2)


def has_slope(function, *args):
    x, *others = args
    step = 1e-6 * np.cos(np.arange(x.size)).reshape(x.shape)
    difference = (function(x + step, *others) - function(x - step, *others)) / 2
    assert np.sum(plait.grad(function)(x, *others) * step) == pytest.approx(difference, rel=1e-5)


def refused(function, *args, match):
    with pytest.raises(plait.CompileError, match=match):
        plait.jit(function, strict=True)(*args)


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


@dataclasses.dataclass
class State:
    position: np.ndarray
    score: float


def test_a_chain_keeps_or_replaces_its_state():
    def chain(x):
        current, best, path = dict.fromkeys("abcdefgh", 0.0), None, []
        state = State(x[:2], 0.0)
        for step in x:
            proposed = {name: value + step for name, value in current.items()}
            moved = State(state.position * step, step)
            if step > 0:
                current, state = proposed, moved
                if step > 0.9:
                    best = proposed
            path.append([*current.values(), state.position[0]])
        return np.array(path), best, current, state

    check(chain, X)
    for last, is_same in ((0.95, True), (0.5, False)):
        _, best, current, _ = plait.jit(chain, strict=True)(np.append(X, last))
        assert (best is current) == is_same
    has_slope(lambda x: np.sum(chain(x)[0] ** 2), X)


def test_a_kept_state_that_is_changed_later():
    def chain(x):
        first = current = [0.0, 0.0]
        for step in x:
            proposed = [current[0] + step, current[1]]
            if step > 0.99:
                current = proposed
            current[1] += 1
        return first, current

    check(chain, X / 2, compiled=check(chain, X))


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


def test_labels():
    def by_group(x, groups):
        means = {name: x[groups == name].mean() for name in np.unique(groups)}
        return (
            means["b"] * len(groups) + x[np.isin(groups, ["a", "cc"])][0] + ("a" in groups) * len({*groups})
        )

    groups = np.array(["a", "b", "cc", "b"] * 10)
    compiled = check(by_group, X, groups, rtol=1e-14)
    check(by_group, X, np.roll(groups, 1), rtol=1e-14, compiled=compiled)
    has_slope(by_group, X, groups)
    refused(lambda x, g: g[x > 0], X, groups, match="can only be read as a constant")
    refused(lambda g: np.put(g, 0, "b"), groups, match="can only be read as a constant")


def test_a_condition_that_a_constant_decides():
    def peaks(x, least=None):
        found = np.flatnonzero(x > 0)
        if found.size and least is not None:
            found = found[x[found] >= least]
        return found

    check(peaks, X)


SCALE = 2.0


class Base:
    pass


def test_looking_up_by_name():
    def looked_up(x):
        if "warned" not in globals() and globals().get("SCALE") == 2:
            x = x * globals()["SCALE"]
        result = collections.namedtuple("Result", "root count")
        found = result(importlib.import_module("numpy").sqrt(abs(x)), len(Base.__subclasses__()))
        return typing.cast(list, list(x[x > 0])), found.root, found.count

    compiled = check(looked_up, X)

    class Derived(Base):
        pass

    check(looked_up, X, compiled=compiled)
    refused(lambda: list(globals()), match="constant names")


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


def test_a_set_in_a_message_and_in_a_test(capsys):
    def validated(x):
        kinds = {int(value) for value in x * 2}
        print(f"{sorted(kinds)}")
        if any(kind > 1 for kind in kinds):
            raise ValueError("unknown kinds %s" % kinds)  # noqa: UP031
        return len(set(abs(kind) for kind in kinds))

    compiled = check(validated, X)
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    with pytest.raises(ValueError, match=r"unknown kinds \{4\}"):
        compiled(np.full(40, 2.0))


class Diverged(RuntimeError):
    def __init__(self, size):
        super().__init__("diverged")
        self.size = size


def test_what_an_exception_holds():
    def grow(value):
        for _ in range(5):
            if (value := value * 2) > 20:
                raise Diverged(value)
        return value

    def sizes(x, name="size"):
        total = 0.0
        for value in x:
            try:
                total += grow(value)
            except Diverged as error:
                total -= getattr(error, name) + len(error.args[0])
        return total

    check(sizes, X)
    refused(sizes, X, "absent", match="`absent` of an exception")


def test_a_derivative_is_refused_only_on_the_path_that_cannot_be_compiled():
    def energy(x):
        if x[0] > 2:
            x = np.ma.masked_less(x, 0).filled(0)
        return np.sum(x**2)

    gradient = plait.grad(energy)
    np.testing.assert_allclose(gradient(X), 2 * X)
    with pytest.raises(plait.CompileError, match=r"x = np.ma.masked_less"):
        gradient(X + 3)
    refused(energy, X, match="masked_less")


PARTICLE = np.dtype([("position", "f8", 2), ("mass", "f4"), ("id", "i4"), ("born", "M8[D]")])


def test_making_records():
    def particles(x):
        made = np.zeros(len(x), PARTICLE)
        made["position"], made["id"] = x[:, None], np.arange(len(x))
        for _ in range(9):
            made["position"] *= 1.5
        spare = np.ones_like(made[:2])
        return np.concatenate([made[x > 0], spare]), np.ones((2, 3), dtype="i2,f8")["f1"]

    check(particles, X[:9], compiled=check(particles, X))
    has_slope(lambda x: np.sum(particles(x)[0]["position"] ** 2), X)


def test_records_from_rows():
    def table(x):
        rows = [(k % 3, value, value > 0) for k, value in enumerate(x) if value > -0.9]
        made = np.array(rows, dtype=[("group", "i2"), ("value", float), ("is_up", bool)])
        return np.sort(made, order="is_up"), np.sort(made)["value"]

    check(table, X)
    refused(lambda: np.zeros(3, [("name", "U4")]), match="field of <U4")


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


def test_the_name_of_an_exception(capsys):
    def logarithms(x):
        total = 0.0
        for value in x[:6]:
            try:
                total += math.log(value)
            except ValueError as error:
                print(type(error).__name__, error.__class__.__name__)
        return total

    def tested(value):
        try:
            return math.log(value)
        except ValueError as error:
            return type(error) is ValueError

    check(logarithms, X, rtol=1e-15)
    assert capsys.readouterr().out.split() == ["ValueError"] * 4 * np.sum(X[:6] < 0)
    refused(tested, -1.0, match="the class of an exception")


def test_a_table_as_an_array():
    table = pytest.importorskip("pandas").DataFrame({"a": X, "b": X**2, "name": "run"})

    def fitted(x):
        return np.sum((x @ table[["b", "a"]].to_numpy()) ** 2) + np.asarray(table["a"]) @ x + table.shape[1]

    check(fitted, X, rtol=1e-14)
    has_slope(fitted, X)


def test_a_loop_that_python_is_given_raises_nothing_of_its_own():
    def by_threshold(x):
        found = {}
        for least in enumerate(np.linspace(0, 1, 3)): found[f"{least}"] = x.sum()  # fmt: skip # noqa: E701
        return sum(found.values())

    with pytest.raises(plait.CompileError):
        plait.grad(by_threshold)(X)


def test_a_refusal_is_not_met_in_full_by_each_caller(monkeypatch):
    def innermost(x):
        for name in "ab" * 300:
            x = x + 1 if x[0] > len(name) else x
        return x

    def middle(x):
        return innermost(x) + 1

    spent = []
    spend = budget.Budget.spend_join
    monkeypatch.setattr(budget.Budget, "spend_join", lambda *args: spent.append(1) or spend(*args))
    monkeypatch.setattr(budget, "MOST_JOINS", 200)
    monkeypatch.setattr(budget, "_LEAST_JOINS", 10)
    monkeypatch.setattr(iteration, "_SHORT", 1000)
    with pytest.warns(plait.FallbackWarning):
        np.testing.assert_array_equal(plait.jit(lambda x: middle(x))(X), middle(X))
    assert len(spent) < 300


def test_the_class_of_a_value():
    check(lambda x: [v.__class__ for v in (x, x[0], float(x[0]), collections.defaultdict(int))], X)


def test_a_search_of_a_set_may_not_stop_before_an_error():
    refused(lambda x: all(1 / k > 5 for k in {int(3 * a) for a in x}), X, match="run time")


def test_what_a_value_has_is_not_what_its_class_has():
    def model(x):
        return x

    def asked(x, times):
        names = ("__call__", "__name__", "__dict__", "mro", "__len__", "weight")
        found = [hasattr(value, name) for value in (x, x[0], len(x), model, lambda: 0) for name in names]
        return found, getattr(x, "__name__", None), x.__array_priority__, x.__hash__, hasattr(times, "mro")

    compiled = check(asked, X, np.arange(3).astype("M8[D]"))
    model.weight = 2
    check(asked, X, np.arange(3).astype("M8[D]"), compiled=compiled)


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


def test_things_that_are_equal_without_being_one_object():
    refused(lambda x: x.sum == x.sum, X, match="comparing these")
    refused(lambda x: range(len(x[x > 0])) == range(3), X, match="comparing these")
    refused(lambda x: Fraction(1, 2) * x[0], X, match="Fraction")


def test_runs_of_equal_keys():
    def runs(x):
        by_sign = [(key, sum(group)) for key, group in itertools.groupby(x, key=lambda a: a > 0)]
        return by_sign, [(key, list(group)) for key, group in itertools.groupby("aabca")]

    check(runs, X)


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


def test_names_that_data_chooses():
    def methods(x):
        found = []
        for k, name in enumerate(("a", "b", "c", "d", "e", "f", "g", "h", "i")):
            if x[k] > 0:
                found.append(name)
        return found, found[0] == "a"

    check(methods, -X, compiled=check(methods, X))


def test_lists_of_lists_from_an_array():
    def eliminated(x):
        rows = x.reshape(5, 8).tolist()
        kept = copy.deepcopy(rows)
        for k in range(1, min(len(x[x > 0.9]), 5)):
            rows[k][k], kept[0][k] = rows[k - 1][k] * 2, 0.0
        return rows, kept

    check(eliminated, X)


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


def test_the_powers_of_a_matrix_in_a_loop():
    def series(x):
        return sum(np.linalg.matrix_power(x[:9].reshape(3, 3), k)[0, 1] for k in range(-2, 40)) / 1e3

    has_slope(series, X / 2)


def test_a_little_arithmetic_amid_many_objects_is_left_to_python():
    settings = tuple(types.SimpleNamespace(rate=k / 7) for k in range(30))

    def total(x):
        return sum([setting.rate for setting in settings], x)

    compiled = plait.jit(total)
    assert compiled(1.0) == total(1.0)
    settings[0].rate = np.ones(2)
    np.testing.assert_array_equal(compiled(1.0), total(1.0))
    assert compiled.cache_info().compiles == 1
