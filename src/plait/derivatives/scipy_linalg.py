"""Rules for `scipy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.numpy.composing import traced
from plait.capture.rules.registry import composition, derivative
from plait.capture.trace import current, refuse
from plait.derivatives import factors
from plait.derivatives.common import Linearised, adjoint, call, either, eye_like, hermitian_from, triangle
from plait.derivatives.systems import System, solver

_TRANSPOSITIONS = {"N": 0, "T": 1, "C": 2}


def _as_assumed(a: Any, structure: Any, lower: Any) -> Any:
    """The matrix that SciPy sees when it is told of a structure."""
    a = traced(a)
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("her", "hermitian", "pos", "positive definite"):
        return hermitian_from(a, lower)
    if structure in ("sym", "symmetric"):
        return triangle(a, lower) + triangle(a, lower, strict=True).mT
    if structure in ("diagonal", "tridiagonal"):
        width = int(structure == "tridiagonal")
        return np.triu(np.tril(a, width), -width)
    if structure in ("lower triangular", "upper triangular"):
        return triangle(a, structure == "lower triangular")
    refuse(f"`assume_a={structure!r}` cannot be differentiated", "leave it out")


def _transposed(a: Any, trans: int) -> Any:
    return a if trans == 0 else a.mT if trans == 1 else adjoint(a)


def _transposable_system(solve: Any, trans: int, change: Any) -> System:
    """`solve(b, trans)` solves with the matrix, its transpose or its adjoint, for 0, 1 or 2."""
    return System(
        solve=lambda b: solve(b, trans),
        solve_adjoint=lambda b: solve(b.conj(), 0).conj() if trans == 1 else solve(b, 2 - trans),
        change=lambda tangent: _transposed(change(tangent), trans),
    )


@solver(scipy.linalg.solve)
def solve(
    a: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> System:
    def as_read(matrix: Any) -> Any:
        return _transposed(_as_assumed(matrix, assume_a, lower), int(transposed))

    return System(
        solve=lambda b: np.linalg.solve(as_read(a), b),
        solve_adjoint=lambda b: np.linalg.solve(adjoint(as_read(a)), b),
        change=as_read,
    )


@solver(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False, *_: Any, **__: Any
) -> System:
    def solve(b: Any, how: int) -> Any:
        return call(scipy.linalg.solve_triangular, a, b, how, lower, unit_diagonal, check_finite=False)

    return _transposable_system(
        solve, _TRANSPOSITIONS.get(trans, trans), lambda da: triangle(traced(da), lower, bool(unit_diagonal))
    )


@solver(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, *_: Any, **__: Any) -> System:
    factor, lower = c_and_lower

    def solve(b: Any) -> Any:
        return call(scipy.linalg.cho_solve, c_and_lower, b, check_finite=False)

    def change(tangent: Any) -> Any:
        c, dc = triangle(traced(factor), lower), triangle(traced(tangent[0]), lower)
        half = either(lower, dc, adjoint(dc)) @ either(lower, adjoint(c), c)
        return half + adjoint(half)

    return System(solve, solve, change)


def _row_order(pivots: Any) -> Any:
    """From LAPACK's successive swaps, the order of the rows in `a[order] = l @ u`."""
    order = np.zeros(pivots.shape, np.intp) + np.arange(pivots.shape[-1])
    for batch in np.ndindex(pivots.shape[:-1]):
        rows = order[batch]
        for row, other in enumerate(pivots[batch]):
            rows[row], rows[other] = rows[other], rows[row]
    return order


def _unpacked(lu: Any, pivots: Any) -> tuple[Any, Any, Any]:
    order = current().call_library(_row_order, (pivots,), {}, shapes=[traced(pivots).extents])
    return np.tril(lu, -1) + eye_like(lu), np.triu(lu), order[..., None]


