"""The base of every pass that copies a graph while changing some of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait.ir import sizes
from plait.ir.builder import Builder
from plait.ir.graph import Block, Op, Type, Value, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Poly, Shape, Size, Symbol


class Rewriter:
    """Copies operations into a builder. A value that it has not been told about stands for itself."""

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.values: dict[Value, Value] = {}

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def all(self, old: Sequence[Value]) -> list[Value]:
        return list(map(self.value, old))

    def _renaming(self, symbols: frozenset[Symbol]) -> Mapping[Symbol, Size]:
        return {s: size_of(self.value(s)) for s in sorted(symbols, key=sizes.age) if isinstance(s, Value)}

    def size(self, old: Size) -> Size:
        return sizes.substitute(old, self._renaming(sizes.symbols(old))) if isinstance(old, Poly) else old

    def shape(self, old: Shape) -> Shape:
        return tuple(self.size(extent) for extent in old)

    def type(self, old: Type) -> Type:
        symbols = sizes.all_symbols(old.shape + getattr(old, "strides", ()))
        return old.substitute(self._renaming(symbols)) if symbols else old

    def map(self, old: IndexMap) -> IndexMap:
        symbols = old.symbols()
        return old.substitute(self._renaming(symbols)) if symbols else old

    def attrs(self, op: Op) -> dict[str, Any]:
        attrs = op.attrs.copy()
        for name, attr in op.attrs.items():
            if type(attr) is IndexMap:
                attrs[name] = self.map(attr)
            elif type(attr) is Poly:
                attrs[name] = self.size(attr)
            elif type(attr) is Type:
                attrs[name] = self.type(attr)
        return attrs

    def fresh(self, old: Sequence[Value]) -> list[Value]:
        """New parameters or outputs in place of these."""
        for value in old:
            lower, upper = (
                None if bound is None else self.size(bound) for bound in (value.lower, value.upper)
            )
            self.values[value] = Value(self.type(value.type), lower, upper, value.hint)
        return self.all(old)

    def bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        self.values.update(zip(old, new, strict=True))

    def run(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self.builder.location = op.location
            self.rewrite(op)

    def rewrite(self, op: Op) -> None:
        """Emit whatever replaces `op`, and bind its outputs."""
        self.copy(op)

    def copy(self, op: Op) -> None:
        inputs, attrs = self.all(op.inputs), self.attrs(op)
        if op.blocks or op.name == "call":
            blocks = [self.copy_block(block, op.name == "loop") for block in op.blocks]
            self.builder.location = op.location
            self.builder.append(op.name, inputs, attrs, self.fresh(op.outputs), blocks)
        else:
            self.bind(op.outputs, self.builder.emit(op.name, inputs, attrs))

    def copy_block(self, old: Block, repeats: bool) -> Block:
        with self.builder.inside(Block(self.fresh(old.params)), repeats) as block:
            self.run(old.ops)
            block.results = self.all(old.results)
        return block

    def inline(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        self.bind(block.params, arguments)
        self.run(block.ops)
        return self.all(block.results)

    def program(self, old: Block) -> Block:
        """A rewritten program with the same parameters."""
        new = self.builder.program
        new.params = list(old.params)
        new.results = self.inline(old, old.params)
        return new
