"""What the solvers share: binding their arguments, making the call, and the directions of a derivative."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import Closed, Example
from plait.capture.core import forms, libraries
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError, Unsupported
from plait.capture.core.objects import Invocable
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, current, refuse, require
from plait.capture.core.tracers import Array, Opaque
from plait.capture.library import library_calls, library_results, trials, undoing
from plait.capture.python import protocols
from plait.capture.python.outlines import BelongsInPython
from plait.capture.rules.sites import varying_arguments
from plait.ir import dtypes
from plait.ir.elementwise import ELEMENTWISE
from plait.rules.common import call

_WRAPPING = (
    "brentq",
    "brenth",
    "bisect",
    "ridder",
    "quad",
    "fsolve",
    "root",
    "minimize",
    "minimize_scalar",
    "root_scalar",
    "quad_vec",
)
"""These take `args` that are not a tuple as one argument. The others unpack them, or raise."""
_MOST_SLIGHT_STEPS = 30
_DEMANDING = ("odeint", "newton", "dblquad", "tplquad")


def as_array(value: Any, dtype: Any = None) -> Any:
    return ops.as_array(call(np.asarray, value, dtype))


class Problem:
    """One call of a solver. `given` has its arguments by name, and `callbacks` the closed ones."""

    def __init__(self, solver: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *unsupported: str) -> None:
        self.solver, self.name, signature = solver, libraries.public_name(solver), inspect.signature(solver)
        try:
            self.given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError:
            raise NotNative from None
        for name in [x.name for x in signature.parameters.values() if x.kind is x.VAR_KEYWORD]:
            self.given |= self.given.pop(name, {})
        self.first = next(iter(signature.parameters))
        if not isinstance(self.given[self.first], Invocable) and not current().differentiating:
            raise NotNative
        if current().outside.sharding is not None:
            raise NotNative
        self._is_traced = isinstance(self.given[self.first], Invocable)
        for name in (x for x in (*unsupported, "workers") if self.has(x)):
            refuse(f"`{self.name}` is not compiled with `{name}`", "leave that argument out", Unsupported)
        self.extra = self._extra_arguments(self.given.pop("args", ()))
        self.callbacks: dict[str, Closed] = {}

    def decline(self, what: str) -> NoReturn:
        """A function of a library's can simply be handed to the solver."""
        if self._is_traced:
            refuse(f"`{self.name}` is not compiled with {what}", kind=Unsupported)
        raise NotNative

    def real_vector(self, value: Any) -> Any:
        """As the optimisers take a start. They would keep other precisions, each in its own way."""
        if (array := as_array(value)).dtype != np.float64 and array.dtype.kind not in "iu":
            self.decline(f"a start of dtype {array.dtype}")
        return array.astype(np.float64).reshape(-1)

    def unpacked(self, given: Any) -> tuple[Any, ...]:
        if isinstance(given, Array) and given.ndim:
            return tuple(given[k] for k in range(ops.static_int(given.shape[0], "the length of `args`")))
        if not isinstance(given, tuple | list) or forms.growing(given):
            self.decline("`args` that are not a sequence")
        return tuple(given)

    def _extra_arguments(self, given: Any) -> tuple[Any, ...]:
        name = self.solver.__name__
        if name in _WRAPPING and not isinstance(given, tuple):
            return (given,)
        if name in _DEMANDING and not isinstance(given, tuple):
            self.decline("`args` that are not a tuple")
        return () if given is None and name == "solve_ivp" else self.unpacked(given)

    def has(self, name: str) -> bool:
        return self.given.get(name) is not None and self.given.get(name) is not False

    def add(
        self, name: str, function: Any, examples: Sequence[Example], extra: Sequence[Any], finish: Any = None
    ) -> Closed:
        """A function that the solver gets under this name."""
        finish = finish or _numbers
        self.callbacks[name] = Closed(lambda *own: finish(call(function, *own, *extra)), examples, self.name)
        return self.callbacks[name]

    def close(self, examples: Sequence[Example], *derivatives: str, finish: Any = None) -> Closed:
        """Gives the first argument. Those that are named take the same arguments, if they are functions."""
        for name in (x for x in derivatives if callable(self.given.get(x))):
            self.add(name, self.given.pop(name), examples, self.extra)
        return self.add(self.first, self.given.pop(self.first), examples, self.extra, finish)

    def solve(self, simple: Any, run: Any = None, **replaced: Any) -> Any:
        """Makes the call. The solver's result for a `simple` problem shows what kind of result it gives."""
        names, closures, solver = list(self.callbacks), list(self.callbacks.values()), run or self.solver
        library_calls.refuse_effects(self.solver, (), self.given)
        if current().budget.has_frames and all(map(_is_slight, closures)):
            raise BelongsInPython(
                "Python calls so short a function sooner than a compiled one", "", builder().location
            )
        options = {
            x: value for x, value in self.given.items() if value is None or isinstance(value, str | int)
        }
        options = {x: value for x, value in options.items() if not x.startswith("max") and x != "limit"}
        try:
            sample = trials.attempt(solver, ((), {**options, self.first: simple, **replaced}, ())).result
        except trials.Rejected as rejection:
            refuse(f"`{self.name}` cannot be tried with these options ({rejection})", kind=Unsupported)

        def solving(surroundings: list[Any], given: dict[str, Any]) -> Any:
            functions = {x: f.for_python(*own) for x, f, own in zip(names, closures, surroundings)}
            for part in library_results.flatten(result := solver(**functions, **given))[1]:
                undoing.note_made(part)
            return result

        # Python takes over if the data changes the kinds of its results, or of its function's arguments.
        current().may_outgrow = current().will_outgrow = True
        operands = [[(f.objects, f.values) for f in closures], self.given]
        return current().language.call_library(
            solving,
            operands,
            {},
            name=self.name,
            stand_in=lambda *_: libraries.duplicate(sample),
            may_raise=True,
            shapes=[],
        )


