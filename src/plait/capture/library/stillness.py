"""Makes sure, at run time, that Python code called from a program changes nothing that it relies on."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import re
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait.capture.core.errors import CompileError, located
from plait.capture.core.guards import Guards
from plait.capture.core.mirrors import Mirror, is_unchanged
from plait.ir.graph import Location

_MOST_HASHED_BYTES = 2**16  # which finds writes through other views
_WATCHED_AT_EACH_STATEMENT = 8  # the others wait for the end of the call
_ABOUT_A_LOCK = re.compile("cannot resize|read-?only|write?able", re.IGNORECASE)
_NUMBERS = (int, float, complex, str, np.generic)
_FIX = "make that change in code that compiles, or outside the transformed function"


def _reader(guards: Guards) -> Callable[..., list[Any]]:
    """Gives all that the guards read."""
    lines = ["def read(function, args, kwargs):", "    found = []"]
    for code, reasons in guards.steps:
        step = f"found.append({code})" if reasons else f"{code}; found.append({code.partition(' ')[0]})"
        lines += [f"    try: {step}", "    except Exception: found.append(None)"]
    exec("\n".join([*lines, "    return found"]), namespace := dict(guards.namespace))
    return namespace.pop("read")


def _contents(array: Any) -> Any:
    return array.shape, array.dtype, array.nbytes <= _MOST_HASHED_BYTES and zlib.crc32(array.tobytes())


def _parts(value: Any, classes: frozenset[type]) -> list[tuple[Any, Any]] | None:
    """None for what is not looked into."""
    is_sequence = isinstance(value, list | tuple | set | collections.deque)
    parts = [*value.items()] if isinstance(value, dict) else [*enumerate(value)] if is_sequence else []
    if type(value) not in classes:
        return parts if is_sequence or isinstance(value, dict) else None
    state: Any = object.__getstate__(value)  # its `__dict__`, or that and its slots
    return parts + [
        x for names in (state if type(state) is tuple else [state]) for x in (names or {}).items()
    ]


def state_of(root: Any, classes: frozenset[type], seen: list[Any]) -> list[Any]:
    """Of the copies that Python is given. Only objects of these `classes` are looked into."""
    state, pending, entered = list[Any](), [root], set[int]()
    while pending:
        if id(value := pending.pop()) in entered:
            continue
        entered.add(id(value))
        parts, is_array = _parts(value, classes), isinstance(value, np.ndarray)
        seen += [value] * (is_array or (parts is not None and not isinstance(value, tuple)))
        # A number is held, so that its id is not reused.
        own = _contents(value) if is_array else value if isinstance(value, _NUMBERS) else None
        state.append(([own], [(key, id(x)) for key, x in parts or ()]))
        pending += [x for _, x in parts or ()]
    return state


class Locks:
    """The copies that Python is given in one call. It may keep them, but not write them until the end."""

    def __init__(self) -> None:
        self._arrays = weakref.WeakValueDictionary[int, Any]()
        self._containers: list[tuple[Any, frozenset[type], Any, Location]] = []

    def watch(self, container: Any, classes: frozenset[type], kept_at: Location) -> None:
        self._containers.append((container, classes, state_of(container, classes, []), kept_at))

    def require_unchanged(self, latest: int = 0) -> None:
        """By default, all the containers that Python has kept."""
        for container, classes, state, kept_at in self._containers[-latest:]:
            if state != state_of(container, classes, []):
                cause = (
                    "Python runs this statement, and keeps a copy of a container, which a later one changes"
                )
                raise located(CompileError(cause, _FIX), kept_at)

    def add(self, array: Any) -> None:
        if array.flags.writeable:
            array.flags.writeable, self._arrays[id(array)] = False, array

    def __del__(self) -> None:
        for array in self._arrays.values():
            with contextlib.suppress(ValueError):
                array.flags.writeable = True


class Stillness:
    def __init__(self, guards: Guards, location: Location) -> None:
        self._guards, self._location = guards, location

    @functools.cached_property
    def _read(self) -> Callable[..., list[Any]]:
        return _reader(self._guards)

    @contextlib.contextmanager
    def kept(
        self, call: tuple[Any, ...], copies: Any, classes: frozenset[type], locks: Locks, may_keep: bool
    ) -> Iterator[None]:
        """`call` has the function and the arguments that the guards passed."""
        before, seen = self._read(*call), list[Any]()
        own, theirs = state_of(copies, classes, seen), [_contents(x) for x in before if type(x) is np.ndarray]
        for copy in (x for x in seen if isinstance(x, np.ndarray)):
            locks.add(copy)
        # A write of the value that is there already would go unseen, and yet have a derivative.
        locked = [x for x in before if isinstance(x, np.ndarray) and x.flags.writeable]
        for array in locked:
            array.flags.writeable = False
        containers = [x for x in seen[1:] if not isinstance(x, np.ndarray)]
        holders = [*map(sys.getrefcount, containers)]

        def require_same() -> None:
            after = self._read(*call)
            is_same = all(map(_is_same, before, after)) and own == state_of(copies, classes, [])
            if not is_same or theirs != [_contents(x) for x in after if type(x) is np.ndarray]:
                raise CompileError(
                    "Python runs this statement, and it changes something that the program uses", _FIX
                )

        try:
            try:
                yield
            finally:
                for array in sorted(locked, key=lambda x: x.base is not None):
                    array.flags.writeable = True
        except Exception as error:  # a library that looks at the flag raises what it likes
            if not isinstance(error, OSError) and _ABOUT_A_LOCK.search(str(error)):
                raise CompileError(
                    "Python runs this statement, and it writes one of the program's arrays", _FIX
                ) from error
            require_same()
            raise
        are_kept = [*map(operator.gt, map(sys.getrefcount, containers), holders)]
        if any(are_kept) and not may_keep:
            cause = "Python runs this statement, and keeps a copy of a container that is built at run time"
            raise CompileError(cause, "give it a list or an array of the items")
        locks.require_unchanged(_WATCHED_AT_EACH_STATEMENT)
        for container in itertools.compress(containers, are_kept):
            locks.watch(container, classes, self._location)
        require_same()


def _is_same(before: Any, after: Any) -> bool:
    """The guards make some arrays and all mirrors anew each time."""
    if type(before) is type(after) is np.ndarray:
        return before is after or bool(np.array_equal(before, after, equal_nan=before.dtype.kind in "fc"))
    if isinstance(before, float | complex | np.inexact):
        return before is after
    return (
        isinstance(before, Mirror)
        or is_unchanged(before, after)
        or (type(before) is tuple and before == after)
    )
