"""Reading and setting the items of containers, at positions and keys that may be run-time values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers, control, libraries, lists, table
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container
from plait.capture.core.defaulting import Defaulting
from plait.capture.core.errors import UNKNOWN_KEY, NeedsUnrolling
from plait.capture.core.forms import ask_to_store
from plait.capture.core.guises import is_time
from plait.capture.core.heap import CONTAINERS, UNBOUND
from plait.capture.core.holders import Holder, Labels
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.objects import (
    Either,
    Instance,
    Namespace,
    Registry,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.texts import Text
from plait.capture.core.trace import as_program, builder, current, fail, refuse
from plait.capture.core.tracers import Array, Opaque, Tracer, integer, python_number
from plait.capture.library import float_errors
from plait.capture.numpy import indexing
from plait.capture.python import array_objects, held_by_name, iteration, labels, sparse_entry, strings
from plait.capture.python.iteration import is_loop_index
from plait.capture.python.operations import binary
from plait.capture.python.protocols import (
    changing,
    has_symbolic,
    is_run_time_key,
    length,
    lifted,
    note_key,
    special,
    truth,
    type_of,
    usable,
)
from plait.capture.python.stored import prelude
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.making import plain
from plait.ir import sizes

_MOST_SWITCHED = 16
_BEYOND_ANY_AXIS = 2**60


def list_position(key: Any, count: sizes.Size) -> sizes.Size:
    return indexing.checked_position(
        ops.to_size(key), count, failure=lambda *_: IndexError("list index out of range")
    )


def _have_one_type(numbers: Any) -> bool:
    return not any(getattr(x, "origins", None) for x in numbers) and len(set(map(type_of, numbers))) == 1


def look_up(table: dict[Any, Any], key: Tracer | Text, missing: Callable[[], Any]) -> Any:
    """The item of a dict, for a key that is known only at run time."""
    if is_time(key):
        refuse("a time that is known only at run time is used as a key")
    is_text = isinstance(key, Text)
    keys = [known for known in table if (isinstance(known, str) if is_text else ops.is_scalar(known))]
    if is_loop_index(key) or len(keys) > _MOST_SWITCHED or (isinstance(key, Tracer) and key.ndim):
        note_key(table, key)
        return table[key]

    def search(position: int) -> Any:
        if position == len(keys):
            return missing()
        is_this = truth(binary("eq", key, keys[position]))
        return control.branch(is_this, lambda: table[keys[position]], lambda: search(position + 1))

    return search(0)


def _pick(items: Any, key: Tracer) -> Any:
    """An item of a list or a tuple, at a position that is known only at run time."""
    position = list_position(key, len(items))
    if all(map(ops.is_scalar, items)) and _have_one_type(items):
        element = ops.as_array(list(items))[integer(position)]
        return python_number(ops.value_of(element)) if ops.is_weak(items[0]) else element
    if is_loop_index(key) or len(items) > _MOST_SWITCHED:
        is_callers = isinstance(items, list) and lists.slot_for(items).born == 0
        ask_to_store(
            *(x for x in (items, *items * (not is_callers)) if isinstance(x, (Instance, *CONTAINERS)))
        )
    if is_loop_index(key):
        ops.static_size(position, "a position in a Python list")
    if len(items) > _MOST_SWITCHED:
        return lists.make_growing(list(items)).item(position)
    return control.switch(
        builder().size(position), [functools.partial(items.__getitem__, k) for k in range(len(items))]
    )


def _is_numbers(items: Any, key: slice) -> bool:
    """Whether it is a list that loses nothing, for this slice, by having a run-time length."""
    is_by_data = any(isinstance(x, Tracer) and not is_loop_index(x) for x in (key.start, key.stop, key.step))
    is_list = type(items) is list and current().grows_lists and len(items) > _MOST_SWITCHED * (not is_by_data)
    return is_list and all(map(ops.is_scalar, items)) and _have_one_type(items)


def _list_slice(items: Any, key: slice) -> Any:
    rows = lists.growing(items) or (lists.make_growing(list(items)) if _is_numbers(items, key) else None)
    if rows is None:
        bounds = (key.start, key.stop, key.step)
        return items[slice(*(None if x is None else ops.static_int(x) for x in bounds))]
    start, step, count = indexing.slice_bounds(key, rows.length)
    return iteration.collect(iteration.Indexed(count, lambda k: rows.item(start + step * ops.to_size(k))))


def _range_item(numbers: Any, key: Any) -> Any:
    count = ops.to_size(length(numbers))
    if not isinstance(key, slice):
        return numbers.start + numbers.step * integer(list_position(key, count))
    start, step, count = map(integer, indexing.slice_bounds(key, count))
    start, step = numbers.start + numbers.step * start, numbers.step * step
    return lists.Range(start, start + step * count, step)


def _with_settled_bounds(key: Any) -> Any:
    """For an array, a slice's bound that is None on some paths can be a number on all of them."""
    if type(key) is tuple:
        return tuple(map(_with_settled_bounds, key))
    if type(key) is not slice or not (key.step is None or (type(key.step) is int and key.step > 0)):
        return key

    def settled(bound: Any, open_end: int) -> Any:
        is_unsettled = isinstance(bound, Either)
        return (
            control.on_each_option(lambda x: open_end if x is None else x, bound) if is_unsettled else bound
        )

    return slice(settled(key.start, 0), settled(key.stop, _BEYOND_ANY_AXIS), key.step)


