"""What the solvers share: binding their arguments, making the call, and the directions of a derivative."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import Closed, Example
from plait.capture.core import libraries
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError, Unsupported
from plait.capture.core.objects import Invocable
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, current, refuse, require
from plait.capture.core.tracers import Opaque
from plait.capture.library import library_calls, trials, undoing
from plait.capture.python import protocols
from plait.capture.rules.sites import varying_arguments
from plait.ir import dtypes
from plait.rules.common import call

_WRAPPING = ("brentq", "brenth", "bisect", "ridder", "quad", "fsolve", "root", "minimize")
"""These take `args` that are not a tuple as one argument. The others unpack them, or raise."""


def as_array(value: Any, dtype: Any = None) -> Any:
    return ops.as_array(call(np.asarray, value, dtype))


def real_vector(value: Any) -> Any:
    """As the optimisers take a start. They would keep other precisions, each in its own way."""
    if (array := as_array(value)).dtype != np.float64 and array.dtype.kind not in "iu":
        raise NotNative
    return array.astype(np.float64).reshape(-1)


def _extra_arguments(solver: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, tuple):
        return tuple(given)
    if solver in _WRAPPING:
        return (given,)
    if given is None and solver == "solve_ivp":
        return ()
    raise NotNative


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
        for name in (x for x in (*unsupported, "workers") if self.has(x)):
            refuse(f"`{self.name}` is not compiled with `{name}`", "leave that argument out", Unsupported)
        self.extra = _extra_arguments(solver.__name__, self.given.pop("args", ()))
        if current().outside.sharding is not None:
            raise NotNative
        self.callbacks: dict[str, Closed] = {}

    def has(self, name: str) -> bool:
        return self.given.get(name) is not None and self.given.get(name) is not False

    def close(self, examples: Sequence[Example], *derivatives: str, finish: Any = None) -> Closed:
        """Gives the first argument. Those that are named take the same arguments, if they are functions."""

        def closed(function: Any, finish: Callable[[Any], Any]) -> Closed:
            return Closed(lambda *own: finish(call(function, *own, *self.extra)), examples, self.name)

        for name in (x for x in derivatives if callable(self.given.get(x))):
            self.callbacks[name] = closed(self.given.pop(name), _numbers)
        self.callbacks[self.first] = closed(self.given.pop(self.first), finish or _numbers)
        return self.callbacks[self.first]

    def solve(self, simple: Any, run: Any = None, **replaced: Any) -> Any:
        """Makes the call. The solver's result for a `simple` problem shows what kind of result it gives."""
        names, closures, solver = list(self.callbacks), list(self.callbacks.values()), run or self.solver
        library_calls.refuse_effects(self.solver, (), self.given)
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
            undoing.note_made(result := solver(**functions, **given))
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


def _numbers(result: Any) -> Any:
    return result if ops.is_scalar(result) else as_array(result)


def detached(value: Any, function: Closed) -> Any:
    """A solver's result as a constant. It still depends on the objects in the function, loudly."""
    if not function.objects:
        return stop_gradient(value)
    label = "an object in the function that a solver is given"
    return stop_gradient(value) + current().language.call_library(
        lambda *_: -0.0, function.objects, {}, name=label
    )


def with_slope_of(value: Any, smooth: Any) -> Any:
    return stop_gradient(value) + (smooth - stop_gradient(smooth))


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


class Directions:
    """In a rule: those of its last arguments that vary, as one flat vector."""

    def __init__(self, first: int, values: Sequence[Any]) -> None:
        """`values` are the arguments from position `first` on."""
        self.values, varying = list(values), varying_arguments()
        self._inexact = [k for k, x in enumerate(values) if dtypes.is_inexact(x.dtype)]
        self.moving = [k for k in self._inexact if first + k in varying]
        if any(values[k].dtype.kind == "c" for k in self.moving):
            refuse(
                "a solver's result is differentiated by a complex value", "use its real and imaginary parts"
            )

    @property
    def count(self) -> Any:
        return sum(self.values[k].size for k in self.moving)

    def origin(self) -> Any:
        return as_array(call(np.zeros, self.count))

    def moved(self, step: Any) -> list[Any]:
        values, start = list(self.values), 0
        for k in self.moving:
            part, start = step[start : start + values[k].size], start + values[k].size
            values[k] = values[k] + part.reshape(values[k].shape).astype(values[k].dtype)
        return values

    def flat(self, tangents: Sequence[Any]) -> Any:
        """From the last arguments of a differential, which has one for each inexact argument."""
        of = dict(zip(self._inexact[::-1], tangents[::-1]))
        return np.concatenate([as_array(of[k], np.float64).reshape(-1) for k in self.moving])
