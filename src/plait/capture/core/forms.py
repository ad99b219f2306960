"""How Python values pass out of a branch or around a loop as a fixed list of IR values.

A form describes the values that a variable can have at a point where paths meet. Forms only ever widen, so
the forms of a loop's variables reach a fixed point.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import heap
from plait.capture.core.arena import Family, Need, Site, Stored, arena
from plait.capture.core.array_forms import ArrayForm, array_form
from plait.capture.core.containers import arrays_in, compose, decompose, slots_of
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import DEAD, Snapshot
from plait.capture.core.holders import Record
from plait.capture.core.kept_values import KeptForm, class_to_keep
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.merged_orders import merged_orders
from plait.capture.core.number_forms import Number, number_form
from plait.capture.core.objects import (
    Either,
    Instance,
)
from plait.capture.core.regions import Form, New, Region, Same, Sized, Stranded
from plait.capture.core.storage import refuse_listed
from plait.capture.core.texts import Text, TextForm
from plait.capture.core.tickets import tickets
from plait.capture.core.trace import builder, current, refuse, repeat
from plait.capture.core.tracers import (
    PYTHON_DTYPES,
    Array,
    Opaque,
    Scalar,
)
from plait.ir import maps, sizes
from plait.ir.graph import INDEX, OBJECT, Block, Type, Value, size_of
from plait.ir.sizes import Size

_MOST_OPTIONS = 6
_MOST_OBJECTS = 64
_SOME_OBJECT = heap.Cell("an object that has been copied into a list")


def _ticket(value: Any) -> Value:
    return builder().size(0) if value is DEAD else tickets().of_object(value)


@dataclass
class Composite(Form):
    kind: Any
    forms: tuple[Form, ...]
    copies: tuple[heap.Slot, ...] = ()
    """The slots of the older objects that it may be a copy of."""
    region: Region | None = field(default=None, compare=False)
    has_ticket: bool = False
    """If so, that is its last value."""

    def merge(self, other: Form) -> Form | None:
        assert self.region is not None
        if not isinstance(other, Composite) or self.kind != other.kind:
            return _merge_lists(self, other, self.region)
        forms = tuple(unify(a, b, self.region) for a, b in zip(self.forms, other.forms))
        copies = tuple(dict.fromkeys(self.copies + other.copies))
        return Composite(self.kind, forms, copies, self.region, self.has_ticket or other.has_ticket)

    def parts(self, value: Any, region: Region) -> Iterator[tuple[Any, Form, Any]]:
        split = (None, [DEAD] * len(self.forms)) if value is DEAD else decompose(value)
        assert split is not None
        return zip(range(len(self.forms)), self.forms, split[1])

    def pack(self, value: Any, region: Region) -> list[Value]:
        packed = [x for _, form, item in self.parts(value, region) for x in form.pack(item, region)]
        return [*packed, _ticket(value)] if self.has_ticket else packed

    def unpack(self, new: New) -> Any:
        trace, value = current(), compose(self.kind, [form.unpack(new) for form in self.forms])
        trace.heap.adopt(value, trace.builder.block)
        if self.has_ticket:
            tickets().give(value, new(INDEX))
            trace.heap.pinned.update(self.copies, slots_of(value))
        return value


@dataclass
class OpaqueForm(Form):
    sample: Any = field(compare=False)

    def merge(self, other: Form) -> Form | None:
        if isinstance(other, KeptForm):
            return other.merge(self)
        return self if isinstance(other, OpaqueForm) and type(self.sample) is type(other.sample) else None

    def pack(self, value: Any, region: Region) -> list[Value]:
        return [current().outside.object("None") if value is DEAD else value.value]

    def unpack(self, new: New) -> Any:
        return Opaque(new(OBJECT), self.sample)


@dataclass(eq=False)
class Reference(Form):
    """The number of a stored thing."""

    family: Family

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self.family.root is other.family.root

    def merge(self, other: Form) -> Form | None:
        if not isinstance(other, Reference) or self.family.cls != other.family.cls:
            return None
        kept, gone = self.family.root, other.family.root
        if kept is not gone:
            gone.merged_into, arena().is_stale = kept, True
            kept.holders |= gone.holders
            kept.facts |= gone.facts
            kept.cover_shape(gone.shape)
            for name, form in gone.forms.items():
                kept.root.forms[name] = unify(kept.root.forms.get(name, form), form, Region())
        return self

    def has_references(self) -> bool:
        arena().counter(self.family.root)
        return True

    def pack(self, value: Any, region: Region) -> list[Value]:
        self.has_references()
        return [builder().size(-1 if value is DEAD else value._number)]

    def unpack(self, new: New) -> Any:
        self.has_references()
        return self.family.kind(self.family.root, size_of(new(INDEX)))


@dataclass
class Union(Form):
    options: tuple[Form, ...]

    def _choices(self, value: Any, region: Region) -> tuple[Value, list[Any]]:
        """The number of the option that the value is, and a value for each option."""
        b, values = builder(), [DEAD] * len(self.options)
        number = b.size(0)
        for position, option in enumerate(value.options if isinstance(value, Either) else [value]):
            if option is not DEAD:
                form = describe(option, region)
                free = [k for k, taken in enumerate(values) if taken is DEAD]
                places = [k for k in free if self.options[k] == form] or [
                    k for k in free if _merge(self.options[k], form, region) == self.options[k]
                ]
                if not places:
                    _refuse_mixture()
                place = places[0]
                is_this = (
                    b.apply("equal", value.number, b.size(position))
                    if isinstance(value, Either)
                    else b.constant(True)
                )
                values[place], number = option, b.apply("where", is_this, b.size(place), number)
        return number, values

    def parts(self, value: Any, region: Region) -> Iterator[tuple[Any, Form, Any]]:
        return zip(range(len(self.options)), self.options, self._choices(value, region)[1])

    def pack(self, value: Any, region: Region) -> list[Value]:
        number, values = self._choices(value, region)
        return [number, *(x for form, option in zip(self.options, values) for x in form.pack(option, region))]

    def unpack(self, new: New) -> Any:
        return Either(new(INDEX), [form.unpack(new) for form in self.options])


@dataclass(eq=False)
class Growing(Sized):
    """The items of a list whose length is a run-time value. Such a list holds this and nothing else."""

    form: Rows
    length: Size

    def item(self, position: Size) -> Any:
        b, columns = builder(), iter(self.form.columns())

        def read(type: Type, lower: Size | None = None) -> Value:
            return b.read(next(columns), map=maps.packed(position * sizes.product(type.shape), type.shape))

        item = self.form.item.unpack(read)
        for array in arrays_in(item):
            array.storage.is_listed = True
            arena().giving_copies.add(self.form.slot)
        return item

    def put(self, position: Size, item: Any) -> None:
        b = builder()
        for column, value in zip(self.form.columns(), self.form.item.pack(item, Region())):
            b.reserve(column, (position + 1) * sizes.product(value.shape))
            b.write(column, value, map=maps.packed(position * sizes.product(value.shape), value.shape))
        for array in arrays_in(item):
            hold_by_value(array)

    def close_gap(self, position: Size) -> None:
        """Moves the later items down by one. A slice would be copied twice, since it overlaps."""

        def move(column: Value, each: Size, k: Size) -> None:
            b, place = builder(), position * each + k
            b.write(column, b.read(column, map=maps.packed(place + each, ())), map=maps.packed(place, ()))

        for column, type in zip(self.form.columns(), self.form.column_types):
            each = sizes.product(type.shape)
            repeat((self.length - position - 1) * each, functools.partial(move, column, each))


def hold_by_value(array: Array) -> None:
    for storage in (x for own in array.storage.lineage() for x in (own, *own.overlapping)):
        # An earlier write in a loop comes after this, in the next iteration.
        if any(block in storage.written_in for block in builder().loops_since(storage.block)):
            refuse_listed()
        storage.is_listed = True


def site_of(value: Any) -> Site:
    """None for what cannot be stored."""
    if isinstance(value, Instance):
        return value._class if value._source is None and value._class.__new__ is object.__new__ else None
    slot = value.slot if isinstance(value, Snapshot) else current().heap.slot_of(value)
    return arena().sites.get(slot) if slot else None


def ask_to_store(*values: Any) -> None:
    """If this capture fails or unrolls much, the next will store them."""
    sites = [site_of(x) for x in values]
    arena().note(Need.ASKED, sites, any(arrays_in(x) for x in values if isinstance(x, heap.CONTAINERS)))
    if None in sites:
        arena().blame_copies()


def growing(value: Any) -> Growing | None:
    return value[0] if type(value) is list and len(value) == 1 and isinstance(value[0], Growing) else None


def types_of(form: Form) -> list[Type]:
    types: list[Type] = []

    def new(type: Type, lower: Size | None = None) -> Value:
        types.append(type)
        return Value(type)

    with builder().inside(Block()):
        form.unpack(new)
    return types


@dataclass
class Rows(Form):
    """The items of one list, kept in growable buffers: one for each IR value of an item."""

    slot: heap.Contents
    item: Form

    @property
    def column_types(self) -> list[Type]:
        return types_of(self.item)

    def columns(self) -> list[Value]:
        b, stores, types = builder(), current().list_stores, self.column_types
        if (key := (self.slot, *types)) not in stores:
            with b.back_in(b.program):
                stores[key] = [b.growable(type.dtype) for type in types]
        return stores[key]

    def merge(self, other: Form) -> Form | None:
        if not isinstance(other, Rows) or other.slot is not self.slot:
            return None
        return rows_for(self.slot, [self.item, other.item], Region())

    def holding(self, length: Size, tables: Sequence[Value]) -> Growing:
        """Fill each column from an array whose first axis is the list's."""
        self.item.has_references()
        for column, table in zip(self.columns(), tables):
            builder().reserve(column, sizes.product(table.shape))
            builder().write(column, table, map=maps.packed(0, table.shape))
        return Growing(self, length)

    def filled(self, items: list[Any]) -> Growing:
        """These items, or the items of this growing list, in this form."""
        if items and isinstance(old := items[0], Growing):
            rows = Growing(self, old.length)
            if old.form != self:
                repeat(old.length, lambda k: rows.put(k, old.item(k)))
            return rows
        rows = Growing(self, len(items))
        for position, item in enumerate(items):
            rows.put(position, item)
        return rows

    def pack(self, value: Any, region: Region) -> list[Value]:
        return [builder().size(0 if value is DEAD else self.filled([value]).length)]

    def unpack(self, new: New) -> Any:
        self.item.has_references()
        return Growing(self, new(INDEX, 0).size)


