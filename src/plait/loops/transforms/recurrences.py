"""Separates what a step of a recurrence sums over earlier blocks of steps from what it sums over its own.

    for i: s = sum(f(i, k) for k < i)      for block: for i in block: old[i] = sum(f(i, k) for k < first)
           x[i] = g(s)                                for i in block: s = old[i] + (the other terms)
                                                                      x[i] = g(s)

The first loop is most of the work, and its iterations are independent.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from plait.ir import sizes
from plait.ir.sizes import Size
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.distribute import distribute
from plait.loops.transforms.fuse import loop_of


def _over(loop: s.For, start: Size, stop: Size) -> s.For:
    """A part of it, with an index whose bounds say so."""
    index = s.new_index(stop, start)
    body = Substitution({loop.index: index.size}).body(loop.body)
    return replace(loop, body=body, index=index, start=start, stop=stop)


def growing_reductions(loop: s.For) -> list[s.Reduce]:
    """Those that each iteration makes, with one more term than the last."""
    found = ((x, loop_of(x)) for x in loop.body if isinstance(x, s.Reduce))
    return [
        reduction
        for reduction, terms in found
        if terms and terms.is_independent and terms.start == 0 and ex.stride(terms.stop, loop.index) == 1
        if reduction.effects.kinds <= {s.Reduce, s.For, s.Accumulate, s.Set}
    ]


def _separated(steps: s.For, position: int, is_new_last: bool) -> s.Body:
    reduction = steps.body[position]
    terms = loop_of(reduction)
    assert isinstance(reduction, s.Reduce) and terms is not None
    fresh = steps.index.size - steps.start
    cut = terms.stop - fresh if is_new_last else fresh
    if not sizes.at_most(0, terms.stop - fresh):
        raise Illegal("it may have no terms")
    head, tail = _over(terms, 0, cut), _over(terms, cut, terms.stop)
    old, new = (head, tail) if is_new_last else (tail, head)
    renaming = Substitution(renamed=reduction.effects.writes - {terms.index})
    (ahead,) = renaming.body([reduction.with_bodies((old,))])
    so_far = (s.Accumulate(x, op, ex.variable(renaming.names[x])) for x, op in terms.totals.items())
    # The newest term comes last, so that the rest need not wait for it.
    rest = reduction.with_bodies((*so_far, new))
    parts = distribute(
        steps.with_bodies((ahead, *steps.body[:position], rest, *steps.body[position + 1 :])), 1
    )
    if not isinstance(parts[-2], s.For) or not parts[-2].is_independent:
        raise Illegal("its sums depend on each other")
    return parts


def separate_old_terms(loop: s.For, length: int) -> s.For:
    found = growing_reductions(loop)
    if not found or loop.effects.may_fail:
        raise Illegal("no sum grows with its steps")
    position = loop.body.index(found[0])
    effects, carried = found[0].effects, frozenset(loop.carries)
    if not (s.effects_of(loop.body[:position]).writes | carried).isdisjoint(effects.reads - effects.writes):
        raise Illegal("the sum depends on what its step has done")
    blocks = split.in_blocks(loop, length)
    steps = _over(blocks.inner, blocks.inner.start, blocks.inner.stop)
    with contextlib.suppress(Illegal):
        return blocks.with_bodies(_separated(steps, position, is_new_last=True))
    return blocks.with_bodies(_separated(steps, position, is_new_last=False))
