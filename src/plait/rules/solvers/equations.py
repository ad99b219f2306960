"""A solver's function as a rule takes it: with everything that it reads among the rule's own arguments.

The program is rewritten before a rule is used, so any other reference to one of its values would be stale.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.api.transforms.closures import Closed, Example
from plait.capture.core.errors import CompileError
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Scalar
from plait.graph.autodiff.activity import Activity
from plait.ir import dtypes
from plait.ir.graph import OBJECT, Block, Type, Value
from plait.ir.primitives import Callee
from plait.rules.common import call
from plait.rules.solvers.calling import as_array
from plait.rules.solvers.jumps import refuse_moving_jumps


class _Tickets(threading.local):
    """A number stands for each object until the call ends, as an argument or a tape cannot hold objects."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}

    def issue(self, held: Any) -> list[int]:
        self.objects[id(held)] = held
        return [id(held)]

    def redeem(self, ticket: Any) -> list[Any]:
        if int(ticket) not in self.objects:
            cause = "the pullback needs a Python object of the forward pass"
            raise CompileError(cause, "call `vjp` and its pullback in one `jit`")
        return [self.objects[int(ticket)]]

    def release(self) -> None:
        self.objects.clear()


def _knots(*objects: Any) -> Any:
    splines = [x for x in objects if type(x).__module__.startswith("scipy.interpolate")]
    places = [getattr(x, name) for x in splines for name in "xt" if hasattr(x, name)]
    return np.unique(np.concatenate([np.zeros(0), *map(np.ravel, places)]))


def _called(run: Callable[[Any], list[Any]], operand: Value, result: Type) -> Value:
    return builder().append("call", [operand], {"callee": Callee(run.__name__, run)}, [Value(result)]).output


class Equation:
    """Call it with its own arguments and then `operands`. It gives one array of floats."""

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Sequence[Example],
        receiver: str,
        was_smooth: bool = False,
        driver: Any = None,
    ) -> None:
        """`was_smooth`: it is the derivative of a function without kinks."""
        self._receiver, self._was_smooth = receiver, was_smooth
        self.closed = closed = Closed(function, examples, receiver, driver)
        self._tickets, objects = current().part(_Tickets), [x.value for x in closed.objects]
        if objects:
            surroundings().flushes[f"{surroundings().guards.constant(self._tickets)}.release()"] = None
        tickets = [Scalar(_called(self._tickets.issue, x, Type(dtypes.INT64))) for x in objects]
        # A spline's derivative goes through its model, whose arrays are values. Other objects must object.
        active = Activity(Block(objects, closed.block.ops), closed.block.results)
        unmodelled = [x for x in closed.objects if x.value in active]
        label = "an object in the function that a solver is given"
        zeros = [current().language.call_library(lambda _: -0.0, [x], {}, name=label) for x in unmodelled]
        self.operands = [*closed.values, *tickets, *zeros]

    def refuse_jumps(self, moving: Sequence[int], with_state: bool = False) -> bool:
        """By the positions of the operands that move. Gives whether it is smooth too."""
        inputs = [*self.closed.block.params[1:] * with_state, *self.closed.inputs(moving)]
        return refuse_moving_jumps(self.closed, inputs, self._receiver, self._was_smooth)

    def knots(self) -> Any:
        """Those of the splines that it uses. Its slopes by their coefficients probably jump there."""
        if not self.closed.objects:
            return as_array(call(np.zeros, 0))
        found = current().language.call_library(
            _knots, self.closed.objects, {}, name="knots", shapes=[(None,)]
        )
        return stop_gradient(found)

    def __call__(self, *arguments: Any) -> Any:
        first = len(self.closed.block.params) + len(self.closed.values)
        last = first + len(self.closed.objects)
        objects = [_called(self._tickets.redeem, x.value, OBJECT) for x in arguments[first:last]]
        return sum(arguments[last:], self.closed.on(arguments[:first], objects))
