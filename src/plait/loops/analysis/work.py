"""The one estimate of how much work statements are, and of the memory that they touch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from plait.ir import sizes
from plait.ir.sizes import Size, Symbol
from plait.loops.analysis.dependence import accesses
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory

TYPICAL_STEPS = 16
"""Of a loop whose length is found on the way."""
_SCALAR_WORK = 8  # an operation on a scalar takes as long as one on this many elements of a vector
_START_WORK = 16
_MATMUL_WORK = 100


def own_expressions(body: Iterable[s.Statement]) -> list[Expr]:
    """Those that are evaluated once for each run of the body: not those of its loops."""
    roots: list[Expr] = []
    pending = list(body)
    for statement in pending:
        if not isinstance(statement, s.Loop):
            roots += statement.roots()
            pending += (x for inner in statement.bodies for x in inner)
    return ex.walk(roots)


def own_loops(body: Iterable[s.Statement]) -> list[s.Statement]:
    """Its outermost loops and matmuls."""
    found: list[s.Statement] = []
    for statement in body:
        if isinstance(statement, s.Loop | s.Matmul):
            found.append(statement)
        else:
            found += (x for inner in statement.bodies for x in own_loops(inner))
    return found


def step_cost(loop: s.Loop) -> int:
    """Of one iteration, without its inner loops and without what does not change."""
    changing = loop.effects.writes
    return 1 + sum(ex.cost(x) for x in own_expressions(loop.body) if not changing.isdisjoint(x.reads))


class _Work:
    def __init__(self, statement: s.Statement, convert: Callable[[Size], Size]) -> None:
        self.changing, self.convert = statement.effects.writes, convert
        self.middles: dict[Symbol, Size] = {}

    def count(self, extent: Size) -> Size:
        extent = sizes.substitute(extent, self.middles)
        if not (unknown := self.changing & ex.reads_of(extent)):
            return self.convert(extent)
        return sizes.estimate(extent) if all(x.hint is not None for x in unknown) else TYPICAL_STEPS

    def of(self, statement: s.Statement) -> Size:
        if isinstance(statement, s.Matmul):
            extents = (*statement.batch, statement.m, statement.n, statement.k)
            return sizes.product(map(self.count, extents)) + _MATMUL_WORK
        if not isinstance(statement, s.Loop):
            return sizes.total(map(self.of, own_loops([statement])))
        count: Size = TYPICAL_STEPS
        if isinstance(statement, s.For):
            count = self.count(statement.extent)
            count = count if statement.location is None else sizes.maximum(count, 0)
            if any(statement.index in x.effects.reads for x in own_loops(statement.body)):
                middle = sizes.substitute(statement.start + statement.stop, self.middles) // 2
                self.middles[statement.index] = middle
        is_scalar = not (isinstance(statement, s.For) and statement.is_independent)
        own = step_cost(statement) * (_SCALAR_WORK if is_scalar else 1)
        return _START_WORK + count * (own + sizes.total(map(self.of, own_loops(statement.body))))


def work(statement: s.Statement, convert: Callable[[Size], Size] = lambda extent: extent) -> Size:
    """In terms of what is known before it runs. `convert` is applied to each extent."""
    return _Work(statement, convert).of(statement)


def likely(extent: Size) -> int:
    return 0 if extent == 0 else sizes.estimate(extent)


def likely_bytes(array: Array) -> int:
    return sizes.estimate(*array.shape) * array.memory.dtype.itemsize


def likely_work(statement: s.Statement) -> int:
    return sizes.estimate(work(statement, likely))


def most_work(statement: s.Statement) -> int:
    """What it may come to, whatever the estimates say."""
    found_inside = statement.effects.writes - s.indices_in([statement])
    stops = ex.reads_of(*(x.stop for x in s.counted_loops([statement])))
    if s.While in statement.effects.kinds or not found_inside.isdisjoint(stops):
        return sizes.INT64_MAX
    return sizes.interval(work(statement))[1]


def is_even(loop: s.For) -> bool:
    """Whether every iteration is as much work as any other."""
    changing = loop.effects.writes
    for inner in s.flattened(loop.body):
        if isinstance(inner, s.While) or (isinstance(inner, s.If) and inner.effects.has_loops):
            return False
        extents = (inner.m, inner.n, inner.k) if isinstance(inner, s.Matmul) else ()
        if not changing.isdisjoint(ex.reads_of(*([inner.extent] if isinstance(inner, s.For) else extents))):
            return False
    return True


def _elements(place: Expr, around: list[s.For], estimator: _Work) -> Size:
    """A loop counts if it moves the access, or the start of a loop that does."""
    moving, count = set(ex.reads_of(place.position)), list[Size]()
    for loop in reversed(around):
        if loop.index in moving:
            count.append(estimator.count(loop.extent))
            moving |= ex.reads_of(loop.start)
    return sizes.product(count)


def _residue(index: Size) -> int:
    """Indices with different ones never meet, as `4*k` and `4*k + 1` in an unrolled loop."""
    terms = sizes.terms_of(index)
    step = math.gcd(*(factor for monomial, factor in terms.items() if monomial))
    return terms.get((), 0) % step if step else terms.get((), 0)


def footprint(statement: s.Statement) -> dict[tuple[Memory, bool, tuple[int, ...]], Size]:
    """The elements of each memory that it reads and that it writes. Loads that may meet count once."""
    counts: dict[tuple[Memory, bool, tuple[int, ...]], Size] = {}
    estimator = _Work(statement, lambda extent: extent)
    estimator.of(statement)
    pending = [(statement, list[s.For]())]
    for inner, around in pending:
        pending += (
            (x, [*around, inner] if isinstance(inner, s.For) else around)
            for body in inner.bodies
            for x in body
        )
        for place, is_write, _ in () if inner.bodies else accesses([inner]):
            if place.memory not in statement.effects.writes and place.memory.space != "work":
                key = place.memory, is_write, tuple(map(_residue, place.index))
                counts[key] = max(counts.get(key, 0), _elements(place, around, estimator), key=likely)
    return counts


def bytes_moved(statement: s.Statement) -> Size:
    """The least that it must read and write."""
    if isinstance(statement, s.Launch):
        return sizes.total(map(bytes_moved, statement.body))
    if isinstance(statement, s.Matmul):
        m, n, k = statement.m, statement.n, statement.k
        dtypes = ((x.block if isinstance(x, s.Tile) else x.place).dtype for x in statement.operands)
        each = sizes.total(count * dtype.itemsize for count, dtype in zip((m * k, k * n, m * n), dtypes))
        return sizes.product(statement.batch) * each
    return sizes.total(count * memory.dtype.itemsize for (memory, *_), count in footprint(statement).items())


def matmul_flops(statement: s.Statement) -> Size:
    if isinstance(statement, s.Launch):
        return matmul_flops(statement.body[0])
    if not isinstance(statement, s.Matmul):
        return 0
    return 2 * sizes.product((*statement.batch, statement.m, statement.n, statement.k))
