"""Copies of stored containers and objects."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from plait.capture.core import columns, containers, control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import CALLERS, Container, Family, Stored, arena
from plait.capture.core.array_forms import place_of
from plait.capture.core.columns import Column, Ints
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.tickets import tickets
from plait.capture.core.trace import assume, builder, current, only_if, refuse
from plait.capture.core.tracers import Array, python_number
from plait.capture.python import iteration
from plait.capture.python.stored.instances import StoredObject
from plait.capture.python.stored.items import StoredArray
from plait.capture.python.stored.making import new, site_here
from plait.capture.python.stored.sequences import StoredDeque, StoredList
from plait.capture.python.stored.tables import StoredTable

_HOOKS = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


def has_hook(cls: type) -> bool:
    """Whether the class has a say in how it is copied. `dataclass` gives a frozen one with slots its own."""
    maker = next(x for x in cls.__mro__ if "__new__" in vars(x))
    if isinstance(maker.__new__, types.FunctionType) and "_fields" not in vars(maker):
        return True
    found = (hook for x in _HOOKS if (hook := getattr(cls, x, None)) is not getattr(object, x, None))
    return any(getattr(hook, "__module__", None) not in (None, "dataclasses") for hook in found)


def _attributes(thing: StoredObject) -> list[str]:
    if has_hook(thing._class):
        refuse(f"copying a {thing._class.__name__} is not supported", kind=NeedsUnrolling)
    arena().used.add((thing._family, "which attributes"))
    return list(thing._family.forms)


def _has(thing: StoredObject, name: str) -> Any:
    return builder().compare("not_equal", Ints(thing._family, f"has {name}")[thing._number], 0)


def shallow(thing: Stored) -> Any:
    if not isinstance(thing, StoredObject):
        return current().language.call_method(thing, "copy")
    made = StoredObject.new(thing._class, thing._family.site)

    def take(name: str) -> None:
        Column(thing._family, name).copy(thing._number, made._number)
        Ints(thing._family, f"has {name}")[made._number] = 1

    for name in _attributes(thing):
        only_if(_has(thing, name), functools.partial(take, name))
    return made


def _kind(family: Family) -> Any:
    """One array may be in the families of several columns."""
    return family.cls if family.kind is StoredArray else family


def _reached(family: Family, times: int, path: tuple[Family, ...]) -> Iterator[tuple[Any, int]]:
    """The kinds of thing that one of the family leads to. Two times stands for many."""
    if family in path:
        refuse(f"a deep copy of a {family.cls.__name__} that leads to others of its kind is not supported")
    if family.knows(CALLERS):
        refuse("which of the caller's objects are one cannot be told from their copies", kind=NeedsUnrolling)
    yield _kind(family), times
    for name in list(family.forms):
        form = Column(family, name).form
        for held in columns.families_in(form) if form else ():
            yield from _reached(held, 2 if issubclass(family.kind, Container) else times, (*path, family))


class DeepCopies:
    """For one call of `deepcopy`. A table of what has been copied is kept only for kinds that may recur."""

    def __init__(self, root: Any) -> None:
        self._times, self._site = collections.Counter[Any](), site_here()
        for value in containers.walk(root):
            if isinstance(value, Stored):
                self._count(value._family, 1)
            elif rows := lists.growing(value):
                for family in columns.families_in(rows.form.item):
                    self._count(family, 2)
        self._numbers = {kind: k for k, kind in enumerate(self._times)}
        self._copied = new(dict, (self._site, "copied")) if max(self._times.values(), default=0) > 1 else None

    def _count(self, family: Family, times: int) -> None:
        for kind, count in _reached(family, times, ()):
            self._times[kind] += count

    def note(self, array: Array) -> None:
        if self._copied is None or self._times[array.dtype, array.ndim] < 2:
            return
        tickets().are_compared = True
        ticket, _, start, *_ = map(python_number, place_of(array))
        is_new = control.any_of(ticket == 0, self._copied.do_find((ticket, start)) < 0)
        assume(ops.value_of(is_new), "`deepcopy` meets one array twice", "give each place its own array")
        self._copied.do_insert_new((ticket, start), 0)

    def of(self, thing: Stored, copied: Callable[[Any], Any]) -> Any:
        """`copied` gives the deep copy of an item."""
        family, table = thing._family, self._copied
        site = (self._site, family.site)
        if table is None or self._times[family] < 2:
            return _filled(thing, site, copied)
        key = -1 - self._numbers[family], python_number(builder().size(thing._number))
        place = table.do_find(key)

        def make() -> Any:
            made = _filled(thing, site, copied)
            table.do_insert_new(key, python_number(builder().size(made._number)))
            return made

        def recall() -> Any:
            home = arena().family(
                family.cls if isinstance(thing, StoredObject) else site, family.kind, family.cls
            )
            return family.kind(home, ops.to_size(table.do_value_at(place)))

        return control.branch(place < 0, make, recall)


def _filled(thing: Any, site: Any, copied: Callable[[Any], Any]) -> Any:
    cls, call_method = thing._family.cls, current().language.call_method
    if isinstance(thing, StoredObject):
        made: Any = StoredObject.new(cls)
        for name in _attributes(thing):
            control.branch(
                python_number(_has(thing, name)),
                lambda: made._write(name, copied(thing._stored(name))),  # noqa: B023
                lambda: None,
            )
    elif isinstance(thing, StoredList):
        made = new(cls, site, thing._field("limit")) if isinstance(thing, StoredDeque) else new(cls, site)
        iteration.for_each(thing._indexed(), lambda item: made.do_append(copied(item)) is None)
    elif isinstance(thing, StoredTable) and cls is not collections.defaultdict:
        made = new(cls, site)
        rows = made.do_fed_by(thing) if cls is set else call_method(thing, "items")
        iteration.for_each(
            rows, lambda row: made.do_insert_new(*map(copied, [row] if cls is set else row)) is not None
        )
    else:
        thing._refuse()
    return made
