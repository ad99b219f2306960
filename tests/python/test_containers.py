"""Lists, dicts, iterators and the builtins that work on them."""

import copy
import functools
import itertools
import operator

import numpy as np
from oracle import check
from python_programs import COUNTS, MIXED, agrees

import plait

LONG = [(np.sin(np.arange(100.0)),)]


@agrees()
def test_builtins(x):
    return (
        (min(x), max(x, key=abs), sum(x), sum(v * v for v in x if v > 0), max(0, x[0], x[1])),
        (any(v > 4 for v in x), all(x), list(reversed(x)), list(zip(x, x[2:])), list(map(abs, x))),
        (functools.reduce(operator.mul, x), max(range(8), key=lambda i: x[i]), min(x[x > 9], default=None)),
    )


@agrees()
def test_sorted(x):
    pairs = [(v, i) for i, v in enumerate(x)]
    pairs.sort(reverse=True)
    return sorted(x), sorted(range(8), key=lambda i: abs(x[i])), pairs, sorted([x[1], 0.0]), sorted("ba")


@agrees(LONG)
def test_sorted_of_run_time_length(x):
    return sorted(v for v in x if v > 0), sorted(range(len(x)), key=lambda i: x[i])[:3]


@agrees()
def test_iter_and_next(x):
    items = iter(x)
    total = next(items)
    for value in items:
        total += value * next(items, 2.0)
    return total, next((i for i, v in enumerate(x) if v > 2), None), next(iter({"a": 1}))


def states(x):
    while True:
        x *= 0.5
        yield x


@agrees()
def test_endless_generators_run_in_step(x):
    total = 0.0
    for k, state in enumerate(states(x)):
        total += state[0] * k
        if abs(state[0]) < 0.01:
            break
    for _, state in zip(range(3), states(x)):
        total += state[1]
    for k in itertools.count(1):
        if k * k > total + 30:
            break
    return total, k, [state[2] for state in itertools.islice(states(x), 1, 4)]


@agrees()
def test_itertools(x):
    pairs = sum(x[i] * x[j] for i, j in itertools.combinations(range(4), 2))
    steps = [b - a for a, b in itertools.pairwise(x)]
    return pairs, steps, list(itertools.chain(x[:2], [1])), list(itertools.accumulate(x))


@agrees()
def test_lists_built_conditionally(x):
    peaks, rows, flags = [], [x], []
    for i in range(1, 7):
        if x[i] > x[i - 1]:
            peaks.append((i, x[i]))
            rows.append(rows[-1] * 2)
        flags += [x[i] > 0]
    return peaks, np.array(rows), flags, len(peaks), peaks[-1] if peaks else None


@agrees(COUNTS)
def test_list_as_a_stack(x):
    stack = [0]
    for value in x:
        while stack and stack[-1] > value:
            stack.pop()
        stack.append(value)
    stack.insert(1, 7)
    stack.remove(7)
    del stack[0]
    return stack, stack.count(2), stack.index(stack[-1]), 8 in stack, copy.copy(stack), stack[::-1]


@agrees([(np.arange(n) % 7, np.arange(n + 3) % 5) for n in (5, 90, 70)])
def test_rows_of_a_table_as_lists(a, b):
    previous = list(range(len(b) + 1))
    for i, p in enumerate(a):
        row = [i + 1]
        for j, q in enumerate(b):
            row.append(min(previous[j + 1] + 1, row[j] + 1, previous[j] + int(p != q)))
        previous = row
    return previous


@agrees()
def test_list_rebuilt_by_concatenation(x):
    kept = []
    for value in x:
        if value > 0:
            kept = kept + [value]
    return kept


@agrees()
def test_nested_lists(x):
    table = [[0.0] * 4 for _ in range(3)]
    for i in range(3):
        for j in range(4):
            table[i][j] = x[i] * x[j] + table[i - 1][j]
    groups = []
    for i in range(5):
        group = []
        for j in range(i):
            group.append(x[j])
        groups.append(group)
    return table, groups


@agrees()
def test_long_list_of_arrays_is_written(x):
    rows = [np.zeros(2) for _ in range(40)]
    rows[3][0] = x[0]
    return rows[3], rows[4]


@agrees()
def test_one_of_two_lists_is_changed(x):
    low, high = [], []
    for value in x:
        (low if value < 0 else high).append(value)
    return low, high


def changed_and_chosen(x):
    first = [x[0]]
    if x[0] > 0:
        first[0] = x[1]
        chosen = first
    else:
        chosen = first[:]
    return chosen


def test_list_that_is_changed_and_chosen_in_one_branch():
    check(changed_and_chosen, -MIXED, compiled=check(changed_and_chosen, MIXED))


@agrees(COUNTS, raises=...)
def test_dict_with_run_time_keys(x):
    weights = {1: 0.5, 3: 2.0, 4: 1.5}
    return sum(weights.get(k, 0.0) for k in x), x[1] in weights, weights[x[0]]


