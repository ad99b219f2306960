"""Which of a loop's loads bring data from beyond the caches, and so should be fetched ahead."""

from __future__ import annotations

from collections.abc import Mapping

from plait.ir import memos, sizes
from plait.ir.machine import Machine
from plait.ir.sizes import Size
from plait.loops.analysis.dependence import accesses
from plait.loops.analysis.work import likely_bytes
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr

_MOST_COMPARED = 64
_PAGE_BYTES = 4096  # the CPU does not prefetch across pages by itself


def _follows(place: Expr, leader: Expr, machine: Machine) -> bool:
    """As the rows of a stencil follow its last one."""
    if place.array != leader.array or not sizes.at_most(1, gap := leader.position - place.position):
        return False
    return sizes.estimate(gap) * place.dtype.itemsize <= machine.level2_bytes // 2


def _row_bytes(place: Expr) -> Size:
    """A kernel is given only the sizes that its addresses mention, and a reshape may cancel this one out."""
    row = place.array.strides[-2] * place.dtype.itemsize
    return row if sizes.symbols(row) <= sizes.symbols(place.position) else sizes.estimate(row)


def _next_group(place: Expr, loop: s.For, machine: Machine) -> Size | None:
    """If the loops around it take several rows at a time, the bytes to the same place in the next few."""
    if len(place.index) < 2 or place.inputs or ex.stride(place.position, loop.index) != 1:
        return None
    row = place.index[-2]
    steps = [sizes.coefficient(row, x) for x in sizes.symbols(row)]
    if (rows := min((x if isinstance(x, int) else 0 for x in steps), default=0)) < 2:
        return None
    ahead = rows * _row_bytes(place)
    is_streamed = likely_bytes(place.array) > 2 * machine.level2_bytes
    return ahead if is_streamed and sizes.estimate(ahead) <= machine.level2_bytes // 8 else None


def _rows_ahead(place: Expr) -> Size:
    """A block has only a part of each row, so what follows that part in memory is not wanted soon."""
    row = sizes.maximum(_row_bytes(place), 1)
    return row * max(-(-_PAGE_BYTES // sizes.estimate(row)), 2)


@memos.latest(8)
def streams_of(loop: s.For, machine: Machine, is_in_a_block: bool) -> Mapping[Expr, Size]:
    """With how many bytes ahead. A matmul's blocks are too short for the CPU to notice a stream by itself."""
    if is_in_a_block:
        places = (x.place for x in accesses(loop.body) if x.place.memory.space != "alias")
        return {
            x: _rows_ahead(x)
            for x in places
            if len(x.index) > 1 and likely_bytes(x.array) > machine.level2_bytes
        }
    loads = [x.place for x in accesses(loop.body) if not x.is_write or x.combine]
    grouped = {x: ahead for x in loads if (ahead := _next_group(x, loop, machine)) is not None}
    large = [x for x in loads if likely_bytes(x.array) > 8 * machine.level2_bytes and x not in grouped]
    leaders = large[:_MOST_COMPARED]
    return grouped | {
        x: _PAGE_BYTES for x in large if not any(_follows(x, other, machine) for other in leaders)
    }