def by_value(form: Form, region: Region) -> Form:
    """The form with nothing left that refers to one particular object."""
    form = opened(form.value, region) if isinstance(form, Same) else form
    if isinstance(form, ArrayForm):
        if None in form.shape:
            _refuse_mixture()
        if form.order and not merged_orders().may_merge:
            refuse(
                "a list of run-time length holds an array whose order in memory matters", kind=NeedsUnrolling
            )
        merged_orders().has_merged |= bool(form.order)
        # NumPy joins the items of such a list into a plain array only if they are plain, or memmaps.
        is_plain = form.guise is None or (
            form.guise.is_time and form.guise.dtype.isnative and form.guise.origin is None
        )
        if (
            form.guise
            and not is_plain
            and (form.guise.cls not in (np.ndarray, np.memmap) or form.guise.dtype != form.dtype)
        ):
            refuse(
                f"a list of run-time length holds a {form.guise.cls.__name__} of {form.guise.dtype}",
                kind=NeedsUnrolling,
            )
        return ArrayForm(
            form.dtype, form.shape, is_listed=True, is_untraced=form.is_untraced, guise=form.guise
        )
    if isinstance(form, Composite):
        current().heap.pinned.update(form.copies)
        copies = () if issubclass(form.kind[0], tuple | slice | LongTuple) else (_SOME_OBJECT,)
        parts = tuple(by_value(part, region) for part in form.forms)
        return replace(form, forms=parts, copies=copies, has_ticket=bool(copies))
    if isinstance(form, Union):
        return Union(tuple(by_value(option, region) for option in form.options))
    if cls := class_to_keep(form):
        return KeptForm(cls)
    if isinstance(form, Rows | CopiedList | OpaqueForm):
        _refuse_mixture()
    return replace(form, nonnegative=False) if isinstance(form, Number) else form


