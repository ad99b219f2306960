"""The statements of the loop IR. They are immutable, and a transform makes new ones.

A variable or a memory that is set inside a loop lasts for one iteration, unless the loop `carries` it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

from plait.ir import sizes
from plait.ir.graph import INDEX, Location, Value
from plait.ir.primitives import Callee, Failure
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir.expressions import Array, Expr, Memory, Region

Body = tuple["Statement", ...]
Lines = tuple[Location, ...]
_Kind = TypeVar("_Kind", bound="Statement")


class Effects(NamedTuple):
    """Of a statement and all that is inside it. The symbols are variables, pointers and regions."""

    reads: frozenset[Symbol]
    writes: frozenset[Symbol]
    kinds: frozenset[type]

    @property
    def may_fail(self) -> bool:
        return Check in self.kinds or Call in self.kinds

    @property
    def writes_seen(self) -> bool:
        return any(isinstance(x, Region) and x.is_seen for x in self.writes)

    @property
    def has_loops(self) -> bool:
        return For in self.kinds or While in self.kinds


def effects_of(body: Iterable[Statement]) -> Effects:
    parts = [statement.effects for statement in body]
    if len(parts) == 1:
        return parts[0]
    nothing: frozenset[Any] = frozenset()
    reads, writes = (nothing.union(*[x.reads for x in parts]), nothing.union(*[x.writes for x in parts]))
    return Effects(reads, writes, nothing.union(*[x.kinds for x in parts]))


@dataclass(frozen=True, eq=False)
class Statement:
    lines: Lines = field(default=(), kw_only=True)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return ()

    def with_bodies(self, *bodies: Body) -> Self:
        return self

    def roots(self) -> Sequence[Expr]:
        """What it evaluates itself, with the places that it stores to."""
        return ()

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        """What it reads besides its roots, and what it writes."""
        return (), ()

    @functools.cached_property
    def effects(self) -> Effects:
        (reads, writes), inner = self._own(), [x.effects for body in self.bodies for x in body]
        return Effects(
            frozenset(reads).union(*[x.reads for x in self.roots()], *[x.reads for x in inner]),
            frozenset(writes).union(*[x.writes for x in inner]),
            frozenset([type(self)]).union(*[x.kinds for x in inner]),
        )


def _whole(memory: Memory) -> tuple[Symbol, ...]:
    return memory, *memory.regions


@dataclass(frozen=True, eq=False)
class Set(Statement):
    """Sets variables, all at once."""

    targets: tuple[Value, ...]
    values: tuple[Expr, ...]

    def roots(self) -> Sequence[Expr]:
        return self.values

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return (), self.targets


def assign(target: Value, value: Expr, lines: Lines = ()) -> Set:
    return Set((target,), (value,), lines=lines)


@dataclass(frozen=True, eq=False)
class Store(Statement):
    place: Expr
    value: Expr
    combine: str | None = None
    """If given, the value is combined with what is there, and such stores may be made in any order."""

    @property
    def stored(self) -> Expr:
        return ex.apply(self.combine, self.place, self.value) if self.combine else self.value

    def roots(self) -> Sequence[Expr]:
        return self.stored, self.place

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return (), self.place.memory.regions


@dataclass(frozen=True, eq=False)
class _Scope(Statement):
    body: Body

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)

    def with_bodies(self, *bodies: Body) -> Self:
        return replace(self, body=bodies[0])


@dataclass(frozen=True, eq=False)
class Reduce(_Scope):
    """Sets each total to the combination, in any order, of what its body accumulates into it."""

    totals: tuple[Value, ...]

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return (), self.totals


@dataclass(frozen=True, eq=False)
class Accumulate(Statement):
    total: Value
    op: str
    value: Expr

    def roots(self) -> Sequence[Expr]:
        return (self.value,)

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return (), (self.total,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(_Scope):
    index: Value
    carries: tuple[Symbol, ...] = ()
    """The variables and memories from outside that it sets."""
    location: Location | None = None
    """Where the user wrote it."""
    is_interruptible: bool = False
    """Whether it may take long, and the program is as NumPy's would be after each iteration."""

    @functools.cached_property
    def is_leaf(self) -> bool:
        return not any(x.effects.has_loops for x in self.body)


