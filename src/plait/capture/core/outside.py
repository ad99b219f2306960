"""Everything that capture reads from outside the function becomes a guard or an input of the program."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import logging
import numbers
import operator
import os
import re
import threading
import types
from collections.abc import Callable, Collection
from typing import Any, cast

import numpy as np

from plait.capture.core import (
    container_classes,
    direct,
    forms,
    libraries,
    mirrors,
    regions,
    stacking,
    staging,
    subclasses,
    texts,
)
from plait.capture.core.arena import CALLERS, Need, arena
from plait.capture.core.array_forms import ArrayForm
from plait.capture.core.defaulting import kind_for
from plait.capture.core.definitions import Definitions
from plait.capture.core.guards import History
from plait.capture.core.guises import Disguised, Guise, held_as
from plait.capture.core.heap import UNBOUND, Cell, Slot
from plait.capture.core.holders import Holder, Labels, Records, Table, is_holder
from plait.capture.core.lists import Range, slot_for
from plait.capture.core.mapped_files import is_mapped_twice, map_behind
from plait.capture.core.objects import (
    Foreign,
    Function,
    Instance,
    Log,
    Partial,
    Registry,
    Transformed,
    Wrapper,
)
from plait.capture.core.placeholders import PLACEHOLDER
from plait.capture.core.precision_scope import InPrecision
from plait.capture.core.storage import Storage
from plait.capture.core.tickets import tickets
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import PYTHON_DTYPES, Array, Opaque, Scalar, Symbolic, integer, new_array
from plait.ir import dtypes, sizes
from plait.ir.graph import INDEX, OBJECT, Type, Value
from plait.mesh.arrays import Sharded
from plait.mesh.layouts import Layout, Mesh
from plait.runtime.gpu.arrays import Resident

_BY_EQUALITY = (str, bytes, frozenset, np.dtype, np.bool_, types.BuiltinFunctionType, types.MethodWrapperType)
_BY_IDENTITY = (
    type(None),
    bool,
    type(...),
    type(NotImplemented),
    type,
    types.ModuleType,
    np.ufunc,
    enum.Enum,
    types.UnionType,
    re.Pattern,
)
_CONTAINERS = (list, dict, set, collections.OrderedDict)
_MOST_ITEMS = 10_000
_MOST_SEPARATE_NUMBERS = 32
_MOST_NESTED_NUMBERS = 256


class Outside(Definitions):
    def __init__(
        self, history: History | None, assume_large: bool = True, lists_read: Collection[str] = ()
    ) -> None:
        """Nothing in `lists_read` becomes a `Log` or a `Registry`."""
        super().__init__(history, assume_large)
        self.lists_read = lists_read
        self.logs: dict[Slot, Log] = {}
        self.registries: list[Registry] = []
        self._unwatched: dict[tuple[str, Callable[[Any, Any], bool]], tuple[Any, str]] = {}
        self.objects: list[str] = []
        self._taken: dict[str, Any] = {}
        self._functions: dict[types.FunctionType, Function] = {}
        self._strings: list[tuple[Any, str]] = []
        self._namespaces: dict[int, Any] = {}
        """The objects that have been taken, by the id of their `__dict__`."""
        self.reads_objects = False
        self.has_varying_text = False

    def object(self, expression: str) -> Value:
        key = "object " + expression
        if key not in self._taken:
            self._taken[key] = self.param(Value(OBJECT), str(len(self.objects)))
            self.objects.append(expression)
        return self._taken[key]

    def source_of(self, value: Value) -> str | None:
        """The variable in the guards, for an object of the caller's."""
        return next((x for x in self.objects if self.object(x) is value), None)

    def original(self, source: str) -> Any:
        return self.originals[source] if source in self.originals else self.guards.namespace[source]

    def unread(self) -> list[Log | Registry]:
        return [*self.logs.values(), *self.registries]

    def mirror(self, slot: Slot) -> str:
        """The variable in the guards through which a slot is written back."""
        holder, name, is_attribute = self.targets[slot]
        if isinstance(slot, Cell):
            kind, holder = mirrors.VariableMirror, f"({holder}, {name!r}, {is_attribute})"
        else:
            kind = mirrors.LogMirror if slot in self.logs else mirrors.mirror_for(slot.container)  # type: ignore[assignment]
        mirror = self.guards.bind(f"{self.guards.constant(kind)}({holder}, {self._entries[slot]})")
        self.paths[mirror] = self.paths.get(holder, slot.name)
        return mirror

    def take(self, value: Any, expression: str, path: str, static: bool = False) -> Any:
        if isinstance(value, Symbolic):  # in the closure of a function that was made while running on tracers
            return value
        name = self.guards.bind(expression)
        if name not in self._taken:
            self.originals[name], self.paths[name] = value, path
            self._taken[name] = self._convert(value, name, path, static)
        return self._taken[name]

    def variable_of(self, taken: Any) -> str | None:
        return next((name for name, x in self._taken.items() if x is taken), None)

    def has_hidden_state(self) -> bool:
        """Whether the program uses an object that could hold numbers where no guard sees them."""
        samples = (x.sample for x in self._taken.values() if isinstance(x, Opaque))
        are_seen = (libraries.is_generator(x) or isinstance(x, logging.Logger) for x in samples)
        return self.reads_objects or not all(are_seen)

    def are_identical(self, first: str, second: str) -> bool:
        answer = self.originals[first] is self.originals[second]
        self.guards.require(
            f"({first} is {second}) == {answer}", "whether two arguments are one object changed"
        )
        return answer

    def are_one_array(self, first: Storage, second: Storage) -> bool:
        """Only a yes is guarded here."""
        if not (first in self._memories and second in self._memories):
            return False
        (one, name), (other, other_name) = self._memories[first], self._memories[second]
        if one is other:
            self.guards.require(f"{name} is {other_name}", "two arrays are no longer one")
        return one is other

    def _convert(self, value: Any, name: str, path: str, static: bool) -> Any:
        guards, kind = self.guards, type(value)
        if is_direct := direct.claims(value):
            direct.admit()
        is_fixed = libraries.owns(value) and not isinstance(value, _BY_EQUALITY)
        if (
            is_direct
            or is_fixed
            or isinstance(value, _BY_IDENTITY)
            or value is PLACEHOLDER
            or value is UNBOUND
        ):
            guards.require(f"{name} is {guards.constant(value)}", f"{path} changed")
            return value
        self._require_type(value, name, path)
        if map_behind(value) is not None:
            self.keep_unwritten(value, name, f"the file of {path}", is_mapped_twice)
        if direct.is_array(value) and (kind is not np.ndarray or _is_ordinary(value)):
            return self._array(value, name, path)
        if isinstance(value, np.ndarray | np.datetime64 | np.timedelta64) and not issubclass(
            kind, (Resident, Sharded)
        ):
            return self._disguised(value, name, path)
        if is_holder(kind):
            fix = 'use one array of it, as in `data["x"]`' + " with `.to_numpy()`" * hasattr(kind, "to_numpy")
            return Holder(
                name,
                f"{path} is a {kind.__name__}, which does not behave like a plain array",
                fix,
                value,
                path,
            )
        if issubclass(kind, Resident):
            return self._resident_array(value, name, path)
        if issubclass(kind, Sharded):
            return self._sharded_array(value, name, path)
        if kind in (Layout, Mesh):
            guards.require(
                f"{name} is {guards.constant(value)} or {name} == {guards.constant(value)}", f"{path} changed"
            )
            return value
        if kind is int or isinstance(value, np.integer):
            return self._integer(value, name, path, static)
        if kind is types.BuiltinMethodType and isinstance(value.__self__, (np.ndarray, *_CONTAINERS)):
            guards.require(f"{name}.__name__ == {value.__name__!r}", f"{path} changed")
            return Partial(
                current().language.call_method, (self._field(value, name, path, "__self__"), value.__name__)
            )
        if kind is str and not static and self.history and f"the text of {path}" in self.history.seen:
            return self.varying_text(value, name)
        if kind is frozenset:
            self._require_keys(value, name, path)
            return self._key(value, path)
        if isinstance(value, _BY_EQUALITY):
            self._strings += [(value, path)] * (kind is str)
            guards.require(f"{name} == {guards.constant(value)}", f"{path} changed")
            return value
        if kind in PYTHON_DTYPES or (isinstance(value, np.generic) and value.dtype in dtypes.SUPPORTED):
            if static:
                guards.require(f"repr({name}) == {repr(value)!r}", f"{path} changed")
                return value
            return Scalar(
                self.param(Value(Type(PYTHON_DTYPES.get(kind) or value.dtype)), name), kind in PYTHON_DTYPES
            )
        if kind in (slice, range):
            parts = [
                self.take(getattr(value, x), f"{name}.{x}", f"{path}.{x}", static)
                for x in ("start", "stop", "step")
            ]
            return (
                kind(*parts) if kind is slice or all(type(part) is int for part in parts) else Range(*parts)
            )
        if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
            if kind.__dictoffset__:
                guards.require(
                    f"bool(vars({name})) is {bool(vars(value))}", f"the attributes of {path} changed"
                )
                if vars(value):
                    return Foreign(
                        name, f"{path} is a named tuple with attributes of its own", "use a dataclass"
                    )
            return getattr(kind, "_make", tuple)(self._items(value, name, path, static).values())
        if kind is types.FunctionType:
            if value in self._functions:
                guards.require(f"{name} is {self._functions[value].source}", f"{path} changed")
            return self._functions.setdefault(value, self._function(value, name, path))
        if (
            kind is types.MethodType
            and libraries.package_of(type(value.__self__)) == "scipy"
            and libraries.owns(value.__self__)
        ):
            guards.require(f"{name} == {guards.constant(value)}", f"{path} changed")
            return value
        if kind is types.MethodType:
            return Partial(
                self._field(value, name, path, "__func__"), (self._field(value, name, path, "__self__"),)
            )
        if kind is functools.partial:
            return Partial(*(self._field(value, name, path, field) for field in ("func", "args", "keywords")))
        if kind in (operator.attrgetter, operator.itemgetter):
            keys = self.take(value.__reduce__()[1], f"{name}.__reduce__()[1]", path, static=True)
            return current().language.call(kind, keys, {})
        if isinstance(value, Wrapper):
            guards.require(f"{name}.transform == {guards.constant(value.transform)}", f"{path} changed")
            guards.require(f"{name}.precision == {guards.constant(value.precision)}", f"{path} changed")
            function = self.take(value.function, f"{name}.function", path)
            if value.precision is not None:
                function = Transformed(InPrecision(value.precision), (function,))
            return function if value.transform is None else Transformed(value.transform, (function,))
        if (sample := libraries.stand_in(value)) is not None:
            return Opaque(self.object(name), sample)
        if id(value) in self._mutable:
            taken, first, _ = self._mutable[id(value)]
            guards.require(f"{name} is {first}", f"{path} is no longer the same object as another")
            return taken
        if value is os.environ:
            guards.require(f"{name} is {guards.constant(value)}", f"{path} changed")
            return Registry(name, f"all of {path} is used", "look up only constant keys", path, value)
        if (
            kind in libraries.DATES
            and getattr(value, "tzinfo", None) is None
            and not current().budget.has_frames
        ):
            guards.require(f"repr({name}) == {repr(value)!r}", f"{path} changed")
            return value
        if kind_for(value):
            if kind is collections.defaultdict:
                factory = guards.constant(value.default_factory)
                guards.require(f"{name}.default_factory is {factory}", f"{path} changed")
            return self._container(value, name, path, static)
        return (
            self._container(value, name, path, static)
            if kind in _CONTAINERS
            else self._instance(value, name, path)
        )

    def _gather_texts(self) -> None:
        """A string that is cut at run time is data, so the next compile takes it as a variable."""
        if (pool := current().part(texts.Pool)).sources:
            self.guards.steps.append((f"{texts.POOL} = ''.join([{', '.join(pool.sources)}])", ()))
            cut = set(map(id, pool.constants))
            self.integers |= {f"the text of {path}": 1 for own, path in self._strings if id(own) in cut}

    def varying_text(self, value: str, name: str) -> Any:
        self.has_varying_text = True
        length = self.param(Value(INDEX, 0, 2**40, max(len(value), 64)), self.guards.bind(f"len({name})"))
        return current().part(texts.Pool).added(name, length.size)

    def _disguised(self, value: Any, name: str, path: str, leading: sizes.Shape | None = None) -> Any:
        guards, kind = self.guards, type(value)
        is_subclass = isinstance(value, np.ndarray) and kind is not np.ndarray
        is_recarray = kind is np.recarray and value.dtype.names is not None
        if is_subclass and not is_recarray and (cause := subclasses.objection(kind, guards)):
            cause = f"{path} is a {kind.__name__}, which does not behave like a plain array: {cause}"
            return Foreign(name, cause, "pass `np.asarray(...)` of it, if that is what you mean")
        guards.require(f"{name}.dtype == {guards.constant(value.dtype)}", f"the dtype of {path} changed")
        guise = Guise(kind, value.dtype, name, True) if is_subclass else Guise(kind, value.dtype)
        if isinstance(value, np.memmap):
            is_mapped = value._mmap is not None  # type: ignore[attr-defined]
            guards.require(f"({name}._mmap is not None) is {is_mapped}", f"the file of {path} changed")
            guise = guise if is_mapped else Guise(kind, value.dtype)
        memory, own = staging.numbers_of(value), guards.bind(f"{guards.constant(staging.numbers_of)}({name})")
        if value.dtype.names is not None:
            traced: Array = self._records(memory, own, path, guise, leading)
        elif kind is np.ndarray and value.dtype.kind in "US" and not (leading or current().budget.has_frames):
            self.keep_unwritten(value, name, f"{path}, which holds strings,", staging.may_overlap)
            return Labels.of(value, name, path)
        elif held_as(value.dtype) is None:
            fix = "convert it to a boolean, integer, float or complex dtype"
            return Foreign(name, f"{path} has the dtype {value.dtype}", fix)
        else:
            plain = self._numbers(memory, own, path, leading)
            plain.source = None
            traced = Disguised(plain, guise)
        traced.source = name
        return traced

    def _records(
        self, memory: Any, name: str, path: str, guise: Guise, leading: sizes.Shape | None
    ) -> Records:
        guards = self.guards
        # Dtypes that differ only in this compare equal.
        guards.require(
            f"{name}.dtype.type is {guards.constant(memory.dtype.type)}", f"the dtype of {path} changed"
        )
        guards.require(f"{name}.dtype.names == {memory.dtype.names}", f"the fields of {path} changed")
        shape, self.bases[name] = self._shape(memory, name, path, 0, leading), memory

        @functools.cache
        def field(key: str) -> Any:
            return self._disguised(memory[key], guards.bind(f"{name}[{key!r}]"), f"{path}[{key!r}]", shape)

        with builder().back_in(builder().program):
            places = new_array(builder().full(shape, False, dtypes.BOOL))
        return Records(places, guise, Table(field, name))

    def _items(self, value: Any, name: str, path: str, static: bool) -> dict[Any, Any]:
        guards = self.guards
        if len(value) > _MOST_ITEMS:
            refuse(f"{path} has more than {_MOST_ITEMS} items", "pass an array instead")
        if isinstance(value, dict):
            self._require_keys(value, name, path)
        else:
            guards.require(f"len({name}) == {len(value)}", f"the length of {path} changed")
        keys = list(value) if isinstance(value, dict) else range(len(value))
        return {
            self._key(key, path): self.take(
                value[key], f"{name}[{self._text(key)}]", f"{path}[{key!r}]", static
            )
            for key in keys
        }

    def _text(self, key: Any) -> str:
        return repr(key) if type(key) in (int, str) else self.guards.constant(key)

    def _entry(self, value: Any, name: str) -> str:
        """For a list or a dict whose items have been taken."""
        if isinstance(value, list):
            return f"[{', '.join(self.guards.bind(f'{name}[{k}]') for k in range(len(value)))}]"
        texts = map(self._text, value)
        return "{" + ", ".join(f"{text}: {self.guards.bind(f'{name}[{text}]')}" for text in texts) + "}"

    def _key(self, key: Any, path: str) -> Any:
        """A function or an object as a key must be what stands for it elsewhere."""
        if type(key) is types.FunctionType or type(key).__hash__ is object.__hash__:
            taken = self.take(key, self.guards.constant(key), f"a key of {path}")
            self.keys |= {taken.source: None} if isinstance(taken, Function) and taken.source else {}
            return taken
        if type(key) in (tuple, frozenset) or (isinstance(key, tuple) and hasattr(key, "_make")):
            parts = [self._key(part, path) for part in key]
            return key if all(map(operator.is_, parts, key)) else getattr(key, "_make", type(key))(parts)
        if libraries.is_plain_class(type(key)) and not isinstance(key, enum.Enum):
            refuse(f"a key of {path} is a {type(key).__name__}, which has its own `==`", "use tuples as keys")
        return key

    def _require_keys(self, table: Any, name: str, path: str) -> None:
        """In their order. Keys of different types may be equal."""
        constant, reason = self.guards.constant, f"the keys of {path} changed"
        self.guards.require(f"[*{name}] == {constant(list(table))}", reason)
        if any(isinstance(key, numbers.Number) for key in table):
            self.guards.require(f"[*map(type, {name})] == {constant([*map(type, table)])}", reason)

    def _container(self, value: Any, name: str, path: str, static: bool) -> Any:
        """Or the contents of an object, which has been taken as that."""
        base, site = container_classes.base_of(type(value)), (CALLERS, path)
        if arena().is_stored(site) and not base:
            self._mutable[id(value)] = (current().language.imported(value, name, path), name, value)
            return self._mutable[id(value)][0]
        if _is_a_registry(value) and path not in self.lists_read:
            registry = Registry(name, f"all of {path} is used", "look up only constant keys", path, value)
            self.registries.append(registry)
            self._mutable[id(value)] = (registry, name, value)
            return registry
        defaulting = kind_for(value)
        copy: Any = (base or defaulting or type(value))()
        self._mutable.setdefault(id(value), (copy, name, value))
        current().heap.adopt(copy, builder().program, external=True)
        self.targets[slot_for(copy)] = (name, None, False)
        if arena().knowledge and arena().knowledge.may_import and not (static or base or defaulting):  # type: ignore[union-attr]
            arena().sites[slot_for(copy)] = site
            leaves = _leaves_if_many(value)
            if leaves and not _dtype_of_items(value if isinstance(value, list) else []):
                arena().large.add(site)
                if leaves == {"numbers"} or len(value) > _MOST_ITEMS:
                    arena().note(Need.ASKED, [site])
                    refuse(f"{path} is large")
        order = list(value) if type(copy) is set else []
        value = (dict if defaulting else type(copy)).copy(value)  # another thread may be changing it
        if base is dict or defaulting:  # past its own `__getitem__`
            name = self.guards.bind(f"dict.copy({name})")
        if isinstance(value, list):
            return self._list(value, copy, name, path, static)
        if isinstance(value, set):
            self._entries[slot_for(copy)] = self.guards.constant(value)
            self._require_keys(order, name, path)
            slot_for(copy).order = [self._key(item, path) for item in order]
            copy.update(slot_for(copy).order)
        else:
            copy.update(self._items(value, name, path, static))
            self._entries[slot_for(copy)] = self._entry(value, name)
        return copy

    def look_up(self, registry: Registry, key: Any) -> Any:
        """UNBOUND if it is absent."""
        if not _is_a_name(key):
            registry._refuse()
        if key in registry.original:
            return self.take(
                registry.original[key], f"{registry.source}[{key!r}]", f"{registry.path}[{key!r}]"
            )
        self.guards.require(f"{key!r} not in {registry.source}", f"the keys of {registry.path} changed")
        return UNBOUND

    def _list(self, value: list[Any], copy: list[Any], name: str, path: str, static: bool) -> Any:
        """A list whose length varies must not cost a compile for each length."""
        length = f"{path}.shape[0]"  # its name if the list becomes an array
        self.integers[length] = len(value)
        varies = not static and self.history is not None and self.history.has_varied(length, len(value))
        may_be_a_log = varies or (self.history is not None and current().rules_in_use)  # rules often keep one
        if may_be_a_log and path not in self.lists_read:
            start = integer(self.param(Value(INDEX, 0, 2**60), self.guards.bind(f"len({name})")).size)
            log = Log(name, f"the items of {path} are read", "pass an array", path, start, copy)
            original = self.originals[name]
            self.logs[slot_for(copy)] = log
            if type(original) is list:
                self._mutable[id(original)] = (log, name, original)
            self._entries[slot_for(copy)] = "[]"
            return log
        is_long = not static and len(value) > _MOST_SEPARATE_NUMBERS
        if (varies or is_long) and current().grows_lists and (dtype := _dtype_of_items(value)):
            constant = self.guards.constant
            self.guards.require(
                f"{{*map(type, {name})}} == {constant({type(value[0])})}", f"the items of {path} changed type"
            )
            array = self.guards.bind(f"{constant(np.array)}({name}, {constant(dtype)})")
            table, is_weak = self.take(np.array(value, dtype), array, path), type(value[0]) in PYTHON_DTYPES
            self._entries[slot_for(copy)] = f"{array}.tolist()" if is_weak else f"[*{array}]"
            with builder().for_good():
                item = Scalar(Value(Type(dtype)), weak=is_weak)
                rows = forms.rows_for(
                    slot_for(copy), [forms.opened(item, regions.Region())], regions.Region()
                )
                copy.append(rows.holding(table.extents[0], [table.value]))
        elif is_long and current().grows_lists and (table := stacking.stacked(value)) is not None:
            copy.append(self._stacked(value, table, copy, name, path))
        else:
            copy.extend(self._items(value, name, path, static).values())
            self._entries[slot_for(copy)] = self._entry(value, name)
        return copy

    def _stacked(self, value: list[Any], table: Any, copy: list[Any], name: str, path: str) -> Any:
        """Its items are copies, so writing one or giving it out is refused, and the list is taken apart."""
        whole = self.take(table, f"{self.guards.constant(stacking.stacked)}({name})", path)
        self._entries[slot_for(copy)] = self.guards.bind(f"[*{name}]")
        self.keep_unwritten(value, name, f"an item of {path}", stacking.overlaps)
        item = ArrayForm(whole.dtype, whole.extents[1:], is_untraced=True)
        with builder().for_good():
            return forms.Rows(slot_for(copy), item).holding(whole.extents[0], [whole.value])

    def keep_unwritten(
        self, thing: Any, source: str, what: str, overlaps: Callable[[Any, Any], bool]
    ) -> None:
        """For something that is read where a write to an array that it overlaps would not be seen."""
        self._unwatched[source, overlaps] = thing, what

    def _guard_unwatched(self) -> None:
        for ((source, test), (thing, what)), storage in itertools.product(
            self._unwatched.items(), self.written
        ):
            memory, name = self._memories[storage]
            overlaps = test(thing, memory)
            condition = f"{self.guards.constant(test)}({source}, {name}) is {overlaps}"
            self.guards.require(condition, f"what {what} overlaps changed")
            if overlaps:
                refuse(f"{what} shares memory with an array that is written", "pass a copy of one of them")

    def _instance(self, value: Any, name: str, path: str) -> Any:
        kind = type(value)
        if hasattr(kind, "__array__") or hasattr(kind, "__array_ufunc__"):
            cause = f"{path} is a {kind.__name__}, which does not behave like a plain array"
            return Foreign(name, cause, "pass `np.asarray(...)` of it, if that is what you mean")
        if not (libraries.is_plain_class(kind) or kind is threading.local or container_classes.base_of(kind)):
            return Foreign(
                name,
                f"{path} is a {kind.__name__}, which compiled code cannot use",
                "pass arrays and numbers",
            )
        namespace = getattr(value, "__dict__", value) if kind.__dictoffset__ else value
        if namespace is not value and self._namespaces.setdefault(id(namespace), value) is not value:
            return Foreign(name, f"{path} shares its `__dict__` with another object", "use one object")
        lookup = self.guards.constant(kind.__getattribute__)
        self.guards.require(
            f"{self.guards.constant(kind)}.__getattribute__ is {lookup}", f"{kind.__name__} changed"
        )
        self._mutable[id(value)] = (Instance(kind, value, name, path), name, value)
        return self._mutable[id(value)][0]

    def _require_distinct(self, names: Collection[str], reason: str) -> None:
        if len(names) > 1:
            self.guards.require(f"len({{*map(id, ({', '.join(names)}))}}) == {len(names)}", reason)

    def finish(self) -> None:
        """Add the guards that depend on the whole capture."""
        changed = {self.targets[slot][0] for slot in current().heap.changed_externals}
        for _, name, value in self._mutable.values():
            others = [
                other
                for _, other, peer in self._mutable.values()
                if type(peer) is type(value) and other != name
            ]
            if name in changed and others:
                self.guards.require(
                    " and ".join(f"{name} is not {other}" for other in others),
                    "two arguments are now one object",
                )
        for source, name in itertools.product(arena().imports, changed):
            is_inside = arena().imported[source].holds(self.originals.get(name))
            self.guards.require(f"{source}.holds({name}) is {is_inside}", "a container is now inside another")
            if is_inside:
                refuse(f"{self.paths.get(name, 'an object')} is changed, and a large container holds it too")
        self._require_distinct(self.keys, "two keys are now one object")
        if tickets().are_compared:
            arrays = {n: self._memories[x][1] for x, n in tickets().blocks.items() if x in self._memories}
            self._require_distinct([*arrays.values(), *tickets().objects], "two arguments are now one object")
        self._gather_texts()
        self._guard_unwatched()
        self._guard_staged_copies()
        self._guard_small_sizes()


