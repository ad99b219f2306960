"""Containers and objects whose sizes, keys and links depend on data."""

import bisect
import collections
import dataclasses
import heapq
import pickle

import numpy as np
import pytest
from oracle import check

import plait

RNG = np.random.default_rng(0)
KEYS, OTHERS, WEIGHTS = RNG.integers(0, 40, 300), RNG.integers(0, 40, 300), RNG.random(300)
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def spelled(value):
    """With types, order and sharing."""
    if isinstance(value, set):
        return sorted(map(repr, value))
    if isinstance(value, tuple):
        return type(value), list(map(spelled, value))
    return repr(value), len(pickle.dumps(value)) if isinstance(value, Node) else None


def outcome(function, *args):
    try:
        return spelled(function(*args))
    except (KeyError, IndexError, RuntimeError, TypeError, ValueError) as error:
        return type(error), repr(error.args) if isinstance(error, KeyError) else None


@program
def totals(keys, others, weights):
    sums = {}
    for key, weight in zip(keys, weights):
        sums[key] = sums.get(key, 0) + weight
    return sums


@program
def tuple_and_float_keys(keys, others, weights):
    seen = {(0, 0): "origin"}
    for a, b, w in zip(keys, others, weights):
        seen.setdefault((int(a) % 5, b // 10 * 1.0), None if w < 0.5 else float(w))
    return seen, (1.0, 2) in seen, (1.5, 2) in seen


@program
def deletions_keep_the_order(keys, others, weights):
    table, gone = {}, []
    for a, b in zip(keys, others):
        table[a] = b
        if b in table:
            gone.append(table.pop(b))
        if len(table) > 15:
            gone.append(table.popitem()[0])
        if a == 7 and b < 3:
            table.clear()
    return table, gone, [k + v for k, v in table.items()], sum(table.values())


@program
def a_missing_key(keys, others, weights):
    table = {int(k): 1 for k in keys}
    return table[41]


@program
def sets(keys, others, weights):
    first, second = set(), {x for x in others if x % 3}
    for key in keys[:50]:
        first.add(key)
        first.discard(key - 1)
    return (
        first,
        sorted(first & second),
        first - second,
        len(first | second),
        first == second,
        max(first, default=0),
    )


@program
def counting(keys, others, weights):
    counts, groups = collections.Counter(keys[:100]), collections.defaultdict(list)
    nested = collections.defaultdict(lambda: collections.defaultdict(float))
    for a, b, w in zip(keys, others, weights):
        counts[b] += 1
        groups[a].append((b, w))
        nested[a % 3][b % 4] += w
    return counts, counts.most_common(3), groups, {k: dict(v) for k, v in nested.items()}


@program
def shortest_paths(keys, others, weights):
    edges = [[] for _ in range(40)]
    for a, b, w in zip(keys, others, weights):
        edges[a].append((int(b), w))
    distance, heap = {0: 0.0}, [(0.0, 0)]
    while heap:
        so_far, node = heapq.heappop(heap)
        if so_far > distance[node]:
            continue
        for neighbour, weight in edges[node]:
            if so_far + weight < distance.get(neighbour, np.inf):
                distance[neighbour] = so_far + weight
                heapq.heappush(heap, (so_far + weight, neighbour))
    return distance


@program
def deques(keys, others, weights):
    queue, window, log = collections.deque([1]), collections.deque(maxlen=5), []
    for a, b in zip(keys.tolist(), others.tolist()):
        queue.append(a) if a % 2 else queue.appendleft(a)
        window.append(b) if a % 7 else window.appendleft(b)
        if b % 3 == 0:
            log.append(queue.popleft() if b % 2 else queue.pop())
        queue.rotate(b - 20)
        log.append(sum(window) + window[0] - window[-1])
    return queue, window, log


@program
def heaps_and_sorted_lists(keys, others, weights):
    heap, ordered = list(keys), []
    heapq.heapify(heap)
    for other in others:
        bisect.insort(ordered, heapq.heappushpop(heap, other))
    return heap, ordered, bisect.bisect_left(ordered, 20), bisect.bisect(weights, 0.5, key=lambda w: 1 - w)


@program
def a_grid(keys, others, weights):
    n = len(keys) // 10 + 2
    grid = [[0] * n for _ in range(n)]
    for i in range(n):
        for j in range(1, n):
            grid[i][j] = grid[i][j - 1] + grid[i - 1][j] % 7 + (0.5 if i == j else 1)
    return grid, np.array(grid), np.sum(grid[-1])


@program
def a_list_that_grows_under_its_loop(keys, others, weights):
    order = [len(keys)]
    for number in order:
        if number > 1:
            order.extend([number // 2, number // 3])
    return order


@program
def aliases(keys, others, weights):
    buckets, chosen = {}, []
    for a, b in zip(keys, others):
        row = buckets.setdefault(a % 6, [])
        row.insert(b - 20, int(b))
        if len(row) > 8:
            row.remove(row[3])
            row.reverse()
            del row[1]
            chosen.append(row)
    for row in chosen:
        row.sort()
        row += [0]
    return buckets, [row is chosen[0] for row in chosen], [row == chosen[0] for row in chosen]


@program
def arrays_by_key(keys, others, weights):
    pieces = {}
    for k in range(len(keys)):
        pieces[keys[k] % 5] = pieces.get(keys[k] % 5, np.zeros(2)) + weights[k] * np.arange(2)
    ragged = {k: np.arange(k) for k in keys[:9]}
    return pieces, ragged, [x.sum() for x in ragged.values()]


@dataclasses.dataclass(eq=False)
class Node:
    key: int
    left: "Node | None" = None
    right: "Node | None" = None
    visits: list = dataclasses.field(default_factory=list)


@program
def a_search_tree(keys, others, weights):
    root = Node(20)
    for position, key in enumerate(keys.tolist()):
        node = root
        while node.key != key:
            if key < node.key:
                node.left = node = node.left or Node(key)
            else:
                if node.right is None:
                    node.right = Node(key)
                node = node.right
        node.visits.append(position)
    return root


class Particle:
    def __init__(self, x, v):
        self.x, self.v = x, v

    def __lt__(self, other):
        return self.x < other.x

    def step(self):
        self.x += 0.1 * self.v


@program
def objects_in_a_heap(keys, others, weights):
    particles, heap = [Particle(w, k - 20.0) for w, k in zip(weights, keys)], []
    for particle in particles:
        particle.step()
        heapq.heappush(heap, particle)
    while len(heap) > 5:
        heapq.heappop(heap).v = 0.0
    return [(p.x, p.v) for p in particles], len(set(heap))


@program
def short_rows_and_records(keys, others, weights):
    rows, records = [], []
    for a, w in zip(keys, weights):
        if w > 0.5:
            rows.append([a, 1])
            records.append({"key": a, "weight": w})
    for k in range(len(rows)):
        rows[k][1] += k
    return rows, records


@program
def operators_in_place_and_reflected(keys, others, weights):
    rows, todo = {0: [1.0]}, set(keys)
    for key, weight in zip(keys[:9], weights):
        rows.setdefault(key * 0, []).append(weight)
        alias = todo
        alias -= {key}
    del rows[0][1:6:2]
    return todo, rows[0] + np.ones(1), rows[0] == np.ones(1), rows[0] == None, rows == {0: []}  # noqa: E711


@program
def an_unhashable_key(keys, others, weights):
    table = {key: 0 for key in keys}
    return table[weights]


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_python(name):
    compiled = plait.jit(PROGRAMS[name], strict=True)
    for count in (300, 200, 0):
        args = KEYS[:count], OTHERS[:count], WEIGHTS[:count]
        assert outcome(compiled, *args) == outcome(PROGRAMS[name], *args)


def test_the_callers_containers_are_read():
    def reachable(graph, blocked, rows):
        seen, stack, total = {0}, [0], 0.0
        while stack:
            for neighbour, weight in graph.get(stack.pop(), []):
                if neighbour not in seen and neighbour not in blocked:
                    seen.add(neighbour)
                    stack.append(neighbour)
                    total += (weight or 0) * rows[neighbour][len(seen) % 3]
        return seen, total, rows[len(seen) % 40]

    graph, rows = {}, RNG.random((40, 3)).tolist()
    for a, b, w in zip(KEYS.tolist(), OTHERS.tolist(), WEIGHTS.tolist()):
        graph.setdefault(a, []).append((b, None if w < 0.1 else 1 if w > 0.9 else w))
    compiled = plait.jit(reachable, strict=True)
    for blocked in ({3, 4}, {3, 4}, {5}):
        found, expected = compiled(graph, blocked, rows), reachable(graph, blocked, rows)
        assert found == expected and found[2] is expected[2]
        graph[0].pop()


def test_the_callers_containers_are_written_by_python():
    def grow(rows, keys):
        for key in keys:
            rows[key].append(1.0)

    ours, theirs = (np.zeros((40, 10)).tolist() for _ in range(2))
    with pytest.warns(plait.FallbackWarning):
        plait.jit(grow)(ours, KEYS)
    grow(theirs, KEYS)
    assert ours == theirs


LONG = list(np.arange(100.0))


def test_a_long_list_that_is_first_read_in_a_loop_that_is_then_unrolled():
    def read(x):
        for k in range(3):
            x = np.stack([x + LONG[k + 50]])
        return x

    np.testing.assert_array_equal(plait.jit(read, strict=True)(WEIGHTS), read(WEIGHTS), strict=True)


def test_floats_in_containers_are_differentiated():
    def spread(weights):
        distance, groups = shortest_paths(KEYS, OTHERS, weights), collections.defaultdict(list)
        for node, length in distance.items():
            groups[node % 4].append(Particle(length, 1.0))
        return sum(np.sin(sum(p.x**2 for p in group)) for group in groups.values())

    direction = np.cos(np.arange(300.0))
    slope = (spread(WEIGHTS + 1e-7 * direction) - spread(WEIGHTS - 1e-7 * direction)) / 2e-7
    compiled = plait.jit(spread, strict=True)
    assert plait.grad(compiled)(WEIGHTS) @ direction == pytest.approx(slope, rel=1e-5)
    assert plait.jvp(compiled, (WEIGHTS,), (direction,))[1] == pytest.approx(slope, rel=1e-5)


def test_memory_is_reused_between_iterations(monkeypatch):
    def distinct(keys, rounds):
        total = 0
        for k in range(rounds):
            seen = set()
            for key in keys:
                seen.add(key % (k + 1))
            total += len(seen)
        return total

    def hoarding(keys, rounds):
        latest = {}
        for k in range(rounds):
            latest[k % 2] = [key for key in keys if key > k % 9]
        return latest

    monkeypatch.setattr("plait.capture.core.columns.MOST_PLACES", 2000)
    assert plait.jit(distinct, strict=True)(KEYS, 500) == distinct(KEYS, 500)
    with pytest.warns(plait.FallbackWarning, match="more than 2,000 places"):
        assert plait.jit(hoarding)(KEYS, 500) == hoarding(KEYS, 500)


def writing_a_held_array(keys):
    zeros = np.zeros(2)
    table = {key: zeros for key in keys}
    table[keys[0]][0] = 1
    return table


def holding_views(keys):
    return {key: keys[key:] for key in keys}


def returning_the_argument(keys):
    return {keys[0]: keys}[keys[0]]


def adding_under_a_loop(keys):
    table = {key: 0 for key in keys}
    for key in table:
        table[key + 100] = 0


@pytest.mark.parametrize("function", [writing_a_held_array, adding_under_a_loop])
def test_what_would_differ_from_python_is_refused(function):
    with pytest.raises(plait.CompileError):
        plait.jit(function, strict=True)(KEYS[:40])


@pytest.mark.parametrize("function", [holding_views, returning_the_argument])
def test_views_of_an_argument_come_back_as_views(function):
    check(function, KEYS[:40])


def test_a_strict_zip_runs_until_the_shortest_ends():
    def fill(x, stop):
        for k, _ in zip(range(5), x, strict=True):
            x[k] = 7
            if k == stop:
                break

    check(fill, np.zeros(3), 9, raises=ValueError)
    check(fill, np.zeros(3), 2)


class _Run:
    def __init__(self, total):
        self.total = total


def _changes_the_last_record(x):
    records = []
    for value in x:
        record = {"value": value}
        records.append(record)
    record["value"] = -x[0]
    return records


def _sums_runs(x):
    runs, run = [], None
    for value in x:
        if run is None or value > 0.5:
            run = _Run(value)
            runs.append(run)
        else:
            run.total += value
    return [run.total for run in runs]


def _fills_rows(x):
    rows, row = [], [x[0]]
    for value in x:
        if value > 0.5:
            row = [value]
            rows.append(row)
        row[0] += value
    return rows


@pytest.mark.parametrize("function", [_changes_the_last_record, _sums_runs, _fills_rows])
def test_an_item_that_is_made_in_a_loop_stays_the_lists_own(function):
    check(function, np.random.default_rng(0).random(40))


def totals_by_key(pairs, changes):
    totals = {}
    for key, value in pairs:
        totals[key] = totals.get(key, 0.0) + value
        if changes:
            pairs[-1] = (key, value + 1)
    return totals


def test_a_short_list_is_not_unrolled_into_a_table():
    few, many = ([(k % 5, k / 2) for k in range(count)] for count in (15, 30))
    lines = [plait.explain(totals_by_key, x, False).stage("capture").count("loop ") for x in (few, many)]
    assert lines[0] == lines[1]
    check(totals_by_key, many, False)
    check(totals_by_key, few, True)
