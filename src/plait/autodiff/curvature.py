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

from collections.abc import Callable, Sequence

from plait.autodiff import checkpoints, kinks
from plait.autodiff.activity import Activity
from plait.autodiff.forward import Forward, push_forward
from plait.autodiff.prepare import Silent, buffer_like, contents_of, prepare, resolve, rewritten, with_sides
from plait.ir import dtypes, maps, primitives
from plait.ir.builder import Builder
from plait.ir.graph import Block, Op, Type, Value
from plait.ir.rewrite import Rewriter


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


def _corrections(
    b: Builder,
    block: Block,
    results: list[Value],
    contents: dict[Value, Value],
    generators: Callable[[], dict[Value, Value]],
) -> Sequence[Value]:
    """`contents` has what the buffers that the block writes held before it. Empty if none is needed."""
    count = len(results)
    # With parameters of its own, it shares no operation with the function.
    with b.inside(Block([Value(x.type) for x in block.params])) as again:
        copier = Silent(b)
        copier.values = {
            buffer: buffer_like(b, buffer, held) for buffer, held in contents.items()
        } | generators()
        again.results = copier.inline(block, again.params)[:count]
    resolved = resolve(b, again, count, "forward")
    if not checkpoints.can_run_again(resolved):  # a rule counts its uses
        return ()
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
    b, regions = builder, primitives.written_regions(block.ops)
    written = [x for x in checkpoints.outer_buffers(block) if x.regions & regions]
    if not checkpoints.can_run_again(block):
        return block
    block = with_sides(b, block)  # the search for zeros would count as another use of a kink
    with b.inside(Block(block.params)) as whole:
        contents = {buffer: contents_of(b, buffer) for buffer in written}
        generators = checkpoints.saved_generators(b, block, lambda x: x)
        whole.results = _Opener(b).inline(block, block.params)
        corrections = _corrections(b, block, whole.results[:count], contents, generators)
        for position, (result, twice) in enumerate(zip(whole.results, corrections)):
            if dtypes.is_inexact(result.dtype):
                zero = b.constant(0, result.dtype)
                half = b.apply("multiply", twice, b.constant(0.5, result.dtype))
                term = b.apply("where", b.apply("equal", half, zero), half, zero)
                whole.results[position] = b.apply("add", result, term)
    return whole
