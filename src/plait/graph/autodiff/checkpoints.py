"""Trades memory for time: a checkpoint keeps only its inputs, and the reverse pass runs it again.

A loop whose tape could outgrow the budget is cut into checkpoints.

Before                                 After
    loop i < n: body                       loop i < min(n, budget / tape per iteration): body
                                           while iterations remain:
                                             checkpoint: loop over the next run of them: body

The runs lengthen as the loop goes on, so memory grows with the square root of a length that may be unknown.
"""

from __future__ import annotations

import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from plait.graph.autodiff.activity import own_ops
from plait.graph.autodiff.primals import Layout
from plait.graph.autodiff.reverse import plan_reverse
from plait.ir import primitives, sizes
from plait.ir.builder import Builder, iteration_number
from plait.ir.graph import FLAG, INDEX, OBJECT, Block, Op, Type, Value, size_of, values_in
from plait.ir.primitives import Callee, is_counted
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Size
from plait.runtime.generators import generator_at, opened

TAPE_BUDGET_BYTES = 2**26
_SHORT_LOOP = 16
_SMALL_STEP_BYTES = 512
_LEAST_SAVING = 4  # a run's tape is at least this many times the state that is kept in its place
_TAPE_PER_APPENDED_BYTE = 256  # each checkpoint keeps all of a list so far, so its items must be small


def _pickled(*operands: Any) -> list[Any]:
    """Together, as one generator may be given twice, or also by its address."""
    found = [generator_at(int(x)) if isinstance(x, np.ndarray | np.integer) else x for x in operands]
    return [np.frombuffer(pickle.dumps(found), np.uint8)]


_SAVE = Callee("save generators", _pickled, 1)
_LOAD = Callee("copy generators", lambda state: pickle.loads(state.tobytes()))
_OPEN = Callee("", opened, generators=(0,), role="address")


class Runs(NamedTuple):
    """Numbers of iterations: of the run that is taped at once, and of the first checkpoint."""

    first: Size
    later: Size


def outer_buffers(block: Block) -> list[Value]:
    return [value for value in block.free_values() if value.is_buffer]


def is_only_written(buffer: Value, block: Block) -> bool:
    """If so, running the block again does not need its contents."""
    uses = (op for op in block.walk() if buffer in op.inputs)
    return all(
        op.name in ("reserve", "capacity") or (op.name == "write" and op.attrs["combine"] in (None, "add"))
        for op in uses
    )


def has_effect(op: Op) -> bool:
    return op.name == "call" and op.attrs["callee"].has_effect


def is_draw(op: Op) -> bool:
    return op.name == "call" and bool(op.attrs["callee"].generators)


def saved_generators(
    builder: Builder, block: Block, renamed: Callable[[Value], Value]
) -> Callable[[], dict[Value, Value]]:
    """Saves, as bytes, those that the block draws from. The result makes copies in those states."""
    drawn = {op.inputs[k] for op in block.walk() if is_draw(op) for k in op.attrs["callee"].generators}
    generators = [x for x in block.free_values() if x in drawn]
    if not generators:
        return dict
    length = Value(INDEX, lower=0)
    state = Value(Type(np.dtype(np.uint8), (length.size,)))
    builder.append("call", [*map(renamed, generators)], {"callee": _SAVE}, [length, state])

    def copies() -> dict[Value, Value]:
        made = builder.append("call", [state], {"callee": _LOAD}, [Value(OBJECT) for _ in generators])
        return {x: own if x.type == OBJECT else address_of(own) for x, own in zip(generators, made.outputs)}

    def address_of(generator: Value) -> Value:
        return builder.append("call", [generator], {"callee": _OPEN}, [Value(OBJECT), Value(INDEX)]).outputs[
            1
        ]

    return copies


def can_run_again(block: Block) -> bool:
    """Whether it can be turned into a function of the contents of its buffers."""
    buffers, written = outer_buffers(block), primitives.written_regions(block.ops)
    chosen_here = {x for op in block.walk() if op.name == "choose" for x in op.inputs}
    regions = [region for buffer in buffers for region in buffer.regions & written]
    effects = (op for op in block.walk() if has_effect(op) and not is_draw(op))
    is_needed = any(op.outputs or primitives.written_buffers(op) for op in effects)
    is_chosen_twice = any(x in chosen_here and x.made_by("choose") for x in buffers)
    only_reads_a_list = any(x.buffer_type.growable and not x.regions & written for x in buffers)
    return not (is_needed or is_chosen_twice or only_reads_a_list) and len(regions) == len(set(regions))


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


def _bytes_per_iteration(layout: Layout, loop: Op, arrays: Iterable[tuple[Value | Op, Type]]) -> Size:
    """Of arrays made in the loop. It is a run-time value if sizes are: a later call may be far larger."""
    changing, total = loop.blocks[0].defined(), list[Size]()
    for place, type in arrays:
        loops = layout.loops(place)
        counts = (inner.attrs["count"] for inner in loops[loops.index(loop) + 1 :])
        extents = (*type.shape, *(sizes.TYPICAL_SIZE if n is None else n for n in counts))
        total.append(sizes.product(_widest(n, changing) for n in extents) * type.dtype.itemsize)
    return sizes.total(total)


def _state_bytes(layout: Layout, loop: Op) -> Size:
    """What each checkpoint must keep, apart from lists."""
    (body,), written = loop.blocks, primitives.written_regions([loop])
    buffers = (x for x in outer_buffers(body) if x.regions & written and not x.buffer_type.growable)
    return _bytes_per_iteration(layout, loop, ((body.params[0], x.type) for x in (*body.params, *buffers)))


