"""Inverses, solutions and determinants of many tiny matrices, for which a call costs more than its work.

Each matrix is eliminated in registers, with LAPACK's choice of pivots. Whether one that is nearly singular
counts as singular depends on the rounding, so a stack that has such a matrix is left to NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import control, degenerate
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, python_number
from plait.capture.numpy import creation, growth
from plait.capture.numpy.composing import is_sharded
from plait.capture.numpy.ufuncs import apply
from plait.ir import maps, sizes
from plait.ir.dtypes import FLOAT32, FLOAT64
from plait.ir.graph import Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape

Rows = list[list[Value]]
_LARGEST_ORDER = 4
_FEWEST_MATRICES = 32  # that repay the time to compile
_LEAST_DETERMINANT = 2.0**-36  # of a matrix whose largest element is 1
_WIDEST_SCALE = 2.0**200


def _less_product(total: Value, a: Value, b: Value) -> Value:
    return apply("subtract", total, apply("multiply", a, b))


def _eliminate(rows: Rows) -> tuple[Value, Value]:
    """Makes the leading square upper triangular. Gives its determinant, and whether that is far from zero."""
    order, determinant = len(rows), builder().constant(1.0)
    elements = (apply("absolute", x) for row in rows for x in row[:order])
    scale = functools.reduce(functools.partial(apply, "maximum"), elements)
    least = builder().constant(_LEAST_DETERMINANT)
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            is_larger = apply("less", apply("absolute", top[k]), apply("absolute", row[k]))
            determinant = apply("where", is_larger, apply("negative", determinant), determinant)
            for j in range(k, len(top)):
                top[j], row[j] = (apply("where", is_larger, *x) for x in ((row[j], top[j]), (top[j], row[j])))
        for row in rows[k + 1 :]:
            factor = apply("multiply", row[k], apply("divide", 1, top[k]))
            row[k + 1 :] = [_less_product(x, factor, y) for x, y in zip(row[k + 1 :], top[k + 1 :])]
        determinant, least = apply("multiply", determinant, top[k]), apply("multiply", least, scale)
    is_in_range = apply(
        "bitwise_and", apply("less", 1 / _WIDEST_SCALE, scale), apply("less", scale, _WIDEST_SCALE)
    )
    return determinant, apply(
        "bitwise_and", is_in_range, apply("less", least, apply("absolute", determinant))
    )


def _solutions(matrix: Rows, sides: Rows) -> tuple[Rows, Value]:
    order, rows = len(matrix), [left + right for left, right in zip(matrix, sides)]
    is_regular = _eliminate(rows)[1]
    for k in reversed(range(order)):
        for j in range(order, len(rows[k])):
            rest = rows[k][j]
            for later in range(k + 1, order):
                rest = _less_product(rest, rows[k][later], rows[later][j])
            rows[k][j] = apply("multiply", rest, apply("divide", 1, rows[k][k]))
    return [row[order:] for row in rows], is_regular


def _tiny_shape(x: Any) -> tuple[int, int]:
    """Derivatives have rules of their own."""
    if not isinstance(x, Array) or x.ndim < 3 or x.dtype not in (FLOAT32, FLOAT64):
        raise NotNative
    height, width = x.extents[-2:]
    if current().differentiating or is_sharded() or not (isinstance(height, int) and isinstance(width, int)):
        raise NotNative
    if min(height, width) < 1 or max(height, width) > _LARGEST_ORDER:
        raise NotNative
    return height, width


def _for_each_matrix(
    original: Any, stacks: list[Array], tail: Shape, compute: Callable[..., tuple[Rows, Value]]
) -> Any:
    """`tail` is the shape of one result."""
    b, shapes, batch = builder(), [_tiny_shape(x) for x in stacks], stacks[0].extents[:-2]
    if any(x.extents[:-2] != batch or x.extents[-2] != shapes[0][1] for x in stacks):
        raise NotNative
    count, dtype = sizes.product(batch), np.result_type(*(x.dtype for x in stacks))
    # A `try` cannot catch what is raised in a branch.
    if b.catcher is not None or degenerate.is_at_most(count, _FEWEST_MATRICES - 1):
        raise NotNative
    flat = [growth.reshaped(x.value, (count, *shape)) for x, shape in zip(stacks, shapes)]
    results = creation.uninitialised((*batch, *tail), dtype)

    def step(number: Value, carries: list[Value]) -> list[Value]:
        def element(stack: Value, i: int, j: int) -> Value:
            return b.cast(b.view(stack, map=IndexMap((), (number.size, i, j))), FLOAT64)

        matrices = (
            [[element(x, i, j) for j in range(n)] for i in range(m)] for x, (m, n) in zip(flat, shapes)
        )
        rows, is_regular = compute(*matrices)
        for i, row in enumerate(rows):
            for j, value in enumerate(row):
                place = (*maps.unflatten(number.size, batch), *(i, j)[: len(tail)])
                results.assign(b.cast(value, dtype), IndexMap((), place))
        return [apply("bitwise_and", carries[0], is_regular)]

    def leave_to_numpy() -> None:
        results[...] = current().language.call_library(original, stacks, {})

    (are_regular,) = b.loop(count, [b.constant(True)], step)
    control.branch(python_number(are_regular), lambda: None, leave_to_numpy)
    return results


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    order, _ = shape = _tiny_shape(a)
    identity = [[builder().constant(float(i == j)) for j in range(order)] for i in range(order)]
    return _for_each_matrix(np.linalg.inv, [a], shape, lambda matrix: _solutions(matrix, identity))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    return _for_each_matrix(np.linalg.solve, [a, b], _tiny_shape(b), _solutions)


@implements(np.linalg.det)
def det(a: Any) -> Any:
    def determinant(matrix: Rows) -> tuple[Rows, Value]:
        value, is_regular = _eliminate(matrix)
        return [[value]], is_regular

    return _for_each_matrix(np.linalg.det, [a], (), determinant)
