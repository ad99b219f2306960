"""Rules for `scipy.linalg`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.core.trace import current, refuse
from plait.capture.numpy.composing import demand, traced
from plait.graph.autodiff import reach
from plait.rules import determinants, eigenvalues, factors, numpy_linalg, pseudo_inverses, spectra
from plait.rules import matrix_equations as matrix_equations
from plait.rules import matrix_functions as matrix_functions
from plait.rules import scipy_eigh as scipy_eigh
from plait.rules import structured_matrices as structured_matrices
from plait.rules import subspaces as subspaces
from plait.rules.bases import demand_derivative
from plait.rules.common import (
    Linearised,
    adjoint,
    call,
    constant,
    either,
    epsilon,
    eye_like,
    hermitian_from,
    in_complex,
    positions_along,
    power_of_two_near,
    resized,
    triangle,
)
from plait.rules.signatures import composition, forward, forward_in_complex, reverse
from plait.rules.systems import System, solver

_TRANSPOSITIONS = {"N": 0, "T": 1, "C": 2}
_FULL = np.array([[4.0, 1.0], [2.0, 3.0]])


def _solves_batches() -> bool:
    try:
        return bool(scipy.linalg.solve(np.ones((3, 1, 1)), np.ones((3, 1, 1))).size)
    except ValueError:
        return False


_solver = functools.partial(solver, has_batches=_solves_batches())


def _leaves_the_rest(function: Any, **options: Any) -> bool:
    """Whether the elements that a function does not read are still there in its result."""
    result = function(_FULL, **options)
    return bool(((result[0] if isinstance(result, tuple) else result) == _FULL).any())


def _checked(a: Any, check_finite: Any) -> Any:
    if check_finite:
        demand(np.isfinite(traced(a)), "array must not contain infs or NaNs")
    return traced(a)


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


@_solver(scipy.linalg.solve)
def solve(a: Any, lower: Any = False, assume_a: Any = None, transposed: Any = False) -> System:
    def as_read(matrix: Any) -> Any:
        return _transposed(_as_assumed(matrix, assume_a, lower), int(transposed))

    return System(
        solve=lambda b: np.linalg.solve(as_read(a), b),
        solve_adjoint=lambda b: np.linalg.solve(adjoint(as_read(a)), b),
        change=as_read,
    )


@_solver(scipy.linalg.solve_triangular)
def solve_triangular(a: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False) -> System:
    def solve(b: Any, how: int) -> Any:
        return call(scipy.linalg.solve_triangular, a, b, how, lower, unit_diagonal, check_finite=False)

    return _transposable_system(
        solve, _TRANSPOSITIONS.get(trans, trans), lambda da: triangle(traced(da), lower, bool(unit_diagonal))
    )


@_solver(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any) -> System:
    factor, lower = c_and_lower

    def solve(b: Any) -> Any:
        return call(scipy.linalg.cho_solve, c_and_lower, b, check_finite=False)

    def change(tangent: Any) -> Any:
        c, dc = triangle(traced(factor), lower), triangle(traced(tangent[0]), lower)
        half = either(lower, dc, adjoint(dc)) @ either(lower, adjoint(c), c)
        return half + adjoint(half)

    return System(solve, solve, change)


def _row_order(pivots: Any, lu: Any) -> Any:
    """From LAPACK's successive swaps, the order of the rows in `a[order] = l @ u`."""
    order = np.zeros(lu.shape[:-1], np.intp) + np.arange(lu.shape[-2])
    for batch in np.ndindex(pivots.shape[:-1]):
        rows = order[batch]
        for row, other in enumerate(pivots[batch]):
            rows[row], rows[other] = rows[other], rows[row]
    return order


def _unpacked(lu: Any, pivots: Any) -> tuple[Any, Any, Any]:
    """The factors are padded until they are square."""
    lu = traced(lu)
    order = current().language.call_library(_row_order, (pivots, lu), {}, shapes=[traced(lu).extents[:-1]])
    lower = resized(np.tril(lu, -1), lu.shape[-2], -1)
    return lower + eye_like(lower), resized(np.triu(lu), lu.shape[-1], -2), order[..., None]


@forward(of=scipy.linalg.lu_factor)
def lu_factor(a: Any, **options: Any) -> Linearised:
    lu, pivots = call(scipy.linalg.lu_factor, a, **options)
    lower, upper, order = _unpacked(lu, pivots)
    # Nothing is eliminated with the last row, so its pivot may be zero.
    upper = np.where(positions_along(upper, -2) < lu.shape[-2] - 1, upper, eye_like(upper))

    def differential(da: Any) -> Any:
        inner = np.linalg.inv(lower) @ np.take_along_axis(traced(da), order, -2) @ np.linalg.inv(upper)
        return lower @ np.tril(inner, -1) + np.triu(inner) @ upper, None

    return (lu, pivots), differential