def _may_be_no_position(key: Any) -> bool:
    return is_mixed(key) and any(np.dtype(x).kind not in "iu" for x in key.origins.types)


def _parts_to_spread(container: Any, key: Any) -> list[Any] | None:
    """The parts of a key, if what one of them is depends on the path taken."""
    parts = key if type(key) is tuple else (key,)
    for unfit in (x for x in parts if isinstance(x, LongTuple) and not isinstance(container, Container)):
        note_key(container, key)
        unfit._refuse()
    spread = [as_each_type(x) if _may_be_no_position(x) else x for x in parts]
    return spread if any(isinstance(part, Either) for part in spread) else None


def _rejoined(key: Any, parts: tuple[Any, ...]) -> Any:
    return parts if type(key) is tuple else parts[0]


@lifted
def get_item(container: Any, key: Any) -> Any:
    if spread := _parts_to_spread(container, key):
        return control.on_each_option(lambda *parts: get_item(container, _rejoined(key, parts)), *spread)
    if isinstance(container, Tracer):
        return container[usable(_with_settled_bounds(array_objects.plain(plain(key))))]
    if isinstance(container, LongTuple):
        found = get_item(container.items, key)
        return current().language.call(tuple, (found,), {}) if isinstance(key, slice) else found
    if isinstance(container, Registry):
        return fail(KeyError(key)) if (found := surroundings().look_up(container, key)) is UNBOUND else found
    if isinstance(container, Labels):
        return labels.evaluate(operator.getitem, container, key)
    if isinstance(container, Holder):
        return held_by_name.item(container, key)
    if isinstance(container, np.generic) and has_symbolic(key):
        return ops.as_array(container)[usable(key)]
    if method := special(container, "__getitem__"):
        return method(key)
    if isinstance(container, Text) or (type(container) is str and has_symbolic(key)):
        return strings.item(container, key)
    if isinstance(container, Defaulting) and is_run_time_key(key):
        ask_to_store(container)
        refuse(
            f"a key of this `{container.python_type.__name__}` is known only at run time",
            "make it in the function",
            NeedsUnrolling,
        )
    if isinstance(container, dict) and isinstance(key, Text):
        return look_up(container, key, lambda: follow(prelude.missing, key))
    if isinstance(container, dict) and isinstance(key, Tracer):
        return look_up(container, key, lambda: fail(KeyError(UNKNOWN_KEY)))
    note_key(container, key)
    if isinstance(container, range | lists.Range) and has_symbolic((container, key)):
        return _range_item(container, key)
    if (found := sparse_entry.attempt("operate", "getitem", container, key)) is not NotImplemented:
        return found
    if isinstance(usable(container), Opaque):
        if type(key) is str and key in container.known:
            return container.known[key]
        return current().language.call_library(operator.getitem, [container, key], {})
    if (implementation := table.lookup((type(container), "__getitem__"))) is not None:
        return implementation(container, key)
    if isinstance(container, list | tuple) and (has_symbolic(key) or lists.growing(container)):
        if isinstance(key, slice):
            return _list_slice(container, key)
        rows = lists.growing(container)
        return _pick(container, key) if rows is None else rows.item(list_position(key, rows.length))
    if libraries.owns(container):
        return current().language.call_library(container.__getitem__, [key], {})
    with as_program():
        found = container[key]
    return ops.operand(found) if type(found) is np.ndarray else found


