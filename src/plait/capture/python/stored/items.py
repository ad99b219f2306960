"""What stored containers hold. An array is stored by value; a container or an object is stored itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from plait.capture.core import columns, containers, control
from plait.capture.core import operands as ops
from plait.capture.core.arena import CALLERS, WRITTEN, Container, Family, Stored, arena
from plait.capture.core.array_forms import has_gaps, place_of, refuse_untraced
from plait.capture.core.columns import PLACES, Column, Ints
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import hold_by_value, site_of
from plait.capture.core.heap import CONTAINERS
from plait.capture.core.kept_values import class_to_keep
from plait.capture.core.objects import Either, Instance
from plait.capture.core.storage import Storage
from plait.capture.core.tickets import WORDS_BEFORE_STRIDES, tickets
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Opaque, new_array
from plait.ir import maps, sizes
from plait.ir.dtypes import INT64
from plait.ir.graph import Value
from plait.ir.sizes import Size

_SHARED = "has copies of arrays that live on"
_GAPS = "has dense copies of arrays with gaps"
_UNTRACED = "has copies whose originals no ticket names"


class _Taken(dict[int, tuple[Array, "StoredArray"]]):
    """By id, the arrays that are whole items of containers."""


class StoredArray(Stored):
    """It is read as a copy, unless its family is written in place. Then nothing may use its original."""

    @staticmethod
    def of(array: Array, column: Column) -> StoredArray:
        order = ops.memory_order([array], array.ndim) or []
        if array.guise is not None or order != sorted(order):
            refuse(
                "a container that is built at run time holds only plain arrays of numbers in C order",
                kind=NeedsUnrolling,
            )
        site = (column.family.site, column.name, array.dtype, array.ndim)
        family = arena().family(site, StoredArray, (array.dtype, array.ndim))  # type: ignore[arg-type]
        if (taken := current().part(_Taken).get(id(array))) and taken[1]._family is family:
            return taken[1]
        family.cover_shape(tuple(n if isinstance(n, int) else None for n in array.extents))
        b, stored, count = builder(), columns.new(family), sizes.product(array.extents)
        Ints(family, "start").add(stored._number, start := columns.allocate(family, PLACES, count))
        for axis, extent in enumerate(array.extents):
            Ints(family, f"extent {axis}").add(stored._number, extent)
        b.reserve(elements := columns.buffer_of(family, "elements", array.dtype, True), start + count)
        b.write(elements, array.value, map=maps.packed(start, array.extents))
        for word, value in enumerate(place_of(array)):
            b.reserve(words := columns.buffer_of(family, f"place {word}", INT64, True), stored._number + 1)
            b.write(words, value, map=maps.packed(stored._number, ()))
        if has_gaps(array):
            family.learn(_GAPS)
        own = array.storage
        is_tied = own.source or own.is_listed or own.used_part or own.links or own.choices
        if is_tied or b.loops_since(own.block):
            family.learn(_SHARED)
        own.on_read = lambda: family.root.learn(_SHARED)
        hold_by_value(array)
        if any(x.is_untraced or x.stands_for for x in own.lineage()):
            family.learn(_UNTRACED)
        return stored

    def _array(self) -> Array:
        family, own = self._family, self._number
        arena().used.add((family, "shape"))
        shape = tuple(
            sizes.maximum(Ints(family, f"extent {axis}")[own], 0) if n is None else n
            for axis, n in enumerate(family.shape or ())
        )
        elements = columns.buffer_of(family, "elements", family.cls[0])  # type: ignore[index]
        place = maps.packed(Ints(family, "start")[own], shape)
        if family.knows(WRITTEN) and not family.knows(_SHARED):
            pool = arena().notes.setdefault((family, "pool"), Storage(elements, builder().program))
            pool.used_part, array = lambda: columns.used_part(family, elements, PLACES), Array(pool, place)
            pool.hides_gaps, pool.has_namesake = family.knows(_GAPS), True
            pool.watchers = [lambda: current().heap.note_use(family, is_write=True)]
            current().part(_Taken)[id(array)] = array, self
            return array
        array = new_array(builder().read(elements, map=place))
        array.storage.is_listed = True
        arena().giving_copies.add(family)
        current().part(_Taken)[id(array)] = array, self
        array.storage.is_untraced = family.knows(_UNTRACED)
        array.storage.place = [builder().read(x, map=maps.packed(own, ())) for x in self._places()]
        return array

    def _places(self) -> list[Value]:
        words = range(WORDS_BEFORE_STRIDES + self._family.cls[1])  # type: ignore[index]
        return [columns.buffer_of(self._family, f"place {word}", INT64) for word in words]

    def _rebuilt(self, cell: Any, rebuilder: Any) -> tuple[str, str]:
        family, (dtype, rank) = self._family, self._family.cls  # type: ignore[misc]
        if family.knows(_UNTRACED):
            refuse_untraced()
        shape = "".join(cell.int(f"extent {axis}") + ", " for axis in range(rank))  # type: ignore[has-type]
        pool, is_pooled = (
            arena().notes.get((family, "pool")),
            family.knows(WRITTEN) and not family.knows(_SHARED),
        )
        is_viewed = pool in tickets().blocks
        elements = rebuilder.pool(pool) if is_viewed else cell.numbers("elements", dtype)  # type: ignore[has-type]
        text = f"{rebuilder.constant(_leading)}({elements}[{cell.int('start')}:], ({shape}))"
        if is_pooled:
            return text if is_viewed else f"{text}.copy()", "None"
        return rebuilder.shared(f"{text}.copy()", [cell.element(x) for x in self._places()]), "None"


def _leading(elements: Any, shape: tuple[int, ...]) -> Any:
    return elements[: math.prod(shape)].reshape(shape)


def _each_part(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Either):
        return control.on_each_option(change, value)
    if isinstance(value, tuple) and (split := containers.decompose(value)):
        return containers.compose(split[0], list(map(change, split[1])))
    return value


def _needs(kinds: Any, value: Any) -> bool:
    parts = value.options if isinstance(value, Either) else value if isinstance(value, tuple) else ()
    return isinstance(value, kinds) or any(_needs(kinds, x) for x in parts)


def frozen(value: Any, column: Column) -> Any:
    """The value as a column can hold it."""
    if isinstance(value, Stored) or not _needs((Array, Instance, Opaque, *CONTAINERS), value):
        return value
    if isinstance(value, Opaque) and class_to_keep(value):
        return value
    if isinstance(value, Array):
        return StoredArray.of(value, column)
    if isinstance(value, Either | tuple):
        return _each_part(lambda part: frozen(part, column), value)
    if (site := site_of(value)) is None:
        cause = f"a container that is built at run time cannot hold this {type(value).__name__.lower()}"
        refuse(cause, "put a copy of it there", NeedsUnrolling)
    arena().learn(site)
    return current().language.stored_copy(value, site)  # only so that this capture may learn more


def thawed(value: Any) -> Any:
    if isinstance(value, StoredArray):
        return value._array()
    return _each_part(thawed, value) if _needs(StoredArray, value) else value


class Holding(Container):
    """Its items are in a run of places, which is given up for one twice as long when it is full."""

    def _field(self, name: str) -> Size:
        return Ints(self._family, name)[self._number]

    def _set(self, **fields: Size) -> None:
        for name, number in fields.items():
            Ints(self._family, name)[self._number] = number

    def _size(self) -> Size:
        return sizes.maximum(self._field("length"), 0)

    def _column(self, name: str) -> Column:
        return Column(self._family, name)

    def _admitted(self, name: str, value: Any) -> Any:
        """Before anything is moved, so that its column is moved too."""
        self._column(name).admit(value := frozen(value, self._column(name)))
        return value

    def _require_own(self) -> None:
        if not arena().is_importing and self._family.knows(CALLERS):
            refuse(f"changing a large or nested {self._family.cls.__name__} of the caller's is not supported")


def empty(family: Family, **fields: Size) -> Any:
    made = columns.new(family)
    fields |= {"original": -1, "import": 0} if family.knows(CALLERS) else {}
    for name, number in {"start": 0, "length": 0, "capacity": 0, **fields}.items():
        Ints(family, name).add(made._number, number)
    return made
