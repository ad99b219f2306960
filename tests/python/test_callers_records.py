"""Long lists of the caller's objects, named tuples and strings, which are data and not constants."""

import copy
import dataclasses
import math
from collections import Counter, namedtuple

import numpy as np
import pytest
from oracle import check
from scipy import integrate, optimize

import plait
from plait.capture.python.stored.importing import Flattened

Reading = namedtuple("Reading", "site value")


@dataclasses.dataclass
class Trial:
    time: float
    is_correct: bool
    subject: str

    @property
    def speed(self):
        return 1 / self.time


def trials(seed, count=300):
    rng = np.random.default_rng(seed)
    return [Trial(0.2 + rng.random(), rng.random() < 0.8, f"S{rng.integers(40)}") for _ in range(count)]


def fastest(items):
    correct = Counter(trial.subject for trial in items if trial.is_correct)
    return max(items, key=lambda trial: trial.speed), correct


def test_objects_are_read_and_given_back_as_themselves():
    compiled = plait.jit(fastest, strict=True)
    for items in (trials(0), trials(1)):
        best, counts = compiled(items)
        assert best is fastest(items)[0] and list(counts.items()) == list(fastest(items)[1].items())
    assert compiled.cache_info().compiles == 1
    items[7].time = 0.01
    assert compiled(items)[0] is items[7]


def test_a_gradient_over_them():
    def cost(rate, items):
        return sum(rate * rate * trial.time for trial in items if trial.is_correct)

    assert plait.grad(cost)(1.5, trials(0)) == pytest.approx(cost(1.5, trials(0)) / 0.75)


def test_named_tuples_and_strings():
    readings = [Reading(trial.subject, trial.time) for trial in trials(2)]
    check(lambda rows, name: [row.value for row in rows if row.site == name], readings, "S3")


def slowed(items, first):
    for trial in items:
        if trial.is_correct:
            trial.time += 1
    return first.time


def changed_by_another_name(items, first):
    first.time = 100.0
    return max(trial.time for trial in items if trial.time > 0.5)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("function", [slowed, changed_by_another_name])
def test_changes_are_not_lost(function):
    compiled = plait.jit(function)
    for is_among_them in (False, True):
        ours, theirs = trials(0), trials(0)
        firsts = [x[0] if is_among_them else trials(5)[0] for x in (ours, theirs)]
        assert compiled(ours, firsts[0]) == function(theirs, firsts[1]) and ours == theirs


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    y: float


def nearest_others(rows):
    points, found = [Point(*row) for row in rows], []
    for p in points:
        best = math.inf
        for q in points:
            if q is not p and (distance := abs(p.x - q.x) + abs(p.y - q.y)) < best:
                while distance > 0.5:
                    distance /= 2
                best = distance
        found.append(best)
    return found


def test_a_long_loop_over_objects_is_not_unrolled():
    rows = np.random.default_rng(0).random((30, 2))
    compiled = check(nearest_others, rows)
    assert plait.explain(compiled, rows).stage("capture").count("= loop") < 100


def test_what_a_solver_gives_has_the_types_of_what_it_took():
    def fitted(t):
        flow = integrate.solve_ivp(lambda _, y: -y, (0, 9), t[:1], t_eval=np.arange(10))
        found, _ = optimize.curve_fit(lambda x, a, b: a * x + b, flow.t, flow.y[0])
        return flow.t, math.hypot(*found)

    check(fitted, np.ones(3), rtol=1e-6)


def test_columns_of_a_generator():
    def phases(x):
        values, names = zip(*((a, "+" if a > 0 else "-") for a in x))
        return np.max(values), names.count("+"), "*" * int(x[0] > 0)

    check(phases, np.linspace(1, -1, 50))


class Model:
    def __init__(self, count):
        self.agents = trials(0, count)
        for agent in self.agents:
            agent.model = self


def test_back_references_are_not_copied_without_end():
    assert Flattened(Model(2000).agents).layout is None
    check(lambda model: sum(agent.time for agent in model.agents), Model(100))


def test_a_list_is_copied_only_for_a_loop():
    compiled = plait.jit(lambda items: items[0].time + len(items), strict=True)
    assert "loop" not in plait.explain(compiled, trials(0)).stage("capture")


def test_a_deep_copy_keeps_what_they_share():
    def shifted(items):
        twins = copy.deepcopy(items)
        for trial in twins:
            trial.time += 1
        return twins[0].time

    assert plait.jit(shifted, strict=True)(trials(0, 50) * 2) == shifted(trials(0, 50) * 2)


def test_a_member_that_is_also_a_changed_argument():
    items = trials(0, 80)
    assert plait.jit(changed_by_another_name, strict=True)(items, items[3]) == 100


class Resetting:
    def __setstate__(self, state):
        self.count = 0


class Row(Reading):
    weight = 1.0


def test_what_a_copy_would_lose_is_refused():
    row, counted = Row("a", 1.0), Resetting()
    row.weight = counted.count = 5
    for function, given in [(lambda x: x.weight, row), (lambda x: copy.copy(x).count, counted)]:
        with pytest.raises(plait.CompileError):
            plait.jit(function, strict=True)(given)


def test_each_key_of_many_dicts_keeps_its_own_type():
    def columns(trials):
        block = [x for x in trials if x["kind"] == "easy"]
        return np.array([x["is_right"] for x in block]), np.array([x["time"] for x in block]), block[0]

    trials = [{"kind": ("easy", "hard")[k % 2], "time": k / 7, "is_right": k % 3 > 0} for k in range(300)]
    check(columns, trials)
