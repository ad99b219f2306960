"""Linear systems while differentiating. One factorisation serves the solve and all of its derivatives."""

from __future__ import annotations

import contextlib
import itertools
import threading
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core.errors import CompileError
from plait.capture.core.objects import Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import derivative, transpose
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Opaque, Symbolic
from plait.capture.numpy.composing import demand, traced
from plait.rules.common import Linearised, call
from plait.rules.modelling import with_slope_of
from plait.rules.sparse.entries import Entries, later
from plait.rules.sparse.products import gathered_product
from plait.rules.twins import Uncovered

_MOST_KEPT, _MOST_FACTORS = 20_000_000, 256
"""The entries and the factorisations that one call keeps. Older ones are made again if needed."""
_LOOSEST_TOLERANCE = 1e-10
_tickets = itertools.count(1)


class _Kept(threading.local):
    """Native code holds a number for each factorisation, which a tape can store as it cannot an object."""

    def __init__(self) -> None:
        self.factors: dict[int, Any] = {}
        self.size = 0

    def add(self, ticket: int, factors: Any) -> Any:
        while self.factors and (self.size + factors.nnz > _MOST_KEPT or len(self.factors) >= _MOST_FACTORS):
            self.size -= self.factors.pop(next(iter(self.factors))).nnz
        self.factors[ticket], self.size = factors, self.size + factors.nnz
        return factors


_kept = _Kept()


def _release() -> None:
    _kept.factors, _kept.size = {}, 0


def as_scipys(pattern: Any, values: Any) -> Any:
    starts, _, columns = pattern
    matrix = sp.csr_array((values, columns, starts), shape=(len(starts) - 1,) * 2).tocsc()
    matrix.eliminate_zeros()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.intc), matrix.indptr.astype(np.intc)
    return matrix


def _factorise(pattern: Any, values: Any, options: dict[str, Any], may_be_singular: bool) -> int:
    """Zero for a singular matrix."""
    try:
        _kept.add(ticket := next(_tickets), linalg.splu(as_scipys(pattern, values), **options))
    except RuntimeError:
        if not may_be_singular:
            raise
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
        return 0
    return ticket


def _iterate(matrix: Any, b: Any, method: str, rtol: float) -> Any:
    """Or a factorisation, if that does not converge."""
    if not np.isfinite(b).all():
        return np.full_like(b, np.nan)
    rtol = max(min(rtol, _LOOSEST_TOLERANCE), 100 * float(np.finfo(b.dtype).eps))
    with np.errstate(all="ignore"):
        x, _ = getattr(linalg, method)(matrix, b, rtol=rtol)
    if np.linalg.norm(matrix @ x - b) <= 10 * rtol * np.linalg.norm(b):
        return x
    # A singular matrix may be factorised, with a pivot that is only rounding. Then x is huge.
    with contextlib.suppress(RuntimeError):
        x = linalg.splu(matrix.tocsc()).solve(b)
        if np.linalg.norm(abs(matrix) @ abs(x)) * np.finfo(b.dtype).eps <= 0.01 * np.linalg.norm(b):
            return x
    cause = f"`{method}` was given a singular matrix, and this derivative depends on its null space"
    raise CompileError(cause, "make the system regular, for instance by fixing one unknown")


def _solve(values: Any, b: Any, pattern: Any, how: Any, is_adjoint: bool) -> Any:
    """`how` is a ticket and the options of `splu`, or the name of an iterative method and its tolerance."""
    ticket, options = how
    if isinstance(ticket, str):
        matrix = as_scipys(pattern, values)
        return _iterate(matrix.conj().T if is_adjoint else matrix, b, *how)
    if not ticket:
        return np.full_like(b, np.nan)
    factors = _kept.factors.get(ticket) or _kept.add(
        ticket, linalg.splu(as_scipys(pattern, values), **options)
    )
    return factors.solve(b, "NH"[is_adjoint])


def _solved(values: Any, b: Any, pattern: Any, how: Any, is_adjoint: bool) -> Any:
    like = np.zeros((1,) * b.ndim, b.dtype)
    return later(_solve, values, b, pattern, how, is_adjoint, like=like, shapes=[b.shape])


def _change(values: Any, x: Any, pattern: Any, is_adjoint: bool) -> Any:
    _, rows, columns = pattern
    places = (columns, rows, values.conj()) if is_adjoint else (rows, columns, values)
    return gathered_product(*places, x, x.shape[0])


@derivative(of=_solved, wrt=(0, 1), mode="forward")
def _solved_rule(values: Any, b: Any, pattern: Any, how: Any, is_adjoint: bool) -> Linearised:
    x = call(_solved, values, b, pattern, how, is_adjoint)
    return x, lambda da, db: call(
        _solved, values, db - _change(da, x, pattern, is_adjoint), pattern, how, is_adjoint
    )


@transpose(of=_solved, wrt=1)
def _solved_transposed(values: Any, pattern: Any, how: Any, is_adjoint: bool, g: Any) -> Any:
    return call(_solved, values, g, pattern, how, not is_adjoint)


def _pattern(matrix: Entries) -> Any:
    return matrix.starts, matrix.rows, matrix.columns


def _fitting(b: Any, dtype: Any, count: Any) -> Any:
    b = traced(b)
    demand(b.ndim in (1, 2), "b must be a vector or a matrix")
    demand(np.can_cast(b.dtype, dtype), f"Cannot cast array data from {b.dtype} to {dtype}", TypeError)
    demand(b.shape[0] == count, "b is of incompatible size")
    return traced(b[:count], dtype)


