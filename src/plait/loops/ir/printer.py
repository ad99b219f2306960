"""The loop IR as text. An expression that is used more than once in a statement is named before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from plait.ir import dtypes
from plait.ir.printer import Names
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import THREAD, THREADS, Expr, Memory


class _Printer:
    def __init__(self) -> None:
        self.names = Names({THREAD: "thread", THREADS: "threads"})
        self.memories: dict[Memory, str] = {}
        self.named: set[Expr] = set()

    def memory(self, memory: Memory) -> str:
        return self.memories.setdefault(memory, f"{memory.space}{len(self.memories)}")

    def expr(self, expr: Expr) -> str:
        if expr in self.named:
            return self.names(expr)
        if expr.op in ("constant", "variable"):
            return str(expr.detail) if expr.op == "constant" else self.names(expr.detail)
        if expr.op == "size":
            return self.names.size(expr.position)
        if expr.op == "load":
            return f"{self.memory(expr.memory)}[{self.names.sizes(expr.index)}]"
        name = dtypes.short_name(expr.dtype) if expr.op == "cast" else expr.op
        return f"{name}({', '.join(map(self.expr, expr.args))})"

    def shared(self, statement: s.Statement) -> Iterator[str]:
        self.named, exprs = set(), ex.walk(statement.roots())
        uses = Counter(x for expr in exprs for x in expr.inputs)
        lookups = {x for expr in exprs if not expr.args for x in expr.inputs}
        for expr in (x for x in exprs if x in lookups or (uses[x] > 1 and x.args)):
            yield f"{self.names(expr)} = {self.expr(expr)}"
            self.named.add(expr)

    def line(self, statement: s.Statement) -> str:
        names, memory, expr = self.names, self.memory, self.expr
        match statement:
            case s.Set(targets, values):
                return f"{', '.join(map(names, targets))} = {', '.join(map(expr, values))}"
            case s.Store(place, value, combine):
                stored = expr(value)
                self.named.discard(place)
                return f"{expr(place)} {combine or ''}= {stored}"
            case s.Accumulate(total, op, value):
                return f"{names(total)} {op}= {expr(value)}"
            case s.Reduce():
                return f"reduction of {', '.join(map(names, statement.totals))}:"
            case s.For(start=start, stop=stop, lanes=lanes):
                kinds = ["threaded"] * statement.is_threaded + [f"vector({lanes})"] * (lanes > 1)
                kind = " ".join(kinds) or ("independent" if statement.is_independent else "sequential")
                lower = "" if start == 0 else f"{names.size(start)} <= "
                return f"{kind} for {lower}{names(statement.index)} < {names.size(stop)}:"
            case s.While(stop=stop):
                limit = "" if stop is None else f" < {names.size(stop)}"
                return f"while {names(statement.go)}, counting {names(statement.index)}{limit}:"
            case s.Launch(_, groups, width):
                return f"launch of {names.size(groups)} x {width} threads:"
            case s.If(condition):
                return f"if {expr(condition)}:"
            case s.Check(condition):
                return f"check {expr(condition)}"
            case s.Allocate(held, shape):
                return f"allocate {memory(held)}: {dtypes.short_name(held.dtype)}[{names.sizes(shape)}]"
            case s.Reserve(held, count):
                return f"reserve {memory(held)}[{names.size(count)}]"
            case s.Capacity(target, held):
                return f"{names(target)} = capacity of {memory(held)}"
            case s.Swap(target, source):
                return f"move {memory(source)} to {memory(target)}"
            case s.Choose(alias, number, choices):
                return f"{memory(alias)} = [{', '.join(map(memory, choices))}][{expr(number)}]"
            case s.Call(callee, inputs, outputs):
                given = (expr(x) if isinstance(x, Expr) else memory(x.memory) for x in inputs)
                taken = (memory(held) if held else names(value) for value, held in outputs)
                return f"({', '.join(taken)}) = call {callee.name or callee.role}({', '.join(given)})"
        assert isinstance(statement, s.Matmul)
        return f"matmul [{names.sizes([*statement.batch, statement.m, statement.n, statement.k])}]:"

    def operands(self, matmul: s.Matmul, pad: str) -> Iterator[str]:
        for label, operand in zip(
            ("left", "right", "add to" if matmul.accumulate else "result"), matmul.operands
        ):
            if isinstance(operand, s.Tile):
                yield f"{pad}{label}, a block at a time:"
                yield from self.body(operand.body, pad + "  ")
            else:
                yield f"{pad}{label} {self.expr(operand.place)}"
        if matmul.kept:
            yield f"{pad}right stays packed in {self.memory(matmul.kept.memory)}"

    def body(self, body: s.Body, pad: str) -> Iterator[str]:
        for statement in body:
            yield from (pad + line for line in self.shared(statement))
            yield pad + self.line(statement)
            if isinstance(statement, s.Matmul):
                yield from self.operands(statement, pad + "  ")
            for position, inner in enumerate(statement.bodies):
                if position and inner:
                    yield pad + "else:"
                yield from self.body(inner, pad + "  ")


def show(program: s.Program) -> str:
    printer = _Printer()
    params = (printer.memory(array.memory) if array else printer.names(x) for x, array in program.params)
    return "\n".join([f"program({', '.join(params)}):", *printer.body(program.body, "  ")])
