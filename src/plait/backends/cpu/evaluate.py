"""Emits expressions and sizes, for one element or for a vector of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from plait.backends.cpu.access import Access
from plait.backends.scalar import arithmetic, complexes, maths, numbers
from plait.backends.scalar.numbers import Complex, Number
from plait.ir import dtypes, sizes
from plait.ir.dtypes import DType
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.sizes import Apply, Size, Symbol
from plait.llvm.builder import I64, Function, Val
from plait.llvm.target import Target
from plait.loops import expressions as ex
from plait.loops.expressions import Expr, Index, Memory

_STREAMED_BYTES = 2**23


def operate(name: str, args: list[Number], dtype: DType, target: Target, in_array: bool = True) -> Number:
    """An elementwise primitive whose operands have this dtype."""
    lanes = max(numbers.parts(arg)[0].type.lanes for arg in args)
    args = [numbers.each(lambda part: part.splat(lanes), arg) for arg in args]
    reals = [arg for arg in args if isinstance(arg, Val)]
    if name == "where":
        return numbers.each(reals[0].select, *args[1:])
    if name == "complex":
        return Complex(*reals)
    if dtype.kind == "c":
        return complexes.on_complex(name, [arg for arg in args if isinstance(arg, Complex)], target, in_array)
    if not dtypes.is_inexact(dtype):
        return arithmetic.on_integers(name, reals, dtype.kind == "i")
    if name == "nextafter" and dtype in dtypes.HALVES:
        return numbers.next_half(reals[0], reals[1], dtype, target)
    return numbers.rounded(arithmetic.on_floats(name, reals, target), ELEMENTWISE[name].result(dtype), target)


@dataclass
class Scope:
    """A point in a loop nest: the loops that are open there, and what has been computed.

    While `vector` is open its value is that of the first lane, and whatever depends on it has `lanes` lanes.
    """

    fn: Function
    target: Target
    outside: Callable[[Any], Any]
    """Gives the run-time scalar for a symbol, or the pointer for a memory."""
    nested: Callable[[Scope, Expr], Number] | None = None
    """Emits an expression that has loops or state of its own."""
    metadata: Callable[[Memory], str] | None = None
    known: dict[Any, Any] = field(default_factory=dict)
    open: frozenset[Index] = frozenset()
    vector: Index | None = None
    lanes: int = 1
    mask: Val | None = None

    def entering(self, loop: Index, value: Val, **vectorised: Any) -> Scope:
        return replace(self, known={**self.known, loop: value}, open=self.open | {loop}, **vectorised)

    def _varies(self, atom: Symbol | Apply) -> bool:
        if isinstance(atom, Apply):
            return any(map(self._varies, atom.symbols))
        return atom is self.vector or (isinstance(atom, Expr) and self.vector in atom.indices)

    def _atom(self, atom: Symbol | Apply, first_lane: bool) -> Val:
        if isinstance(atom, Expr):
            return numbers.parts(self.value(atom))[0]
        if isinstance(atom, Symbol):
            value: Val = self.known[atom] if atom in self.known else self.outside(atom)
            return (
                value + self.fn.vector(I64, range(self.lanes))
                if atom is self.vector and not first_lane
                else value
            )
        if atom not in self.known:
            left, right = self.size(atom.left), self.size(atom.right)
            left, right = right.like(left), left.like(right)
            if atom.kind != "div":
                self.known[atom] = left.intrinsic("s" + atom.kind, right)
            elif isinstance(atom.right, int) and atom.right > 0 and atom.right.bit_count() == 1:
                self.known[atom] = left >> (atom.right.bit_length() - 1)
            else:
                unsigned = sizes.at_most(0, atom.left) and sizes.at_most(0, atom.right)
                self.known[atom] = arithmetic.integer_divmod(left, right, not unsigned)[0]
        value = self.known[atom]
        return value

    def size(self, size: Size, first_lane: bool = False) -> Val:
        total: Val | None = None
        for monomial, factor in sizes.ordered_terms(size):
            term = self.fn.const(I64, factor) if factor != 1 or not monomial else None
            for atom in monomial:
                term = self._atom(atom, first_lane) if term is None else term * self._atom(atom, first_lane)
            assert term is not None
            total = term if total is None else total + term
        assert total is not None
        return total

    def access(self, memory: Memory, position: Size) -> Access:
        pointer, metadata = self.outside(memory), self.metadata(memory) if self.metadata else ""
        if self.vector is None or not any(map(self._varies, sizes.symbols(position))):
            return Access(pointer, memory.dtype, self.size(position), self.target, metadata=metadata)
        step = ex.stride(position, self.vector)
        stride = step if step is None or isinstance(step, int) else self.size(step)
        first = self.size(position, first_lane=step is not None)
        is_streamed = (
            step == 1
            and memory.kind != "row"
            and 2 * sizes.estimate(position) * memory.dtype.itemsize > _STREAMED_BYTES
        )
        return Access(
            pointer, memory.dtype, first, self.target, stride, self.lanes, self.mask, is_streamed=is_streamed
        )

    def value(self, expr: Expr) -> Number:
        if expr not in self.known:
            self.known[expr] = self._compute(expr)
        result: Number = self.known[expr]
        return result

    def _compute(self, expr: Expr) -> Any:
        match expr.op:
            case "constant":
                return numbers.constant(self.fn, expr.detail, expr.dtype)
            case "scalar":
                return self.outside(expr.detail)
            case "size":
                return self.size(expr.position)
            case "load":
                assert expr.memory is not None
                return self.access(expr.memory, expr.position).load()
            case "cast":
                return numbers.cast(self.value(expr.args[0]), expr.args[0].dtype, expr.dtype, self.target)
            case "reduce" | "stage" | "running" | "fold" | "so far":
                assert self.nested is not None
                return self.nested(self, expr)
            case "power" if expr.args[1].op == "constant" and expr.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
                (base,) = numbers.parts(self.value(expr.args[0]))
                return maths.constant_power(self.target, base, float(expr.args[1].detail))
        args = [self.value(arg) for arg in expr.args]
        return operate(expr.op, args, expr.args[-1].dtype, self.target, in_array=self.nested is not None)

    def hoist(self, roots: Iterable[Expr], positions: Iterable[Size] = ()) -> None:
        """Compute now whatever part of these needs only the open loops."""
        below = ex.walk(roots)
        for expr in below:
            if expr.indices <= self.open:
                self.value(expr)
        for position in (*positions, *(expr.position for expr in below if expr not in self.known)):
            for atom in (atom for monomial, _ in sizes.ordered_terms(position) for atom in monomial):
                if isinstance(atom, Apply) and all(
                    symbol in self.known for symbol in atom.symbols if isinstance(symbol, Index | Expr)
                ):
                    self._atom(atom, first_lane=False)
