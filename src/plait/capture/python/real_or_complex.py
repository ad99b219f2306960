"""Library functions whose results are real or complex according to the data."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers, control, libraries
from plait.capture.core.objects import Either
from plait.capture.core.trace import current, fail
from plait.capture.core.tracers import Array, Tracer
from plait.capture.library.library_results import flatten, unflatten

_IF_GIVEN_REALS = {
    "numpy.linalg": ("eig", "eigvals"),
    "scipy.linalg": ("eig", "sqrtm", "logm", "funm", "signm", "fractional_matrix_power"),
    "numpy.lib": ("sqrt", "log", "log2", "log10", "logn", "power", "arccos", "arcsin", "arctanh"),
    "numpy.polynomial": ("polyroots", "chebroots", "legroots", "lagroots", "hermroots", "hermeroots"),
}


def _is_complex_anyway(function: Any, args: tuple[Any, ...]) -> bool:
    is_complex = any(array.dtype.kind == "c" for array in containers.arrays_in(args))
    return is_complex and function not in (np.roots, np.poly)


def applies(function: Any, args: tuple[Any, ...]) -> bool:
    package = ".".join((getattr(function, "__module__", None) or "").split(".")[:2])
    is_listed = getattr(function, "__name__", "") in _IF_GIVEN_REALS.get(package, ())
    if not is_listed and function not in (np.roots, np.poly):
        return False
    return bool(current().differentiating) or not _is_complex_anyway(function, args)


def _widened(function: Any) -> Callable[..., Any]:
    """It gives the result with every float made complex, and for each part whether it was complex already."""

    @functools.wraps(function)
    def widened(*args: Any, **kwargs: Any) -> Any:
        structure, leaves = flatten(function(*args, **kwargs))
        wide = (_as_complex(leaf) for leaf in leaves)
        return unflatten(structure, wide), [np.iscomplexobj(leaf) for leaf in leaves]

    return widened


def _as_complex(leaf: Any) -> Any:
    is_real = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind == "f"
    return leaf.astype(np.result_type(leaf.dtype, np.complex64)) if is_real else leaf


def _narrowed(leaf: Any, is_complex: Any) -> Any:
    if not isinstance(leaf, Tracer) or leaf.dtype.kind != "c":
        return leaf
    return control.branch(is_complex, lambda: leaf, lambda: leaf.real.copy() if leaf.ndim else leaf.real)


@functools.cache
def complex_form(function: Any) -> Callable[..., Any]:
    """The widened function, on tracers. Built-in rules are for this, as a rule's result has one dtype."""

    def _in_complex(*args: Any, **kwargs: Any) -> Any:
        return current().language.call_library(
            _widened(function), args, kwargs, name=libraries.public_name(function), may_raise=True
        )

    vars(_in_complex).update(__signature__=inspect.signature(function), library_function=function)
    _in_complex.__qualname__ = function.__name__
    return _in_complex


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    wide, flags = current().language.call(complex_form(function), args, kwargs)
    structure, leaves = flatten(wide)
    if _is_complex_anyway(function, args) and all(isinstance(leaf, Array) for leaf in leaves):
        return wide
    return unflatten(structure, map(_narrowed, leaves, flags))


def real_option(result: Any) -> Any:
    """A differentiated function's result has one dtype. If it may be real or complex, it must be real."""

    def if_real(option: Any) -> Any:
        if option.dtype.kind == "c":
            fail(TypeError("the differentiated result is complex for these arguments: take `.real` or `abs`"))
        return option

    options = result.options if isinstance(result, Either) else ()
    kinds = {x.dtype.kind if isinstance(x, Tracer) else None for x in options}
    return control.on_each_option(if_real, result) if kinds == {"f", "c"} else result


def real_if_close(a: Any, tol: Any = 100) -> Any:
    """The array itself, or a view of its real part."""
    array = current().language.call(np.asarray, (a,), {})
    if not isinstance(array, Array) or array.dtype.kind != "c":
        return array
    is_close = current().language.call_library(
        _is_close_to_real, (array, tol), {}, name="numpy.real_if_close"
    )
    return control.branch(is_close, lambda: array.real, lambda: array)


def _is_close_to_real(array: Any, tol: Any) -> bool:
    return bool(np.isrealobj(np.real_if_close(array, tol)))
