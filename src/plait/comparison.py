"""`compare`: runs a function as plain NumPy and compiled, on copies of its arguments."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import math
import random
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait.capture import libraries
from plait.dispatch import Compiled
from plait.explanation import as_compiled
from plait.ir import dtypes

_TOLERANCE_IN_EPSILONS = 100
_SECONDS_OF_TIMING = 0.2
_MOST_RUNS = 200


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Errors cover the results and the arguments; the relative one is against an array's largest element."""

    agree: bool
    max_abs_error: float
    max_rel_error: float
    differences: tuple[str, ...]
    numpy_seconds: float
    plait_seconds: float
    first_call_seconds: float
    compiled: bool

    @property
    def speedup(self) -> float:
        return self.numpy_seconds / self.plait_seconds

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        errors = f"largest error {self.max_abs_error:.3g}, relative {self.max_rel_error:.3g}"
        detail = "exactly" if self.agree and not self.max_abs_error else errors
        verdict = f"Plait and NumPy {'agree' if self.agree else 'disagree'}: {detail}"
        times = f"NumPy {self.numpy_seconds * 1e3:.3g} ms, Plait {self.plait_seconds * 1e3:.3g} ms"
        speed = f"{times}: speed-up {self.speedup:.2f}x (first call {self.first_call_seconds * 1e3:.0f} ms)"
        differences = (f"  {text}" for text in self.differences)
        return "\n".join([verdict, *differences, speed if self.compiled else "It ran as plain NumPy."])


def _parts(value: Any) -> dict[str, Any] | None:
    """What a container or an object holds, by the text that selects it."""
    if isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {f"[{key!r}]": item for key, item in pairs}
    if isinstance(value, type) or libraries.is_library(libraries.package_of(type(value))):
        is_namespace = isinstance(value, types.SimpleNamespace)
        return {f".{name}": item for name, item in vars(value).items()} if is_namespace else None
    if dataclasses.is_dataclass(value):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    return {f".{name}": item for name, item in getattr(value, "__dict__", {}).items()}


def _leaves(value: Any, path: str, seen: frozenset[int] = frozenset()) -> Iterator[tuple[str, Any]]:
    parts = None if isinstance(value, np.ndarray) else _parts(value)
    if parts is None:
        yield path, value
    elif id(value) not in seen:
        for selector, item in parts.items():
            yield from _leaves(item, path + selector, seen | {id(value)})


def copy_keeping_layout(values: Any) -> Any:
    """A deep copy in which arrays keep their strides, and those that shared memory still do."""
    arrays = [x for _, x in _leaves(values, "") if type(x) is np.ndarray and x.size and not x.dtype.hasobject]
    groups: list[tuple[int, int, list[Any]]] = []
    for array in sorted(arrays, key=np.lib.array_utils.byte_bounds):
        low, high = np.lib.array_utils.byte_bounds(array)
        if groups and low < groups[-1][1]:
            groups[-1] = (groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], array])
        else:
            groups.append((low, high, [array]))
    memo = {}
    for low, high, members in groups:
        memory = np.empty(high - low, np.uint8)
        for array in members:
            twin = memo[id(array)] = np.ndarray(
                array.shape, array.dtype, memory, array.ctypes.data - low, array.strides
            )
            twin[...] = array
            twin.flags.writeable = array.flags.writeable
    return copy.deepcopy(values, memo)


def _errors(expected: Any, actual: Any) -> tuple[float, float, float]:
    """The absolute error, the relative one, and how large that may be."""
    dtype = np.asarray(expected).dtype
    a, b = (np.asarray(x).astype(np.result_type(dtype, np.float64)) for x in (expected, actual))
    with np.errstate(all="ignore"):
        same = (np.asarray(expected) == np.asarray(actual)) | (np.isnan(a) & np.isnan(b))
        gaps = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=math.inf, posinf=math.inf))
    if not dtypes.is_inexact(dtype):
        return float(gaps.max(initial=0)), 0.0 if same.all() else math.inf, 0.0
    error, scale = float(gaps.max(initial=0)), float(np.abs(a[np.isfinite(a)]).max(initial=0))
    tolerance = min(_TOLERANCE_IN_EPSILONS * float(dtypes.epsilon(dtype)), 0.02)
    return error, error / scale if scale else math.inf if error else 0.0, max(tolerance, 1e-10)