@agrees()
def test_dicts(x):
    stats = {"low": 0, "high": 0, "trace": []}
    for value in x:
        stats["low" if value < 0 else "high"] += 1
        stats["trace"].append(value)
    return stats, {name: x * k for k, name in enumerate("ab")}, dict(zip("pq", x), r=1)


@agrees([(MIXED, n) for n in (3, 5, 8)])
def test_ranges_of_run_time_length(x, n):
    return [x[i] for i in range(n)[::-1]], range(1, n)[-1], 4 in range(n), list(range(n, 0, -2))


@agrees([(MIXED, [1.0]), (MIXED, []), (MIXED, [2.0, 3.0])], raises=...)
def test_callers_list_is_appended_to(x, log):
    for value in x:
        if value == 0:
            raise ValueError(len(log))
        log.append(value)


def test_a_growing_history_costs_few_compiles():
    def record(x, history):
        history.append({"loss": x[0], "state": x * len(history)})

    compiled, history, expected = plait.jit(record, strict=True), [], []
    for _ in range(12):
        compiled(MIXED, history)
        record(MIXED, expected)
    np.testing.assert_equal(history, expected)
    assert compiled.cache_info().compiles <= 2


def test_lists_of_numbers_of_any_length_cost_few_compiles():
    def horner(x, coefficients):
        total = np.zeros_like(x)
        for c in reversed(coefficients):
            total = total * x + c
        coefficients[0] = total[0].item()
        return total, np.array(coefficients)

    compiled = None
    for n in range(1, 60, 3):
        compiled = check(horner, MIXED, [1 / k for k in range(1, n + 1)], compiled=compiled)
    assert compiled.cache_info().compiles <= 3


@agrees()
def test_list_of_arrays_at_run_time_positions(x):
    ks = [np.zeros(2) for _ in range(3)]
    for v in x:
        ks[int(abs(v)) % 3] += v
    return ks


@agrees()
def test_deepcopy_keeps_sharing(x):
    a = copy.deepcopy([x, x])
    a[0][0] = 9
    return a[1][0]


@agrees()
def test_work_list(x):
    todo = [(0, 8)]
    t = 0.0
    while todo:
        a, b = todo.pop()
        if b - a == 1:
            t += x[a]
        else:
            todo.append((a, (a + b) // 2))
            todo.extend([((a + b) // 2, b)])
    return t


@agrees()
def test_permutation_as_a_list(x):
    p = list(range(8))
    for i in range(8):
        k = int(np.argmax(x[i:])) + i
        p[i], p[k] = p[k], p[i]
    return p, x[p]


@agrees()
def test_arrays_of_different_lengths(x):
    parts = []
    for i in range(3):
        parts.append(x[x > i])
    return np.concatenate(parts)


@agrees()
def test_generator_that_skips_and_returns(x):
    def g(n):
        for i in range(n):
            if x[i] < 0:
                continue
            if x[i] > 4:
                return
            yield from (x[i], i * 1.0)

    return list(g(8))


@agrees()
def test_tuples_are_ordered(x):
    return min((abs(v), i) for i, v in enumerate(x)), (x[0], 1) <= (x[0], 1, 0)


@agrees()
def test_write_in_a_loop_that_is_captured_again(x):
    y, parts = x * 2, None
    for i in range(3):
        y += 1
        parts = [*(parts or []), x[x > i]]
    return y, np.concatenate(parts)


def test_a_loop_over_a_dict_sees_values_that_it_changes():
    def f(table):
        seen = []
        for key, value in table.items():
            table["last"] = value + 1
            seen.append((key, value))
        return seen

    check(f, {"first": 1.5, "last": 0.0})


def adds_a_key(x):
    table = {"only": x}
    for value in table.values():
        table["new"] = value


def appends_in_the_last_iteration(x):
    pending = [1, 2]
    for position, item in enumerate(pending):
        if item == 2:
            pending.append(3)
        x = x + position
    return x


def appends_unless_it_stops(x):
    pending = [1]
    for item in pending:
        if x[0] > item:
            break
        if item < 3:
            pending.append(item + 1)
        x = x - 1
    return x


def test_a_container_that_grows_in_the_last_iteration():
    x = np.zeros(2)
    check(adds_a_key, x, raises=RuntimeError, compiled=plait.jit(adds_a_key))
    for function in (appends_in_the_last_iteration, appends_unless_it_stops):
        check(function, x)


def test_the_callers_list_is_itself_where_a_branch_returns_it():
    def f(x, items):
        return items if x[0] > 0 else [v for v in x if v < 0]

    compiled, items = plait.jit(f, strict=True), [1.0, 2.0]
    assert compiled(np.ones(3), items) is items
    assert compiled(-np.ones(3), items) == [-1.0] * 3
