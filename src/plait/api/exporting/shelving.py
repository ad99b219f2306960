"""Pickles the objects that an exported package needs, so that Python and NumPy alone can load them.

Plait's functions go as source, in a `Bundle`, since bytecode changes with each release of Python.
"""

from __future__ import annotations

import importlib
import io
import linecache
import os
import pickle
import re
import struct
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.exporting import classes, restoring, stand_ins
from plait.api.exporting.bundling import Bundle, Unshippable, home_of, is_ours, require_at_hand
from plait.capture.core import libraries
from plait.capture.core.errors import CompileError, LeftCompiledRange
from plait.capture.core.tracers import Symbolic
from plait.ir.graph import NOWHERE, Location
from plait.ir.sizes import Symbol
from plait.runtime import generated, loader, recycling, systems

_ALIGNMENT = 64
_PROTOCOL = 4
_VALUES = (int, float, complex, str, bytes, tuple, frozenset, type(None), np.generic, np.dtype, np.ndarray)
_WITHOUT_A_CLASS = "use a dataclass, a named tuple, or an exception class that has no methods"


class _Reference:
    """What `unpacking` loads by this key."""

    def __init__(self, key: Any) -> None:
        self.key = key


_CONTENTS = _Reference(())


def _is_at_hand(value: Any) -> bool:
    """Whether pickle can find this function or class by its name."""
    try:
        require_at_hand(libraries.package_of(getattr(value, "__objclass__", value)) or "__main__")
    except Unshippable:
        return False
    return not isinstance(value, np.ufunc) or getattr(np, value.__name__, None) is value


def _is_named(value: Any) -> bool:
    is_bound = not isinstance(getattr(value, "__self__", None), types.ModuleType | None)
    return callable(value) and hasattr(value, "__name__") and not is_bound


def _without_folder(file: str) -> str:
    """The folders of this machine are nobody else's business."""
    return f"<exported>/{os.path.basename(file)}"


def _without_folders(text: str) -> str:
    """A message may have been given a `file:line` while compiling, and source may quote the message."""
    if re.search(r"[/\\].*:\d", text):
        modules = (getattr(x, "__dict__", {}).get("__file__") for x in list(sys.modules.values()))
        files = {x for x in (*linecache.cache, *modules) if isinstance(x, str) and os.path.isabs(x)}
        for file in sorted(files, key=len, reverse=True):
            for form in file, repr(file)[1:-1]:
                text = text.replace(f"{form}:", f"{_without_folder(file)}:")
    return text


def _our_globals() -> dict[int, tuple[str, str]]:
    """By their ids, those whose identity may matter."""
    modules = [(name, module) for name, module in list(sys.modules.items()) if is_ours(name) and module]
    return {
        id(value): (name, key)
        for name, module in modules
        for key, value in vars(module).items()
        if name != "plait"
        and not key.startswith("__")
        and not isinstance(value, (*_VALUES, types.ModuleType))
    }


class Shelf:
    def __init__(self, start: int) -> None:
        """Its data will be this far into the file."""
        self.data, self.spans = bytearray(start), list[tuple[int, int]]()
        self.bundle = Bundle(self._stand_in)
        self.classes: list[type] = []
        """The user's, of which the package has copies."""
        self.shared: dict[str, loader.Shared] = {}
        self.globals = _our_globals()
        makers = restoring.difference, restoring.empty, recycling.allocator, *restoring.GLOBAL_GENERATORS
        self.makers: dict[int, Callable[[], Any]] = {id(maker()): maker for maker in makers}
        self._places: dict[int, tuple[int, Any]] = {}
        self._starts: dict[bytes, int] = {}

    def _stand_in(self, bundle: Bundle, value: Any) -> str | None:
        if value is CompileError or value is LeftCompiledRange:
            return bundle.reference(stand_ins.__name__, value.__name__)
        if value is systems.HOST:
            return bundle.reference(type(value).__module__, type(value).__name__) + "()"
        if not isinstance(value, loader.Shared):
            return None
        self.shared[key := value.text.__module__] = value
        return f"{bundle.reference(stand_ins.__name__, 'Shipped')}(__contents__, {key!r})"

    def start_of(self, contents: bytes) -> int:
        if contents not in self._starts:
            self.data += bytes(-len(self.data) % _ALIGNMENT)
            self._starts[contents] = len(self.data)
            self.data += contents
        return self._starts[contents]

    def put(self, value: Any) -> int:
        """Gives its place."""
        if id(value) not in self._places:
            _Pickler(self, value, file := io.BytesIO()).dump(value)
            start = self.start_of(file.getvalue())
            self.spans.append((start, start + file.tell()))
            self._places[id(value)] = len(self.spans) - 1, value
        return self._places[id(value)][0]