@derivative(of=scipy.linalg.lu_factor, wrt=0, mode="forward")
def lu_factor(a: Any, *args: Any, **options: Any) -> Linearised:
    lu, pivots = call(scipy.linalg.lu_factor, a, *args, **options)
    lower, upper, order = _unpacked(lu, pivots)

    def differential(da: Any) -> Any:
        inner = np.linalg.inv(lower) @ np.take_along_axis(traced(da), order, -2) @ np.linalg.inv(upper)
        return lower @ np.tril(inner, -1) + np.triu(inner) @ upper, None

    return (lu, pivots), differential


@solver(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, trans: Any = 0, *_: Any, **__: Any) -> System:
    def solve(b: Any, how: int) -> Any:
        return call(scipy.linalg.lu_solve, lu_and_piv, b, how, check_finite=False)

    def change(tangent: Any) -> Any:
        lower, upper, order = _unpacked(*lu_and_piv)
        permuted = np.tril(tangent[0], -1) @ upper + lower @ np.triu(tangent[0])
        return np.take_along_axis(permuted, np.argsort(order, -2), -2)

    return _transposable_system(solve, trans, change)


def _shifted(x: Any, offset: int) -> Any:
    """Moved along its first axis, with zeros coming in."""
    rows = call(np.arange, x.shape[0]).reshape(-1, *[1] * (x.ndim - 1)) - offset
    return np.where((rows >= 0) & (rows < x.shape[0]), np.roll(x, offset, 0), 0)


@derivative(of=scipy.linalg.solve_banded, wrt=(1, 2), mode="forward")
def solve_banded(l_and_u: Any, ab: Any, b: Any, *args: Any, **options: Any) -> Any:
    if traced(ab).ndim > 2 or traced(b).ndim > 2:
        return NotImplemented
    (below, above), x = map(int, l_and_u), call(scipy.linalg.solve_banded, l_and_u, ab, b, *args, **options)

    def differential(d_ab: Any, db: Any) -> Any:
        bands = range(below + above + 1)
        change = sum(_shifted((traced(d_ab)[k] * x.T).T, k - above) for k in bands)
        return call(scipy.linalg.solve_banded, l_and_u, ab, traced(db) - change, check_finite=False)

    return x, differential


@derivative(of=scipy.linalg.solve_banded, wrt=2)
def solve_banded_for_right_side(l_and_u: Any, ab: Any, b: Any, *args: Any, **options: Any) -> Any:
    if traced(ab).ndim > 2 or traced(b).ndim > 2:
        return NotImplemented
    below, above = map(int, l_and_u)

    def pullback(g: Any) -> Any:
        bands = [_shifted(traced(ab)[k].conj(), k - above) for k in reversed(range(below + above + 1))]
        return call(scipy.linalg.solve_banded, (above, below), np.stack(bands), g, check_finite=False)

    return call(scipy.linalg.solve_banded, l_and_u, ab, b, *args, **options), pullback


@derivative(of=scipy.linalg.inv, wrt=0, mode="forward")
def inv(a: Any, *args: Any, **options: Any) -> Linearised:
    inverse = call(scipy.linalg.inv, a, *args, **options)
    structure, lower = options.get("assume_a"), options.get("lower", False)
    return inverse, lambda da: -inverse @ _as_assumed(da, structure, lower) @ inverse


@derivative(of=scipy.linalg.det, wrt=0, mode="forward")
def det(a: Any, *args: Any, **options: Any) -> Linearised:
    determinant = call(scipy.linalg.det, a, *args, **options)
    adjugate = factors.adjugate(traced(a), traced(determinant, traced(a).dtype))
    return determinant, lambda da: factors.trace_of_product(adjugate, da)


@derivative(of=scipy.linalg.cholesky, wrt=0, mode="forward")
def cholesky(a: Any, lower: Any = False, *args: Any, **options: Any) -> Linearised:
    factor = call(scipy.linalg.cholesky, a, lower, *args, **options)
    return factor, lambda da: factors.cholesky_tangent(factor, da, lower)


