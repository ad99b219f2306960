"""Sizes and index maps against brute force, and the verifier against broken graphs."""

import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.ir import maps, sizes
from plait.ir.builder import Builder
from plait.ir.dtypes import FLOAT32, FLOAT64
from plait.ir.graph import Type, Value
from plait.ir.verify import InvalidGraph, verify

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

N, J = sizes.Symbol(0, 5), sizes.Symbol(-3, 3)
POSITION = sizes.Symbol(0, N.size - 1)
POINTS = [{N: n, J: j, POSITION: i} for n in range(6) for j in range(-3, 4) for i in range(n)]
ON_INTS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max}
ON_INTS |= {"//": operator.floordiv, "%": operator.mod}
ON_SIZES = ON_INTS | {"min": sizes.minimum, "max": sizes.maximum, "//": sizes.floor_divide}
ON_SIZES["%"] = lambda a, b: a - b * sizes.floor_divide(a, b)
trees = st.recursive(
    st.sampled_from([N, J, POSITION, N, POSITION, -2, -1, 0, 1, 2, 3]),
    lambda inner: st.tuples(st.sampled_from(list(ON_INTS)), inner, inner),
    max_leaves=7,
)


def fold(tree, operations, symbols):
    if isinstance(tree, tuple):
        return operations[tree[0]](*(fold(child, operations, symbols) for child in tree[1:]))
    return symbols.get(tree, tree)


def size_and_values(tree):
    """Its value at each point at which it does not divide by zero."""
    values = {}
    for number, point in enumerate(POINTS):
        try:
            values[number] = fold(tree, ON_INTS, point)
        except ZeroDivisionError:
            continue
    return fold(tree, ON_SIZES, {symbol: symbol.size for symbol in POINTS[0]}), values


@seeded
@given(trees)
def test_normal_form_and_interval(tree):
    size, values = size_and_values(tree)
    low, high = sizes.interval(size)
    for number, value in values.items():
        assert sizes.evaluate(size, POINTS[number].__getitem__) == value
        assert low <= value <= high


@seeded
@given(trees, trees)
def test_nothing_false_is_proved(first, second):
    size, values = size_and_values(("-", first, second))
    if values:
        assert not sizes.at_most(min(values.values()) + 1, size)
        assert not sizes.at_most(size, max(values.values()) - 1)


def test_what_indexing_relies_on_is_proved():
    n, i = N.size, POSITION.size
    assert sizes.at_most(i + 1, n) and sizes.at_most(i // 2, i) and sizes.differ(i, n)
    assert sizes.maximum(sizes.minimum(i, n), 0) == i
    assert maps.flatten(maps.unflatten(J.size, (4, n, 3)), (4, n, 3)) == J.size


def viewed(base, view):
    return np.array([base[view.at(index)] for index in np.ndindex(view.shape)]).reshape(view.shape)


@st.composite
def views(draw, base):
    """An index map, and what NumPy makes of the same steps."""
    view, array = maps.identity(base.shape), base
    for kind in draw(st.lists(st.sampled_from(["transpose", "reshape", "window"]), max_size=4)):
        if kind == "transpose":
            order = draw(st.permutations(range(array.ndim)))
            step, array = maps.transpose(array.shape, order), array.transpose(order)
        elif kind == "reshape":
            shapes = itertools.product([1, 2, 3, 4, 6, array.size], repeat=draw(st.integers(1, 3)))
            shape = draw(st.sampled_from([shape for shape in shapes if math.prod(shape) == array.size]))
            step, array = maps.reshape(array.shape, shape), array.reshape(shape)
        else:
            starts = [draw(st.integers(0, extent - 1)) for extent in array.shape]
            shape = tuple(draw(st.integers(1, extent - start)) for extent, start in zip(array.shape, starts))
            step, array = maps.window(starts, shape), array[tuple(map(slice, starts, np.add(starts, shape)))]
        view = view.then(step)
    return view, array


BASE = np.arange(24).reshape(2, 3, 4)


@seeded
@given(views(BASE), views(BASE))
def test_index_maps(first, second):
    view, array = first
    np.testing.assert_array_equal(viewed(BASE, view), array)
    if back := view.inverse(BASE.shape):
        np.testing.assert_array_equal(viewed(array, back), BASE)
    if maps.disjoint(view, second[0]):
        assert not np.isin(array, second[1]).any()


def sound_graph():
    b = Builder()
    x = Value(Type(FLOAT64, (3,)))
    buffer = b.buffer(b.apply("add", x, x))
    b.write(buffer, b.apply("exp", x))
    (last,) = b.loop(2, [b.read(buffer)], lambda _, carries: [b.apply("sin", carries[0])])
    b.program.params, b.program.results = [x], [b.reduce(last, "add", [0])]
    return b.program


def with_input(name, position, make):
    def damage(graph, ops):
        ops[name].inputs[position] = make(graph, ops)

    return damage


def parameter(dtype, shape):
    return lambda graph, ops: graph.params.append(Value(Type(dtype, shape))) or graph.params[-1]


DAMAGE = [
    ("defined before", lambda graph, ops: graph.ops.reverse()),
    ("defined before", with_input("reduce", 0, lambda graph, ops: ops["sin"].output)),
    ("defined once", lambda graph, ops: graph.ops.append(ops["add"])),
    ("results are defined", lambda graph, ops: graph.ops.pop()),
    ("share a dtype", with_input("add", 0, parameter(FLOAT32, (3,)))),
    ("shapes agree", with_input("add", 1, parameter(FLOAT64, (4,)))),
    ("operands are arrays", with_input("exp", 0, lambda graph, ops: ops["buffer"].output)),
    ("buffer's dtype", with_input("write", 1, parameter(FLOAT32, (3,)))),
    ("map's shape", with_input("write", 1, parameter(FLOAT64, (2,)))),
    ("buffers are read", with_input("read", 0, parameter(FLOAT64, (3,)))),
    ("one index for each", lambda graph, ops: ops["read"].attrs.update(map=maps.identity((3, 1)))),
    ("bool scalar", with_input("loop", 0, parameter(FLOAT64, ()))),
    ("keeps its type", with_input("loop", 1, parameter(FLOAT64, (5,)))),
    ("as many values", lambda graph, ops: ops["loop"].blocks[0].results.pop()),
    ("reordered", lambda graph, ops: ops["reduce"].attrs.update(op="subtract")),
    ("inferred type", lambda graph, ops: ops["reduce"].attrs.update(axes=())),
]


@pytest.mark.parametrize(("rule", "damage"), DAMAGE)
def test_verifier_names_the_broken_rule(rule, damage):
    graph = sound_graph()
    verify(graph)
    damage(graph, {op.name: op for op in graph.walk()})
    with pytest.raises(InvalidGraph, match=rule):
        verify(graph)
