"""Replaces the sinks of each web by loops over blocks of rows. This is what keeps attention's memory linear.

Before                                 After
    %s = matmul %q, %kT                    loop %member: loop %block:
    %p = exp(%s - max(%s))                   %s = matmul %q[member, block], %kT[member]
    %o = matmul %p, %v                       write %o[member, block], matmul(exp(%s - max(%s)), %v[member])
    ...                                    ...
    %dv = matmul %pT, %do                  loop %member: loop %block:
                                             (%s and %p again)
                                             write %dv[member], matmul(%pT, %do[member, block]), add

Sinks that can be computed at the same moment share a loop, which is a *stage*.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait.graph.blocking.slices import Slice
from plait.graph.blocking.webs import Unfit, Web, Webs, is_pointwise
from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.elementwise import identity
from plait.ir.graph import Block, Op, Type, Value
from plait.ir.machine import Machine, Planning
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Size, Symbol

_MOST_STAGES = 3
_CHEAP_DEPTH = 128  # so many products for each element cost as much as storing it and reading it back
_TOO_MANY_CACHES = 64  # what would fill them is worth some time to do without


class _Stage(NamedTuple):
    slice: Slice
    sinks: list[Op]
    early: list[Op]
    """Later operations whose results it needs."""


def _needed_sinks(block: Block, part: Slice) -> list[Op]:
    """Those that are used other than within slices."""
    needed, found = set(block.results), []
    for op in reversed(block.ops):
        if op in part.shares and op.output in needed:
            found.append(op)
            needed.update(part.recipe([op]).free_values())
        elif not primitives.traits(op).is_lazy or op.output in needed:
            needed.update(op.uses(), *(inner.free_values() for inner in op.blocks))
    if not needed.isdisjoint(part.web.places):
        raise Unfit
    return found[::-1]


def _brought_forward(span: list[Op], wanted: set[Value]) -> list[Op] | None:
    """Which of these operations make the wanted values, if they can all be done ahead of the others."""
    if any(op.blocks or primitives.is_observable(op) for op in span):
        return None  # a check may be what keeps an index in range
    early, written = [], primitives.written_regions(span)
    for op in (op for op in reversed(span) if not wanted.isdisjoint(op.outputs)):
        is_steady = primitives.traits(op).is_pure or (
            op.name == "read" and not op.inputs[0].regions & written
        )
        if not is_steady or op.name in ("matmul", "reduce"):
            return None
        wanted.update(op.uses())
        early.append(op)
    return early[::-1]


def _depending_on(sources: set[Symbol], ops: Iterable[Op]) -> set[Symbol]:
    """Values, and regions of memory."""
    for op in ops:
        used = [*op.uses(), *(x for inner in op.blocks for x in inner.free_values())]
        if any(x in sources or (x.is_buffer and not sources.isdisjoint(x.regions)) for x in used):
            sources.update(op.outputs, primitives.written_regions([op]))
    return sources


def _seeks_extremes_again(block: Block, stages: list[_Stage]) -> bool:
    """As in `d == d.min()`. Threads may round the product another way the second time, and miss it."""
    extremes: set[Symbol] = {
        x.output for stage in stages[:-1] for x in stage.sinks if x.attrs.get("op") in ("minimum", "maximum")
    }
    recipes = (op for stage in stages[1:] for op in stage.slice.recipe(stage.sinks).ops)
    tests = (
        [op for op in recipes if is_pointwise(op) and not dtypes.is_inexact(op.output.dtype)]
        if extremes
        else []
    )
    if not tests:
        return False
    tainted = _depending_on(_depending_on(extremes, block.ops), stages[0].slice.builder.program.ops)
    return any(op.output in tainted for op in tests)


def _stages(block: Block, part: Slice) -> list[_Stage]:
    stages: list[_Stage] = []
    for sink in _needed_sinks(block, part):
        span = block.ops[block.ops.index(stages[-1].sinks[0]) : block.ops.index(sink)] if stages else None
        early = span and _brought_forward(span, set(part.recipe([sink]).free_values()))
        if early is None:
            stages.append(_Stage(part, [sink], []))
        else:
            stages[-1].sinks.append(sink)
            stages[-1].early.extend(early)
    if len(stages) > _MOST_STAGES or _seeks_extremes_again(block, stages):
        raise Unfit
    return stages


def _block_length(web: Web, itemsize: int, machine: Machine) -> Size:
    """As many rows as stay in the cache, but enough for a matmul to make full use of its other operand."""
    height, width = web.frame[-2:]
    length = sizes.maximum(
        machine.level2_bytes // 4 // itemsize // sizes.maximum(width, 1), machine.matmul_rows
    )
    if isinstance(length, int) and isinstance(height, int):
        return next((n for n in range(length, 2 * length) if height % n == 0), min(length, height))
    return length


def _repays_repeating(source: Value, repeats: int, planning: Planning) -> bool:
    assert source.op is not None
    most = _TOO_MANY_CACHES * planning.machine.level2_bytes // source.dtype.itemsize
    is_cheap = planning.reaches(0, _CHEAP_DEPTH - repeats * source.op.inputs[0].shape[-1])
    return is_cheap or planning.reaches(most, *source.shape)


def _planned(block: Block, planning: Planning) -> Iterator[_Stage]:
    webs, done = Webs(block, planning), set[Value]()
    for source, is_swapped in ((x, y) for x in webs.sources for y in (False, True) if x not in done):
        with contextlib.suppress(Unfit):
            web = webs.around(source, is_swapped)
            part = Slice(web, block, _block_length(web, source.dtype.itemsize, planning.machine))
            stages = _stages(block, part)
            if _repays_repeating(source, len(stages) - 1, planning):
                yield from stages
                done.update(web.places)


class _Staging(Rewriter):
    def __init__(self, stages: list[_Stage]) -> None:
        super().__init__()
        self.stages, self.done = {x.sinks[0]: x for x in stages}, set[Op]()

    def rewrite(self, op: Op) -> None:
        if op in self.stages:
            self.stage(self.stages[op])
        elif op not in self.done:
            self.copy(op)

    def stage(self, stage: _Stage) -> None:
        b, part, location = self.builder, stage.slice, self.builder.location
        for op in stage.early:
            self.run([op])
            self.done.add(op)
        self.done.update(stage.sinks)
        recipe, shares, members = (
            part.recipe(stage.sinks),
            [part.shares[x] for x in stage.sinks],
            self.size(part.members),
        )
        b.location, buffers = location, []
        for factor in (x for x in recipe.free_values() if x in part.factors and x.shape):
            if not self.value(factor).made_by("read"):  # or each block would compute or copy its part
                self.values[factor] = b.read(b.buffer(self.value(factor)))
        for share in shares:
            dtype, shape = share.value.dtype, (members, *self.shape(share.shape))
            first = b.full(shape, identity(share.combine, dtype), dtype) if share.combine else None
            buffers.append(b.buffer(first, Type(dtype, shape)))

        def one_block(member: Value, number: Value) -> list[Value]:
            for share, buffer, value in zip(shares, buffers, self.inline(recipe, [member, number])):
                start = 0 if share.combine else self.size(part.start)
                rows = maps.window([start, 0][: len(value.shape)], value.shape)
                b.write(
                    buffer, value, map=maps.row(buffer.shape, member.size).then(rows), combine=share.combine
                )
            b.location = location
            return []

        b.loop(
            members,
            [],
            lambda member, _: b.loop(self.size(part.blocks), [], lambda k, _: one_block(member, k)),
        )
        for sink, share, buffer in zip(stage.sinks, shares, buffers):
            batched = maps.reshape(buffer.shape, self.shape((*part.web.frame[:-2], *share.shape)))
            whole = b.read(buffer, map=batched.then(self.map(share.layout)))
            self.values[sink.output] = b.reduce(whole, sink.attrs.get("op", ""), share.axes)


def block_rows(program: Block, planning: Planning) -> Block:
    blocks = [program, *(inner for op in program.walk() for inner in op.blocks)]
    stages = [] if planning.machine.gpu else [x for block in blocks for x in _planned(block, planning)]
    return remove_dead_code(_Staging(stages).program(program)) if stages else program
