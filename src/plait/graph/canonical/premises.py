"""Makes a loop's checks once, before anything else, where the scalar arguments decide them.

Before                                 After
    loop %i, count=%n:                     check %dx != 0 and %n <= %m, as a premise
      write %u, ...                        loop %i, count=%n:
      check %dx != 0                         write %u, ...
      check %i < %m

A loop that cannot fail may be reordered freely. If the premise is false, the program withdraws before it has
done anything, and the function is compiled again without this pass.
"""

from __future__ import annotations

import functools

from plait.ir import primitives, sizes
from plait.ir.graph import INDEX, OBJECT, Block, Op, Value, size_of
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Size


class _Finder:
    def __init__(self, program: Block) -> None:
        self.params = {x for x in program.params if not x.shape and not x.is_buffer and x.type != OBJECT}
        self.known, self.steps = set(self.params), list[Op]()
        """The scalars that the arguments decide, and the operations that compute them."""
        self.claims: dict[Op, list[Value | Size]] = {}
        """For each check, conditions and sizes. It holds if those hold and these are not negative."""

    def block(self, block: Block, loops: tuple[Op, ...]) -> None:
        """Branches are left alone, since their checks may well be false."""
        for op in block.ops:
            if primitives.traits(op).is_pure and not op.output.shape and self.known.issuperset(op.uses()):
                self.known.add(op.output)
                self.steps.append(op)
            elif op.name == "check" and loops and (claims := self.claims_for(op.inputs[0], loops)):
                self.claims[op] = claims
            elif op.name == "loop":
                self.block(op.blocks[0], (*loops, op))

    def claims_for(self, condition: Value, loops: tuple[Op, ...]) -> list[Value | Size] | None:
        if condition in self.known:
            return [condition]
        if both := condition.made_by("bitwise_and"):
            first, second = (self.claims_for(x, loops) for x in both.inputs)
            return first and second and first + second
        test = condition.made_by("less") or condition.made_by("less_equal")
        if test is None or test.inputs[0].type != INDEX:
            return None
        gap = size_of(test.inputs[1]) - size_of(test.inputs[0]) - (test.name == "less")
        iterations = {x.blocks[0].params[0] for x in loops if primitives.is_counted(x)}
        least = sizes.least(gap, self.params) if sizes.symbols(gap) - self.params <= iterations else None
        return None if least is None or not sizes.fits(least) else [least]


class _WithPremise(Rewriter):
    def __init__(self, found: _Finder) -> None:
        super().__init__()
        self.found = found

    def rewrite(self, op: Op) -> None:
        if op not in self.found.claims and self.values.keys().isdisjoint(op.outputs):
            self.copy(op)

    def state_premise(self) -> None:
        b = self.builder
        self.run(self.found.steps)
        claims = dict.fromkeys(x for each in self.found.claims.values() for x in each)
        tests = (self.value(x) if isinstance(x, Value) else b.compare("less_equal", 0, x) for x in claims)
        premise = functools.reduce(functools.partial(b.apply, "bitwise_and"), tests)
        b.check(premise, failure=primitives.withdrawal)


def state_premises(program: Block) -> Block:
    found = _Finder(program)
    found.block(program, ())
    if not found.claims:
        return program
    rewriter = _WithPremise(found)
    rewriter.state_premise()
    return remove_dead_code(rewriter.program(program))