def rows_for(slot: heap.Contents, items: Sequence[Form], region: Region) -> Rows:
    return Rows(slot, _common_item(items, region))


def _common_item(items: Sequence[Form], region: Region) -> Form:
    forms = [form.item if isinstance(form, Rows) else by_value(form, region) for form in items]
    return by_value(functools.reduce(lambda a, b: unify(a, b, region), forms), region)


@dataclass
class CopiedList(Form):
    """One of several lists that differ in length. Its items are passed as arrays, and put in a new list."""

    item: Form
    copies: tuple[heap.Slot, ...] = ()
    has_ticket: bool = False

    def merge(self, other: Form) -> Form | None:
        return _merge_copied_lists(self, other, Region())

    def pack(self, value: Any, region: Region) -> list[Value]:
        b, items = builder(), [] if value is DEAD else value
        rows = growing(items)
        if rows is None or rows.form.item != self.item:
            rows = Rows(heap.Contents([], heap.now(), b.block), self.item).filled(items)
        columns = zip(rows.form.columns(), rows.form.column_types)
        tables = (b.read(column, map=maps.packed(0, (rows.length, *type.shape))) for column, type in columns)
        return [b.size(rows.length), *tables, *([_ticket(value)] if self.has_ticket else [])]

    def unpack(self, new: New) -> Any:
        length = new(INDEX, 0).size
        tables = [new(Type(type.dtype, (length, *type.shape))) for type in types_of(self.item)]
        items: list[Any] = []
        current().heap.adopt(items, builder().block)
        slot = current().heap.slot_of(items)
        assert slot is not None
        items.append(Rows(slot, self.item).holding(length, tables))
        if self.has_ticket:
            tickets().give(items, new(INDEX))
            current().heap.pinned.update(self.copies, [slot])
        return items


