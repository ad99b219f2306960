"""Stored objects of the user's classes. Each attribute is a column."""

from __future__ import annotations

import inspect
from typing import Any

from plait.capture.core import columns, control
from plait.capture.core.arena import CALLERS, Family, Site, Stored, arena
from plait.capture.core.columns import Column, Ints
from plait.capture.core.heap import UNBOUND
from plait.capture.core.objects import Instance, StoredInstance
from plait.capture.core.trace import assume, builder, refuse
from plait.capture.core.tracers import python_number
from plait.capture.python.stored.items import frozen, thawed
from plait.ir.sizes import Size


class StoredObject(StoredInstance):
    def __init__(self, family: Family, number: Size) -> None:
        Instance.__init__(self, family.cls)
        Stored.__init__(self, family, number)

    @staticmethod
    def new(cls: type, site: Site = None) -> StoredObject:
        made: StoredObject = columns.new(family := arena().family(site or cls, StoredObject, cls))
        if family.knows(CALLERS) and not arena().is_importing:
            Ints(family, "original").add(made._number, -1)
            Ints(family, "import").add(made._number, 0)
            arena().notes[family, "has its own"] = True
        arena().used.add((family, "which attributes"))
        for name in family.forms:
            Ints(family, f"has {name}").add(made._number, 0)
        return made

    def _read(self, name: str) -> Any:
        if Column(self._family, name).form is None:
            return UNBOUND
        is_set = builder().compare("not_equal", Ints(self._family, f"has {name}")[self._number], 0)
        if hasattr(self._class, name) and not hasattr(
            type(inspect.getattr_static(self._class, name)), "__set__"
        ):
            return control.branch(python_number(is_set), lambda: self._stored(name), lambda: UNBOUND)
        assume(is_set, f"only some objects have the attribute `{name}`", "set it in `__init__`")
        return self._stored(name)

    def _stored(self, name: str) -> Any:
        return thawed(Column(self._family, name).get(self._number))

    def _write(self, name: str, value: Any) -> None:
        family = self._family
        if family.knows(CALLERS) and not arena().is_importing:
            is_own = builder().compare("less", Ints(family, "original")[self._number], 0)
            if not arena().notes.get((family, "has its own")):
                refuse(f"changing a {family.cls.__name__} in a long list of the caller's is not supported")
            assume(is_own, "one of the caller's many objects is changed", "change a copy of it")
        value = frozen(value, Column(family, name))
        is_new = name not in family.forms
        Column(family, name).put(self._number, value)
        arena().is_stale |= is_new and (family, "which attributes") in arena().used
        Ints(self._family, f"has {name}").add(self._number, 1)

    def _rebuilt(self, cell: Any, rebuilder: Any) -> tuple[str, str]:
        arena().used.add((self._family, "which attributes"))
        settings = (
            f"{cell.int(f'has {name}')} and object.__setattr__(made, {name!r}, {cell.value(name, 'own')}), "
            for name in list(self._family.forms)
        )
        return f"object.__new__({rebuilder.constant(self._class)})", f"({''.join(settings)})"
