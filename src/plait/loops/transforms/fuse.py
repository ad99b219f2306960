"""Runs the iterations of two loops, or several iterations of one, together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from plait.ir import sizes
from plait.ir.graph import Value
from plait.ir.sizes import Symbol
from plait.loops.analysis import dependence
from plait.loops.analysis.dependence import SAME
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Region
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import Illegal


def loop_of(statement: s.Statement) -> s.For | None:
    """The statement, if it is a counted loop, or the loop that is all of a reduction."""
    inner = statement.body[0] if isinstance(statement, s.Reduce) and len(statement.body) == 1 else statement
    return inner if isinstance(inner, s.For) else None


def totals_of(statement: s.Statement) -> tuple[Value, ...]:
    return statement.totals if isinstance(statement, s.Reduce) else ()


def reducing(totals: Iterable[Value], *body: s.Statement) -> s.Body:
    return (s.Reduce(body, totals),) if (totals := tuple(totals)) else body


def _leaving(statement: s.Statement, loop: s.For) -> set[Symbol]:
    return {*totals_of(statement), *loop.carries}


def _joined(
    first: s.Statement, second: s.Statement, early: s.For, late: s.For, is_independent: bool
) -> s.Statement:
    own = late.effects.writes.difference(late.carries, late.totals, [late.index]) & early.effects.writes
    renamed = (x for x in own if not isinstance(x, Region))
    body = (*early.body, *Substitution({late.index: early.index.size}, renamed=renamed).body(late.body))
    both = replace(early, body=body, carries=early.carries + late.carries, is_independent=is_independent)
    both = replace(
        both,
        is_interruptible=early.is_interruptible or late.is_interruptible,
        location=early.location or late.location,
    )
    return reducing(totals_of(first) + totals_of(second), both)[0]


def fuse(first: s.Statement, second: s.Statement) -> s.Statement:
    """for i < n: A(i);  for j < n: B(j)            for i < n: A(i); B(i)"""
    early, late = loop_of(first), loop_of(second)
    if early is None or late is None or (early.start, early.stop) != (late.start, late.stop):
        raise Illegal("they do not count alike")
    a, b = first.effects, second.effects
    if not (
        _leaving(first, early).isdisjoint(b.reads | b.writes)
        and _leaving(second, late).isdisjoint(a.reads | a.writes)
    ):
        raise Illegal("one needs a value that the other gives when it ends")
    if (
        a.may_fail
        or (b.may_fail and a.writes_seen)
        or dependence.is_opaque(first)
        or dependence.is_opaque(second)
    ):
        raise Illegal("one may raise an exception")
    if (early.is_interruptible or late.is_interruptible) and (a.writes_seen or b.writes_seen):
        raise Illegal("Ctrl-C would find the caller's arrays written out of order")
    is_independent = early.is_independent and late.is_independent
    for found in dependence.dependences(early, late):
        if found.distance.least < 0:
            raise Illegal("the second uses an element that a later iteration of the first one does")
        is_independent &= found.distance == SAME
    return _joined(first, second, early, late, is_independent)


def _jammed(copies: list[list[s.Statement]]) -> s.Body:
    """The copies are independent, so their statements may be taken in turn, and their loops joined."""
    body: list[s.Statement] = []
    for alike in zip(*copies, strict=True):
        loops = [loop for x in alike if (loop := loop_of(x))]
        if len(loops) < len(alike) or any(
            (x.start, x.stop) != (loops[0].start, loops[0].stop) for x in loops
        ):
            body += alike
            continue
        inner = _jammed([list(Substitution({x.index: loops[0].index.size}).body(x.body)) for x in loops])
        loop = replace(loops[0], body=inner, carries=tuple(x for loop in loops for x in loop.carries))
        body += reducing([x for statement in alike for x in totals_of(statement)], loop)
    return tuple(body)


def unroll_and_jam(loop: s.For, factor: int) -> tuple[s.For, ...]:
    """The iterations that are left over run as they did.

    for i < 8: for k: B(i, k)            for p < 4: for k: B(2p, k); B(2p + 1, k)
    """
    if not loop.is_independent or loop.totals or loop.effects.may_fail:
        raise Illegal("its iterations are not independent")
    if not loop.effects.kinds <= {s.For, s.Set, s.Store, s.Reduce, s.Accumulate}:
        raise Illegal("its iterations may take different ways")
    count = loop.extent // factor
    group = s.new_index(count)
    own = loop.effects.writes - {loop.index}
    indices = (loop.start + group.size * factor + step for step in range(factor))
    copies = [list(Substitution({loop.index: index}, renamed=own).body(loop.body)) for index in indices]
    jammed = replace(loop, body=_jammed(copies), index=group, start=0, stop=count)
    rest = replace(loop, start=sizes.maximum(loop.start + count * factor, loop.start), is_threaded=False)
    return (jammed,) if rest.extent == 0 else (jammed, rest)
