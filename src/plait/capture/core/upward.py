"""All that the core may ask of the code above it. A `Trace` is given one of each when it is made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from plait.capture.core.errors import Failure
from plait.capture.core.guards import Guards, History
from plait.capture.core.heap import Cell, Slot
from plait.graph.partition.partitioner import Sharding
from plait.ir.graph import Block, Value
from plait.ir.primitives import Callee
from plait.ir.sizes import Size


class Language(NamedTuple):
    call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    """Calls anything, as the captured program would."""
    call_with_rules: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    """The part of `call` that looks for derivative rules."""
    call_method: Callable[..., Any]
    """Calls a method of a tracer, by its name."""
    call_library: Callable[..., Any]
    """Calls a function at run time."""
    namespace: Callable[[Any], Any]
    """A module as code that runs directly on tracers must see it."""
    expose: Callable[[Any], Any]
    """An attribute as code that has no source must see it."""
    before_failing: Callable[[], None]
    """Emits what must be done before an exception leaves the program."""
    blame_copies: Callable[[], None]
    """Notes that containers which were copied had better be stored."""
    blame_held_arrays: Callable[[], None]
    """A copy of an array that a container holds is being written."""
    stored_copy: Callable[[Any, Any], Any]
    """A container or an object, made anew in native memory at a site."""
    imported: Callable[[Any, str, str], Any]
    """The same for one of the caller's, with its variable in the guards and its name."""


class Caller(Protocol):
    """What the modules that `Outside` is built from need of it."""

    guards: Guards
    history: History | None
    originals: dict[str, Any]
    keys: dict[str, None]
    targets: dict[Slot, tuple[str, str | None, bool]]
    sharding: Sharding | None
    writes_arrays: bool

    @property
    def is_symbolic(self) -> bool: ...
    def param(self, value: Value, expression: str) -> Value: ...
    def object(self, expression: str) -> Value: ...
    def mirror(self, slot: Slot) -> str: ...
    def attribute(self, instance: Any, name: str) -> Cell: ...
    def attribute_names(self, instance: Any) -> list[str]: ...
    def class_member(self, cls: type, name: str) -> Any: ...
    def note_write(self, storage: Any) -> None: ...
    def are_one_array(self, first: Any, second: Any) -> bool: ...
    def is_positive(self, size: Size) -> bool | None: ...
    def is_never_negative(self, size: Size) -> bool: ...


class Catcher(Protocol):
    """The handlers of a `try`."""

    def takes(self, kind: type) -> bool: ...
    def can_fork(self) -> bool: ...
    def contained(self, body: Callable[[], Any], on_exception: Any) -> Any: ...
    def resume(self) -> None: ...
    def fork_to(self, condition: Value, statements: Callable[[], None]) -> bool: ...
    def check(self, condition: Value, failure: Failure, details: Sequence[Value]) -> None: ...
    def guard_call(self, callee: Callee, operands: Sequence[Value]) -> tuple[Callee, Sequence[Value]]: ...


class Peeking(Protocol):
    """For a program that will run only once, and so may know the elements of its values."""

    arguments: dict[Block, Sequence[Value]]

    def peek(self, value: Value) -> Any: ...
