"""Checks that a program of loops is well formed, and says which rule it breaks if not."""

from __future__ import annotations

from plait.ir.dtypes import BOOL
from plait.ir.elementwise import REDUCIBLE
from plait.ir.graph import Value
from plait.ir.sizes import Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Region


class InvalidLoops(AssertionError):
    pass


def _require(holds: bool, statement: s.Statement, rule: str) -> None:
    if not holds:
        place = next(iter(s.lines_in([statement])), "no line")
        raise InvalidLoops(f"{type(statement).__name__} at {place}: {rule}")


def _names(symbols: frozenset[Symbol]) -> set[Symbol]:
    return {x for x in symbols if not isinstance(x, Region)}


def _verify_types(statement: s.Statement, totals: frozenset[Value]) -> None:
    for expr in ex.walk(statement.roots()):
        _require(
            expr.op != "load" or len(expr.index) == len(expr.array.strides),
            statement,
            "one index for each axis",
        )
    match statement:
        case s.Set(targets, values):
            _require([x.dtype for x in targets] == [x.dtype for x in values], statement, "dtypes agree")
            _require(totals.isdisjoint(targets), statement, "a total is only accumulated into")
        case s.Store(place, value):
            _require(place.op == "load" and place.dtype == value.dtype, statement, "dtypes agree")
        case s.Accumulate(total, op, value):
            _require(total in totals, statement, "a total belongs to a reduction around it")
            _require(op in REDUCIBLE and total.dtype == value.dtype, statement, "it can be reordered")
        case s.If(condition) | s.Check(condition):
            _require(condition.dtype == BOOL, statement, "the condition is a bool")


def _verify_loop(loop: s.Loop, defined: set[Symbol], totals: frozenset[Value]) -> None:
    _require(loop.index not in defined, loop, "its index is its own")
    _require(defined.issuperset(loop.carries), loop, "what it carries is defined before it")
    _require(
        _names(loop.effects.writes) & defined <= {*loop.carries, *totals}, loop, "it says what it carries"
    )
    if isinstance(loop, s.For):
        _require(
            ex.reads_of(loop.start, loop.stop).isdisjoint(loop.effects.writes), loop, "its range is fixed"
        )
        _require(not (loop.is_independent and loop.carries), loop, "independent iterations carry nothing")
        _require(loop.is_independent or not (loop.is_threaded or loop.lanes > 1), loop, "it may run at once")
        _require(not (loop.is_threaded and loop.totals), loop, "threads share no total")
    _verify_body(loop.body, {*defined, loop.index}, totals)


def _verify_matmul(matmul: s.Matmul, defined: set[Symbol]) -> None:
    for operand in matmul.operands:
        if isinstance(operand, s.Tile):
            _verify_body(operand.body, {*defined, operand.block, *operand.bounds}, frozenset())
        else:
            _require(
                _names(operand.place.reads) <= {*defined, *operand.axes}, matmul, "its operands are defined"
            )


def _verify_body(body: s.Body, defined: set[Symbol], totals: frozenset[Value]) -> None:
    """Adds what the body defines."""
    for statement in body:
        _verify_types(statement, totals)
        if isinstance(statement, s.Matmul):
            _verify_matmul(statement, defined)
            continue
        own = statement.with_bodies((), ()).effects
        is_new = isinstance(statement, s.Reserve) and statement.is_first
        _require(is_new or _names(own.reads) <= defined, statement, "what it uses is defined")
        if isinstance(statement, s.Loop):
            _verify_loop(statement, defined, totals)
        elif isinstance(statement, s.Reduce):
            _verify_body(statement.body, defined, totals.union(statement.totals))
            defined.update(statement.totals)
        elif isinstance(statement, s.Launch):
            _verify_body(statement.body, defined, frozenset())
        elif isinstance(statement, s.If):
            sides = set(defined), set(defined)
            for inner, side in zip(statement.bodies, sides):
                _verify_body(inner, side, totals)
            defined |= sides[0] & sides[1]
        elif not isinstance(statement, s.Accumulate):
            defined |= _names(own.writes)


def verify(program: s.Program) -> None:
    given = [array.memory if array else value for value, array in program.params]
    given += [memory for _, memory in program.constants] + [memory for memory, _ in program.results]
    _verify_body(program.body, {*given, ex.THREAD, ex.THREADS}, frozenset())
