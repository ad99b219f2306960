"""Runs plain NumPy code on arrays that live on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir import dtypes
from plait.runtime.gpu.arrays import Block, Resident, address_of, span_of


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A container that needs no change keeps its identity."""
    if not isinstance(value, tuple | list) and type(value) is not dict:
        return function(value)
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_mapped(function, x) for x in old]
    if all(a is b for a, b in zip(old, new)):
        return value
    return dict(zip(value, new)) if isinstance(value, dict) else getattr(value, "_make", type(value))(new)


class _Visit:
    def __init__(self) -> None:
        self.copies: dict[Block, Any] = {}
        self.pairs: list[tuple[Resident, Any]] = []

    def fetched(self, value: Any) -> Any:
        if not isinstance(value, Resident):
            return value
        if value.block not in self.copies:
            self.copies[value.block] = value.block.download()
        if all(value is not known for known, _ in self.pairs):
            self.pairs.append((value, value.over(self.copies[value.block])))
        return next(array for known, array in self.pairs if known is value)

    def returned(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype not in dtypes.SUPPORTED:
            return value
        for resident, array in self.pairs:
            if value is array:
                return resident
        for resident, _ in self.pairs:
            (low, high), start = span_of(self.copies[resident.block]), address_of(value)
            if value.size and low <= start < high:
                shadow = resident.block.shadow(value.shape, value.dtype, start - low, value.strides)
                shadow.flags.writeable = value.flags.writeable
                return resident.viewed(shadow)
        return resident.upload(resident.block.device, value)


def call_on_host(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The function gets ndarrays. What it writes to them goes back, and so do its array results."""
    visit = _Visit()
    args, kwargs = _mapped(visit.fetched, (args, kwargs))
    before = {block: copy.tobytes() for block, copy in visit.copies.items()}
    try:
        result = function(*args, **kwargs)
    finally:
        for block, copy in visit.copies.items():
            if copy.tobytes() != before[block]:
                block.overwrite(copy)
    return _mapped(visit.returned, result) if visit.pairs else result
