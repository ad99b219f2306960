"""Finding modules, classes, globals and settings by name, and making the class of a named tuple."""

from __future__ import annotations

import collections
import importlib
import importlib.util
import os
import sys
import typing
from dataclasses import dataclass
from typing import Any, NoReturn

from plait.capture.core import control, libraries
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.objects import is_maybe_unbound
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, builder, current, fail, refuse
from plait.capture.core.tracers import Symbolic
from plait.capture.python import protocols

implements(typing.cast)(lambda typ, val: val)


def module_named(name: str) -> Any:
    if name not in sys.modules and not libraries.is_library(name.partition(".")[0]):
        refuse(f"importing {name} would run its code while compiling", "import it at the top of the file")
    with as_program():
        return importlib.import_module(name)


def imported_from(module: Any, name: str) -> Any:
    is_missing = libraries.is_library(libraries.package_of(module)) and not hasattr(module, name)
    if is_missing and not (
        hasattr(module, "__path__") and importlib.util.find_spec(f"{module.__name__}.{name}")
    ):
        condition = f"{name!r} not in {surroundings().guards.constant(vars(module))}"
        surroundings().guards.require(condition, f"{module.__name__}.{name} was defined")
        fail(ImportError(f"cannot import name '{name}' from '{module.__name__}'"))
    if is_missing:
        module_named(f"{module.__name__}.{name}")
    return current().language.call(getattr, (module, name), {})


@implements(importlib.import_module)
def _import_module(name: Any, package: Any = None) -> Any:
    if protocols.has_symbolic((name, package)):
        raise NotNative
    with as_program():
        name = importlib.util.resolve_name(name, package)
    return module_named(name)


@implements(os.getenv)
def _getenv(key: Any, default: Any = None) -> Any:
    variables = surroundings().library_member(os, "environ", os.environ)
    return current().language.call(
        current().language.call(getattr, (variables, "get"), {}), (key, default), {}
    )


def subclasses_of(cls: type) -> list[type]:
    guards, found = surroundings().guards, list[type](type.__subclasses__(cls))
    condition = f"type.__subclasses__({guards.constant(cls)}) == {guards.constant(found)}"
    guards.require(condition, f"the subclasses of {cls.__name__} changed")
    return found.copy()


class _TupleClasses(dict[Any, type]):
    """So that each capture of a loop's body has the same one."""


def named_tuple(home: str, typename: Any, field_names: Any, **options: Any) -> Any:
    """`collections.namedtuple`, as called in the module `home`."""
    if protocols.has_symbolic((typename, field_names, options)):
        refuse("the fields of a named tuple are known only at run time", kind=NeedsUnrolling)
    options = {"module": home} | options
    with as_program():
        made: Any = collections.namedtuple(typename, field_names, **options)  # type: ignore[misc]
    key = builder().location, made.__name__, made._fields, repr(made._field_defaults)
    return current().part(_TupleClasses).setdefault(key, made)


@dataclass(eq=False)
class Globals(Symbolic):
    """What `globals()` gives. It can be asked only about constant names."""

    namespace: dict[str, Any]
    python_type = dict

    def _refuse(self, *args: Any) -> NoReturn:
        refuse("`globals()` is supported only for looking up constant names", kind=NeedsUnrolling)

    __bool__ = __iter__ = __len__ = __str__ = __format__ = __eq__ = __hash__ = _refuse

    def _cell(self, name: Any) -> Cell:
        cell = surroundings().variable(self.namespace, name) if type(name) is str else self._refuse()
        current().heap.note_use(cell)
        return cell

    def _read(self, name: Any, use: Any) -> Any:
        value = self._cell(name).value
        return control.on_each_option(use, value) if is_maybe_unbound(value) else use(value)

    def has(self, name: Any) -> Any:
        return self._read(name, lambda x: x is not UNBOUND)

    def get(self, name: Any, default: Any = None) -> Any:
        return self._read(name, lambda x: default if x is UNBOUND else x)

    def _item(self, name: Any) -> Any:
        return self._read(name, lambda x: fail(KeyError(name)) if x is UNBOUND else x)

    def _set(self, name: Any, value: Any) -> None:
        current().heap.set(self._cell(name), value)


implements((Globals, "__getitem__"))(Globals._item)
implements((Globals, "__setitem__"))(Globals._set)
implements(Globals.get)(Globals.get)
implements(subclasses_of)(subclasses_of)
