"""Calls a function many times from one starting point, and leaves the world as a single call would."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import io
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.api.outside_state import OutsideState
from plait.capture.core import libraries
from plait.capture.core.guards import History
from plait.capture.library.rehearsal import Untried
from plait.capture.program import Captured, capture, compiling
from plait.dispatch import variants
from plait.dispatch.dispatcher import Compiled
from plait.runtime.gpu import registry
from plait.runtime.gpu.arrays import Resident


def _parts(value: Any) -> dict[str, Any] | None:
    """What a container or an object holds, by the text that selects it."""
    if isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {f"[{key!r}]": item for key, item in pairs}
    if isinstance(value, type) or libraries.is_library(libraries.package_of(type(value))):
        is_namespace = isinstance(value, types.SimpleNamespace)
        return {f".{name}": item for name, item in vars(value).items()} if is_namespace else None
    if dataclasses.is_dataclass(value):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    return {f".{name}": item for name, item in getattr(value, "__dict__", {}).items()}


def leaves(value: Any, path: str, seen: frozenset[int] = frozenset()) -> Iterator[tuple[str, Any]]:
    parts = None if isinstance(value, np.ndarray | Resident) else _parts(value)
    if parts is None:
        yield path, value
    elif id(value) not in seen:
        for selector, item in parts.items():
            yield from leaves(item, path + selector, seen | {id(value)})


def copy_keeping_layout(values: Any, memo: dict[int, Any] | None = None, on_host: bool = False) -> Any:
    """A deep copy in which arrays keep their strides, and those that shared memory still do.

    Streams are not copied. `memo` is as for `copy.deepcopy`.
    """
    found = [x for _, x in leaves(values, "")]
    arrays = [x for x in found if type(x) is np.ndarray and x.size and not x.dtype.hasobject]
    groups: list[tuple[int, int, list[Any]]] = []
    for array in sorted(arrays, key=np.lib.array_utils.byte_bounds):
        low, high = np.lib.array_utils.byte_bounds(array)
        if groups and low < groups[-1][1]:
            groups[-1] = (groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], array])
        else:
            groups.append((low, high, [array]))
    memo = {} if memo is None else memo
    memo.update({id(x): x for x in found if isinstance(x, io.IOBase | np.lib.npyio.NpzFile)})
    residents = [x for x in found if isinstance(x, Resident)]
    blocks = {x: x.download() if on_host else x.copy() for x in {x.block for x in residents}}
    memo.update({id(x): (x.over if on_host else x.in_block)(blocks[x.block]) for x in residents})
    for low, high, members in groups:
        memory = np.empty(high - low, np.uint8)
        for array in members:
            twin = memo[id(array)] = np.ndarray(
                array.shape, array.dtype, memory, array.ctypes.data - low, array.strides
            )
            twin[...] = array
            twin.flags.writeable = array.flags.writeable
    return copy.deepcopy(values, memo)


class Run(NamedTuple):
    result: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    seconds: float


class Repetition:
    """Each call has fresh copies of the arguments. Capture says what else the function can change."""

    def __init__(
        self,
        compiled: Compiled,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        history: History | None = None,
    ) -> None:
        self._compiled, self._arguments = compiled, (args, kwargs)
        lessons: dict[Any, Any] = {}
        while True:
            memo: dict[int, Any] = {}
            args, kwargs = copy_keeping_layout(self._arguments, memo)
            with compiling():
                self.captured: Captured = capture(
                    compiled.callee,
                    args,
                    kwargs,
                    history,
                    compiled.options.static,
                    lessons=lessons,
                    allows_asides=compiled.allows_asides,
                )
            if self.captured.error is not None:
                return
            self.state = OutsideState(self.captured.outside, (x for key, x in memo.items() if key != id(x)))
            self.start = self.state.save()
            if not (untried := self._first_stub()) or untried.key in lessons:
                return
            lessons[untried.key] = untried.arguments

    def _first_stub(self) -> Untried | None:
        """Capture stops at a call that rejects made-up arguments, until a run has found real ones."""
        if not self.captured.has_stubs or not self.state.can_be_restored:
            return None
        with compiling():
            variant = variants.native_variant(self.captured, self._compiled.options)
        try:
            with self.aside():
                self.call(self.caller_of(variant))
        except Exception as error:  # the real call will raise any other
            return error if isinstance(error, Untried) else None
        return None

    def caller_of(self, variant: variants.Variant) -> Callable[..., Any]:
        return lambda *args, **kwargs: variant.run(self._compiled.callee, args, kwargs)

    def call(self, function: Callable[..., Any], on_host: bool = False) -> Run:
        """With `on_host`, the copies of arrays that are on a GPU are ndarrays."""
        args, kwargs = copy_keeping_layout(self._arguments, on_host=on_host)
        start = time.perf_counter()
        result = function(*args, **kwargs)
        if self.captured.outside.device:
            with (gpu := registry.device(self.captured.outside.device)).active():
                gpu.synchronise()
        return Run(result, args, kwargs, time.perf_counter() - start)

    def call_again(self, function: Callable[..., Any], on_host: bool = False) -> Run:
        """From the starting point. It belongs inside `aside`."""
        self.state.restore(self.start)
        return self.call(function, on_host)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """The calls inside leave no trace."""
        present = self.state.save(self.start)
        try:
            with self.state.muted():
                yield
        finally:
            self.state.restore(present)
