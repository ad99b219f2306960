"""`copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

import copy
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, NoReturn

from plait.capture.core import containers, control, libraries, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Stored
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import ask_to_store
from plait.capture.core.heap import VIEWS
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.objects import (
    Either,
    Function,
    Instance,
    Namespace,
    Partial,
    Transformed,
    cell_of,
    own_attributes,
)
from plait.capture.core.table import implements
from plait.capture.core.texts import Text
from plait.capture.core.trace import assume, builder, current, refuse
from plait.capture.core.tracers import Array, Opaque, Scalar, Symbolic
from plait.capture.numpy import placeholder_arrays
from plait.capture.python import (
    container_objects,
    iteration,
    protocols,
)
from plait.capture.python.identity import is_one_item
from plait.capture.python.iteration import Indexed, indexed
from plait.capture.python.stored import copies as stored_copies
from plait.capture.python.stored.making import born_at, site_here
from plait.ir.graph import Block

_UNCHANGING = (Scalar, Text, Function, lists.Range)


def _refuse(value: Any) -> NoReturn:
    is_iterator = isinstance(value, iteration.OneShot | iteration.Cursor)
    what = "an iterator" if is_iterator else "this kind of function" if isinstance(value, Partial) else None
    refuse(f"copying {what or f'a {protocols.type_of(value).__name__}'} is not supported")


def _copy_of_partial(value: Partial, copy_item: Callable[[Any], Any]) -> Any:
    """A method of a built-in type stays bound to the original, as in Python."""
    if value.func is current().language.call_method and not isinstance(value.args[0], Opaque):
        return value
    is_ours = not isinstance(value.func, Symbolic) and libraries.package_of(value.func) == "plait"
    if is_ours or isinstance(value, Transformed) or protocols.is_exception(value):
        _refuse(value)
    return Partial(copy_item(value.func), copy_item(value.args), copy_item(value.keywords))


def _require_copyable(value: Any) -> None:
    cls = value._class if isinstance(value, Instance) else type(value)
    if container_objects.is_one(value) or (
        isinstance(value, Instance | tuple) and stored_copies.has_hook(cls)
    ):
        _refuse(value)


def _copy_with(value: Any, copy_item: Callable[[Any], Any]) -> Any:
    value = container_objects.contents(value) if isinstance(value, Namespace) else value
    if isinstance(value, Array):
        return value.copy("K")
    if isinstance(value, placeholder_arrays.Placeholder):
        return placeholder_arrays.placeholder(value.sample)
    if isinstance(value, Stored):
        return stored_copies.shallow(value)
    if isinstance(value, Partial):
        return _copy_of_partial(value, copy_item)
    if isinstance(value, LongTuple):
        return LongTuple(copy_item(value.items))
    if lists.growing(value):
        items = indexed(value)
        return iteration.collect(Indexed(items.length, lambda k: copy_item(items.item(k))))
    _require_copyable(value)
    if isinstance(value, dict):
        return type(value)((copy_item(key), copy_item(item)) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return type(value)(map(copy_item, value))
    if split := containers.decompose(protocols.usable(value)):
        return containers.compose(split[0], list(map(copy_item, split[1])))
    if isinstance(value, (Symbolic, types.ModuleType, *VIEWS)) and not isinstance(value, _UNCHANGING):
        _refuse(value)
    return value


implements(copy.copy)(lambda value: _copy_with(value, lambda item: item))


def _may_hold_one_twice(value: Any) -> bool:
    """Under two names that capture cannot tell to be one."""

    def is_copy(x: Any) -> bool:
        return not current().heap.pinned.isdisjoint(containers.slots_of(x))

    parts = [x for x in containers.walk(value, is_copy) if containers.slots_of(x) or isinstance(x, Array)]
    chosen = [y for x in containers.walk(value, is_copy) if isinstance(x, Either) for y in containers.walk(x)]
    distinct = list({id(x): x for x in parts}.values())
    kinds = [protocols.type_of(x) for x in distinct if is_copy(x)]
    arrays = [x for x in distinct if isinstance(x, Array)]
    return (
        any(sum(x is y for y in parts) > 1 for x in chosen)
        or len(set(kinds)) < len(kinds)
        or any(a.storage in b.storage.lineage()[1:] for a in arrays for b in arrays)
    )


def _require_distinct_copies(value: Any) -> None:
    """What a flat list of run-time length holds are copies, and two of them may have one original."""
    parts = list(containers.walk(value))
    for items in (x for x in parts if lists.growing(x)):
        with builder().inside(Block()):
            held = list(containers.walk(items[0].item(0)))
        if any(isinstance(x, Array) or containers.slots_of(x) for x in held):
            ask_to_store(*([x for x in held if isinstance(x, Instance)] or [items]))
            refuse(
                "which of the items that are copied are one depends on run-time values", kind=NeedsUnrolling
            )
    arrays = {id(x): x for x in parts if isinstance(x, Array) and x.storage.is_listed}.values()
    for first, second in itertools.combinations(arrays, 2):
        is_other = control.negate(is_one_item(first, second))
        assume(ops.value_of(is_other), "`deepcopy` meets one array twice", "give each place its own array")


@implements(copy.deepcopy)
def _deepcopy(value: Any) -> Any:
    if not isinstance(value, Either) and _may_hold_one_twice(value):
        current().language.blame_copies()
        refuse("which of the objects that are copied are one depends on run-time values", kind=NeedsUnrolling)
    _require_distinct_copies(value)
    copies: dict[int, tuple[Any, Any]] = {}  # with the originals, to keep their ids in use
    stored = stored_copies.DeepCopies(value)

    def held(item: Any) -> Any:
        """Its identity is a run-time value."""
        if isinstance(item, Either):
            return control.on_each_option(held, item)
        if isinstance(item, Array):
            stored.note(item)
        return stored.of(item, held) if isinstance(item, Stored) else _copy_with(item, held)

    def copied(item: Any, depth: int = 0) -> Any:
        if isinstance(item, Stored):
            return held(item)
        if isinstance(item, Either):
            is_held = any(isinstance(x, Stored) for x in containers.walk(item))
            return held(item) if is_held and depth else control.on_each_option(_deepcopy, item)
        if id(item) not in copies and isinstance(item, Instance):  # filled later, as it may lead to itself
            _require_copyable(item)
            copies[id(item)] = item, Instance(item._class)
            unfilled.append((item, depth))
        elif id(item) not in copies:
            if id(item) in begun:
                refuse("copying a container that holds itself is not supported")
            begun[id(item)] = item
            made = _copy_with(item, functools.partial(copied, depth=depth + 1))
            copies[id(item)] = item, born_at(made, (site_here(), depth)) if depth else made
        return copies[id(item)][1]

    unfilled: list[tuple[Instance, int]] = []
    begun: dict[int, Any] = {}
    whole = copied(value)
    for original, depth in unfilled:
        for name, attribute in own_attributes(original).items():
            cell_of(copies[id(original)][1], name).value = copied(attribute, depth + 1)
    return whole
