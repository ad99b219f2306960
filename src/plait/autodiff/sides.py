"""A kink inside a choice that is made at the same point takes the slope of the side that was chosen.

The stable forms of smooth functions are written so: the sigmoid as a choice between functions of `abs(x)`, or
`sign(x) * log1p(abs(x))`. The usual slope of `abs` at zero belongs to neither side, and would give 0.

Before                                 After
    %a = abs %x                            %a = abs %x, with the slope of %x where %x == 0
    %y = where %x >= 0, f(%a), g(%a)       %y = where %x >= 0, f(%a), g(%a)
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from plait.autodiff.activity import own_ops
from plait.autodiff.kinks import known
from plait.ir.builder import Builder
from plait.ir.graph import Block, Op, Value
from plait.ir.primitives import ELEMENTWISE
from plait.ir.rewrite import Rewriter

_REACH = 64
"""How many operations may lie between a kink and its choices."""
_SIDE_OF_A_TIE = {"greater_equal": 1, "less": 1, "greater": -1, "less_equal": -1}
_BENDS = {"absolute": 1, "maximum": 1, "fmax": 1, "minimum": -1, "fmin": -1}


class _Point(NamedTuple):
    variable: Value
    level: float


def _point_of(op: Op) -> tuple[_Point, int] | None:
    """For an operation on a variable and a constant, with -1 if the constant comes first."""
    for order, (variable, *rest) in ((1, op.inputs), (-1, op.inputs[::-1])):
        level = known(rest[0]) if rest else 0
        if variable.dtype.kind == "f" and level is not None and math.isfinite(level):
            return _Point(variable, float(level)), order
    return None


def _sign_in(op: Op, point: _Point) -> Value | None:
    signs = (x for x in op.inputs if (sign := x.made_by("sign")) and _Point(sign.inputs[0], 0) == point)
    return next(signs, None) if op.name == "multiply" else None


def _side_chosen(op: Op, point: _Point) -> int | None:
    test = op.inputs[0].op if op.name == "where" else None
    if test and test.name in _SIDE_OF_A_TIE and (found := _point_of(test)) and found[0] == point:
        return _SIDE_OF_A_TIE[test.name] * found[1]
    return 1 if _sign_in(op, point) else None


class Sides(Rewriter):
    def __init__(self, builder: Builder, block: Block) -> None:
        super().__init__(builder)
        self.kinks: dict[Op, tuple[_Point, int]] = {}
        self._signed: dict[Op, _Point] = {}
        self._uses: dict[Value, list[Op | None]] = defaultdict(list)
        ops = list(own_ops(block))
        for op in ops:
            for value in op.inputs:
                self._uses[value].append(op)
        for inner in (block, *(x for op in ops for x in op.blocks)):
            for value in inner.results:
                self._uses[value].append(None)
        for op in ops:
            if op.name in _BENDS and (found := _point_of(op)):
                self._note(op, found[0])

    def _reached(self, kink: Op, ends_here: Callable[[Op], object]) -> list[Op | None]:
        """The operations where the elementwise paths from it end. None for one that leaves the block."""
        pending, ends = [kink], []
        for op in pending:
            for user in self._uses[op.output]:
                is_plain = user and user.name in ELEMENTWISE and user.name != "stop_gradient"
                if not user or not is_plain or ends_here(user) or len(pending) > _REACH:
                    ends.append(user)
                elif user not in pending:
                    pending.append(user)
        return ends

    def _note(self, kink: Op, point: _Point) -> None:
        """It takes a side if every path from it comes to a choice of that side, or rejoins one that did."""
        ends = filter(None, self._reached(kink, lambda op: _side_chosen(op, point)))
        choices = {op: side for op in ends if (side := _side_chosen(op, point))}

        def is_settled(op: Op | None) -> bool:
            return op is not None and (op in choices or any(x.op in choices for x in op.inputs))

        if len(sides := set(choices.values())) == 1 and all(map(is_settled, self._reached(kink, is_settled))):
            self.kinks[kink] = point, sides.pop()
            self._signed |= {op: point for op in choices if op.name == "multiply"}

    def rewrite(self, op: Op) -> None:
        b = self.builder
        self.copy(op)
        if op in self.kinks:
            point, side = self.kinks[op]
            variable = self.value(point.variable)
            if op.name == "absolute":
                slope = variable if side > 0 else b.apply("negative", variable)
            else:
                slope = variable if side == _BENDS[op.name] else b.constant(0, variable.dtype)
            self._give_slope(op, self._is_at(point), slope)
        elif op in self._signed:
            point = self._signed[op]
            factor = self.value(op.inputs[op.inputs[0] is _sign_in(op, point)])
            is_continuous = b.apply("equal", factor, b.constant(0, factor.dtype))
            self._give_slope(op, b.apply("bitwise_and", self._is_at(point), is_continuous), factor)

    def _is_at(self, point: _Point) -> Value:
        level = self.builder.constant(point.level, point.variable.dtype)
        return self.builder.apply("equal", self.value(point.variable), level)

    def _give_slope(self, op: Op, places: Value, like: Value) -> None:
        b, plain = self.builder, self.value(op.output)
        zero = b.apply("subtract", b.apply("stop_gradient", like), like)
        sloped = b.apply("subtract", b.apply("stop_gradient", plain), zero)
        self.values[op.output] = b.apply("where", places, sloped, plain)
