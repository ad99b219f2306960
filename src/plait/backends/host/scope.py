"""Emits expressions and sizes, each once for as long as its value holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from plait.backends.scalar import maths, numbers
from plait.backends.scalar.access import Access
from plait.backends.scalar.division import integer_divmod
from plait.backends.scalar.numbers import Cell, Number
from plait.backends.scalar.operations import operate
from plait.ir import dtypes, sizes
from plait.ir.sizes import Apply, Size, Symbol
from plait.llvm.builder import I64, Function, Val
from plait.llvm.target import Target
from plait.loops.ir import expressions as ex
from plait.loops.ir.expressions import Expr, Memory


class Variables:
    """The scalars and pointers of one function."""

    def __init__(self, fn: Function, target: Target) -> None:
        self.fn, self.target = fn, target
        self.cells: dict[Symbol, Cell] = {}

    def get(self, item: Symbol) -> Any:
        return self.cells[item].get()

    def set(self, item: Symbol, value: Number) -> None:
        if item in self.cells:
            self.cells[item].set(value)
        else:
            self.cells[item] = Cell(value)

    def alias_tag(self, memory: Memory) -> str:
        return ""


class Known:
    """The values that have been computed on the way to this point of a function."""

    def __init__(self) -> None:
        self._values: dict[Any, tuple[Any, int]] = {}
        self._added: list[Any] = []
        self._changed: dict[Symbol, int] = {}
        self._clock = 0

    def get(self, key: Any, reads: Iterable[Symbol]) -> Any:
        value, time = self._values.get(key, (None, self._clock))
        return value if time == self._clock or all(self._changed.get(x, 0) <= time for x in reads) else None

    def add(self, key: Any, value: Any) -> Any:
        self._values[key] = value, self._clock
        self._added.append(key)
        return value

    def forget(self, changed: Iterable[Symbol]) -> None:
        self._clock += 1
        self._changed.update(dict.fromkeys(changed, self._clock))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """For code that may not have run by the time that the code after it does."""
        outer, self._added = self._added, []
        yield
        for key in self._added:
            self._values.pop(key, None)
        self._added = outer


class Scope:
    def __init__(self, variables: Variables, known: Known | None = None) -> None:
        self.variables, self.known = variables, known or Known()
        self.fn, self.target = variables.fn, variables.target

    def variable(self, symbol: Symbol) -> Any:
        known = self.known.get(symbol, (symbol,))
        return self.known.add(symbol, self.fetch(symbol)) if known is None else known

    def fetch(self, symbol: Symbol) -> Any:
        return self.variables.get(symbol)

    def set(self, symbol: Symbol, value: Number) -> None:
        self.variables.set(symbol, value)
        self.known.forget((symbol,))
        self.known.add(symbol, value)

    def atom(self, atom: Symbol | Apply) -> Val:
        if isinstance(atom, Symbol):
            value: Val = self.value(atom) if isinstance(atom, Expr) else self.variable(atom)
            return value
        if (value := self.known.get(atom, ex.reads_of(atom.left, atom.right))) is not None:
            return value
        left, right = self.size(atom.left), self.size(atom.right)
        left, right = right.like(left), left.like(right)
        if atom.kind != "div":
            value = left.intrinsic("s" + atom.kind, right)
        elif isinstance(atom.right, int) and atom.right > 0 and atom.right.bit_count() == 1:
            value = left >> (atom.right.bit_length() - 1)
        else:
            is_unsigned = sizes.at_most(0, atom.left) and sizes.at_most(0, atom.right)
            value = integer_divmod(left, right, not is_unsigned)[0]
        self.known.add(atom, value)
        return value

    def size(self, size: Size) -> Val:
        total: Val | None = None
        for monomial, factor in sizes.ordered_terms(size):
            term = self.fn.const(I64, factor) if factor != 1 or not monomial else None
            for atom in monomial:
                term = self.atom(atom) if term is None else term * self.atom(atom)
            assert term is not None
            total = term if total is None else total + term
        assert total is not None
        return total

    def access(self, place: Expr) -> Access:
        pointer, tag = self.variable(place.memory), self.variables.alias_tag(place.memory)
        return Access(pointer, place.dtype, self.size(place.position), self.target, metadata=tag)

    def load(self, place: Expr) -> Number:
        return self.access(place).load()

    def store(self, place: Expr, value: Number) -> None:
        self.access(place).store(value)
        self.known.forget(place.memory.regions)
        if not place.inputs:
            self.known.add(place, value)

    def value(self, expr: Expr) -> Any:
        known = self.known.get(expr, expr.reads)
        return self.known.add(expr, self._compute(expr)) if known is None else known

    def _compute(self, expr: Expr) -> Any:
        match expr.op:
            case "constant":
                return numbers.constant(self.fn, expr.detail, expr.dtype)
            case "variable":
                return self.variable(expr.detail)
            case "size":
                return self.size(expr.position)
            case "load":
                return self.load(expr)
            case "cast":
                return numbers.cast(self.value(expr.args[0]), expr.args[0].dtype, expr.dtype, self.target)
            case "power" if expr.args[1].op == "constant" and expr.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
                return maths.constant_power(self.target, self.value(expr.args[0]), float(expr.args[1].detail))
        args = [self.value(arg) for arg in expr.args]
        return operate(expr.op, args, expr.args[-1].dtype, self.target, in_array=not expr.detail)
