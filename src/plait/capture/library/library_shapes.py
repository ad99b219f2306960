"""The shapes of the results of library functions, where the shapes of their arguments decide them.

A rule takes a call's arguments by name, and gives a shape for each array or scalar that the call returns.
None stands for an extent that only the call can tell. Every prediction is checked at run time.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.tracers import Array, Tracer
from plait.ir import sizes
from plait.ir.sizes import Shape, Size

Prediction = tuple["Size | None", ...]
Rule = Callable[..., Sequence[Prediction]]
_RULES: dict[tuple[str, str], Rule] = {}
_FAMILIES = {
    "numpy": "numpy",
    "numpy.linalg": "linalg",
    "scipy.linalg": "scipy.linalg",
    "numpy.fft": "fft",
    "scipy.fft": "fft",
    "numpy.lib.scimath": "emath",
    "scipy.ndimage": "ndimage",
}


class _Unknown(Exception):
    """The rule does not cover these arguments."""


def _rule(families: str, names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update({(family, name): rule for family in families.split() for name in names.split()})
        return rule

    return register


def _shape(x: Any) -> Shape:
    if not isinstance(x, Tracer) and not ops.is_scalar(x):
        raise _Unknown
    return ops.extents_of(x)


def _count(n: Any) -> Size:
    if not ops.is_scalar(n) or ops.dtype_of(n).kind not in "iu":
        raise _Unknown
    return sizes.maximum(ops.to_size(n), 0)


def _known(option: Any) -> Any:
    if isinstance(option, Tracer):
        raise _Unknown
    return option


def _broadcast(*shapes: Shape) -> Prediction:
    result: list[Size | None] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        extents = dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1)
        decisive = [extent for extent in extents if len(extents) == 1 or sizes.differ(extent, 1)]
        result.append(decisive[0] if decisive else None if extents else 1)
    return tuple(result)


def _replaced(shape: Prediction, axis: Any, *extents: Size | None) -> Prediction:
    axis = _known(axis) % len(shape)
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@_rule("linalg scipy.linalg", "inv cholesky matrix_power expm sqrtm logm cosm sinm tanm pinvh cho_factor")
@_rule("scipy.linalg", "fractional_matrix_power")
@_rule("fft", "fftshift ifftshift")
@_rule("numpy", "sort_complex digitize interp unwrap nan_to_num round around isin i0 sinc angle")
@_rule("emath", "sqrt log log2 log10 arccos arcsin arctanh")
def _like_first(first: Any, **_: Any) -> list[Prediction]:
    return [_shape(first)]


@_rule("numpy", "sort argsort partition argpartition")
def _along_axis(first: Any, axis: Any = -1, **_: Any) -> list[Prediction]:
    return [(sizes.product(_shape(first)),) if axis is None else _shape(first)]


@_rule("numpy", "searchsorted")
def _searchsorted(first: Any, v: Any, **_: Any) -> list[Prediction]:
    return [_shape(v)]


@_rule("numpy", "median nanmedian")
def _median(first: Any, axis: Any = None, keepdims: Any = False, **_: Any) -> list[Prediction]:
    if not isinstance(axis, int):
        raise _Unknown
    return [_replaced(_shape(first), axis, *[1] * ops.flag(_known(keepdims)))]


@_rule("numpy", "hanning hamming blackman bartlett kaiser")
@_rule("fft", "fftfreq")
def _of_length(first: Any, **_: Any) -> list[Prediction]:
    return [(_count(first),)]


@_rule("fft", "rfftfreq")
def _rfftfreq(first: Any, **_: Any) -> list[Prediction]:
    return [(_count(first) // 2 + 1,)]


@_rule("linalg scipy.linalg", "solve solve_triangular")
@_rule("scipy.linalg", "cho_solve lu_solve")
def _solve(first: Any, b: Any, **_: Any) -> list[Prediction]:
    a, right = _shape(first[0] if isinstance(first, tuple | list) else first), _shape(b)
    if a[-1] == 1:  # SciPy then takes a right side of any length
        raise _Unknown
    return [(*a[:-2], *right) if len(right) == 1 else (*_broadcast(a[:-2], right[:-2]), *right[-2:])]


@_rule("linalg scipy.linalg", "det slogdet")
def _determinant(first: Any, **_: Any) -> list[Prediction]:
    return [_shape(first)[:-2]] * 2


@_rule("linalg scipy.linalg", "pinv")
def _pinv(first: Any, **_: Any) -> list[Prediction]:
    *batch, rows, columns = _shape(first)
    return [(*batch, columns, rows)]


@_rule("linalg scipy.linalg", "eig eigh eigvals eigvalsh")
def _eigen(first: Any, **options: Any) -> list[Prediction]:
    if options.keys() & {"subset_by_index", "subset_by_value", "homogeneous_eigvals"}:
        raise _Unknown
    return [_shape(first)[:-1], _shape(first), _shape(first)]


@_rule("scipy.linalg", "lu_factor")
def _lu_factor(first: Any, **_: Any) -> list[Prediction]:
    *batch, rows, columns = _shape(first)
    return [_shape(first), (*batch, sizes.minimum(rows, columns))]


@_rule("linalg scipy.linalg", "svd")
def _svd(first: Any, full_matrices: Any = True, compute_uv: Any = True, **_: Any) -> list[Prediction]:
    *batch, rows, columns = _shape(first)
    rank = sizes.minimum(rows, columns)
    left, right = (rows, columns) if _known(full_matrices) else (rank, rank)
    values = (*batch, rank)
    return [(*batch, rows, left), values, (*batch, right, columns)] if _known(compute_uv) else [values]


@_rule("linalg scipy.linalg", "svdvals")
def _svdvals(first: Any, **_: Any) -> Sequence[Prediction]:
    return _svd(first, compute_uv=False)


@_rule("linalg", "qr")
def _qr(first: Any, mode: Any = "reduced", **_: Any) -> list[Prediction]:
    if mode not in ("reduced", "complete", "r"):
        raise _Unknown
    *batch, rows, columns = _shape(first)
    inner = rows if mode == "complete" else sizes.minimum(rows, columns)
    q, r = (*batch, rows, inner), (*batch, inner, columns)
    return [r] if mode == "r" else [q, r]


@_rule("scipy.linalg", "qr")
def _scipy_qr(first: Any, mode: Any = "full", **_: Any) -> Sequence[Prediction]:
    return _qr(first, {"full": "complete", "economic": "reduced"}.get(mode))


@_rule("linalg", "lstsq")
def _lstsq(first: Any, b: Any, **_: Any) -> list[Prediction]:
    rows, columns = _shape(first)
    return [(columns, *_shape(b)[1:]), (None,), (), (sizes.minimum(rows, columns),)]


def _transformed(shape: Prediction, axis: Any, n: Any, kind: str) -> Prediction:
    extent = shape[_known(axis)]
    if extent is None:
        raise _Unknown
    if n is not None:
        extent = _count(n)
    elif kind == "to real":
        extent = sizes.maximum(2 * (extent - 1), 0)
    return _replaced(shape, axis, extent // 2 + 1 if kind == "from real" else extent)


def _register_transforms(names: str, kind: str) -> None:
    def one_axis(first: Any, n: Any = None, axis: Any = -1, **_: Any) -> list[Prediction]:
        return [_transformed(_shape(first), axis, n, kind)]

    def many_axes(first: Any, s: Any = None, axes: Any = None, **_: Any) -> list[Prediction]:
        shape: Prediction = _shape(first)
        if kind == "same" and s is None:
            return [shape]
        if s is None:
            last = axes[-1] if isinstance(axes, tuple | list | range) else -1 if axes is None else axes
            return [_transformed(shape, last, None, kind)]
        lengths = ops.to_sizes(s)
        axes = range(-len(lengths), 0) if axes is None else axes
        if not isinstance(axes, tuple | list | range) or not all(sizes.at_most(0, n) for n in lengths):
            raise _Unknown  # -1 keeps an axis as it is
        if len({_known(axis) % len(shape) for axis in axes}) != len(lengths):
            raise _Unknown
        final = lengths[-1] // 2 + 1 if kind == "from real" else lengths[-1]
        for axis, length in zip(axes, (*lengths[:-1], final)):
            shape = _replaced(shape, axis, length)
        return [shape]

    for name in names.split():
        _rule("fft", name)(one_axis)
        _rule("fft", f"{name}2 {name}n")(many_axes)


_register_transforms("fft ifft dct idct dst idst", "same")
_register_transforms("rfft ihfft", "from real")
_register_transforms("irfft hfft", "to real")


@_rule("ndimage", "gaussian_filter gaussian_filter1d median_filter uniform_filter convolve correlate sobel")
@_rule("ndimage", "maximum_filter minimum_filter laplace shift binary_dilation binary_erosion")
def _filtered(first: Any, output: Any = None, **_: Any) -> list[Prediction]:
    if output is not None:
        raise _Unknown
    return [_shape(first)]


def _draw(name: str, first: Any = None, size: Any = None, **options: Any) -> list[Prediction]:
    if name in ("rand", "randn"):
        return [tuple(map(_count, options.get("args", ())))]
    if name in ("permutation", "permuted"):
        return [_shape(first) if isinstance(first, Array) and first.ndim else (_count(first),)]
    if size is None:  # the parameters broadcast, unless one draw is a vector or an item
        if name in ("choice", "dirichlet") or name.startswith("multi"):
            raise _Unknown
        return [_broadcast(*(_shape(x) for x in options.values() if isinstance(x, Tracer | list | tuple)))]
    shape = tuple(map(_count, size if isinstance(size, tuple | list) else [size]))
    if name == "choice" and isinstance(first, Array):
        return [_replaced(first.extents, options.get("axis", 0), *shape)] if first.ndim else [shape]
    if name in ("dirichlet", "multivariate_normal"):
        return [(*shape, _shape(first)[-1])]
    return [(*shape, None) if name.startswith("multi") else shape]


def named_arguments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by name and in order; none if that cannot be found out."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return {}
    return {name: value for name, value in bound.arguments.items() if name != "self"}


def _family(module: str) -> str:
    public = module.replace("_scimath_impl", "scimath").split("._")[0]
    return _FAMILIES.get(public, "")


def predict(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Prediction]:
    """For a call that is known to accept arguments of these kinds."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    try:
        if isinstance(function, np.ufunc):
            if function.signature is not None or kwargs.keys() & {"out", "where"}:
                return []
            return [_broadcast(*map(_shape, args))] * function.nout
        named = named_arguments(function, args, kwargs)
        if not named:
            return []
        first = next(iter(named.values()))
        if module.startswith("numpy.random"):
            return _draw(name, first, **named)
        rule = _RULES.get((_family(module), name))
        return rule(first, **named) if rule else []
    except (_Unknown, IndexError, ValueError, ZeroDivisionError):  # an operand of a rank that no rule expects
        return []
