"""The values of tracers in a program that will run only once, found by interpreting what there is of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder
from plait.ir.graph import Block, Op, Value
from plait.ir.interpret import Interpreter


class Peeker(Interpreter):
    def __init__(self, variables: dict[str, Any]) -> None:
        """`variables` are those that the expressions for the program's inputs start from."""
        super().__init__()
        self.variables = variables
        self.arguments: dict[Block, Sequence[Value]] = {}
        """For each block that runs exactly once, what its parameters will be."""
        self._done: set[Op] = set()

    def run(self, op: Op, inputs: list[Any]) -> Sequence[Any]:
        if op.name in ("ruled", "checkpoint"):
            return self.block(op.blocks[0], inputs)
        return inputs[: len(op.outputs)] if op.name == "attach" else super().run(op, inputs)

    def _take_inputs(self) -> None:
        outside = surroundings()
        for param, name in zip(builder().program.params, outside.inputs):
            if param not in self.values:
                names = outside.guards.namespace | self.variables | outside.originals
                self.values[param] = np.array(
                    eval(outside.in_memory_order.get(name, name), names), param.dtype
                )

    def peek(self, value: Value) -> Any:
        """None inside a loop or a branch, where there is no one value, or once there have been effects."""
        blocks, outside = builder().open_blocks(), surroundings()
        if outside.objects or outside.sharding or not all(block in self.arguments for block in blocks[1:]):
            return None
        if any(op.name == "call" and op.attrs["callee"].has_effect for x in blocks for op in x.walk()):
            return None
        self._take_inputs()
        with np.errstate(all="ignore"):
            for block in blocks:
                self.values.update(zip(block.params, map(self.get, self.arguments.get(block, ()))))
                self.block(Block(ops=[op for op in block.ops if op not in self._done]))
                self._done.update(block.ops)
        return np.array(self.get(value))
