"""What goes round a native call whose program may have to stop and start again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.capture.library import rehearsal, undoing
from plait.capture.program import Captured
from plait.ir import primitives, sizes
from plait.ir.graph import Block, Op

_WORK_FOR_SAVING = 16
"""With this many operations for each element of the written arrays, a copy of them goes unnoticed."""


def _likely_work(block: Block) -> int:
    def of(op: Op) -> int:
        count = op.attrs["count"] if op.name == "loop" else 1
        runs = sizes.TYPICAL_SIZE if count is None else sizes.estimate(count)
        own = sizes.estimate(*op.map.shape) if op.name in ("read", "write") else 1
        return own + runs * sum(map(_likely_work, op.blocks))

    return sum(map(of, block.ops))


def guarded(native: Callable[..., Any], captured: Captured) -> Callable[..., Any]:
    """For a program that has effects."""
    graph = captured.graph
    assert graph is not None
    if captured.outside.sharding is not None:
        return native
    regions = primitives.written_regions(graph.ops)
    written = [k for k, param in enumerate(graph.params) if param.is_buffer and param.regions & regions]
    elements = sum(sizes.estimate(*graph.params[k].shape) for k in written)
    is_worth_it = captured.will_outgrow or _likely_work(graph) >= _WORK_FOR_SAVING * elements
    real = undoing.undoably(native, written, is_worth_it) if captured.may_outgrow else native
    if not captured.has_stubs:
        return real

    def rehearsed(objects: dict[int, Any], *operands: Any) -> Any:
        rehearsal.rehearse(native, objects, operands, written)
        return real(objects, *operands)

    return rehearsed
