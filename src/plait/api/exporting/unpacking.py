"""Reads the modules and objects in an exported package, each when it is first needed. It is shipped whole."""

import io
import pickle
import sys
import threading
import types
from typing import Any


class _Unpickler(pickle.Unpickler):
    contents: "Contents"

    def persistent_load(self, key: Any) -> Any:
        """A place on the shelf; a module and a name in it; or nothing, for the contents themselves."""
        if isinstance(key, int):
            return self.contents[key]
        return getattr(self.contents.module(key[0]), key[1]) if key else self.contents


class Contents:
    def __init__(self, package: str, data: bytes, index: dict[str, Any], code_of: Any) -> None:
        self._code_of = code_of
        self.package, self.data, self.index = package, memoryview(data), index
        self.images: dict[Any, int] = {}
        """The places of the shared routines for this CPU."""
        self._loaded: dict[int | str, Any] = {}
        self._lock = threading.RLock()

    def module(self, name: str) -> Any:
        with self._lock:
            if name not in self._loaded:
                module = types.ModuleType(f"{self.package}._{name.partition('.')[2].replace('.', '_')}")
                sys.modules[module.__name__] = module  # dataclasses look there
                vars(module)["__contents__"] = self
                exec(self._code_of(name), vars(module))
                self._loaded[name] = module
            return self._loaded[name]

    def __getitem__(self, place: int) -> Any:
        with self._lock:
            if place not in self._loaded:
                reader = _Unpickler(io.BytesIO(self.data[slice(*self.index["shelf"][place])]))
                reader.contents = self
                self._loaded[place] = reader.load()
            return self._loaded[place]

    def public_names(self) -> Any:
        return self[len(self.index["shelf"]) - 1](self)
