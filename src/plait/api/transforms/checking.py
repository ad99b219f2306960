"""`check_grad`: holds derivatives against finite differences.

The function is reduced to a scalar function of a scalar, `h(t) = <u, f(x + t v)>` for random `u` and `v`,
so one comparison of numbers serves for every mode and order.
"""

from __future__ import annotations

import bisect
import contextlib
import copy
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.api.transforms.differentiation import Wrt, argument_keys, checked_wrt, grad, keyed
from plait.api.transforms.enclosure import Enclosure, copier, transformed
from plait.api.transforms.products import jvp
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError
from plait.capture.core.trace import builder, current, fail
from plait.capture.core.tracers import Scalar, new_array
from plait.capture.numpy.ufuncs import apply
from plait.capture.python import sparse_entry, trees
from plait.capture.rules.sites import NoForwardRule
from plait.capture.rules.uses import split_arguments
from plait.graph.autodiff.probes import Probes
from plait.ir import sizes
from plait.ir.dtypes import COMPLEX128, FLOAT64
from plait.ir.graph import Block, Location, Value

_STEP = 1e-5
_ROUNDING = 1e-9  # of a central difference, relative to the function's value
_SMALL = 1e-3
_ABSOLUTE, _RELATIVE = 0.0, 1.0  # the steps are of one size, or go with each element
_SUM, _LINE, _COUNT = 0.0, 1.0, 2.0


def _random(like: Value, seed: int) -> Value:
    """Scattered numbers in [-1, 1], made in the program so that sizes may be run-time values."""
    b, shape = builder(), like.shape
    flat = b.reshape(b.iota((sizes.product(shape),)), shape) if shape else b.size(0)
    parts = []
    for frequency in (12.9898 + seed, 78.233 + seed)[: 1 + (like.dtype.kind == "c")]:
        phase = apply("multiply", apply("add", b.cast(flat, FLOAT64), 1.0), frequency)
        parts.append(apply("sin", apply("multiply", phase, phase)))
    return b.apply("complex", *parts) if len(parts) == 2 else parts[0]


def _direction(x: Value, spacing: Any, seed: int) -> Value:
    size = np.abs(new_array(x))
    scale = np.where((spacing == _RELATIVE) & (size > 0) & np.isfinite(size), size, 1.0)
    return ops.value_of(scale * new_array(_random(x, seed)))


def _widened(value: Value) -> Value:
    return builder().cast(value, COMPLEX128 if value.dtype.kind == "c" else FLOAT64)


def _weighted_sum(value: Value, seed: int) -> Value:
    b = builder()
    weighted = b.apply("real", b.apply("multiply", value, _random(value, seed)))
    return b.reduce(weighted, "add", range(len(value.shape)))


def _digest(value: Value) -> Value:
    """No large or infinite element may hide the others."""
    b, value = builder(), _widened(value)
    if value.dtype.kind == "c":
        value = b.apply("add", b.apply("real", value), b.apply("imag", value))
    finite = b.apply("where", b.apply("isfinite", value), value, b.constant(0.0))
    return _weighted_sum(b.apply("arcsinh", finite), 0)


