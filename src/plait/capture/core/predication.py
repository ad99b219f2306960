"""Works on whole arrays under a mask where the program works on the selected elements.

`x[mask]` is captured as a compaction, and remembered as a selection from `x`. Elementwise work on selections
by one mask is a selection too. A sum of a selection, or a write through its own mask, then uses the whole
arrays, and the compaction is left as dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from plait.capture.core.upward import Catcher
from plait.ir import maps
from plait.ir.builder import Builder, uniform
from plait.ir.dtypes import DType
from plait.ir.elementwise import identity
from plait.ir.graph import Block, Op, Value
from plait.ir.sizes import Symbol


class Selection(NamedTuple):
    mask: Value
    whole: Value
    """Its leading axes are the mask's."""


class Step(NamedTuple):
    name: str
    operands: Sequence[Value]
    result: Value
    block: Block


class PredicatingBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.selections: dict[Value, Selection] = {}
        self.compactions: dict[Value, tuple[Block, Value]] = {}
        """The true positions of each mask, and the block in which they were found."""
        self.catcher: Catcher | None = None
        """The innermost `try` that is being captured."""
        self.steps: list[Step] | None = None
        self.on_discarding_imaginary: Callable[[], None] | None = None

    @contextmanager
    def noting_steps(self) -> Iterator[list[Step]]:
        """Lists the arithmetic that is asked for, even if it is folded or has been done before."""
        self.steps = []
        try:
            yield self.steps
        finally:
            self.steps = None

    def _noted(self, name: str, operands: Sequence[Value], result: Value) -> Value:
        if self.steps is not None and result not in operands:
            self.steps.append(Step(name, operands, result, self.block))
        return result

    def scan(self, x: Value, op: str, axis: int) -> Value:
        return self._noted("scan", [x], super().scan(x, op, axis))

    def matmul(self, left: Value, right: Value) -> Value:
        return self._noted("matmul", [left, right], super().matmul(left, right))

    def append(
        self,
        name: str,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        outputs: Sequence[Value],
        blocks: Sequence[Block] = (),
    ) -> Op:
        if name == "call" and self.catcher is not None:
            callee, inputs = self.catcher.guard_call(attrs["callee"], inputs)
            attrs = {**attrs, "callee": callee}
            for output in outputs:  # a region knows its values by their age, and the `try` has just begun one
                output.order = Symbol().order
        return super().append(name, inputs, attrs, outputs, blocks)

    def append_unguarded(
        self, name: str, inputs: Sequence[Value], attrs: Any, outputs: Sequence[Value]
    ) -> Op:
        """For a call that is not the user's, so that no `try` is concerned with it."""
        return super().append(name, inputs, attrs, outputs)

    def spread_mask(self, selection: Selection) -> Value:
        return self.view(
            selection.mask, map=maps.spread(selection.whole.shape, range(len(selection.mask.shape)))
        )

    def apply(self, name: str, *operands: Value) -> Value:
        result = self._noted(name, operands, super().apply(name, *operands))
        if self.selections and result.shape and result not in self.selections:
            inputs = [uniform(operand) or operand for operand in operands]
            found = [self.selections.get(x) for x in inputs if x.shape]
            if found and found[0] and all(x and x.mask is found[0].mask for x in found):
                wholes = [self.selections[x].whole if x.shape else x for x in inputs]
                self.selections[result] = Selection(found[0].mask, super().apply(name, *wholes))
        return result

    def cast(self, x: Value, dtype: DType) -> Value:
        if self.on_discarding_imaginary and x.dtype.kind == "c" and dtype.kind not in "cb":
            self.on_discarding_imaginary()
        result = self._noted("cast", [x], super().cast(x, dtype))
        if x in self.selections and result not in self.selections:
            self.selections[result] = Selection(
                self.selections[x].mask, super().cast(self.selections[x].whole, dtype)
            )
        return result

    def reduce(self, x: Value, op: str, axes: Sequence[int]) -> Value:
        selection = self.selections.get(x)
        if selection is None or 0 not in axes:
            return self._noted("reduce", [x], super().reduce(x, op, axes))
        rank, neutral = len(selection.mask.shape), self.constant(identity(op, x.dtype), x.dtype)
        padded = self.apply("where", self.spread_mask(selection), selection.whole, neutral)
        spread = [*range(rank), *(axis + rank - 1 for axis in axes if axis)]
        return self._noted("reduce", [padded], super().reduce(padded, op, spread))