def _merge_copied_lists(first: Form, second: Form, region: Region) -> Form | None:
    items: list[Form] = []
    copies: list[heap.Slot] = []
    has_ticket = False
    for form in (first, second):
        if isinstance(form, CopiedList):
            items.append(form.item)
        elif isinstance(form, Composite) and form.kind[0] is list:
            items += form.forms
        else:
            return None
        copies += form.copies
        has_ticket |= form.has_ticket
    return CopiedList(_common_item(items, region), tuple(dict.fromkeys(copies)), has_ticket)


@dataclass
class GrowingList(Form):
    """The contents of a list that has different lengths on different paths."""

    rows: Rows

    def merge(self, other: Form) -> Form | None:
        return _merge_lists(self, other, Region())

    def pack(self, value: Any, region: Region) -> list[Value]:
        return [builder().size(0 if value is DEAD else self.rows.filled(value.items).length)]

    def unpack(self, new: New) -> Any:
        return Snapshot([self.rows.unpack(new)], self.rows.slot)


def _merge_lists(first: Form, second: Form, region: Region) -> Form | None:
    if not current().grows_lists:
        return None
    items: list[Form] = []
    for form in (first, second):
        if isinstance(form, GrowingList):
            slot = form.rows.slot
            items.append(form.rows)
        elif isinstance(form, Composite) and form.kind[0] is Snapshot and form.kind[2][0] is list:
            slot = form.kind[1]
            items += form.forms
        else:
            return _merge_copied_lists(first, second, region)
    return GrowingList(rows_for(slot, items, region))


def _refuse_mixture() -> NoReturn:
    arena().blame_copies()
    cause = "a value has too many different types, ranks or structures, depending on run-time control flow"
    refuse(cause, "give it one type, rank and structure on every path", NeedsUnrolling)