@derivative(of=scipy.linalg.cho_factor, wrt=0, mode="forward")
def cho_factor(a: Any, lower: Any = False, *args: Any, **options: Any) -> Linearised:
    """SciPy leaves the other triangle unspecified, so its tangent is zero."""
    result = call(scipy.linalg.cho_factor, a, lower, *args, **options)
    return result, lambda da: (factors.cholesky_tangent(result[0], da, lower), None)


def _eigenpairs(a: Any, b: Any, lower: Any, options: dict[str, Any]) -> Any:
    if options.get("type", 1) != 1 or options.get("subset_by_value") is not None:
        return NotImplemented
    subset, only_values = options.pop("subset_by_index", None), options.pop("eigvals_only", False)
    chosen = slice(None) if subset is None else slice(subset[0], subset[1] + 1)
    w, v = call(scipy.linalg.eigh, a, b, lower=lower, **options)

    def selected(values: Any, vectors: Any) -> Any:
        return values[..., chosen] if only_values else (values[..., chosen], vectors[..., chosen])

    def differential(da: Any, db: Any = None) -> Any:
        metric = None if b is None else hermitian_from(db, lower)
        return selected(*factors.eigh_tangents(w, v, hermitian_from(da, lower), metric))

    return selected(w, v), differential


@derivative(of=scipy.linalg.eigh, wrt=(0, 1), mode="forward")
def eigh(a: Any, b: Any = None, *, lower: Any = True, **options: Any) -> Any:
    if options.get("subset_by_index") is not None and not options.get("eigvals_only"):
        return NotImplemented  # the whole decomposition may give the vectors other signs
    return _eigenpairs(a, b, lower, options)


@derivative(of=scipy.linalg.eigvalsh, wrt=(0, 1), mode="forward")
def eigvalsh(a: Any, b: Any = None, *, lower: Any = True, **options: Any) -> Any:
    return _eigenpairs(a, b, lower, options | {"eigvals_only": True})


@derivative(of=scipy.linalg.svd, wrt=0, mode="forward")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, *args: Any, **options: Any) -> Linearised:
    result = call(scipy.linalg.svd, a, full_matrices, compute_uv, *args, **options)
    if not compute_uv:
        return result, lambda da: factors.singular_values_tangent(a, da)
    return result, lambda da: factors.svd_tangents(result, traced(da), full_matrices)


@derivative(of=scipy.linalg.svdvals, wrt=0, mode="forward")
def svdvals(a: Any, *args: Any, **options: Any) -> Linearised:
    return call(scipy.linalg.svdvals, a, *args, **options), lambda da: factors.singular_values_tangent(a, da)


@composition(of=scipy.linalg.qr)
def qr(
    a: Any,
    overwrite_a: Any = False,
    lwork: Any = None,
    mode: Any = "full",
    pivoting: Any = False,
    check_finite: Any = True,
) -> Any:
    if pivoting or mode == "raw":
        return NotImplemented
    q, r = np.linalg.qr(traced(a), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@derivative(of=scipy.linalg.pinv, wrt=0, mode="forward")
def pinv(a: Any, **options: Any) -> Any:
    if options.get("return_rank"):
        return NotImplemented
    inverse = call(scipy.linalg.pinv, a, **options)
    return inverse, lambda da: factors.pinv_tangent(traced(a), inverse, traced(da))


@composition(of=scipy.linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.norm(traced(a), ord, axis, keepdims)


def _exponential_along(a: Any, direction: Any) -> Any:
    """The derivative of the exponential is a corner of the exponential of a block matrix."""
    size = a.shape[-1]
    rows = [np.concatenate([a, direction], -1), np.concatenate([np.zeros_like(a), a], -1)]
    return call(scipy.linalg.expm, np.concatenate(rows, -2))[..., :size, size:]


@derivative(of=scipy.linalg.expm, mode="forward")
def expm(A: Any) -> Linearised:
    return call(scipy.linalg.expm, A), lambda da: _exponential_along(traced(A), traced(da))


@derivative(of=scipy.linalg.expm)
def expm_reverse(A: Any) -> Linearised:
    return call(scipy.linalg.expm, A), lambda g: _exponential_along(adjoint(traced(A)), g)
