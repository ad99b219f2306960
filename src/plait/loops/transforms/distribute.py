"""Makes two loops of one, so that the part whose iterations are independent can run at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from plait.ir import sizes
from plait.ir.graph import Value
from plait.ir.sizes import Symbol
from plait.loops.analysis import dependence
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory, Region
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import Illegal

_WORTH_NAMING = 4


def _part(loop: s.For, body: s.Body) -> s.For:
    writes = s.effects_of(body).writes
    part = replace(loop, body=body, carries=tuple(x for x in loop.carries if x in writes))
    return replace(part, is_independent=dependence.obstacle(part) is None)


def distribute(loop: s.For, position: int) -> s.Body:
    """The variables that pass from the first part to the second become arrays.

    for i: t = f(i); s = s + t            for i: t[i] = f(i);  for i: s = s + t[i]
    """
    head, tail = loop.body[:position], loop.body[position:]
    a, b = s.effects_of(head), s.effects_of(tail)
    if not head or not tail or dependence.is_opaque(loop):
        raise Illegal("it calls Python, or grows a list")
    if any(
        x in one.writes and x in other.reads | other.writes
        for x in loop.carries
        for one, other in ((a, b), (b, a))
    ):
        raise Illegal("both parts use a value that is carried")
    if (a.may_fail and (b.may_fail or b.writes_seen)) or (
        b.may_fail and (a.writes_seen or s.may_not_end(head))
    ):
        raise Illegal("it may raise an exception part of the way through")
    passed = sorted(s.defined_by(head) & b.reads, key=sizes.age)
    variables = [x for x in passed if isinstance(x, Value)]
    if len(variables) < len(passed):
        raise Illegal("the parts share memory that lasts for one iteration")
    if any(
        x.distance.least < 0
        for x in dependence.dependences(loop.with_bodies(head), loop.with_bodies(tail), loop.effects.writes)
    ):
        raise Illegal("the first part uses an element that the second one writes")
    made = [s.Allocate(Memory(x.dtype, "work"), (sizes.maximum(loop.extent, 0),)) for x in variables]
    places = [x.array.at(loop.index.size - loop.start) for x in made]
    kept = (s.Store(place, ex.variable(x)) for x, place in zip(variables, places))
    fetched = (s.assign(x, place) for x, place in zip(variables, places))
    return *made, _part(loop, (*head, *kept)), _part(loop, (*fetched, *tail))


def one_store_each(statement: s.Statement) -> s.Body:
    """Undoes fusion, as far as that needs no new array."""
    if not isinstance(statement, s.For) or not statement.is_independent or statement.totals:
        return (statement,)
    with contextlib.suppress(Illegal):
        body = tuple(y for x in statement.body for y in one_store_each(x))
        if len(body) > 1 and isinstance(body[0], s.For | s.Store):
            *made, first, rest = distribute(statement.with_bodies(body), 1)
            return (statement,) if made else (first, *one_store_each(rest))
    return (statement,)


class _Separation:
    def __init__(self, loop: s.For, leaves_checks: bool) -> None:
        private = dependence.private_regions(loop)
        shared = (x for x in loop.effects.writes if isinstance(x, Region) and x not in private)
        self.bound: set[Symbol] = {*loop.carries, *loop.totals, *shared}
        """What depends on earlier iterations, or is needed by later ones."""
        self.leaves_checks, self.is_guarded = leaves_checks, False
        count = -1
        while count < (count := len(self.bound)):
            self.is_guarded = False
            self.free, self.rest = self.parts(loop.body)
            self.bound.update(
                x for x in s.effects_of(self.rest).reads if isinstance(x, Memory) and x.regions <= private
            )

    def is_free(self, reads: frozenset[Symbol]) -> bool:
        """A load may rest on a check before it."""
        return self.bound.isdisjoint(reads) and not (
            self.is_guarded and any(isinstance(x, Region) for x in reads)
        )

    def parts(self, body: s.Body) -> tuple[s.Body, s.Body]:
        free: list[s.Statement] = []
        rest: list[s.Statement] = []
        for statement in body:
            effects = statement.effects
            is_held = (effects.may_fail and self.leaves_checks) or (self.is_guarded and effects.has_loops)
            if self.is_free(effects.reads) and self.bound.isdisjoint(effects.writes) and not is_held:
                free.append(statement)
            elif isinstance(statement, s.If) and self.is_free(statement.condition.reads):
                then, otherwise = map(self.parts, statement.bodies)
                ahead, behind = (statement.with_bodies(*sides) for sides in zip(then, otherwise))
                if any(ahead.bodies):
                    passed = ahead.effects.writes & behind.effects.reads
                    needed = sorted((x for x in passed if isinstance(x, Value)), key=sizes.age)
                    free += [*(s.assign(x, ex.constant(0, x.dtype)) for x in needed), ahead]
                rest.append(behind)
            else:
                named = {x: ex.new_variable(x.dtype) for x in self.costly(statement)}
                free += [s.assign(name, x, statement.lines) for x, name in named.items()]
                rest += Substitution(exprs={x: ex.variable(name) for x, name in named.items()}).statement(
                    statement
                )
                self.bound.update(effects.writes)
                self.is_guarded |= effects.may_fail
        return tuple(free), tuple(rest)

    def costly(self, statement: s.Statement) -> Iterator[Expr]:
        """The largest free expressions of a simple statement."""
        bound = [x for x in ex.walk(statement.roots()) if not self.is_free(x.reads)]
        for expr in dict.fromkeys(y for x in bound for y in x.inputs if self.is_free(y.reads)):
            if not statement.bodies and sum(map(ex.cost, ex.walk([expr]))) >= _WORTH_NAMING:
                yield expr


def separate(loop: s.For) -> tuple[s.For, int]:
    """Puts first what needs nothing of earlier iterations, and says how many statements that is.

    for i: s = s + exp(x[i])            for i: t = exp(x[i]); s = s + t
    """
    if dependence.is_opaque(loop) or not loop.effects.kinds.isdisjoint([s.Swap, s.Choose]):
        raise Illegal("it calls Python, or moves arrays")
    found = _Separation(loop, leaves_checks=loop.effects.writes_seen)
    if s.effects_of(found.rest).may_fail:
        found = _Separation(loop, leaves_checks=True)
    return loop.with_bodies(found.free + found.rest), len(found.free)
