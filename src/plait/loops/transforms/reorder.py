"""Changes which of two loops is the outer one."""

from __future__ import annotations

import itertools
from dataclasses import replace

from plait.loops.analysis import dependence
from plait.loops.analysis.dependence import SAME, accesses
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.transforms import Illegal


def _inner_loop(body: s.Body) -> tuple[s.For, s.Body]:
    """The one loop of a body, and the body with that loop's own in its place."""
    if body and all(isinstance(x, s.Set) for x in body[:-1]):
        if isinstance(last := body[-1], s.For):
            return last, (*body[:-1], *last.body)
        if isinstance(last, s.If) and not last.otherwise:
            inner, then = _inner_loop(last.then)
            return inner, (*body[:-1], replace(last, then=then))
    raise Illegal("it does more than run one inner loop")


def sink(loop: s.For) -> s.For:
    """Repeats the scalars and tests ahead of the inner loop in each of its iterations.

    for k: t = a[k]; if t != 0: for j: B            for k: for j: t = a[k]; if t != 0: B
    """
    inner, body = _inner_loop(loop.body)
    if loop.body == (inner,):
        return loop
    ahead = s.rewrite(loop.body, lambda x: () if isinstance(x, s.For) and x.index is inner.index else None)
    if (
        loop.carries
        or inner.carries
        or not s.effects_of(ahead).writes.isdisjoint(ex.reads_of(inner.start, inner.stop))
    ):
        raise Illegal("the inner loop depends on what comes before it")
    for read, write in itertools.product(accesses(ahead), accesses(inner.body)):
        if write.is_write and dependence.may_meet(read.place, write.place, inner.effects.writes):
            raise Illegal("the inner loop changes what is read before it")
    return loop.with_bodies((inner.with_bodies(body),))


def interchange(outer: s.For) -> s.For:
    """Neither loop may be interrupted afterwards.

    for i: for j: B            for j: for i: B
    """
    if len(nest := s.perfect_nest(outer)) < 2:
        raise Illegal("it does more than run one inner loop")
    inner, effects = nest[1], outer.effects
    if outer.index in ex.reads_of(inner.start, inner.stop):
        raise Illegal("the range of the inner loop depends on the outer one")
    if outer.carries or effects.may_fail or dependence.is_opaque(outer):
        raise Illegal("the order of its iterations can be seen")
    is_independent = inner.is_independent
    for first, second, along in (
        () if outer.is_independent else dependence.dependences(inner, inner, effects.writes)
    ):
        if along == SAME:
            continue
        across = dependence.distance(first.place, second.place, (outer, outer), effects.writes) or SAME
        if (across.most > 0 and along.least < 0) or (across.least < 0 and along.most > 0):
            raise Illegal("an iteration uses an element that another one writes")
        is_independent = False
    moved = replace(outer, body=inner.body, is_interruptible=False)
    return replace(inner, body=(moved,), is_independent=is_independent, is_interruptible=False)