def _best_time(function: Callable[..., Any], arguments: Any) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS_OF_TIMING
    while not times or (time.perf_counter() < deadline and len(times) < _MOST_RUNS):
        args, kwargs = copy_keeping_layout(arguments)
        start = time.perf_counter()
        function(*args, **kwargs)
        times.append(time.perf_counter() - start)
    return min(times)


def _outcome(function: Callable[..., Any], arguments: Any) -> tuple[dict[str, Any], float]:
    """Everything that a call leaves behind, by its path, and the seconds that it took."""
    args, kwargs = copy_keeping_layout(arguments)
    start = time.perf_counter()
    result = function(*args, **kwargs)
    seconds = time.perf_counter() - start
    return dict([*_leaves(result, "result"), *_leaves(args, "args"), *_leaves(kwargs, "kwargs")]), seconds


def _kind(value: Any) -> str:
    layout = f" of {value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else ""
    return type(value).__name__ + layout


def _is_numeric(value: Any) -> bool:
    is_number = isinstance(value, np.ndarray | np.generic | int | float | complex)
    return is_number and np.asarray(value).dtype in dtypes.SUPPORTED


def _differences(numpy: dict[str, Any], plait: dict[str, Any]) -> tuple[list[str], float, float]:
    """With the largest absolute and relative errors."""
    found = [f"only one of them has {path}" for path in sorted(numpy.keys() ^ plait.keys())]
    worst = worst_relative = 0.0
    for path, expected in numpy.items():
        actual = plait.get(path, expected)
        if _kind(actual) != _kind(expected):
            found.append(f"{path} has the type {_kind(actual)}, but NumPy's has {_kind(expected)}")
        elif _is_numeric(expected):
            error, relative, tolerance = _errors(expected, actual)
            worst, worst_relative = max(worst, error), max(worst_relative, relative)
            if relative > tolerance:
                found.append(f"{path} differs by {error:.3g}")
        elif isinstance(expected, str | bytes | int) and expected != actual:
            found.append(f"{path} is {actual!r}, but NumPy's is {expected!r}")
    return found, worst, worst_relative


def compare(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Whether a function gives the same answer compiled, by how much it differs, and how much faster it is.

    It runs several times each way, always on fresh copies of the arguments. Both ways see the same draws from
    `np.random` and `random`; any other state, such as a global generator, is not reset between the runs.
    """
    if inspect.ismethod(fn):
        args = (fn.__self__, *args)
        fn = fn.__func__
    compiled, args = as_compiled(fn, args)
    if not compiled.can_run_plainly:
        raise TypeError("a gradient has no plain NumPy to compare with: use `plait.check_grad`")
    plain: Any = compiled
    while isinstance(plain, Compiled):
        plain = plain.function
    arguments, fallbacks = (args, kwargs), compiled.cache_info().fallbacks
    numpy_state, python_state = np.random.get_state(), random.getstate()
    expected, _ = _outcome(plain, arguments)
    np.random.set_state(numpy_state)
    random.setstate(python_state)
    actual, first_call = _outcome(compiled, arguments)
    differences, error, relative_error = _differences(expected, actual)
    return Comparison(
        agree=not differences,
        max_abs_error=error,
        max_rel_error=relative_error,
        differences=tuple(differences),
        numpy_seconds=_best_time(plain, arguments),
        plait_seconds=_best_time(compiled, arguments),
        first_call_seconds=first_call,
        compiled=compiled.cache_info().fallbacks == fallbacks,
    )
