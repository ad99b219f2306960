"""Slices on a recursion's stack. One of an older array is held as its bounds, so that it can be written."""

from __future__ import annotations

from typing import Any

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Family
from plait.capture.core.regions import Region
from plait.capture.core.tracers import Array, integer
from plait.ir import maps, sizes
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape


def _block_at(starts: Shape, extents: Shape) -> IndexMap:
    return IndexMap(extents, tuple(start + axis.size for start, axis in zip(starts, maps.AXES)))


def _starts(view: Array) -> Shape:
    return view.map.at([0] * view.ndim)


def _kind(view: Array) -> Any:
    return view.storage, view.writeable, view.part


class Slices:
    """A variable is held so only if all its values are blocks of one array, with steps of one."""

    def __init__(self, stack: Family, region: Region) -> None:
        self._stack, self._region, self._models = stack, region, dict[str, Array | None]()

    def _is_a_block(self, value: Any) -> bool:
        is_older = type(value) is Array and value.storage.block in self._region.blocks
        if not is_older or value.require_writable or not 0 < value.ndim == len(value.storage.shape):
            return False
        return bool(value.map.indices == _block_at(_starts(value), value.extents).indices)

    def packed(self, variable: str, value: Any) -> Any:
        fact, is_a_block = f"{variable} holds more than slices", self._is_a_block(value)
        model = self._models.setdefault(variable, value if is_a_block else None)
        if model is None or self._stack.knows(fact):
            return value
        if not is_a_block or _kind(value) != _kind(model):
            self._stack.learn(fact)
            control.unreachable()  # this capture is out of date
        return tuple(map(integer, (*_starts(value), *value.extents)))

    def unpacked(self, variable: str, held: Any) -> Any:
        if (model := self._models.get(variable)) is None or self._stack.knows(
            f"{variable} holds more than slices"
        ):
            return held
        numbers = [sizes.maximum(ops.to_size(x), 0) for x in held]
        block = _block_at(tuple(numbers[: model.ndim]), tuple(numbers[model.ndim :]))
        return Array(model.storage, block, model.writeable, model.part)
