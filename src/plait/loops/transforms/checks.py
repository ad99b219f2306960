"""Finds the first iteration that would fail before any runs, so that the others may run in any order."""

from __future__ import annotations

from dataclasses import replace

from plait.ir import sizes
from plait.ir.dtypes import INT64
from plait.ir.graph import INDEX, Value
from plait.ir.sizes import Symbol
from plait.loops.analysis.dependence import private_regions
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.transforms import Illegal, split


def _conditions(body: s.Body, on_failure: s.Statement, shared: frozenset[Symbol]) -> s.Body:
    """The checks as branches, and what they need. `shared` is what must not be written."""
    rest: s.Body = ()
    for statement in reversed(body):
        effects = statement.effects
        is_needed = not effects.writes.isdisjoint(s.effects_of(rest).reads - s.indices_in(rest))
        if isinstance(statement, s.Check):
            rest = (s.If(statement.condition, rest, (on_failure,)),)
        elif is_needed and (effects.may_fail or not shared.isdisjoint(effects.writes)):
            raise Illegal("a check depends on what the iteration has done")
        elif is_needed:
            rest = (statement, *rest)
        elif effects.may_fail:
            rest = (*_inside(statement, on_failure, shared), *rest)
    return rest


def _inside(statement: s.Statement, on_failure: s.Statement, shared: frozenset[Symbol]) -> s.Body:
    bodies = [_conditions(x, on_failure, shared) for x in statement.bodies]
    if isinstance(statement, s.Reduce):
        return bodies[0]
    if isinstance(statement, s.If):
        return (statement.with_bodies(*bodies),)
    if isinstance(statement, s.For):
        regions = (x for x in statement.effects.writes if isinstance(x, ex.Region))
        lasting = {*statement.carries, *regions} - private_regions(statement)
        if statement.is_independent or lasting.isdisjoint(s.effects_of(bodies[0]).reads):
            return (replace(statement, body=bodies[0], carries=(), is_independent=True),)
    raise Illegal("a check depends on what the iteration has done")


def check_first(loop: s.For) -> s.Body:
    """The loop then ends with the iteration that fails.

    for i < n: check c(i); B(i)            f = the least i for which c(i) is false
                                           for i < min(f + 1, n): check c(i); B(i)
    """
    if not loop.is_independent or s.Call in loop.effects.kinds or s.Check not in loop.effects.kinds:
        raise Illegal("its iterations are not independent")
    first, index = ex.new_variable(INT64), s.new_index(loop.stop, loop.start)
    regions = frozenset(x for x in loop.effects.writes if isinstance(x, ex.Region))
    shared = regions.union(loop.totals) - private_regions(loop)
    body = _conditions(loop.body, s.Accumulate(first, "minimum", ex.variable(loop.index)), shared)
    if s.may_not_end(body):
        raise Illegal("a check depends on a `while` that has no limit")
    search = s.over(index, *split.iteration(loop.with_bodies(body), index.size))
    stop = Value(INDEX, None, loop.stop, sizes.estimate(loop.stop))
    return (
        s.Reduce((search,), (first,)),
        s.assign(stop, ex.size(sizes.minimum(first.size, loop.stop - 1) + 1)),
        replace(loop, stop=stop.size, fails_last=True),
    )