def _is_slight(function: Closed) -> bool:
    """Whether it is a few steps on Python's floats, which take less time than entering compiled code."""
    code = list(function.block.walk())
    has_arrays = any(x.shape for op in code for x in op.outputs)
    steps = sum(op.name in ELEMENTWISE and op.outputs[0].dtype.kind == "f" for op in code)
    is_numpys = any(hasattr(np, op.location.operation or "?") for op in code)
    return (
        not (has_arrays or is_numpys or any(op.name == "loop" for op in code)) and steps < _MOST_SLIGHT_STEPS
    )


def like_result(function: Closed, simple: Callable[..., Any]) -> Callable[..., Any]:
    """A simple function that returns the same kind of number."""
    kind = float if function.results[0][1] is float else np.float64
    return lambda *own: kind(simple(*own))


def _numbers(result: Any) -> Any:
    return result if ops.is_scalar(result) else as_array(result)


def with_slope_of(value: Any, smooth: Any) -> Any:
    return stop_gradient(value) + (smooth - stop_gradient(smooth))


def number(result: Any, name: str) -> Any:
    """An attribute that SciPy gives as a float or as NumPy's, by the path that it took."""
    kind = type(getattr(result.sample, name))
    label = f"{result.name}.{name}"
    return current().language.call_library(lambda own: kind(getattr(own, name)), [result], {}, name=label)


def overlaid(result: Any, **attributes: Any) -> Any:
    """Its other attributes have no derivative rule, and say so if they are used."""
    assert isinstance(result, Opaque)
    result.known = attributes
    return result


def require_solution(holds: Any, cause: str, fix: str) -> None:
    location = builder().location
    require(ops.value_of(protocols.truth(holds), dtypes.BOOL), lambda: CompileError(cause, fix, location))


def require_convergence(has_converged: Any, solver: str) -> None:
    cause = f"`{solver}` did not converge, so its result has no derivative"
    require_solution(has_converged, cause, "give it a better start, or more steps")


def varying_among(first: int, values: Sequence[Any]) -> Directions:
    """In a rule. `values` are its last arguments, from position `first` on."""
    varying = varying_arguments()
    moving = [k for k, x in enumerate(values) if dtypes.is_inexact(x.dtype) and first + k in varying]
    if any(values[k].dtype.kind == "c" for k in moving):
        refuse("a solver's result is differentiated by a complex value", "use its real and imaginary parts")
    return Directions(values, moving)


class Directions:
    """Some of a list of values, as one flat vector."""

    def __init__(self, values: Sequence[Any], moving: Sequence[int]) -> None:
        self.values, self.moving = list(values), list(moving)

    @property
    def count(self) -> Any:
        return sum(self.values[k].size for k in self.moving)

    def origin(self) -> Any:
        return as_array(call(np.zeros, self.count))

    def parts(self, step: Any) -> list[Any]:
        """One for each value, which is None for those that stay."""
        parts, start = list[Any]([None] * len(self.values)), 0
        for k in self.moving:
            value = self.values[k]
            parts[k] = step[start : start + value.size].reshape(value.shape).astype(value.dtype)
            start = start + value.size
        return parts

    def moved(self, step: Any) -> list[Any]:
        return [x if part is None else x + part for x, part in zip(self.values, self.parts(step))]

    def tangents(self, given: Sequence[Any]) -> dict[int, Any]:
        """From the last arguments of a differential, which has one for each inexact argument."""
        inexact = [k for k, x in enumerate(self.values) if dtypes.is_inexact(x.dtype)]
        return dict(zip(inexact[::-1], given[::-1]))

    def flat(self, tangents: Sequence[Any]) -> Any:
        of = self.tangents(tangents)
        return np.concatenate([as_array(of[k], np.float64).reshape(-1) for k in self.moving])
