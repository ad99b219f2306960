"""Replaces buffers, carries and branches by the values that they are known to hold.

Before                                 After
    %b = buffer %x                         %n, %s = loop true, 0.0, count=9
    %n, %s, %k = loop true, 0.0, %y, count=9     body(%i, %t):
      body(%i, %t, %c):                        %e = view %x, [%i]
        %e = read %b, [%i]                     yield true, %t + %e * %y
        yield true, %t + %e * %c, %c

Copying through the builder also folds constants and shares what has become equal.
"""

from __future__ import annotations

from plait.ir import primitives, sizes
from plait.ir.graph import Block, Op, Value, constant_of
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.stores import find_stores


class _Forwarder(Rewriter):
    def __init__(self, program: Block) -> None:
        super().__init__()
        self.written = primitives.written_regions(program.ops)
        self.contents: dict[Value, Value] = {}
        self.unseen, self.sole = find_stores(program)

    def rewrite(self, op: Op) -> None:
        if op in self.unseen or (op in self.sole and self.add_to_whole(op)):
            return
        if op.name == "buffer" and op.inputs and not op.output.regions & self.written:
            self.contents[op.output] = self.value(op.inputs[0])
        if op.name == "read" and op.inputs[0] in self.contents:
            base = self.contents[op.inputs[0]]
            self.values[op.output] = self.builder.view(base, *self.all(op.inputs[1:]), map=self.map(op.map))
        elif op.name == "if":
            self.branch(op)
        elif op.name == "loop":
            self.loop(op)
        else:
            self.copy(op)

    def add_to_whole(self, write: Op) -> bool:
        b, (buffer, terms), view = self.builder, write.inputs, self.map(write.map)
        if (back := view.inverse(self.shape(buffer.shape))) and (made := buffer.op):
            terms = b.view(b.broadcast(self.value(terms), view.shape), map=back)
            self.contents[buffer] = b.apply("add", self.value(made.inputs[0]), terms)
        return back is not None

    def branch(self, op: Op) -> None:
        known = constant_of(self.value(op.inputs[0]))
        if known is not None and (known or not op.attrs.get("is_passive")):
            self.bind(op.outputs, self.inline(op.blocks[0 if known else 1]))
            return
        self.copy(op)
        new = self.builder.block.ops[-1]
        for output, first, second in zip(op.outputs, *(block.results for block in new.blocks)):
            if first is second:
                self.values[output] = first

    def loop(self, op: Op) -> None:
        (body,) = op.blocks
        count = op.attrs["count"]
        if count is not None and sizes.at_most(self.size(count), 0):
            self.bind(op.outputs, [self.builder.size(0), *self.all(op.inputs[1:])])
            return
        varying = [0]
        for position in range(1, len(op.inputs)):
            if body.results[position] in (body.params[position], op.inputs[position]):
                initial = self.value(op.inputs[position])
                self.values[body.params[position]] = self.values[op.outputs[position]] = initial
            else:
                varying.append(position)
        inputs, params, results, outputs = (
            [values[k] for k in varying] for values in (op.inputs, body.params, body.results, op.outputs)
        )
        block = self.copy_block(Block(params, body.ops, results), repeats=True)
        self.builder.location = op.location
        self.builder.append("loop", self.all(inputs), self.attrs(op), self.fresh(outputs), [block])


def forward_values(program: Block) -> Block:
    return _Forwarder(program).program(program)
