"""The value of one element, as a function of loop indices.

Expressions have no order. Each is computed once, in the outermost loop that has all of its indices, so a
reduction over a row is shared by every element of that row.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from plait.ir import sizes
from plait.ir.dtypes import BOOL, INT64, DType
from plait.ir.elementwise import ELEMENTWISE, result_dtype
from plait.ir.graph import Location
from plait.ir.sizes import Size, Symbol

PARALLEL_WORK = 120_000
"""Less work than this is done sooner on the calling thread."""
STEP_WORK = 8
"""An operation on a scalar takes as long as one on this many elements of an array."""
WIDEST_EDGE = 8
"""Up to this many iterations are peeled off each end of a loop, to rid the rest of clamped indices."""
THREADS = Symbol(lower=1, upper=2**16)
"""The most threads that this call uses."""
THREAD = Symbol(lower=0, upper=2**16)
"""Which of them is running this part of a kernel."""


@dataclass(eq=False)
class Memory:
    """A flat array. Scratch and row memory come from the arena; the caller gives the rest."""

    dtype: DType
    kind: Literal["argument", "constant", "result", "scratch", "row", "alias"]
    regions: frozenset[Symbol] = frozenset()

    def may_overlap(self, other: Memory) -> bool:
        return self is other or bool(self.regions & other.regions) or "alias" in (self.kind, other.kind)


class Index(Symbol):
    """A loop over `range(extent)`. Iterations of a parallel loop may run in any order, or at once."""

    __slots__ = ("extent", "parallel")

    def __init__(self, extent: Size, parallel: bool = True) -> None:
        super().__init__(0, extent - 1)
        self.extent, self.parallel = extent, parallel


class Expr(Symbol):
    """One of the following. An int64 expression can also be a symbol in an address.

    constant           `detail`
    scalar             the run-time scalar `detail`
    size               `position`
    load               `memory[position]`; its argument, if any, is something that it must come after
    cast, elementwise  as in the graph IR
    reduce             its argument over `loops`, combined by `detail`
    running            its argument combined by `detail` over the iterations so far of the innermost loop
    fold               starts as its second argument, and becomes its first at each step of its one loop
    so far             the value of the fold around it before this step
    stage              stores its argument in `memory[position]` over `loops`
    """

    __slots__ = ("args", "detail", "dtype", "indices", "inputs", "loops", "memory", "op", "position")

    def __init__(
        self,
        op: str,
        dtype: DType,
        args: Iterable[Expr] = (),
        detail: Any = None,
        position: Size = 0,
        memory: Memory | None = None,
        loops: tuple[Index, ...] = (),
    ) -> None:
        super().__init__()
        self.op, self.dtype, self.args, self.detail = op, dtype, tuple(args), detail
        self.position, self.memory, self.loops = position, memory, loops
        self.inputs = self.args + lookups_in(position)
        self.indices: frozenset[Index] = frozenset().union(*[x.indices for x in self.inputs])
        if loops or not isinstance(position, int):
            mentioned = sizes.all_symbols([position, *(loop.extent for loop in loops)])
            self.indices = self.indices.union(x for x in mentioned if isinstance(x, Index)).difference(loops)


def lookups_in(position: Size) -> tuple[Expr, ...]:
    if isinstance(position, int):
        return ()
    return tuple(sorted((s for s in sizes.symbols(position) if isinstance(s, Expr)), key=sizes.age))


def constant(value: Any, dtype: DType) -> Expr:
    return Expr("constant", dtype, detail=value)


def scalar(symbol: Symbol, dtype: DType) -> Expr:
    return Expr("scalar", dtype, detail=symbol)


def size(value: Size) -> Expr:
    return Expr("size", INT64, position=value)


def load(memory: Memory, position: Size, *after: Expr) -> Expr:
    return Expr("load", memory.dtype, after, position=position, memory=memory)


def apply(name: str, *args: Expr) -> Expr:
    return Expr(name, result_dtype(name, [arg.dtype for arg in args]), args)


def reduce(name: str, body: Expr, loops: tuple[Index, ...]) -> Expr:
    return Expr("reduce", body.dtype, [body], name, loops=loops)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Each expression once, after its inputs."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for source in expr.inputs:
                visit(source)
            seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def cost(expr: Expr) -> int:
    """The work of this one step, without its inputs."""
    if expr.op in ELEMENTWISE:
        return ELEMENTWISE[expr.op].cost * (4 if expr.args[-1].dtype.kind == "c" else 1)
    return 0 if expr.op in ("constant", "scalar", "so far", "fold") else 1


def stride(position: Size, loop: Symbol) -> Size | None:
    """How far an address moves for each step of a loop, or None if that varies."""
    if any(loop in lookup.indices for lookup in lookups_in(position)):
        return None
    return sizes.coefficient(position, loop)


@dataclass(frozen=True)
class Store:
    memory: Memory
    position: Size
    value: Expr


@dataclass(eq=False)
class Kernel:
    """A loop nest that stores elements; or, with no loops, one that may set `target` to `value`."""

    loops: tuple[Index, ...]
    stores: list[Store]
    lines: list[Location]
    target: Symbol | None = None
    value: Expr | None = None

    def roots(self) -> list[Expr]:
        found = [x for store in self.stores for x in (*lookups_in(store.position), store.value)]
        return found + ([self.value] if self.value else [])

    def positions(self) -> list[Size]:
        """Every address and size that the kernel computes."""
        inner = (p for x in walk(self.roots()) for p in (x.position, *(loop.extent for loop in x.loops)))
        return [*(store.position for store in self.stores), *inner]

    def has_loops(self) -> bool:
        return bool(self.loops) or any(expr.loops for expr in walk(self.roots()))

    def work(self) -> Size:
        """About how many simple operations on elements it does."""
        inner: dict[Index, tuple[Index, ...]] = {
            loop: self.loops[: k + 1] for k, loop in enumerate(self.loops)
        }
        total: Size = sizes.product(loop.extent for loop in self.loops)
        for expr in reversed(walk(self.roots())):
            around = max((inner[index] for index in expr.indices), key=len, default=())
            inner.update({loop: around + expr.loops[: k + 1] for k, loop in enumerate(expr.loops)})
            total = total + cost(expr) * sizes.product(loop.extent for loop in around + expr.loops)
        return sizes.substitute(total, dict.fromkeys(inner, 0))

    def rewritten(
        self, values: Mapping[Symbol, Size], loops: Mapping[Index, tuple[Index, ...]] | None = None
    ) -> Kernel:
        """A copy with some symbols replaced by sizes, and each of `loops` by the loops given for it."""
        return Substitution(values, loops or {}).kernel(self)


def _folded(x: Expr) -> Expr:
    """Settle the tests that a substitution has made constant."""
    if x.op == "equal" and x.args[0].op == x.args[1].op == "size":
        first, second = (arg.position for arg in x.args)
        return constant(first == second, x.dtype) if first == second or sizes.differ(first, second) else x
    if x.op == "where" and x.args[0].op == "constant":
        return x.args[1 if x.args[0].detail else 2]
    for known, other in (x.args, x.args[::-1]) if x.op == "bitwise_and" and x.dtype == BOOL else ():
        if known.op == "constant":
            return other if known.detail else known
    return x


class Substitution:
    def __init__(self, values: Mapping[Symbol, Size], loops: Mapping[Index, tuple[Index, ...]]) -> None:
        self.values, self.new_loops = dict(values), loops
        self.exprs: dict[Expr, Expr] = {}

    def loops(self, old: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(new for loop in old for new in self.new_loops.get(loop, (loop,)))

    def position(self, old: Size) -> Size:
        if isinstance(old, int):
            return old
        self.values.update({lookup: self.expr(lookup).size for lookup in lookups_in(old)})
        return sizes.substitute(old, self.values)

    def expr(self, old: Expr) -> Expr:
        if old not in self.exprs:
            args, position, loops = (
                map(self.expr, old.args),
                self.position(old.position),
                self.loops(old.loops),
            )
            self.exprs[old] = _folded(Expr(old.op, old.dtype, args, old.detail, position, old.memory, loops))
        return self.exprs[old]

    def kernel(self, old: Kernel) -> Kernel:
        stores = [Store(s.memory, self.position(s.position), self.expr(s.value)) for s in old.stores]
        return Kernel(
            self.loops(old.loops), stores, old.lines, old.target, old.value and self.expr(old.value)
        )
