"""Gaussian elimination with LAPACK's pivots, and Cholesky's method, for one small matrix.

Whether a nearly singular matrix counts as singular depends on the rounding. So each method also bounds the
condition number from above, by substituting in the magnitudes of its factors, and says whether its result is
sure: that no order of operations could meet a bad pivot, or overflow. An infinity or a NaN is never sure.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.capture.core.trace import builder
from plait.capture.numpy.ufuncs import apply
from plait.capture.numpy.workspaces import Matrix, Workspace
from plait.ir.dtypes import FLOAT64, DType
from plait.ir.graph import Value
from plait.ir.sizes import Size

LARGEST_ORDER = 16
# Up to that order, rounding moves a column by under 2**-33 of its size, even if the elements grow the most.
_WORST_CONDITION = 2.0**32
_WORST_PLAIN_CONDITION = 2.0**46  # SciPy warns from 2**52 on
_WIDEST_SCALE = 2.0**400
_LARGEST_RESULT = 2.0**500
_WIDEST_PRODUCT = 2.0**1000

Elements = Callable[[Size, Size], Value]


class Problem(NamedTuple):
    space: Workspace
    dtype: DType
    """float64 or complex128."""
    order: Size
    matrix: Elements
    worst_condition: Value | float = _WORST_CONDITION

    def transposed(self) -> Problem:
        return self._replace(matrix=lambda i, j: self.matrix(j, i))

    def conjugated(self) -> Problem:
        if self.dtype.kind != "c":
            return self
        return self._replace(matrix=lambda i, j: apply("conjugate", self.matrix(i, j)))


Found = tuple[list[Elements], Value]
"""The results, and whether they are sure."""


def _all(*conditions: Value) -> Value:
    return functools.reduce(functools.partial(apply, "bitwise_and"), conditions)


def _is_within(size: Value, limit: float) -> Value:
    return _all(apply("less", 1 / limit, size), apply("less", size, limit))


def _magnitude(x: Value) -> Value:
    """As LAPACK measures a pivot."""
    if x.dtype.kind != "c":
        return apply("absolute", x)
    return apply("add", _magnitude(apply("real", x)), _magnitude(apply("imag", x)))


def _modulus(x: Value) -> Value:
    """For the bounds, which `_magnitude` would inflate. The limits on scale keep the squares finite."""
    if x.dtype.kind != "c":
        return apply("absolute", x)
    real, imag = apply("real", x), apply("imag", x)
    return apply("sqrt", _plus_product(apply("multiply", real, real), imag, imag))


def _plus_product(total: Value, a: Value, b: Value) -> Value:
    return apply("add", total, apply("multiply", a, b))


def _less_product(total: Value, a: Value, b: Value) -> Value:
    return apply("subtract", total, apply("multiply", a, b))


def _is_same(i: Size, j: Size) -> Value:
    return builder().compare("equal", i, j)


class _Elimination:
    """Makes the matrix upper triangular, and does the same to the rows of `width` more columns.

    With column sums c, and M for a factor whose terms all add up, the bound is c @ inv(M(U)) @ inv(M(L)) @ 1.
    """

    def __init__(self, problem: Problem, width: Size = 0, sides: Elements | None = None) -> None:
        space, dtype, order, matrix, worst = problem
        b, self._space, self._order, self._end = builder(), space, order, order + width
        self.rows = rows = space.matrix((order, self._end), dtype)
        self._across = across = space.matrix((1, order), FLOAT64)
        self._down = space.matrix((order, 1), FLOAT64)

        def load(i: Size) -> None:
            space.fill(rows, i, 0, order, lambda j: matrix(i, j))
            space.fill(across, 0, 0, order, lambda j: apply("add", across[0, j], _magnitude(matrix(i, j))))
            if sides:
                space.fill(rows, i, order, self._end, lambda j: sides(i, j - order))
            self._down[i, 0] = b.constant(1.0)

        space.fill(across, 0, 0, order, lambda j: b.constant(0.0))
        space.each(0, order, load)
        condition, is_odd, is_in_range = space.fold(
            0, order, self._step, b.constant(0.0), b.constant(False), b.constant(True)
        )
        self.sign = b.cast(apply("where", is_odd, -1.0, b.constant(1.0)), dtype)
        self.is_sure = _all(is_in_range, apply("less", condition, worst))

    def _pivot_row(self, k: Size) -> Value:
        b = builder()

        def compare(i: Size, best: Value, largest: Value) -> list[Value]:
            size = _magnitude(self.rows[i, k])
            is_larger = apply("less", largest, size)
            return [apply("where", is_larger, b.size(i), best), apply("where", is_larger, size, largest)]

        return self._space.fold(k + 1, self._order, compare, b.size(k), _magnitude(self.rows[k, k]))[0]

    def _step(self, k: Size, condition: Value, is_odd: Value, is_in_range: Value) -> list[Value]:
        space, rows, across, down = self._space, self.rows, self._across, self._down
        chosen = self._pivot_row(k)
        space.each(k, self._end, lambda j: rows.exchange(k, chosen, j))
        down.exchange(k, chosen, 0)
        reciprocal, scale, growth = apply("divide", 1, rows[k, k]), across[0, k], down[k, 0]
        weight = apply("multiply", scale, _modulus(reciprocal))

        def reduce_row(i: Size) -> None:
            factor = apply("multiply", rows[i, k], reciprocal)
            space.fill(rows, i, k + 1, self._end, lambda j: _less_product(rows[i, j], factor, rows[k, j]))
            down[i, 0] = _plus_product(down[i, 0], _modulus(factor), growth)

        space.each(k + 1, self._order, reduce_row)
        space.fill(
            across,
            0,
            k + 1,
            self._order,
            lambda j: _plus_product(across[0, j], weight, _modulus(rows[k, j])),
        )
        return [
            _plus_product(condition, weight, growth),
            apply("not_equal", is_odd, apply("not_equal", chosen, builder().size(k))),
            _all(is_in_range, _is_within(scale, _WIDEST_SCALE)),
        ]


def _substitute(upper: Problem, rows: Matrix, start: Size, width: Size, is_sure: Value) -> Found:
    """Solves with an upper triangle for the columns of `rows` from `start` on, in place."""
    b, space, order, end = builder(), upper.space, upper.order, start + width
    totals = space.matrix((1, width), FLOAT64)

    def substitute(done: Size) -> None:
        k = order - 1 - done
        pivot = upper.matrix(k, k)

        def reduce_row(i: Size) -> None:
            factor = upper.matrix(i, k)
            space.fill(rows, i, start, end, lambda j: _less_product(rows[i, j], factor, rows[k, j]))

        space.fill(rows, k, start, end, lambda j: apply("divide", rows[k, j], pivot))
        space.fill(totals, 0, 0, width, lambda j: apply("add", totals[0, j], _magnitude(rows[k, start + j])))
        space.each(0, k, reduce_row)

    def test(j: Size, is_sure: Value) -> list[Value]:
        return [_all(is_sure, apply("less", totals[0, j], _LARGEST_RESULT))]

    space.fill(totals, 0, 0, width, lambda j: b.constant(0.0))
    space.each(0, order, substitute)
    return [lambda i, j: rows[i, start + j]], space.fold(0, width, test, is_sure)[0]


def solution(problem: Problem, width: Size, sides: Elements) -> Found:
    elimination = _Elimination(problem, width, sides)
    upper = problem._replace(matrix=lambda i, j: elimination.rows[i, j])
    return _substitute(upper, elimination.rows, problem.order, width, elimination.is_sure)


def upper_solution(problem: Problem, width: Size, sides: Elements) -> Found:
    """Rounding cannot change the pivots of a triangle, so its condition does not matter."""
    space, order = problem.space, problem.order
    rows = space.matrix((order, width), problem.dtype)

    def load(i: Size, is_sure: Value) -> list[Value]:
        space.fill(rows, i, 0, width, lambda j: sides(i, j))
        return [_all(is_sure, _is_within(_magnitude(problem.matrix(i, i)), _WIDEST_SCALE))]

    return _substitute(problem, rows, 0, width, space.fold(0, order, load, builder().constant(True))[0])


def lower_solution(problem: Problem, width: Size, sides: Elements) -> Found:
    last = problem.order - 1
    reversed_problem = problem._replace(matrix=lambda i, j: problem.matrix(last - i, last - j))
    (found,), is_sure = upper_solution(reversed_problem, width, lambda i, j: sides(last - i, j))
    return [lambda i, j: found(last - i, j)], is_sure


def factored_solution(problem: Problem, width: Size, sides: Elements) -> Found:
    """The matrix is the upper Cholesky factor."""
    (halfway,), is_sure = lower_solution(problem.transposed().conjugated(), width, sides)
    found, is_also_sure = upper_solution(problem, width, halfway)
    return found, _all(is_sure, is_also_sure)


def positive_solution(problem: Problem, width: Size, sides: Elements) -> Found:
    """From the upper triangle."""
    (factor,), is_sure = upper_cholesky(problem)
    found, is_also_sure = factored_solution(problem._replace(matrix=factor), width, sides)
    return found, _all(is_sure, is_also_sure)


def inverse(problem: Problem) -> Found:
    return solution(problem, problem.order, lambda i, j: builder().cast(_is_same(i, j), problem.dtype))


def determinant(problem: Problem) -> Found:
    elimination = _Elimination(problem)

    def multiply(k: Size, product: Value, is_sure: Value) -> list[Value]:
        product = apply("multiply", product, elimination.rows[k, k])
        return [product, _all(is_sure, _is_within(_magnitude(product), _WIDEST_PRODUCT))]

    product, is_sure = problem.space.fold(0, problem.order, multiply, elimination.sign, elimination.is_sure)
    return [lambda i, j: product], is_sure


def sign_and_logarithm(problem: Problem) -> Found:
    b, elimination = builder(), _Elimination(problem)

    def add(k: Size, sign: Value, total: Value) -> list[Value]:
        pivot = elimination.rows[k, k]
        size = apply("absolute", pivot)
        direction = apply("divide", pivot, b.cast(size, problem.dtype))
        return [apply("multiply", sign, direction), apply("add", total, apply("log", size))]

    sign, total = problem.space.fold(0, problem.order, add, elimination.sign, b.constant(0.0))
    return [lambda i, j: sign, lambda i, j: total], elimination.is_sure


def upper_cholesky(problem: Problem) -> Found:
    """U, from the upper triangle. With d for the roots of the diagonal, the bound is |d @ inv(M(U))| ** 2."""
    b, (space, dtype, order, matrix, worst) = builder(), problem
    rows: Matrix = space.matrix((order, order), dtype)
    across = space.matrix((1, order), FLOAT64)

    def on_parts(name: str, x: Value) -> Value:
        return apply(name, x) if dtype.kind == "c" else x

    def load(i: Size) -> None:
        space.fill(rows, i, 0, i, lambda j: b.constant(0, dtype))
        space.fill(rows, i, i, order, lambda j: matrix(i, j))
        across[0, i] = apply("sqrt", on_parts("real", matrix(i, i)))

    def step(k: Size, condition: Value, is_in_range: Value) -> list[Value]:
        pivot = on_parts("real", rows[k, k])
        root = apply("sqrt", pivot)
        reciprocal = apply("divide", 1, root)
        weight = apply("multiply", across[0, k], reciprocal)

        def reduce_row(i: Size) -> None:
            factor = on_parts("conjugate", rows[k, i])
            space.fill(rows, i, i, order, lambda j: _less_product(rows[i, j], factor, rows[k, j]))
            across[0, i] = _plus_product(across[0, i], weight, _modulus(factor))

        rows[k, k] = b.cast(root, dtype)
        space.fill(rows, k, k + 1, order, lambda j: apply("multiply", rows[k, j], b.cast(reciprocal, dtype)))
        space.each(k + 1, order, reduce_row)
        return [_plus_product(condition, weight, weight), _all(is_in_range, _is_within(pivot, _WIDEST_SCALE))]

    space.each(0, order, load)
    condition, is_in_range = space.fold(0, order, step, b.constant(0.0), b.constant(True))
    return [lambda i, j: rows[i, j]], _all(is_in_range, apply("less", condition, worst))


def lower_cholesky(problem: Problem) -> Found:
    (factor,), is_sure = upper_cholesky(problem.transposed())
    return [lambda i, j: factor(j, i)], is_sure


def _total_and_least(problem: Problem, is_positive: bool = False) -> Sequence[Value]:
    """The sum of all magnitudes, and the least of the scales by which a method's bound weighs the columns."""
    b, space, order, matrix = builder(), problem.space, problem.order, problem.matrix

    def add_column(j: Size, total: Value, least: Value) -> list[Value]:
        (own,) = space.fold(
            0, order, lambda i, x: [apply("add", x, _magnitude(matrix(i, j)))], b.constant(0.0)
        )
        scale = apply("absolute", b.cast(matrix(j, j), FLOAT64)) if is_positive else own
        return [apply("add", total, own), apply("minimum", least, scale)]

    return space.fold(0, order, add_column, b.constant(0.0), b.constant(math.inf))


def is_finite(problem: Problem) -> Value:
    """In the elements that a method does not read, too."""
    return apply("isfinite", _total_and_least(problem)[0])


def without_warning(problem: Problem, is_positive: bool = False) -> Problem:
    """SciPy warns by the condition of the matrix as it is, and the bounds are for one with scaled columns."""
    total, least = _total_and_least(problem, is_positive)
    worst = apply("multiply", apply("divide", least, total), _WORST_PLAIN_CONDITION)
    return problem._replace(worst_condition=apply("minimum", worst, _WORST_CONDITION))
