"""The sequential program around the kernels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from plait.ir.graph import Location, Value
from plait.ir.primitives import Callee, Failure
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops.expressions import Expr, Index, Kernel, Memory, walk


@dataclass(frozen=True)
class Strided:
    memory: Memory
    shape: Shape
    strides: Shape
    offset: Size = 0


@dataclass(eq=False)
class Tile:
    """Elementwise work fused into a matmul, which runs it on one block of an operand or result at a time.

    The kernel's two loops cover the block. Element (row, column) is `block[origin + row * pitch + column]`.
    """

    kernel: Kernel
    batch: Index
    block: Memory
    origin: Symbol
    pitch: Symbol
    runs: dict[Index, Index] = field(default_factory=dict)
    """For a loop that covers only one run of the rows or columns, the loop over the runs."""


@dataclass(eq=False)
class Matmul:
    batch: Shape
    m: Size
    n: Size
    k: Size
    left: Strided | Tile
    right: Strided | Tile
    result: Strided | Tile
    accumulate: bool
    workspace: Memory
    lines: list[Location]

    @property
    def operands(self) -> tuple[Strided | Tile, ...]:
        return self.left, self.right, self.result


@dataclass(eq=False)
class Assign:
    """Sets scalars, all at once."""

    targets: list[Symbol]
    values: list[Expr]


@dataclass(eq=False)
class Allocate:
    memory: Memory
    shape: Shape
    location: Location
    reason: str
    """Why this array has to exist, for `explain`."""


@dataclass(eq=False)
class Reserve:
    """Makes scratch memory at least `count` elements long, keeping its contents."""

    memory: Memory
    count: Size
    is_first: bool = False


@dataclass(eq=False)
class Capacity:
    """Sets `target` to the most elements that have been reserved in the memory."""

    target: Symbol
    memory: Memory


@dataclass(eq=False)
class Swap:
    """Gives `target` the contents of `source`, which is left undefined, without copying them."""

    target: Memory
    source: Memory


@dataclass(eq=False)
class Choose:
    alias: Memory
    number: Expr
    choices: list[Memory]


@dataclass(eq=False)
class Loop:
    """Runs `body` while the scalar `go` holds, at most `count` times, and counts them in `done`."""

    iteration: Symbol
    count: Size | None
    go: Symbol | None
    done: Symbol
    body: list[Statement]
    carried: list[Memory]
    location: Location
    parallel: Size = 0
    """Where it is 1, threads may share the iterations."""


@dataclass(eq=False)
class If:
    condition: Expr
    then: list[Statement]
    otherwise: list[Statement]


@dataclass(eq=False)
class Check:
    condition: Expr
    details: list[Expr]
    failure: Failure


@dataclass(eq=False)
class Call:
    """Runs Python code. Each output is a scalar, or an array that lands in scratch memory."""

    callee: Callee
    inputs: list[Expr | Strided]
    outputs: list[tuple[Value, Memory | None]]
    location: Location


Statement: TypeAlias = (
    Kernel | Matmul | Assign | Allocate | Reserve | Capacity | Swap | Choose | Loop | If | Check | Call
)


@dataclass(eq=False)
class Program:
    """It is called with its parameters, then its constants, then arrays to hold its results.

    A result whose shape the caller cannot know is an object: its number among the call's objects.
    """

    params: list[tuple[Value, Strided | None]]
    constants: list[tuple[Any, Memory]]
    results: list[tuple[Memory, Shape]]
    body: list[Statement]
    written: frozenset[Symbol]
    """The regions that it changes."""
    slots: dict[Memory, int] = field(default_factory=dict)
    """Which block of the arena each scratch memory uses."""


def bodies(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, Loop):
        return [statement.body]
    return [statement.then, statement.otherwise] if isinstance(statement, If) else []


def flattened(body: list[Statement]) -> Iterator[Statement]:
    pending = [iter(body)]  # recursive generators would pass each statement up through every level
    while pending:
        for statement in pending[-1]:
            yield statement
            if inner := bodies(statement):
                pending += map(iter, reversed(inner))
                break
        else:
            pending.pop()


def memories(statement: Statement) -> list[Memory]:
    """The memory that a statement itself touches, leaving out its bodies."""
    match statement:
        case Kernel():
            loaded = [expr.memory for expr in walk(statement.roots()) if expr.memory]
            return loaded + [store.memory for store in statement.stores]
        case Matmul():
            touched = (memories(x.kernel) if isinstance(x, Tile) else [x.memory] for x in statement.operands)
            return [statement.workspace, *(memory for group in touched for memory in group)]
        case Allocate() | Reserve() | Capacity():
            return [statement.memory]
        case Swap():
            return [statement.target, statement.source]
        case Choose():
            return [statement.alias, *statement.choices]
        case Call():
            given = [operand.memory for operand in statement.inputs if isinstance(operand, Strided)]
            return given + [memory for _, memory in statement.outputs if memory]
    return []


def is_array_work(statement: Statement) -> bool:
    if isinstance(statement, Call):
        return not statement.callee.role
    return isinstance(statement, Matmul) or (isinstance(statement, Kernel) and statement.has_loops())


def is_scalar_code(body: list[Statement]) -> bool:
    return not any(isinstance(x, Loop) or is_array_work(x) for x in flattened(body))


def units_of_work(body: list[Statement]) -> list[Statement]:
    """The kernels, matmuls and calls, and the outermost loops that are parallel or have none of those."""
    found: list[Statement] = []
    for statement in body:
        is_whole = isinstance(statement, Loop) and statement.parallel != 0
        if is_whole or (
            isinstance(statement, Loop) and not any(map(is_array_work, flattened(statement.body)))
        ):
            found.append(statement)
        else:
            found += [statement] * is_array_work(statement)
            found += [x for inner in bodies(statement) for x in units_of_work(inner)]
    return found


def allocations(statement: Statement) -> list[Allocate]:
    if isinstance(statement, Call):
        reason = "a library call returns it"
        return [
            Allocate(memory, value.shape, statement.location, reason)
            for value, memory in statement.outputs
            if memory
        ]
    return [statement] if isinstance(statement, Allocate) else []
