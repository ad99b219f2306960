"""What capture needs in order to follow a piece of a function, whose frame Python runs."""

from __future__ import annotations

import ast
import types
from dataclasses import dataclass
from typing import Any

from plait.capture.core import containers, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Stored
from plait.capture.core.errors import CompileError
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.objects import Either, Foreign, Function, Instance
from plait.capture.core.regions import Sized
from plait.capture.core.trace import refuse
from plait.capture.core.tracers import Array, Opaque, Symbolic, Tracer, integer
from plait.capture.python.iteration import Indexed, indexed


@dataclass(eq=False)
class Outline:
    """As the last constant of a code object, it is what capture follows in place of the source."""

    node: ast.FunctionDef


def outline_of(code: types.CodeType) -> ast.FunctionDef | None:
    last = code.co_consts[-1] if code.co_consts else None
    return last.node if isinstance(last, Outline) else None


class Leaving(ast.expr):
    """A variable that goes back to the frame, bound or not. Its line is that of its assignment."""

    _fields = ("variable",)
    variable: ast.Name


class BelongsInPython(CompileError):
    """The statement could be compiled, but not where the piece is cut. It is no news to the user."""


def _can_leave(value: Any) -> bool:
    """Apart from what it holds."""
    if isinstance(value, Function):
        return value.source is not None
    exported = Tracer | Opaque | Stored | Foreign | Instance | Either | LongTuple | Sized
    return isinstance(value, exported) or not isinstance(value, Symbolic)


def leaving(value: Any) -> Any:
    if not all(map(_can_leave, containers.walk(value, containers.is_callers))):
        refuse("a function or an iterator cannot leave compiled code", kind=BelongsInPython)
    return value


def rest_of(sequence: Any, start: Any) -> Indexed:
    """For a loop that may be left and taken up again."""
    if not isinstance(sequence, range | lists.Range | Array | tuple | list):
        refuse("this loop cannot be taken up again in the middle", kind=BelongsInPython)
    items, first = indexed(sequence), ops.to_size(start)
    if items.unrolled and not isinstance(first, int):
        refuse("this loop is unrolled", kind=BelongsInPython)
    return Indexed(
        items.length - first, lambda k: items.item(integer(first + ops.to_size(k))), items.unrolled
    )
