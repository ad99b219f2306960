"""Runs the iterations of a loop side by side, one in each lane of a vector.

Branches and inner loops that differ between lanes run under masks, for as long as any lane needs them. If a
check fails in some lane, the lanes before it are run again, so the exception is that of the first iteration.
"""

from __future__ import annotations

from dataclasses import replace

from plait.ir.sizes import Symbol
from plait.loops.analysis.dependence import accesses, private_regions
from plait.loops.analysis.lanes import lanes_of
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.transforms import Illegal

_IN_LANES = frozenset([s.Set, s.Store, s.If, s.For, s.While, s.Reduce, s.Accumulate, s.Check, s.Allocate])


def _written_before_a_check(body: s.Body) -> frozenset[Symbol]:
    last = max((k for k, x in enumerate(body) if x.effects.may_fail), default=None)
    if last is None:
        return frozenset()
    ahead, failing = s.effects_of(body[:last]).writes, body[last]
    if isinstance(failing, s.Loop):
        return ahead | failing.effects.writes
    if isinstance(failing, s.If) and s.effects_of(failing.otherwise).may_fail:  # lanes take both, in turn
        return ahead | _written_before_a_check(failing.then + failing.otherwise)
    return ahead.union(*map(_written_before_a_check, failing.bodies))


def _may_hang_before_a_check(body: s.Body) -> bool:
    """Then an iteration that should never have started could keep an earlier one from failing."""
    failing = [k for k, x in enumerate(body) if x.effects.may_fail]
    if not failing:
        return False
    last = body[failing[-1]]
    if isinstance(last, s.Loop):
        return s.may_not_end(body[: failing[-1]] + last.body)
    return s.may_not_end(body[: failing[-1]]) or _may_hang_before_a_check(sum(last.bodies, ()))


def vectorise(loop: s.For, lanes: int) -> s.For:
    """for i < n: B(i)            vector(8) for i < n: B(i)"""
    if not loop.is_independent:
        raise Illegal("its iterations are not independent")
    if not loop.effects.kinds <= _IN_LANES:
        raise Illegal("each iteration has a matmul, or arrays that it exchanges")
    found, private = lanes_of(loop), private_regions(loop)
    for inner in s.flattened(loop.body):
        if isinstance(inner, s.Allocate) and inner.memory.space != "local":
            raise Illegal("each iteration stores an array that is large, or of run-time size")
        if isinstance(inner, s.For) and (
            inner.lanes > 1 or inner.is_threaded or not found.varying.isdisjoint(ex.reads_of(inner.start))
        ):
            raise Illegal("an inner loop cannot run in lanes")
        if (
            isinstance(inner, s.Store)
            and found.stride(inner.place.position) == 0
            and inner.place.memory not in found.varying
        ):
            raise Illegal("its iterations store to one place")  # there can be only one of them
    if _may_hang_before_a_check(loop.body):
        raise Illegal("an iteration may raise an exception after a `while` that has no limit")
    if early := _written_before_a_check(loop.body) - private:
        read = {
            x
            for access in accesses(loop.body)
            if not access.is_write or access.combine
            for x in access.place.memory.regions
        }
        if any(isinstance(x, ex.Region) and (x.is_seen or x in read) for x in early):
            raise Illegal("an iteration may raise an exception after it has written")
    return replace(loop, lanes=lanes)
