"""Everything that capture reads from outside the function becomes a guard or an input of the program."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import types
from typing import Any

import numpy as np

from plait.capture import libraries
from plait.capture.guards import LARGE, Guards, History, Restart
from plait.capture.heap import UNBOUND, Cell, Slot
from plait.capture.lists import Range
from plait.capture.objects import Descriptor, Foreign, Function, Instance, Partial, Transformed, Wrapper
from plait.capture.storage import Storage
from plait.capture.trace import builder, current, refuse
from plait.capture.tracers import PYTHON_DTYPES, Array, Opaque, Scalar, integer
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import INT64
from plait.ir.graph import INDEX, OBJECT, Buffer, Type, Value
from plait.ir.sizes import Size, Symbol

_C_ORDER, _F_ORDER, _ALIGNED, _WRITEABLE = 0x1, 0x2, 0x100, 0x400
_BY_EQUALITY = (str, bytes, frozenset, np.dtype, np.bool_, types.BuiltinFunctionType, types.MethodWrapperType)
_BY_IDENTITY = (type(None), bool, type(...), type, types.ModuleType, np.ufunc, enum.Enum)
_MOST_ITEMS = 10_000


class Outside:
    def __init__(self, history: History | None, assume_large: bool = True) -> None:
        """Without a history, every integer is a constant."""
        self.guards, self.history, self.assume_large = Guards(), history, assume_large
        self.inputs: list[str] = []
        """The expression for each parameter of the program. That of an object is its key in `objects`."""
        self.in_memory_order: dict[str, str] = {}
        """For an array among the inputs, the expression for it with its axes in the order of its buffer's."""
        self.objects: list[str] = []
        self.integers: dict[str, int] = {}
        self.targets: dict[Slot, tuple[str, str | None, bool]] = {}
        """Where a slot is written back: an object, a name in it, and whether that is an attribute."""
        self.writes_arrays = False
        self._expressions: dict[Symbol, str] = {}
        self._symbols: dict[tuple[int, ...], Value] = {}
        self.originals: dict[str, Any] = {}
        """The caller's objects, by their variables in the guards."""
        self._taken: dict[str, Any] = {}
        self._mutable: dict[int, tuple[Any, str, Any]] = {}
        self._arrays: list[tuple[Any, Symbol]] = []
        self._variables: dict[tuple[int, str], Cell] = {}

    @property
    def is_symbolic(self) -> bool:
        return bool(self._symbols)

    def param(self, value: Value, expression: str) -> Value:
        builder().program.params.append(value)
        self.inputs.append(expression)
        self._expressions[value] = expression
        return value

    def object(self, expression: str) -> Value:
        key = "object " + expression
        if key not in self._taken:
            self._taken[key] = self.param(Value(OBJECT), str(len(self.objects)))
            self.objects.append(expression)
        return self._taken[key]  # type: ignore[no-any-return]

    def text(self, size: Size) -> str:
        """A Python expression for a size that depends only on the program's parameters."""
        return sizes.show(size, self._expressions.__getitem__)

    def take(self, value: Any, expression: str, path: str, static: bool = False) -> Any:
        """What stands for a value that this expression gives. `path` is how the user would name it."""
        name = self.guards.bind(expression)
        if name not in self._taken:
            self.originals[name] = value
            self._taken[name] = self._convert(value, name, path, static)
        return self._taken[name]

    def are_identical(self, first: str, second: str) -> bool:
        answer = self.originals[first] is self.originals[second]
        self.guards.require(
            f"({first} is {second}) == {answer}", "whether two arguments are one object changed"
        )
        return answer

    def _require_type(self, value: Any, name: str, path: str) -> None:
        self.guards.require(
            f"type({name}) is {self.guards.constant(type(value))}", f"the type of {path} changed"
        )

    def _convert(self, value: Any, name: str, path: str, static: bool) -> Any:
        guards, kind = self.guards, type(value)
        if isinstance(value, _BY_IDENTITY) or (libraries.owns(value) and not isinstance(value, _BY_EQUALITY)):
            guards.require(f"{name} is {guards.constant(value)}", f"{path} changed")
            return value
        self._require_type(value, name, path)
        if kind is np.ndarray:
            return self._array(value, name, path)
        if kind is int or isinstance(value, np.integer):
            return self._integer(value, name, path, static)
        if isinstance(value, _BY_EQUALITY):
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
            return getattr(kind, "_make", tuple)(self._items(value, name, path, static).values())
        if kind is types.FunctionType:
            return self._function(value, name, path)
        if kind is types.MethodType:
            return Partial(
                self._field(value, name, path, "__func__"), (self._field(value, name, path, "__self__"),)
            )
        if kind is functools.partial:
            return Partial(*(self._field(value, name, path, field) for field in ("func", "args", "keywords")))
        if isinstance(value, Wrapper):
            guards.require(f"{name}.transform == {guards.constant(value.transform)}", f"{path} changed")
            function = self.take(value.function, f"{name}.function", path)
            return function if value.transform is None else Transformed(value.transform, (function,))
        if (sample := libraries.stand_in(value)) is not None:
            return Opaque(self.object(name), sample)
        if id(value) in self._mutable:
            taken, first, _ = self._mutable[id(value)]
            guards.require(f"{name} is {first}", f"{path} is no longer the same object as another")
            return taken
        return (
            self._container(value, name, path, static)
            if kind in _CONTAINERS
            else self._instance(value, name, path)
        )

    def _field(self, value: Any, name: str, path: str, field: str) -> Any:
        return self.take(
            getattr(value, field), f"{name}.{field}", path if field == "__self__" else f"{path}.{field}"
        )

    def _items(self, value: Any, name: str, path: str, static: bool) -> dict[Any, Any]:
        guards = self.guards
        if len(value) > _MOST_ITEMS:
            refuse(f"{path} has more than {_MOST_ITEMS} items", "pass an array instead")
        if isinstance(value, dict):
            guards.require(f"[*{name}] == {guards.constant(list(value))}", f"the keys of {path} changed")
        else:
            guards.require(f"len({name}) == {len(value)}", f"the length of {path} changed")
        keys = list(value) if isinstance(value, dict) else range(len(value))
        texts = (repr(key) if type(key) in (int, str) else guards.constant(key) for key in keys)
        return {
            key: self.take(value[key], f"{name}[{text}]", f"{path}[{key!r}]", static)
            for key, text in zip(keys, texts)
        }

    def _container(self, value: Any, name: str, path: str, static: bool) -> Any:
        heap, copy = current().heap, type(value)()
        self._mutable[id(value)] = (copy, name, value)
        heap.adopt(copy, builder().program, external=True)
        self.targets[heap.slot_of(copy)] = (name, None, False)  # type: ignore[index]
        if isinstance(value, set):
            self.guards.require(f"{name} == {self.guards.constant(set(value))}", f"{path} changed")
            copy.update(value)
        else:
            items = self._items(value, name, path, static)
            copy.extend(items.values()) if isinstance(value, list) else copy.update(items)
        return copy

    def _instance(self, value: Any, name: str, path: str) -> Any:
        kind = type(value)
        if hasattr(kind, "__array__") or hasattr(kind, "__array_ufunc__"):
            cause = f"{path} is a {kind.__name__}, which does not behave like a plain array"
            return Foreign(name, cause, "pass `np.asarray(...)` of it, if that is what you mean")
        if not libraries.is_plain_class(kind):
            return Foreign(
                name,
                f"{path} is a {kind.__name__}, which compiled code cannot use",
                "pass arrays and numbers",
            )
        self._mutable[id(value)] = (Instance(kind, value, name, path), name, value)
        return self._mutable[id(value)][0]

    def _size(self, value: int, expression: str, path: str, is_extent: bool = False) -> Size:
        """A constant, which the caller must guard, until it has been seen to change."""
        self.integers[path] = value
        if self.history is None or not self.history.has_varied(path, value):
            return value
        if self.assume_large and value not in LARGE:
            raise Restart
        signature = (*self.history.signature(path, value), is_extent or self.assume_large)
        if signature in self._symbols:
            first = self._expressions[self._symbols[signature]]
            self.guards.require(f"{expression} == {first}", f"{path} no longer equals another size")
            return self._symbols[signature].size
        name = self.guards.bind(expression)
        low, high = (
            (LARGE[0], LARGE[-1])
            if self.assume_large
            else (0, 2**60)
            if is_extent
            else (sizes.INT64_MIN, sizes.INT64_MAX)
        )
        self.guards.require(
            f"{low} <= {name} <= {high}", f"{path} is too small or too large for the compiled code"
        )
        # A size that varies may well grow, so the cost models should not plan for a tiny one.
        self._symbols[signature] = self.param(Value(INDEX, low, high, max(value, 64)), name)
        return self._symbols[signature].size

    def _integer(self, value: Any, name: str, path: str, static: bool) -> Any:
        fits = sizes.INT64_MIN <= value <= sizes.INT64_MAX
        if isinstance(value, np.uint64) and not static:
            return Scalar(self.param(Value(Type(dtypes.UINT64)), name))
        size = (
            value
            if static or not fits
            else self._size(int(value), name if type(value) is int else f"int({name})", path)
        )
        if not isinstance(size, sizes.Poly):
            self.guards.require(f"{name} == {value}", f"{path} changed")
            return value
        with builder().back_in(builder().program):
            return (
                integer(size)
                if type(value) is int
                else Scalar(builder().cast(builder().size(size), value.dtype))
            )

    def _array(self, array: Any, name: str, path: str) -> Any:
        guards, itemsize = self.guards, array.itemsize
        guards.require(f"{name}.dtype == {guards.constant(array.dtype)}", f"the dtype of {path} changed")
        if array.dtype not in dtypes.SUPPORTED:
            return Foreign(
                name,
                f"{path} has the dtype {array.dtype}",
                "convert it to a native boolean, integer, float or complex dtype",
            )
        flags = array.flags.num
        is_regular = bool(flags & _ALIGNED) and not any(stride % itemsize for stride in array.strides)
        is_dense = flags & (_C_ORDER | _F_ORDER)
        # Whether it is writeable matters only if it is written: see `note_write`.
        mask = (
            _ALIGNED
            | (_C_ORDER if flags & _C_ORDER else _C_ORDER | _F_ORDER)
            | (0 if flags & _WRITEABLE else _WRITEABLE)
        )
        guards.require(
            f"{name}.flags.num & {mask} == {flags & mask}", f"the layout or the flags of {path} changed"
        )
        if not is_regular:
            guards.require(f"{name}.strides == {array.strides}", f"the strides of {path} changed")
            return Foreign(name, f"{path} is not aligned in memory", "pass a copy of it")
        extents = guards.bind(f"{name}.shape")
        shape = tuple(
            self._size(n, f"{extents}[{k}]", f"{path}.shape[{k}]", True) for k, n in enumerate(array.shape)
        )
        guards.require(
            f"{extents} == ({''.join(self.text(n) + ', ' for n in shape)})", f"the shape of {path} changed"
        )
        order = list(range(array.ndim))
        if not flags & _C_ORDER:
            order.sort(key=lambda k: -k if is_dense else -(abs(array.strides[k]) or 2**63))
        stored = tuple(shape[k] for k in order)
        strides = maps.c_strides(stored) if is_dense else self._strides(array, name, path, order, stored)
        region = Symbol()
        overlapping = [other for earlier, other in self._arrays if np.may_share_memory(array, earlier)]
        self._arrays.append((array, region))
        dtype = INT64 if array.dtype == INT64 else array.dtype
        buffer = self.param(Value(Buffer(dtype, stored, strides, frozenset([region, *overlapping]))), name)
        storage = Storage(buffer, builder().program, bool(flags & _WRITEABLE))
        storage.source = self.in_memory_order[name] = (
            name if order == sorted(order) else f"{name}.transpose({order})"
        )
        storage.argument = (name, path, not is_dense and _overlaps_itself(array))
        traced = Array(storage, maps.transpose(stored, [order.index(k) for k in range(array.ndim)]))
        traced.source = name
        return traced

    def _strides(
        self, array: Any, name: str, path: str, order: list[int], stored: sizes.Shape
    ) -> sizes.Shape:
        strides: dict[int, Size] = {}
        actual = self.guards.bind(f"{name}.strides")
        packed: tuple[int, Size] = (1, 1)  # the stride that would continue the axes so far without a gap
        for axis, extent in zip(order[::-1], stored[::-1]):
            step, where = array.strides[axis] // array.itemsize, f"{path}.strides[{axis}]"
            self.integers[where] = step
            if step == packed[0]:
                strides[axis] = packed[1]
            elif abs(step) > 1 and self.history is not None and self.history.has_varied(where, step):
                expression = self.guards.bind(f"{actual}[{axis}] // {array.itemsize}")
                strides[axis] = self.param(Value(INDEX, hint=step), expression).size
                if step < 0 or axis != order[-1]:
                    self.guards.require(
                        f"{expression} != {self.text(packed[1])}", f"the layout of {path} changed"
                    )
            else:
                strides[axis] = step
            packed = (step * array.shape[axis], strides[axis] * extent)
        wanted = "".join(self.text(strides[axis] * array.itemsize) + ", " for axis in range(array.ndim))
        self.guards.require(f"{actual} == ({wanted})", f"the strides of {path} changed")
        return tuple(strides[axis] for axis in order)

    def note_write(self, storage: Storage) -> None:
        assert storage.argument is not None
        name, path, overlaps_itself = storage.argument
        self.writes_arrays = True
        self.guards.require(f"{name}.flags.writeable", f"{path} is read-only")
        if overlaps_itself:
            refuse(f"{path} is written, but several of its elements share memory", "pass a copy of it")
        if sizes.all_symbols(storage.strides) - sizes.all_symbols(storage.shape):
            self.guards.require(
                f"not {self.guards.constant(_overlaps_itself)}({name})", f"{path} overlaps itself"
            )

    def _function(self, function: types.FunctionType, name: str, path: str) -> Function:
        guards, code = self.guards, function.__code__
        guards.require(f"{name}.__code__ is {guards.constant(code)}", f"{path} was redefined")
        guards.require(
            f"{name}.__globals__ is {guards.constant(function.__globals__)}", f"{path} was redefined"
        )
        positional = code.co_varnames[: code.co_argcount]

        @functools.cache
        def enclosing(variable: str) -> Cell | None:
            if variable not in code.co_freevars:
                return None
            position = code.co_freevars.index(variable)
            assert function.__closure__ is not None
            return self._closure_cell(
                function.__closure__[position], f"{name}.__closure__[{position}]", variable
            )

        def default(parameter: str) -> Any:
            if parameter not in positional:
                found = self._field(function, name, path, "__kwdefaults__") or {}
                return found.get(parameter, UNBOUND)
            distance = positional.index(parameter) - len(positional)
            if -distance > len(function.__defaults__ or ()):
                self._field(function, name, path, "__defaults__")
                return UNBOUND
            assert function.__defaults__ is not None
            return self.take(
                function.__defaults__[distance],
                f"{name}.__defaults__[{distance}]",
                f"the default of {parameter}",
            )

        return Function(
            code.co_qualname, code.co_filename, function.__globals__, enclosing, default, None, function, name
        )

    def _cell(self, label: str, value: Any, target: tuple[str, str, bool]) -> Cell:
        cell = Cell(label, value, external=True)
        self.targets[cell] = target
        return cell

    def _closure_cell(self, real: types.CellType, expression: str, variable: str) -> Cell:
        name = self.guards.bind(expression)
        if id(real) in self._mutable:
            self.guards.require(
                f"{name} is {self._mutable[id(real)][1]}", f"the closure of `{variable}` changed"
            )
        else:
            try:
                value = self.take(real.cell_contents, f"{name}.cell_contents", variable)
            except ValueError:
                refuse(
                    f"the variable `{variable}` of an enclosing function has no value yet",
                    "assign it before the call",
                )
            self._mutable[id(real)] = (self._cell(variable, value, (name, "cell_contents", True)), name, real)
        return self._mutable[id(real)][0]  # type: ignore[no-any-return]

    def variable(self, namespace: dict[str, Any], name: str) -> Cell:
        """A global variable."""
        if (id(namespace), name) not in self._variables:
            holder, value = self.guards.constant(namespace), UNBOUND
            if name in namespace:
                value = self.take(namespace[name], f"{holder}[{name!r}]", name)
            else:
                self.guards.require(f"{name!r} not in {holder}", f"{name} was defined")
            self._variables[id(namespace), name] = self._cell(name, value, (holder, name, False))
        return self._variables[id(namespace), name]

    def attribute(self, instance: Instance, name: str) -> Cell:
        """An attribute that the object itself holds."""
        real, source, path, value = instance._original, instance._source, f"{instance._path}.{name}", UNBOUND
        assert source is not None
        slot = inspect.getattr_static(type(real), name, None)
        if isinstance(slot, types.MemberDescriptorType):
            present, test, read = (
                hasattr(real, name),
                f"hasattr({source}, {name!r})",
                f"getattr({source}, {name!r})",
            )
        else:
            holder = f"{source}.__dict__" if hasattr(real, "__dict__") else "()"
            present, test, read = (
                name in getattr(real, "__dict__", ()),
                f"{name!r} in {holder}",
                f"{holder}[{name!r}]",
            )
        if present:
            value = self.take(object.__getattribute__(real, name), read, path)
        else:
            self.guards.require(f"not {test}", f"{path} was set")
        return self._cell(path, value, (source, name, True))

    def attribute_names(self, instance: Instance) -> list[str]:
        real = instance._original
        names = list(getattr(real, "__dict__", ()))
        if hasattr(real, "__dict__"):
            self.guards.require(
                f"[*{instance._source}.__dict__] == {names}", f"the attributes of {instance._path} changed"
            )
        return names + [
            name
            for name, member in inspect.getmembers(type(real))
            if isinstance(member, types.MemberDescriptorType)
        ]

    def class_member(self, cls: type, name: str, after: type | None = None) -> Any:
        """What the class or a base defines, as it is stored; UNBOUND if none does. `after` is as for `super`."""
        guards, path = self.guards, f"{cls.__name__}.{name}"
        for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
            holder = guards.constant(base.__dict__) if base is not object else "{}"
            if name not in base.__dict__:
                guards.require(f"{name!r} not in {holder}", f"{path} was defined")
                continue
            member, read = base.__dict__[name], f"{holder}[{name!r}]"
            if base is object or isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType):
                return member
            if type(member) not in (property, staticmethod, classmethod):
                return self.take(member, read, path)
            self._require_type(member, read, path)
            parts = ("fget", "fset") if type(member) is property else ("__func__",)
            return Descriptor(type(member), *(self._field(member, read, path, part) for part in parts))
        return UNBOUND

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
        if self._symbols and not self.assume_large:
            tests = (
                f"{LARGE[0]} <= {self._expressions[symbol]} <= {LARGE[-1]}"
                for symbol in self._symbols.values()
            )
            self.guards.require(f"not ({' and '.join(tests)})", "the sizes are now all large")


_CONTAINERS = (list, dict, set, collections.OrderedDict)


def _overlaps_itself(array: Any) -> bool:
    """Whether two elements might share memory."""
    reach = array.itemsize
    for stride, extent in sorted(
        (abs(stride), extent) for stride, extent in zip(array.strides, array.shape) if extent > 1
    ):
        if stride < reach:
            return bool(array.size)
        reach += stride * (extent - 1)
    return False