class _Pickler(pickle.Pickler):
    def __init__(self, shelf: Shelf, root: Any, file: io.BytesIO) -> None:
        super().__init__(file, _PROTOCOL)
        self.shelf, self.root = shelf, root

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, _Reference):
            return value.key
        if type(value) is str and value is not self.root and (public := _without_folders(value)) != value:
            return self.shelf.put(public)
        if id(value) in self.shelf.makers or (_is_named(value) and _is_at_hand(value)):
            return None
        if value is NOWHERE or id(value) in self.shelf.globals:
            home = home_of(*self.shelf.globals.get(id(value), (Location.__module__, "NOWHERE")))
            self.shelf.bundle.require(*home)
            return home
        is_single = isinstance(value, type) or type(value) is np.ndarray
        return self.shelf.put(value) if is_single and value is not self.root else None

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.shelf.makers:
            return self.shelf.makers[id(value)], ()
        if isinstance(value, Symbolic | Symbol):
            raise Unshippable("a part of the compiler")
        if isinstance(value, types.CodeType):
            raise Unshippable(
                "a function that an argument holds", "fix that argument with `functools.partial`"
            )
        if libraries.is_stateful(value):
            raise Unshippable(f"the state of a `{type(value).__name__}`")
        if isinstance(value, Location):
            return Location, (_without_folder(value.file), value.line, value.function, value.caller)
        if type(value) is np.ndarray and not value.dtype.hasobject:
            order = sorted(range(value.ndim), key=lambda k: -abs(value.strides[k]))
            start = self.shelf.start_of(value.transpose(order).tobytes())
            return restoring.array_at, (_CONTENTS, start, value.dtype, value.shape, value.strides)
        if isinstance(value, types.ModuleType):
            require_at_hand(value.__name__)
            return importlib.import_module, (value.__name__,)
        if isinstance(value, struct.Struct):
            return struct.Struct, (value.format,)
        if isinstance(value, types.CellType):
            contents = None if value == restoring.empty_cell() else (value.cell_contents,)
            return restoring.empty_cell, (), contents, None, None, restoring.fill_cell
        if isinstance(value, types.MethodType):
            self.shelf.bundle.mention(repr(value.__name__))
        if id(owner := getattr(value, "__self__", None)) in self.shelf.makers:
            return getattr, (owner, value.__name__)
        if isinstance(value, types.FunctionType) and (made := self._function(value)):
            return made
        if _is_named(value) and not _is_at_hand(value):
            return self._class(value)
        return NotImplemented

    def _function(self, function: types.FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        if source := namespace.get(generated.SOURCE):
            self.shelf.bundle.mention(source)
            constants = {name: x for name, x in namespace.items() if not name.startswith("__")}
            return generated.function, (source, code.co_filename, constants)
        if not is_ours(namespace.get("__name__", "")):
            return None
        maker = _Reference(self.shelf.bundle.maker_of(function))
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        return restoring.closure, (maker, code.co_name, cells, function.__defaults__, function.__kwdefaults__)

    def _class(self, value: Any) -> Any:
        if not (isinstance(value, type) and classes.is_users(value)):
            raise Unshippable(f"`{libraries.public_name(value)}`")
        if not (recipe := classes.recipe_for(value)):
            raise Unshippable(f"the class `{value.__name__}`", _WITHOUT_A_CLASS)
        self.shelf.classes.append(value)
        return classes.copy_in, (_CONTENTS, value.__name__, *recipe)
