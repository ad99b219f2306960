"""`scipy.linalg` on one small matrix in a loop, where `small_matrices` would take NumPy's spelling.

SciPy is given whatever is not sure, and so decides what is an error or deserves a warning. It computes in
single precision if it is given that, and then too few results would be sure, so those calls stay its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder
from plait.capture.core.tracers import Array, Scalar
from plait.capture.numpy import factoring, second_opinions, small_matrices
from plait.capture.numpy.factoring import Found, Problem
from plait.capture.numpy.repetition import exceeds
from plait.capture.numpy.small_matrices import Method, both, operand
from plait.capture.numpy.ufuncs import apply
from plait.ir import dtypes
from plait.ir.dtypes import BOOL, COMPLEX128, FLOAT64
from plait.ir.graph import Value
from plait.ir.sizes import Size

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def switch(option: Any) -> bool:
    if not isinstance(option, int | np.bool_) or option not in (0, 1):
        raise NotNative
    return bool(option)


def transposition(trans: Any) -> str:
    """As LAPACK spells it."""
    if type(trans) not in (int, bool, str) or trans not in _TRANSPOSITIONS:
        raise NotNative
    return _TRANSPOSITIONS[trans]


def pair(items: Any) -> Sequence[Any]:
    if type(items) not in (tuple, list) or len(items) != 2:
        raise NotNative
    return items


def factor_and_side(c_and_lower: Any) -> tuple[Array, Array]:
    """A flag that a library call has returned is known only at run time."""
    c, lower = pair(c_and_lower)
    is_traced = isinstance(lower, Scalar) and lower.dtype == BOOL
    return operand(c), ops.as_array(lower if is_traced else switch(lower))


def leaves_the_rest(lower: Any) -> bool:
    """Whether `cho_factor` keeps the triangle that it does not read. It must give back the flag as it is."""
    factor, flag = scipy.linalg.cho_factor(second_opinions.SAMPLES[2], lower)
    if type(flag) is not type(lower):
        raise NotNative
    return bool(factor.all())


def _native(
    original: Any, adapter: Callable[..., Any], method: Method, arrays: list[Array], *flags: Array
) -> Any:
    b, is_determinant = builder(), original is scipy.linalg.det
    if not any(dtypes.real_part(x.dtype).itemsize == 8 for x in arrays):
        raise NotNative
    shape = () if is_determinant else arrays[-1].extents
    opinion = second_opinions.of_one_matrix(
        original, adapter, [*arrays, *flags], [shape], scipy.linalg.LinAlgWarning
    )
    if opinion.results[0].dtype not in (FLOAT64, COMPLEX128):
        raise NotNative
    applies = small_matrices.is_worthwhile(arrays)
    if is_determinant or b.steps is not None:  # for a single element SciPy has shortcuts, written in NumPy
        applies = both(applies, exceeds(arrays[0].extents[0], 1))
    (result,) = opinion.after(applies, lambda: small_matrices.compute(method, arrays, opinion.results))
    if b.steps:
        b.steps.clear()  # `np.errstate` does not reach LAPACK
    return result


def _if_finite(method: Method, check_finite: bool) -> Method:
    """For a method that reads one triangle. What is not finite elsewhere spoils the result by itself."""

    def checked(problem: Problem, *sides: Any) -> Found:
        found, is_sure = method(problem, *sides)
        return found, apply("bitwise_and", is_sure, factoring.is_finite(problem))

    return checked if check_finite else method


@implements(scipy.linalg.inv)
def inv(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    checks = switch(check_finite)
    return _native(
        scipy.linalg.inv,
        lambda a: scipy.linalg.inv(a, check_finite=checks),
        lambda problem: factoring.inverse(factoring.without_warning(problem)),
        [operand(a)],
    )


@implements(scipy.linalg.det)
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    checks = switch(check_finite)
    return _native(
        scipy.linalg.det, lambda a: scipy.linalg.det(a, False, checks), factoring.determinant, [operand(a)]
    )


@implements(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    **structure: Any,
) -> Any:
    assumed, is_lower, checks = structure.get("assume_a"), switch(lower), switch(check_finite)
    if structure.keys() - {"assume_a"} or not isinstance(assumed, str | None):
        raise NotNative
    if assumed not in (None, "gen", "general", "pos", "positive definite"):
        raise NotNative

    def method(problem: Problem, *sides: Any) -> Found:
        if not (assumed and assumed.startswith("pos")):
            return factoring.solution(factoring.without_warning(problem), *sides)
        problem = factoring.without_warning(problem, is_positive=True)
        return factoring.positive_solution(problem.transposed().conjugated() if is_lower else problem, *sides)

    def adapter(a: Any, b: Any) -> Any:
        return scipy.linalg.solve(a, b, is_lower, check_finite=checks, **structure)

    return _native(scipy.linalg.solve, adapter, method, [operand(a), operand(b, least_rank=1)])


@implements(scipy.linalg.cholesky)
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    is_lower, checks = switch(lower), switch(check_finite)
    return _native(
        scipy.linalg.cholesky,
        lambda a: scipy.linalg.cholesky(a, is_lower, check_finite=checks),
        _if_finite(factoring.lower_cholesky if is_lower else factoring.upper_cholesky, checks),
        [operand(a)],
    )


@implements(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    is_lower, checks, has_rest = switch(lower), switch(check_finite), leaves_the_rest(lower)

    def method(problem: Problem) -> Found:
        (factor,), is_sure = (factoring.lower_cholesky if is_lower else factoring.upper_cholesky)(problem)

        def with_rest(i: Size, j: Size) -> Value:
            is_rest = builder().compare("less", *((i, j) if is_lower else (j, i)))
            return apply("where", is_rest, problem.matrix(i, j), factor(i, j))

        return [with_rest if has_rest else factor], is_sure

    def adapter(a: Any) -> Any:
        return scipy.linalg.cho_factor(a, is_lower, check_finite=checks)[0]

    return _native(scipy.linalg.cho_factor, adapter, _if_finite(method, checks), [operand(a)]), lower


@implements(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    (c, lower), checks = factor_and_side(c_and_lower), switch(check_finite)

    def method(problem: Problem, *sides: Any) -> Found:
        mirrored = problem.transposed().conjugated()

        def upper(i: Size, j: Size) -> Value:
            return apply("where", lower.value, mirrored.matrix(i, j), problem.matrix(i, j))

        return factoring.factored_solution(problem._replace(matrix=upper), *sides)

    return _native(
        scipy.linalg.cho_solve,
        lambda c, b, lower: scipy.linalg.cho_solve((c, bool(lower)), b, check_finite=checks),
        _if_finite(method, checks),
        [c, operand(b, least_rank=1)],
        lower,
    )


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    how, is_lower, is_unit, checks = transposition(trans), *map(switch, (lower, unit_diagonal, check_finite))

    def method(given: Problem, *sides: Any) -> Found:
        def with_ones(i: Size, j: Size) -> Value:
            return apply("where", builder().compare("equal", i, j), 1, given.matrix(i, j))

        problem = given._replace(matrix=with_ones) if is_unit else given
        problem = {"N": problem, "T": problem.transposed(), "C": problem.transposed().conjugated()}[how]
        substitute = factoring.lower_solution if is_lower == (how == "N") else factoring.upper_solution
        return substitute(problem, *sides)

    return _native(
        scipy.linalg.solve_triangular,
        lambda a, b: scipy.linalg.solve_triangular(a, b, how, is_lower, is_unit, check_finite=checks),
        _if_finite(method, checks),
        [operand(a), operand(b, least_rank=1)],
    )
