"""Trades memory for time: a checkpoint keeps only its inputs, and the reverse pass runs it again.

A loop whose tape could outgrow the budget is cut into checkpoints.

Before                                 After
    loop i < n: body                       loop i < min(n, budget / tape per iteration): body
                                           while iterations remain:
                                             checkpoint: loop over the next run of them: body

The runs lengthen as the loop goes on, so memory grows with the square root of a length that need not be known.
"""

from __future__ import annotations

from collections import Counter

from plait.autodiff.primals import is_counted
from plait.autodiff.reverse import plan_reverse
from plait.ir import primitives, sizes
from plait.ir.builder import Builder, iteration_number
from plait.ir.graph import FLAG, INDEX, Block, Op, Value, size_of
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Size

TAPE_BUDGET_BYTES = 2**26
_SMALL_ITERATION_BYTES = 2**14  # with less than this, a loop of unknown length is not worth compiling thrice
_SHORT_LOOP = 16


def outer_buffers(block: Block) -> list[Value]:
    return [value for value in block.free_values() if value.is_buffer]


def can_run_again(block: Block) -> bool:
    """Whether it can be turned into a function of the contents of its buffers."""
    buffers, written = outer_buffers(block), primitives.written_regions(block.ops)
    chosen_here = {x for op in block.walk() if op.name == "choose" for x in op.inputs}
    regions = [region for buffer in buffers for region in buffer.regions & written]
    draws = any(op.name == "call" and primitives.is_observable(op) and op.outputs for op in block.walk())
    is_plain = all(
        not x.buffer_type.growable and not (x in chosen_here and x.made_by("choose")) for x in buffers
    )
    return is_plain and not draws and len(regions) == len(set(regions))


def long_loops(block: Block, count: int) -> dict[Op, int]:
    """The loops to cut, each with the number of its iterations that fit the budget."""
    if not any(op.name == "loop" for op in block.walk()):
        return {}
    backward, each = plan_reverse(block, count), Counter[Op]()
    for value, tape in backward.primals.tapes.items():
        for loop in tape.loops:
            each[loop] += backward.layout.bytes(value, value.type, inside=loop)
    chosen: dict[Op, int] = {}
    for loop in sorted(each, key=lambda op: len(backward.layout.loops(op))):
        (body,), limit, fitting = loop.blocks, loop.attrs["count"], max(TAPE_BUDGET_BYTES // each[loop], 1)
        if (
            loop.attrs.get("is_cut")
            or any(outer in chosen for outer in backward.layout.loops(loop))
            or not can_run_again(body)
        ):
            continue
        if limit is not None and sizes.at_most(limit, max(fitting, _SHORT_LOOP)):
            continue
        written = primitives.written_regions(body.ops)
        state = [*body.params, *(x for x in outer_buffers(body) if x.regions & written)]
        state_bytes = sum(sizes.estimate(*x.shape) * x.dtype.itemsize for x in state)
        is_heavy = each[loop] >= _SMALL_ITERATION_BYTES or (isinstance(limit, int) and is_counted(loop))
        if is_heavy and state_bytes * 4 <= each[loop] * max(fitting, _SHORT_LOOP):
            chosen[loop] = fitting
    return chosen


class Cutter(Rewriter):
    def __init__(self, builder: Builder, loops: dict[Op, int]) -> None:
        super().__init__(builder)
        self.loops = loops

    def run_of(self, op: Op, state: list[Value], length: Size) -> list[Value]:
        """Up to `length` more iterations. A state is (iterations so far, go, carries...)."""
        b, (body,), limit = self.builder, op.blocks, op.attrs["count"]
        start = size_of(state[0])
        count = length if limit is None else sizes.minimum(length, self.size(limit) - start)
        step, go = iteration_number(count), Value(FLAG)
        with b.inside(Block([step, go, *self.fresh(body.params[1:])]), repeats=True) as block:
            self.values[body.params[0]] = b.size(start + step.size)
            self.run(body.ops)
            block.results = [self.value(body.results[0]), *self.all(body.results)]
        outputs = [Value(INDEX, lower=0), Value(FLAG), *self.fresh(op.outputs[1:])]
        first = b.constant(True) if is_counted(op) else state[1]
        b.append("loop", [first, *state[1:]], {"count": count, "is_cut": True}, outputs, [block])
        return [b.size(start + outputs[0].size), *outputs[1:]]

    def rewrite(self, op: Op) -> None:
        if op not in self.loops:
            self.copy(op)
            return
        b, fitting, limit = self.builder, self.loops[op], op.attrs["count"]

        def receivers() -> list[Value]:
            return [Value(INDEX, lower=0), Value(FLAG), *self.fresh(op.outputs[1:])]

        def goes_on(state: list[Value]) -> Value:
            return (
                state[1]
                if limit is None
                else b.apply("bitwise_and", state[1], b.compare("less", size_of(state[0]), self.size(limit)))
            )

        state = [b.size(0), *self.all(op.inputs)]
        if not (
            isinstance(limit, int) and is_counted(op)
        ):  # it may well be short, and then nothing need run twice
            state = self.run_of(op, state, fitting)
        with b.inside(Block([iteration_number(None), *receivers()]), repeats=True) as runs:
            with b.inside(Block()) as checkpoint:
                checkpoint.results = self.run_of(op, runs.params[1:], fitting + runs.params[0].size)
            after = b.append("checkpoint", [], {}, receivers(), [checkpoint]).outputs
            runs.results = [goes_on(after), *after]
        attrs = {"count": None, "is_cut": True}
        _, done, _, *carries = b.append(
            "loop", [goes_on(state), *state], attrs, [Value(INDEX, lower=0), *receivers()], [runs]
        ).outputs
        self.bind(op.outputs, [done, *carries])
