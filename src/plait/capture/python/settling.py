"""Lists of run-time length whose items may be of several kinds, on their way into NumPy.

`[None] * n` that is then filled, or one field of stored records, has items of one kind by the time that it
is made an array. The first item says which, and a list that turns out otherwise is left to Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from plait.capture.core import control, lists
from plait.capture.core import operands as ops
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import Composite, Union
from plait.capture.core.objects import Either
from plait.capture.core.regions import Form
from plait.capture.core.trace import assume, builder, refuse
from plait.capture.core.tracers import Array, python_number
from plait.capture.python import iteration
from plait.capture.python.iteration import Indexed
from plait.ir.graph import Block

_DIFFER = "the items of this list differ in type or shape", "give them one type and shape"


def _has_options(form: Form) -> bool:
    return isinstance(form, Union) or (isinstance(form, Composite) and any(map(_has_options, form.forms)))


def is_unsettled(value: Any) -> bool:
    return (rows := lists.growing(value)) is not None and _has_options(rows.form.item)


def _numeric_options(item: Either) -> list[int]:
    return [k for k, x in enumerate(item.options) if isinstance(x, Array | tuple) or ops.is_scalar(x)]


def _is_option(item: Either, position: int) -> Any:
    return builder().apply("equal", item.number, builder().size(position))


def _narrowed(item: Any, wanted: int | None = None) -> Any:
    """Only the item itself may have several options that are numbers. `wanted` is then the one to take."""
    if not isinstance(item, Either):
        return tuple(map(_narrowed, item)) if isinstance(item, tuple | list) else item
    positions = _numeric_options(item) if wanted is None else [wanted]
    if len(positions) != 1:
        refuse(*_DIFFER, NeedsUnrolling)
    assume(_is_option(item, positions[0]), *_DIFFER)
    return _narrowed(item.options[positions[0]])


def with_settled(items: list[Any], use: Callable[[list[Any]], Any]) -> Any:
    rows = iteration.indexed(items)

    def using(wanted: int | None) -> Any:
        return use(iteration.collect(Indexed(rows.length, lambda k: _narrowed(rows.item(k), wanted))))

    def as_the_first() -> Any:
        def among(positions: list[int]) -> Any:
            is_this = len(positions) == 1 or python_number(_is_option(first, positions[0]))
            return control.branch(
                is_this, functools.partial(using, positions[0]), lambda: among(positions[1:])
            )

        return among(_numeric_options(first := rows.item(0)))

    with builder().inside(Block()):
        model = rows.item(0)
    if not isinstance(model, Either) or len(_numeric_options(model)) < 2:
        return using(None)
    assume(
        builder().compare("less", 0, rows.length), "an array is made of an empty list", "test for one first"
    )
    return as_the_first()


def as_one_number(result: Any) -> Any:
    """A result that is a number on one path. The others are taken never to run."""
    options = result.options if isinstance(result, Either) else ()
    numbers = [k for k, x in enumerate(options) if ops.is_scalar(x)]
    if len(numbers) != 1:
        return result
    cause = "the structure of this value depends on run-time control flow"
    assume(_is_option(result, numbers[0]), cause, "return a number on every path")
    return options[numbers[0]]


def as_comparable(keys: list[Any]) -> list[Any]:
    """Python cannot order a number and something else, such as the None that `get` might have given."""
    return list(map(_narrowed, keys)) if len(keys) > 1 and all(map(_is_number_or_none, keys)) else keys


def _is_number_or_none(item: Any) -> bool:
    options = [x for x in (item.options if isinstance(item, Either) else [item]) if x is not None]
    return len(options) == 1 and ops.is_scalar(options[0])
