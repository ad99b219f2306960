"""Keeps an array that a loop only accumulates into in registers for several steps at a time, in order.

Before                                 After
    loop k < n:                            loop band < n / 32:
      t = a[k]                               y[j] = fold(y[j], so_far + a[k] * b[k, j] for k in band) for j
      y[j] = y[j] + t * b[k, j] for j
"""

from __future__ import annotations

from plait.ir import sizes
from plait.ir.dtypes import INT64
from plait.ir.sizes import Size, Symbol
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Expr, Index, Kernel, Memory, Store, Substitution

_FEWEST_STEPS = 3
_LONGEST_CHAIN = 2  # of operations that wait for the step before; a longer one would leave the CPU idle
_STEPS_IN_CACHE, _STREAMS = 64, 8  # the prefetcher follows only so many rows at once
_CACHE_BYTES = 2**20


class _Inlining(Substitution):
    """Replaces the scalars of a loop's body by the expressions that set them."""

    def __init__(self, iteration: Symbol, step: Size) -> None:
        super().__init__({iteration: step}, {})
        self.scalars: dict[Symbol, Expr] = {iteration: ex.size(step)}

    def define(self, target: Symbol, value: Expr) -> None:
        new = self.scalars[target] = self.expr(value)
        if new.dtype == INT64:
            self.values[target] = new.position if new.op == "size" else new.size

    def expr(self, old: Expr) -> Expr:
        return (
            self.scalars[old.detail]
            if old.op == "scalar" and old.detail in self.scalars
            else super().expr(old)
        )


def _parts(loop: s.Loop) -> tuple[list[Kernel], Kernel, Memory] | None:
    """The scalars of the body, its one kernel, and the memory that has what the step before stored."""
    match loop.body:
        case [*first, s.Allocate() as made, Kernel() as kernel, s.Swap() as move, s.Assign(targets=[_])]:
            if move.source is not made.memory or [x.memory for x in kernel.stores] != [made.memory]:
                return None
            state = move.target
        case [*first, Kernel(stores=[store]) as kernel, s.Assign(targets=[_])]:
            state = store.memory
        case _:
            return None
    scalars = [x for x in first if isinstance(x, Kernel) and not x.stores and not x.has_loops()]
    is_plain = kernel.loops and all(x.parallel for x in kernel.loops) and len(scalars) == len(first)
    return (
        (scalars, kernel, state) if is_plain and not any(x.loops for x in ex.walk(kernel.roots())) else None
    )


def _band_length(loop: s.Loop, kernel: Kernel, count: Size) -> int:
    rows = [
        x
        for x in ex.walk(kernel.roots())
        if x.op == "load" and x.indices and ex.stride(x.position, loop.iteration) not in (0, 1, -1)
    ]
    row_bytes = sizes.estimate(*(x.extent for x in kernel.loops)) * sum(x.dtype.itemsize for x in rows)
    is_cached = row_bytes * sizes.estimate(count) <= _CACHE_BYTES
    return _STEPS_IN_CACHE if is_cached else max(_STREAMS // len(rows), 2)


def _folded(loop: s.Loop) -> list[s.Statement] | None:
    if loop.count is None or loop.go is not None or loop.parallel != 0 or not (parts := _parts(loop)):
        return None
    (scalars, kernel, state), count = parts, sizes.maximum(loop.count, 0)
    (store,) = kernel.stores
    own = {loop.iteration, *(x.target for x in scalars)}
    is_fixed = own.isdisjoint(sizes.all_symbols([store.position, *(x.extent for x in kernel.loops)]))
    if not is_fixed or ex.lookups_in(store.position) or sizes.estimate(count) < _FEWEST_STEPS:
        return None
    exprs = ex.walk(root for x in (*scalars, kernel) for root in x.roots())
    earlier = [x for x in exprs if x.memory and x.memory.may_overlap(state)]
    if not earlier or any(x.memory is not state or x.position != store.position or x.args for x in earlier):
        return None
    chain = set(earlier)
    for expr in exprs:
        chain.update([expr] * (not chain.isdisjoint(expr.inputs)))
    if sum(map(ex.cost, chain.difference(earlier))) > _LONGEST_CHAIN or not all(x.indices for x in earlier):
        return None

    length = _band_length(loop, kernel, count)
    bands = sizes.ceil_divide(count, length)
    band = Symbol(0, bands - 1)
    step = Index(sizes.minimum(length, count - band.size * length), parallel=False)
    inlining = _Inlining(loop.iteration, band.size * length + step.size)
    inlining.exprs.update(
        dict.fromkeys(earlier, Expr("so far", state.dtype, earlier[:1], position=step.size))
    )
    for scalar in scalars:
        assert scalar.target is not None and scalar.value is not None
        inlining.define(scalar.target, scalar.value)
    fold = Expr("fold", state.dtype, [inlining.expr(store.value), earlier[0]], loops=(step,))
    lines = list(dict.fromkeys(line for x in (*scalars, kernel) for line in x.lines))
    whole = Kernel(kernel.loops, [Store(store.memory, store.position, fold)], lines)
    body = [whole if x is kernel else x for x in loop.body[len(scalars) :]]
    return [
        s.Loop(band, bands, None, Symbol(), body, loop.carried, loop.location),
        s.Assign([loop.done], [ex.size(count)]),
    ]


def _fold_loops(body: list[s.Statement]) -> None:
    for inner in (inner for statement in body for inner in s.bodies(statement)):
        _fold_loops(inner)
    body[:] = [new for old in body for new in (isinstance(old, s.Loop) and _folded(old)) or [old]]


def accumulate_in_registers(program: s.Program) -> s.Program:
    """Changes the program in place."""
    _fold_loops(program.body)
    return program
