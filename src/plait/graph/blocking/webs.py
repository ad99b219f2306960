"""Finds the arrays that are as large as a thin product, and that only sums and products bring down again.

A matmul of [m, k] by [k, n] is *thin* if `k` is small: its result is large, but cheap to make again. Its
*web* is what is computed from it element by element. A web lies on a *frame* of (batch..., row, column).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from plait.ir import maps, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape

_DEEPEST = 256
_GROWTH = 4  # each side of the result is this many times the depth
_CACHES = 4  # a smaller result is quicker to keep than to make again


class Unfit(Exception):
    """Some of the web has to be stored anyway."""


@dataclass
class Web:
    frame: Shape
    places: dict[Value, IndexMap] = field(default_factory=dict)
    """For each position in the frame, the element of each array."""
    sinks: dict[Op, None] = field(default_factory=dict)
    """The reductions and the matmuls that take one of them."""


def is_pointwise(op: Op) -> bool:
    return op.name in ELEMENTWISE or op.name == "cast"


def _is_thin(op: Op, planning: Planning) -> bool:
    (*_, rows, depth), columns = op.inputs[0].shape, op.output.shape[-1]
    machine, reaches = planning.machine, planning.reaches
    least = _CACHES * machine.level2_bytes // op.output.dtype.itemsize
    margins = [
        _DEEPEST - depth,
        *(n - x for n in (rows, columns) for x in (_GROWTH * depth, 2 * machine.matmul_rows)),
    ]
    if any(sizes.at_most(x, -1) for x in margins):  # without a guard
        return False
    return reaches(least, *op.output.shape) and all(reaches(0, x) for x in margins)


class Webs:
    """Those of one block."""

    def __init__(self, block: Block, planning: Planning) -> None:
        products = (op for op in block.ops if op.name == "matmul" and op.output not in block.results)
        self.sources = [op.output for op in products if _is_thin(op, planning)]
        self.wide, self._users = set(self.sources), defaultdict[Value, list[Op]](list)
        for op in block.ops if self.sources else ():
            if taken := self.wide.intersection(op.inputs):
                for value in taken:
                    self._users[value].append(op)
                if is_pointwise(op) or (op.name == "view" and self._way_back(op)):
                    self.wide.add(op.output)

    @staticmethod
    def _way_back(view: Op) -> IndexMap | None:
        return view.map.inverse(view.inputs[0].shape) if len(view.inputs) == 1 else None

    def _neighbours(self, value: Value, place: IndexMap, web: Web) -> Iterator[tuple[Value, IndexMap]]:
        assert value.op is not None
        if value.op.name == "view":
            yield value.op.inputs[0], value.op.map.then(place)
        elif is_pointwise(value.op):
            yield from ((x, place) for x in value.op.inputs if x in self.wide)
        for op in self._users[value]:
            if op.name in ("reduce", "matmul"):
                web.sinks[op] = None
            elif is_pointwise(op):
                yield op.output, place
            elif op.name == "view" and (back := self._way_back(op)):
                yield op.output, back.then(place)
            else:
                raise Unfit

    def around(self, source: Value, is_swapped: bool) -> Web:
        """With `is_swapped`, the frame's rows are the source's columns."""
        order = list(range(len(source.shape)))
        order[-2:] = order[-2:][:: -1 if is_swapped else 1]
        first = maps.transpose(source.shape, order)
        web, pending = Web(first.shape), [(source, first)]
        for value, place in pending:
            if value not in web.places:
                web.places[value] = place
                pending += self._neighbours(value, place, web)
            elif web.places[value].indices != place.indices:
                raise Unfit
        return web
