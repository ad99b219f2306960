"""An array that is in C order on one path and in another order on the other leaves the branch in C order.

That shows only if it is later reshaped and written, or its order is asked for. The function is then captured
again with the two kept apart, which is slower.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait.capture.core.trace import current
from plait.capture.core.tracers import Array


class MergedOrders:
    def __init__(self) -> None:
        self.may_merge = True
        self.has_merged = self.is_told = False

    def _tell(self) -> None:
        self.is_told = True

    def note_use(self, name: str, arguments: Sequence[Any], result: Any = None) -> None:
        """`name` is that of a function, a method or an attribute, whose first argument is the array."""
        array = arguments[0] if arguments else None
        if not isinstance(array, Array) or array.ndim < 2:
            return
        asks = any(isinstance(x, str) and x in ("K", "A") for x in arguments[1:]) and name not in (
            "copy",
            "astype",
        )
        self.is_told |= asks or name in ("flags", "strides", "isfortran")
        if name in ("reshape", "ravel", "ascontiguousarray", "asfortranarray") and isinstance(result, Array):
            for storage in (array.storage, result.storage):
                storage.watchers.append(self._tell)


def merged_orders() -> MergedOrders:
    return current().part(MergedOrders)