@composition(of=scipy.linalg.lu)
def lu(a: Any, permute_l: Any = False, p_indices: Any = False, check_finite: Any = True) -> Any:
    packed, pivots = call(scipy.linalg.lu_factor, a, check_finite=check_finite)
    (lower, upper, order), rank = _unpacked(packed, pivots), call(min, *packed.shape[-2:])
    lower, upper, places = lower[..., :rank], upper[..., :rank, :], np.argsort(order, -2)
    if permute_l:
        return np.take_along_axis(lower, places, -2), upper
    is_there = places == traced(call(np.arange, packed.shape[-2]))
    return places[..., 0] if p_indices else traced(is_there, packed.real.dtype), lower, upper


@_solver(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, trans: Any = 0) -> System:
    def solve(b: Any, how: int) -> Any:
        return call(scipy.linalg.lu_solve, lu_and_piv, b, how, check_finite=False)

    def change(tangent: Any) -> Any:
        lower, upper, order = _unpacked(*lu_and_piv)
        permuted = np.tril(tangent[0], -1) @ upper + lower @ np.triu(tangent[0])
        return np.take_along_axis(permuted, np.argsort(order, -2), -2)

    return _transposable_system(solve, int(trans), change)


def _shifted(x: Any, offset: int) -> Any:
    """Moved along its first axis, with zeros coming in."""
    rows = call(np.arange, x.shape[0]).reshape(-1, *[1] * (x.ndim - 1)) - offset
    return np.where((rows >= 0) & (rows < x.shape[0]), np.roll(x, offset, 0), 0)


@forward(of=scipy.linalg.solve_banded, wrt=(1, 2))
def solve_banded(l_and_u: Any, ab: Any, b: Any, **options: Any) -> Any:
    if traced(ab).ndim > 2 or traced(b).ndim > 2:
        return NotImplemented
    (below, above), x = map(int, l_and_u), call(scipy.linalg.solve_banded, l_and_u, ab, b, **options)

    def differential(d_ab: Any, db: Any) -> Any:
        bands = range(below + above + 1)
        change = sum(_shifted((traced(d_ab)[k] * x.T).T, k - above) for k in bands)
        return call(scipy.linalg.solve_banded, l_and_u, ab, traced(db) - change, check_finite=False)

    return x, differential


@reverse(of=scipy.linalg.solve_banded, wrt=2)
def solve_banded_for_right_side(l_and_u: Any, ab: Any, b: Any, **options: Any) -> Any:
    if traced(ab).ndim > 2 or traced(b).ndim > 2:
        return NotImplemented
    below, above = map(int, l_and_u)

    def pullback(g: Any) -> Any:
        bands = [_shifted(traced(ab)[k].conj(), k - above) for k in reversed(range(below + above + 1))]
        return call(scipy.linalg.solve_banded, (above, below), np.stack(bands), g, check_finite=False)

    return call(scipy.linalg.solve_banded, l_and_u, ab, b, **options), pullback


@composition(of=scipy.linalg.solveh_banded)
def solveh_banded(ab: Any, b: Any, lower: Any = False, check_finite: Any = True) -> Any:
    if traced(ab).ndim > 2 or traced(b).ndim > 2:
        return NotImplemented
    call(scipy.linalg.cholesky_banded, constant(ab), lower=lower, check_finite=check_finite)  # it may raise
    bands, width = traced(ab), traced(ab).shape[0] - 1
    outward = bands if lower else bands[::-1]
    offsets = positions_along(outward, 0)[1:] * (1 if lower else -1)
    columns = (positions_along(outward, 1) - offsets) % bands.shape[1]
    mirrored = np.take_along_axis(outward[1:], columns, 1).conj()
    above, below = (mirrored, outward[1:]) if lower else (outward[1:], mirrored)
    whole = np.concatenate([above[::-1], outward[:1].real, below])
    return call(scipy.linalg.solve_banded, (width, width), whole, b, check_finite=check_finite)


@forward(of=scipy.linalg.inv)
def inv(a: Any, assume_a: Any = None, lower: Any = False, **options: Any) -> Linearised:
    structure = {} if assume_a is None else {"assume_a": assume_a, "lower": lower}
    result = call(scipy.linalg.inv, a, **structure, **options)
    has_rest = assume_a is not None and _leaves_the_rest(scipy.linalg.inv, assume_a=assume_a)
    inverse = _as_assumed(result, assume_a, lower) if has_rest else result

    def differential(da: Any) -> Any:
        read = _as_assumed(da, assume_a, lower)
        return (da - read if has_rest else 0) - inverse @ read @ inverse

    return result, differential


@forward(of=scipy.linalg.det)
def det(a: Any, **options: Any) -> Linearised:
    return call(scipy.linalg.det, a, **options), determinants.differential(a)


@forward(of=scipy.linalg.cholesky)
def cholesky(a: Any, lower: Any = False, **options: Any) -> Linearised:
    factor = call(scipy.linalg.cholesky, a, lower, **options)
    return factor, lambda da: factors.cholesky_tangent(factor, da, lower)


