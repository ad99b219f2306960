"""A key that two kernels share if they differ only in which arrays and scalars they are given."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

from plait.ir import sizes
from plait.ir.graph import Value
from plait.ir.sizes import Apply, Poly, Symbol
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory

_UNCOMPILED = ("lines", "location", "reason")


class Likeness:
    def __init__(self, *body: s.Statement) -> None:
        self._own = s.effects_of(body).writes.difference(*map(s.carried_by, body))
        self._numbers: dict[Any, int] = {}
        self._parts: list[Hashable] = []
        self.inputs: list[Symbol] = []
        """What the statements need from the program, in an order that depends only on their form."""
        self.key: Hashable = self._of(body), tuple(self._parts)

    def _number(self, item: Symbol) -> int:
        if item not in self._numbers:
            description = self._describe(item)
            self._numbers[item] = len(self._parts)
            self._parts.append(description)
        return self._numbers[item]

    def _describe(self, item: Symbol) -> Hashable:
        if isinstance(item, Expr):
            if item.op == "load":
                return (
                    self._number(item.memory),
                    self._of(item.position),
                    sizes.estimate(*item.array.shape).bit_length(),
                )
            detail = item.detail.tobytes() if item.op == "constant" else self._of(item.detail)
            return item.op, item.dtype, detail, self._of(item.args), self._of(item.index)
        if item not in self._own:
            self.inputs.append(item)
        if isinstance(item, Memory):
            return item.dtype, item.space == "local", tuple(self._regions(item))
        assert isinstance(item, Value)
        # The bounds of a size shape the code.
        is_bounded = item.lower is not None or item.upper is not None
        if item not in self._own:
            return item.dtype, item if is_bounded else None
        return item.dtype, *(
            x if x is None or not sizes.symbols(x) & self._own else item for x in (item.lower, item.upper)
        )

    def _regions(self, memory: Memory) -> list[int]:
        return [
            self._numbers.setdefault(x, -len(self._numbers)) for x in sorted(memory.regions, key=sizes.age)
        ]

    def _of(self, item: Any) -> Hashable:
        if isinstance(item, Symbol):
            return "symbol", self._number(item)
        if isinstance(item, Poly):
            return tuple((factor, *map(self._of, monomial)) for monomial, factor in sizes.ordered_terms(item))
        if isinstance(item, Apply):
            return item.kind, self._of(item.left), self._of(item.right)
        if isinstance(item, s.Statement):
            fields = (x.name for x in dataclasses.fields(item) if x.name not in _UNCOMPILED)
            return type(item), *(self._of(getattr(item, name)) for name in fields)
        return tuple(map(self._of, item)) if isinstance(item, tuple) else item
