"""Ends a loop as soon as it can change nothing more."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from plait.ir import sizes
from plait.ir.dtypes import BOOL
from plait.ir.graph import INDEX, Value
from plait.loops.analysis.work import likely
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr
from plait.loops.transforms import Illegal
from plait.loops.transforms.fuse import loop_of, totals_of


def _while(loop: s.For, go: Value, body: s.Body) -> s.Body:
    if loop.start != 0:
        step = s.new_index(loop.extent)
        body, loop = (s.assign(loop.index, ex.size(loop.start + step.size)), *body), replace(loop, index=step)
    details: dict[str, Any] = {"location": loop.location, "is_interruptible": loop.is_interruptible}
    stop = loop.extent
    return s.assign(go, ex.constant(True, BOOL)), s.While(
        body, index=loop.index, stop=stop, go=go, carries=(*loop.carries, go), **details
    )


def _decides(term: s.Accumulate, loop: s.For) -> Expr:
    """When a term leaves nothing for later ones to change. Until then, all the terms are alike."""
    value = term.value
    if term.total.dtype == BOOL and term.op in ("bitwise_or", "maximum"):
        return value
    if term.total.dtype == BOOL and term.op in ("bitwise_and", "minimum"):
        return ex.apply("invert", value)
    if term.op == "minimum" and value.op == "where" and all(x.op == "size" for x in value.args[1:]):
        # The first position at which something holds.
        position, missing = (x.position for x in value.args[1:])
        is_last = loop.effects.writes.isdisjoint(ex.reads_of(missing)) and sizes.at_most(
            loop.stop - 1, missing
        )
        if position == loop.index.size and is_last:
            return value.args[0]
    raise Illegal("a later term may always change the total")


def searched(statement: s.Statement) -> tuple[s.For, s.Accumulate, Expr]:
    """The loop and the term of a reduction that one term can decide, and the test for that."""
    loop = loop_of(statement)
    if loop is None or len(loop.body) != 1 or not isinstance(term := loop.body[0], s.Accumulate):
        raise Illegal("it does more than reduce")
    if totals_of(statement) != (term.total,):
        raise Illegal("it is not a whole reduction")
    return loop, term, _decides(term, loop)


def stop_when_decided(statement: s.Statement, shortest: int, longest: int) -> s.Body:
    """Searches blocks that double in length. The last of them alone decides the total.

    reduction of t: for i: t |= x[i]            while not found: found = any(x[i] for i in the next block)
                                                t = found
    """
    loop, term, test = searched(statement)
    start, stop = (
        Value(INDEX, lower=loop.start, hint=0),
        Value(INDEX, upper=loop.stop, hint=likely(loop.extent)),
    )
    length, found, go = Value(INDEX, shortest, longest), ex.new_variable(BOOL), ex.new_variable(BOOL)
    block = replace(loop, start=start.size, stop=stop.size, is_interruptible=False)
    following = (
        stop.size,
        sizes.minimum(stop.size + length.size, loop.stop),
        sizes.minimum(2 * length.size, longest),
    )
    is_left = ex.apply("less", ex.variable(stop), ex.size(loop.stop))
    body = (
        s.Set((start, stop, length), tuple(map(ex.size, following))),
        s.Reduce((block.with_bodies((replace(term, total=found, op="bitwise_or", value=test),)),), (found,)),
        s.assign(go, ex.apply("bitwise_and", ex.apply("invert", ex.variable(found)), is_left)),
    )
    firsts = (
        *map(ex.size, (loop.start, loop.start, shortest)),
        ex.constant(False, BOOL),
        ex.constant(True, BOOL),
    )
    carries = start, stop, length, found, go
    details: dict[str, Any] = {"location": loop.location, "is_interruptible": loop.is_interruptible}
    search = s.While(body, index=s.new_index(2**62), stop=None, go=go, carries=carries, **details)
    if term.total.dtype != BOOL:
        return s.Set(carries, firsts), search, s.Reduce((block,), (term.total,))
    is_true = ex.variable(found) if test is term.value else ex.apply("invert", ex.variable(found))
    return s.Set(carries, firsts), search, s.assign(term.total, is_true)


def stop_when_settled(loop: s.For) -> s.Body:
    """An iteration that changes nothing, and that does not know its number, would be repeated to the end.

    for t: z = where(m(z), f(z), z)            while go, for t: go = m(z); z = where(go, f(z), z)
    """
    if (
        not loop.carries
        or loop.effects.kinds != {s.For, s.Set}
        or loop.index in s.effects_of(loop.body).reads
    ):
        raise Illegal("it does more than update variables")
    go, named = ex.new_variable(BOOL), dict[Value | None, Expr]()

    def steps() -> Iterator[s.Statement]:
        yield s.assign(go, ex.constant(False, BOOL))
        for statement in loop.body:
            if not isinstance(statement, s.Set) or len(statement.targets) > 1:
                raise Illegal("it does more than update variables")
            (target,), (value,) = statement.targets, statement.values
            if target not in loop.carries:
                named[target] = value
            update = named.get(ex.as_variable(value), value)
            if target in loop.carries and (update.op != "where" or update.args[2] is not ex.variable(target)):
                raise Illegal("every iteration may change something")
            if value.op == "where" and ex.as_variable(value.args[2]) in loop.carries:
                yield s.assign(go, ex.apply("bitwise_or", ex.variable(go), value.args[0]))
            yield statement

    return _while(loop, go, tuple(steps()))
