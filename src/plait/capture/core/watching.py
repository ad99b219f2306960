"""Notices a change to anything that code which ran directly on tracers may have read.

Its reads cannot be seen, so they are overestimated: whatever can be reached from what it was given,
through containers, closures, and the attributes and globals whose names occur in the code on the way.
"""

from __future__ import annotations

import contextvars
import dis
import functools
import itertools
import operator
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np

from plait.capture.core import libraries
from plait.capture.core.objects import Wrapper
from plait.capture.core.tracers import Symbolic
from plait.mesh.digests import digest

_ATOMS = (int, float, complex, str, bytes, np.generic, np.dtype, range, slice, type(None))
_NOT_ENTERED = (*_ATOMS, types.CodeType, Symbolic, Wrapper)  # capture guards the last two
_CONTAINERS = (list, dict, set, deque, bytearray)
_READING_ANY_ATTRIBUTE = frozenset(["getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"])
_CONTENTS, _ABSENT = "", object()
_live: weakref.WeakSet[Watch] = weakref.WeakSet()
PERIOD: contextvars.ContextVar[object] = contextvars.ContextVar("plait_steady_period", default=None)
"""An object that stands for a period in which none of the user's code runs, so that one look will do."""


def _names_in(code: types.CodeType) -> set[str]:
    names = {*code.co_names, *(x for x in code.co_consts if isinstance(x, str) and x.isidentifier())}
    return names.union(*(_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)))


def _cells_used_by(function: types.FunctionType) -> list[types.CellType]:
    """Rewritten code has the closure of the original, but may not need all of it."""
    if not function.__closure__:
        return []
    used = {step.argval for step in dis.get_instructions(function) if step.opcode not in dis.hasconst}
    used |= {"__class__"}
    return [cell for name, cell in zip(function.__code__.co_freevars, function.__closure__) if name in used]


def _functions_of(member: Any) -> list[Any]:
    """What a class's member, a bound method or a decorator calls."""
    if isinstance(member, property):
        return [member.fget]
    if isinstance(member, functools.partial | functools.partialmethod):
        return [member.func, member.args, member.keywords]
    if isinstance(member, types.MethodType):
        return [member.__func__, member.__self__]
    if isinstance(member, types.BuiltinMethodType):
        return [member.__self__]
    if isinstance(member, functools.cached_property):
        return [member.func]
    if isinstance(member, staticmethod | classmethod):
        return [member.__func__]
    wrapped = getattr(member, "__dict__", {}).get("__wrapped__")
    return [] if wrapped is None else [wrapped]


@functools.cache
def _names_used_by(cls: type) -> frozenset[str]:
    names, waiting = {"__call__", *vars(cls)}, list(vars(cls).values())
    while waiting:
        member = waiting.pop()
        waiting += _functions_of(member)
        if isinstance(member, types.FunctionType):
            names |= _names_in(member.__code__)
    return frozenset(names)


def is_installed(package: str) -> bool:
    """Only the user's own modules and classes are looked into. A library's would lead to all of it."""
    parts = PurePath(getattr(sys.modules.get(package), "__file__", None) or "").parts
    return libraries.is_library(package) or "site-packages" in parts or "dist-packages" in parts


def _are_alike(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_are_alike, first, second))
    if isinstance(first, np.generic):
        return bool(first.tobytes() == second.tobytes())
    return isinstance(first, _ATOMS) and repr(first) == repr(second)


def _is_traced(value: Any) -> bool:
    return any(map(_is_traced, value)) if isinstance(value, tuple) else isinstance(value, Symbolic)