def opened(value: Any, region: Region) -> Form:
    """A form for the value that others of its kind can merge with."""
    if isinstance(value, Array | Record):
        return array_form(value.view if isinstance(value, Record) else value, region)
    if isinstance(value, Scalar | np.generic) or (
        type(value) in PYTHON_DTYPES and (type(value) is not int or abs(value) < 2**63)
    ):
        return number_form(value)
    if isinstance(value, Either):
        return Union(tuple(describe(option, region) for option in value.options))
    if isinstance(value, Opaque):
        return value.form_in(region) if hasattr(value, "form_in") else OpaqueForm(value.sample)
    if isinstance(value, LongTuple) and not isinstance(value.items, Stored):
        arena().note(Need.ASKED, [value.site], has_arrays=False)
        value._refuse()
    if isinstance(value, Text):
        return TextForm(value.length if isinstance(value.length, int) else None)
    if isinstance(value, Stored):
        if type(value) is not value._family.kind:  # a view, of a dict that is stored only on some paths
            arena().blame_copies()
            value._refuse()
        return Reference(value._family)
    if isinstance(value, (Snapshot, Instance, *heap.CONTAINERS)):
        arena().note(Need.CHANGED if isinstance(value, Snapshot) else Need.COPIED, [site_of(value)])
    if isinstance(value, Growing):
        if not region.sees(sizes.all_symbols(n for type in value.form.column_types for n in type.shape)):
            _refuse_mixture()
        return value.form
    if isinstance(value, Snapshot) and (rows := growing(value.items)):
        opened(rows, region)
        return GrowingList(rows.form)
    copies = _originals_of(value, region)
    has_ticket = bool(copies) or tickets().has_identity(value)
    if rows := growing(value):
        opened(rows, region)
        return CopiedList(rows.form.item, copies, has_ticket)
    if split := decompose(value):
        return Composite(
            split[0], tuple(describe(item, region) for item in split[1]), copies, region, has_ticket
        )
    if not region.outlasts(value):
        Stranded.refuse()
    return Same(value)


def _originals_of(value: Any, region: Region) -> tuple[heap.Slot, ...]:
    """What would miss a change to its copy. An object that ends with the region may live on in a list."""
    if region.outlasts(value):
        return tuple(slots_of(value))
    return () if current().heap.pinned.isdisjoint(slots_of(value)) else (_SOME_OBJECT,)


def describe(value: Any, region: Region) -> Form:
    return Same(value) if region.outlasts(value) else opened(value, region)


def _merge(first: Form, second: Form, region: Region) -> Form | None:
    if first == second:
        return first
    first, second = (
        opened(form.value, region) if isinstance(form, Same) else form for form in (first, second)
    )
    if isinstance(first, Union) or isinstance(second, Union):
        return None
    return first.merge(second)


def _options(form: Form, region: Region) -> tuple[Form, ...]:
    if isinstance(form, Same) and isinstance(form.value, Either):
        return tuple(describe(option, region) for option in form.value.options)
    return form.options if isinstance(form, Union) else (form,)


def _is_mutable_object(form: Form) -> bool:
    value = form.value if isinstance(form, Same) else None
    return isinstance(value, (Instance, *heap.CONTAINERS)) and not isinstance(value, Stored)


def _is_a_name(form: Form) -> bool:
    """A constant string, a function or a method. Such an option needs no values."""
    return isinstance(form, Same) and (type(form.value) is str or callable(form.value))


def _merged_options(first: Form, second: Form, region: Region) -> list[Form]:
    """Older objects stay themselves, so that they can be changed. Options of one value never merge."""
    options, unmatched = list(_options(first, region)), list(_options(second, region))
    free = []
    for place, option in enumerate(options):
        if option in unmatched:
            unmatched.remove(option)
        else:
            free.append(place)
    for form in unmatched:
        for place in free:
            stay_apart = _is_mutable_object(options[place]) and _is_mutable_object(form)
            if not stay_apart and (wider := _merge(options[place], form, region)) is not None:
                options[place] = wider
                free.remove(place)
                break
        else:
            options.append(form)
    return options


def unify(first: Form, second: Form, region: Region) -> Form:
    if first == second or (isinstance(second, Same) and second.value is DEAD):
        return first
    if isinstance(first, Same) and first.value is DEAD:
        return second
    options = _merged_options(first, second, region)
    objects = sum(_is_mutable_object(x) or _is_a_name(x) for x in options)
    is_contents = any(isinstance(option, Composite) and option.kind[0] is Snapshot for option in options)
    if len(options) - objects > (1 if is_contents else _MOST_OPTIONS) or objects > _MOST_OBJECTS:
        _refuse_mixture()
    return options[0] if len(options) == 1 else Union(tuple(options))
