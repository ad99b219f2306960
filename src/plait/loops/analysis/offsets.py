"""How far from its own row an iteration reaches, where an index is clamped, chosen or wrapped around.

a[(i + 1) % n]                           1, around a ring of n rows
where(i < 1, a[0], a[max(i, 1) - 1])     -1 or 0
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait.ir import sizes
from plait.ir.sizes import Size, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr
from plait.loops.ir.substitution import assigned_once

FARTHEST = 16
_MOST_CLAIMS = 3

_Claims = tuple[Size, ...]
"""Sizes that are not negative."""


class Offset(NamedTuple):
    """Bounds on an index less the loop's own. If it `wraps`, they hold modulo the period."""

    least: int
    most: int
    wraps: bool


def _joined(offsets: Iterable[Offset | None]) -> Offset | None:
    found = list(offsets)
    if not found or None in found:
        return None
    least, most, wraps = zip(*filter(None, found))
    return Offset(min(least), max(most), any(wraps))


def _highest(size: Size) -> int:
    bound = FARTHEST
    while bound > -FARTHEST and sizes.at_most(size, bound - 1):
        bound -= 1
    return bound


class Offsets:
    def __init__(self, loop: s.For, period: Size) -> None:
        self.loop, self.period = loop, period
        once, statements = assigned_once(loop.body), s.flattened(loop.body)
        pairs = (pair for x in statements if isinstance(x, s.Set) for pair in zip(x.targets, x.values))
        self._values: dict[Symbol, Expr] = {target: value for target, value in pairs if target in once}
        self._changing = loop.effects.writes - {loop.index}
        self._contexts: dict[Expr, dict[_Claims, None]] = defaultdict(dict)
        self._known: dict[tuple[Size, tuple[_Claims, ...]], Offset | None] = {}
        self._visit_body(loop.body, ())

    def _sides(self, condition: Expr, claims: _Claims) -> tuple[_Claims, _Claims]:
        """What is known where it holds, and where it does not."""
        if (variable := ex.as_variable(condition)) in self._values:
            condition = self._values[variable]
        is_about_rows = self.loop.index in condition.reads and self._changing.isdisjoint(condition.reads)
        if (
            condition.op not in ("less", "less_equal")
            or not is_about_rows
            or len(claims) == _MOST_CLAIMS
            or any(x.op != "size" for x in condition.args)
        ):
            return claims, claims
        claim = condition.args[1].position - condition.args[0].position - (condition.op == "less")
        return (*claims, claim), (*claims, -claim - 1)

    def _visit_body(self, body: s.Body, claims: _Claims) -> None:
        for statement in body:
            for root in statement.roots():
                self._visit(root, claims)
            sides = self._sides(statement.condition, claims) if isinstance(statement, s.If) else None
            for position, inner in enumerate(statement.bodies):
                self._visit_body(inner, sides[position] if sides else claims)

    def _visit(self, expr: Expr, claims: _Claims) -> None:
        if claims not in self._contexts[expr]:
            self._contexts[expr][claims] = None
            sides = (claims, *self._sides(expr.args[0], claims)) if expr.op == "where" else None
            for position, source in enumerate(expr.inputs):
                self._visit(source, sides[position] if sides else claims)

    def _cases(self, size: Size, claims: _Claims, depth: int = 4) -> Iterator[tuple[Size, _Claims]]:
        """Without the variables that name sizes, and the choices between them."""
        for symbol in sorted(sizes.symbols(size), key=sizes.age) if depth else ():
            value = self._values.get(symbol, symbol)
            if isinstance(value, Expr) and value.op in ("size", "where"):
                is_choice = value.op == "where"
                arms = (
                    zip(value.args[1:], self._sides(value.args[0], claims))
                    if is_choice
                    else [(value, claims)]
                )
                for arm, known in arms:
                    yield from self._cases(
                        sizes.substitute(size, {symbol: ex.as_size(arm)}), known, depth - 1
                    )
                return
        yield size, claims

    def _bounded(self, size: Size, claims: _Claims) -> Offset | None:
        rest = sizes.long_divide(size, self.period)[1]
        with sizes.assuming(claims):
            for offset in (size, rest, rest - self.period, rest + self.period):
                if sizes.at_most(offset, FARTHEST) and sizes.at_most(-FARTHEST, offset):
                    return Offset(-_highest(-offset), _highest(offset), offset != size)
        return None

    def of(self, place: Expr, axis: int) -> Offset | None:
        """For an access in the loop. None if it may be far away."""
        key = place.index[axis] - self.loop.index.size, tuple(self._contexts[place])
        if key not in self._known:
            cases = (x for claims in key[1] for x in self._cases(key[0], claims))
            self._known[key] = _joined(self._bounded(*case) for case in cases)
        return self._known[key]
