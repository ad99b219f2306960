"""Which arrays and variables each side needs, in a program that launches kernels on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from plait.ir.graph import Value
from plait.ir.sizes import Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Memory, Region


def _stored_to(statement: s.Statement) -> Iterator[Memory]:
    for inner in s.flattened([statement], into_tiles=True):
        if isinstance(inner, s.Store):
            yield inner.place.memory
        elif isinstance(inner, s.Matmul) and isinstance(result := inner.operands[-1], s.Direct):
            yield result.place.memory
        elif isinstance(inner, s.Call):
            given = (inner.inputs[k] for k in inner.callee.written)
            yield from (x.memory for x in given if isinstance(x, Array))


def uses(statement: s.Statement) -> dict[Symbol, bool]:
    """The arrays' contents and the variables that it shares with others, and whether it sets each."""
    effects = statement.effects
    if isinstance(statement, s.Swap | s.Reserve | s.Capacity | s.Choose):
        roots = [
            *statement.roots(),
            *([ex.size(statement.count)] if isinstance(statement, s.Reserve) else []),
        ]
        reads = frozenset[Symbol]().union(*(x.reads for x in roots))
    elif isinstance(statement, s.Call):
        reads = effects.reads | ex.reads_of(*(n for x, _ in statement.outputs for n in x.shape))
    else:
        reads = effects.reads
    stored = set(_stored_to(statement))
    chosen = {y for x in stored & effects.writes for y in x.choices}
    found = {
        x: isinstance(x, Memory) and (x in stored or not chosen.isdisjoint(x.choices))
        for x in reads - effects.writes
        if not isinstance(x, Region)
    }
    found |= {x: True for x in s.defined_by([statement]) if isinstance(x, Value)}
    return dict(sorted(found.items(), key=lambda item: item[0].order))


def heading(statement: s.Statement) -> s.Statement:
    """What the host evaluates of a statement, apart from its bodies."""
    if isinstance(statement, s.Launch):
        (first, *_) = statement.body
        if statement.is_kernel:
            return s.Set((), (ex.size(statement.groups),))
        given = (x for x in first.effects.reads - first.effects.writes if isinstance(x, Value))
        return s.Set((), tuple(map(ex.variable, given)))
    if isinstance(statement, s.For):
        return s.Set((), (ex.size(statement.start), ex.size(statement.stop)))
    if isinstance(statement, s.While):
        return s.Set(
            (), (ex.variable(statement.go), ex.size(0 if statement.stop is None else statement.stop))
        )
    return s.Set((), tuple(statement.roots())) if statement.bodies else statement


def host_statements(body: s.Body, is_whole: Callable[[s.Statement], bool]) -> Iterator[s.Statement]:
    """Those that the host comes to. It does not go into a launch, a loop without one, or what `is_whole`."""
    for statement in body:
        yield statement
        is_mixed = s.Launch in statement.effects.kinds and not isinstance(statement, s.Launch)
        if is_mixed or (isinstance(statement, s.If) and not is_whole(statement)):
            yield from (x for inner in statement.bodies for x in host_statements(inner, is_whole))


def needed_by_host(body: s.Body) -> set[Symbol]:
    """The variables that decide what the host allocates and launches."""
    deciding = (
        heading(x)
        for x in host_statements(body, lambda _: True)
        if s.Launch in x.effects.kinds or isinstance(x, s.Allocate | s.Reserve) or _makes_result(x)
    )
    return {x for x in s.effects_of(deciding).reads if isinstance(x, Value)}


def _makes_result(statement: s.Statement) -> bool:
    return isinstance(statement, s.Call) and statement.callee.role == "result"


def related(symbols: Iterable[Symbol], body: s.Body) -> set[Symbol]:
    """With all the memory that these may be moved to or from, be chosen from, or overlap."""
    movers = [x for x in s.flattened(body) if isinstance(x, s.Swap | s.Choose)]
    links = [set[Symbol](s.memories(x)) for x in movers]
    sharers: dict[Symbol, set[Symbol]] = {}
    effects = s.effects_of(body)
    for memory in (
        x for x in effects.reads | effects.writes if isinstance(x, Memory) and x.space == "argument"
    ):
        for region in memory.regions:
            sharers.setdefault(region, set()).add(memory)
    links += (x for x in sharers.values() if len(x) > 1)
    found = set(symbols)
    while joined := [x for x in links if not x.isdisjoint(found) and not x <= found]:
        found.update(*joined)
    return found