@dataclass(frozen=True, eq=False, kw_only=True)
class For(Loop):
    start: Size = 0
    stop: Size
    is_independent: bool = False
    """Whether its iterations may run in any order, or at once."""
    is_threaded: bool = False
    lanes: int = 1
    """How many iterations run at once in a vector."""
    fails_last: bool = False
    """Whether a check can fail only in its last iteration."""

    @property
    def extent(self) -> Size:
        return self.stop - self.start

    @property
    def inner(self) -> For:
        """The loop that is all of its body."""
        (inner,) = self.body
        assert isinstance(inner, For)
        return inner

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return ex.reads_of(self.start, self.stop), (self.index,)

    @functools.cached_property
    def totals(self) -> dict[Value, str]:
        """Those of reductions around it that it accumulates into, and how."""
        return totals_in(self.body)


def totals_in(body: Body) -> dict[Value, str]:
    found: dict[Value, str] = {}
    for statement in body:
        if isinstance(statement, Accumulate):
            found[statement.total] = statement.op
        elif Accumulate in statement.effects.kinds:
            own = statement.totals if isinstance(statement, Reduce) else ()
            found |= {
                x: op for inner in statement.bodies for x, op in totals_in(inner).items() if x not in own
            }
    return found


def new_index(stop: Size, start: Size = 0) -> Value:
    return Value(INDEX, start, stop - 1)


def over(index: Value, *body: Statement, **details: Any) -> For:
    """A loop over the range that `new_index` was given, whose iterations are independent by default."""
    assert index.lower is not None and index.upper is not None
    details = {"is_independent": True, **details}
    return For(body, index=index, start=index.lower, stop=index.upper + 1, **details)


@dataclass(frozen=True, eq=False, kw_only=True)
class While(Loop):
    """Counts from zero for as long as `go`, which it carries, holds, and at most to `stop`."""

    stop: Size | None
    go: Value

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return (self.go, *ex.reads_of(0 if self.stop is None else self.stop)), (self.index,)


@dataclass(frozen=True, eq=False)
class Launch(_Scope):
    """A GPU runs its body, on groups of `width` threads, unless that is a matmul or a call for its libraries.

    The groups share a threaded loop, and the threads of a group share each vector loop.
    """

    groups: Size
    width: int

    @property
    def is_kernel(self) -> bool:
        return not isinstance(self.body[0], Matmul | Call)

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return ex.reads_of(self.groups), ()


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expr
    then: Body
    otherwise: Body = ()

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.then, self.otherwise

    def with_bodies(self, *bodies: Body) -> Self:
        return replace(self, then=bodies[0], otherwise=bodies[1])

    def roots(self) -> Sequence[Expr]:
        return (self.condition,)


@dataclass(frozen=True, eq=False)
class Check(Statement):
    condition: Expr
    details: tuple[Expr, ...]
    failure: Failure

    def roots(self) -> Sequence[Expr]:
        return self.condition, *self.details


@dataclass(frozen=True, eq=False)
class Allocate(Statement):
    memory: Memory
    shape: Shape
    reason: str = ""
    """Why this array has to exist, for `explain`."""

    @property
    def array(self) -> Array:
        return ex.dense(self.memory, self.shape)

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return ex.reads_of(*self.shape), _whole(self.memory)


@dataclass(frozen=True, eq=False)
class Reserve(Statement):
    """Makes scratch memory at least `count` elements long, keeping its contents."""

    memory: Memory
    count: Size
    is_first: bool = False

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return (*ex.reads_of(self.count), *_whole(self.memory)), _whole(self.memory)


@dataclass(frozen=True, eq=False)
class Capacity(Statement):
    """Sets `target` to the most elements that have been reserved in the memory."""

    target: Value
    memory: Memory

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return (self.memory,), (self.target,)


@dataclass(frozen=True, eq=False)
class Swap(Statement):
    """Exchanges two scratch memories. The program needs only what `target` then has."""

    target: Memory
    source: Memory

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return _whole(self.source), (*_whole(self.source), *_whole(self.target))


