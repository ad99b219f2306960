"""`compare`: runs a function as plain NumPy and compiled, on copies of its arguments."""

from __future__ import annotations

import dataclasses
import inspect
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.explanation import as_compiled
from plait.api.repetition import Repetition, Run, copy_keeping_layout, leaves
from plait.capture.core.guises import held_as
from plait.capture.core.staging import numbers_of
from plait.dispatch.dispatcher import Compiled
from plait.ir import dtypes
from plait.runtime.gpu.arrays import Resident

_TOLERANCE_IN_EPSILONS = 100
_SECONDS_OF_TIMING = 0.2
_MOST_RUNS = 200


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Errors cover the results, the arguments and whatever else the function changes.

    The relative one is against an array's largest element.
    """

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


def _best_time(repetition: Repetition, function: Callable[..., Any], on_host: bool = False) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS_OF_TIMING
    least, most = (2, 2) if repetition.captured.outside.sharding else (1, _MOST_RUNS)  # ranks keep in step
    while len(times) < least or (time.perf_counter() < deadline and len(times) < most):
        times.append(repetition.call_again(function, on_host).seconds)
    return min(times)


def _frozen(value: Any, path: str) -> dict[str, Any]:
    """An array may be a view of an outside one, which later calls change."""
    return {
        where: x.download()
        if isinstance(x, Resident)
        else copy_keeping_layout(x)
        if isinstance(x, np.ndarray)
        else x
        for where, x in leaves(value, path)
    }


class _Outcome:
    """Everything that a call has just left behind, by its path."""

    def __init__(self, repetition: Repetition, run: Run) -> None:
        self._own = _frozen(run.result, "result") | _frozen(run.args, "args") | _frozen(run.kwargs, "kwargs")
        self.snapshot = repetition.state.save(repetition.start)
        changes = repetition.state.changes(repetition.start, self.snapshot)
        self._changed = {place: _frozen(new, name) for place, (name, _, new) in changes.items()}
        self._former = {place: (old, name) for place, (name, old, _) in changes.items()}

    def beside(self, other: _Outcome) -> dict[str, Any]:
        """With what this call left alone, of the places that the other changed."""
        unchanged = {place: _frozen(*former) for place, former in other._former.items()}
        outside = sorted((unchanged | self._changed).items())
        return self._own | {path: x for _, found in outside for path, x in found.items()}


def _kind(value: Any) -> str:
    layout = f" of {value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else ""
    return type(value).__name__ + layout


def _is_numeric(value: Any) -> bool:
    is_number = isinstance(value, np.ndarray | np.generic | int | float | complex)
    return is_number and held_as(np.asarray(value).dtype) is not None


def _by_field(values: dict[str, Any]) -> dict[str, Any]:
    found = dict(values)
    for path, value in values.items():
        if isinstance(value, np.ndarray | np.void) and value.dtype.names:
            found |= _by_field({f"{path}[{name!r}]": np.asarray(value)[name] for name in value.dtype.names})
    return found


def _differences(numpy: dict[str, Any], plait: dict[str, Any]) -> tuple[list[str], float, float]:
    """With the largest absolute and relative errors."""
    numpy, plait = _by_field(numpy), _by_field(plait)
    found = [f"only one of them has {path}" for path in sorted(numpy.keys() ^ plait.keys())]
    worst = worst_relative = 0.0
    for path, expected in numpy.items():
        actual = plait.get(path, expected)
        if _kind(actual) != _kind(expected):
            found.append(f"{path} has the type {_kind(actual)}, but NumPy's has {_kind(expected)}")
        elif _is_numeric(expected):
            error, relative, tolerance = _errors(numbers_of(expected), numbers_of(actual))
            worst, worst_relative = max(worst, error), max(worst_relative, relative)
            if relative > tolerance:
                found.append(f"{path} differs by {error:.3g}")
        elif isinstance(expected, str | bytes | int) and expected != actual:
            found.append(f"{path} is {actual!r}, but NumPy's is {expected!r}")
    return found, worst, worst_relative


def compare(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Whether a function gives the same answer compiled, by how much it differs, and how much faster it is.

    It runs several times each way, always on fresh copies of the arguments and from the same state of
    everything else, which is left as one call would leave it. What cannot be compiled runs only once.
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
    fallbacks = compiled.cache_info().fallbacks
    repetition = Repetition(compiled, args, kwargs, compiled.history)
    if repetition.captured.error is None and not repetition.state.can_be_restored:
        raise ValueError("the function can read a stream that cannot be rewound, so it cannot be run twice")
    first = repetition.call(compiled)
    if repetition.captured.error is not None or compiled.cache_info().fallbacks != fallbacks:
        return Comparison(True, 0.0, 0.0, (), first.seconds, first.seconds, first.seconds, compiled=False)
    actual = _Outcome(repetition, first)
    with repetition.aside():
        expected = _Outcome(repetition, repetition.call_again(plain, on_host=True))
        times = [_best_time(repetition, plain, on_host=True), _best_time(repetition, compiled)]
    if fn is not compiled:
        repetition.state.restore(expected.snapshot)
    differences, error, relative_error = _differences(expected.beside(actual), actual.beside(expected))
    return Comparison(
        agree=not differences,
        max_abs_error=error,
        max_rel_error=relative_error,
        differences=tuple(differences),
        numpy_seconds=times[0],
        plait_seconds=times[1],
        first_call_seconds=first.seconds,
        compiled=True,
    )