def surroundings() -> Outside:
    """Those of the capture in progress."""
    return cast(Outside, current().outside)


def _is_a_registry(value: Any) -> bool:
    is_long = type(value) is dict and len(value) > _MOST_SEPARATE_NUMBERS and _is_a_name(next(iter(value)))
    return is_long and not any(issubclass(type(x), numbers.Number | np.ndarray) for x in list(value.values()))


def _is_a_name(key: Any) -> bool:
    return type(key) is str or (type(key) is tuple and all(map(_is_a_name, key)))


def _leaves_if_many(container: Any) -> set[str]:
    """Their kinds, if it has so many that each had better not be a parameter or a guard."""
    count, level, seen, kinds = 0, [container], {id(container)}, {"numbers"}
    while level and count <= _MOST_NESTED_NUMBERS:
        holders = (vars(x) if libraries.is_record(type(x)) else x for x in level)
        level = [y for x in holders for y in (x.values() if isinstance(x, dict) else x)]
        count += len(level)
        if not all(isinstance(x, (int, float, np.number, tuple, *_CONTAINERS)) for x in level):
            kinds.add("others")
        level = [x for x in level if not isinstance(x, int | float | np.number | np.bool_ | str | None)]
        level = [x for x in level if type(x) not in libraries.DATES]
        if not all(isinstance(x, (tuple, *_CONTAINERS)) or libraries.is_record(type(x)) for x in level):
            return set()
        level = [x for x in level if id(x) not in seen]
        seen.update(map(id, level))
    return kinds if count > _MOST_NESTED_NUMBERS else set()


def _is_ordinary(array: Any) -> bool:
    return array.dtype in dtypes.SUPPORTED and staging.is_regular(array)


def _dtype_of_items(items: list[Any]) -> dtypes.DType | None:
    """None unless they are numbers of one type."""
    if len({*map(type, items)}) != 1:
        return None
    if isinstance(items[0], np.generic):
        return items[0].dtype if items[0].dtype in dtypes.SUPPORTED else None
    if type(items[0]) is int and max(map(abs, items)) > sizes.INT64_MAX:
        return None
    return PYTHON_DTYPES.get(type(items[0]))
