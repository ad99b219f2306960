"""`is`, for things of which compiled code may have only copies."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.capture.core import containers, control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import CALLERS, Stored, arena
from plait.capture.core.array_forms import place_of
from plait.capture.core.errors import LostIdentity, NeedsUnrolling
from plait.capture.core.heap import CONTAINERS
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.number_forms import as_each_type
from plait.capture.core.objects import (
    Either,
    Foreign,
    Function,
    Instance,
    Namespace,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.texts import Text
from plait.capture.core.tickets import tickets
from plait.capture.core.trace import assume, builder, current, refuse
from plait.capture.core.tracers import Array, Opaque, Scalar, integer, python_number
from plait.capture.python import (
    lookups,
)
from plait.capture.python.exceptions import ClassOf
from plait.capture.python.protocols import (
    special,
    truth,
    type_of,
)

_SHARED_INTS = range(-5, 257)


def identical(a: Any, b: Any) -> Any:
    """`a is b`."""
    if isinstance(a, Either) or isinstance(b, Either):
        return control.on_each_option(identical, a, b)
    if a is b:
        return True
    for unknown in (x for x in (a, b) if isinstance(x, ClassOf)):
        unknown._refuse()
    for names, other in ((a, b), (b, a)):
        if isinstance(names, lookups.Globals) and type_of(other) is dict:
            names._refuse()
    if isinstance(a, Namespace) and isinstance(b, Namespace):
        return identical(a.instance, b.instance)
    if any(isinstance(x, Stored) and x._family.knows(CALLERS) for x in (a, b)) and type_of(a) is type_of(b):
        refuse("whether these are one object cannot be told from their copies", kind=NeedsUnrolling)
    if isinstance(a, Stored) and isinstance(b, Stored):
        return a._family is b._family and truth(integer(a._number) == integer(b._number))
    for traced, other in ((a, b), (b, a)):
        if isinstance(traced, Scalar) and isinstance(other, int | float | np.number | np.bool_):
            return control.on_each_option(_is_constant, as_each_type(traced), other)
    first, second = _source_of(a), _source_of(b)
    if first is not None and second is not None:
        return surroundings().are_identical(first, second)
    if isinstance(a, tuple | LongTuple) and type_of(a) is type_of(b) and not _surely_differ(a, b):
        refuse(
            "tuples are compared with `is`, and compiled code copies them",
            "compare their positions, or use `==`",
            LostIdentity,
        )
    if any(isinstance(x, Text) for x in (a, b)) and type_of(a) is type_of(b):
        refuse("strings are compared with `is`", "use `==`", NeedsUnrolling)
    if isinstance(a, Scalar) and isinstance(b, Scalar) and a.dtype == b.dtype:
        refuse("numbers are compared with `is`, and compiled code copies them", "use `==`", LostIdentity)
    if isinstance(a, Array) and isinstance(b, Array) and any(x.storage.is_listed for x in (a, b)):
        if any(x.storage.is_untraced for x in (a, b)):
            refuse("arrays are compared with `is`, and compiled code copies them", kind=LostIdentity)
        return (a.ndim, a.dtype) == (b.ndim, b.dtype) and _has_ticket_of(a, b)
    if type(a) is type(b) and (_may_be_another(a) or _may_be_another(b) or isinstance(a, Scalar | Opaque)):
        arena().blame_copies()
        refuse("whether these are one object depends on run-time values", kind=NeedsUnrolling)
    return False


def _is_constant(number: Scalar, constant: Any) -> Any:
    """Python has one object for each bool and small int. Another number may or may not be the constant."""
    if type_of(number) is not type(constant):
        return False
    is_equal = truth(number == constant if constant == constant else number != number)
    if isinstance(constant, bool | np.bool_) or (type(constant) is int and constant in _SHARED_INTS):
        return is_equal
    cause = "`is` compares equal numbers, whose identity compiled code does not keep"
    assume(ops.value_of(control.negate(is_equal)), cause, "use `==` or `isnan`")
    return False


def _surely_differ(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) != len(b) or any(map(_surely_differ, a, b))
    are_plain = all(x is None or type(x) in (int, str, bool) for x in (a, b))
    return are_plain and a != b


def _source_of(value: Any) -> str | None:
    """The variable in the guards, if it is an object of the caller's."""
    if isinstance(value, CONTAINERS):
        target = surroundings().targets.get(lists.slot_for(value))
        return target[0] if target else None
    if isinstance(value, Instance):
        return value._source
    if isinstance(value, tuple | Scalar):
        return surroundings().variable_of(value)
    return value.source if isinstance(value, Array | Function | Foreign) else None


def _may_be_another(value: Any) -> bool:
    if isinstance(value, Array):
        storage = value.storage
        is_copy = storage.is_untraced or (storage.is_listed and arena().counters)
        return bool(storage.links or storage.choices or is_copy)
    return any(slot in current().heap.pinned for slot in containers.slots_of(value))


def _has_ticket_of(first: Any, second: Any) -> Any:
    """Whether two arrays or objects are copies of one."""
    b, tickets().are_compared = builder(), True
    ours, theirs = (
        [*place_of(x), *map(b.size, x.extents)] if isinstance(x, Array) else [tickets().of_object(x)]
        for x in (first, second)
    )
    tests = [b.apply("not_equal", ours[0], b.size(0)), *(b.apply("equal", *x) for x in zip(ours, theirs))]
    return python_number(functools.reduce(functools.partial(b.apply, "bitwise_and"), tests))


def _may_be_a_copy(value: Any) -> bool:
    is_traced = not (isinstance(value, Array) and value.storage.is_untraced)
    return is_traced and (_may_be_another(value) or (isinstance(value, Array) and value.storage.is_listed))


def is_one_item(a: Any, b: Any) -> Any:
    """Containers ask this before `==`, as an array or an object with its own `==` may not equal itself."""
    are_arrays = isinstance(a, Array) and isinstance(b, Array) and (a.ndim, a.dtype) == (b.ndim, b.dtype)
    are_objects = isinstance(a, Instance) and type_of(a) is type_of(b) and special(a, "__eq__")
    if a is b or not (are_arrays or are_objects):
        return a is b
    is_copied = not isinstance(a, Stored) and any(map(_may_be_a_copy, (a, b)))
    return _has_ticket_of(a, b) if is_copied else identical(a, b)