def _set_at_run_time(items: list[Any], key: Any, value: Any) -> None:
    if isinstance(key, slice):
        follow(prelude.assign_slice, items, key, value)
        return
    if lists.growing(items) or (current().grows_lists and not containers.arrays_in((value, items))):
        changing(items)
        rows = lists.make_growing(items, value)
        rows.put(list_position(key, rows.length), value)
        return
    if is_loop_index(key) or len(items) > _MOST_SWITCHED:
        ask_to_store(items)
        ops.static_int(key, "a position in a Python list of arrays")
    position = builder().size(list_position(key, len(items)))
    control.switch(position, [functools.partial(set_item, items, k, value) for k in range(len(items))])


def set_item(container: Any, key: Any, value: Any) -> None:
    note_key(container, key)
    if isinstance(container, Array | Opaque):
        key, value = array_objects.plain((plain(key), plain(value)))
        key = _with_settled_bounds(key) if isinstance(container, Array) else key
    if isinstance(container, Container | Namespace):
        current().language.call_method(container, "__setitem__", key, value)
    elif isinstance(container, Either) or isinstance(key, Either):
        control.on_each_option(lambda target, place: set_item(target, place, value), container, key)
    elif spread := _parts_to_spread(container, key):
        control.on_each_option(lambda *parts: set_item(container, _rejoined(key, parts), value), *spread)
    elif isinstance(container, Array) and is_mixed(value) and value.origins.exact:
        set_item(container, key, as_each_type(value))
    elif value is None and isinstance(container, Array):  # as from a function that may fall off its end
        with as_program():
            number = np.array(None, container.dtype)[()]
        container[key] = number
    elif isinstance(value, Either) and isinstance(container, Array):
        control.on_each_option(set_item, container, key, value)
    elif isinstance(usable(container), Tracer | Instance):
        container[key] = value
        is_number = isinstance(value, Tracer) or ops.is_scalar(value)
        if isinstance(container, Array) and is_number and float_errors.modes():  # for the errors of its cast
            current().language.call(np.array, (value, container.dtype), {})
    elif sparse_entry.attempt("change", "setitem", container, value, key) is None:
        return
    elif isinstance(container, Opaque) and not container.known:
        current().language.call_library(operator.setitem, [container, key, value], {})
    elif isinstance(container, list) and (
        isinstance(key, Tracer)
        or lists.growing(container)
        or (
            isinstance(key, slice)
            and (lists.growing(value) or (has_symbolic(key) and _is_numbers(container, key)))
        )
    ):
        _set_at_run_time(container, key, value)
    elif (implementation := table.lookup((type(container), "__setitem__"))) is not None:
        implementation(container, key, value)
    else:
        changing(container)
        value = list(iteration.items_of(value)) if isinstance(key, slice) else value
        with as_program():
            container[key] = value
