"""`compare`: runs a function as plain NumPy and compiled, on copies of its arguments."""

from __future__ import annotations

import copy
import dataclasses
import math
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait.dispatch import Compiled
from plait.explanation import as_compiled
from plait.ir import dtypes

_TOLERANCE_IN_EPSILONS = 100
_SECONDS_OF_TIMING = 0.2
_MOST_RUNS = 200


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Errors are over the results and the arguments; the relative one is against each array's largest element."""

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
        verdict = f"Plait and NumPy {'agree' if self.agree else 'disagree'}: {errors if self.max_abs_error or not self.agree else 'exactly'}"
        times = f"NumPy {self.numpy_seconds * 1e3:.3g} ms, Plait {self.plait_seconds * 1e3:.3g} ms"
        speed = f"{times}: speed-up {self.speedup:.2f}x (first call {self.first_call_seconds * 1e3:.0f} ms)"
        return "\n".join(
            [
                verdict,
                *(f"  {text}" for text in self.differences),
                speed if self.compiled else "It ran as plain NumPy.",
            ]
        )


def _leaves(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        items = [
            (f"{path}[{key!r}]", item)
            for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
        ]
    elif (
        not callable(value)
        and not isinstance(value, np.ndarray)
        and (hasattr(value, "__dict__") or dataclasses.is_dataclass(value))
    ):
        names = (
            [field.name for field in dataclasses.fields(value)]
            if dataclasses.is_dataclass(value)
            else sorted(vars(value))
        )
        items = [(f"{path}.{name}", getattr(value, name)) for name in names]
    else:
        yield path, value
        return
    if id(value) not in seen:
        for inner, item in items:
            yield from _leaves(item, inner, seen | {id(value)})


def _copy_keeping_layout(values: Any) -> Any:
    """A deep copy in which arrays keep their strides, and those that shared memory still do."""
    arrays = [
        x for _, x in _leaves(values, "", set()) if type(x) is np.ndarray and x.size and not x.dtype.hasobject
    ]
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
        args, kwargs = _copy_keeping_layout(arguments)
        start = time.perf_counter()
        function(*args, **kwargs)
        times.append(time.perf_counter() - start)
    return min(times)


def compare(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Whether a function gives the same answer compiled, by how much it differs, and how much faster it is.

    It runs several times each way, always on fresh copies of the arguments.
    """
    if isinstance(fn, types.MethodType):
        fn, args = fn.__func__, (fn.__self__, *args)
    compiled, args = as_compiled(fn, args)
    if not compiled.can_run_plainly:
        raise TypeError("a gradient has no plain NumPy to compare with: use `plait.check_grad`")
    plain: Any = compiled
    while isinstance(plain, Compiled):
        plain = plain.function
    outcomes, fallbacks, random_state = [], compiled.cache_info().fallbacks, np.random.get_state()
    for function in (plain, compiled):
        np.random.set_state(random_state)
        given, named = _copy_keeping_layout((args, kwargs))
        start = time.perf_counter()
        result = function(*given, **named)
        first_call = time.perf_counter() - start
        outcomes.append(
            dict(
                [
                    *_leaves(result, "result", set()),
                    *_leaves(given, "args", set()),
                    *_leaves(named, "kwargs", set()),
                ]
            )
        )
    differences = [f"only one of them has {path}" for path in outcomes[0].keys() ^ outcomes[1].keys()]
    worst = [0.0, 0.0]
    for path, expected in outcomes[0].items():
        actual = outcomes[1].get(path, expected)
        kinds = [
            (type(x).__name__, str(getattr(x, "dtype", "")), getattr(x, "shape", ()))
            for x in (expected, actual)
        ]
        if kinds[0] != kinds[1] or (isinstance(expected, str) and expected != actual):
            differences.append(f"{path} is {kinds[1]}, but NumPy's is {kinds[0]}")
        elif (
            isinstance(expected, np.ndarray | np.generic | int | float | complex)
            and np.asarray(expected).dtype in dtypes.SUPPORTED
        ):
            error, relative, tolerance = _errors(expected, actual)
            worst = [max(worst[0], error), max(worst[1], relative)]
            differences += [f"{path} differs by {error:.3g}"] * (relative > tolerance)
    numpy_seconds, plait_seconds = (_best_time(function, (args, kwargs)) for function in (plain, compiled))
    was_compiled = compiled.cache_info().fallbacks == fallbacks
    return Comparison(
        not differences,
        worst[0],
        worst[1],
        tuple(differences),
        numpy_seconds,
        plait_seconds,
        first_call,
        was_compiled,
    )
