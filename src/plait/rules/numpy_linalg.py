"""Rules for `numpy.linalg`."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core.tracers import Tracer
from plait.capture.numpy.composing import traced
from plait.capture.python.stored.following import follow
from plait.graph.autodiff import reach
from plait.rules import determinants, eigenvalues, factors, pseudo_inverses, spectra
from plait.rules.common import (
    Linearised,
    adjoint,
    call,
    constant,
    hermitian_from,
    in_complex,
    positions_along,
)
from plait.rules.signatures import composition, composition_in_complex, forward, forward_in_complex
from plait.rules.systems import System, solver


@solver(np.linalg.solve)
def solve(a: Any) -> System:
    return System(
        solve=lambda b: np.linalg.solve(traced(a), b),
        solve_adjoint=lambda b: np.linalg.solve(adjoint(traced(a)), b),
        change=traced,
    )


@forward(of=np.linalg.inv)
def inv(a: Any) -> Linearised:
    inverse = np.linalg.inv(traced(a))
    return inverse, lambda da: -inverse @ traced(da) @ inverse


@forward(of=np.linalg.det)
def det(a: Any) -> Linearised:
    return np.linalg.det(traced(a)), determinants.differential(a)


@forward(of=np.linalg.slogdet)
def slogdet(a: Any) -> Linearised:
    (sign, logarithm), inverse = np.linalg.slogdet(traced(a)), np.linalg.inv(traced(a))

    def differential(da: Any) -> Any:
        change = determinants.trace_of_product(inverse, da)
        return 1j * sign * change.imag if change.dtype.kind == "c" else None, change.real

    return (sign, logarithm), differential


@forward(of=np.linalg.cholesky)
def cholesky(a: Any, *, upper: Any = False) -> Linearised:
    factor = np.linalg.cholesky(traced(a), upper=upper)
    return factor, lambda da: factors.cholesky_tangent(factor, da, not upper)


@forward(of=np.linalg.eigh)
def eigh(a: Any, UPLO: Any = "L") -> Linearised:
    w, v = np.linalg.eigh(traced(a), UPLO)
    v, lower = spectra.chosen_eigenvectors(w, v), UPLO.upper() == "L"
    differential = spectra.eigh_differential(w, v, lower)
    return (w, v), lambda da: differential(hermitian_from(da, lower))


@forward(of=np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Linearised:
    (w, _), differential = eigh(a, UPLO)
    return w, lambda da: differential(da)[0]


@forward_in_complex(of=np.linalg.eig)
def eig(a: Any) -> Linearised:
    result = in_complex(np.linalg.eig, a)
    differential = eigenvalues.differential(a, *result[0])
    return result, lambda da: (differential(da), None)


@composition_in_complex(of=np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    values, flags = in_complex(np.linalg.eigvals, constant(a))
    return eigenvalues.in_order_of(values, a), flags


@forward(of=np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Linearised:
    def as_read(matrix: Any) -> Any:
        return hermitian_from(matrix, lower=True) if hermitian else traced(matrix)

    result = call(np.linalg.svd, a, compute_uv and full_matrices, True, hermitian)
    if not compute_uv:
        return result[1], lambda da: spectra.singular_values_tangent(result, as_read(da))
    result = spectra.chosen_factors(result)
    differential = spectra.svd_differential(result, full_matrices)
    return result, lambda da: differential(as_read(da))


@forward(of=np.linalg.svdvals)
def svdvals(x: Any) -> Linearised:
    return svd(x, compute_uv=False)


@composition(of=np.linalg.qr)
def triangle_of_qr(a: Any, mode: Any = "reduced") -> Any:
    return np.linalg.qr(traced(a))[1] if mode == "r" else NotImplemented


@forward(of=np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        return NotImplemented
    q, r = np.linalg.qr(traced(a), mode)
    return factors.linearised_qr(q, r, mode == "complete")


@forward(of=np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, rtol: Any = ...) -> Linearised:
    def as_read(matrix: Any) -> Any:
        return hermitian_from(matrix, lower=True) if hermitian else traced(matrix)

    inverse = call(np.linalg.pinv, a, rcond, hermitian, **({} if rtol is ... else {"rtol": rtol}))
    differential = pseudo_inverses.differential(as_read(a), inverse, rcond if rtol is ... else rtol)
    return inverse, lambda da: differential(as_read(da))


def _cutoff_for(values: Any, rank: Any) -> Any:
    """One that keeps that many singular values. LAPACK has its own reading of `rcond`."""
    is_kept, largest = positions_along(values, -1) < rank, values.max(initial=0)
    last_kept, first_cut = (
        np.where(is_kept, values, largest).min(initial=np.inf),
        np.where(is_kept, 0, values),
    )
    return (last_kept + first_cut.max(initial=0)) / np.where(largest == 0, 1, 2 * largest)


def least_squares(a: Any, b: Any, rcond: Any, may_change_rank: bool) -> Linearised:
    a, b = traced(a), traced(b)
    x, squares, rank, values = np.linalg.lstsq(a, b, rcond)
    wide = traced(a, x.dtype)
    inverse, residual = call(np.linalg.pinv, wide, _cutoff_for(stop_gradient(values), rank)), b - a @ x
    decomposed = np.linalg.svd(a, full_matrices=False) if reach.results().is_used(2) else None
    cutoff = None if rcond is None else rcond * (rcond < 1)  # LAPACK takes 1 and more for its default
    from_cutoff = pseudo_inverses.with_cutoff(wide, inverse, cutoff) if may_change_rank else None

    def differential(da: Any, db: Any) -> Any:
        change = traced(db) - traced(da) @ x
        across = adjoint(traced(da)) @ (adjoint(inverse) @ x)
        within = change + adjoint(inverse) @ (adjoint(traced(da)) @ residual) - a @ across
        dx = inverse @ within + across
        if from_cutoff:
            dx = dx + from_cutoff(traced(da, x.dtype)) @ b
        d_squares = traced(2 * (residual.conj() * change).real.sum(0)).reshape(-1)
        d_values = decomposed and spectra.singular_values_tangent(decomposed, da)
        return dx, d_squares[: squares.shape[0]], None, d_values

    return (x, squares, rank, decomposed[1] if decomposed else values), differential


@forward(of=np.linalg.lstsq, wrt=(0, 1))
def lstsq(a: Any, b: Any, rcond: Any = None) -> Linearised:
    return least_squares(a, b, rcond, may_change_rank=reach.results().is_used(0))


@forward(of=np.linalg.lstsq, wrt=1)
def lstsq_for_right_side(a: Any, b: Any, rcond: Any = None) -> Linearised:
    result, differential = least_squares(a, b, rcond, may_change_rank=False)
    return result, lambda db: differential(np.zeros_like(traced(a)), db)


def _power_by_squaring(a: Any, n: Any) -> Any:
    """Capture follows this."""
    square, rest = np.linalg.inv(a) if n < 0 else a, abs(int(n))
    power = np.zeros_like(square) + np.eye(a.shape[-1], dtype=square.dtype)
    while rest:
        if rest & 1:
            power = power @ square
        rest >>= 1
        if rest:
            square = square @ square
    return power


@composition(of=np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    if isinstance(n, Tracer) and not n.ndim and n.dtype.kind in "iu":
        return follow(_power_by_squaring, traced(a), n)
    exponent = ops.static_int(n, "the exponent of a matrix")
    square = np.linalg.inv(traced(a)) if exponent < 0 else traced(a)
    powers = []
    for digit in reversed(f"{abs(exponent):b}"):
        powers += [square] * int(digit)
        square = square @ square
    if not powers:
        return np.zeros_like(square) + call(np.eye, square.shape[-1], dtype=square.dtype)
    return functools.reduce(operator.matmul, powers)


@composition(of=np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    matrices = [traced(array) for array in arrays]
    if matrices[-1].ndim == 1:  # starting from a vector needs no product of two matrices
        return functools.reduce(lambda product, matrix: matrix @ product, reversed(matrices))
    return functools.reduce(operator.matmul, matrices)


@composition(of=np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array = traced(x)
    axes = ops.to_axes(axis, array.ndim)
    if len(axes) != 2 or ord not in (2, -2, "nuc"):
        return NotImplemented
    values = np.linalg.svdvals(np.moveaxis(array, axes, (-2, -1)))
    result = values.sum(-1) if ord == "nuc" else values[..., 0 if ord == 2 else -1]
    return np.expand_dims(result, axes) if keepdims else result


@composition(of=np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@composition(of=np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    array = traced(x)
    if p not in (None, 2, -2):
        return math.prod(np.linalg.norm(a, p, (-2, -1)) for a in (array, np.linalg.inv(array)))
    values = np.linalg.svdvals(array)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@composition(of=np.linalg.outer)
def outer(x1: Any, x2: Any) -> Any:
    return np.outer(traced(x1), traced(x2))


@composition(of=np.linalg.tensorinv)
def tensorinv(a: Any, ind: Any = 2) -> Any:
    array, count = traced(a), ops.static_int(ind, "`ind`")
    inverse = np.linalg.inv(array.reshape(-1, math.prod(array.shape[count:])))
    return inverse.reshape(*array.shape[count:], *array.shape[:count])


@composition(of=np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    array, right = traced(a), traced(b)
    if axes is not None:
        array = np.moveaxis(array, tuple(axes), tuple(range(-len(axes), 0)))
    shape = array.shape[right.ndim - array.ndim :]
    return np.linalg.solve(array.reshape(-1, math.prod(shape)), right.ravel()).reshape(shape)
