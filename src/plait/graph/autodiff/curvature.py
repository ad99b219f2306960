"""The second derivative of a smooth function of a length, where that length is zero.

Such a function `F` is even in the length `n`, so near zero it is `F(0) + F''(0) * s / 2`, where `s` is the
square of `n`. `kinks` leaves the first term. This adds the second, whose value and slope are zero, to a
function that is about to be differentiated twice. Forward mode finds it: with `u + v * s` in place of each
length that is zero, it is half of the derivative by `u` and by `v`. That is costly, so it is done only in
the calls where some length is zero.

Before                                 After
    %y = cos(abs %x)                       %y = cos(abs %x) + where(%x == 0, -cos(0) * %x * %x / 2, 0)
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.graph.autodiff import checkpoints, kinks
from plait.graph.autodiff.activity import Activity, own_ops
from plait.graph.autodiff.forward import Forward, push_forward
from plait.graph.autodiff.partials import PARTIALS
from plait.graph.autodiff.prepare import (
    Mode,
    Silent,
    buffer_like,
    contents_of,
    prepare,
    resolve,
    rewritten,
    with_sides,
)
from plait.ir import dtypes, maps, primitives
from plait.ir.builder import Builder
from plait.ir.graph import Block, Op, Type, Value
from plait.ir.rewrite import Rewriter


class CannotRepeat(Exception):
    """The function has an effect that must not happen again."""


class _Frozen(Forward):
    """Its slopes are constants to later differentiation, which then need not go to the fourth order."""

    is_freezing = False

    def value(self, old: Value) -> Value:
        new = super().value(old)
        is_slope = self.is_freezing and dtypes.is_inexact(old.dtype) and not old.is_buffer
        is_kept = old.made_by("copy") or new.made_by("constant")
        return self.builder.apply("stop_gradient", new) if is_slope and not is_kept else new

    def differentiate(self, op: Op) -> list[Value]:
        self.is_freezing = True
        try:
            return super().differentiate(op)
        finally:
            self.is_freezing = False


class _Values(Silent):
    """Leaves out the derivatives that rules have attached."""

    def rewrite(self, op: Op) -> None:
        if op.name == "attach":
            self.bind(op.outputs, self.all(op.inputs[: len(op.outputs)]))
        else:
            super().rewrite(op)


class _Opener(Rewriter):
    """Opens the checkpoints that hold lengths, so that a square outside one finds its length."""

    def rewrite(self, op: Op) -> None:
        if op.name == "checkpoint" and may_have_kinks(op.blocks[0]):
            self.bind(op.outputs, self.inline(op.blocks[0]))
        else:
            self.copy(op)


def may_have_kinks(block: Block) -> bool:
    """The built-in rules of the norms use lengths."""
    return any(
        kinks.is_length(op) or (op.name == "ruled" and "norm" in op.attrs["site"].name) for op in block.walk()
    )


def _along(b: Builder, block: Block, parameter: Value, kind: type[Forward]) -> Block:
    """The derivative of the results by a number that the block uses, where that is zero."""
    count = len(block.results)
    ready = prepare(b, Block([parameter], block.ops, block.results), count, "forward")
    with b.inside(Block()) as derivative:
        derivative.results = push_forward(b, ready, count, [b.constant(0.0)], [b.constant(1.0)], kind)[1]
    return derivative


class _Start:
    """What the buffers that a block writes and the generators that it draws from hold before it."""

    def __init__(self, builder: Builder, block: Block) -> None:
        if not checkpoints.can_run_again(block):
            raise CannotRepeat
        self.builder, regions = builder, primitives.written_regions(block.ops)
        written = (x for x in checkpoints.outer_buffers(block) if x.regions & regions)
        self.contents = {buffer: contents_of(builder, buffer) for buffer in written}
        self.generators = checkpoints.saved_generators(builder, block, lambda x: x)

    def repeated(self, block: Block, count: int) -> Block:
        """The block without its effects. With parameters of its own, it shares no operation with it."""
        b = self.builder
        with b.inside(Block([Value(x.type) for x in block.params])) as again:
            copier = Silent(b)
            copier.values = {
                x: buffer_like(b, x, held) for x, held in self.contents.items()
            } | self.generators()
            again.results = copier.inline(block, again.params)[:count]
        return again


def plain_values(builder: Builder, block: Block, count: int, primals: Sequence[Value]) -> list[Value]:
    """The results with their kinks as they were written, for an enclosing differentiation to find."""
    return Rewriter(builder).inline(_Start(builder, block).repeated(block, count), primals)


def _corrections(b: Builder, block: Block, results: list[Value], start: _Start) -> Sequence[Value]:
    """Empty if none is needed."""
    count = len(results)
    again = start.repeated(block, count)
    resolved = resolve(b, again, count, "forward")
    if not checkpoints.can_run_again(resolved):  # a rule counts its uses
        raise CannotRepeat
    active, is_met = Activity(resolved, resolved.results), b.buffer(b.constant(False))
    u, v = Value(Type(dtypes.FLOAT64)), Value(Type(dtypes.FLOAT64))

    def note(is_kink: Value, square: Value) -> Value:
        anywhere = b.reduce(is_kink, "bitwise_or", range(len(is_kink.shape)))
        b.write(is_met, b.apply("bitwise_or", b.read(is_met), anywhere))
        return b.constant(0, square.dtype)

    def seed(is_kink: Value, square: Value) -> Value:
        weighted = b.apply("multiply", b.cast(v, square.dtype), b.apply("copy", square))
        return b.apply("add", b.cast(u, square.dtype), weighted)

    lengths = kinks.Lengths(b, resolved, active, True, note)
    search = rewritten(lengths, resolved)
    if lengths.are_only_squared(resolved):
        return ()
    seeded = rewritten(kinks.Lengths(b, resolved, active, True, seed), resolved)
    mixed = _along(b, _along(b, seeded, u, Forward), v, _Frozen)
    _Values(b).inline(search, block.params)

    def corrections() -> list[Value]:
        found = Silent(b).inline(Block(again.params, mixed.ops, mixed.results), block.params)
        return [b.view(x, map=maps.identity(result.shape)) for x, result in zip(found, results)]

    return b.branch(b.read(is_met), corrections, lambda: [b.full(x.shape, 0, x.dtype) for x in results])


def with_curvature(builder: Builder, block: Block, count: int) -> Block:
    """The same function, whose first `count` results have right second derivatives at kinks."""
    b = builder
    block = with_sides(b, block)  # the search for zeros would count as another use of a kink
    with b.inside(Block(block.params)) as whole:
        start = _Start(b, block)
        whole.results = _Opener(b).inline(block, block.params)
        corrections = _corrections(b, block, whole.results[:count], start)
        for position, (result, twice) in enumerate(zip(whole.results, corrections)):
            if dtypes.is_inexact(result.dtype):
                zero = b.constant(0, result.dtype)
                half = b.apply("multiply", twice, b.constant(0.5, result.dtype))
                term = b.apply("where", b.apply("equal", half, zero), half, zero)
                whole.results[position] = b.apply("add", result, term)
    return whole


def _is_bent(op: Op, active: Activity) -> bool:
    """Whether it has a second derivative."""
    if op.name in ("multiply", "scale", "matmul"):
        return all(x in active for x in op.inputs)
    if op.name == "divide":
        return op.inputs[1] in active
    return op.name == "attach" or (op.name in PARTIALS and not primitives.traits(op).is_linear)


def refusing_kinks(
    builder: Builder, block: Block, count: int, mode: Mode, failure: primitives.Failure
) -> Block:
    """For a function whose curvature cannot be found: it raises wherever that would be needed."""
    b, block = builder, resolve(builder, block, count, mode, has_curvature=True)
    active = Activity(block, block.results[:count])
    bent = (op for op in own_ops(block) if active.touches(op) and _is_bent(op, active))
    if not any(active.follows(x, kinks.is_length) for op in bent for x in op.inputs):
        return block

    def refuse(is_kink: Value, square: Value) -> Value:
        b.check(
            b.apply("invert", b.reduce(is_kink, "bitwise_or", range(len(is_kink.shape)))), failure=failure
        )
        return b.constant(0, square.dtype)

    lengths = kinks.Lengths(b, block, active, True, refuse)
    checked = rewritten(lengths, block)
    return block if lengths.are_only_squared(block) else checked
