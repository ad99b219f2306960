"""Copies statements with some symbols or expressions replaced, and settles the tests that become constant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from plait.ir import sizes
from plait.ir.builder import compare_sizes
from plait.ir.dtypes import BOOL, INT64
from plait.ir.graph import Value
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory

COMPARISONS = ("less", "less_equal", "equal", "not_equal")


def folded(x: Expr) -> Expr:
    if x.args and x.args[0].op == "size" and all(arg.op == "size" for arg in x.args):
        first, last = x.args[0].position, x.args[-1].position
        if x.op in COMPARISONS and (verdict := compare_sizes(x.op, first, last)) is not None:
            return ex.constant(verdict, BOOL)
        if x.op == "remainder" and sizes.at_most(0, first) and sizes.at_most(first + 1, last):
            return x.args[0]
    if x.op == "where" and x.args[0].op == "constant":
        return x.args[1 if x.args[0].detail else 2]
    if x.op == "invert" and x.dtype == BOOL and x.args[0].op == "constant":
        return ex.constant(not x.args[0].detail, BOOL)
    if x.op in ("bitwise_and", "bitwise_or") and x.dtype == BOOL:
        for known, other in (x.args, x.args[::-1]):
            if known.op == "constant":
                return other if known.detail == (x.op == "bitwise_and") else known
    return x


def assigned_once(body: Iterable[s.Statement]) -> set[Value]:
    """The variables of a body that have one value wherever they are used."""
    statements = list(s.flattened(body))
    counts = Counter(x for statement in statements if isinstance(statement, s.Set) for x in statement.targets)
    carried = {x for statement in statements if isinstance(statement, s.Loop) for x in statement.carries}
    return {x for x, count in counts.items() if count == 1 and x not in carried}


class Substitution:
    """What the copied statements define gets a new name if it is in `renamed`, or if its bounds change."""

    def __init__(
        self,
        values: Mapping[Symbol, Size] | None = None,
        exprs: Mapping[Expr, Expr] | None = None,
        renamed: Iterable[Symbol] = (),
        settling: s.Loop | None = None,
    ) -> None:
        """A variable of the loop `settling` is replaced by its value, if that is a constant or a size."""
        self.values, self.exprs = dict(values or {}), dict(exprs or {})
        self.names: dict[Any, Any] = {}
        self.renamed, self._once, self._unsteady = set(renamed), set[Value](), set[Symbol]()
        if settling is not None:
            indices = s.indices_in([settling])
            self._once = assigned_once([settling])
            self._unsteady = set(settling.effects.writes) - self._once - indices
        self.touched: set[Symbol] = {*self.values, *self.renamed}.union(*(x.reads for x in self.exprs))
        """Whatever mentions none of these stays as it is."""

    def size(self, old: Size) -> Size:
        if isinstance(old, int):
            return old
        if lookups := [x for x in sizes.symbols(old) if isinstance(x, Expr)]:
            for lookup in sorted(lookups, key=sizes.age):
                self.values[lookup] = ex.as_size(self.expr(lookup))
        return sizes.substitute(old, self.values)

    def shape(self, old: Shape) -> Shape:
        return tuple([x if isinstance(x, int) else self.size(x) for x in old])

    def array(self, old: Array) -> Array:
        memory = self.names.get(old.memory, old.memory)
        if memory is old.memory and not sizes.all_symbols((*old.shape, *old.strides, old.offset)):
            return old
        return Array(memory, self.shape(old.shape), self.shape(old.strides), self.size(old.offset))

    def expr(self, old: Expr) -> Expr:
        if old not in self.exprs:
            if self.touched.isdisjoint(old.reads):
                return old
            self.exprs[old] = self.changed(old)
        return self.exprs[old]

    def changed(self, old: Expr) -> Expr:
        match old.op:
            case "variable":
                return ex.variable(self.names.get(old.detail, old.detail))
            case "size":
                return ex.size(self.size(old.position))
            case "load":
                return self.array(old.array).at(*self.shape(old.index))
        return folded(ex.with_args(old, map(self.expr, old.args)))

    def define(self, old: Value) -> Value:
        if old not in self.names:
            bounds = [x for x in (old.lower, old.upper) if x is not None]
            if old not in self.renamed and self.values.keys().isdisjoint(sizes.all_symbols(bounds)):
                return old
            lower, upper = (None if x is None else self.size(x) for x in (old.lower, old.upper))
            self.rename(old, Value(old.type, lower, upper, old.hint))
        new: Value = self.names[old]
        return new

    def rename(self, old: Value, new: Value) -> None:
        self.names[old] = new
        self.touched.add(old)
        if old.dtype == INT64:
            self.values[old] = new.size

    def rename_memory(self, old: Memory, new: Memory) -> None:
        self.names[old] = new
        self.touched.add(old)

    def memory(self, old: Memory, choices: Iterable[Memory] = ()) -> Memory:
        if old in self.renamed and old not in self.names:
            self.names[old] = Memory(old.dtype, old.space, choices=list(choices))
        new: Memory = self.names.get(old, old)
        return new

    def body(self, old: Iterable[s.Statement]) -> s.Body:
        return tuple([new for statement in old for new in self.statement(statement)])

    def statement(self, old: s.Statement) -> Iterator[s.Statement]:
        effects = old.effects
        if self.touched.isdisjoint(effects.reads) and self.touched.isdisjoint(effects.writes):
            bounded = (x for x in effects.writes if x.lower is not None or x.upper is not None)
            limits = (y for x in bounded for y in (x.lower, x.upper) if y is not None)
            if self.values.keys().isdisjoint(sizes.all_symbols(limits)):
                yield old
                return
        match old:
            case s.Set():
                yield from self._set(old)
            case s.If() if (known := ex.known(self.expr(old.condition))) is not None:
                yield from self.body(old.then if known else old.otherwise)
            case s.Check() if ex.known(self.expr(old.condition)):
                pass
            case _:
                yield replace(old, **self._fields(old))

    def _set(self, old: s.Set) -> Iterator[s.Set]:
        pairs = []
        for target, value in zip(old.targets, [self.expr(x) for x in old.values]):
            is_plain = value.op in ("constant", "size") and not value.inputs
            if target in self._once and is_plain and self._unsteady.isdisjoint(value.reads):
                self.touched.add(target)
                self.exprs[ex.variable(target)] = value
                self.values.update({target: value.position} if value.op == "size" else {})
            else:
                pairs.append((target, value))
        if pairs:
            yield replace(
                old, targets=tuple(self.define(x) for x, _ in pairs), values=tuple(x for _, x in pairs)
            )

    def _fields(self, old: s.Statement) -> dict[str, Any]:
        match old:
            case s.Store():
                return {"place": self.changed(old.place), "value": self.expr(old.value)}
            case s.Accumulate():
                return {"total": self.names.get(old.total, old.total), "value": self.expr(old.value)}
            case s.Reduce():
                return {"totals": tuple(map(self.define, old.totals)), "body": self.body(old.body)}
            case s.For() | s.While():
                return self._loop(old)
            case s.If():
                condition = self.expr(old.condition)
                return {
                    "condition": condition,
                    "then": self.body(old.then),
                    "otherwise": self.body(old.otherwise),
                }
            case s.Check():
                return {"condition": self.expr(old.condition), "details": tuple(map(self.expr, old.details))}
            case s.Allocate():
                return {"memory": self.memory(old.memory), "shape": self.shape(old.shape)}
            case s.Reserve():
                return {"memory": self.memory(old.memory), "count": self.size(old.count)}
            case s.Capacity():
                return {"memory": self.memory(old.memory), "target": self.define(old.target)}
            case s.Swap():
                return {"target": self.memory(old.target), "source": self.memory(old.source)}
            case s.Choose():
                choices = tuple(map(self.memory, old.choices))
                return {
                    "alias": self.memory(old.alias, choices),
                    "number": self.expr(old.number),
                    "choices": choices,
                }
            case s.Call():
                # What it returns is told apart by the identity of these values.
                inputs = tuple(self.expr(x) if isinstance(x, Expr) else self.array(x) for x in old.inputs)
                return {"inputs": inputs}
        assert isinstance(old, s.Matmul)
        extents = {name: self.size(getattr(old, name)) for name in "mnk"}
        return {
            "batch": self.shape(old.batch),
            **extents,
            "operands": tuple(map(self._operand, old.operands)),
            "kept": old.kept and self.array(old.kept),
        }

    def _loop(self, old: s.For | s.While) -> dict[str, Any]:
        ends = {"start": self.size(old.start)} if isinstance(old, s.For) else {}
        ends |= {} if old.stop is None else {"stop": self.size(old.stop)}
        go = {"go": self.names.get(old.go, old.go)} if isinstance(old, s.While) else {}
        index, body = self.define(old.index), self.body(old.body)
        return {
            **ends,
            **go,
            "index": index,
            "body": body,
            "carries": tuple(self.names.get(x, x) for x in old.carries),
        }

    def _operand(self, old: s.Direct | s.Tile) -> s.Direct | s.Tile:
        if isinstance(old, s.Direct):
            axes = tuple(map(self.define, old.axes))
            return s.Direct(self.expr(old.place), axes)
        bounds = tuple(map(self.define, old.bounds))
        block = self.memory(old.block)
        return s.Tile(self.body(old.body), block, bounds, old.by_columns)