@dataclass(frozen=True, eq=False)
class Choose(Statement):
    alias: Memory
    number: Expr
    choices: tuple[Memory, ...]

    def roots(self) -> Sequence[Expr]:
        return (self.number,)

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        return self.choices, (self.alias,)


@dataclass(frozen=True, eq=False)
class Call(Statement):
    """Runs Python code or a C function. Each output is a scalar, or an array that lands in scratch memory."""

    callee: Callee
    inputs: tuple[Expr | Array, ...]
    outputs: tuple[tuple[Value, Memory | None], ...]
    slot: int | None = None
    """If given, its arrays are used where Python made them. They last until a call with the same slot."""

    def roots(self) -> Sequence[Expr]:
        return [x for x in self.inputs if isinstance(x, Expr)]

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        arrays = {k: x for k, x in enumerate(self.inputs) if isinstance(x, Array)}
        reads = (y for x in arrays.values() for y in (*_whole(x.memory), *ex.reads_of(*x.shape, *x.strides)))
        made = (x for value, memory in self.outputs for x in (_whole(memory) if memory else (value,)))
        return reads, (*made, *(x for k in self.callee.written for x in arrays[k].memory.regions))


class Direct(NamedTuple):
    """An operand or the result of a matmul that is in memory, at a place that is linear in its `axes`."""

    place: Expr
    axes: tuple[Value, ...]


class Tile(NamedTuple):
    """Work that is fused into a matmul, which runs `body` on one block of an operand or the result at a time.

    The matmul sets the pointer `block`, and `bounds`: the pitch of the block's rows, the number of the matrix
    in the batch, and the top, bottom, left and right of the block.
    """

    body: Body
    block: Memory
    bounds: tuple[Value, ...]
    by_columns: bool = False
    """Whether the block's columns are contiguous, and have that pitch."""


@dataclass(frozen=True, eq=False)
class Matmul(Statement):
    batch: Shape
    m: Size
    n: Size
    k: Size
    operands: tuple[Direct | Tile, ...]
    """The left, the right and the result."""
    accumulate: bool
    workspace: Memory
    kept: Array | None = None
    """Room to keep the right operand packed. Its first element is zeroed when that operand changes."""

    @property
    def tiles(self) -> list[Tile]:
        return [x for x in self.operands if isinstance(x, Tile)]

    def with_tiles(self, change: Callable[[Body], Body]) -> Matmul:
        operands = (x._replace(body=change(x.body)) if isinstance(x, Tile) else x for x in self.operands)
        return replace(self, operands=tuple(operands))

    def roots(self) -> Sequence[Expr]:
        return [x.place for x in self.operands if isinstance(x, Direct)]

    def _own(self) -> tuple[Iterable[Symbol], Iterable[Symbol]]:
        inner, result = effects_of(x for tile in self.tiles for x in tile.body), self.operands[-1]
        named = (x.axes if isinstance(x, Direct) else (*x.bounds, *_whole(x.block)) for x in self.operands)
        stored = result.place.memory.regions if isinstance(result, Direct) else ()
        reads = inner.reads | ex.reads_of(*self.batch, self.m, self.n, self.k)
        writes = inner.writes.union(stored, _whole(self.workspace), *named)
        if self.kept:
            return reads.union(_whole(self.kept.memory)), writes | self.kept.memory.regions
        return reads, writes


@dataclass(frozen=True, eq=False)
class Program:
    """It is called with its parameters, then its constants, then arrays to hold its results.

    For a result whose shape it cannot know, the caller gives a list of the dtype and a place for the array.
    """

    params: list[tuple[Value, Array | None]]
    constants: list[tuple[Any, Memory]]
    results: list[tuple[Memory, Shape | None]]
    body: Body
    slots: dict[Memory, int] = field(default_factory=dict)
    """Which block of the arena each memory uses."""


def flattened(body: Iterable[Statement], into_tiles: bool = False) -> Iterator[Statement]:
    pending = [iter(body)]  # recursive generators would pass each statement up through every level
    while pending:
        for statement in pending[-1]:
            yield statement
            tiles = statement.tiles if into_tiles and isinstance(statement, Matmul) else ()
            if inner := [x.body for x in tiles] if tiles else statement.bodies:
                pending += map(iter, reversed(inner))
                break
        else:
            pending.pop()


