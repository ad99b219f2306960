"""Proves that the iterations of a loop can run in any order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from plait.ir import maps, primitives, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size, Symbol

_MOST_PAIRS = 300  # which keeps the proofs quick
_FOR_PYTHON = ("call", "reserve", "capacity")
Rivals = list[tuple[Op, Op]]
"""Pairs of `choose` operations that must choose different buffers."""


def outer_accesses(body: Block, own: set[Value]) -> list[Op]:
    return [op for op in body.walk() if op.name in ("read", "write") and op.inputs[0] not in own]


def _in_iteration(view: IndexMap, own: set[Value], renamed: dict[Symbol, Size]) -> IndexMap:
    """The view with symbols of its own for whatever is defined in the loop. `renamed` has the iteration."""

    def rename(size: Size) -> Size:
        for symbol in sorted(sizes.symbols(size), key=sizes.age):
            if symbol in own and symbol not in renamed:
                lower, upper = (None if x is None else rename(x) for x in (symbol.lower, symbol.upper))
                renamed[symbol] = Symbol(lower, upper).size
        return sizes.substitute(size, renamed)

    return IndexMap(tuple(map(rename, view.shape)), tuple(map(rename, view.indices)))


def _conflicts(accesses: list[Op]) -> Iterator[tuple[Op, Op]]:
    distinct = {(op.name, op.inputs[0], op.map): op for op in accesses}.values()
    for first, second in itertools.product(distinct, distinct):
        if "write" in (first.name, second.name) and first.inputs[0].regions & second.inputs[0].regions:
            yield first, second


def is_seen_after_failure(buffer: Value) -> bool:
    choice = buffer.made_by("choose")
    return any(map(is_seen_after_failure, choice.inputs[1:])) if choice else buffer.op is None


def independence(loop: Op) -> Rivals | None:
    """The conditions under which no iteration touches what another one writes; None if there are none.

    An iteration may fail a check only if the caller cannot see what the others have written by then.
    """
    (body,), count = loop.blocks, loop.attrs["count"]
    ops = list(body.walk())
    if len(loop.inputs) > 1 or not primitives.is_counted(loop) or any(op.name in _FOR_PYTHON for op in ops):
        return None
    own = body.defined()
    if any(op.name == "choose" and not own.issuperset(op.inputs[1:]) for op in ops):
        return None
    accesses = outer_accesses(body, own)
    written = [buffer for op in accesses for buffer in primitives.written_buffers(op)]
    if any(op.name == "check" for op in ops) and any(map(is_seen_after_failure, written)):
        return None
    pairs = list(itertools.islice(_conflicts(accesses), _MOST_PAIRS + 1))
    if len(pairs) > _MOST_PAIRS:
        return None
    earlier = Symbol(0, count - 2)
    sides: list[dict[Symbol, Size]] = [
        {body.params[0]: x.size} for x in (earlier, Symbol(earlier.size + 1, count - 1))
    ]
    rivals: dict[tuple[Op, Op], None] = {}
    for pair in pairs:
        first, second = (op.inputs[0] for op in pair)
        choices = first.made_by("choose"), second.made_by("choose")
        if first is second:
            if not maps.disjoint(*(_in_iteration(op.map, own, side) for op, side in zip(pair, sides))):
                return None
        elif choices[0] and choices[1] and set(choices[0].inputs[1:]) == set(choices[1].inputs[1:]):
            if (choices[1], choices[0]) not in rivals:
                rivals[choices[0], choices[1]] = None
        else:
            return None
    return list(rivals)
