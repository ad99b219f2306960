"""Cuts a loop along an axis that it never mixes, so that each tile takes all its steps in the cache.

Before                                 After
    loop %t, count=60:                     loop %tile, count=n / 512, parallel=1:
      write %z, f(read %z), [i0]             loop %t, count=60:
                                               write %z, f(read %z[512 * %tile + i0]), [512 * %tile + i0]

Ctrl-C must find every tile at the same step. So a long loop that writes the caller's arrays is first split
into runs of steps, which are tiled one after another.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator

from plait.ir import maps, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.primitives import is_counted
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Shape, Size
from plait.loops.expressions import PARALLEL_WORK
from plait.nests.independence import is_seen_after_failure, outer_accesses
from plait.nests.tiling import Cut, Mixed, Tile, parallel_loop

_FEWEST_STEPS = 4
_TILE_BYTES, _LINE_BYTES = 2**15, 64
_FEWEST_ELEMENTS = 32  # in a tile of a strided array; fewer would not repay the call of a kernel
_FEWEST_DENSE_ELEMENTS = 512
_LANES = 16
_RUN_WORK, _SHORTEST_RUN = 2**28, 16
_UNTILED = ("call", "check", "choose", "reserve", "capacity", "matmul")


def _products(loop: Op) -> list[tuple[Value | Op, Shape]]:
    """The arrays that it carries, and its writes to older buffers."""
    writes = (op for op in outer_accesses(loop.blocks[0], loop.blocks[0].defined()) if op.name == "write")
    return [*((x, x.shape) for x in loop.outputs if x.shape), *((op, op.map.shape) for op in writes)]


def _cuts(loop: Op) -> Iterator[Cut]:
    products = _products(loop)
    for first, extent in enumerate(products[0][1] if products else ()):
        cut = Cut([loop], extent)
        try:
            if not cut.own.isdisjoint(sizes.symbols(extent)) or sizes.estimate(extent) < 2:
                continue
            cut.need(products[0][0], first)
            for item, shape in products:
                if not cut.axes[item]:
                    cut.need(item, shape.index(extent) if extent in shape else None)
            for op in (op for op in cut.ops if op.blocks):
                for value in (*op.inputs[:1], *op.size_uses(), *(x for x in op.outputs if not x.shape)):
                    cut.need(value, None)
        except Mixed:
            continue
        if all(None not in cut.axes[item] for item, _ in products) and all(
            cut.axes[x] for op in cut.ops if op.blocks for x in op.outputs
        ):
            yield cut


def _is_dense(op: Op) -> bool:
    return not sizes.all_symbols(op.map.indices[-1:]).isdisjoint(maps.AXES)


def _tile_length(loop: Op, cut: Cut) -> int:
    """0 if tiles would gain nothing."""
    extent, touched, shared = sizes.estimate(cut.extent), dict[Value, int](), 0
    fewest, fewest_strided = 1, 0
    for op in cut.ops:
        item = op.output if op.outputs else op
        if (
            op.name in ("view", "read", "write")
            and op.map.shape
            and (op.inputs[0] not in cut.own or op.inputs[0].is_buffer)
        ):
            used = [
                k
                for k in range(len(op.map.shape))
                if len(op.inputs) > 1 + (op.name == "write") or k not in op.map.unused_axes()
            ]
            elements = sizes.estimate(*(op.map.shape[k] for k in used))
            nbytes = elements * (op.inputs[0].dtype.itemsize if _is_dense(op) else _LINE_BYTES)
            if any(axis not in used for axis in cut.axes[item]):
                shared += nbytes * bool(used)
            elif cut.axes[item]:
                touched[op.inputs[0]] = max(touched.get(op.inputs[0], 0), nbytes)
                if _is_dense(op):
                    fewest = max(fewest, -(-_FEWEST_DENSE_ELEMENTS * extent // elements))
                else:
                    fewest_strided = max(fewest_strided, -(-_FEWEST_ELEMENTS * extent // elements))
    for carry in (x for x in loop.outputs if x.shape):
        touched[carry] = 2 * sizes.estimate(*carry.shape) * carry.dtype.itemsize
        fewest = max(fewest, -(-_FEWEST_DENSE_ELEMENTS * extent // sizes.estimate(*carry.shape)))
    fewest = fewest_strided or fewest
    total = max(sum(touched.values()), 1)
    length = max(_TILE_BYTES * extent // total, fewest)
    count = max(-(-extent // length), 2)
    length = -(-extent // (count + count % 2))
    length = -(-length // _LANES) * _LANES if length > _LANES else length
    is_large = total * sizes.estimate(loop.attrs["count"]) >= 4 * PARALLEL_WORK
    return length if is_large and fewest // 2 <= length < extent and shared * extent <= total * length else 0


def _plan(loop: Op) -> tuple[Cut, int] | None:
    if not is_counted(loop) or sizes.estimate(loop.attrs["count"]) < _FEWEST_STEPS:
        return None
    if not sizes.all_symbols(n for x in loop.outputs for n in x.shape).isdisjoint(loop.outputs):
        return None  # an array changes its shape from step to step
    if any(op.name in _UNTILED or op.attrs.get("growable") for op in loop.blocks[0].walk()):
        return None
    return next(((cut, length) for cut in _cuts(loop) if (length := _tile_length(loop, cut))), None)


def _plans(block: Block, skipped: Container[Op] = ()) -> Iterator[tuple[Op, tuple[Cut, int]]]:
    for op in block.ops:
        if op.name == "loop" and op not in skipped and (plan := _plan(op)):
            yield op, plan
        else:
            yield from (found for inner in op.blocks for found in _plans(inner, skipped))


def _likely_work(op: Op) -> int:
    if op.blocks:
        count = op.attrs.get("count", 1)
        inner = sum(_likely_work(x) for block in op.blocks for x in block.ops)
        return inner * (_SHORTEST_RUN if count is None else sizes.estimate(count))
    shape = op.map.shape if "map" in op.attrs else op.inputs[0].shape if op.inputs else ()
    return sizes.estimate(*shape) * (ELEMENTWISE[op.name].cost if op.name in ELEMENTWISE else 1)


def _run_length(loop: Op) -> Size | None:
    """How many steps take a small part of a second. None if the loop need not be split."""
    (body,) = loop.blocks
    own = body.defined()
    seen = [
        op.map.shape if own.isdisjoint(sizes.all_symbols(op.map.shape)) else op.inputs[0].shape
        for op in outer_accesses(body, own)
        if op.name == "write" and is_seen_after_failure(op.inputs[0])
    ]
    if not seen or [x.type for x in loop.inputs[1:]] != [x.type for x in body.params[1:]]:
        return None
    elements = sizes.maximum(max(map(sizes.product, seen), key=sizes.estimate), 1)
    each = max(sum(map(_likely_work, body.ops)) // sizes.estimate(elements), 1)
    length = sizes.maximum(_RUN_WORK // each // elements, _SHORTEST_RUN)
    return None if sizes.at_most(loop.attrs["count"], length) else length


class _Splitter(Rewriter):
    def __init__(self, lengths: dict[Op, Size]) -> None:
        super().__init__()
        self.lengths = lengths
        self.over_runs: set[Op] = set()

    def rewrite(self, op: Op) -> None:
        if op not in self.lengths:
            self.copy(op)
            return
        b, count, length = (
            self.builder,
            sizes.maximum(self.size(op.attrs["count"]), 0),
            self.size(self.lengths[op]),
        )

        def run(position: Value, carries: list[Value]) -> list[Value]:
            start, steps = sizes.span(count, length, position.size)
            return b.loop(
                steps,
                carries,
                lambda k, given: self.inline(op.blocks[0], [b.size(start + k.size), *given])[1:],
            )

        carries = b.loop(sizes.ceil_divide(count, length), self.all(op.inputs[1:]), run)
        self.over_runs.add(b.block.ops[-1])
        self.bind(op.outputs, [b.size(count), *carries])


class _Tiler(Rewriter):
    def __init__(self, plans: dict[Op, tuple[Cut, int]]) -> None:
        super().__init__()
        self.plans = plans

    def rewrite(self, op: Op) -> None:
        if op not in self.plans:
            self.copy(op)
            return
        b, (cut, length) = self.builder, self.plans[op]
        extent: Size = self.size(cut.extent)
        wholes = {x: b.buffer(type=self.type(x.type)) for x in op.outputs[1:]}
        # There is always a first tile, as the loop's scalars are needed even from empty arrays.
        for position in parallel_loop(b, sizes.maximum(sizes.ceil_divide(extent, length), 1)):
            tile = Tile(self, cut, *sizes.span(extent, length, position))
            tile.run([op])
            for old, whole in wholes.items():
                write = functools.partial(tile.store, old, whole)
                write() if old.shape else b.branch(b.compare("equal", position, 0), write, list)
        self.bind(
            op.outputs,
            [b.size(sizes.maximum(self.size(op.attrs["count"]), 0)), *map(b.read, wholes.values())],
        )


def tile_time_loops(program: Block) -> Block:
    plans = dict(_plans(program))
    if lengths := {op: length for op in plans if (length := _run_length(op)) is not None}:
        splitter = _Splitter(lengths)
        program = splitter.program(program)
        plans = dict(_plans(program, splitter.over_runs))
    return remove_dead_code(_Tiler(plans).program(program)) if plans else program
