"""Describes the library calls that a GPU can make by other means: sorts, Fourier transforms and solves."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from plait.capture.core import operands as ops
from plait.capture.core.tracers import Array
from plait.ir.primitives import Routine

_FOURIER = re.compile(r"(numpy|scipy)\.fft\.(?P<name>i?r?fft)(?P<rank>[2n]?)")
_NORMS = (None, "backward", "ortho", "forward")
_HINTS = ("overwrite_x", "workers")
_MOST_AXES = 3


def _axes(array: Array, axes: Any) -> tuple[int, ...] | None:
    if not isinstance(axes, tuple | list) or any(type(x) is not int for x in axes):
        return None
    own = tuple(x % array.ndim for x in axes if -array.ndim <= x < array.ndim)
    return own if 0 < len(axes) == len(set(own)) <= _MOST_AXES else None


def _sort(name: str, a: Array, axis: Any = -1, kind: Any = None, stable: Any = None) -> Routine | None:
    axes, is_plain = _axes(a, [axis]), isinstance(kind, str | None) and isinstance(stable, bool | None)
    if not axes or not is_plain or a.dtype.kind not in "biuf":
        return None
    return Routine(name, axes, kind="stable" if stable else kind)


def _fourier(name: str, a: Array, lengths: Any, axes: Any, norm: Any) -> Routine | None:
    if not (own := _axes(a, axes)) or not isinstance(norm, str | None) or norm not in _NORMS:
        return None
    if lengths is not None and not (isinstance(lengths, tuple | list) and len(lengths) == len(own)):
        return None
    last = None if name != "rfft" or lengths is None else lengths[-1]  # the result's shape tells the others
    if last is not None and ops.to_size(last) == a.extents[own[-1]]:
        last = None
    is_known = last is None or (type(last) is int and last > 0)
    return Routine(name, own, last, norm or "backward") if is_known else None


def _along_one(name: str, a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Routine | None:
    return _fourier(name, a, None if n is None else [n], [axis], norm)


def _along_two(name: str, a: Array, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Routine | None:
    return _fourier(name, a, s, axes, norm)


def _along_all(name: str, a: Array, s: Any = None, axes: Any = None, norm: Any = None) -> Routine | None:
    count = len(s) if isinstance(s, tuple | list) else a.ndim
    return _fourier(name, a, s, list(range(-count, 0)) if axes is None else axes, norm)


def _linear(name: str, a: Array, b: Any = None) -> Routine | None:
    return Routine(name) if a.ndim == 2 and (b is None or (isinstance(b, Array) and b.ndim <= 2)) else None


def routine_of(name: str, named: dict[str, Any]) -> Routine | None:
    """For a call that the library accepts, with these arguments by name."""
    describe: Callable[..., Routine | None]
    if found := _FOURIER.fullmatch(name):
        name, describe = found["name"], {"": _along_one, "2": _along_two, "n": _along_all}[found["rank"]]
    elif name in ("numpy.sort", "numpy.argsort", "ndarray.sort", "ndarray.argsort"):
        name, describe = name.rpartition(".")[2], _sort
    elif name in ("numpy.linalg.solve", "numpy.linalg.inv", "numpy.linalg.cholesky"):
        name, describe = name.rpartition(".")[2], _linear
    else:
        return None
    (_, first), *options = [x for x in named.items() if x[0] not in _HINTS] or [("", None)]
    known = describe.__code__.co_varnames[: describe.__code__.co_argcount]
    if not isinstance(first, Array) or any(key not in known for key, _ in options):
        return None
    return describe(name, first, **dict(options))
