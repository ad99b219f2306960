"""The form of an array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from plait.capture.core import layouts
from plait.capture.core import operands as ops
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.guises import Guise, dressed, undressed
from plait.capture.core.heap import DEAD
from plait.capture.core.holders import Records
from plait.capture.core.merged_orders import merged_orders
from plait.capture.core.regions import Form, New, Region
from plait.capture.core.storage import Storage
from plait.capture.core.tickets import WORDS_BEFORE_STRIDES, Place, tickets
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import (
    Array,
)
from plait.ir import maps, sizes
from plait.ir.dtypes import DType
from plait.ir.graph import INDEX, Type, Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size

Ancestor = tuple[Value, Storage, IndexMap]


@dataclass
class ArrayForm(Form):
    """An array passed by value or, if it is always one view of one of the `pool`, by its number there."""

    dtype: DType
    shape: tuple[Size | None, ...]
    pool: tuple[Storage, ...] = ()
    map: IndexMap | None = None
    is_listed: bool = False
    """If so, its place travels with it."""
    is_untraced: bool = False
    order: tuple[int, ...] | None = None
    """Its axes from the largest stride to the smallest, unless that is C order or it varies."""
    guise: Guise | None = None
    hides_gaps: bool = False
    may_be_read_only: bool = False

    def merge(self, other: Form) -> Form | None:
        if not isinstance(other, ArrayForm) or (self.dtype, len(self.shape), self.guise) != (
            other.dtype,
            len(other.shape),
            other.guise,
        ):
            return None
        pool = tuple(dict.fromkeys(self.pool + other.pool))
        if self.map is not None and self.map == other.map and _interchangeable(pool):
            return replace(self, pool=pool)
        shape = tuple(m if m == n else None for m, n in zip(self.shape, other.shape))
        if self.order != other.order and not merged_orders().may_merge:
            return None
        merged_orders().has_merged |= self.order != other.order
        order = self.order if self.order == other.order else None
        is_listed = self.is_listed or other.is_listed
        merged = ArrayForm(self.dtype, shape, is_listed=is_listed, order=order, guise=self.guise)
        doubts = ("is_untraced", "hides_gaps", "may_be_read_only")
        return replace(merged, **{x: getattr(self, x) or getattr(other, x) for x in doubts})

    def pack(self, value: Any, region: Region) -> list[Value]:
        b = builder()
        if self.pool:
            number = b.size(0)
            for flag, storage, _ in ancestors(value, region) if value is not DEAD else ():
                if storage in self.pool:
                    number = b.apply("where", flag, b.size(self.pool.index(storage)), number)
            return [number]
        if value is DEAD:
            contents = b.full(tuple(0 if extent is None else extent for extent in self.shape), 0, self.dtype)
            place: Place = [b.size(0)] * self.words
        else:
            contents, place = undressed(value).value, place_of(undressed(value)) if self.is_listed else ()
        return [
            *(b.size(have) for have, extent in zip(contents.shape, self.shape) if extent is None),
            b.transpose(contents, self.order) if self.order else contents,
            *place,
        ]

    @property
    def words(self) -> int:
        return WORDS_BEFORE_STRIDES + len(self.shape) if self.is_listed else 0

    def unpack(self, new: New) -> Any:
        return dressed(self._plain(new), self.guise)

    def _plain(self, new: New) -> Array:
        if self.pool:
            number = new(INDEX)
            storage = Storage(builder().choose(number, *(choice.buffer() for choice in self.pool)))
            storage.choices, storage.chosen = list(self.pool), number
            storage.hides_gaps = any(choice.hides_gaps for choice in self.pool)
            for namesake in (storage, *self.pool):
                namesake.has_namesake = True
            return Array(storage, self.map)
        shape = tuple(new(INDEX, 0).size if extent is None else extent for extent in self.shape)
        order = self.order or range(len(shape))
        storage = Storage(new(Type(self.dtype, tuple(shape[k] for k in order))))
        storage.is_listed, storage.is_untraced = self.is_listed, self.is_untraced
        if place := [new(INDEX) for _ in range(self.words)]:
            storage.place = place[:WORDS_BEFORE_STRIDES] + [place[WORDS_BEFORE_STRIDES + k] for k in order]
        storage.hides_gaps = self.hides_gaps
        array = Array(storage, maps.transpose(storage.shape, [order.index(k) for k in range(len(shape))]))
        array.require_writable = _doubt_writing if self.may_be_read_only else None
        return array


def _doubt_writing() -> NoReturn:
    refuse("whether this array is read-only depends on run-time values", "copy it first")


def has_gaps(array: Array) -> bool:
    """Whether it may have any, whatever the order of its axes."""
    order = ops.memory_order([array], array.ndim) or range(array.ndim)
    return array.storage.hides_gaps or (
        array.ndim > 0 and not layouts.is_contiguous(layouts.transposed(array, order))
    )


def _interchangeable(pool: Sequence[Storage]) -> bool:
    regions = [
        region for storage in pool if storage.contents.is_buffer for region in storage.contents.regions
    ]
    layouts = {(storage.shape, storage.strides) for storage in pool}
    return (
        len(layouts) == 1 and len(regions) == len(set(regions)) and all(storage.writeable for storage in pool)
    )


def array_form(array: Array, region: Region) -> ArrayForm:
    if isinstance(array, Records):
        cause = "records that a run-time branch or loop has selected are used after it"
        refuse(cause, "keep their positions or their fields instead", NeedsUnrolling)
    guise, array = array.guise, undressed(array)
    # An extent that only its branch's test shows to be valid could be negative on the other path.
    shape = tuple(n if region.sees(sizes.symbols(n)) and sizes.at_most(0, n) else None for n in array.extents)
    order = ops.memory_order([array], array.ndim) or []
    own_order = None if order == sorted(order) else tuple(order)
    is_cut_off = array.storage.holder is not None and array.storage.block not in region.blocks
    lineage = array.storage.lineage()
    is_listed = is_cut_off or any(x.is_listed for x in lineage)
    form = ArrayForm(array.dtype, shape, is_listed=is_listed, order=own_order, guise=guise)
    form.is_untraced = any(x.is_untraced or x.stands_for for x in lineage)
    form.hides_gaps = array.storage.hides_gaps or (
        array.storage.block not in region.blocks and has_gaps(array)
    )
    form.may_be_read_only = array.require_writable is _doubt_writing or (
        array.storage.writeable and not array.writeable
    )
    pool = array.storage.choices or [array.storage]
    if all(storage.block in region.blocks for storage in pool) and region.sees(array.map.symbols()):
        return (
            replace(form, pool=tuple(pool), map=array.map)
            if array.writeable and not (array.part or form.may_be_read_only)
            else form
        )
    return form


def ancestors(array: Array, region: Region | None = None) -> list[Ancestor]:
    """Each storage that the array may be a view of, when and how, up to those from outside the region."""
    b, found = builder(), [(builder().constant(True), array.storage, array.map)]
    for flag, storage, view in found:
        if region is None or storage.block not in region.blocks or storage.choices:
            found += [
                (b.apply("bitwise_and", flag, f), parent, m.then(view)) for f, parent, m in storage.parents()
            ]
    return found


def place_of(array: Array) -> Place:
    b, (ticket, size, *rest) = builder(), tickets().place(array.storage, array.map, array.part)
    return [ticket, size if array.writeable else b.apply("minimum", size, b.apply("invert", size)), *rest]


def refuse_untraced() -> NoReturn:
    cause = (
        "compiled code has only a copy of this array, as it is a cache's, an item of a long list of "
        "the caller's, or a `view` with another dtype that has passed through run-time control flow"
    )
    refuse(cause, "give out a copy of it", NeedsUnrolling)


def is_writeable(array: Array) -> bool:
    """As `flags.writeable`. For an array of the caller's, the answer is guarded."""
    if not array.writeable:
        return False
    if array.require_writable is _doubt_writing:
        _doubt_writing()
    for _, storage, _ in ancestors(array):
        if not storage.writeable or not all(x.writeable for x in storage.links if x.child is storage):
            _doubt_writing()
        if storage.argument is not None:
            name, path, _ = storage.argument
            current().outside.guards.require(f"{name}.flags.writeable", f"{path} is read-only")
    return True
