"""Gives a nest more iterations that are independent, and makes one loop of them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from plait.ir import sizes
from plait.ir.sizes import Shape, Size
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Memory, Region
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.fuse import loop_of, reducing, totals_of
from plait.loops.transforms.reorder import sink


def length_of(loop: s.For) -> Size:
    return sizes.maximum(loop.extent, 0)


def box(loop: s.For) -> tuple[list[s.For], s.Body]:
    """The independent loops, from this one inwards, whose ranges are fixed, and what is inside them all."""
    nest = [loop]
    while True:
        with contextlib.suppress(Illegal):
            nest[-1] = sink(nest[-1]) if _opens_with_scalars(nest[-1].body) else nest[-1]
        inner = nest[-1].body[0] if len(nest[-1].body) == 1 else None
        if not isinstance(inner, s.For) or not inner.is_independent:
            return nest, nest[-1].body
        if not loop.effects.writes.isdisjoint(ex.reads_of(inner.start, inner.stop)):
            return nest, nest[-1].body
        nest.append(inner)


def _opens_with_scalars(body: s.Body) -> bool:
    return len(body) > 1 and isinstance(body[-1], s.For) and body[-1].is_independent


def as_one_loop(nest: Sequence[s.For], body: s.Body) -> s.For:
    """for i < 9: for j < 3: B            for k < 27: i = k // 3; j = k - 3i; B"""
    loop = nest[-1].with_bodies(body)
    for outer in reversed(nest[:-1]):
        try:
            loop = split.collapse(outer.with_bodies((loop,)))
        except Illegal:
            length = length_of(loop)
            both = s.new_index(length_of(outer) * length)
            first = s.assign(outer.index, ex.size(outer.start + both.size // length))
            within = both.size - (outer.index.size - outer.start) * length
            second = s.assign(loop.index, ex.size(loop.start + within))
            location = outer.location or loop.location
            loop = s.over(
                both, first, second, *loop.body, location=location, is_independent=outer.is_independent
            )
    return loop


def spread(nest: Sequence[s.For], body: s.Body, position: int, length: Size, is_outermost: bool) -> s.Body:
    """Cuts an inner loop into blocks, and adds the loop over those to a nest of its own.

    for j: reduction of t: for i: t += a[i, j]            for p: for j: parts[p, j] = (the sum of block p)
           y[j] = t                                       for j: y[j] = (the sum of parts[:, j])

    What comes before the inner loop is repeated in both nests.
    """
    before, statement, after = body[:position], body[position], body[position + 1 :]
    inner, ahead = loop_of(statement), s.effects_of(body[:position])
    if inner is None or not inner.is_independent or set(inner.totals) != set(totals_of(statement)):
        raise Illegal("it is not a whole independent loop")
    loop, whole = as_one_loop(*box(inner)), s.effects_of(s.nested(nest, body))
    if not whole.writes.isdisjoint(ex.reads_of(loop.start, loop.stop, length)):
        raise Illegal("the length of the inner loop changes")
    if any(isinstance(x, Region) for x in ahead.writes) or not ahead.reads.isdisjoint(loop.effects.writes):
        raise Illegal("what comes before the inner loop cannot be repeated")
    if whole.may_fail and (nest or before or whole.writes_seen):
        raise Illegal("it may raise an exception part of the way through")
    blocks = split.in_blocks(loop, length)
    shape: Shape = (sizes.maximum(blocks.stop, 0), *map(length_of, nest))
    index, again = [x.index.size - x.start for x in nest], s.new_index(blocks.stop)
    made = {x: s.Allocate(Memory(x.dtype, "work"), shape) for x in loop.totals}
    kept = (s.Store(y.array.at(blocks.index.size, *index), ex.variable(x)) for x, y in made.items())
    first = s.nested(
        [blocks, *nest] if is_outermost else [*nest, blocks], (*before, *reducing(made, blocks.inner), *kept)
    )
    terms = (s.Accumulate(x, loop.totals[x], y.array.at(again.size, *index)) for x, y in made.items())
    sums = reducing(made, s.over(again, *terms)) if made else ()
    rest = (
        s.nested([replace(x, location=None) for x in nest], (*before, *sums, *after)) if sums or after else ()
    )
    return *made.values(), *first, *rest
