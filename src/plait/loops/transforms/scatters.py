"""Lets the stores of a scatter be made at once, with a result that does not depend on their order.

The loops that come out are marked independent, and their stores that combine must then be atomic.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import FLOAT64, INT64
from plait.loops.analysis import dependence
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory
from plait.loops.transforms import Illegal

ATOMIC = frozenset(["add", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"])
_LIMB_BITS = 30  # which leaves room in an int64 for 2**32 terms
_NO_EXPONENT = -1080
_Pass = Callable[..., s.Body]


def unordered(loop: s.For) -> s.For:
    """for i: counts[b[i]] add= 1            independent for i: counts[b[i]] add= 1"""
    if reason := dependence.obstacle(loop, reordering=True):
        raise Illegal(reason)
    if not all(x.combine in ATOMIC for x in s.flattened(loop.body) if isinstance(x, s.Store) and x.combine):
        raise Illegal("the GPU has no atomic form of its operation")
    return replace(loop, is_independent=True)


def _parts(loop: s.For) -> tuple[list[s.For], s.Store, _Pass]:
    """The nest, its one store, and a function that gives the nest with other statements for that store."""
    loops, (*others, store) = s.counted_loops([loop]), [x for x in s.flattened([loop]) if not x.bodies]
    is_plain = isinstance(store, s.Store) and all(isinstance(x, s.Set) for x in others)
    is_plain &= loop.effects.kinds <= {s.For, s.Set, s.Store} and not any(x.carries for x in loops)
    is_chain = all(outer.body and outer.body[-1] is inner for outer, inner in zip(loops, [*loops[1:], store]))
    if not is_plain or not is_chain:
        raise Illegal("an iteration may write an element that another one uses")
    assert isinstance(store, s.Store)
    ranges = ex.reads_of(*(x for inner in loops for x in (inner.start, inner.stop)), *store.place.array.shape)
    ahead = s.effects_of(others).reads | ex.reads_of(*store.place.index) | ranges
    if not ranges.isdisjoint(loop.effects.writes) or not ahead.isdisjoint(store.place.memory.regions):
        raise Illegal("where an iteration writes depends on the ones before")

    def with_instead(*statements: s.Statement) -> s.Body:
        def change(x: s.Statement) -> Iterable[s.Statement] | None:
            if isinstance(x, s.For):
                return [replace(x, is_independent=True, is_interruptible=False)]
            return [replace(y, lines=x.lines) for y in statements] if x is store else None

        return s.rewrite((loop,), change)

    return loops, store, with_instead


def _beside(place: Expr, dtype: dtypes.DType = INT64) -> tuple[s.Allocate, Expr]:
    """A new array with an element for each of the place's own."""
    made = s.Allocate(Memory(dtype, "work"), tuple(sizes.maximum(x, 0) for x in place.array.shape))
    return made, made.array.at(*place.index)


def _order(loops: list[s.For]) -> Expr:
    return ex.size(maps.flatten([x.index.size - x.start for x in loops], tuple(x.extent for x in loops)))


def last_wins(loop: s.For) -> s.Body:
    """for i: y[b[i]] = x[i]            for i: last[b[i]] maximum= i
    for i: if last[b[i]] == i: y[b[i]] = x[i]
    """
    loops, store, with_instead = _parts(loop)
    if not store.stored.reads.isdisjoint(store.place.memory.regions):
        raise Illegal("an iteration uses an element that another one writes")
    made, last = _beside(store.place)
    return (
        made,
        *with_instead(s.Store(last, ex.size(-1), "minimum")),
        *with_instead(s.Store(last, _order(loops), "maximum")),
        *with_instead(s.If(ex.apply("equal", last, _order(loops)), (store,))),
    )


def _term(loop: s.For, store: s.Store) -> Expr:
    """What an array operation adds to floats. A user's loop must add in order."""
    place, value = store.place, store.stored
    is_sum = value.op == "add" and value.args[0] is place and dtypes.is_inexact(place.dtype)
    if loop.location is not None or not is_sum or not value.args[1].reads.isdisjoint(place.memory.regions):
        raise Illegal("an iteration uses an element that another one writes")
    return value.args[1]


def racing_sums(loop: s.For) -> s.Body:
    """The rounding then changes from run to run.

    for i: y[b[i]] = y[b[i]] + x[i]            independent for i: y[b[i]] add= x[i]
    """
    _, store, with_instead = _parts(loop)
    if store.place.dtype not in (dtypes.FLOAT32, FLOAT64):
        raise Illegal("the GPU has no atomic form of its operation")
    return with_instead(s.Store(store.place, _term(loop, store), "add"))


