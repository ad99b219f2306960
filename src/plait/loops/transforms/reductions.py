"""Changes the order of reductions, and ends loops that can change nothing more."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait.ir import dtypes, sizes
from plait.ir.dtypes import BOOL, DType
from plait.ir.elementwise import identity
from plait.ir.graph import INDEX, Value
from plait.ir.sizes import Shape, Size
from plait.loops.analysis import dependence
from plait.loops.analysis.work import likely
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.fuse import loop_of, reducing, totals_of
from plait.loops.transforms.layout import with_axis_last
from plait.loops.transforms.storage import redirected


def _everywhere(shape: Shape, body: Callable[[Shape], Sequence[s.Statement]]) -> s.Body:
    indices = [s.new_index(n) for n in shape]
    return s.nested([s.over(x) for x in indices], body(tuple(x.size for x in indices)))


def _identity(op: str, dtype: DType) -> Expr:
    return ex.constant(identity(op, dtype), dtype)


def _require_indices_alone(reduction: s.Statement, loops: Sequence[s.For]) -> None:
    reads, changing = reduction.effects.reads - reduction.effects.writes, loops[0].effects.writes
    ranges = ex.reads_of(*(x for loop in loops for x in (loop.start, loop.stop)))
    if not (reads & changing) <= {x.index for x in loops} or not changing.isdisjoint(ranges):
        raise Illegal("the reduction depends on more than the indices")
    is_plain = (
        reduction.effects.kinds <= {s.Reduce, s.For, s.Accumulate, s.Set} and not loops[0].effects.may_fail
    )
    if not totals_of(reduction) or not is_plain or not all(x.is_independent and x.start == 0 for x in loops):
        raise Illegal("the loops do more than reduce")


def lift(loops: Sequence[s.For], reduction: s.Statement) -> s.Body:
    """Computes a reduction that is inside a perfect nest in a nest of its own, before that one.

    for j: reduction of t: ...;  B(t)      for j: reduction of t: ...;  ts[j] = t
                                           for j: t = ts[j];  B(t)
    """
    _require_indices_alone(reduction, loops)
    shape, index = tuple(sizes.maximum(x.stop, 0) for x in loops), [x.index.size for x in loops]
    made = {x: s.Allocate(Memory(x.dtype, "work"), shape) for x in totals_of(reduction)}
    kept = (s.Store(y.array.at(*index), ex.variable(x)) for x, y in made.items())
    rest = (
        *(s.assign(x, y.array.at(*index)) for x, y in made.items()),
        *(x for x in loops[-1].body if x is not reduction),
    )
    return *made.values(), *s.nested(loops, [reduction, *kept]), *s.nested(loops, rest)


def sweep(loops: Sequence[s.For], axis: int = -1) -> s.Body:
    """Turns the first reduction inside a perfect nest inside out, with an array of totals.

    The totals lie side by side along the loop `axis`.

    for j: reduction of t: for i: t += a[i, j]            for i: for j: t[j] += a[i, j]
           y[j] = t                                       for j: y[j] = t[j]
    """
    reduction, *rest = loops[-1].body
    inner = loop_of(reduction)
    if inner is None or not inner.is_independent:
        raise Illegal("it does not start with a reduction")
    _require_indices_alone(reduction, loops)
    if not loops[0].effects.writes.isdisjoint(
        ex.reads_of(*(x for y in s.perfect_nest(inner) for x in (y.start, y.stop)))
    ):
        raise Illegal("the length of the reduction changes")
    shape, index = tuple(sizes.maximum(x.stop, 0) for x in loops), [x.index.size for x in loops]
    # The terms are added one after another, which would lose too much in single precision.
    wide = {
        x: np.result_type(x.dtype, np.float64) if op == "add" and dtypes.is_inexact(x.dtype) else x.dtype
        for x, op in inner.totals.items()
    }
    made = {x: s.Allocate(Memory(dtype, "work"), shape) for x, dtype in wide.items()}
    places = {x: with_axis_last(y.array, axis % len(loops), y.memory).at(*index) for x, y in made.items()}

    def store_instead(x: s.Statement) -> list[s.Statement] | None:
        if not isinstance(x, s.Accumulate) or x.total not in made:
            return None
        return [s.Store(places[x.total], ex.cast(x.value, wide[x.total]), x.op, lines=x.lines)]

    rows = s.perfect_nest(inner)
    plain = [replace(x, location=None, is_interruptible=False) for x in loops]
    starts = (s.Store(places[x], _identity(op, wide[x])) for x, op in inner.totals.items())
    columns = s.nested(plain, s.rewrite(rows[-1].body, store_instead))
    totals = (s.assign(x, ex.cast(places[x], x.dtype)) for x in made)
    by_rows = s.nested([replace(x, is_independent=False) for x in rows], columns)
    return *made.values(), *s.nested(plain, starts), *by_rows, *s.nested(loops, [*totals, *rest])


def combined_arrays(loop: s.For) -> dict[Array, str]:
    """Those from outside that it makes unordered stores to."""
    stores = (
        x
        for x in s.flattened(loop.body)
        if isinstance(x, s.Store) and x.place.memory not in loop.effects.writes
    )
    return {x.place.array: x.combine for x in stores if x.combine}


def in_parts(statement: s.Statement, length: Size) -> s.Body:
    """Gives each block of iterations totals of its own, so that the blocks are independent.

    reduction of t: for i: t += x[i]      for p: parts[p] = (the reduction over part p)
                                          reduction of t: for p: t += parts[p]
    """
    loop = loop_of(statement)
    if loop is None or loop.effects.may_fail or set(loop.totals) != set(totals_of(statement)):
        raise Illegal("it is not a whole reduction")
    arrays = {} if loop.is_independent else combined_arrays(loop)
    uses = [
        x
        for x in dependence.accesses(loop.body)
        if any(x.place.memory.regions & y.memory.regions for y in arrays)
    ]
    is_plain = all(arrays.get(x.place.array, "") == x.combine for x in uses)
    is_plain &= all(x.order_of_axes() is not None for x in arrays)
    if (
        dependence.obstacle(loop, reordering=True)
        or not is_plain
        or len({x.memory for x in arrays}) < len(arrays)
    ):
        raise Illegal("its iterations are not independent")
    blocks = split.in_blocks(loop, length)
    blocks = blocks.with_bodies((replace(blocks.body[0], is_interruptible=loop.is_interruptible),))  # type: ignore[call-arg]
    count, part, again = sizes.maximum(blocks.stop, 0), blocks.index.size, s.new_index(blocks.stop)
    scalars = {x: s.Allocate(Memory(x.dtype, "work"), (count,)) for x in loop.totals}
    body = (
        *reducing(scalars, *blocks.body),
        *(s.Store(made.array.at(part), ex.variable(x)) for x, made in scalars.items()),
    )
    terms = (s.Accumulate(x, loop.totals[x], made.array.at(again.size)) for x, made in scalars.items())
    before: list[s.Statement] = [*scalars.values()]
    after = [*reducing(scalars, s.over(again, *terms))] if scalars else []
    for array, op in arrays.items():
        before.append(made := s.Allocate(Memory(array.memory.dtype, "work"), (count, *array.shape)))
        own = made.array._replace(strides=(made.array.strides[0], *array.strides))
        body, gathering = _with_own_array(body, array, own, op, part)
        after += gathering
    return *before, replace(blocks, body=body, is_independent=True), *after


def _with_own_array(body: s.Body, array: Array, parts: Array, op: str, part: Size) -> tuple[s.Body, s.Body]:
    """The body of a part, and what combines the parts afterwards."""
    dtype = array.memory.dtype

    def gather(index: Shape) -> list[s.Statement]:
        total, each, place = ex.new_variable(dtype), s.new_index(parts.shape[0]), array.at(*index)
        reduction = s.Reduce((s.over(each, s.Accumulate(total, op, parts.at(each.size, *index))),), (total,))
        return [reduction, s.Store(place, ex.apply(op, place, ex.variable(total)))]

    start = _everywhere(array.shape, lambda index: [s.Store(parts.at(part, *index), _identity(op, dtype))])
    return (*start, *redirected(body, array.memory, lambda x: parts.at(part, *x.index))), _everywhere(
        array.shape, gather
    )


def _while(loop: s.For, go: Value, body: s.Body) -> s.Body:
    if loop.start != 0:
        step = s.new_index(loop.extent)
        body, loop = (s.assign(loop.index, ex.size(loop.start + step.size)), *body), replace(loop, index=step)
    details: dict[str, Any] = {"location": loop.location, "is_interruptible": loop.is_interruptible}
    stop = loop.extent
    return s.assign(go, ex.constant(True, BOOL)), s.While(
        body, index=loop.index, stop=stop, go=go, carries=(*loop.carries, go), **details
    )


def _decides(term: s.Accumulate, loop: s.For) -> Expr:
    """When a term leaves nothing for later ones to change. Until then, all the terms are alike."""
    value = term.value
    if term.total.dtype == BOOL and term.op in ("bitwise_or", "maximum"):
        return value
    if term.total.dtype == BOOL and term.op in ("bitwise_and", "minimum"):
        return ex.apply("invert", value)
    if term.op == "minimum" and value.op == "where" and all(x.op == "size" for x in value.args[1:]):
        # The first position at which something holds.
        position, missing = (x.position for x in value.args[1:])
        is_last = loop.effects.writes.isdisjoint(ex.reads_of(missing)) and sizes.at_most(
            loop.stop - 1, missing
        )
        if position == loop.index.size and is_last:
            return value.args[0]
    raise Illegal("a later term may always change the total")


def searched(statement: s.Statement) -> tuple[s.For, s.Accumulate, Expr]:
    """The loop and the term of a reduction that one term can decide, and the test for that."""
    loop = loop_of(statement)
    if loop is None or len(loop.body) != 1 or not isinstance(term := loop.body[0], s.Accumulate):
        raise Illegal("it does more than reduce")
    if totals_of(statement) != (term.total,):
        raise Illegal("it is not a whole reduction")
    return loop, term, _decides(term, loop)


def stop_when_decided(statement: s.Statement, shortest: int, longest: int) -> s.Body:
    """Searches blocks that double in length. The last of them alone decides the total.

    reduction of t: for i: t |= x[i]            while not found: found = any(x[i] for i in the next block)
                                                t = found
    """
    loop, term, test = searched(statement)
    start, stop = (
        Value(INDEX, lower=loop.start, hint=0),
        Value(INDEX, upper=loop.stop, hint=likely(loop.extent)),
    )
    length, found, go = Value(INDEX, shortest, longest), ex.new_variable(BOOL), ex.new_variable(BOOL)
    block = replace(loop, start=start.size, stop=stop.size, is_interruptible=False)
    following = (
        stop.size,
        sizes.minimum(stop.size + length.size, loop.stop),
        sizes.minimum(2 * length.size, longest),
    )
    is_left = ex.apply("less", ex.variable(stop), ex.size(loop.stop))
    body = (
        s.Set((start, stop, length), tuple(map(ex.size, following))),
        s.Reduce((block.with_bodies((replace(term, total=found, op="bitwise_or", value=test),)),), (found,)),
        s.assign(go, ex.apply("bitwise_and", ex.apply("invert", ex.variable(found)), is_left)),
    )
    firsts = (
        *map(ex.size, (loop.start, loop.start, shortest)),
        ex.constant(False, BOOL),
        ex.constant(True, BOOL),
    )
    carries = start, stop, length, found, go
    details: dict[str, Any] = {"location": loop.location, "is_interruptible": loop.is_interruptible}
    search = s.While(body, index=s.new_index(2**62), stop=None, go=go, carries=carries, **details)
    if term.total.dtype != BOOL:
        return s.Set(carries, firsts), search, s.Reduce((block,), (term.total,))
    is_true = ex.variable(found) if test is term.value else ex.apply("invert", ex.variable(found))
    return s.Set(carries, firsts), search, s.assign(term.total, is_true)


def stop_when_settled(loop: s.For) -> s.Body:
    """An iteration that changes nothing, and that does not know its number, would be repeated to the end.

    for t: z = where(m(z), f(z), z)            while go, for t: go = m(z); z = where(go, f(z), z)
    """
    if (
        not loop.carries
        or loop.effects.kinds != {s.For, s.Set}
        or loop.index in s.effects_of(loop.body).reads
    ):
        raise Illegal("it does more than update variables")
    go, named = ex.new_variable(BOOL), dict[Value | None, Expr]()

    def steps() -> Iterator[s.Statement]:
        yield s.assign(go, ex.constant(False, BOOL))
        for statement in loop.body:
            if not isinstance(statement, s.Set) or len(statement.targets) > 1:
                raise Illegal("it does more than update variables")
            (target,), (value,) = statement.targets, statement.values
            if target not in loop.carries:
                named[target] = value
            update = named.get(ex.as_variable(value), value)
            if target in loop.carries and (update.op != "where" or update.args[2] is not ex.variable(target)):
                raise Illegal("every iteration may change something")
            if value.op == "where" and ex.as_variable(value.args[2]) in loop.carries:
                yield s.assign(go, ex.apply("bitwise_or", ex.variable(go), value.args[0]))
            yield statement

    return _while(loop, go, tuple(steps()))