def _appended_bytes(layout: Layout, loop: Op) -> Size:
    """To the lists that it also reads."""
    (body,) = loop.blocks
    lists = {x for x in outer_buffers(body) if x.buffer_type.growable and not is_only_written(x, body)}
    writes = (op for op in own_ops(loop.blocks[0]) if op.name == "write" and op.inputs[0] in lists)
    arrays = ((op, Type(op.inputs[0].dtype, op.map.shape)) for op in writes if op in layout.home)
    return _bytes_per_iteration(layout, loop, arrays)


def _fitting_iterations(layout: Layout, loop: Op, taped: list[Value]) -> Size | None:
    """How long a run should be; None if cutting the loop would gain nothing."""
    limit, state = loop.attrs["count"], _state_bytes(layout, loop)
    each = _bytes_per_iteration(layout, loop, ((value, value.type) for value in taped))
    around = [outer.attrs for outer in layout.loops(loop)]
    is_outermost = all(isinstance(attrs["count"], int) and "is_cut" not in attrs for attrs in around)
    # The loops around it that have not been cut keep a tape for each time that it runs.
    budget = TAPE_BUDGET_BYTES // (
        max(math.prod(attrs["count"] for attrs in around), 1) if is_outermost else 1
    )
    likely = max(sizes.estimate(each), 1)
    if limit is not None and sizes.at_most(limit, _SHORT_LOOP):
        return None
    if is_outermost:  # whatever the sizes turn out to be
        if limit is not None and sizes.interval(limit)[1] * sizes.interval(each)[1] <= budget:
            return None
    # Cutting every level of a nest in case its sizes grow would multiply the code.
    elif likely * (sizes.TYPICAL_SIZE if limit is None else sizes.estimate(limit)) <= budget:
        return None
    if (
        isinstance(limit, int)
        and isinstance(each, int)
        and sizes.at_most(limit * each, state * _LEAST_SAVING)
    ):
        return None
    appended = _appended_bytes(layout, loop)
    if appended != 0 and sizes.estimate(appended) * _TAPE_PER_APPENDED_BYTE > likely:
        return None
    return _fitting(budget, state, each)


def _fitting(budget: int, state: Size, each: Size) -> Size:
    room = sizes.maximum(budget, state * _LEAST_SAVING)
    return sizes.maximum(sizes.floor_divide(room, sizes.maximum(each, 1)), 1)


def _inner_runs(layout: Layout, loop: Op, taped: list[Value]) -> Runs | None:
    """For steps of a large state inside a loop that is cut: one of its iterations may outgrow the budget."""
    limit, state = loop.attrs["count"], _state_bytes(layout, loop)
    each = _bytes_per_iteration(layout, loop, ((value, value.type) for value in taped))
    is_small = not any(value.shape for value in taped) or sizes.at_most(each, _SMALL_STEP_BYTES)
    if is_small or 2 * sizes.estimate(each) < sizes.estimate(state) or _appended_bytes(layout, loop) != 0:
        return None
    if limit is not None and sizes.interval(limit)[1] * sizes.interval(each)[1] <= TAPE_BUDGET_BYTES:
        return None
    fitting = _fitting(TAPE_BUDGET_BYTES, state, each)
    # The outer loop has allowed for so many iterations of a `while`.
    return Runs(sizes.minimum(fitting, sizes.TYPICAL_SIZE) if limit is None else fitting, fitting)


def long_loops(block: Block, count: int) -> dict[Op, Runs]:
    """The loops to cut. Each level that is cut doubles the code, so a nest has two at most."""
    if not any(op.name == "loop" for op in block.walk()):
        return {}
    backward, taped = plan_reverse(block, count), defaultdict[Op, list[Value]](list)
    for value, tape in backward.primals.tapes.items():
        for loop in tape.loops:
            taped[loop].append(value)
    chosen: dict[Op, Runs] = {}
    for loop in sorted(taped, key=lambda op: len(backward.layout.loops(op))):
        levels = sum(x in chosen for x in backward.layout.loops(loop))
        if loop.attrs.get("is_cut") or levels > 1 or not can_run_again(loop.blocks[0]):
            continue
        if levels and (runs := _inner_runs(backward.layout, loop, taped[loop])):
            chosen[loop] = runs
        elif not levels and (fitting := _fitting_iterations(backward.layout, loop, taped[loop])) is not None:
            chosen[loop] = Runs(fitting, fitting)
    return chosen


class Cutter(Rewriter):
    def __init__(self, builder: Builder, loops: dict[Op, Runs]) -> None:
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
        b, (first, fitting), limit = self.builder, self.shape(self.loops[op]), op.attrs["count"]

        def receivers() -> list[Value]:
            return [Value(INDEX, lower=0), Value(FLAG), *self.fresh(op.outputs[1:])]

        def goes_on(state: list[Value]) -> Value:
            if limit is None:
                return state[1]
            return b.apply("bitwise_and", state[1], b.compare("less", size_of(state[0]), self.size(limit)))

        state = [b.size(0), *self.all(op.inputs)]
        is_surely_long = isinstance(limit, int) and isinstance(fitting, int) and is_counted(op)
        if not is_surely_long:  # if it is short, nothing need run twice
            state = self.run_of(op, state, first)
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
