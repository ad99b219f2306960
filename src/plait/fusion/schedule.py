"""Reshapes the loops of each kernel so that they walk memory in long, regular runs.

Before                                          After
    for i < 9, j < 3: y[3i + j] = x[3i + j]         for k < 27: y[k] = x[k]
    for k < 27: y[k] = x[k // 3]                    for i < 9, j < 3: y[3i + j] = x[i]
    s = sum(x[k] for k < n)                         t[p] = sum(x[k] for k in part p) for p;  s = sum(t)
    for j: y[j] = sum(x[i, j] for i < n)            for band, j: y[j] += sum(x[i, j] for i in band)
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from plait.ir import dtypes, maps, sizes
from plait.ir.elementwise import identity
from plait.ir.sizes import Apply, Size
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Expr, Index, Kernel, Memory, Store, Substitution

_MOST_PARTS = 64
_BAND_ROWS = 8
_COSTLY_FINISH = 20
_SHORTEST_INNER = 8
_BAND_MIN_ROW_BYTES, _BAND_MIN_BYTES = 1024, 2**18


def _applications(positions: Iterable[Size]) -> Iterator[Apply]:
    for position in positions:
        for atom in (atom for monomial, _ in sizes.ordered_terms(position) for atom in monomial):
            if isinstance(atom, Apply):
                yield from _applications([atom.left, atom.right])
                yield atom


def _peel_edges(kernel: Kernel) -> list[Kernel]:
    """Separate the ends of the innermost loop whose indices need to be clamped only there."""
    return next(filter(None, (_peel(kernel, loop) for loop in reversed(kernel.loops))), [kernel])


def _peel(kernel: Kernel, loop: Index) -> list[Kernel]:
    head, tail = 0, 0
    for clamp in _applications(x.position for x in ex.walk(kernel.roots()) if x.op == "load"):
        gap = clamp.left - clamp.right
        if clamp.kind != "div" and (step := sizes.coefficient(gap, loop)) in (1, -1):
            turn = loop.size - gap * step  # where the two sides are equal
            rest = loop.extent - 1 - turn
            if isinstance(turn, int) and 0 <= turn <= ex.WIDEST_EDGE:
                head = max(head, turn)
            elif isinstance(rest, int) and 0 <= rest <= ex.WIDEST_EDGE:
                tail = max(tail, rest)
    if (
        not head + tail
        or not sizes.at_most(head + tail, loop.extent)
        or not all(x.parallel for x in kernel.loops)
    ):
        return []
    pieces = []
    for start, count in ((head, loop.extent - head - tail), (0, head), (loop.extent - tail, tail)):
        loops = () if count == 1 else (Index(count),)
        if count != 0:
            pieces.append(kernel.rewritten({loop: start + sizes.total(x.size for x in loops)}, {loop: loops}))
    return pieces


def _split(kernel: Kernel, positions: list[Size]) -> Kernel | None:
    for division in (atom for atom in _applications(positions) if atom.kind == "div"):
        loop, inner = sizes.as_symbol(division.left), division.right
        if not isinstance(loop, Index) or any(isinstance(x, Index | Expr) for x in sizes.symbols(inner)):
            continue
        count = sizes.floor_divide(loop.extent, inner)
        if count * inner == loop.extent and sizes.at_most(0, inner):
            pair = Index(count, loop.parallel), Index(inner, loop.parallel)
            return kernel.rewritten({loop: pair[0].size * inner + pair[1].size}, {loop: pair})
    return None


def _merge(kernel: Kernel, nests: list[tuple[Index, ...]], positions: list[Size]) -> Kernel | None:
    for outer, inner in (pair for nest in nests for pair in itertools.pairwise(nest)):
        steps = ((sizes.coefficient(p, outer), sizes.coefficient(p, inner)) for p in positions)
        if outer.parallel == inner.parallel and all(
            b is not None and a == b * inner.extent for a, b in steps
        ):
            both = Index(outer.extent * inner.extent, inner.parallel)
            return kernel.rewritten({outer: 0, inner: both.size}, {outer: (), inner: (both,)})
    return None


def _distance(loop: Index, loads: list[Expr]) -> int:
    steps = (ex.stride(load.position, loop) for load in loads)
    return sum(
        2**20 if step is None else abs(step) if isinstance(step, int) else sizes.estimate(step)
        for step in steps
    )


def _order_reductions(kernel: Kernel) -> Kernel:
    for expr in ex.walk(kernel.roots()):
        if expr.op == "reduce" and len(expr.loops) > 1:
            loads = [x for x in ex.walk(expr.args) if x.op == "load"]
            expr.loops = tuple(sorted(expr.loops, key=lambda loop: -_distance(loop, loads)))
    return kernel


def _interchange(kernel: Kernel) -> Kernel:
    """Make innermost the loop with the shortest steps, if the innermost one mostly takes long ones."""
    exprs = ex.walk(kernel.roots())
    if (
        len(kernel.loops) < 2
        or not all(x.parallel for x in kernel.loops)
        or any(x.op == "stage" for x in exprs)
    ):
        return kernel
    last = kernel.loops[-1]
    if any(x.loops and last not in x.indices for x in exprs):
        return kernel  # a reduction that the innermost loop shares would be repeated
    positions = [*(x.position for x in exprs if x.op == "load"), *(x.position for x in kernel.stores * 2)]

    def long_steps(loop: Index) -> int:
        return sum(ex.stride(position, loop) not in (0, 1, -1) for position in positions)

    best = min(
        (x for x in kernel.loops if sizes.estimate(x.extent) >= _SHORTEST_INNER), key=long_steps, default=last
    )
    if any(x.loops and best not in x.indices for x in exprs) or long_steps(best) >= long_steps(last):
        return kernel
    kernel.loops = (*(loop for loop in kernel.loops if loop is not best), best)
    return kernel


def _tidy(kernel: Kernel) -> Kernel:
    if any(expr.op == "running" for expr in ex.walk(kernel.roots())):
        return kernel
    while better := _split(kernel, kernel.positions()):
        kernel = better
    kernel = _order_reductions(_interchange(kernel))
    while True:
        nests = [kernel.loops, *(expr.loops for expr in ex.walk(kernel.roots()))]
        better = _merge(kernel, nests, kernel.positions())
        if better is None:
            return kernel
        kernel = better


def _in_parts(reduction: Expr, length: Size, part: Index) -> Expr:
    """The reduction over one run of `length` iterations of its outer loop."""
    whole = reduction.loops[0]
    start = part.size * length
    inner = Index(sizes.minimum(length, whole.extent - start))
    return Substitution({whole: start + inner.size}, {whole: (inner,)}).expr(reduction)


def _partial_dtype(reduction: Expr) -> tuple[Expr, dtypes.DType]:
    """The reduction in a dtype in which partial results lose nothing."""
    if reduction.dtype not in dtypes.HALVES:
        return reduction, reduction.dtype
    wide = Expr("cast", dtypes.FLOAT32, reduction.args)
    return ex.reduce(reduction.detail, wide, reduction.loops), dtypes.FLOAT32


def _share_total(kernel: Kernel) -> list[s.Statement] | None:
    """A big reduction to a scalar as two kernels. The parts do not depend on the number of threads."""
    total = kernel.value
    if total is None or total.op != "reduce" or sizes.estimate(kernel.work()) < ex.PARALLEL_WORK:
        return None
    if total.detail == "multiply" and dtypes.is_inexact(total.dtype):
        return None  # partial products may overflow where the running one does not
    wide, dtype = _partial_dtype(total)
    extent = total.loops[0].extent
    grain = 1 if len(total.loops) > 1 or any(x.loops for x in ex.walk(total.args)) else 1024
    length = sizes.maximum(sizes.ceil_divide(extent, _MOST_PARTS * grain), 1) * grain
    part, again = (Index(sizes.ceil_divide(extent, length)) for _ in range(2))
    partials = Memory(dtype, "row")
    combined = Expr("cast", total.dtype, [ex.reduce(total.detail, ex.load(partials, again.size), (again,))])
    return [
        s.Allocate(partials, (_MOST_PARTS,), kernel.lines[0], ""),
        Kernel((part,), [Store(partials, part.size, _in_parts(wide, length, part))], kernel.lines),
        Kernel((), [], [], kernel.target, combined),
    ]


def _walks_down_columns(expr: Expr, kernel: Kernel) -> bool:
    if expr.op != "reduce" or expr.indices != set(kernel.loops) or len(expr.loops) > 1:
        return False
    (row,), column, below = expr.loops, kernel.loops[-1], ex.walk(expr.args)
    loads = [x for x in below if x.op == "load" and {row, column} <= x.indices]
    row_bytes = sizes.estimate(column.extent) * max((load.dtype.itemsize for load in loads), default=0)
    return (
        all(ex.stride(load.position, column) == 1 for load in loads)
        and not any(x.loops for x in below)
        and sizes.estimate(row.extent) > 2 * _BAND_ROWS
        and row_bytes >= _BAND_MIN_ROW_BYTES
        and row_bytes * sizes.estimate(row.extent) >= _BAND_MIN_BYTES
    )


def _sweep_columns(kernel: Kernel) -> list[s.Statement] | None:
    """Column reductions of a big matrix, reading it row by row: the prefetcher cannot follow a column."""
    reduction = next(
        (x for x in ex.walk(kernel.roots()) if kernel.loops and _walks_down_columns(x, kernel)), None
    )
    if reduction is None:
        return None
    wide, dtype = _partial_dtype(reduction)
    shape = tuple(loop.extent for loop in kernel.loops)
    place = maps.flatten([loop.size for loop in kernel.loops], shape)
    totals = Memory(dtype, "row")
    band = Index(sizes.maximum(sizes.ceil_divide(wide.loops[0].extent, _BAND_ROWS), 1), parallel=False)
    first = ex.apply("equal", ex.size(band.size), ex.size(0))
    so_far = ex.apply(
        "where", first, ex.constant(identity(wide.detail, dtype), dtype), ex.load(totals, place)
    )
    value = ex.apply(wide.detail, so_far, _in_parts(wide, _BAND_ROWS, band))
    *outer, column = loops = kernel.loops
    own = {loop: Index(loop.extent) for loop in loops}
    sweep = Kernel((*outer, band, column), [Store(totals, place, value)], kernel.lines)
    sweep = sweep.rewritten({a: b.size for a, b in own.items()}, {a: (b,) for a, b in own.items()})
    rest = Substitution({}, {})
    rest.exprs[reduction] = Expr("cast", reduction.dtype, [ex.load(totals, place)])
    return [s.Allocate(totals, shape, kernel.lines[0], ""), sweep, *_schedule(rest.kernel(kernel))]


def _finish_apart(kernel: Kernel) -> list[s.Statement] | None:
    """Costly work on the result of a row's reduction would be scalar. In a second kernel it is vectorised."""
    exprs, last = ex.walk(kernel.roots()), kernel.loops[-1] if kernel.loops else None
    reductions = [x for x in exprs if x.loops and last in x.indices]
    if len(reductions) != 1 or reductions[0].op != "reduce" or last is None:
        return None
    (reduction,), (store,) = reductions, kernel.stores
    along = reduction.loops[-1]
    is_row = any(x.op == "load" and last in x.indices and ex.stride(x.position, along) == 1 for x in exprs)
    after = sum(ex.cost(x) for x in exprs if last in x.indices and x.indices <= set(kernel.loops))
    if (
        not is_row
        or after < _COSTLY_FINISH
        or sizes.estimate(along.extent) < 8
        or sizes.estimate(last.extent) < 16
    ):
        return None
    # The destination holds the reductions meanwhile.
    is_free = store.memory.kind in ("scratch", "result") and not any(
        x.memory is store.memory or (x.memory and x.memory.kind == "alias") for x in exprs
    )
    if not is_free or reduction.dtype != store.memory.dtype or not all(x.parallel for x in kernel.loops):
        return None
    rest = Substitution({}, {})
    rest.exprs[reduction] = ex.load(store.memory, store.position)
    return [
        Kernel(kernel.loops, [Store(store.memory, store.position, reduction)], kernel.lines),
        rest.kernel(kernel),
    ]


