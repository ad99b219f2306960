"""The graph IR as text."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plait.ir import dtypes, maps, sizes
from plait.ir.graph import OBJECT, Block, Buffer, Op, Type, Value
from plait.ir.primitives import Callee
from plait.ir.sizes import Size, Symbol

_PLACEHOLDER_NAMES = {axis: f"i{k}" for k, axis in enumerate(maps.AXES)} | {
    lookup: f"lookup{k}" for k, lookup in enumerate(maps.LOOKUPS)
}


class Names:
    """Numbers symbols in the order in which they are first printed."""

    def __init__(self, fixed: dict[Symbol, str] = _PLACEHOLDER_NAMES) -> None:
        self._fixed = fixed
        self._names: dict[Symbol, str] = {}

    def __call__(self, symbol: Symbol) -> str:
        return self._fixed.get(symbol) or self._names.setdefault(symbol, f"%{len(self._names)}")

    def size(self, size: Size) -> str:
        return sizes.show(size, self)

    def sizes(self, items: Iterable[Size]) -> str:
        return ", ".join(map(self.size, items))

    def type(self, type: Type) -> str:
        if type == OBJECT:
            return "object"
        name = dtypes.short_name(type.dtype)
        if isinstance(type, Buffer):
            return f"buffer {name}[{'...' if type.growable else self.sizes(type.shape)}]"
        return f"{name}[{self.sizes(type.shape)}]" if type.shape else name

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self(value)}: {self.type(value.type)}" for value in values)


def _attribute(name: str, value: Any, names: Names) -> str | None:
    if name in ("failure", "type", "growable", "dtype") or value is None:
        return None
    if isinstance(value, maps.IndexMap):
        return f"[{names.sizes(value.indices)}]"
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else "..."
    if isinstance(value, Callee):
        return value.name
    return f"{name}={names.size(value) if isinstance(value, sizes.Poly) else value}"


def show(program: Block, note: Callable[[Op], str] | None = None) -> str:
    """`note` gives a comment for an operation; by default, its line."""
    names = Names()
    lines: list[str] = []

    def show_block(block: Block, title: str, indent: str) -> None:
        lines.append(f"{indent}{title}({names.typed(block.params)}):")
        for op in block.ops:
            attributes = (_attribute(name, value, names) for name, value in op.attrs.items())
            operands = ", ".join([*map(names, op.inputs), *filter(None, attributes)])
            target = names.typed(op.outputs) + " = " if op.outputs else ""
            comment = note(op) if note else f"line {op.location.line}"
            lines.append(f"{indent}  {target}{op.name} {operands}  # {comment}")
            for inner, label in zip(op.blocks, ("then", "else") if op.name == "if" else ("body", "body")):
                show_block(inner, label, indent + "    ")
        lines.append(f"{indent}  yield {', '.join(map(names, block.results))}".rstrip())

    show_block(program, "program", "")
    return "\n".join(lines)
