"""Removes what no result, argument, exception or effect depends on.

Before                                 After
    %b = buffer %x                         %n, %u = loop true, %x, count=9
    write %b, 1.0, [0]                       body(%i, %c): yield true, exp(%c)
    %n, %u, %v = loop true, %x, %y, count=9    yield %u
      body(%i, %c, %d): yield true, exp(%c), sin(%d)
    yield %u
"""

from __future__ import annotations

from collections import defaultdict

from plait.ir import primitives, sizes
from plait.ir.graph import Block, Op, Value, values_in
from plait.ir.sizes import Symbol


class _Liveness:
    def __init__(self, program: Block) -> None:
        self.live: set[Value | Op] = set()
        self._parent: dict[Op, Op] = {}
        self._loop_of: dict[Value, Op] = {}
        self._writers: dict[Symbol, list[Op]] = defaultdict(list)
        self._pending: list[Value | Op] = [*program.results, *program.params]
        for op in program.walk():
            # A loop without a count may be meant to run until it is interrupted.
            if primitives.is_observable(op) or (op.name == "loop" and op.attrs["count"] is None):
                self._pending.append(op)
            for buffer in primitives.written_buffers(op) if op.name in primitives.WRITERS else ():
                for region in buffer.regions:
                    self._writers[region].append(op)
            for block in op.blocks:
                self._parent.update(dict.fromkeys(block.ops, op))
                self._loop_of.update(dict.fromkeys(block.params, op))
        while self._pending:
            item = self._pending.pop()
            if item not in self.live:
                self.live.add(item)
                self._pending += self._needs_of_op(item) if isinstance(item, Op) else self._needs_of(item)

    def _needs_of_op(self, op: Op) -> list[Value | Op]:
        needs: list[Value | Op] = [self._parent[op]] if op in self._parent else []
        if op.name == "loop":
            count = op.attrs["count"]
            needs += [op.inputs[0], op.blocks[0].results[0]]
            return needs + [*values_in(sizes.symbols(0 if count is None else count))]
        if op.name == "if":
            return [*needs, op.inputs[0]]
        for block in op.blocks:
            needs += block.params + block.results
        return [*needs, *op.uses(), *op.outputs]

    def _needs_of(self, value: Value) -> list[Value | Op]:
        mentioned = sizes.all_symbols((*value.type.shape, value.lower, value.upper))
        needs: list[Value | Op] = [*values_in(mentioned)] if mentioned else []
        if value.is_buffer:
            needs += [op for region in value.regions for op in self._writers[region]]
        op = value.op or self._loop_of.get(value)
        if op is None:
            return needs
        if op.name == "if":
            needs += [block.results[op.outputs.index(value)] for block in op.blocks]
        elif op.name == "loop":
            (body,) = op.blocks
            position = (op.outputs if value.op else body.params).index(value)
            needs += [
                op.inputs[position],
                body.params[position],
                body.results[position],
                op.outputs[position],
            ]
        return [*needs, op]

    def sweep(self, block: Block) -> None:
        block.ops = [op for op in block.ops if op in self.live]
        for op in block.ops:
            if op.name in ("loop", "if"):
                keep = [x in self.live or (k == 0 and op.name == "loop") for k, x in enumerate(op.outputs)]
                lists = [op.outputs, *(inner.results for inner in op.blocks)]
                for values in lists + ([op.inputs, op.blocks[0].params] if op.name == "loop" else []):
                    values[:] = [value for value, kept in zip(values, keep) if kept]
            for inner in op.blocks:
                self.sweep(inner)


def remove_dead_code(program: Block) -> Block:
    """Changes the program in place."""
    _Liveness(program).sweep(program)
    return program
