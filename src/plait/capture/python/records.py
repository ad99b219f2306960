"""Structured arrays. A subscript that names a field gives an ordinary array; any other selects records."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.guises import Disguised, Guise, dressed, undressed
from plait.capture.core.holders import Record, Records, Table, refuse_records
from plait.capture.core.objects import Foreign
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, builder, fail, refuse
from plait.capture.core.tracers import Array, new_array
from plait.capture.numpy import indexing
from plait.capture.python import protocols
from plait.capture.python.dressing import Operation, leaves, mapped
from plait.ir import maps
from plait.ir.dtypes import BOOL, DType
from plait.ir.graph import Value
from plait.ir.maps import IndexMap


def is_field_attribute(value: Any, name: str) -> bool:
    """The class's own attributes, such as `size`, come first."""
    records = value.view if isinstance(value, Record) else value
    if not isinstance(records, Records) or records.guise.cls not in (np.recarray, np.record):
        return False
    return name in (records.dtype.names or ()) and not hasattr(records.guise.cls, name)


def _guise_of_view(guise: Guise, dtype: DType) -> Guise:
    if guise.cls in (np.recarray, np.record) and dtype.names is not None:
        dtype = np.dtype((np.record, dtype))
        return Guise(np.recarray if guise.cls is np.recarray else np.ndarray, dtype)
    if issubclass(guise.cls, np.void | np.recarray) or (guise.cls is np.memmap and guise.origin is None):
        return Guise(np.ndarray, dtype)
    return guise._replace(dtype=dtype, is_origin=False)


def _field(records: Records, name: str) -> Array:
    return records.column(name, functools.partial(_guise_of_view, records.guise))


def _name_at(record: Record, key: Any) -> str:
    if isinstance(key, str):
        return key
    if not ops.is_scalar(key):
        refuse("one record takes only the name or the position of a field as a subscript")
    position = ops.static_int(key, "the position of a field")
    with as_program():
        return record.names[position]


@implements((Record, "__getitem__"))
def field_of(record: Record, key: Any) -> Any:
    name = _name_at(record, key)
    view = record.view.column(name)

    return view if view.ndim else _field(record.view, name)[()]


@implements((Record, "__setitem__"))
def _set_field(record: Record, key: Any, value: Any) -> None:
    view = record.view.column(_name_at(record, key))
    view[... if view.ndim else ()] = value


def attribute(record: Record, name: str) -> Any:
    if is_field_attribute(record, name):
        return field_of(record, name)
    if not protocols.defines(record.python_type, name):
        fail(AttributeError(f"'{record.python_type.__name__}' object has no attribute '{name}'"))
    return record.view.dtype if name == "dtype" else refuse_records(f"`{name}`")


def spaced(value: Value, rank: int) -> Array:
    """A new field, with a gap between records as in NumPy, so that the same reshapes of it are views."""
    shape = (*value.shape[:rank], 2, *value.shape[rank:])
    others = [k for k in range(len(shape)) if k != rank]
    wide = new_array(builder().view(value, map=maps.spread(shape, others)))
    wide.storage.has_true_strides = False
    places = maps.positions(value.shape)
    return wide.viewed(IndexMap(value.shape, (*places[:rank], 0, *places[rank:])))


def _copied(records: Records, found: indexing.Subscript, guise: Guise) -> Records:
    """Every field is gathered now, as any may be changed before it is used."""
    rank = len(found.map.shape)

    def gathered(name: str) -> Any:
        if isinstance(whole := records.table.field(name), Foreign):
            return whole
        field = records.column(name)
        if isinstance(field, Records) and field.ndim == records.ndim:
            return _copied(field, found, field.guise)
        if isinstance(field, Records):
            return Foreign("None", f"the field {name!r} is an array of records", "select from that field")
        shape = (*found.map.shape, *field.extents[records.ndim :])
        spread = maps.spread(shape, range(rank))
        lookups = (builder().view(x, map=spread) if x.shape else x for x in found.lookups)
        places = IndexMap(shape, (*found.map.indices, *maps.positions(shape)[rank:]), injective=False)
        value = undressed(field).gather(places, *lookups)
        is_alone = records.dtype[name].itemsize == guise.dtype.itemsize == records.itemsize
        return dressed(new_array(value) if is_alone else spaced(value, rank), field.guise)

    fields = {name: gathered(name) for name in records.dtype.names or ()}
    return Records(new_array(builder().full(found.map.shape, False, BOOL)), guise, Table(fields.__getitem__))


def _selected(records: Records, key: Any) -> Records | Record:
    found, guise = indexing.subscript(records.extents, key), _guise_of_view(records.guise, records.dtype)
    if found.is_view:
        guise = Guise(records.dtype.type, records.dtype) if found.is_element else guise
        view = Records(records.plain.viewed(found.map), guise, records.table)
        return Record(view) if found.is_element else view
    if found.is_element:
        refuse("a record is selected by an array of rank 0", "use `int(...)` of it")
    return _copied(records, found, Guise(np.ndarray, guise.dtype) if guise.cls is np.memmap else guise)


def _assign(records: Records, key: Any, value: Any) -> None:
    names, value = records.dtype.names or (), value.view if isinstance(value, Record) else value
    if isinstance(value, Records) and value.dtype == records.dtype:
        items = [value.column(name) for name in names]
    elif type(value) is tuple and len(value) == len(names) and all(map(ops.is_scalar, value)):
        items = list(value)
    elif ops.is_scalar(value):
        items = [value] * len(names)
    else:
        refuse("only records of the same dtype, a number or a tuple of numbers can be assigned to records")
    # Writing one field must not change which records the next is written to.
    parts = [x.copy() if isinstance(x, Array) else x for x in (key if type(key) is tuple else (key,))]
    for name, item in zip(names, items):
        field = records.column(name)
        inner = [slice(None)] * (field.ndim - records.ndim) if any(x is ... for x in parts) else []
        field[(*parts, *inner)] = item


def _as_index(key: Any) -> Any:
    return key.plain if isinstance(key, Disguised) and key.dtype.kind in "biu" else key


def _subscripted(records: Records, key: Any, *assigned: Any) -> Any:
    if isinstance(key, str) and assigned:
        return records.column(key).__setitem__(..., *assigned)
    if isinstance(key, str):
        return _field(records, key)
    if any(isinstance(x, str) for x in leaves(key)):
        refuse("selecting several fields at once is not supported", "select them one at a time")
    key = mapped(_as_index, key)
    return _assign(records, key, *assigned) if assigned else _selected(records, key)


def perform(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = operation.name
    if args and isinstance(records := args[0], Records) and not kwargs:
        if name in ("__getitem__", "__setitem__"):
            return _subscripted(*args)
        if operation.real is np.asarray and len(args) == 1:
            is_plain, guise = records.guise.cls is np.ndarray, Guise(np.ndarray, records.dtype)
            return records if is_plain else Records(records.plain[...], guise, records.table)
        is_in_c_order = len(args) == 1 or (records.ndim < 2 and args[1:] == ("K",))
        if name == "copy" and operation.real is not np.copy and is_in_c_order:
            origin = None if issubclass(records.guise.cls, np.memmap) else records.guise.origin
            guise = records.guise._replace(origin=origin, is_origin=False)
            return _copied(records, indexing.subscript(records.extents, ...), guise)
    refuse_records(f"`{name.strip('_')}`")
