"""Less common operations on containers and objects of run-time size, and iterators that `next` advances."""

import copy
import dataclasses
import heapq
import itertools
from collections import Counter, deque

import numpy as np
import pytest

import plait

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def ties_broken_by_a_counter(x):
    counter, heap = itertools.count(), []
    for a in x:
        if a > 0:
            heapq.heappush(heap, (round(a), next(counter), a))
    return [heapq.heappop(heap) for _ in range(3)]


@program
def a_loop_after_next(x):
    rows = enumerate(x)
    first = next(rows)
    if x[0] > 0:
        next(rows)
    return first, [k for k, _ in rows]


@dataclasses.dataclass(order=True)
class Event:
    time: float
    number: int = dataclasses.field(compare=False)


@program
def ordered_dataclasses(x):
    heap = []
    for k, a in enumerate(x):
        heapq.heappush(heap, Event(round(2 * a), k))
    return [heapq.heappop(heap).number for _ in range(3)], max(heap).number


@program
def lists_in_a_heap(x):
    heap = []
    for k, a in enumerate(x):
        heapq.heappush(heap, [round(a), -k, True])
    heap[3][2] = False
    return [heapq.heappop(heap) for _ in range(3)]


@program
def repeated_and_searched(x):
    items = [round(a) for a in x]
    items *= 2
    return items.index(0, 5), items.index(1, -40, -1), 2 * items


@program
def deques(x):
    old = deque((round(a) for a in x), maxlen=30)
    new = old.copy()
    new.remove(0)
    del new[-2]
    new.insert(2, 7)
    return old, new, new.maxlen


@program
def counters(x):
    first, second = Counter(round(a) for a in x), Counter(round(2 * a) for a in x)
    return list(first.elements()), list((first + second).items()), list((first - second).items())


@program
def merged_dicts(x):
    table = {round(a): a for a in x}
    return {1: 5.0, **table, 9: 1.0}, table | {0: 1.0}, np.fromiter(table, int)


@program
def keys_as_sets(x):
    first, second = {round(a): a for a in x}, {round(2 * a): a for a in x}
    return (
        sorted(first.keys() & second.keys()),
        sorted(second.keys() - first.keys()),
        set(first) < set(second),
    )


class Individual:
    def __init__(self, a):
        self.genes, self.best, self.notes = np.full(3, a), np.zeros(3), {1: [a]}


@program
def shallow_copies(x):
    population = [Individual(a) for a in x]
    for k, a in enumerate(x):
        population[k] = child = copy.copy(population[int(abs(a) * 5)])
        child.best = child.best + 1
        child.notes[1].append(a)
    return [(p.best, p.notes) for p in population[:9]]


@program
def deep_copies_keep_their_sharing(x):
    population = [Individual(a) for a in x]
    chosen = [population[int(abs(a) * 5)] for a in x]
    children = copy.deepcopy(chosen)
    for child in children:
        child.genes += 1
        child.notes[1].append(2.0)
    return [(p.genes, p.notes) for p in children[:5] + chosen[:5]]


def quicksort(a):
    if len(a) < 2:
        return a
    low = 0
    for k in range(len(a) - 1):
        if a[k] < a[-1]:
            a[low], a[k] = a[k], a[low]
            low += 1
    a[low], a[-1] = a[-1], a[low]
    quicksort(a[:low])
    quicksort(a[low + 1 :])
    return a


@program
def a_recursion_writes_its_slices(x):
    return quicksort(x[3:]), x


@program
def a_recursion_loops_over_tables(x):
    edges, neighbours, seen = {}, {}, []
    for k, a in enumerate(x):
        edges.setdefault(k % 13, {})[int(abs(a) * 50) % 13] = a
        neighbours.setdefault(k % 13, set()).add(int(abs(a) * 50) % 13)

    def weight(node):
        seen.append(node)
        total = 0.0
        for other, cost in edges[node].items():
            if other not in seen:
                total += cost + weight(other)
        return total

    def visit(node):
        seen.append(node)
        for other in neighbours[node]:
            if other not in seen:
                visit(other)

    total = weight(0)
    seen.clear()
    visit(0)
    return total, seen


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(function):
    compiled = plait.jit(function, strict=True)
    for x in np.random.default_rng(0).normal(size=(3, 40)):
        assert repr(compiled(x.copy())) == repr(function(x.copy()))


def test_a_deep_copy_of_one_array_twice():
    def written_through_one(x):
        row = np.zeros(3)
        rows = copy.deepcopy([row for a in x if a > 0])
        rows[0][0] = 1
        return rows[1]

    with pytest.raises(plait.CompileError, match="one array twice"):
        plait.jit(written_through_one, strict=True)(np.ones(40))


class Particle:
    def __init__(self, a):
        self.place = self.best = np.full(2, a)

    def __lt__(self, other):
        return round(self.place[0]) < round(other.place[0])


def moved_copies(x):
    swarm = copy.deepcopy([Particle(a) for a in x if a > 0])
    return [p.place is p.best for p in swarm]


def largest(x):
    return [p.place[0] for p in heapq.nlargest(9, [Particle(a) for a in x if a > -1])]


def test_a_deep_copy_of_attributes_that_are_one_array():
    with pytest.raises(plait.CompileError, match="one array twice"):
        plait.jit(moved_copies, strict=True)(np.linspace(-2, 2, 40))


def test_ties_among_the_largest_objects():
    x = np.random.default_rng(0).normal(size=40)
    assert plait.jit(largest, strict=True)(x) == largest(x)
