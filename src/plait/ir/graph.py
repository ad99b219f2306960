"""Types, values, operations and blocks. `primitives` says what each operation means."""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from plait.ir import maps, sizes
from plait.ir.dtypes import BOOL, INT64, DType
from plait.ir.sizes import Shape, Size, Symbol


class Location(NamedTuple):
    """A line of the user's code, and the call that led to it."""

    file: str
    line: int
    function: str
    caller: Location | None = None
    operation: str = ""
    """The NumPy function that the line was calling."""
    is_wide: bool = False
    """Whether mixed precision must leave it in float32."""
    precision: Any = None
    """The `MixedPrecision` of the innermost compiled function around it that has one."""
    is_derivative: bool = False
    """Whether it stands for the arithmetic of the line's derivative."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def excerpt(self) -> str:
        """The line's text, and the calls that led to it."""
        callers = (f"  called from {x}: {x.text}" for x in reversed(self.chain()[:-1]))
        return "\n".join([f"    {self.text}", *callers])

    def entering(self, file: str, line: int, function: str) -> Location:
        """A line of a function that this one calls."""
        caller = self if self.line else None
        return Location(file, line, function, caller, is_wide=self.is_wide, precision=self.precision)

    def chain(self) -> list[Location]:
        """The calls from the outermost one down to this line."""
        return [*(self.caller.chain() if self.caller else []), self]


NOWHERE = Location("<unknown>", 0, "")


@dataclass(frozen=True)
class Type:
    """An immutable array. A scalar has rank 0."""

    dtype: DType
    shape: Shape = ()

    def substitute(self, values: Mapping[Symbol, Size]) -> Type:
        return Type(self.dtype, sizes.substitute_all(self.shape, values)) if self.shape else self


@dataclass(frozen=True)
class Buffer(Type):
    """Mutable memory. Two buffers may overlap only if they have a region in common."""

    strides: Shape = ()
    regions: frozenset[Symbol] = frozenset()
    growable: bool = False
    """A growable buffer has one axis, as long as `reserve` last made it."""

    def substitute(self, values: Mapping[Symbol, Size]) -> Buffer:
        shape, strides = sizes.substitute_all(self.shape, values), sizes.substitute_all(self.strides, values)
        return replace(self, shape=shape, strides=strides)


INDEX, FLAG = Type(INT64), Type(BOOL)
OBJECT = Type(np.dtype(object))
"""A Python object, which only library calls can look into."""


class Value(Symbol):
    """An SSA value. An int64 scalar can also be a symbol in a size."""

    __slots__ = ("op", "type")

    def __init__(
        self, type: Type, lower: Size | None = None, upper: Size | None = None, hint: int | None = None
    ) -> None:
        super().__init__(lower, upper, hint)
        self.type = type
        self.op: Op | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def is_buffer(self) -> bool:
        return isinstance(self.type, Buffer)

    @property
    def buffer_type(self) -> Buffer:
        assert isinstance(self.type, Buffer)
        return self.type

    @property
    def regions(self) -> frozenset[Symbol]:
        return self.buffer_type.regions

    def made_by(self, name: str) -> Op | None:
        return self.op if self.op is not None and self.op.name == name else None


def values_in(symbols: frozenset[Symbol]) -> list[Value]:
    return sorted([symbol for symbol in symbols if isinstance(symbol, Value)], key=sizes.age)


class Op:
    __slots__ = ("attrs", "blocks", "inputs", "location", "name", "outputs")

    def __init__(
        self,
        name: str,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        outputs: Sequence[Value],
        location: Location,
        blocks: Sequence[Block] = (),
    ) -> None:
        self.name, self.inputs, self.attrs, self.location = name, list(inputs), attrs, location
        self.blocks = list(blocks)
        self.set_outputs(outputs)

    def set_outputs(self, outputs: Sequence[Value]) -> None:
        self.outputs = list(outputs)
        for output in outputs:
            output.op = self

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def map(self) -> maps.IndexMap:
        view: maps.IndexMap = self.attrs["map"]
        return view

    def size_uses(self) -> list[Value]:
        """The values that this operation mentions in sizes, rather than as inputs."""
        mentioned: list[Size] = []
        for output in self.outputs:
            mentioned += output.type.shape
        for attr in self.attrs.values():
            if isinstance(attr, maps.IndexMap):
                mentioned += attr.shape + attr.indices
            elif isinstance(attr, sizes.Poly):
                mentioned.append(attr)
        found = sizes.all_symbols(mentioned) - maps.PLACEHOLDERS
        return [value for value in values_in(found) if value.op is not self] if found else []

    def uses(self) -> list[Value]:
        """What it uses directly, leaving out what its blocks use."""
        return self.inputs + self.size_uses()


@dataclass(eq=False)
class Block:
    """Operations in order. A block may use any value of the blocks around it; a program is a block."""

    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        pending = [iter(self.ops)]  # recursive generators would pass each operation up through every level
        while pending:
            for op in pending[-1]:
                yield op
                if op.blocks:
                    pending += [iter(block.ops) for block in reversed(op.blocks)]
                    break
            else:
                pending.pop()

    def defined(self) -> set[Value]:
        """Every value defined in it, at any depth."""
        found = set(self.params)
        for op in self.walk():
            found.update(op.outputs)
            for block in op.blocks:
                found.update(block.params)
        return found

    def free_values(self) -> list[Value]:
        """The values from outside that it uses, oldest first."""
        used = set(self.results)
        for op in self.walk():
            used.update(op.uses())
            for block in op.blocks:
                used.update(block.results)
        return sorted(used - self.defined(), key=sizes.age)


def constant_of(value: Value) -> Any:
    """The NumPy scalar that a value is known to be, or None."""
    op = value.op
    return op.attrs["value"][()] if op and op.name == "constant" and not value.type.shape else None


def size_of(value: Value) -> Size:
    """An int64 scalar as a size."""
    if op := value.made_by("index"):
        return op.map.indices[0]
    known = constant_of(value)
    return value.size if known is None else int(known)
