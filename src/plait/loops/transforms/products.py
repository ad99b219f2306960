"""Takes a matmul apart, for a machine whose routine for it cannot call back."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import DType
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import storage


def _shapes(matmul: s.Matmul) -> list[Shape]:
    m, n, k = matmul.m, matmul.n, matmul.k
    return [(*matmul.batch, *x) for x in ((m, k), (k, n), (m, n))]


def _element(operand: s.Direct, index: Shape) -> Expr:
    return Substitution(dict[Symbol, Size](zip(operand.axes, index))).expr(operand.place)


def _whole(array: Array) -> s.Direct:
    axes = tuple(map(s.new_index, array.shape))
    return s.Direct(array.at(*(x.size for x in axes)), axes)


def _on_all_blocks(tile: s.Tile, array: Array) -> s.Body:
    *batch, rows, columns = array.shape
    number = s.new_index(sizes.product(batch))
    index = maps.unflatten(number.size, tuple(batch))
    body = storage.redirected(tile.body, tile.block, lambda x: array.at(*index, *x.index))
    bounds = columns, number.size if batch else 0, 0, rows, 0, columns
    body = Substitution(dict[Symbol, Size](zip(tile.bounds, bounds))).body(body)
    return (s.over(number, *body),) if batch else body


def stored_apart(matmul: s.Matmul, position: int, dtype: DType) -> tuple[s.Body, s.Matmul, s.Body]:
    """What comes before and after the matmul, once that operand is a dense array of its own.

    matmul(left: a[i, k] * 2, ...)            for i: for k: t[i, k] = a[i, k] * 2;  matmul(t, ...)
    """
    operand, is_result = matmul.operands[position], position == 2
    reason = "a product on a GPU needs it whole"
    made = s.Allocate(Memory(dtype, "work"), _shapes(matmul)[position], reason, lines=matmul.lines[-1:])

    def copy(index: Shape) -> list[s.Statement]:
        assert isinstance(operand, s.Direct)
        own, place = made.array.at(*index), _element(operand, index)
        if not is_result:
            return [s.Store(own, ex.cast(place, dtype), lines=matmul.lines)]
        return [s.Store(place, ex.apply("add", place, own) if matmul.accumulate else own, lines=matmul.lines)]

    moving = (
        _on_all_blocks(operand, made.array) if isinstance(operand, s.Tile) else s.everywhere(made.shape, copy)
    )
    operands = (*matmul.operands[:position], _whole(made.array), *matmul.operands[position + 1 :])
    plain = replace(matmul, operands=operands, accumulate=matmul.accumulate and not is_result)
    return ((made,), plain, moving) if is_result else ((made, *moving), plain, ())


def is_symmetric(matmul: s.Matmul) -> bool:
    """Whether it is a matrix in memory times its own transpose."""
    left, right = matmul.operands[:2]
    if not isinstance(left, s.Direct) or not isinstance(right, s.Direct) or matmul.m != matmul.n:
        return False
    *batch, i, k = (x.size for x in left.axes)
    return left.place is _element(right, (*batch, k, i))


def mirrored(matmul: s.Matmul) -> s.Body:
    """Copies its result's lower triangle to the upper one. BLAS may round the two differently."""
    result = matmul.operands[2]
    assert isinstance(result, s.Direct) and not matmul.accumulate

    def element(index: Shape) -> list[s.Statement]:
        *batch, i, j = index
        store = s.Store(_element(result, index), _element(result, (*batch, j, i)), lines=matmul.lines)
        return [s.If(ex.apply("less", ex.size(i), ex.size(j)), (store,))]

    return s.everywhere(_shapes(matmul)[2], element)


def as_loops(matmul: s.Matmul) -> s.Body:
    """For one whose operands are in memory.

    matmul(a, b, y)            for i: for j: y[i, j] = (the sum over k of a[i, k] * b[k, j])
    """
    left, right, result = (x for x in matmul.operands if isinstance(x, s.Direct))
    dtype = dtypes.FLOAT32 if result.place.dtype in dtypes.HALVES else result.place.dtype

    def element(index: Shape) -> list[s.Statement]:
        (*batch, i, j), k, total = index, s.new_index(matmul.k), ex.new_variable(dtype)
        factors = _element(left, (*batch, i, k.size)), _element(right, (*batch, k.size, j))
        term = ex.apply("multiply", *(ex.cast(x, dtype) for x in factors))
        place, value = _element(result, index), ex.cast(ex.variable(total), result.place.dtype)
        return [
            s.Reduce((s.over(k, s.Accumulate(total, "add", term, lines=matmul.lines)),), (total,)),
            s.Store(place, ex.apply("add", place, value) if matmul.accumulate else value, lines=matmul.lines),
        ]

    return s.everywhere(_shapes(matmul)[2], element)


class Matrices(NamedTuple):
    """A stack of matrices as BLAS takes it."""

    first: Size
    step: Size
    pitch: Size
    is_transposed: bool


def _step(operand: s.Direct, axis: Symbol) -> Size:
    step = sizes.coefficient(operand.place.position, axis)
    assert step is not None
    return step


def matrices(matmul: s.Matmul, position: int) -> Matrices | None:
    """None if BLAS cannot take that operand where it lies."""
    operand, (*batch, rows, columns) = matmul.operands[position], _shapes(matmul)[position]
    if isinstance(operand, s.Tile):
        return None
    *steps, down, along = (_step(operand, x) for x in operand.axes)
    first = sizes.substitute(operand.place.position, dict.fromkeys(operand.axes, 0))
    moving = [(extent, step) for extent, step in zip(batch, steps) if extent != 1]
    step = moving[-1][1] if moving else 0
    evenly = [step * x for x in maps.c_strides(tuple(extent for extent, _ in moving))]
    if [x for _, x in moving] != evenly or not sizes.at_most(0, step):
        return None
    if along == 1 and sizes.at_most(columns, down):
        is_apart = position != 2 or not moving or sizes.at_most(rows * down, step)
        return Matrices(first, step, down, False) if is_apart else None
    if down == 1 and sizes.at_most(rows, along) and position != 2:
        return Matrices(first, step, along, True)
    return None
