"""The caller's large or nested containers, which each call copies into stored ones that it can only read."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from plait.capture.core import containers, control, libraries
from plait.capture.core import operands as ops
from plait.capture.core.arena import CALLERS, arena
from plait.capture.core.columns import Ints
from plait.capture.core.kept_values import fetched
from plait.capture.core.outside import surroundings
from plait.capture.core.texts import Text
from plait.capture.core.trace import builder, refuse
from plait.capture.core.tracers import PYTHON_DTYPES, Scalar, integer, python_number
from plait.capture.python import iteration
from plait.capture.python.iteration import Indexed
from plait.capture.python.stored.instances import StoredObject
from plait.capture.python.stored.making import new
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import size_of
from plait.ir.sizes import Size

_DEEPEST = 8
_MOST_KINDS, _MOST_COPIES, _MOST_FIELDS = 6, 64, 24


class _Unfit(Exception):
    pass


def _kind_of(value: Any) -> Any:
    """Those of one kind become one column. A string is a kind to itself."""
    return (
        (type(value), len(value))
        if isinstance(value, tuple)
        else value
        if type(value) is str
        else type(value)
    )


def _are_records(tables: list[dict[Any, Any]]) -> bool:
    """Whether they have the same few names as keys, so that each name can be a column of its own."""
    has_names = 0 < len(tables[0]) <= _MOST_FIELDS and {*map(type, tables[0])} == {str}
    return has_names and len(tables) > _MOST_KINDS and len({*map(tuple, tables)}) == 1


class Flattened:
    """At run time, a container level by level. `layout` is a tree whose numbers are positions in `arrays`."""

    def __init__(self, root: Any) -> None:
        self.arrays: list[Any] = []
        self.objects: list[Any] = []
        self.texts: list[str] = []
        self.dates: list[list[Any]] = []
        try:
            self.layout = self._level([root], 0)
        except (_Unfit, OverflowError):
            self.layout = None

    def holds(self, container: Any) -> bool:
        return any(x is container for x in self.objects)

    def _array(self, items: Any, dtype: Any = np.int64) -> int:
        self.arrays.append(np.fromiter(items, dtype))
        return len(self.arrays) - 1

    def _level(self, values: list[Any], depth: int) -> Any:
        kinds: set[Any] = {*map(type, values)}
        if any(issubclass(x, tuple | str) for x in kinds):
            is_tuples = kinds == {tuple}
            kinds = {(tuple, n) for n in {*map(len, values)}} if is_tuples else {*map(_kind_of, values)}
        if len(kinds) > _MOST_KINDS:  # so many strings are data
            kinds = {str if type(x) is str else x for x in kinds}
        if len(kinds) > _MOST_KINDS or depth > _DEEPEST:
            raise _Unfit
        if len(kinds) < 2:
            return self._alike(kinds.pop(), values, depth) if kinds else ("nothing",)
        groups: dict[Any, list[Any]] = {kind: [] for kind in sorted(kinds, key=repr)}
        numbers, places = {kind: k for k, kind in enumerate(groups)}, list[int]()
        for value in values:
            kind = str if type(value) is str and str in groups else _kind_of(value)
            places.append(len(groups[kind]) * len(groups) + numbers[kind])
            groups[kind].append(value)
        return "either", self._array(places), *(self._alike(*group, depth) for group in groups.items())

    def _alike(self, kind: Any, values: list[Any], depth: int) -> Any:
        if type(kind) is str or kind is type(None):
            return "constant", values[0]
        if kind is str:
            self.texts.append("".join(values))
            return "text", len(self.texts) - 1, self._array(itertools.accumulate(map(len, values), initial=0))
        if kind in libraries.DATES and not any(getattr(x, "tzinfo", None) for x in values):
            self.dates.append(values)
            return "date", kind, len(self.dates) - 1
        if type(kind) is tuple and (kind[0] is tuple or hasattr(kind[0], "_make")):
            if kind[0].__dictoffset__ and any(map(vars, values)):
                raise _Unfit
            return "tuple", kind[0], *(self._level(list(x), depth + 1) for x in zip(*values))
        if isinstance(kind, type) and libraries.is_record(kind):
            return self._records(kind, values, depth)
        if kind in (list, dict, set):
            distinct = dict(zip(map(id, values), map(len, values)))
            if sum(map(len, values)) > _MOST_COPIES * (sum(distinct.values()) + _MOST_COPIES):
                raise _Unfit  # as where each agent refers to the model that holds them all
            if kind is dict and _are_records(values):
                return self._records(dict, values, depth)
            first, ends = len(self.objects), self._array(itertools.accumulate(map(len, values), initial=0))
            self.objects += values
            parts = [values, map(dict.values, values)][: 1 + (kind is dict)]
            inner = [self._level(list(itertools.chain.from_iterable(x)), depth + 1) for x in parts]
            return "container", kind, ends, self._array([first]), *inner
        dtype = np.dtype(kind) if isinstance(kind, type) and issubclass(kind, np.number | np.bool_) else None
        if kind not in PYTHON_DTYPES and dtype not in dtypes.SUPPORTED:
            raise _Unfit
        return "number", self._array(values, PYTHON_DTYPES.get(kind, dtype)), kind in PYTHON_DTYPES

    def _records(self, cls: type, values: list[Any], depth: int) -> Any:
        first, attributes = len(self.objects), values if cls is dict else [x.__dict__ for x in values]
        if len({*map(tuple, attributes)}) > 1:
            raise _Unfit
        self.objects += values
        columns = zip(attributes[0], zip(*map(dict.values, attributes)))
        return (
            "object",
            cls,
            self._array([first]),
            *((name, self._level(list(x), depth + 1)) for name, x in columns),
        )


class _Builder:
    def __init__(self, flattened: Flattened, source: str, path: str) -> None:
        self.source, self.path, self.families = source, path, dict[Any, None]()
        self.texts = [
            surroundings().varying_text(x, f"{source}.texts[{k}]") for k, x in enumerate(flattened.texts)
        ]
        self.arrays = [
            surroundings().take(x, f"{source}.arrays[{k}]", f"part {k} of {path}").value
            for k, x in enumerate(flattened.arrays)
        ]

    def element(self, array: int, position: Size) -> Any:
        return builder().view(self.arrays[array], map=maps.IndexMap((), (position,)))

    def build(self, layout: Any, position: Size) -> Any:
        match layout:
            case "constant", value:
                return value
            case "number", array, is_weak:
                return (python_number if is_weak else Scalar)(self.element(array, position))
            case "text", number, ends:
                start, stop = (size_of(self.element(ends, position + k)) for k in (0, 1))
                return Text(self.texts[number].start + start, sizes.maximum(stop - start, 0))
            case "date", cls, number:
                return fetched(cls, f"{self.source}.dates[{number}]", builder().size(position))
            case "tuple", cls, *parts:
                return containers.compose((cls,), [self.build(x, position) for x in parts])
            case "object", cls, first, *fields if cls is dict:
                table = new(dict, (CALLERS, self.path, first))
                self.note_original(table, first, position)
                return table.filled_from({name: self.build(inner, position) for name, inner in fields})
            case "object", cls, first, *attributes:
                made = StoredObject.new(cls, (CALLERS, self.path, first))
                self.note_original(made, first, position)
                for name, inner in attributes:
                    made._write(name, self.build(inner, position))
                return made
            case "either", array, *options:
                place, kind = map(
                    ops.to_size, divmod(integer(size_of(self.element(array, position))), len(options))
                )
                return control.switch(
                    builder().size(kind), [functools.partial(self.build, x, place) for x in options]
                )
        return self.container(position, *layout[1:])

    def note_original(self, made: Any, first: int, position: Size) -> None:
        Ints(made._family, "original").add(made._number, size_of(self.element(first, 0)) + position)
        Ints(made._family, "import").add(made._number, arena().imports.index(self.source))
        self.families[made._family] = None

    def container(self, position: Size, cls: type, ends: int, first: int, *inner: Any) -> Any:
        made, (start, stop) = (
            new(cls, (CALLERS, self.path, ends)),
            (size_of(self.element(ends, position + k)) for k in (0, 1)),
        )
        self.note_original(made, first, position)

        def add(k: Any) -> bool:
            (made.do_append if cls is list else made.do_insert_new)(
                *(self.build(x, start + ops.to_size(k)) for x in inner)
            )
            return True

        if inner[0] != ("nothing",):
            iteration.for_each(Indexed(stop - start, lambda k: k), add)
        return made


def imported(value: Any, name: str, path: str) -> Any:
    guards, flattened = surroundings().guards, Flattened(value)
    source = guards.bind(f"{guards.constant(Flattened)}({name})")
    guards.require(f"{source}.layout == {guards.constant(flattened.layout)}", f"what {path} holds changed")
    if flattened.layout is None:
        refuse(
            f"{path} is large or indexed by data, and holds more than numbers, strings, dates and records",
            "pass arrays instead",
        )
    arena().imports.append(source)
    arena().imported[source] = flattened
    with builder().for_good(), arena().importing():
        made = (building := _Builder(flattened, source, path)).build(flattened.layout, 0)
    for family in building.families:
        family.root.learn(CALLERS)
    return made
