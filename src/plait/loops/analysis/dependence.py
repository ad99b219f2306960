"""The dependence test: how many iterations apart two accesses can be and still touch one element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait.ir import memos, sizes
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory

_MOST_PAIRS, _HEAVIEST_INDEX = 300, 24  # which keep the proofs quick
_FAR = 2**20
_UNSEEN_ACCESSES = frozenset([s.Call, s.Reserve, s.Capacity])


class Access(NamedTuple):
    place: Expr
    is_write: bool
    combine: str | None = None


class Distance(NamedTuple):
    """Bounds on the index of the second access less that of the first."""

    least: float
    most: float


SAME, ANY = Distance(0, 0), Distance(-math.inf, math.inf)


class Dependence(NamedTuple):
    first: Access
    second: Access
    distance: Distance

    @property
    def may_be_reordered(self) -> bool:
        return self.first.combine is not None and self.first == self.second


def accesses(body: Iterable[s.Statement]) -> list[Access]:
    """Each once. A place that is only stored to is not also read."""
    stores: dict[Access, None] = {}
    loaded: list[Expr] = []
    for statement in s.flattened(body, into_tiles=True):
        if isinstance(statement, s.Store):
            stores[Access(statement.place, True, statement.combine)] = None
            loaded += (statement.value, *statement.place.inputs)
            continue
        loaded += statement.roots()
        if isinstance(statement, s.Matmul) and isinstance(result := statement.operands[-1], s.Direct):
            stores[Access(result.place, True)] = None
    return [*stores, *(Access(x, False) for x in ex.walk(loaded) if x.op == "load")]


@memos.latest(64)
def accesses_of(loop: s.Loop) -> tuple[Access, ...]:
    """Those of its body, which a pass may ask for many times."""
    return tuple(accesses(loop.body))


def _apart(size: Size, changing: frozenset[Symbol], renamed: dict[Symbol, Size]) -> Size:
    """The size with symbols of its own for whatever may change from one access to another."""
    for symbol in sorted(sizes.symbols(size) - renamed.keys(), key=sizes.age):
        if symbol in changing or (isinstance(symbol, Expr) and not changing.isdisjoint(symbol.reads)):
            lower, upper = (
                None if x is None else _apart(x, changing, renamed) for x in (symbol.lower, symbol.upper)
            )
            renamed[symbol] = Symbol(lower, upper).size
    return sizes.substitute(size, renamed)


def _differ(
    first: Shape, second: Shape, changing: frozenset[Symbol], sides: list[dict[Symbol, Size]]
) -> bool:
    return any(
        sizes.differ(_apart(a, changing, sides[0]), _apart(b, changing, sides[1]))
        for a, b in zip(first, second)
    )


def may_overlap(first: Memory, second: Memory, changing: frozenset[Symbol]) -> bool:
    is_apart = second in first.apart and first not in changing and second not in changing
    return not is_apart and not first.regions.isdisjoint(second.regions)


def are_aligned(first: Expr, second: Expr, changing: frozenset[Symbol]) -> bool:
    """Whether they are one element only if their indices are equal."""
    a, b = first.array, second.array
    is_related = a.memory.choices <= b.memory.choices or b.memory.choices <= a.memory.choices
    is_fixed = changing.isdisjoint(ex.reads_of(*a.strides, a.offset))
    return is_related and is_fixed and (a.strides, a.offset) == (b.strides, b.offset)


def may_meet(first: Expr, second: Expr, changing: frozenset[Symbol]) -> bool:
    """Whether two places can be one element, if these symbols may differ between them."""
    if not may_overlap(first.memory, second.memory, changing):
        return False
    return not (
        are_aligned(first, second, changing) and _differ(first.index, second.index, changing, [{}, {}])
    )


def _along_axis(a: Size, b: Size, loops: tuple[s.For, s.For], changing: frozenset[Symbol]) -> Distance | None:
    steps = [ex.stride(x, loop.index) for x, loop in zip((a, b), loops)]
    step = next((x for x in steps if x != 0), 0)
    if not isinstance(step, int) or not step:
        return ANY
    rests = []
    for index, own, loop in zip((a, b), steps, loops):
        if own != step and (own != 0 or loop.extent != 1):
            return ANY
        # A loop of one iteration may be taken to move the access in any way.
        rests.append(_apart(index - step * (loop.index.size if own != 0 else loop.start), changing, {}))
    ends = sorted(x / step for x in sizes.interval(rests[0] - rests[1]))
    least, most = (
        -math.inf if abs(ends[0]) > _FAR else math.ceil(ends[0]),
        math.inf if abs(ends[1]) > _FAR else math.floor(ends[1]),
    )
    return Distance(least, most) if least <= most else None


def _in_order(earlier: s.For, later: s.For) -> list[dict[Symbol, Size]]:
    first = Symbol(earlier.start, later.stop - 2 if earlier.stop == later.stop else earlier.stop - 1)
    return [{earlier.index: first.size}, {later.index: Symbol(first.size + 1, later.stop - 1).size}]


def distance(
    first: Expr, second: Expr, loops: tuple[s.For, s.For], changing: frozenset[Symbol]
) -> Distance | None:
    """Along a loop around each place, which may be one loop. None if they are never one element.

    `changing` has all that may differ between the two accesses.
    """
    if not may_overlap(first.memory, second.memory, changing):
        return None
    if not are_aligned(first, second, changing):
        return ANY
    least, most = ANY
    for a, b in zip(first.index, second.index):
        if (found := _along_axis(a, b, loops, changing)) is None:
            return None
        least, most = max(least, found.least), min(most, found.most)
    if least >= most:
        return Distance(least, most) if least == most else None
    if not all(sizes.weight(x) <= _HEAVIEST_INDEX for x in first.index + second.index):
        return Distance(least, most)
    if _differ(first.index, second.index, changing, [{}, {}]):
        return None
    if all(loop.extent == 1 for loop in loops) and isinstance(gap := loops[1].start - loops[0].start, int):
        return Distance(gap, gap)
    if not changing.isdisjoint(ex.reads_of(*(x for loop in loops for x in (loop.start, loop.stop)))):
        return Distance(least, most)
    if most > 0 and _differ(first.index, second.index, changing, _in_order(*loops)):
        most = 0
    if least < 0 and _differ(first.index, second.index, changing, _in_order(*loops[::-1])[::-1]):
        least = 0
    return Distance(least, most) if least <= most else None


def private_regions(loop: s.Loop) -> frozenset[Symbol]:
    """Those of the memory that each iteration makes for itself."""
    made = (x for x in loop.effects.writes if isinstance(x, Memory) and x not in loop.carries)
    return frozenset().union(*(x.regions for x in made if x.choices == {x}))


def dependences(
    first: s.For, second: s.For, changing: frozenset[Symbol] = frozenset()
) -> Iterator[Dependence]:
    """Between the iterations of two loops, or of one."""
    changing = changing | first.effects.writes | second.effects.writes
    early, late = (
        [x for x in accesses_of(loop) if not x.place.memory.regions <= private]
        for loop, private in ((first, private_regions(first)), (second, private_regions(second)))
    )
    shared = frozenset[Symbol]().union(*[x.place.memory.regions for x in late])
    pairs = (
        (a, b)
        for a in early
        if not shared.isdisjoint(regions := a.place.memory.regions)
        for b in late
        if (a.is_write or b.is_write) and not regions.isdisjoint(b.place.memory.regions)
    )
    for count, (a, b) in enumerate(pairs):
        found = distance(a.place, b.place, (first, second), changing) if count < _MOST_PAIRS else ANY
        if found is not None:
            yield Dependence(a, b, found)


def is_opaque(statement: s.Statement) -> bool:
    """Whether it touches memory in ways that `accesses` does not show."""
    return not _UNSEEN_ACCESSES.isdisjoint(statement.effects.kinds)


@memos.latest(64)
def obstacle(loop: s.For, reordering: bool = False) -> str | None:
    """Why the iterations cannot run in any order. With `reordering`, stores that combine do not count."""
    if loop.is_independent:
        return None
    if is_opaque(loop):
        return "it calls Python, or grows a list"
    if loop.carries:
        return "each iteration uses a value that the one before made"
    for dependence in dependences(loop, loop):
        if dependence.distance != SAME and not (reordering and dependence.may_be_reordered):
            return "an iteration may write an element that another one uses"
    return None
