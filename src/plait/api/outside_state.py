"""What a captured function can change outside itself: saved, put back, or for streams and loggers, muted."""

from __future__ import annotations

import contextlib
import copy
import io
import logging
import operator
import random
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.capture.core import mirrors
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.outside import Outside
from plait.mesh.arrays import Sharded
from plait.runtime.gpu.arrays import Resident


class _Place(NamedTuple):
    """One without a name is put back but never reported."""

    name: str | None
    save: Callable[[], Any]
    holds: Callable[[Any], bool]
    put: Callable[[Any], Any]


Snapshot = list[Any]
"""A value for each place."""


def _array(name: str, array: Any) -> _Place:
    bits = np.dtype((np.void, array.itemsize))

    def holds(saved: Any) -> bool:
        return np.array_equal(np.asarray(array).view(bits), saved.view(bits))

    return _Place(name, lambda: np.array(array, order="K"), holds, lambda saved: np.copyto(array, saved))


def _container(name: str, container: Any) -> _Place:
    def items(held: Any) -> list[Any]:
        return [*held, *(held.values() if isinstance(held, dict) else ())]

    def holds(saved: Any) -> bool:
        return len(container) == len(saved) and all(map(operator.is_, items(container), items(saved)))

    def put(saved: Any) -> None:
        mirrors.mirror_for(container)(container, container.copy()).update(saved)

    return _Place(name, container.copy, holds, put)


def _variable(name: str, holder: Any, key: str, is_attribute: bool) -> _Place:
    def read() -> Any:
        if not is_attribute:
            return holder.get(key, UNBOUND)
        if isinstance(
            getattr(type(holder), key, None), types.MemberDescriptorType | types.GetSetDescriptorType
        ):
            return getattr(holder, key, UNBOUND)
        return getattr(holder, "__dict__", {}).get(key, UNBOUND)

    return _Place(name, read, lambda x: read() is x, lambda x: mirrors.store(holder, key, is_attribute, x))


def _generator(source: Any) -> _Place:
    source = source.bit_generator if isinstance(source, np.random.Generator) else source
    is_pythons = isinstance(source, random.Random)
    save, put = (
        (source.getstate, source.setstate) if is_pythons else (source.__getstate__, source.__setstate__)
    )
    return _Place(None, lambda: copy.deepcopy(save()), lambda _: False, lambda x: put(copy.deepcopy(x)))


def _position(stream: Any) -> _Place | None:
    try:
        stream.tell()
    except OSError:
        return None
    return _Place(None, stream.tell, lambda saved: stream.tell() == saved, stream.seek)


_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)


class OutsideState:
    def __init__(self, outside: Outside, ignored: Iterable[Any]) -> None:
        """`ignored` has the objects that each call is given a fresh copy of."""
        self._places: list[_Place] = []
        self._streams: list[Any] = []
        self.can_be_restored = True
        """It cannot be if the function has a pipe or a terminal to read from."""
        self._seen, self._names = set(map(id, ignored)), dict[int, str]()
        holders = {**outside.guards.namespace, **outside.originals}
        for slot, (source, key, is_attribute) in outside.targets.items():
            if isinstance(slot, Cell) and id(holders[source]) not in self._seen:
                self._places.append(place := _variable(slot.name, holders[source], str(key), is_attribute))
                self._names.setdefault(id(place.save()), slot.name)
        for value in (*outside.originals.values(), np.random.random, random.random):
            self._add(value.local if isinstance(value, Sharded) else value)
            if callable(value):
                self._add(getattr(value, "__self__", None))

    def _add(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        name = self._names.get(id(value), f"an outside {type(value).__name__}")
        if isinstance(value, list | tuple | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._names.setdefault(id(item), f"{name}[{key!r}]")
        layout = value.shadow if isinstance(value, Resident) else value
        if isinstance(layout, np.ndarray) and layout.flags.writeable and not layout.dtype.hasobject:
            self._places.append(_array(name, value))
        elif isinstance(value, list | dict | set):
            self._places.append(_container(name, value))
        elif isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            self._places.append(_generator(value))
        elif isinstance(value, io.IOBase) and not value.closed:
            self._streams.append(value)
            if value.readable() and (place := _position(value)):
                self._places.append(place)
            elif value.readable() and value not in (sys.stdout, sys.stderr):
                self.can_be_restored = False

    def save(self, earlier: Snapshot | None = None) -> Snapshot:
        """What has not changed since `earlier` is the same object in both."""
        if earlier is None:
            return [place.save() for place in self._places]
        return [old if place.holds(old) else place.save() for place, old in zip(self._places, earlier)]

    def restore(self, snapshot: Snapshot) -> None:
        for place, saved in zip(self._places, snapshot):
            if not place.holds(saved):
                place.put(saved)

    def changes(self, earlier: Snapshot, later: Snapshot) -> dict[int, tuple[str, Any, Any]]:
        """The name, the old value and the new one of each place that has changed, by its number."""
        rows = enumerate(zip(self._places, earlier, later))
        return {k: (place.name, old, new) for k, (place, old, new) in rows if place.name and old is not new}

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Drops what this thread prints, writes to the function's streams, logs or warns."""
        thread, loggers = threading.get_ident(), [logging.root, *logging.root.manager.loggerDict.values()]

        def is_another_thread(_: Any = None) -> bool:
            return threading.get_ident() != thread

        def selective(write: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return lambda text: write(text) if is_another_thread() else getattr(text, "__len__", int)()

        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            for logger in loggers:
                if isinstance(logger, logging.Logger):
                    logger.addFilter(is_another_thread)
                    stack.callback(logger.removeFilter, is_another_thread)
            for stream in (sys.stdout, sys.stderr, *self._streams):
                for name in ("write", "writelines"):
                    if hasattr(stream, name) and hasattr(stream, "__dict__"):
                        stack.callback(
                            mirrors.store, vars(stream), name, False, vars(stream).get(name, UNBOUND)
                        )
                        vars(stream)[name] = selective(getattr(stream, name))
            yield
