"""Rules for `numpy.linalg`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from plait.capture.numpy import operands as ops
from plait.capture.numpy.composing import traced
from plait.capture.rules.registry import composition, derivative
from plait.derivatives import factors
from plait.derivatives.common import Linearised, adjoint, call, hermitian_from
from plait.derivatives.systems import System, solver


@solver(np.linalg.solve)
def solve(a: Any) -> System:
    return System(
        solve=lambda b: np.linalg.solve(traced(a), b),
        solve_adjoint=lambda b: np.linalg.solve(adjoint(traced(a)), b),
        change=traced,
    )


@derivative(of=np.linalg.inv, mode="forward")
def inv(a: Any) -> Linearised:
    inverse = np.linalg.inv(traced(a))
    return inverse, lambda da: -inverse @ traced(da) @ inverse


@derivative(of=np.linalg.det, mode="forward")
def det(a: Any) -> Linearised:
    determinant = np.linalg.det(traced(a))
    adjugate = factors.adjugate(traced(a), determinant)
    return determinant, lambda da: factors.trace_of_product(adjugate, da)


@derivative(of=np.linalg.slogdet, mode="forward")
def slogdet(a: Any) -> Linearised:
    (sign, logarithm), inverse = np.linalg.slogdet(traced(a)), np.linalg.inv(traced(a))

    def differential(da: Any) -> Any:
        change = factors.trace_of_product(inverse, da)
        return 1j * sign * change.imag if change.dtype.kind == "c" else None, change.real

    return (sign, logarithm), differential


@derivative(of=np.linalg.cholesky, wrt=0, mode="forward")
def cholesky(a: Any, *, upper: Any = False) -> Linearised:
    factor = np.linalg.cholesky(traced(a), upper=upper)
    return factor, lambda da: factors.cholesky_tangent(factor, da, not upper)


@derivative(of=np.linalg.eigh, wrt=0, mode="forward")
def eigh(a: Any, UPLO: Any = "L") -> Linearised:
    w, v = np.linalg.eigh(traced(a), UPLO)
    return (w, v), lambda da: factors.eigh_tangents(w, v, hermitian_from(da, UPLO.upper() == "L"))


@derivative(of=np.linalg.eigvalsh, wrt=0, mode="forward")
def eigvalsh(a: Any, UPLO: Any = "L") -> Linearised:
    (w, _), differential = eigh(a, UPLO)
    return w, lambda da: differential(da)[0]


@derivative(of=np.linalg.svd, wrt=0, mode="forward")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Linearised:
    def as_read(matrix: Any) -> Any:
        return hermitian_from(matrix, lower=True) if hermitian else traced(matrix)

    result = call(np.linalg.svd, a, full_matrices, compute_uv, hermitian)
    if not compute_uv:
        return result, lambda da: factors.singular_values_tangent(as_read(a), as_read(da))
    return result, lambda da: factors.svd_tangents(result, as_read(da), full_matrices)


@derivative(of=np.linalg.svdvals, mode="forward")
def svdvals(x: Any) -> Linearised:
    return svd(x, compute_uv=False)


@composition(of=np.linalg.qr)
def triangle_of_qr(a: Any, mode: Any = "reduced") -> Any:
    return np.linalg.qr(traced(a))[1] if mode == "r" else NotImplemented


@derivative(of=np.linalg.qr, wrt=0, mode="forward")
def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        return NotImplemented
    q, r = np.linalg.qr(traced(a), mode)
    return (q, r), lambda da: factors.qr_tangents(q, r, traced(da), mode == "complete")


@derivative(of=np.linalg.pinv, wrt=0, mode="forward")
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, **options: Any) -> Linearised:
    def as_read(matrix: Any) -> Any:
        return hermitian_from(matrix, lower=True) if hermitian else traced(matrix)

    inverse = call(np.linalg.pinv, a, rcond, hermitian, **options)
    return inverse, lambda da: factors.pinv_tangent(as_read(a), inverse, as_read(da))


@derivative(of=np.linalg.lstsq, wrt=(0, 1), mode="forward")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Linearised:
    a, b = traced(a), traced(b)
    x, squares, _, _ = result = np.linalg.lstsq(a, b, rcond)
    inverse, residual = call(np.linalg.pinv, a, rtol=rcond), b - a @ x

    def differential(da: Any, db: Any) -> Any:
        change = traced(db) - traced(da) @ x
        across = adjoint(traced(da)) @ (adjoint(inverse) @ x)
        within = change + adjoint(inverse) @ (adjoint(traced(da)) @ residual) - a @ across
        d_squares = traced(2 * (residual.conj() * change).real.sum(0)).reshape(-1)
        d_values = factors.singular_values_tangent(a, da)
        return inverse @ within + across, d_squares[: squares.shape[0]], None, d_values

    return result, differential


@composition(of=np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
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
