"""Makes each iteration count from zero, where a loop only adds to an integer.

What an iteration adds then owes nothing to the ones before, and exact sums may be taken in any order.

Before                                 After
    loop %i, %n:                           loop %i, %n:
      %m = where(%c, %n + 1, %n)             %m = where(%c, 1, 0)
      yield %m                               yield add %n, %m

An integer that starts small and moves by one at a time cannot outgrow 64 bits, so it is not checked.
"""

from __future__ import annotations

from collections import defaultdict

from plait.ir import primitives, sizes
from plait.ir.graph import INDEX, Block, Op, Value, constant_of, size_of
from plait.ir.rewrite import Rewriter
from plait.ir.simplify import simplify

_SMALL = 2**61


class _Flow:
    """Where the values of a program come from and go to, through loops and branches too."""

    def __init__(self, program: Block) -> None:
        self.users: dict[Value, list[Op | None]] = defaultdict(list)
        self.sources: dict[Value, list[Value]] = {}
        self.targets: dict[Value, list[Value]] = defaultdict(list)
        for value in program.results:
            self.users[value].append(None)
        for op in program.walk():
            passed: list[tuple[Value, list[Value]]] = []
            if op.name == "loop":
                (body,) = op.blocks
                given = list(zip(op.inputs, body.results))[1:]
                passed = [
                    (x, [*pair])
                    for receivers in (body.params, op.outputs)
                    for x, pair in zip(receivers[1:], given)
                ]
            elif op.name == "if":
                passed = [(x, [*pair]) for x, *pair in zip(op.outputs, *(k.results for k in op.blocks))]
            elif op.name == "where":
                passed = [(op.output, op.inputs[1:])]
            self.sources.update(passed)
            for target, source in ((x, y) for x, sources in passed for y in sources):
                self.targets[source].append(target)
            for value in (*op.inputs[: 1 if op.name in ("loop", "if", "where") else None], *op.size_uses()):
                self.users[value].append(op)

    def is_tally(self, value: Value) -> bool:
        found = [value]
        for x in found:
            low, high = sizes.interval(size := size_of(x))
            steps = (sizes.as_symbol(size - step) for step in (1, -1))
            if x in self.sources:
                found += (y for y in self.sources[x] if y not in found)
            elif isinstance(before := next(filter(None, steps), None), Value):
                found += [before] * (before not in found)
            elif max(-low, high) > _SMALL:
                return False
        return True

    def growing(self, loop: Op) -> list[int]:
        integers = (k for k, x in enumerate(loop.outputs) if k and x.dtype.kind in "iu" and not x.shape)
        return [k for k in integers if self.only_grows(loop, k)]

    def only_grows(self, loop: Op, position: int) -> bool:
        """Whether the body only adds to a carry. If so, the sums on the way lose their bounds."""
        (body,) = loop.blocks
        param, result = body.params[position], body.results[position]
        chain, ends = [param], (param, loop.outputs[position])
        for value in chain:
            if not all(op and _adds_to(op, value) for op in self.users[value]):
                return False
            onward = (
                *(op.output for op in self.users[value] if op),
                *(x for x in self.targets[value] if x not in ends),
            )
            chain += (x for x in onward if x not in chain)
        own = body.defined()
        for value in chain[1:]:
            parts = self.sources.get(value) or (value.op.uses() if value.op else [])
            if (
                value not in own
                or value in body.params
                or sum(x in chain for x in parts) != (len(parts) if value in self.sources else 1)
            ):
                return False
        is_plain = (last := result.made_by("add")) and param in last.inputs
        if result not in chain[1:] or is_plain:
            return False
        for value in chain[1:]:
            value.lower = value.upper = None
        return True


def _adds_to(op: Op, value: Value) -> bool:
    if op.name == "index":
        return not op.output.shape and sizes.coefficient(op.map.indices[0], value) == 1
    return not any(x.shape for x in op.outputs) and (
        op.name == "add" or (op.name == "subtract" and op.inputs[0] is value)
    )


class _Unchecking(Rewriter):
    def __init__(self, safe: set[Op]) -> None:
        super().__init__()
        self.safe = safe

    def rewrite(self, op: Op) -> None:
        if op in self.safe:
            self.values[op.output] = self.builder.constant(False)
        else:
            self.copy(op)


class _FromZero(Rewriter):
    def __init__(self, growing: dict[Block, list[int]]) -> None:
        super().__init__()
        self.growing = growing

    def copy_block(self, old: Block, repeats: bool) -> Block:
        b = self.builder
        with b.inside(Block(self.fresh(old.params)), repeats) as block:
            for position in self.growing.get(old, ()):
                self.values[old.params[position]] = b.constant(0, old.params[position].dtype)
            self.run(old.ops)
            block.results = self.all(old.results)
            for position in self.growing.get(old, ()):
                block.results[position] = b.apply("add", block.params[position], block.results[position])
        return block


def tally_from_zero(program: Block) -> Block:
    loops = [op for op in program.walk() if op.name == "loop"]
    if not any(x.dtype.kind in "iu" and not x.shape for op in loops for x in op.outputs[1:]):
        return program
    flow = _Flow(program)
    tests = (
        op
        for op in program.walk()
        if op.name in ("add_overflows", "subtract_overflows") and op.inputs[0].type == INDEX
    )
    if safe := {op for op in tests if constant_of(op.inputs[1]) in (1, -1) and flow.is_tally(op.inputs[0])}:
        flow = _Flow(program := simplify(_Unchecking(safe).program(program)))
    counted = (op for op in program.walk() if op.name == "loop" and primitives.is_counted(op))
    growing = {op.blocks[0]: found for op in counted if (found := flow.growing(op))}
    return simplify(_FromZero(growing).program(program)) if growing else program
