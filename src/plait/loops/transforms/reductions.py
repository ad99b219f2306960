"""Changes the order of reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plait.ir import dtypes, sizes
from plait.ir.dtypes import DType
from plait.ir.elementwise import identity
from plait.ir.sizes import Shape, Size
from plait.loops.analysis import dependence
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
    blocks = blocks.with_bodies((replace(blocks.inner, is_interruptible=loop.is_interruptible),))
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
