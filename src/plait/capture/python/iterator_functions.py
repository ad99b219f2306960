"""The functions that make iterators, such as `range`, `zip`, `map` and those of `itertools`, and `next`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Stored
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.objects import (
    Function,
    Instance,
    Partial,
)
from plait.capture.core.regions import is_same
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, builder, current, fail, refuse, require
from plait.capture.core.tracers import Int, integer
from plait.capture.numpy import indexing
from plait.capture.python import (
    container_objects,
    iteration,
    methods,
    operations,
    protocols,
    stopping,
    subscripts,
)
from plait.capture.python.combinatorics import product
from plait.capture.python.iteration import Indexed, Producer, for_each, indexed
from plait.capture.python.library_functions import runs_code
from plait.capture.python.mixed_numbers import as_index
from plait.capture.python.protocols import truth
from plait.capture.python.running_ahead import ahead
from plait.ir import sizes

_ENDLESS = 2**62


@implements(range)
def _range(*bounds: Any) -> Any:
    known = [integer(ops.to_size(as_index(bound))) for bound in bounds]
    if not protocols.has_symbolic(known) or len(known) > 3:
        with as_program():
            return range(*known)
    start, stop, step = (0, known[0], 1) if len(known) == 1 else (*known, 1)[:3]
    require(
        builder().compare("not_equal", ops.to_size(step), 0),
        lambda: ValueError("range() arg 3 must not be zero"),
    )
    return lists.Range(start, stop, step)


@implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Indexed | Producer:
    items = iteration.lazily(iterable)
    if isinstance(items, Producer):
        return _zip_generator([_count(start), items], 1)
    return iteration.combined([items], items.length, lambda k, item: (k + start, item))


@implements(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Indexed:
    if not all(isinstance(x, int | Int) for x in (start, step)):
        refuse("`itertools.count` is supported only for ints", "count in ints, and multiply by the step")
    return Indexed(_ENDLESS, lambda k: start + step * k)


@implements(itertools.repeat)
def _repeat(object: Any, times: Any = _ENDLESS) -> Indexed:
    return Indexed(ops.to_size(as_index(times)), lambda _: object)


@implements(itertools.cycle)
def _cycle(items: Any) -> Indexed:
    if type(items) not in (list, tuple, str, range) or not items or lists.growing(items):
        raise NotNative
    kept = tuple(items)

    def item(position: Any) -> Any:
        if lists.growing(items) or not is_same(tuple(items), kept):
            refuse("a list is changed while `cycle` runs through it", "give it a copy")
        if lists.are_alike(kept) or type(position) is int:
            return subscripts.get_item(kept, position % len(kept))
        place = builder().size(ops.to_size(position % len(kept)))
        return control.switch(place, [functools.partial(kept.__getitem__, k) for k in range(len(kept))])

    return Indexed(_ENDLESS, item)


@implements(itertools.islice)
def _islice(iterable: Any, *bounds: Any) -> Indexed | Producer:
    part, items = slice(*bounds), iteration.lazily(iterable)
    items = items if len(bounds) == 1 else iteration.pushing(items)
    if isinstance(items, Indexed):
        start, step, count = indexing.slice_bounds(part, sizes.maximum(items.length, 0))
        return Indexed(count, lambda k: items.item(integer(start + step * ops.to_size(k))), items.unrolled)
    wanted = _range(part.start or 0, _ENDLESS if part.stop is None else part.stop, part.step or 1)

    def drive(consume: iteration.Consumer) -> None:
        def offer(numbered: Any) -> Any:
            position, item = numbered
            go = control.branch(operations.contains(wanted, position), lambda: consume(item), lambda: True)
            return go & (position + 1 < wanted.stop)

        control.branch(wanted.stop > 0, lambda: for_each(_enumerate(items), offer), lambda: None)

    return Producer(drive)


def _zip_generator(columns: list[Any], place: int) -> Producer:
    """The generator runs in step with the loop, since it may never end, or may yield one array repeatedly."""
    others = _zip(*(Indexed(x.length, x.item) for x in columns if isinstance(x, Indexed)))
    # Python does not ask the generator for an item once an iterable before it has run out.
    before = functools.reduce(sizes.minimum, [x.length for x in columns[:place]] or [_ENDLESS])

    def drive(consume: iteration.Consumer) -> None:
        cursor = iteration.Cursor(others)

        def join(item: Any) -> Any:
            row = cursor.advance()
            return consume((*row[:place], item, *row[place:])) & has_next()

        def has_next() -> Any:
            return before == _ENDLESS or cursor.position.value < integer(before)

        def offer(item: Any) -> Any:
            return control.branch(integer(cursor.remaining()) > 0, lambda: join(item), lambda: False)

        control.branch(has_next(), lambda: for_each(columns[place], offer), lambda: None)

    return Producer(drive)


def _listed(columns: list[Any], strict: bool) -> list[Any]:
    """With lists in place of the generators, which are taken no further than the other columns reach."""
    listed = [Indexed(x.length, x.item, x.unrolled) if isinstance(x, Indexed) else x for x in columns]
    for position, column in enumerate(listed):
        if isinstance(column, Producer):
            lengths = [
                sizes.maximum(x.length, 0) + (strict or k > position)  # a later column ends it one item late
                for k, x in enumerate(listed)
                if isinstance(x, Indexed) and x.length != _ENDLESS
            ]
            if lengths:
                column = _islice(column, integer(functools.reduce(sizes.minimum, lengths)))
            listed[position] = indexed(column)
    return listed


@implements(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    columns = [iteration.lazily(iterable) for iterable in iterables]
    if len({getattr(column, "length", None) for column in columns}) > 1:  # Python takes one item too many
        columns = [*map(iteration.pushing, columns[:-1]), columns[-1]]
    generators = [k for k, column in enumerate(columns) if isinstance(column, Producer)]
    is_unrolled = any(isinstance(column, Indexed) and column.unrolled for column in columns)
    if len(generators) == 1 and len(columns) > 1 and not (strict or is_unrolled):
        return _zip_generator(columns, generators[0])
    if generators:
        return ahead(lambda: _zip(*_listed(columns, strict), strict=strict))
    length = functools.reduce(sizes.minimum, (column.length for column in columns)) if columns else 0
    rows = iteration.combined(columns, length, lambda _, *row: row)
    lengths = list(dict.fromkeys(sizes.maximum(x.length, 0) for x in columns))
    return _then_checked(rows, lengths) if strict and len(lengths) > 1 else rows


def _then_checked(rows: Indexed, lengths: list[sizes.Size]) -> Producer:
    """`zip(strict=True)` finds that the lengths differ only when the shortest runs out."""

    def drive(consume: iteration.Consumer) -> None:
        goes_on = Cell("whether to go on", True)

        def step(row: Any) -> Any:
            current().heap.set(goes_on, consume(row))
            return goes_on.value

        for_each(rows, step, [goes_on])
        for length in lengths[1:]:
            is_fine = control.any_of(control.negate(goes_on.value), integer(length) == integer(lengths[0]))
            require(ops.value_of(is_fine), lambda: ValueError("zip() arguments have different lengths"))

    return Producer(drive)


@implements(iter)
def _iter(iterable: Any) -> Any:
    if isinstance(iterable, iteration.Cursor):
        return iterable
    if isinstance(iterable, Instance) and hasattr(iterable._class, "__next__"):
        return (protocols.special(iterable, "__iter__") or refuse("this iterator has no `__iter__`"))()
    items = iteration.lazily(iterable)
    return (
        items
        if isinstance(items, Producer)
        else iteration.Cursor(Indexed(items.length, items.item, items.unrolled))
    )


@implements(next)
def _next(iterator: Any, default: Any = UNBOUND) -> Any:
    def exhausted() -> Any:
        if default is not UNBOUND:
            return default
        stopping.before_raising(StopIteration)
        return fail(StopIteration())

    if isinstance(iterator, iteration.Cursor | Indexed):
        return control.branch(integer(iterator.remaining()) > 0, iterator.advance, exhausted)
    if (
        isinstance(iterator, Instance)
        and default is UNBOUND
        and (own := protocols.special(iterator, "__next__"))
    ):
        return own()
    if not isinstance(iterator, iteration.OneShot):
        refuse("`next` is supported only on generators and on what `iter` gives")
    first = Cell("the next item")

    def keep(item: Any) -> bool:
        current().heap.set(first, item)
        return False

    for_each(iterator, keep)
    return control.on_each_option(lambda item: exhausted() if item is UNBOUND else item, first.value)


@implements(reversed)
def _reversed(sequence: Any) -> Indexed:
    if isinstance(sequence, Instance) and not container_objects.is_one(sequence):
        if own := protocols.special(sequence, "__reversed__"):
            return own()
        count = ops.to_size(protocols.length(sequence))
        return Indexed(
            count, lambda k: subscripts.get_item(sequence, integer(count - 1) - k), is_computed=True
        )
    items = indexed(sequence)
    return Indexed(
        items.length, lambda k: items.item(integer(items.length - 1 - ops.to_size(k))), items.unrolled
    )


def _may_have_effects(function: Any) -> bool:
    if isinstance(function, Partial):
        return function.func is not _scored and _may_have_effects(function.func)
    return isinstance(function, Function | Instance) or function is print or methods.is_bound(function)


@implements(map)
def _map(function: Any, *iterables: Any) -> Indexed | Producer:
    if len(iterables) == 1:
        return _each_call(function, iterables[0], lambda item: (item,))
    return _each_call(function, _zip(*iterables), tuple)


def _scored(key: Any, item: Any) -> Any:
    return current().language.call(key, (item,), {}), item


def with_keys(key: Any, items: Any) -> Indexed | Producer:
    """Pairs of each item's key and the item."""
    return _map(Partial(_scored, (key,)), items)


