"""Which of a loop's loads bring data from beyond the caches, and so should be fetched ahead."""

from __future__ import annotations

import functools

from plait.ir import sizes
from plait.ir.machine import Machine
from plait.loops.analysis.dependence import accesses
from plait.loops.analysis.work import likely_bytes
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr

_MOST_COMPARED = 64


def _follows(place: Expr, leader: Expr, machine: Machine) -> bool:
    """As the rows of a stencil follow its last one."""
    if place.array != leader.array or not sizes.at_most(1, gap := leader.position - place.position):
        return False
    return sizes.estimate(gap) * place.dtype.itemsize <= machine.level2_bytes // 2


@functools.lru_cache(maxsize=8)
def streams_of(loop: s.For, machine: Machine) -> frozenset[Expr]:
    places = (x.place for x in accesses(loop.body) if not x.is_write or x.combine)
    large = [x for x in places if likely_bytes(x.array) > 8 * machine.level2_bytes]
    leaders = large[:_MOST_COMPARED]
    return frozenset(x for x in large if not any(_follows(x, other, machine) for other in leaders))
