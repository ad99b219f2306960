"""Linear algebra, by LAPACK through NumPy and SciPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src import tree

import plait
from keras_plait.src.ops.gradients import on_tracers, traced
from keras_plait.src.ops.math.widths import canonical, narrowed, widened
from keras_plait.src.tensors import Tensor, applied, as_float, convert_to_tensor, is_traced, promoted

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "det",
    "eig",
    "eigh",
    "inv",
    "jvp",
    "lstsq",
    "lu_factor",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
]

_EPSILON = float(np.finfo(np.float32).eps)


@np.errstate(all="ignore")
def _on_floats(function: Callable[..., Any], *operands: Any) -> Any:
    """Its result, or the tuple of them, for the operands in a dtype that LAPACK has."""
    tensors = promoted(*operands, inexact=True)
    result = function(*map(widened, tensors))
    if isinstance(result, tuple | list):
        return tuple(narrowed(part, tensors[0]) for part in result)
    return narrowed(result, tensors[0])


def _matrices(x: Any) -> Tensor:
    x = as_float(x)
    if x.ndim < 2:
        raise ValueError(f"Expected input to have rank >= 2. Received input with shape {x.shape}.")
    return x


def _adjoint(a: Tensor) -> Tensor:
    return np.conj(a.mT) if a.dtype.kind == "c" else a.mT


def _hermitian(a: Tensor) -> Tensor:
    """LAPACK reads one triangle. This way both count, and both get a gradient."""
    return (a + _adjoint(a)) / 2


def cholesky(a: Any, upper: bool = False) -> Tensor:
    return _on_floats(lambda a: np.linalg.cholesky(_hermitian(a), upper=upper), a)


def cholesky_inverse(a: Any, upper: bool = False) -> Tensor:
    def inverse(factor: Tensor) -> Tensor:
        root = np.linalg.inv(np.tril(_adjoint(factor) if upper else factor))
        return _adjoint(root) @ root

    return _on_floats(inverse, a)


def det(a: Any) -> Tensor:
    return _on_floats(np.linalg.det, a)


def inv(a: Any) -> Tensor:
    return _on_floats(np.linalg.inv, a)


def eig(x: Any) -> tuple[Tensor, Tensor]:
    # Whether NumPy's results for a real matrix are complex depends on its elements.
    values, vectors = np.linalg.eig(convert_to_tensor(x, "complex64"))
    return values, vectors


def eigh(x: Any) -> tuple[Tensor, Tensor]:
    return _on_floats(lambda x: np.linalg.eigh(_hermitian(x)), x)


def lu_factor(x: Any) -> tuple[Tensor, Tensor]:
    import scipy.linalg

    def factored(a: Tensor) -> tuple[Tensor, Tensor]:
        lu, pivots = applied(scipy.linalg.lu_factor, a, check_finite=False)
        return lu, pivots.astype(np.int32)

    def each_factored(a: Tensor) -> tuple[Tensor, Tensor]:
        if a.ndim == 2:
            return factored(a)
        return plait.scan(lambda _, matrices: ((), each_factored(matrices)), (), traced(a))[1]

    return _on_floats(each_factored, x)


def qr(x: Any, mode: Any = "reduced") -> tuple[Tensor, Tensor]:
    if mode not in ("reduced", "complete"):
        raise ValueError(
            "`mode` argument value not supported. Expected one of {'reduced', 'complete'}. "
            f"Received: mode={mode}"
        )
    return _on_floats(lambda x: np.linalg.qr(x, mode), _matrices(x))


def svd(x: Any, full_matrices: bool = True, compute_uv: Any = True) -> Any:
    return _on_floats(lambda x: np.linalg.svd(x, full_matrices, compute_uv), x)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    axis = tuple(axis) if isinstance(axis, list) else axis

    def measured(x: Tensor) -> Tensor:
        axes = tuple(range(x.ndim)) if axis is None else axis
        if not isinstance(axes, tuple) or len(axes) != 2 or ord not in (2, -2, "nuc"):
            return np.linalg.norm(x, ord, axis, keepdims)
        # As a library call, `np.linalg.norm` would have a shape that is known only at run time.
        values = np.linalg.svd(np.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        result = np.sum(values, -1) if ord == "nuc" else values[..., 0 if ord == 2 else -1]
        return np.expand_dims(result, axes) if keepdims else result

    return _on_floats(measured, x)


def _solved(solver: Callable[[Tensor, Tensor], Tensor], a: Any, b: Any) -> Tensor:
    """`solver` takes matrices alone, but `b` may hold vectors."""

    def solution(a: Tensor, b: Tensor) -> Tensor:
        holds_vectors = b.ndim == 1 or b.shape == a.shape[:-1]
        return solver(a, b[..., None])[..., 0] if holds_vectors else solver(a, b)

    return _on_floats(solution, a, b)


def solve(a: Any, b: Any) -> Tensor:
    return _solved(np.linalg.solve, a, b)


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Tensor:
    import scipy.linalg

    def solver(a: Tensor, b: Tensor) -> Tensor:
        if a.ndim == b.ndim == 2:
            return applied(scipy.linalg.solve_triangular, a, b, lower=lower, check_finite=False)
        # SciPy would go through a batch in Python.
        return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)

    return _solved(solver, a, b)


def pinv(x: Any, rcond: Any = None) -> Tensor:
    x = _matrices(x)
    cutoff = 10 * max(x.shape[-2:]) * _EPSILON if rcond is None else rcond
    return _on_floats(lambda x: np.linalg.pinv(x, cutoff), x)


def lstsq(a: Any, b: Any, rcond: Any = None) -> Tensor:
    a, b = convert_to_tensor(a), convert_to_tensor(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise ValueError(
            f"Expected `a` of shape (M, N) and `b` of shape (M,) or (M, K). Received: a.shape={a.shape}, "
            f"b.shape={b.shape}"
        )
    cutoff = max(a.shape) * _EPSILON if rcond is None else np.where(rcond < 0, _EPSILON, rcond)
    return _on_floats(lambda a, b: np.linalg.pinv(a, cutoff) @ b, a, b)


def matrix_rank(x: Any, tol: Any = None) -> Tensor:
    x = _matrices(x)
    values = np.linalg.svd(widened(plait.stop_gradient(x)), compute_uv=False)
    least = values[..., :1] * (max(x.shape[-2:]) * _EPSILON) if tol is None else as_float(tol)[..., None]
    return np.sum(values > least, -1).astype(np.int32)


def matrix_power(a: Any, n: int) -> Tensor:
    a = as_float(a) if n < 0 else canonical(a)
    if n == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    base = np.linalg.inv(widened(a)) if n < 0 else widened(a)
    power = base[...]
    for digit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if digit == "1" else power @ power
    return narrowed(power, a)


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    def product(primals: Any, tangents: Any) -> Any:
        returned = []

        def tensors_of(*leaves: Tensor) -> list[Tensor]:
            returned.append(traced(fun(*tree.pack_sequence_as(primals, leaves))))
            return [x for x in tree.flatten(returned[-1]) if is_traced(x)]

        def packed(tensors: list[Tensor]) -> Any:
            supply = iter(tensors)
            leaves = [next(supply) if is_traced(x) else x for x in tree.flatten(returned[-1])]
            return tree.pack_sequence_as(returned[-1], leaves)

        values, changes = map(packed, plait.jvp(tensors_of, tree.flatten(primals), tree.flatten(tangents)))
        return (values[0], changes[0], values[1]) if has_aux else (values, changes)

    return on_tracers(product, *tree.map_structure(canonical, (tuple(primals), tuple(tangents))))
