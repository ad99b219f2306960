"""Lists and ranges whose lengths are known only at run time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plait.capture.core import forms
from plait.capture.core import operands as ops
from plait.capture.core.array_forms import ArrayForm
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import Composite, Growing, growing
from plait.capture.core.heap import Contents
from plait.capture.core.number_forms import Number
from plait.capture.core.regions import Form, Region, Sized
from plait.capture.core.trace import assume, builder, current, refuse, spend_unrolling
from plait.capture.core.tracers import new_array
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Value, size_of
from plait.ir.sizes import Size

__all__ = ["Range", "append", "growing", "make_growing", "range_length", "table"]


def range_length(start: Size, stop: Size, step: Size) -> Size:
    """It is negative for some empty ranges."""
    b, (low, high) = builder(), sizes.interval(stop - start)
    is_huge = any(isinstance(bound, int) and abs(bound) >= 2**62 for bound in (start, stop))
    is_given = all(x in b.program.params for x in sizes.all_symbols([start, stop]))
    if start != 0 and (is_huge or is_given) and not sizes.INT64_MIN < low <= high <= sizes.INT64_MAX:
        overflows = b.apply("subtract_overflows", b.size(stop), b.size(start))
        assume(b.apply("invert", overflows), "a range needs more than 64 bits", "use smaller bounds")
    if sizes.at_most(1, step):
        return sizes.ceil_divide(stop - start, step)
    if sizes.at_most(step, -1):
        return sizes.ceil_divide(start - stop, -step)
    return -size_of(b.apply("floor_divide", b.size(start - stop), b.size(step)))


class Range(Sized):
    """A `range` with a run-time bound."""

    python_type = range

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    @property
    def numbers(self) -> tuple[Size, ...]:
        return tuple(map(ops.to_size, (self.start, self.stop, self.step)))

    def __iter__(self) -> Iterator[int]:
        known = range(
            *(ops.static_int(x, "the length of this loop") for x in (self.start, self.stop, self.step))
        )
        spend_unrolling(len(known))
        return iter(known)


def slot_for(container: Any) -> Contents:
    trace = current()
    trace.heap.adopt(container, trace.builder.block)
    slot = trace.heap.slot_of(container)
    assert slot is not None
    return slot


def are_alike(items: Sequence[Any]) -> bool:
    """Whether they are numbers of one type, or tuples of the same length of such."""
    if items and all(type(x) is tuple and len(x) == len(items[0]) for x in items):
        return all(map(are_alike, zip(*items)))
    is_plain = all(ops.is_scalar(x) and not getattr(x, "origins", None) for x in items)
    fits = all(sizes.fits(x) for x in items if type(x) is int)
    return (
        is_plain
        and fits
        and {getattr(x, "python_type", type(x)) for x in items}
        in ({int}, {float}, {bool}, {np.float64}, {np.int64})
    )


def make_growing(items: list[Any], *coming: Any) -> Growing:
    """Move a list's items into buffers, in a form that also covers `coming`."""
    slot, region = slot_for(items), Region()
    rows = forms.rows_for(slot, [forms.opened(item, region) for item in (*items, *coming)], region).filled(
        items
    )
    current().heap.will_change(slot)
    items[:] = [rows]
    return rows


def append(items: list[Any], item: Any) -> None:
    if growing(items) is None:
        current().heap.will_change(slot_for(items))
        items.append(item)
        return
    rows = make_growing(items, item)
    rows.put(rows.length, item)
    items[:] = [Growing(rows.form, rows.length + 1)]


def require_an_item(items: Any, has_dtype: bool) -> None:
    """An array of a list's items has their axes and dtype, but that of an empty list is plain float64."""
    rows = growing(items)
    if rows is None or current().differentiating:  # nothing that is empty has a derivative
        return
    if not isinstance(rows.form.item, Number) or not (has_dtype or rows.form.item.dtype == dtypes.FLOAT64):
        current().will_outgrow |= current().budget.has_frames  # it is common enough to save the arguments for
        cause = "the shape or the dtype of this array depends on whether the list is empty"
        assume(builder().compare("less", 0, rows.length), cause, "test for an empty list first")


def column(rows: Growing, buffer: Value, shape: sizes.Shape) -> Value:
    return builder().read(buffer, map=maps.packed(0, (rows.length, *shape)))


def leaf_forms(form: Form) -> list[Form]:
    return [y for x in form.forms for y in leaf_forms(x)] if isinstance(form, Composite) else [form]


def types_in(rows: Growing) -> list[tuple[tuple[Any, ...], Value | None]]:
    """Those that each number or array of an item may have, and the buffer that tells which, if several."""
    buffers, found = iter(rows.form.columns()), list[tuple[tuple[Any, ...], Value | None]]()

    def visit(form: Form) -> None:
        if isinstance(form, Composite):
            for part in form.forms:
                visit(part)
        own = [
            next(buffers)
            for _ in range(form.has_ticket if isinstance(form, Composite) else len(forms.types_of(form)))
        ]
        if isinstance(form, Number):
            found.append((form.types, own[1] if own[1:] else None))
        elif isinstance(form, ArrayForm):
            found.append(((form.dtype,), None))

    visit(rows.form.item)
    return found


def table(rows: Growing) -> Any:
    """The items as an array whose first axis is the list's; for sequences, a tuple of such arrays."""
    buffers = iter(zip(rows.form.columns(), rows.form.column_types))

    def of(form: Form) -> Any:
        if isinstance(form, Composite) and issubclass(form.kind[0], tuple | list):
            columns = tuple(map(of, form.forms))
            if form.has_ticket:
                next(buffers)
            return columns
        if not isinstance(form, Number | ArrayForm):
            refuse(
                "the items of this list differ in type or shape",
                "give them one type and shape",
                NeedsUnrolling,
            )
        if isinstance(form, ArrayForm) and form.guise and form.guise.is_time:
            refuse(
                "an array is made of a list of times of run-time length",
                "list their positions",
                NeedsUnrolling,
            )
        buffer, type = next(buffers)
        words = (len(form.types) > 1) + form.keeps_exact if isinstance(form, Number) else form.words
        for _ in range(words):
            next(buffers)
        return new_array(column(rows, buffer, type.shape))

    return of(rows.form.item)
