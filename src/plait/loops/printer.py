"""The loop IR as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from plait.ir import dtypes
from plait.ir.printer import Names
from plait.loops import statements as s
from plait.loops.expressions import THREAD, THREADS, Expr, Index, Kernel, Memory, walk


class _Printer:
    def __init__(self) -> None:
        self.names = Names({THREAD: "thread", THREADS: "threads"})
        self.memories: dict[Memory, str] = {}

    def memory(self, memory: Memory) -> str:
        return self.memories.setdefault(memory, f"{memory.kind}{len(self.memories)}")

    def expr(self, expr: Expr) -> str:
        if expr.op in ("constant", "scalar"):
            return str(expr.detail) if expr.op == "constant" else self.names(expr.detail)
        return self.names.size(expr.position) if expr.op == "size" else self.names(expr)

    def header(self, loop: Index, kind: str = "") -> str:
        kind = kind or ("parallel" if loop.parallel else "sequential")
        return f"{kind} {self.names(loop)} < {self.names.size(loop.extent)}:"

    def ready(
        self, roots: Sequence[Expr], known: frozenset[Index], done: set[Expr], pad: str
    ) -> Iterator[str]:
        for expr in walk(roots):
            if expr in done or not expr.indices <= known or expr.op in ("constant", "scalar", "size"):
                continue
            done.add(expr)
            place = f"{self.memory(expr.memory)}[{self.names.size(expr.position)}]" if expr.memory else ""
            if expr.loops:
                inner, inner_pad = known, pad
                for loop in expr.loops:
                    yield inner_pad + self.header(loop, "reduction" if expr.op == "reduce" else "")
                    inner, inner_pad = inner | {loop}, inner_pad + "  "
                    yield from self.ready(expr.inputs, inner, done, inner_pad)
                target = f"{place} =" if place else f"{self.names(expr)} {expr.detail or ''}="
                yield f"{inner_pad}{target} {self.expr(expr.args[0])}"
            else:
                name = (
                    dtypes.short_name(expr.dtype) if expr.op == "cast" else f"{expr.op} {expr.detail or ''}"
                )
                text = place or f"{name.strip()}({', '.join(map(self.expr, expr.args))})"
                yield f"{pad}{self.names(expr)} = {text}"

    def kernel(self, kernel: Kernel, pad: str, known: frozenset[Index] = frozenset()) -> Iterator[str]:
        done: set[Expr] = set()
        yield from self.ready(kernel.roots(), known, done, pad)
        for loop in kernel.loops:
            yield pad + self.header(loop)
            known, pad = known | {loop}, pad + "  "
            yield from self.ready(kernel.roots(), known, done, pad)
        for store in kernel.stores:
            place = f"{self.memory(store.memory)}[{self.names.size(store.position)}]"
            yield f"{pad}{place} = {self.expr(store.value)}"
        if kernel.target and kernel.value:
            yield f"{pad}{self.names(kernel.target)} = {self.expr(kernel.value)}"

    def matmul(self, matmul: s.Matmul, pad: str) -> Iterator[str]:
        yield f"{pad}matmul [{self.names.sizes([*matmul.batch, matmul.m, matmul.n, matmul.k])}]:"
        for label, operand in zip(
            ("left", "right", "add to" if matmul.accumulate else "result"), matmul.operands
        ):
            if isinstance(operand, s.Tile):
                yield f"{pad}  {label}, a block at a time:"
                yield from self.kernel(
                    operand.kernel, pad + "    ", frozenset([operand.batch, *operand.runs.values()])
                )
            else:
                memory, strides = self.memory(operand.memory), self.names.sizes(operand.strides)
                yield f"{pad}  {label} {memory}, strides {strides}"

    def line(self, statement: s.Statement) -> str:
        names, memory = self.names, self.memory
        match statement:
            case s.Assign(targets, values):
                return f"{', '.join(map(names, targets))} = {', '.join(map(self.expr, values))}"
            case s.Allocate(held, shape):
                return f"allocate {memory(held)}: {dtypes.short_name(held.dtype)}[{names.sizes(shape)}]"
            case s.Reserve(held, count):
                return f"reserve {memory(held)}[{names.size(count)}]"
            case s.Capacity(target, held):
                return f"{names(target)} = capacity of {memory(held)}"
            case s.Swap(target, source):
                return f"move {memory(source)} to {memory(target)}"
            case s.Choose(alias, number, choices):
                return f"{memory(alias)} = [{', '.join(map(memory, choices))}][{self.expr(number)}]"
            case s.Loop(iteration, count, go):
                limit = "" if count is None else f" < {names.size(count)}"
                kind = "loop" if statement.parallel == 0 else "parallel loop"
                return f"{kind} {names(iteration)}{limit}{f' while {names(go)}' if go else ''}:"
            case s.If(condition):
                return f"if {self.expr(condition)}:"
            case s.Check(condition):
                return f"check {self.expr(condition)}"
            case s.Call(callee, inputs, outputs):
                given = (self.expr(x) if isinstance(x, Expr) else memory(x.memory) for x in inputs)
                taken = (memory(held) if held else names(value) for value, held in outputs)
                return f"({', '.join(taken)}) = call {callee.name}({', '.join(given)})"
        raise TypeError(statement)

    def body(self, body: list[s.Statement], pad: str) -> Iterator[str]:
        for statement in body:
            if isinstance(statement, Kernel):
                yield from self.kernel(statement, pad)
            elif isinstance(statement, s.Matmul):
                yield from self.matmul(statement, pad)
            else:
                yield pad + self.line(statement)
            for position, inner in enumerate(s.bodies(statement)):
                if position and inner:
                    yield pad + "else:"
                yield from self.body(inner, pad + "  ")


def show(program: s.Program) -> str:
    printer = _Printer()
    params = (
        printer.memory(array.memory) if array else printer.names(value) for value, array in program.params
    )
    return "\n".join([f"program({', '.join(params)}):", *printer.body(program.body, "  ")])
