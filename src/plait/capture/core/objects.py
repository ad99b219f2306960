"""What capture has in place of the user's functions and objects, and of values whose kind varies."""

from __future__ import annotations

import ast
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from plait.capture.core.arena import Stored
from plait.capture.core.errors import NeedsUnrolling, Unsupported
from plait.capture.core.heap import UNBOUND, Cell, now
from plait.capture.core.trace import builder, current, is_capturing, refuse
from plait.capture.core.tracers import BINARY, Symbolic
from plait.ir.graph import Block, Value


class Invocable(Symbolic):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return current().language.call(self, args, kwargs)


@dataclass(eq=False)
class Function(Invocable):
    """A Python function: one of the user's, or one that captured code has defined."""

    name: str
    file: str
    globals: dict[str, Any]
    enclosing: Callable[[str], Cell | None]
    """Finds a variable of an enclosing function."""
    default: Callable[[str], Any]
    """Gives the default of a parameter, or UNBOUND."""
    node: ast.FunctionDef | ast.Lambda | None = None
    original: Any = None
    source: str | None = None
    born: int = field(default_factory=now)
    is_inline: bool = False
    """Whether it is Plait's own, so that its lines count as the line that calls it."""
    python_type = types.FunctionType

    def reads_locals(self) -> bool:
        """Whether it has variables of a function that is being captured."""
        names = (x.id for x in ast.walk(self.node) if isinstance(x, ast.Name)) if self.node else ()
        return self.source is None and any(map(self.enclosing, names))

    @property
    def __name__(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(eq=False)
class Partial(Invocable):
    """A bound method or a `functools.partial`."""

    func: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


class Transformed(Partial):
    """A transformation of a function. Unlike a partial, it binds to an instance as a method does."""


@dataclass
class Descriptor:
    """A property, a cached property, a static method or a class method."""

    kind: type
    getter: Any
    setter: Any = None


class Wrapper:
    """A callable that capture sees through, such as a compiled function: `transform(function, ...)`."""

    function: Any
    transform: Callable[..., Any] | None = None
    precision: Any = None


class Instance(Invocable):
    """An object of a Python class. Its attributes are cells, read on demand if it is the caller's."""

    __slots__ = ("_block", "_born", "_cells", "_class", "_original", "_path", "_source", "_whole")
    _class: type
    _cells: dict[str, Cell]
    _born: int
    _block: Block
    _original: Any
    _source: str | None
    _path: str
    _whole: Cell
    """Holds nothing. To pin it is to pin every attribute, even one that the object does not have yet."""

    def __init__(self, cls: type, original: Any = None, source: str | None = None, path: str = "") -> None:
        state: dict[str, Any] = {"_class": cls, "_original": original, "_source": source, "_path": path}
        state |= {"_born": 0 if source else now(), "_block": builder().block, "_cells": {}}
        state["_whole"] = Cell(f"a {cls.__name__}")
        for name, value in state.items():
            object.__setattr__(self, name, value)

    @property
    def python_type(self) -> type:
        return self._class

    def __getattr__(self, name: str) -> Any:
        return current().language.expose(getattr_of(self, name))

    def __bool__(self) -> bool:
        return bool(current().language.call(bool, (self,), {}))

    def __hash__(self) -> int:
        if is_capturing() and has_own_hash(self):
            cause = (
                f"a {self._class.__name__} has its own `==`, and is a key of a dict or a set of the caller's"
            )
            refuse(cause, "use tuples as keys", NeedsUnrolling)
        if is_capturing() and self._source:
            current().outside.keys[self._source] = None
        if is_capturing() and self._whole in current().heap.pinned:
            current().language.blame_copies()
            refuse(
                "an object is used as a key, but which one it is depends on run-time values",
                kind=NeedsUnrolling,
            )
        return object.__hash__(self)

    def __contains__(self, item: Any) -> bool:
        return bool(current().language.call(operator.contains, (self, item), {}))

    def __iter__(self) -> Iterator[Any]:
        return iter(current().language.call(list, (self,), {}))

    def __setattr__(self, name: str, value: Any) -> None:
        current().language.call(setattr, (self, name, value), {})


_OPERATORS = [*BINARY, *("r" + name for name in BINARY), "lt", "le", "gt", "ge"]


def _forward(operation: str) -> Callable[..., Any]:
    name = f"__{operation}__"

    def method(self: Instance, *args: Any) -> Any:
        if operation in _OPERATORS and current().outside.class_member(self._class, name) in (
            UNBOUND,
            getattr(object, name, UNBOUND),
        ):
            return NotImplemented
        return getattr_of(self, name)(*args)

    return method


def getattr_of(value: Any, name: str) -> Any:
    return current().language.call(getattr, (value, name), {})


for _name in (*_OPERATORS, "neg", "pos", "abs", "invert", "getitem", "setitem"):
    setattr(Instance, f"__{_name}__", _forward(_name))


class StoredInstance(Stored, Instance):
    """An object whose attributes are in native memory."""

    def _read(self, name: str) -> Any:
        raise NotImplementedError

    def _write(self, name: str, value: Any) -> None:
        raise NotImplementedError


def cell_of(instance: Instance, name: str) -> Cell:
    if isinstance(instance, StoredInstance):
        return Cell(name, instance._read(name))
    cells = instance._cells
    if name not in cells:
        if instance._source is None:
            cells[name] = Cell(f"the attribute `{name}`")
            cells[name].born = instance._born
        else:
            cells[name] = current().outside.attribute(instance, name)
    return cells[name]


def own_attributes(instance: Instance) -> dict[str, Any]:
    """In the order in which they were first set."""
    if isinstance(instance, StoredInstance):
        instance._refuse()
    given = () if instance._source is None else current().outside.attribute_names(instance)
    cells = {name: cell_of(instance, name) for name in given} | instance._cells
    return {name: cell.value for name, cell in cells.items() if cell.value is not UNBOUND}


def set_own(instance: Instance, name: str, value: Any) -> None:
    if isinstance(instance, StoredInstance):
        return instance._write(name, value)
    cell = cell_of(instance, name)
    if cell.value is UNBOUND:  # a lookup may have made the cell earlier
        instance._cells[name] = instance._cells.pop(name)
    current().heap.set(cell, value)
    if instance._whole in current().heap.pinned:
        current().heap.on_pinned(cell)


def new_instance(cls: type, attributes: dict[str, Any]) -> Instance:
    instance = Instance(cls)
    for name, value in attributes.items():
        cell_of(instance, name).value = value
    return instance


@dataclass(eq=False)
class Either(Symbolic):
    """One of several values that no single run-time value can stand for, such as None and an array."""

    number: Value
    options: Sequence[Any]

    def _refuse(self, *args: Any) -> NoReturn:
        cause = "the kind of this value depends on run-time control flow"
        refuse(cause, "give it one type and rank", NeedsUnrolling)

    __bool__ = __hash__ = __index__ = __iter__ = __len__ = __str__ = __lt__ = __gt__ = _refuse
    __getitem__ = __array__ = __float__ = __neg__ = __abs__ = __le__ = __ge__ = _refuse


for _name in (f"__{prefix}{operation}__" for operation in BINARY for prefix in ("", "r")):
    setattr(Either, _name, Either._refuse)


def has_own_hash(value: Any) -> bool:
    """Or none at all, as it has only its own `==`."""
    return isinstance(value, Instance) and value._class.__hash__ is not object.__hash__


def is_maybe_unbound(value: Any) -> bool:
    return isinstance(value, Either) and any(option is UNBOUND for option in value.options)


@dataclass(eq=False)
class Namespace(Symbolic):
    """An object's `__dict__`."""

    instance: Instance
    python_type = dict

    def _refuse(self, *args: Any) -> NoReturn:
        refuse("this is not supported on an object's `__dict__`", "use a copy of it")

    __bool__ = __iter__ = __len__ = __str__ = __format__ = __getitem__ = __contains__ = _refuse


@dataclass(eq=False)
class Foreign(Symbolic):
    """Something of the caller's that can be passed along, but not used."""

    source: str
    cause: str
    fix: str

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(self.cause, self.fix, Unsupported)

    __getattr__ = __getitem__ = __setitem__ = __iter__ = __len__ = __bool__ = __contains__ = _refuse
    __index__ = __float__ = __array__ = __str__ = __format__ = __lt__ = __gt__ = _refuse


@dataclass(eq=False)
class Registry(Foreign):
    """A large dict of objects by name, such as `sys.modules`. Only the keys asked for are guarded."""

    path: str
    original: Mapping[str, Any]


@dataclass(eq=False)
class Log(Foreign):
    """A list of the caller's that grows from call to call. It is added to without reading its items."""

    path: str
    start: Any
    """Its length on entry."""
    added: list[Any]
