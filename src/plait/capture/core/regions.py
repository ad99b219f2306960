"""A branch or a loop, and what a form is: how a Python value leaves one as a fixed list of IR values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import heap
from plait.capture.core.arena import Stored
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import DEAD, Snapshot
from plait.capture.core.holders import Record
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.objects import (
    Either,
    Foreign,
    Function,
    Instance,
    Namespace,
    Partial,
)
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import (
    About,
    Array,
    Dated,
    Int,
    Opaque,
    Scalar,
    Symbolic,
)
from plait.ir import sizes
from plait.ir.graph import Value
from plait.ir.maps import PLACEHOLDERS
from plait.ir.sizes import Size, Symbol

New = Callable[..., Value]
"""Makes the next parameter or output, from its type and optionally its lower bound."""


class Sized(Symbolic):
    """Contents that lie in memory, of which only a few numbers pass through regions."""

    length: Size

    @property
    def numbers(self) -> tuple[Size, ...]:
        return (self.length,)


class Stranded(Symbolic):
    """In a variable, for a function or an iterator that could not leave its branch. It may never be read."""

    @staticmethod
    def refuse() -> NoReturn:
        cause = "a function or an iterator made inside a run-time branch or loop is used after it"
        refuse(cause, "define it before the branch or loop", NeedsUnrolling)


class Region:
    """A branch or a loop that is about to be captured. What it creates is gone once it ends."""

    def __init__(self) -> None:
        self.started, self._first_symbol = heap.now(), Symbol().order
        self.blocks = builder().open_blocks()

    def sees(self, symbols: frozenset[Symbol] | Sequence[Symbol]) -> bool:
        params = builder().program.params
        return all(s.order < self._first_symbol or s in PLACEHOLDERS or s in params for s in symbols)

    def strands(self, value: Any) -> bool:
        return isinstance(value, Dated | Function | Partial | Stranded) and not self.outlasts(value)

    def outlasts(self, value: Any) -> bool:
        """Whether the value means the same after the region."""
        match value:
            case Int():
                return self.sees(sizes.symbols(value.expression))
            case Opaque() if hasattr(value, "outlasts"):
                return bool(value.outlasts(self))
            case Scalar() | Opaque():
                return self.sees([value.value, *filter(None, (getattr(value, "origins", None) or ())[::2])])
            case Array():
                return value.storage.block in self.blocks and self.sees(value.map.symbols())
            case Record():
                return self.outlasts(value.view)
            case About():
                return self.outlasts(value._array)
            case Either():
                return self.sees([value.number])
            case Stored():
                return self.sees(sizes.symbols(value._number))
            case Instance():
                return value._born < self.started
            case LongTuple():
                return self.outlasts(value.items)
            case Namespace():
                return self.outlasts(value.instance)
            case Function():
                return value.source is not None or value.born < self.started
            case Dated():
                return value.born < self.started
            case Partial():
                return self.outlasts((value.func, *value.args, *value.keywords.values()))
            case slice():
                return self.outlasts((value.start, value.stop, value.step))
            case tuple():
                return all(map(self.outlasts, value))
            case list() | dict() | set():
                slot = current().heap.slot_of(value)
                return slot is not None and slot.born < self.started
            case _ if isinstance(value, (*heap.VIEWS,)):
                return self.outlasts(heap.viewed_by(value))
            case Snapshot():
                return False
            case Sized():
                return self.sees(sizes.all_symbols(value.numbers))
        return not isinstance(value, Symbolic) or isinstance(value, Foreign)


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    match a:
        case Int():
            return bool(a.expression == b.expression)
        case Scalar():
            return a.value is b.value and a.weak == b.weak and a.origins == b.origins
        case Array():
            first, second = ((x.map, x.part, x.writeable, x.guise) for x in (a, b))
            return a.storage is b.storage and first == second
        case Stored():
            return (a._family, a._number, a.python_type) == (b._family, b._number, b.python_type)
        case tuple():
            return len(a) == len(b) and all(map(is_same, a, b))
        case int() | float() | complex() | str() | range() | np.generic() | np.dtype():
            return repr(a) == repr(b)
    return False


class Form:
    def merge(self, other: Form) -> Form | None:
        """A form of the same kind that covers both, if there is one."""
        raise NotImplementedError

    def pack(self, value: Any, region: Region) -> list[Value]:
        """The IR values for a value of this form. For DEAD, anything of the right types."""
        raise NotImplementedError

    def unpack(self, new: New) -> Any:
        raise NotImplementedError

    def parts(self, value: Any, region: Region) -> Iterator[tuple[Any, Form, Any]]:
        """The key, form and value of each of its parts."""
        return iter(())

    def has_references(self) -> bool:
        """Asking counts as a use of what they refer to, whose memory is therefore kept."""
        return any([part.has_references() for _, part, _ in self.parts(DEAD, Region())])


@dataclass(eq=False)
class Same(Form):
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and is_same(self.value, other.value)

    def merge(self, other: Form) -> Form | None:
        return self if self == other else None

    def pack(self, value: Any, region: Region) -> list[Value]:
        return []

    def unpack(self, new: New) -> Any:
        return self.value