def _is_data(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return isinstance(value, (*_ATOMS, Symbolic, np.ndarray))


def _put_back(holder: Any, key: str, old: Any) -> None:
    if key != _CONTENTS and old is not _ABSENT:
        put: Any = setattr if isinstance(holder, type | types.ModuleType) else object.__setattr__
        (dict.__setitem__ if isinstance(holder, dict) else put)(holder, key, old)
    elif key == _CONTENTS and isinstance(holder, list):
        holder[:] = old
    elif key == _CONTENTS and isinstance(holder, dict):
        holder.clear()
        holder.update(dict(zip(old[: len(old) // 2], old[len(old) // 2 :])))  # Keras's takes no pairs


def _contents(holder: Any) -> dict[str, Any]:
    if isinstance(holder, np.ndarray):
        return {_CONTENTS: (holder.shape, tuple(holder.flat) if holder.dtype == object else digest([holder]))}
    if isinstance(holder, types.FunctionType):
        return {_CONTENTS: (holder.__code__, holder.__defaults__, holder.__kwdefaults__)}
    return {_CONTENTS: (*holder, *holder.values()) if isinstance(holder, dict) else tuple(holder)}


def _attributes(holder: Any, names: Iterable[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        try:
            found[name] = getattr(holder, name)
        except (AttributeError, ValueError):  # an empty slot or cell
            continue
    return found


def _among(namespace: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


@dataclass(eq=False)
class _Record:
    """The watched part of one object."""

    holder: Any
    read: Callable[[], dict[str, Any]]
    views: tuple[Iterable[Any], ...] = ()
    """While these give the same objects, `read` would give the same too."""
    expected: dict[str, Any] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    """What the traced code itself changed."""

    def changes(self) -> Iterator[tuple[str, Any]]:
        now = self.read()
        for key in now.keys() | self.expected.keys():
            if not _are_alike(value := now.get(key, _ABSENT), self.expected.get(key, _ABSENT)):
                yield key, value


class Watch:
    """Call it to learn whether all is as the trace left it. The first call must follow the trace at once."""

    def __init__(self, packages: Collection[str], ignored: Collection[str], taken: Mapping[str, Any]) -> None:
        """`packages` are the framework's, whose code reads `ignored` only for its own bookkeeping.

        `taken` are the outside values of captured code, which may read the framework's objects too.
        """
        self._packages, self._ignored = packages, frozenset(ignored)
        self._taken: Mapping[str, Any] | None = taken
        self._settling = threading.Lock()
        self._names: set[str] = set()
        self._framework_names: dict[type, frozenset[str]] = {}
        self._visited: dict[int, Any] = {}
        self._records: list[_Record] = []
        self._waiting: list[Any] = []
        self._left: dict[tuple[int, str], Any] = {}
        self._views: list[Iterable[Any]] = []
        self._viewed: list[Any] = []
        self._unviewed: list[_Record] = []
        self._verdict: tuple[object, bool] = None, False

    def _is_frameworks(self, cls: type) -> bool:
        return any(libraries.package_of(base) in self._packages for base in cls.__mro__)

    def add(self, *roots: Any) -> None:
        self._waiting += roots
        known = len(self._names)
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            for record in self._records if len(self._names) > known else ():
                self._expect(record, record.read() | record.expected)
            known = len(self._names)

    def _expect(self, record: _Record, values: dict[str, Any]) -> None:
        self._waiting += (value for key, value in values.items() if record.expected.get(key) is not value)
        record.expected = values

    def _watch(self, holder: Any, read: Callable[[], dict[str, Any]], *views: Iterable[Any]) -> None:
        self._records.append(_Record(holder, read, views))
        self._expect(self._records[-1], read())

    def _visit(self, value: Any) -> None:
        if isinstance(value, _NOT_ENTERED) or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, tuple | frozenset):
            self._waiting += value
        elif isinstance(value, np.ndarray):
            self._watch(value, functools.partial(_contents, value))
        elif isinstance(value, _CONTAINERS):
            views = (value, value.values()) if isinstance(value, dict) else (value,)
            self._watch(value, functools.partial(_contents, value), *views)
        elif isinstance(value, types.CellType):
            self._watch(value, functools.partial(_attributes, value, ["cell_contents"]))
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType):
            if (package := libraries.package_of(value)) not in self._packages and not is_installed(package):
                self._watch(value, functools.partial(_among, vars(value), self._names))
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit_object(value)

    def _visit_function(self, function: types.FunctionType) -> None:
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        if package in self._packages or libraries.is_library(package):  # it may wrap one of the user's
            for cell in function.__closure__ or ():
                self._waiting += _attributes(cell, ["cell_contents"]).values()
            return
        names = _names_in(function.__code__)
        self._names |= names
        self._waiting += _cells_used_by(function)
        self._watch(function, functools.partial(_contents, function))
        self._watch(function.__globals__, functools.partial(_among, function.__globals__, names))
        self._watch_attributes(function, vars(function), type(function))

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__:
            package = libraries.package_of(base)
            is_users = package not in self._packages and not libraries.is_library(package)
            if is_users and (self._is_frameworks(cls) or not is_installed(package)):
                self._watch_attributes(base, vars(base), cls)

    def _visit_object(self, value: Any) -> None:
        cls = type(value)
        self._waiting += [cls, *_functions_of(value)]
        if libraries.package_of(cls) == "plait":
            return
        if isinstance(namespace := getattr(value, "__dict__", None), dict):
            self._watch_attributes(value, namespace, cls)
        members = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
        if slots := [name for name, member in members if isinstance(member, types.MemberDescriptorType)]:
            self._watch(value, lambda: _attributes(value, self._names.intersection(slots)))

    def _watch_attributes(self, holder: Any, namespace: Mapping[str, Any], cls: type) -> None:
        if cls not in self._framework_names:
            bases = (base for base in cls.__mro__ if libraries.package_of(base) in self._packages)
            self._framework_names[cls] = frozenset().union(*map(_names_used_by, bases)) - self._ignored
        mentioned, ignored, frameworks = self._names, self._ignored, self._framework_names[cls]
        is_class = isinstance(holder, type)
        is_users = libraries.package_of(cls) not in self._packages

        def read() -> dict[str, Any]:
            reads_any = is_users and not mentioned.isdisjoint(_READING_ANY_ATTRIBUTE)
            return {
                name: value
                for name, value in namespace.copy().items()  # type: ignore[attr-defined]
                if name in mentioned
                or name in frameworks
                or (reads_any and name not in ignored and not (is_class and callable(value)))
                or (is_class and name.startswith("__") and callable(value) and name not in ignored)
            }

        self._watch(holder, read, namespace.values())

    def beyond(self, *roots: Any) -> Watch:
        """While tracing: a watch on all that these reach and this does not, such as what the trace made."""
        other = Watch(self._packages, self._ignored, {})
        other._visited, other._names = {**self._visited}, {*_READING_ANY_ATTRIBUTE}
        other.add(*roots)
        return other

    def holds_tracers(self) -> bool:
        return any(_is_traced(x) for record in self._records for x in record.expected.values())

    def functions(self) -> list[types.FunctionType]:
        return [value for value in self._visited.values() if isinstance(value, types.FunctionType)]

    def has_changes(self) -> bool:
        """While tracing: whether the code has changed anything that is watched."""
        return any(True for record in self._records for _ in record.changes())

    def take_back(self) -> None:
        """After a trace that failed: its counts, and the tensors that it has kept, unless it made more."""
        changed = [(record, key, value) for record in self._records for key, value in record.changes()]
        for record, key, value in changed:
            old = record.expected.get(key, ())
            new = [x for x in value if not any(x is y for y in old)] if key == _CONTENTS else [value]
            if key in self._framework_names.get(type(record.holder), ()) or not _is_data(new):
                return
        for record, key, _ in changed:
            _put_back(record.holder, key, record.expected.get(key, _ABSENT))

    def may_read(self, holder: Any, name: str | None) -> bool:
        """While tracing: whether the code can reach the object or, given a name, that attribute or global."""
        if name is None:
            return id(holder) in self._visited
        names = self._names | self._framework_names.get(type(holder), frozenset())
        is_named = name in names or not names.isdisjoint(_READING_ANY_ATTRIBUTE & self._names)
        return is_named and any(record.holder is holder for record in self._records)

    def tables(self) -> Iterator[tuple[Callable[[Any], None], Any]]:
        """The plain arrays that are held, each with a way to put another in its place."""
        for record in self._records:
            holder = record.holder
            if isinstance(holder, list):
                places = [(functools.partial(holder.__setitem__, k), x) for k, x in enumerate(holder)]
            elif isinstance(holder, dict):
                items = holder if _CONTENTS in record.expected else record.read()
                places = [(functools.partial(holder.__setitem__, key), x) for key, x in items.items()]
            else:
                put = type.__setattr__ if isinstance(holder, type) else object.__setattr__
                places = [(functools.partial(put, holder, key), x) for key, x in record.read().items()]
            yield from (place for place in places if type(place[1]) is np.ndarray)

    def _settle(self, taken: Mapping[str, Any]) -> None:
        for record in self._records:
            for key, value in record.changes():
                record.written.add(key)
                self._left[id(record.holder), key] = value
        for value in taken.values():
            if isinstance(value, types.FunctionType):
                self._names |= _names_in(value.__code__)
        for record in self._records:
            self._expect(record, record.read())
        self.add()
        self._unviewed = [record for record in self._records if not record.views]
        self._views = [
            view for record in self._records if record.views for view in (*record.views, [_ABSENT])
        ]
        self._viewed, self._taken = list(itertools.chain.from_iterable(self._views)), None
        self._visited.clear()
        _live.add(self)

    def _is_harmless(self, record: _Record, key: str, value: Any) -> bool:
        """Code that counts its calls, or keeps a tensor, must not make its own traces displace each other."""
        if key not in record.written:
            return False
        place = id(record.holder), key
        left = (watch._left[place] for watch in list(_live) if place in watch._left)
        return _is_traced(record.expected.get(key)) or any(_are_alike(value, x) for x in left)

    def __call__(self) -> bool:
        period, verdict = PERIOD.get(), self._verdict
        if period is None or period is not verdict[0]:
            verdict = self._verdict = period, self.is_unchanged()
        return verdict[1]

    def is_unchanged(self) -> bool:
        if self._taken is not None:
            with self._settling:
                if self._taken is not None:
                    self._settle(self._taken)
        viewed = list(itertools.chain.from_iterable(self._views))
        is_as_viewed = len(viewed) == len(self._viewed) and all(map(operator.is_, viewed, self._viewed))
        for record in self._unviewed if is_as_viewed else self._records:
            if not all(self._is_harmless(record, *change) for change in record.changes()):
                return False
        self._viewed = viewed
        return True