@implements(itertools.starmap)
def _starmap(function: Any, rows: Any) -> Indexed | Producer:
    return _each_call(function, rows, lambda row: current().language.call(tuple, (row,), {}))


@implements(itertools.chain)
def _chain(*iterables: Any) -> Producer:
    if not any(runs_code(x) or lists.growing(x) or isinstance(x, Stored) for x in iterables):
        raise NotNative

    def drive(consume: iteration.Consumer) -> None:
        goes_on = Cell("the state of a chain", True)

        def step(item: Any) -> Any:
            current().heap.set(goes_on, consume(item))
            return goes_on.value

        for items in iterables:
            control.branch(goes_on.value, functools.partial(for_each, items, step, [goes_on]), lambda: None)

    return Producer(drive)


def _each_call(function: Any, iterable: Any, arguments: Callable[[Any], Any]) -> Indexed | Producer:
    def on_row(row: Any) -> Any:
        return stopping.making_items(True, current().language.call, function, arguments(row), {})

    rows = iteration.lazily(iterable)
    if isinstance(rows, Producer):
        return Producer(lambda consume: for_each(rows, lambda row: consume(on_row(row))))
    return Indexed(rows.length, lambda k: on_row(rows.item(k)), rows.unrolled, _may_have_effects(function))


@implements(filter)
def _filter(function: Any, iterable: Any) -> Producer:
    def keeps(item: Any) -> Any:
        return truth(item if function is None else current().language.call(function, (item,), {}))

    items = iteration.begun(iterable)
    return Producer(
        lambda consume: for_each(items, lambda x: control.branch(keeps(x), lambda: consume(x), lambda: True))
    )


@implements(np.ndindex)
def _ndindex(*shape: Any) -> Producer:
    return product(*map(_range, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape))


@implements(np.ndenumerate)
def _ndenumerate(arr: Any) -> Producer:
    array = ops.as_array(arr)
    return Producer(
        lambda consume: for_each(_ndindex(array.shape), lambda index: consume((index, array[index])))
    )
