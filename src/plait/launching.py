"""What goes round a native call whose program may have to stop and start again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.capture import rehearsal, undoing
from plait.capture.program import Captured
from plait.ir import primitives


def guarded(native: Callable[..., Any], captured: Captured) -> Callable[..., Any]:
    """For a program that has effects."""
    graph = captured.graph
    assert graph is not None
    if captured.outside.sharding is not None:
        return native
    regions = primitives.written_regions(graph.ops)
    written = [k for k, param in enumerate(graph.params) if param.is_buffer and param.regions & regions]
    real = undoing.undoably(native, written, captured.has_growth) if captured.may_outgrow else native
    if not captured.has_stubs:
        return real

    def rehearsed(objects: dict[int, Any], *operands: Any) -> Any:
        rehearsal.rehearse(native, objects, operands, written)
        return real(objects, *operands)

    return rehearsed