def _cut_into_runs(tile: s.Tile) -> None:
    """Rows or columns that are several axes run together, as a convolution's are, would need divisions."""
    for loop in tile.kernel.loops:
        divisions = (
            x for x in _applications(tile.kernel.positions()) if x.kind == "div" and x.left == loop.size
        )
        lengths = [
            x.right for x in divisions if not any(isinstance(y, Index | Expr) for y in sizes.symbols(x.right))
        ]
        length = min(lengths, key=sizes.estimate, default=0)
        if sizes.at_most(1, length):
            run, inside = Index(sizes.ceil_divide(loop.extent, length)), Index(length)
            tile.kernel = tile.kernel.rewritten({loop: run.size * length + inside.size}, {loop: (inside,)})
            tile.runs[inside] = run


def _schedule(kernel: Kernel) -> list[s.Statement]:
    if not kernel.has_loops():
        return [kernel]
    scheduled: list[s.Statement] = []
    for piece in map(_tidy, _peel_edges(kernel)):
        scheduled += _share_total(piece) or _sweep_columns(piece) or _finish_apart(piece) or [piece]
    return scheduled


def _schedule_body(body: list[s.Statement]) -> None:
    for statement in body:
        for inner in s.bodies(statement):
            _schedule_body(inner)
        for operand in statement.operands if isinstance(statement, s.Matmul) else ():
            if isinstance(operand, s.Tile):
                _cut_into_runs(operand)
    body[:] = [new for old in body for new in (_schedule(old) if isinstance(old, Kernel) else [old])]


def schedule(program: s.Program) -> s.Program:
    """Changes the program in place."""
    _schedule_body(program.body)
    return program
