"""Ways to cut a loop's range. They keep the order of its iterations, so they are always legal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from plait.ir import sizes
from plait.ir.maps import WIDEST_EDGE
from plait.ir.sizes import Apply, Size
from plait.loops.analysis.dependence import is_opaque
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr
from plait.loops.ir.substitution import COMPARISONS, Substitution
from plait.loops.transforms import Illegal


def in_blocks(loop: s.For, length: Size) -> s.For:
    """The outer loop is the one that may be interrupted.

    for i < n: B(i)             for b < ceil(n / 8): for 8b <= i < min(8b + 8, n): B(i)
    """
    block = s.new_index(blocks := sizes.ceil_divide(loop.extent, length))
    offset, count = sizes.span(loop.extent, length, block.size)
    start = loop.start + offset
    inner = replace(
        loop,
        start=start,
        stop=start + count,
        is_interruptible=loop.is_interruptible and _has_long_steps(loop),
    )
    return replace(loop, body=(inner,), index=block, start=0, stop=blocks, lanes=1)


def _has_long_steps(loop: s.For) -> bool:
    return any(isinstance(x, s.Loop) and x.is_interruptible for x in s.flattened(loop.body))


def applications(positions: Iterable[Size]) -> Iterator[Apply]:
    for position in positions:
        for atom in (atom for monomial, _ in sizes.ordered_terms(position) for atom in monomial):
            if isinstance(atom, Apply):
                yield from applications([atom.left, atom.right])
                yield atom


def positions(body: Iterable[s.Statement]) -> list[Size]:
    """Every address and size that the statements compute."""
    ends = (x for loop in s.counted_loops(body) for x in (loop.start, loop.stop))
    return [*(x.position for x in s.expressions(body) if x.op in ("load", "size")), *ends]


def divisors(loop: s.For) -> list[Size]:
    """The fixed sizes by which its index is divided."""
    divisions = (
        x for x in applications(positions(loop.body)) if x.kind == "div" and x.left == loop.index.size
    )
    return [x.right for x in divisions if loop.effects.writes.isdisjoint(ex.reads_of(x.right))]


def at_multiples(loop: s.For, length: Size) -> s.For:
    """It leaves no division of the index by the length.

    for k < 27: y[k] = x[k // 3]            for i < 9: for j < 3: y[3i + j] = x[i]
    """
    count = sizes.floor_divide(loop.stop, length)
    is_whole = loop.start == 0 and count * length == loop.stop and sizes.at_most(0, length)
    if (
        not (is_whole or (sizes.at_most(1, length) and sizes.at_most(0, loop.start)))
        or loop.index.upper is None
    ):
        raise Illegal("the length of a run may be zero")
    run = s.new_index(count if is_whole else sizes.ceil_divide(loop.index.upper + 1, length))
    inside, first = s.new_index(length), run.size * length
    body = Substitution({loop.index: first + inside.size}).body(loop.body)
    if is_whole:
        return replace(
            loop, body=(replace(loop, body=body, index=inside, stop=length),), index=run, stop=count
        )
    start, stop = sizes.maximum(loop.start - first, 0), sizes.minimum(loop.stop - first, length)
    inner = replace(loop, body=body, index=inside, start=start, stop=stop)
    return replace(
        loop, body=(inner,), index=run, start=loop.start // length, stop=sizes.ceil_divide(loop.stop, length)
    )


class _Flattening(Substitution):
    """An index may leave its axis, so each access that changes is to a new array of one axis."""

    def changed(self, old: Expr) -> Expr:
        if old.op != "load" or self.touched.isdisjoint(old.reads):
            return super().changed(old)
        return Array(old.memory, (sizes.product(old.array.shape),), (1,)).at(self.size(old.position))


def can_collapse(outer: s.For, inner: s.For, places: Iterable[Size]) -> bool:
    is_alike = (outer.is_independent, outer.carries) == (inner.is_independent, inner.carries)
    is_plain = inner.start == 0 and outer.index not in ex.reads_of(inner.stop)
    if not is_alike or not is_plain or (inner.location is not None and not sizes.at_most(0, inner.stop)):
        return False
    steps = ((sizes.coefficient(x, outer.index), sizes.coefficient(x, inner.index)) for x in places)
    return all(b is not None and a == b * inner.stop for a, b in steps)


def collapse(outer: s.For) -> s.For:
    """for i < 9: for j < 3: y[i, j] = x[i, j]            for k < 27: y[k] = x[k]"""
    if len(nest := s.perfect_nest(outer)) < 2 or not can_collapse(
        outer, inner := nest[1], positions(nest[1].body)
    ):
        raise Illegal("the loops do not walk memory in one run")
    if not inner.effects.kinds <= {s.For, s.Set, s.Store, s.Reduce, s.Accumulate}:
        raise Illegal("the loops do more than compute elements")
    start, stop = outer.start * inner.stop, outer.stop * inner.stop
    both = s.new_index(stop, start)
    body = _Flattening({outer.index: 0, inner.index: both.size}).body(inner.body)
    is_interruptible = outer.is_interruptible or inner.is_interruptible
    return replace(outer, body=body, index=both, start=start, stop=stop, is_interruptible=is_interruptible)


def iteration(loop: s.For, index: Size) -> s.Body:
    """A copy of the body for one value of the index, with variables and memory of its own."""
    if is_opaque(loop):
        raise Illegal("it calls Python, or grows a list")
    own = loop.effects.writes.difference(loop.carries, loop.totals, [loop.index])
    return Substitution({loop.index: index}, renamed=own, settling=loop).body(loop.body)


def unroll(loop: s.For) -> s.Body:
    """for i < 2: B(i)            B(0); B(1)"""
    if not isinstance(count := loop.extent, int):
        raise Illegal("its length is known only at run time")
    return tuple(x for step in range(count) for x in iteration(loop, loop.start + step))


def _tests(loop: s.For) -> Iterator[tuple[Size, bool]]:
    """Sizes whose sign decides something in the body, and whether zero may count as either sign."""
    exprs = s.expressions(loop.body)
    for clamp in applications(x.position for x in exprs if x.op in ("load", "size")):
        if clamp.kind != "div":
            yield clamp.left - clamp.right, True
        elif sizes.at_most(loop.extent, clamp.right + WIDEST_EDGE):  # it wraps round at most once
            yield from ((clamp.left - clamp.right * turn, False) for turn in (0, 1, 2))
    for x in exprs:
        if (x.op in COMPARISONS or x.op == "remainder") and all(arg.op == "size" for arg in x.args):
            a, b = (arg.position for arg in x.args)
            gaps = {"less": [a - b], "less_equal": [a - b - 1], "remainder": [a, a - b]}.get(
                x.op, [a - b, a - b - 1]
            )
            yield from ((gap, False) for gap in gaps)


def edges(loop: s.For) -> tuple[int, int]:
    """How many iterations at each end take another way through a clamp, a wrap or a test of the index."""
    head = tail = 0
    for gap, is_loose in _tests(loop):
        if (step := ex.stride(gap, loop.index)) in (1, -1):
            zero = loop.index.size - gap * step
            before = zero + (step == -1 and not is_loose) - loop.start
            after = loop.stop - zero - (step == -1 or is_loose)
            near = [x if isinstance(x, int) and 0 < x <= WIDEST_EDGE else 0 for x in (before, after)]
            if near[0] and not 0 < near[1] < near[0]:
                head = max(head, near[0])
            else:
                tail = max(tail, near[1])
    return head, tail


def peel(loop: s.For, head: int, tail: int) -> s.Body:
    """Separates the ends, which settles the tests in between.

    for i < n: y[i] = x[max(i - 1, 0)]            y[0] = x[0];  for 1 <= i < n: y[i] = x[i - 1]
    """
    if is_opaque(loop):
        raise Illegal("it calls Python, or grows a list")
    start, stop = loop.start + head, loop.stop - tail
    index = s.new_index(stop, start)
    body = Substitution({loop.index: index.size}, settling=loop).body(loop.body)
    middle = replace(loop, body=body, index=index, start=start, stop=stop)

    def edge(first: Size, last: Size) -> s.Body:
        piece = replace(loop, start=first, stop=last, is_interruptible=_has_long_steps(loop))
        return unroll(piece) if piece.extent in (0, 1, 2) else (piece,)

    before = edge(loop.start, sizes.minimum(start, loop.stop)) if head else ()
    return *before, middle, *(edge(sizes.maximum(stop, start), loop.stop) if tail else ())
