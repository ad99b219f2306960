"""Objects as keys, and the order of sets that are the caller's or that pass through Python."""

import dataclasses
import os

import numpy as np
import pytest
from oracle import check

import plait

X = np.random.default_rng(0).normal(size=60) * 3


@dataclasses.dataclass(frozen=True)
class Cell:
    row: int
    column: int


class Rounded:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return int(self.value) == int(other.value)

    def __hash__(self):
        return hash((int(self.value), 7))


@dataclasses.dataclass
class Unhashable:
    value: float


class Node:
    def method(self):
        pass


FIRST, SECOND = Node(), Node()


def walked(x):
    here, visits = Cell(0, 0), {}
    for a in x:
        here = Cell(here.row + int(a) % 3 - 1, here.column + int(a > 0) - int(a < 0))
        visits[here] = visits.get(here, 0) + 1
    return [(k.row, k.column, n) for k, n in visits.items()], [k.row for k in set(visits)]


@pytest.mark.parametrize(
    "function",
    [walked, lambda x: [k.value for k in {Rounded(a) for a in x}], lambda x: {Cell(1, 2): x[0]}[Cell(1, 2)]],
)
def test_equal_objects_are_one_key(function):
    check(function, X)


def test_such_keys_are_whole_before_they_are_hashed():
    def counted(x):
        return {Cell(int(a), 0): 1 for a in x}, {(Cell(0, int(a)), 1) for a in x}

    assert plait.jit(counted, strict=True)(X) == counted(X)


def test_a_set_is_looked_for_as_a_frozenset():
    check(lambda x: {int(x[1]), int(x[0])} in {frozenset((int(a), int(x[0]))) for a in x}, X)


def test_own_hashes_beside_plain_keys_are_refused():
    with pytest.raises(plait.CompileError, match="beside numbers"):
        plait.jit(lambda x: Rounded(x[0]) in {a: 1 for a in x}, strict=True)(X)


def test_an_object_without_a_hash():
    check(lambda x: len({Unhashable(a) for a in x}), X, raises=TypeError)


@pytest.mark.parametrize(
    ("table", "key"), [({Cell(1, 2): 2.0}, Cell(1, 2)), ({FIRST.method: 2.0}, FIRST.method), ({}, Cell(1, 2))]
)
def test_such_keys_of_the_callers_are_refused(table, key):
    with pytest.raises(plait.CompileError):
        plait.jit(lambda table, key: table.setdefault(key, 0.0), strict=True)(table, key)


def test_the_callers_objects_inside_keys():
    bonds, fixed = {(FIRST, SECOND): 2.0}, frozenset([FIRST])
    compiled = plait.jit(lambda a, b: (bonds.get((a, b), 0.0), a in fixed, len({a, b})), strict=True)
    for pair in [(Node(), Node()), (FIRST, SECOND), (SECOND, FIRST), (FIRST, FIRST)]:
        assert compiled(*pair) == compiled.function(*pair)


def test_the_callers_set_gets_the_callers_object():
    plait.jit(lambda items: items.add(FIRST), strict=True)(items := set())
    assert items == {FIRST}


def test_the_order_and_the_types_of_the_callers_keys():
    compiled = plait.jit(lambda items: [k for k in items], strict=True)
    for items in [{9, 1}, {1, 9}, {1.0, 9.0}, set(range(0, 160, 8)), {1: 0}, {1.0: 0}, frozenset([9, 1])]:
        assert repr(compiled(items)) == repr(list(items))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_set_that_python_goes_on_with():
    def ordered(x):
        items = {int(a * 10) for a in x}
        for a in x[:50]:
            items.discard(int(a * 10))
        peak = np.sin(np.arange(30_000.0) * x[0]).max()
        os.getpid()
        return list(items), peak > 5

    assert plait.jit(ordered)(X) == ordered(X)


class Base:
    def __eq__(self, other):
        return isinstance(other, type(self))

    def __mul__(self, other):
        return "base"

    def __radd__(self, other):
        return "added"


class Derived(Base):
    def __rmul__(self, other):
        return "derived"


def test_a_subclass_is_asked_first():
    check(lambda: (Base() * Derived(), Base() == Derived(), Base() + Derived()))
    check(lambda: Base() + Base(), raises=TypeError)


class Odd:
    def __init__(self, value, result=None):
        self.value = value
        return result

    def __len__(self):
        return self.value

    def __bool__(self):
        return self.value > 0


def test_what_special_methods_return_is_checked():
    check(lambda: Odd(1, 1).value, raises=TypeError)
    check(lambda x: len(Odd(-len(x))), X, raises=ValueError)
    check(lambda x: bool(Odd(x[0])), X, raises=TypeError)


@pytest.mark.parametrize("name", ["__index__", "__del__"])
def test_methods_that_compiled_code_would_not_call(name):
    cls = type("Counted", (), {name: lambda self: 1})
    with pytest.raises(plait.CompileError, match="Counted"):
        plait.jit(lambda x: x[cls()], strict=True)(X)
