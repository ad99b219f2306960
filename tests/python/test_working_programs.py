"""What whole programs do round their arithmetic: chains, records, labels, look-ups and reports."""

import collections
import copy
import dataclasses
import importlib
import itertools
import math
import types
import typing
from fractions import Fraction

import numpy as np
import pytest
from oracle import check
from working import X, has_slope, refused

import plait
from plait.capture.core import budget
from plait.capture.python import iteration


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


def test_labels_that_are_written_as_numbers():
    def rename(groups, codes):
        codes[0] = ord("b")
        return (groups == "b").sum()

    groups = np.array(["a", "b"])
    compiled = check(rename, groups, np.zeros(2, np.uint32))
    with pytest.raises(plait.CompileError, match="holds strings, shares memory"):
        compiled(groups, groups.view(np.uint32))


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
    monkeypatch.setattr(iteration, "SHORT", 1000)
    with pytest.warns(plait.FallbackWarning):
        np.testing.assert_array_equal(plait.jit(lambda x: middle(x))(X), middle(X))
    assert len(spent) < 300


def test_the_class_of_a_value():
    check(lambda x: [v.__class__ for v in (x, x[0], float(x[0]), collections.defaultdict(int))], X)


def test_a_search_of_a_set_meets_errors_in_pythons_order():
    check(lambda x: all(1 / k > 5 for k in {int(3 * a) for a in x}), X, raises=...)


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


def test_things_that_are_equal_without_being_one_object():
    refused(lambda x: x.sum == x.sum, X, match="comparing these")
    refused(lambda x: range(len(x[x > 0])) == range(3), X, match="comparing these")
    refused(lambda x: Fraction(1, 2) * x[0], X, match="Fraction")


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


def test_the_powers_of_a_matrix_in_a_loop():
    def series(x):
        return sum(np.linalg.matrix_power(x[:9].reshape(3, 3), k)[0, 1] for k in range(-2, 40)) / 1e3

    has_slope(series, X / 2)


@pytest.mark.cpu
def test_a_little_arithmetic_amid_many_objects_is_left_to_python():
    settings = tuple(types.SimpleNamespace(rate=k / 7) for k in range(30))

    def total(x):
        return sum([setting.rate for setting in settings], x)

    compiled = plait.jit(total)
    assert compiled(1.0) == total(1.0)
    settings[0].rate = np.ones(2)
    np.testing.assert_array_equal(compiled(1.0), total(1.0))
    assert compiled.cache_info().compiles == 1


def test_merging_the_lists_of_a_dict():
    def clusters(x):
        members = {k: [k] for k in range(8)}
        while len(members) > 2:
            _, a, b = min(
                (abs(x[members[a]].mean() - x[members[b]].mean()), a, b)
                for a, b in itertools.combinations(members, 2)
            )
            members[a].extend(members.pop(b))
        return members

    check(clusters, X)


def test_times_in_a_list_of_run_time_length():
    def gaps(x, times):
        return [(times[k], times[k + 1] - times[k], x[k]) for k in range(len(x) - 1) if x[k] > 0]

    times = np.arange(40).astype("M8[h]")
    check(gaps, X, times)
    refused(lambda x, t: np.array([t[k] for k in range(40) if x[k] > 0]), X, times, match="times|run-time")


def test_a_method_of_a_distribution_that_a_variable_holds():
    density = pytest.importorskip("scipy.stats").nakagami.pdf
    has_slope(lambda x: np.sum(density(x + 2, 2.0)), X)


def test_only_what_is_looked_up_in_a_large_table_is_checked():
    table = {("from", str(k)): [float(k)] for k in range(99)}

    def looked_up(x, rows):
        return x * rows["from", "7"][0]

    compiled = check(looked_up, X, table)
    table["from", "8"], table["from", "7"] = None, [2.0]
    check(looked_up, X, table, compiled=compiled)
    assert compiled.cache_info().compiles == 1
    table = {str(k): [float(k)] for k in range(40)}
    check(lambda rows: sum(row[0] for row in rows.values()), table)
    assert plait.grad(lambda rows: rows["7"][0] ** 2)(table)["7"] == [14.0]


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_long_unrolled_recursion_is_left_to_python(monkeypatch):
    class Link:
        def __init__(self, value, rest):
            self.value, self.rest = value, rest

        def __iter__(self):
            yield self.value
            if self.rest is not None:
                yield from self.rest

    def chained(x):
        head = None
        for value in x:
            if value > 0:
                head = Link(value, head)
        return list(head)

    spent, spend = [], budget.Budget.spend_join
    monkeypatch.setattr(budget.Budget, "spend_join", lambda *args: spent.append(1) or spend(*args))
    check(chained, np.linspace(-1, 2, 12), compiled=plait.jit(chained))
    assert len(spent) < 2000
