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
from plait.capture.core.forms import Composite, Growing, Union
from plait.capture.core.listed_views import listed_views
from plait.capture.core.objects import Either, Foreign, Function, Instance
from plait.capture.core.regions import Form, Sized
from plait.capture.core.trace import current, refuse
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
    is_written: bool
    """Whether a later statement may write it in place, or something that shares its memory."""
    is_changed: bool
    """The same for the items and the attributes of a container or an object."""
    is_handed_over: bool
    """Whether a later statement gives it to a function."""


class BelongsInPython(CompileError):
    """The statement could be compiled, but not where the piece is cut. It is no news to the user."""


def _can_leave(value: Any) -> bool:
    """Apart from what it holds."""
    if isinstance(value, Function):
        return value.source is not None
    exported = Tracer | Opaque | Stored | Foreign | Instance | Either | lists.Range | Sized
    return isinstance(value, exported) or not isinstance(value, Symbolic)


def _may_be_a_copy(value: Any) -> bool:
    """A container of run-time size holds its arrays by value."""
    if isinstance(value, Growing):
        return any(x.shape for x in value.form.column_types)
    if not isinstance(value, Array) or value.storage.source:
        return False
    is_restored = any(x.storage is value.storage for x in listed_views().parents)
    return (value.storage.is_listed or value.storage.is_pool) and not is_restored


def _has_copied_objects(form: Form) -> bool:
    if isinstance(form, Composite):
        return bool(form.copies) or any(map(_has_copied_objects, form.forms))
    return isinstance(form, Union) and any(map(_has_copied_objects, form.options))


def leaving(value: Any, node: Leaving) -> Any:
    parts = list(containers.walk(value, containers.is_callers))
    if not all(map(_can_leave, parts)):
        refuse("a function or an iterator cannot leave compiled code", kind=BelongsInPython)
    heap = current().heap
    for slot in (slot for x in parts if node.is_changed for slot in containers.slots_of(x)):
        if slot in heap.pinned and slot.born:
            heap.on_pinned(slot)
    for rows in (x.form for x in parts if node.is_changed and isinstance(x, Growing)):
        if _has_copied_objects(rows.item):
            heap.on_pinned(rows.slot)
    at_risk = (x for x in parts if node.is_written or (node.is_handed_over and isinstance(x, Array)))
    if any(map(_may_be_a_copy, at_risk)):
        cause = (
            "a container of run-time size may hold this array, and a later statement may write it in place"
        )
        refuse(cause, "put copies in the container")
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
