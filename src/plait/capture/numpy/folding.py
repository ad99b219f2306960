"""Reductions by the ufuncs that the IR's `reduce` and `scan` lack, as loops in NumPy's order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait.capture.core.trace import builder
from plait.ir import maps, sizes
from plait.ir.graph import Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

Combiner = Callable[[Value, Value], Any]


def _layer(shape: Shape, axes: Sequence[int], number: Size) -> IndexMap:
    """The elements that the other axes have at this position, counted in C order, along `axes`."""
    rest = tuple(extent for k, extent in enumerate(shape) if k not in axes)
    fixed, free = (
        iter(maps.unflatten(number, tuple(shape[k] for k in sorted(axes)))),
        iter(maps.positions(rest)),
    )
    return IndexMap(rest, tuple(next(fixed if k in axes else free) for k in range(len(shape))))


def reduced(
    combine: Combiner, x: Value, axes: Sequence[int], start: Value | None, mask: Value | None
) -> Value:
    """Without a `start`, the axes must not be empty."""
    b, first, skipped = builder(), _layer(x.shape, axes, 0), int(start is None)

    def step(number: Value, carries: list[Value]) -> list[Value]:
        layer = _layer(x.shape, axes, number.size + skipped)
        item = b.view(x, map=layer)
        if mask is None:
            return [combine(carries[0], item)]
        chosen = b.view(mask, map=layer)
        harmless = b.apply("where", chosen, item, b.constant(1, x.dtype))  # what is masked off must not raise
        return [b.apply("where", chosen, combine(carries[0], harmless), carries[0])]

    initial = b.view(x, map=first) if start is None else b.broadcast(start, first.shape)
    return b.loop(sizes.product(x.shape[k] for k in axes) - skipped, [initial], step)[0]


def accumulated(combine: Combiner, x: Value, axis: int) -> Value:
    b = builder()
    running = b.buffer(x)

    def step(number: Value, _: list[Value]) -> list[Value]:
        before, layer = (_layer(x.shape, [axis], number.size + k) for k in (0, 1))
        b.write(running, combine(b.read(running, map=before), b.view(x, map=layer)), map=layer)
        return []

    b.loop(x.shape[axis] - 1, [], step)
    return b.read(running)
