"""Trades memory for time: a checkpoint keeps only its inputs, and the reverse pass runs it again.

A loop whose tape could outgrow the budget is cut into checkpoints.

Before                                 After
    loop i < n: body                       loop i < min(n, budget / tape per iteration): body
                                           while iterations remain:
                                             checkpoint: loop over the next run of them: body

The runs lengthen as the loop goes on, so memory grows with the square root of a length that may be unknown.
"""

from __future__ import annotations

from collections import defaultdict

from plait.autodiff.primals import Layout, is_counted
from plait.autodiff.reverse import plan_reverse
from plait.ir import primitives, sizes
from plait.ir.builder import Builder, iteration_number
from plait.ir.graph import FLAG, INDEX, Block, Op, Value, size_of, values_in
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Size

TAPE_BUDGET_BYTES = 2**26
_SMALL_ITERATION_BYTES = 2**14  # with less than this, a loop of unknown length is not worth compiling thrice
_SHORT_LOOP = 16


def outer_buffers(block: Block) -> list[Value]:
    return [value for value in block.free_values() if value.is_buffer]


def has_effect(op: Op) -> bool:
    return op.name == "call" and op.attrs["callee"].has_effect


def can_run_again(block: Block) -> bool:
    """Whether it can be turned into a function of the contents of its buffers."""
    buffers, written = outer_buffers(block), primitives.written_regions(block.ops)
    chosen_here = {x for op in block.walk() if op.name == "choose" for x in op.inputs}
    regions = [region for buffer in buffers for region in buffer.regions & written]
    draws = any(has_effect(op) and (op.outputs or primitives.written_buffers(op)) for op in block.walk())
    is_plain = all(
        not x.buffer_type.growable and not (x in chosen_here and x.made_by("choose")) for x in buffers
    )
    return is_plain and not draws and len(regions) == len(set(regions))


def _widest(extent: Size, changing: set[Value]) -> Size:
    """Roughly the most that an extent reaches, as a size that mentions none of the `changing` values."""
    inner = [x for x in values_in(sizes.symbols(extent)) if x in changing]
    if not inner:
        return extent
    last = inner[-1]
    if last.lower is None or last.upper is None or sizes.estimate(last.upper) >= 2**32:
        return sizes.estimate(extent)
    ends = (sizes.substitute(extent, {last: bound}) for bound in (last.lower, last.upper))
    return sizes.maximum(*(_widest(end, changing) for end in ends))


def _tape_per_iteration(layout: Layout, loop: Op, taped: list[Value]) -> Size:
    """In bytes. It is a run-time value if sizes are, since a later call may bring far larger arrays."""
    changing, total = loop.blocks[0].defined(), list[Size]()
    for value in taped:
        loops = layout.loops(value)
        counts = (inner.attrs["count"] for inner in loops[loops.index(loop) + 1 :])
        extents = (*value.shape, *(sizes.TYPICAL_SIZE if n is None else n for n in counts))
        total.append(sizes.product(_widest(n, changing) for n in extents) * value.dtype.itemsize)
    return sizes.total(total)


def _is_worth_cutting(loop: Op, each: Size, is_outermost: bool) -> bool:
    (body,), limit, likely = loop.blocks, loop.attrs["count"], sizes.estimate(each)
    may_grow = is_outermost and not isinstance(each, int)
    shortest_run = max(TAPE_BUDGET_BYTES // likely, _SHORT_LOOP)
    if limit is not None and sizes.at_most(limit, _SHORT_LOOP if may_grow else shortest_run):
        return False
    written = primitives.written_regions(body.ops)
    state = [*body.params, *(x for x in outer_buffers(body) if x.regions & written)]
    state_bytes = sum(sizes.estimate(*x.shape) * x.dtype.itemsize for x in state)
    is_heavy = may_grow or likely >= _SMALL_ITERATION_BYTES or (isinstance(limit, int) and is_counted(loop))
    return is_heavy and state_bytes * 4 <= likely * shortest_run


def long_loops(block: Block, count: int) -> dict[Op, Size]:
    """The loops to cut, each with the number of its iterations that fit the budget."""
    if not any(op.name == "loop" for op in block.walk()):
        return {}
    backward, taped = plan_reverse(block, count), defaultdict[Op, list[Value]](list)
    for value, tape in backward.primals.tapes.items():
        for loop in tape.loops:
            taped[loop].append(value)
    chosen: dict[Op, Size] = {}
    for loop in sorted(taped, key=lambda op: len(backward.layout.loops(op))):
        around = backward.layout.loops(loop)
        if loop.attrs.get("is_cut") or any(x in chosen for x in around) or not can_run_again(loop.blocks[0]):
            continue
        each = _tape_per_iteration(backward.layout, loop, taped[loop])
        is_outermost = all(isinstance(x.attrs["count"], int) and "is_cut" not in x.attrs for x in around)
        if _is_worth_cutting(loop, each, is_outermost):
            chosen[loop] = sizes.maximum(sizes.floor_divide(TAPE_BUDGET_BYTES, sizes.maximum(each, 1)), 1)
    return chosen


class Cutter(Rewriter):
    def __init__(self, builder: Builder, loops: dict[Op, Size]) -> None:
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
        b, fitting, limit = self.builder, self.size(self.loops[op]), op.attrs["count"]

        def receivers() -> list[Value]:
            return [Value(INDEX, lower=0), Value(FLAG), *self.fresh(op.outputs[1:])]

        def goes_on(state: list[Value]) -> Value:
            if limit is None:
                return state[1]
            return b.apply("bitwise_and", state[1], b.compare("less", size_of(state[0]), self.size(limit)))

        state = [b.size(0), *self.all(op.inputs)]
        is_surely_long = isinstance(limit, int) and isinstance(fitting, int) and is_counted(op)
        if not is_surely_long:  # if it is short, nothing need run twice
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