@dataclass(frozen=True)
class _AlongALine:
    wrt: Wrt | None

    def __call__(self, function: Any, t: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        b, seeds, (args, spacing) = builder(), itertools.count(), args
        arguments = keyed(args, kwargs)
        keys = list(arguments) if self.wrt is None else argument_keys(function, self.wrt, arguments)
        named = [] if self.wrt is None else keys  # a sparse matrix is a constant unless it is named
        found = {
            key: (key in named and sparse_entry.by_values(arguments[key])) or trees.flatten(arguments[key])
            for key in keys
        }
        if not any(tree.leaves() for tree in found.values()):
            fail(TypeError("`check_grad` has no floating-point argument to check"))
        for key, tree in found.items():
            starts = list(map(_widened, tree.values()))
            directions = (_direction(x, spacing, next(seeds)) for x in starts)
            steps = (b.apply("multiply", ops.value_of(t, x.dtype), x) for x in directions)
            arguments[key] = tree.holding([b.apply("add", x, step) for x, step in zip(starts, steps)])
        total = b.constant(0.0)
        result = current().language.call(function, *split_arguments(arguments))
        for value in map(_widened, trees.flatten(result).values()):
            total = b.apply("add", total, _weighted_sum(value, next(seeds)))
        return Scalar(total)


class _Partway:
    """Of the first `limit` values of a function: a sum, the last one's line, or how many there are."""

    def __init__(self) -> None:
        self.lines: list[Location] = []

    def __call__(self, function: Any, t: Any, args: Any, kwargs: Any) -> Any:
        b, (args, limit, question) = builder(), args

        def run(copies: dict[Any, Any]) -> tuple[trees.Tree, None]:
            return trees.flatten(current().language.call(function, (copies[0], args, kwargs), {})), None

        call = Enclosure({0: trees.flatten(t)}, run)
        with b.inside(Block()) as block:
            probes = Probes(b, call.block, ops.value_of(limit), _digest, self.lines)
            probes.inline(call.block, call.primals)
            block.results = [b.read(x) for x in (probes.total, probes.line, probes.count)]
        total, line, count = map(Scalar, copier().inline(block))
        return np.where(question == _SUM, total, np.where(question == _LINE, line, count))[()]


def _slope(function: Any, t: Any, args: Any, kwargs: Any) -> Any:
    return jvp(function, (t, args, kwargs), (1.0, None, None))[1]


def _derivative(function: Any, mode: str) -> Any:
    return grad(function) if mode == "reverse" else transformed(function, _slope)


def _at(function: Any, t: float, given: tuple[Any, Any]) -> float:
    with warnings.catch_warnings(action="ignore"):
        return float(function(t, *copy.deepcopy(given)))


class _Measured(NamedTuple):
    slope: float
    slack: float
    """How far off it may be."""
    bend: float
    """How much it depends on the step."""

    @property
    def is_telling(self) -> bool:
        return self.slack + self.bend < 1e-2 * abs(self.slope)


def _measured_slope(function: Any, given: tuple[Any, Any], rtol: float) -> _Measured:
    """From five evenly spaced values, at the middle one."""
    values = [_at(function, k * _STEP, given) for k in range(-2, 3)]
    near, far = (values[3] - values[1]) / (2 * _STEP), (values[4] - values[0]) / (4 * _STEP)
    slope, size = near + (near - far) / 3, max(abs(values[2]), _SMALL)
    if abs(values[2]) < _SMALL and slope:
        # Rounding may be all that there is of a small value. If another step agrees, it is not.
        other = (_at(function, 0.73 * _STEP, given) - _at(function, -0.73 * _STEP, given)) / (1.46 * _STEP)
        size = max(map(abs, values)) if abs(other - slope) <= 1e-7 * abs(slope) else size
    # A value that is small only by cancellation is as noisy as its terms, which a fourth difference shows.
    noise = abs(values[0] - 4 * values[1] + 6 * values[2] - 4 * values[3] + values[4]) / _STEP
    rounding = _ROUNDING * size + min(10 * noise, 10 * _ROUNDING)
    return _Measured(slope, rtol * abs(slope) + rounding + abs(near - far) * 0.01, abs(near - far))


def _why_unmeasured(function: Any, given: tuple[Any, Any], slope: float) -> str | None:
    first, second = (_at(function, 0.0, given) for _ in range(2))
    if not math.isfinite(first):
        return "its result is not finite, and `plait.find_nan` can say why"
    if not math.isfinite(slope):
        return "its result is not finite right beside these arguments"
    is_steady = math.isclose(first, second, rel_tol=1e-11, abs_tol=1e-13)
    return None if is_steady else "it gives another result each time"


def _first_wrong(function: Any, mode: str, args: Any, kwargs: Any, rtol: float) -> Location | None:
    partway = transformed(function, probing := _Partway())
    derivative = _derivative(partway, mode)

    def is_wrong(limit: int) -> bool:
        measured, slack, _ = _measured_slope(partway, given := ((args, float(limit), _SUM), kwargs), rtol)
        return not abs(_at(derivative, 0.0, given) - measured) <= slack

    with contextlib.suppress(CompileError):
        count = int(_at(partway, 0.0, ((args, 0.0, _COUNT), kwargs)))
        if (limit := bisect.bisect(range(count + 1), False, key=is_wrong)) <= count:
            return probing.lines[int(_at(partway, 0.0, ((args, float(limit), _LINE), kwargs)))]
    return None


def check_grad(
    fn: Callable[..., Any],
    /,
    *args: Any,
    wrt: Any = None,
    order: int = 1,
    modes: Sequence[str] | None = None,
    rtol: float = 1e-6,
    **kwargs: Any,
) -> bool:
    """Raise AssertionError unless the derivatives of `fn` at these arguments match finite differences.

    By default it checks every floating-point argument, in float64, in reverse mode and, unless a rule
    exists only for that, in forward mode. With `order=2` it checks each mode of each mode. It gives True.
    """
    if not set(modes or ()) <= {"forward", "reverse"}:
        raise ValueError(f"the modes are 'forward' and 'reverse', not {modes!r}")

    def check(function: Any, applied: tuple[str, ...]) -> None:
        found = _measured_slope(function, given := ((args, _ABSOLUTE), kwargs), rtol)
        if not found.is_telling:  # the step may be far too long or too short for these arguments
            relative = _measured_slope(function, other := ((args, _RELATIVE), kwargs), rtol)
            found, given = (relative, other) if relative.is_telling else (found, given)
        measured, slack, _ = found
        for mode in modes or ("reverse", "forward"):
            try:
                claimed = _at(derivative := _derivative(function, mode), 0.0, given)
            except NoForwardRule:
                if modes:
                    raise
                continue
            if not abs(claimed - measured) <= slack:
                if reason := _why_unmeasured(function, given, measured):
                    subject = f"the {' of '.join(applied)} derivative" if applied else "the function"
                    raise AssertionError(f"finite differences cannot check {subject}: {reason}")
                name, line = " of ".join([mode, *applied]), _first_wrong(function, mode, *given, rtol)
                message = (
                    f"the {name} derivative gives {claimed:.10g}, but finite differences give {measured:.10g}"
                )
                raise AssertionError(
                    f"{message}\n  It is first off at {line}:\n{line.excerpt}" if line else message
                )
            if len(applied) + 1 < order:
                check(derivative, (mode, *applied))

    check(transformed(fn, _AlongALine(None if wrt is None else checked_wrt(wrt))), ())
    return True
