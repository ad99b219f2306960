"""The caller's functions, variables, attributes and classes, which are guarded as they are looked up."""

from __future__ import annotations

import abc
import functools
import inspect
import threading
import types
from typing import Any

import numpy as np

from plait.capture.core import container_classes, libraries, mirrors
from plait.capture.core.container_classes import ITEMS, MEMBERS
from plait.capture.core.guards import History
from plait.capture.core.heap import UNBOUND, Cell, Slot
from plait.capture.core.inputs import Inputs
from plait.capture.core.objects import (
    Descriptor,
    Function,
    Instance,
    Wrapper,
)

_DESCRIPTOR_PARTS: dict[type, tuple[str, ...]] = {
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_OF_BUILTINS = types.MethodDescriptorType | types.WrapperDescriptorType
_EMPTY_CELL = types.CellType()


class Definitions(Inputs, abc.ABC):
    def __init__(self, history: History | None, assume_large: bool) -> None:
        super().__init__(history, assume_large)
        self.targets: dict[Slot, tuple[str, str | None, bool]] = {}
        """Where a slot is written back: an object, a name in it, and whether that is an attribute."""
        self._entries: dict[Slot, str] = {}
        """An expression for what the guards read from each of those slots."""
        self.originals: dict[str, Any] = {}
        """The caller's objects, by their variables in the guards."""
        self._mutable: dict[int, tuple[Any, str, Any]] = {}
        self._variables: dict[tuple[int, str], Cell] = {}

    @abc.abstractmethod
    def take(self, value: Any, expression: str, path: str, static: bool = False) -> Any:
        """What stands for a value that this expression gives. `path` is how the user would name it."""

    @abc.abstractmethod
    def _container(self, value: Any, name: str, path: str, static: bool) -> Any: ...

    def _require_type(self, value: Any, name: str, path: str) -> None:
        self.guards.require(
            f"type({name}) is {self.guards.constant(type(value))}", f"the type of {path} changed"
        )

    def _field(self, value: Any, name: str, path: str, field: str) -> Any:
        return self.take(
            getattr(value, field), f"{name}.{field}", path if field == "__self__" else f"{path}.{field}"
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

    def _cell(self, label: str, value: Any, target: tuple[str, str, bool], read: str) -> Cell:
        """`read` is the expression from which the value was taken."""
        cell = Cell(label, value, external=True)
        self.targets[cell] = target
        self._entries[cell] = self.guards.constant(UNBOUND) if value is UNBOUND else self.guards.bind(read)
        return cell

    def _closure_cell(self, real: types.CellType, expression: str, variable: str) -> Cell:
        name = self.guards.bind(expression)
        self.originals[name] = real
        if id(real) in self._mutable:
            self.guards.require(
                f"{name} is {self._mutable[id(real)][1]}", f"the closure of `{variable}` changed"
            )
        else:
            if real == _EMPTY_CELL:
                self.guards.require(f"{name} == {self.guards.constant(_EMPTY_CELL)}", f"{variable} was set")
                value = UNBOUND
            else:
                value = self.take(real.cell_contents, f"{name}.cell_contents", variable)
            cell = self._cell(variable, value, (name, "cell_contents", True), f"{name}.cell_contents")
            self._mutable[id(real)] = (cell, name, real)
        return self._mutable[id(real)][0]

    def variable(self, namespace: dict[str, Any], name: str) -> Cell:
        """A global variable."""
        if (id(namespace), name) not in self._variables:
            holder, value = self.guards.constant(namespace), UNBOUND
            if name in namespace:
                value = self.take(namespace[name], f"{holder}[{name!r}]", name)
            else:
                self.guards.require(f"{name!r} not in {holder}", f"{name} was defined")
            self._variables[id(namespace), name] = self._cell(
                name, value, (holder, name, False), f"{holder}[{name!r}]"
            )
        return self._variables[id(namespace), name]

    def setting(self, holder: Any, name: str, read: str, path: str) -> Cell:
        """A property of one fixed object. `read` is an expression for its value."""
        value = self.take(getattr(holder, name), read, path, static=True)
        return self._cell(path, value, (self.guards.constant(holder), name, True), read)

    def attribute(self, instance: Instance, name: str) -> Cell:
        """An attribute that the object itself holds."""
        real, source, path, value = instance._original, instance._source, f"{instance._path}.{name}", UNBOUND
        assert source is not None
        if name in (ITEMS, MEMBERS):
            is_there = name == self._name_of_contents(instance)
            return Cell(
                path, self._container(real, source, instance._path, False) if is_there else UNBOUND, True
            )
        slot = inspect.getattr_static(type(real), name, None)
        if isinstance(slot, types.MemberDescriptorType):
            present, test, read = (
                hasattr(real, name),
                f"hasattr({source}, {name!r})",
                f"getattr({source}, {name!r})",
            )
        else:
            has_dict = bool(type(real).__dictoffset__) or type(real) is threading.local
            holder = f"{source}.__dict__" if has_dict else "()"
            present, test, read = (
                has_dict and name in real.__dict__,
                f"{name!r} in {holder}",
                f"{holder}[{name!r}]",
            )
        # The `__dict__` of a `local` is the calling thread's.
        is_by_dict = type(real) is threading.local or mirrors.is_intercepted(type(real), name)
        if present:
            found = vars(real)[name] if is_by_dict else object.__getattribute__(real, name)
            value = self.take(found, read, path)
        else:
            self.guards.require(f"not {test}", f"{path} was set")
        target = (self.guards.bind(f"{source}.__dict__"), name, False) if is_by_dict else (source, name, True)
        return self._cell(path, value, target, read)

    def _name_of_contents(self, instance: Instance) -> str:
        real, source = instance._original, instance._source
        container_classes.guard_members(type(real), self.guards)
        is_namespace = container_classes.is_own_namespace(real)
        if type(real).__dictoffset__:
            self.guards.require(
                f"({source}.__dict__ is {source}) is {is_namespace}", f"{instance._path} changed"
            )
        return MEMBERS if is_namespace else ITEMS

    def attribute_names(self, instance: Instance) -> list[str]:
        real = instance._original
        contents = [self._name_of_contents(instance)] if isinstance(real, dict | list) else []
        if contents and (contents == [MEMBERS] or not type(real).__dictoffset__):
            return contents
        names = list(getattr(real, "__dict__", ()))
        if hasattr(real, "__dict__"):
            self.guards.require(
                f"[*{instance._source}.__dict__] == {names}", f"the attributes of {instance._path} changed"
            )
        return (
            contents
            + names
            + [
                name
                for name, member in inspect.getmembers(type(real))
                if isinstance(member, types.MemberDescriptorType)
            ]
        )

    def require_same(self, owner: Any, name: str) -> Any:
        """An attribute that is compiled in."""
        value, constant = getattr(owner, name), self.guards.constant
        label = getattr(owner, "__name__", type(owner).__name__)
        self.guards.require(f"{constant(owner)}.{name} == {constant(value)}", f"{label}.{name} changed")
        return value

    def is_subclass(self, cls: type, classes: Any) -> bool:
        """Bases can be replaced, and an abstract class can adopt others."""
        answer, constant = issubclass(cls, classes), self.guards.constant
        asked = classes if isinstance(classes, tuple) else (classes,)
        if not libraries.is_library(libraries.package_of(cls)) or any(
            isinstance(x, abc.ABCMeta) and not (answer and libraries.is_library(libraries.package_of(x)))
            for x in asked
        ):
            condition = f"issubclass({constant(cls)}, {constant(classes)}) == {answer}"
            self.guards.require(condition, f"the bases of {cls.__name__} changed")
        return answer

    def class_member(self, cls: type, name: str, after: type | None = None) -> Any:
        """What the class or a base defines, as it is stored, or UNBOUND. `after` is as for `super`."""
        guards, path = self.guards, f"{cls.__name__}.{name}"
        self.require_same(cls, "__mro__")
        for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
            holder = guards.constant(base.__dict__) if base is not object else "{}"
            if (id(base), name) in self._variables:
                return self._variables[id(base), name].value
            if name not in base.__dict__:
                guards.require(f"{name!r} not in {holder}", f"{path} was defined")
                continue
            member, read = base.__dict__[name], f"{holder}[{name!r}]"
            if base is object or isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType):
                return member
            if isinstance(member, _OF_BUILTINS) and member.__objclass__ in (dict, list, np.ndarray):
                guards.require(f"{read} is {guards.constant(member)}", f"{path} changed")
                return member
            if type(member) not in _DESCRIPTOR_PARTS:
                return self.take(member, read, path)
            self._require_type(member, read, path)
            parts = _DESCRIPTOR_PARTS[type(member)]
            return Descriptor(type(member), *(self._field(member, read, path, part) for part in parts))
        return UNBOUND

    def class_variable(self, cls: type, name: str) -> Cell:
        """An attribute that the class itself holds, in order to set it."""
        if (id(cls), name) not in self._variables:
            target = (self.guards.constant(cls), name, True)
            value, read = self.class_member(cls, name), f"{target[0]}.__dict__[{name!r}]"
            self._variables[id(cls), name] = self._cell(f"{cls.__name__}.{name}", value, target, read)
        return self._variables[id(cls), name]

    def library_member(self, module: types.ModuleType, name: str, value: Any) -> Any:
        """What a library's module holds. Even that can be replaced, as `sys.stdout` often is."""
        guards, path = self.guards, f"{module.__name__}.{name}"
        if name not in vars(module):
            return value
        read = f"{guards.constant(vars(module))}[{name!r}]"
        is_users = isinstance(value, types.FunctionType | Wrapper) and not libraries.is_library(
            libraries.package_of(value)
        )
        is_fixed = callable(value) or isinstance(value, int | float | complex | tuple)
        if is_users or not (is_fixed or libraries.package_of(module) in libraries.NUMERIC):
            return self.take(value, read, path)
        guards.require(f"{read} is {guards.constant(value)}", f"{path} changed")
        return value
