"""Finds a loop's running totals ahead of it, so that its iterations become independent."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from plait.ir import dtypes, sizes
from plait.ir.elementwise import REDUCIBLE
from plait.ir.graph import Value
from plait.ir.sizes import Size, Symbol
from plait.loops.analysis import dependence
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory, Region
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import Illegal, split

_CARRIED = "each iteration uses a value that the one before made"


class _Running(NamedTuple):
    total: Value
    op: str
    term: Expr
    position: int
    """Of the statement that updates it."""
    starts_at_a_term: bool


def _step(loop: s.For, total: Value, value: Expr) -> tuple[str, Expr]:
    """The operation and the term, if the value is the total combined with something else."""
    if value.op == "where" and value.args[0] is ex.apply(
        "equal", ex.variable(loop.index), ex.size(loop.start)
    ):
        op, term = _step(loop, total, value.args[2])
        if term is value.args[1]:  # the total starts at the first term
            return op, term
    if value.op == "size" and ex.stride(value.position, total) == 1:
        return "add", ex.size(value.position - total.size)
    for own, term in (value.args, value.args[::-1]) if value.op in REDUCIBLE else ():
        if own is ex.variable(total) and total not in term.reads:
            return value.op, term
    raise Illegal(_CARRIED)


def _running(loop: s.For, total: Symbol) -> _Running:
    position, *others = (k for k, x in enumerate(loop.body) if total in x.effects.writes)
    update = loop.body[position]
    if others or not isinstance(total, Value) or not isinstance(update, s.Set) or total not in update.targets:
        raise Illegal(_CARRIED)
    value = update.values[update.targets.index(total)]
    op, term = _step(loop, total, value)
    if dtypes.is_inexact(total.dtype) and (op == "multiply" or (op == "add" and loop.location is not None)):
        raise Illegal("its total must be taken in order, to keep its rounding")
    return _Running(total, op, term, position, value.op == "where")


def _terms(loop: s.For, totals: list[_Running], parts: list[Value]) -> s.Body:
    """The body, cut down to what adds each term to its part."""
    wanted, needed = set[Symbol](), list[s.Statement]()
    for position, statement in reversed(list(enumerate(loop.body))):
        if not wanted.isdisjoint(statement.effects.writes):
            needed.insert(0, statement)
            wanted |= statement.effects.reads
        for running, part in zip(totals, parts):
            if running.position == position:
                needed.insert(0, s.Accumulate(part, running.op, ex.cast(running.term, part.dtype)))
                wanted |= running.term.reads
    if not wanted.isdisjoint([*loop.carries, *(x for x in loop.effects.writes if isinstance(x, Region))]):
        raise Illegal(_CARRIED)
    return tuple(needed)


def _is_packed(places: Iterable[Expr], total: Value, count: Size, changing: frozenset[Symbol]) -> bool:
    """Whether they all lie among the `count` positions, along one axis, that start at the total."""
    first, *others = places = list(places)
    is_alike = all(x.array == first.array for x in others)
    is_fixed = changing.isdisjoint(ex.reads_of(*first.array.strides, first.array.offset))
    return (
        is_alike
        and is_fixed
        and any(
            all(
                sizes.at_most(total.size, x[axis]) and sizes.at_most(x[axis] + 1, total.size + count)
                for x in (y.index for y in places)
            )
            for axis in range(len(first.index))
        )
    )


def _require_independence(loop: s.For, totals: list[_Running]) -> None:
    found = [x for x in dependence.dependences(loop, loop) if x.distance != dependence.SAME]
    regions = frozenset().union(*(x.first.place.memory.regions for x in found))
    places = [x.place for x in dependence.accesses(loop.body) if x.place.memory.regions & regions]
    counters = [x for x in totals if x.op == "add" and x.term.op == "size"]
    for memory in dict.fromkeys(x.memory for x in places):
        own = [x for x in places if x.memory.regions & memory.regions]
        if not any(
            sizes.at_most(0, term.position)
            and s.effects_of(loop.body[position:]).reads.isdisjoint(memory.regions)
            and _is_packed(own, total, term.position, loop.effects.writes)
            for total, _, term, position, _ in counters
        ):
            raise Illegal("an iteration may write an element that another one uses")


def in_blocks(loop: s.For, length: int) -> s.Body:
    """Only an array operation's sum of floats may be reordered. The second loop can be cut up in its turn.

    for i: t = t + x[i]; B(t)            for p: sums[p] = (the sum of x over block p)
                                         for p: starts[p] = t;  t = t + sums[p]
                                         for p: u = starts[p];  for i in block p: u = u + x[i]; B(u)
    """
    if not loop.carries or loop.totals:
        raise Illegal(_CARRIED)
    if loop.effects.may_fail or dependence.is_opaque(loop):
        raise Illegal("it may raise an exception part of the way through")
    totals = [_running(loop, x) for x in loop.carries]
    _require_independence(loop, totals)
    return _blocked(replace(loop, is_interruptible=False), totals, length)


def _blocked(loop: s.For, totals: list[_Running], length: int) -> s.Body:
    blocks, renaming = split.in_blocks(loop, length), Substitution()
    count, block, again = sizes.maximum(blocks.stop, 0), blocks.index.size, s.new_index(blocks.stop)
    parts = [ex.new_variable(dtypes.FLOAT32 if x.dtype in dtypes.HALVES else x.dtype) for x, *_ in totals]
    adding = replace(blocks.inner, body=_terms(loop, totals, parts), carries=(), is_independent=True)
    made, summing, carrying, starting = (list[s.Statement]() for _ in range(4))
    summing.append(s.Reduce((adding,), tuple(parts)))
    for (total, op, _, _, starts_at_a_term), part in zip(totals, parts):
        sums, starts = (s.Allocate(Memory(total.dtype, "work"), (count,)) for _ in range(2))
        following = ex.apply(op, ex.variable(total), term := sums.array.at(again.size), on_scalars=True)
        if starts_at_a_term:
            following = ex.apply("where", ex.apply("equal", ex.variable(again), ex.size(0)), term, following)
        renaming.rename(total, own := Value(total.type, total.lower, total.upper))
        made += sums, starts
        summing.append(s.Store(sums.array.at(block), ex.cast(ex.variable(part), total.dtype)))
        carrying += s.Store(starts.array.at(again.size), ex.variable(total)), s.assign(total, following)
        starting.append(s.assign(own, starts.array.at(block)))
    return (
        *made,
        replace(blocks, body=tuple(summing), carries=(), is_independent=True),
        s.over(again, *carrying, is_independent=False, carries=loop.carries),
        replace(blocks, body=(*starting, *renaming.body(blocks.body)), carries=(), is_independent=True),
    )