def expressions(body: Iterable[Statement]) -> list[Expr]:
    """At any depth, each after its inputs."""
    return ex.walk(root for statement in flattened(body, True) for root in statement.roots())


def counted_loops(body: Iterable[Statement]) -> list[For]:
    return [x for x in flattened(body) if isinstance(x, For)]


def defined_by(body: Iterable[Statement]) -> frozenset[Symbol]:
    """The variables and memories that it leaves set. What its loops set lasts only if they carry it."""
    found: set[Symbol] = set()
    for statement in body:
        if isinstance(statement, Loop):
            found.update(statement.carries)
        elif statement.bodies:
            found.update(getattr(statement, "totals", ()), *map(defined_by, statement.bodies))
        elif not isinstance(statement, Accumulate):
            found.update(x for x in statement.effects.writes if not isinstance(x, Region))
    return frozenset(found)


def indices_in(body: Iterable[Statement]) -> frozenset[Symbol]:
    """Those of its loops. The pieces of a loop that has been cut share one."""
    return frozenset(x.index for x in flattened(body) if isinstance(x, Loop))


def memories(statement: Statement) -> list[Memory]:
    effects = statement.effects
    return sorted((x for x in effects.reads | effects.writes if isinstance(x, Memory)), key=sizes.age)


def with_changed_bodies(statement: _Kind, change: Callable[[Body], Iterable[Statement]]) -> _Kind:
    old = statement.bodies
    new = tuple(tuple(change(body)) for body in old)
    return statement if new == old else statement.with_bodies(*new)


def rewrite_bodies(body: Body, change: Callable[[Body], Iterable[Statement]]) -> Body:
    """Changes each body, the inner ones first."""
    inner = functools.partial(rewrite_bodies, change=change)
    return tuple(change(tuple(with_changed_bodies(x, inner) if x.bodies else x for x in body)))


def rewrite(body: Body, change: Callable[[Statement], Iterable[Statement] | None]) -> Body:
    """Replaces each statement for which `change` gives something, the inner ones first."""

    def each(statements: Body) -> Iterator[Statement]:
        for statement in statements:
            yield from (statement,) if (new := change(statement)) is None else new

    return rewrite_bodies(body, each)


def may_not_end(body: Iterable[Statement]) -> bool:
    return any(isinstance(x, While) and x.stop is None and x.location for x in flattened(body))


def uninterrupted(body: Body) -> Body:
    def change(x: Statement) -> list[Statement] | None:
        return [replace(x, is_interruptible=False)] if isinstance(x, Loop) and x.is_interruptible else None

    return rewrite(body, change)


def carried_by(statement: Statement) -> tuple[Symbol, ...]:
    """What a loop, or the loops of a reduction, may take from outside and give back changed."""
    if not isinstance(statement, Reduce):
        return statement.carries if isinstance(statement, Loop) else ()
    found: dict[Symbol, bool] = {}
    for inner in statement.body:
        for symbol in inner.targets if isinstance(inner, Set) else carried_by(inner):
            found.setdefault(symbol, not isinstance(inner, Set) or symbol in inner.effects.reads)
    return tuple(x for x, is_carried in found.items() if is_carried)


def perfect_nest(loop: For) -> list[For]:
    """It, and the loops that are all there is inside it."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], For):
        nest.append(inner)
    return nest


def nested(loops: Sequence[For], body: Iterable[Statement]) -> Body:
    """These loops, one inside another, around a new body."""
    inner = tuple(body)
    for loop in reversed(loops):
        inner = (loop.with_bodies(inner),)
    return inner


def everywhere(shape: Shape, body: Callable[[Shape], Sequence[Statement]]) -> Body:
    """Independent loops around what `body` gives for their indices."""
    indices = [new_index(n) for n in shape]
    return nested([over(x) for x in indices], body(tuple(x.size for x in indices)))


def lines_in(body: Iterable[Statement]) -> Lines:
    return tuple(dict.fromkeys(line for statement in flattened(body) for line in statement.lines))
