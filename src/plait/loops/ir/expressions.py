"""Arrays in memory, and the values that statements compute from them.

An expression means what it gives at the statement that uses it. Equal expressions are one object, so a back
end computes each once for as long as nothing that it `reads` changes.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from plait.ir import maps, sizes
from plait.ir.dtypes import INT64, DType
from plait.ir.elementwise import ELEMENTWISE, result_dtype
from plait.ir.graph import INDEX, Type, Value
from plait.ir.sizes import Shape, Size, Symbol

THREADS = Value(INDEX, lower=1, upper=2**16, hint=2)
"""The most threads that this call uses."""
THREAD = Value(INDEX, lower=0, upper=2**16)
"""Which of them is running this part of a threaded loop."""

_NOTHING: frozenset[Symbol] = frozenset()

Space = Literal["argument", "constant", "result", "scratch", "work", "local", "alias"]
"""The caller gives the first three. The program's arrays are scratch, and what only the schedule needs is
work; both come from the arena. Local memory is small and on the stack. An alias points at other memory."""


class Region(Symbol):
    """The contents of memory. Two memories may overlap only if they have a region in common."""

    __slots__ = ("is_seen",)

    def __init__(self, is_seen: bool = False) -> None:
        super().__init__()
        self.is_seen = is_seen
        """Whether the caller can look at it after an exception."""


class Memory(Symbol):
    """A pointer to elements."""

    __slots__ = ("apart", "choices", "dtype", "regions", "space")

    def __init__(
        self, dtype: DType, space: Space, regions: Iterable[Region] = (), choices: Iterable[Memory] = ()
    ) -> None:
        super().__init__()
        self.dtype, self.space = dtype, space
        self.choices: frozenset[Memory] = frozenset().union(*(x.choices for x in choices)) or frozenset(
            [self]
        )
        """It is one of these, from its start."""
        self.regions: frozenset[Region] = frozenset(regions).union(*(x.regions for x in choices))
        self.regions = self.regions or frozenset([Region()])
        self.apart: set[Memory] = set()
        """Aliases that are chosen along with this one, and never alike."""


class Array(NamedTuple):
    memory: Memory
    shape: Shape
    strides: Shape
    offset: Size = 0

    def at(self, *index: Size) -> Expr:
        return _made("load", self.memory.dtype, (), self, index)

    def order_of_axes(self) -> list[int] | None:
        """From the outermost, if it fills the start of its memory without gaps."""
        axes = range(len(self.shape))
        order = sorted(axes, key=lambda k: (-sizes.estimate(self.strides[k]), self.shape[k] == 1))
        packed = maps.c_strides(tuple(self.shape[k] for k in order))
        is_dense = all(x == self.strides[k] or self.shape[k] == 1 for k, x in zip(order, packed))
        return order if is_dense and self.offset == 0 else None


def dense(memory: Memory, shape: Shape) -> Array:
    return Array(memory, shape, maps.c_strides(shape))


class Expr(Symbol):
    """One of the following. An int64 expression can also be a symbol in an index.

    constant           `detail`
    variable           the scalar `detail`, unless it is an int64
    size               `index[0]`
    load               the element of the array `detail` at `index`; it is also the place of a store
    cast, elementwise  as in the graph IR. With `detail`, complex arithmetic is that of NumPy's scalars
    """

    __slots__ = ("__weakref__", "_position", "args", "detail", "dtype", "index", "inputs", "op", "reads")

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], detail: Any, index: Shape) -> None:
        super().__init__()
        self.op, self.dtype, self.args, self.detail, self.index = op, dtype, args, detail, index
        self._position: Size | None = None
        self.inputs, reads = args, frozenset([detail]) if op == "variable" else _NOTHING
        if op in ("load", "size"):
            reads = sizes.all_symbols((*index, *detail.strides, detail.offset) if detail else index)
            if lookups := [x for x in reads if isinstance(x, Expr)]:
                self.inputs, reads = tuple(sorted(lookups, key=sizes.age)), reads.difference(lookups)
            reads = reads.union([detail.memory], detail.memory.regions) if detail else reads
        for source in self.inputs:  # most share the set of one of their inputs
            reads = (
                source.reads
                if reads <= source.reads
                else reads
                if source.reads <= reads
                else reads | source.reads
            )
        self.reads: frozenset[Symbol] = reads
        """The variables, pointers and regions that it depends on."""

    @property
    def array(self) -> Array:
        array: Array = self.detail
        return array

    @property
    def memory(self) -> Memory:
        memory: Memory = self.detail.memory
        return memory

    @property
    def position(self) -> Size:
        """The value of a size, or how many elements into its memory a load is."""
        if self._position is None:
            array = self.detail
            self._position = array.offset + maps.dot(self.index, array.strides) if array else self.index[0]
        return self._position


_known: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()


def _made(op: str, dtype: DType, args: tuple[Expr, ...], detail: Any = None, index: Shape = ()) -> Expr:
    key = op, dtype, args, detail.tobytes() if op == "constant" else detail, index
    if (expr := _known.get(key)) is None:
        expr = _known[key] = Expr(op, dtype, args, detail, index)
    return expr


def constant(value: Any, dtype: DType) -> Expr:
    return size(int(value)) if dtype == INT64 else _made("constant", dtype, (), dtype.type(value))


def variable(value: Value) -> Expr:
    return size(value.size) if value.dtype == INT64 else _made("variable", value.dtype, (), value)


def new_variable(dtype: DType) -> Value:
    return Value(Type(dtype))


def size(value: Size) -> Expr:
    symbol = sizes.as_symbol(value)
    return symbol if isinstance(symbol, Expr) else _made("size", INT64, (), None, (value,))


def as_size(expr: Expr) -> Size:
    return expr.position if expr.op == "size" else expr.size


def as_variable(expr: Expr) -> Value | None:
    named = expr.detail if expr.op == "variable" else expr.op == "size" and sizes.as_symbol(expr.position)
    return named if isinstance(named, Value) else None


def known(expr: Expr) -> Any:
    """The number that it always is, or None."""
    is_number = expr.op == "size" and isinstance(expr.position, int)
    return expr.position if is_number else expr.detail if expr.op == "constant" else None


def cast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else _made("cast", dtype, (x,))


def apply(name: str, *args: Expr, on_scalars: bool = False) -> Expr:
    detail = (on_scalars and args[-1].dtype.kind == "c") or None
    return _made(name, result_dtype(name, [arg.dtype for arg in args]), args, detail)


def with_args(expr: Expr, args: Iterable[Expr]) -> Expr:
    return _made(expr.op, expr.dtype, tuple(args), expr.detail)


def reads_of(*shape: Size) -> frozenset[Symbol]:
    found = sizes.all_symbols(shape)
    lookups = [x for x in found if isinstance(x, Expr)]
    return found.difference(lookups).union(*[x.reads for x in lookups]) if lookups else found


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Each expression once, after its inputs."""
    seen: dict[Expr, None] = {}
    _visit(roots, seen)
    return list(seen)


def _visit(exprs: Iterable[Expr], seen: dict[Expr, None]) -> None:
    """A closure that called itself would be a cycle, and keep `seen` until the compile ends."""
    for expr in exprs:
        if expr not in seen:
            if expr.inputs:
                _visit(expr.inputs, seen)
            seen[expr] = None


def cost(expr: Expr) -> int:
    """The work of this one step, without its inputs."""
    if expr.op in ELEMENTWISE:
        return ELEMENTWISE[expr.op].cost * (4 if expr.args[-1].dtype.kind == "c" else 1)
    return int(expr.op in ("load", "cast"))


def stride(position: Size, index: Symbol) -> Size | None:
    """How far a position moves for each step of an index, or None if that varies."""
    if any(isinstance(x, Expr) and index in x.reads for x in sizes.symbols(position)):
        return None
    return sizes.coefficient(position, index)