@forward(of=scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: Any = False, **options: Any) -> Linearised:
    result, has_rest = (
        call(scipy.linalg.cho_factor, a, lower, **options),
        _leaves_the_rest(scipy.linalg.cho_factor),
    )

    def differential(da: Any) -> Any:
        rest = traced(da) - triangle(traced(da), lower) if has_rest else 0
        return factors.cholesky_tangent(result[0], da, lower) + rest, None

    return result, differential


@forward_in_complex(of=scipy.linalg.eig)
def eig(a: Any, **options: Any) -> Linearised:
    result = in_complex(scipy.linalg.eig, a, **options)
    differential = eigenvalues.differential(a, *result[0])
    return result, lambda da: (differential(da), None)


@composition(of=scipy.linalg.eigvals)
def eigvals(a: Any, b: Any = None, **options: Any) -> Any:
    values = call(scipy.linalg.eigvals, constant(a), b if b is None else constant(b), **options)
    if b is None:
        return eigenvalues.in_order_of(values, a)
    eigenvalues.demand_full_rank(b, "the second matrix is singular, so an eigenvalue is infinite")
    return eigenvalues.in_order_of(values, np.linalg.solve(traced(b), traced(a)))


def _least_squares(a: Any, b: Any, cond: Any, options: Any, may_change_rank: bool) -> Any:
    if options.get("lapack_driver") == "gelsy" or traced(a).ndim > 2 or traced(b).ndim > 2:
        return NotImplemented
    own = call(scipy.linalg.lstsq, constant(a), constant(b), cond, **options)
    cutoff = epsilon(own[0]) if cond is None else cond
    (x, squares, rank, values), differential = numpy_linalg.least_squares(a, b, cutoff, may_change_rank)
    demand_derivative(traced(rank == own[2]), "the rank of the matrix is in doubt", "pass a larger `cond`")

    def shaped(x: Any, squares: Any, rank: Any, values: Any) -> Any:
        return x, resized(squares, own[1].size, 0).reshape(own[1].shape), rank, values

    return shaped(x, squares, own[2], values), lambda da, db: shaped(*differential(da, db))


@forward(of=scipy.linalg.lstsq, wrt=(0, 1))
def lstsq(a: Any, b: Any, cond: Any = None, **options: Any) -> Any:
    return _least_squares(a, b, cond, options, may_change_rank=reach.results().is_used(0))


@forward(of=scipy.linalg.lstsq, wrt=1)
def lstsq_for_right_side(a: Any, b: Any, cond: Any = None, **options: Any) -> Any:
    found = _least_squares(a, b, cond, options, may_change_rank=False)
    return (
        found
        if found is NotImplemented
        else (found[0], functools.partial(found[1], np.zeros_like(traced(a))))
    )


@forward(of=scipy.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, **options: Any) -> Linearised:
    result = call(scipy.linalg.svd, a, compute_uv and full_matrices, **options)
    if not compute_uv:
        return result[1], lambda da: spectra.singular_values_tangent(result, da)
    result = spectra.chosen_factors(result)
    return result, spectra.svd_differential(result, full_matrices)


@forward(of=scipy.linalg.svdvals)
def svdvals(a: Any, **options: Any) -> Linearised:
    return svd(a, compute_uv=False, **options)


@composition(of=scipy.linalg.qr)
def qr(a: Any, mode: Any = "full", check_finite: Any = True) -> Any:
    if mode not in ("full", "economic", "r"):
        return NotImplemented
    q, r = np.linalg.qr(_checked(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@forward(of=scipy.linalg.pinv)
def pinv(a: Any, atol: Any = None, rtol: Any = None, return_rank: Any = False, **options: Any) -> Any:
    result = call(scipy.linalg.pinv, a, atol=atol, rtol=rtol, return_rank=return_rank, **options)
    tangent = pseudo_inverses.differential(traced(a), result[0] if return_rank else result, rtol, atol)
    return result, lambda da: (tangent(traced(da)), None) if return_rank else tangent(traced(da))


@forward(of=scipy.linalg.pinvh)
def pinvh(a: Any, atol: Any = None, rtol: Any = None, lower: Any = True, **options: Any) -> Linearised:
    inverse = call(scipy.linalg.pinvh, a, atol=atol, rtol=rtol, lower=lower, **options)
    tangent = pseudo_inverses.differential(hermitian_from(a, lower), inverse, rtol, atol)
    return inverse, lambda da: tangent(hermitian_from(da, lower))


@composition(of=scipy.linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    array = _checked(a, check_finite)
    if array.ndim != 1 or ord not in (None, 2):
        return np.linalg.norm(array, ord, axis, keepdims)
    unit = power_of_two_near(abs(array).max(initial=0))  # unlike NumPy's, this one does not overflow
    return np.linalg.norm(array / unit, ord, axis, keepdims) * unit
