"""What whole programs do with values whose kind data decides, and how much code they take."""

import dataclasses
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from oracle import check
from scipy import stats

import plait

X = np.random.default_rng(0).normal(size=48)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def labels_that_start_as_none(x):
    labels = [None] * len(x)
    for k in np.argsort(x):
        labels[k] = int(k) % 5
    return np.array(labels)


@program
def pairs_as_lists(x):
    simplex = [[x[k : k + 2] * 1, x[k]] for k in range(40)]
    for k, a in enumerate(x[:40]):
        simplex[int(abs(a) * 9)] = [simplex[k][0] * 2, a]
    return np.stack([row[0] for row in simplex]), np.array([row[1] for row in simplex])


def grown(x):
    if len(x) < 4:
        return {"value": x.max()}
    split = x.max() / 2 + x.min() / 2
    return {"split": split, "left": grown(x[x <= split]), "right": grown(x[x > split])}


@program
def dicts_as_records(x):
    tree, found = grown(x), []
    for a in x:
        node = tree
        while "value" not in node:
            node = node["left"] if a <= node["split"] else node["right"]
        found.append(node["value"])
    return found


def step_or_none(u):
    return u / 2 if u.max() > 0.1 else None


@program
def none_that_never_gets_there(x):
    steps, pair = [], None
    while len(steps) < 9 and (half := step_or_none(x)) is not None:
        steps.append(half)
        x, pair = x - half, (x[0], x[1])
    return steps, math.copysign(*pair)


@dataclasses.dataclass
class Agent:
    fitness: float
    number: int

    def __lt__(self, other):
        return self.fitness < other.fitness


@program
def objects_sorted_and_sampled(x):
    agents = [Agent(np.round(a), k) for k, a in enumerate(x)]
    for agent in random.Random(1).sample(agents, 3):
        agent.fitness += 1
    agents.sort(reverse=True)
    return [a.number for a in agents]


@program
def frozensets_as_keys(x):
    edges = Counter(frozenset((round(a), round(b))) for a, b in zip(x, x[::-1]))
    return [(sorted(edge), count) for edge, count in edges.items()]


@program
def unions_of_many(x):
    groups, seen = {}, set()
    for k, a in enumerate(x):
        groups.setdefault(round(a), set()).add(k % 11)
    seen |= set().union(*(groups[k] for k in groups if k))
    return list(seen)


@program
def columns_as_weights(x):
    depths, weights = zip(*[(a, round(a * 4)) for a in x if a > 0])
    return np.histogram(depths, bins=3, range=(0, 2), weights=weights)[0]


@program
def updates_that_move_entries(x):
    totals = defaultdict(float)
    for a in x:
        totals[round(a)] += a
        totals[round(a)] += totals[round(a * 50)] + 1
    return totals


@program
def uneven_arrays_walked_backwards(x):
    parts = [x[: int(abs(a) * 9) + 1] * 2 for a in x]
    return [part[-1] for part in reversed(parts[:-1])]


@program
def labelled_results(x):
    rows, log = [], ["start"]
    for k, a in enumerate(x):
        if a > 0:
            rows.append({"name": f"run {k}", "values": [a]})
            log.append(f"{a:.1f}" if a > 1 else "small")
    rows[2]["values"].append(1.0)
    return rows, max(rows, key=lambda row: row["values"][0])["name"] + "!", ", ".join(log), sorted(log)


@program
def few_distinct(x):
    rng = np.random.default_rng(3)
    return [rng.choice(x, 3, replace=False) for _ in x], rng.random()


@program
def a_test_result_unpacked(x):
    statistic, chance = stats.kendalltau(x[:24], x[24:])
    return statistic, chance


@program
def names_zipped_with_a_librarys_array(x):
    return dict(zip("abc", np.unique(x)))


@program
def columns_of_a_stored_list(x):
    groups = defaultdict(list)
    for k, a in enumerate(x):
        groups[round(a)].append((k, a))
    return [np.dot(*map(np.array, zip(*pairs))) > 0 for pairs in groups.values()]


@program
def characters_looked_up(x):
    letters = ["ACGT"[int(abs(a) * 9) % 4] for a in x]
    return [("GATC".index(c), "AC".find(c), "AAC".count(c)) for c in letters]


@program
def subscripts_that_are_joined(x):
    return np.einsum("".join(c for c in "ij") + "->ji", x.reshape(6, 8))


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(function):
    check(function, X)


def test_a_list_of_two_kinds_is_left_to_python():
    def some(x):
        return np.array([None if a > 0 else a for a in x])

    with pytest.raises(plait.CompileError, match="differ in type"):
        plait.jit(some, strict=True)(X)
    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(some)(X).tolist() == some(X).tolist()


def test_objects_without_an_order_are_left_to_python():
    with pytest.raises(plait.CompileError, match="not an order"):
        plait.jit(objects_sorted_and_sampled, strict=True)(np.where(np.arange(48) == 20, np.nan, X))


@pytest.mark.parametrize("digits", [0, 1, 2, 15])
def test_rounding_to_decimals(digits):
    x = np.r_[np.arange(-2000, 2000) / 200, 2.675, 0.285, -0.001, 1e15 + 0.25, 1e300, np.inf, np.nan, X]
    check(lambda x: [round(a, digits) for a in x.tolist()], x)


def test_binomials_in_a_loop():
    pairs = np.array(
        [(n, k) for n in (0, 1, 5, 59, 60, 61, 62) for k in range(0, 66, 3)] + [(2**20 - 1, 3), (2**21, 2)]
    )
    check(lambda pairs: [math.comb(n, k) for n, k in pairs], pairs)
    check(lambda pairs: [math.comb(n, -k) for n, k in pairs], pairs, raises=ValueError)


def loops_in(function, *args):
    return plait.explain(plait.jit(function, strict=True), *args).stage("capture").count("= loop")


def halvings(a):
    count = 0
    for scale in (2, 3, 5, 7, 11, 13, 17, 19):
        while abs(a) > 1 / scale:
            a, count = np.sin(a) / scale, count + 1
    return count


def test_a_short_comprehension_with_a_long_body_stays_a_loop():
    def counts(x):
        return [halvings(a) for a in x]

    check(counts, X[:30])
    assert loops_in(counts, X[:30]) <= 2 * loops_in(counts, X[:1]) + 1


def test_it_is_unrolled_if_its_length_must_be_known():
    def widths(x):
        first, *_, last = [np.full(2, halvings(a)) for a in x[:12]]
        first[0] = 7
        return first, last

    check(widths, X)


def spelled(x):
    text = ""
    for a in x:
        text += "+" if a > 0 else "-"
    return text


def nested(x):
    trees = {k: (k, 1) for k in range(len(x))}
    for k, a in enumerate(x):
        trees[k] = ((trees[int(a > 0)][0], trees[k][0]), 2)
    return len(trees)


@pytest.mark.parametrize(("function", "cause"), [(spelled, "grows"), (nested, "nested to a depth")])
def test_what_would_grow_without_end_is_named(function, cause):
    with pytest.raises(plait.CompileError, match=cause):
        plait.jit(function, strict=True)(np.tile(X, 100))


def test_an_option_that_is_made_at_run_time():
    with pytest.raises(plait.CompileError, match="string that is made at run time"):
        plait.jit(lambda x: np.einsum(f"i{'j' * int(x[0] > 9)}->", x), strict=True)(X)