def _number(value: float) -> Expr:
    return ex.constant(value, FLOAT64)


def _scaled(x: Expr, exponent: sizes.Size) -> Expr:
    """In two steps, as the power of two may be out of range."""
    for half in (exponent // 2, exponent - exponent // 2):
        x = ex.apply("multiply", x, ex.apply("exp2", ex.cast(ex.size(half), FLOAT64)))
    return x


class _FixedPoint:
    """The sum of the real terms that go to one place, as integers in units of the largest term's exponent."""

    def __init__(self, place: Expr, term: Expr) -> None:
        limbs = 3 if term.dtype == FLOAT64 else 2
        self.made, places = zip(*(_beside(place) for _ in range(2 + limbs)))
        self.exponent, self.oddities, *self.limbs = places
        self.term = ex.cast(term, FLOAT64)
        self.finite = ex.apply("where", ex.apply("isfinite", self.term), self.term, _number(0))

    def clear(self) -> Iterable[s.Store]:
        yield s.Store(self.exponent, ex.size(_NO_EXPONENT), "minimum")
        yield from (s.Store(x, ex.size(0), "bitwise_and") for x in (self.oddities, *self.limbs))

    def measure(self) -> Iterable[s.Statement]:
        bits = ex.apply("ceil", ex.apply("log2", ex.apply("absolute", self.finite)))
        yield s.Store(
            self.exponent, ex.cast(ex.apply("maximum", bits, _number(_NO_EXPONENT)), INT64), "maximum"
        )
        # One bit for each infinity, and both for a NaN.
        sign = ex.apply("where", ex.apply("less", self.term, _number(0)), ex.size(2), ex.size(1))
        mark = s.Store(
            self.oddities, ex.apply("where", ex.apply("isnan", self.term), ex.size(3), sign), "bitwise_or"
        )
        yield s.If(ex.apply("isfinite", self.term), (), (mark,))

    def add(self) -> Iterable[s.Store]:
        rest = _scaled(self.finite, -ex.as_size(self.exponent))
        for limb in self.limbs:
            rest = ex.apply("multiply", rest, _number(2.0**_LIMB_BITS))
            yield s.Store(limb, ex.cast(whole := ex.apply("rint", rest), INT64), "add")
            rest = ex.apply("subtract", rest, whole)

    def total(self) -> Expr:
        total = _number(0)
        for limb in reversed(self.limbs):
            total = ex.apply(
                "multiply", ex.apply("add", total, ex.cast(limb, FLOAT64)), _number(2.0**-_LIMB_BITS)
            )
        total = _scaled(total, ex.as_size(self.exponent))
        for bits, value in enumerate((float("inf"), float("-inf"), float("nan")), start=1):
            total = ex.apply("where", ex.apply("equal", self.oddities, ex.size(bits)), _number(value), total)
        return total


def exact_sums(loop: s.For) -> s.Body:
    """Adds floats as integers, whose sum is the same in any order.

    for i: y[b[i]] = y[b[i]] + x[i]      for i: e[b[i]] maximum= exponent(x[i]);  last[b[i]] maximum= i
                                         for i: n[b[i]] add= round(x[i] / 2**e[b[i]] * 2**90)
                                         for i: if last[b[i]] == i: y[b[i]] += n[b[i]] * 2**(e[b[i]] - 90)
    """
    loops, store, with_instead = _parts(loop)
    place, term = store.place, _term(loop, store)
    is_complex = place.dtype.kind == "c"
    sums = [
        _FixedPoint(place, x)
        for x in ([ex.apply(x, term) for x in ("real", "imag")] if is_complex else [term])
    ]
    total = functools.reduce(functools.partial(ex.apply, "complex"), (x.total() for x in sums))
    made, last = _beside(place)
    result = s.Store(place, ex.cast(ex.apply("add", ex.cast(place, total.dtype), total), place.dtype))
    return (
        made,
        *(y for x in sums for y in x.made),
        *with_instead(s.Store(last, ex.size(-1), "minimum"), *(y for x in sums for y in x.clear())),
        *with_instead(s.Store(last, _order(loops), "maximum"), *(y for x in sums for y in x.measure())),
        *with_instead(*(y for x in sums for y in x.add())),
        *with_instead(s.If(ex.apply("equal", last, _order(loops)), (result,))),
    )