def _in_mode(solve: Any, b: Any, trans: Any) -> Any:
    if type(trans) is not str:
        refuse("`trans` must be known while compiling")
    demand(trans in ("N", "T", "H"), "trans must be N, T, or H")
    return solve(b.conj(), True).conj() if trans == "T" else solve(b, trans == "H")


@dataclass(eq=False)
class Factors(Symbolic):
    """What `splu` returns."""

    matrix: Entries
    how: Any
    python_type = linalg.SuperLU
    READABLE = ("solve", "shape")

    @staticmethod
    def of(
        matrix: Entries, options: dict[str, Any], may_be_singular: bool = False, is_optional: bool = False
    ) -> Factors:
        """`is_optional` leaves it out if nothing uses it."""
        demand(matrix.shape[0] == matrix.shape[1], "can only factor square matrices")
        matrix = replace(
            matrix, values=traced(matrix.values, np.result_type(matrix.values.dtype, np.float32))
        )
        outside, given = (
            surroundings(),
            (_pattern(matrix), stop_gradient(matrix.values), options, may_be_singular),
        )
        outside.flushes[f"{outside.guards.constant(_release)}()"] = None
        ticket = current().language.call_library(
            _factorise, given, {}, name="splu", stand_in=lambda *_: 1, may_raise=not is_optional
        )
        return Factors(matrix, (ticket, stop_gradient(options)))

    @property
    def shape(self) -> Any:
        return self.matrix.shape

    @property
    def solve(self) -> Partial:
        return Partial(Factors._solve, (self,))

    def _solve(self, rhs: Any, trans: Any = "N") -> Any:
        values, pattern = self.matrix.values, _pattern(self.matrix)
        b = _fitting(rhs, values.dtype, self.shape[0])
        return _in_mode(
            lambda b, is_adjoint: call(_solved, values, b, pattern, self.how, is_adjoint), b, trans
        )


def spsolve(matrix: Entries, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    b = traced(b)
    dtype = np.result_type(matrix.values.dtype, np.float32, b.dtype)
    factors = Factors.of(matrix.holding(traced(matrix.values, dtype)), {"permc_spec": permc_spec}, True)
    has_several = b.ndim == 2 and surroundings().is_positive(b.extents[1] - 1)
    if has_several is None:
        demand(b.shape[1] > 1, "`spsolve` needs a vector here, and not a matrix of one column", CompileError)
    return factors._solve(b[:, 0] if b.ndim == 2 and has_several is False else b)


def substituted(
    result: Any, matrix: Entries, b: Any, lower: Any = True, *, unit_diagonal: Any = False
) -> Any:
    """The result of `spsolve_triangular`, with a derivative."""
    if {type(lower), type(unit_diagonal)} != {bool}:
        raise Uncovered
    heights, values = (
        (matrix.columns - matrix.rows) * (1 if lower else -1),
        traced(matrix.values, result.dtype),
    )
    message = "`spsolve_triangular` has no derivative unless its matrix is triangular"
    demand((heights <= 0) | (values == 0), message, CompileError)
    matrix = matrix.holding(np.where(heights < (not unit_diagonal), values, 0))
    if unit_diagonal:
        matrix = matrix.plus(Entries.diagonal(traced(call(np.ones, matrix.shape[0], result.dtype))))
    factors = Factors.of(matrix, {"permc_spec": "NATURAL", "diag_pivot_thresh": 0}, is_optional=True)
    return with_slope_of(factors._solve(b), result)


def _with_callers(b: Any, source: str, is_adjoint: bool) -> Any:
    def solve(factors: Any, b: Any) -> Any:
        return factors.solve(b, "NH"[is_adjoint])

    factors = Opaque(surroundings().object(source), "")  # nothing can change it, as nothing can a string
    return later(solve, factors, b, like=np.zeros((1,) * b.ndim, b.dtype), shapes=[b.shape])


@transpose(of=_with_callers, wrt=0)
def _with_callers_transposed(source: str, is_adjoint: bool, g: Any) -> Any:
    return call(_with_callers, g, source, not is_adjoint)


def _dtype_of(factors: Any) -> Any:
    return factors.solve(np.zeros((factors.shape[0], 0), bool)).dtype


def solve_with(source: str, rhs: Any, trans: Any = "N") -> Any:
    """With a factorisation of the caller's."""
    outside = surroundings()
    factors = outside.original(source)
    dtype = outside.take(
        _dtype_of(factors), f"{outside.guards.constant(_dtype_of)}({source})", "the factors' dtype"
    )
    b = _fitting(rhs, dtype, outside.take(factors.shape[0], f"{source}.shape[0]", "the factors' size"))
    return _in_mode(lambda b, is_adjoint: call(_with_callers, b, source, is_adjoint), b, trans)


def _found(values: Any, b: Any, x: Any, pattern: Any, how: Any, status: Any) -> Any:
    return x


@derivative(of=_found, wrt=(0, 1), mode="forward")
def _found_rule(values: Any, b: Any, x: Any, pattern: Any, how: Any, status: Any) -> Linearised:
    demand(status == 0, f"`{how[0]}` did not converge, so its result has no derivative", CompileError)
    x = call(_found, values, b, x, pattern, how, status)
    return x, lambda da, db: call(_solved, values, db - _change(da, x, pattern, False), pattern, how, False)


def iterated(method: str, result: Any, matrix: Entries, b: Any, rtol: Any) -> Any:
    """The result of an iterative solver, with the derivative of the system's solution."""
    x, status = result
    b, values = traced(b, x.dtype).ravel(), traced(matrix.values, x.dtype)
    x, how = stop_gradient(x)[: b.shape[0]].reshape(b.shape), (method, stop_gradient(rtol))
    return call(_found, values, b, x, _pattern(matrix), how, status), status
