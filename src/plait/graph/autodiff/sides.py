"""A kink that meets a choice made at the same point takes the slope of the side that was chosen.

The stable forms of smooth functions are written so: `where(x > 0, x, 0) + log1p(exp(-abs(x)))`, or
`sign(x) * log1p(abs(x))`. The usual slope of `abs` at zero belongs to neither side, and would be wrong.

Before                                 After
    %a = abs %x                            %a = abs %x, with the slope of %x where %x == 0
    %y = where %x >= 0, f(%a), g(%a)       %y = where %x >= 0, f(%a), g(%a)
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from plait.graph.autodiff import partials
from plait.graph.autodiff.activity import own_ops
from plait.graph.autodiff.kinks import known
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


def _magnitude(op: Op, point: _Point) -> Value | None:
    """What the operation gives the sign of the point's variable to."""
    if op.name == "copysign":
        return op.inputs[0] if _Point(op.inputs[1], 0) == point else None
    for own, other in (op.inputs, op.inputs[::-1]) if op.name == "multiply" else ():
        if (sign := other.made_by("sign")) and _Point(sign.inputs[0], 0) == point:
            return own
    return None


def _choice(op: Op) -> tuple[_Point, int] | None:
    """The point at which it chooses, and the side that it takes there."""
    test = op.inputs[0].op if op.name in ("where", "if") else None
    if test and test.name in _SIDE_OF_A_TIE and (found := _point_of(test)):
        return found[0], _SIDE_OF_A_TIE[test.name] * found[1]
    return None


def _is_pointwise(op: Op) -> bool:
    return op.name in ELEMENTWISE or op.name in ("cast", "if")


class Sides(Rewriter):
    def __init__(self, builder: Builder, block: Block) -> None:
        super().__init__(builder)
        self.kinks: dict[Op, tuple[_Point, int]] = {}
        self._signed: dict[Op, tuple[_Point, list[Op]]] = {}
        """With the operations from its kink to it."""
        self._uses: dict[Value, list[Op | None]] = defaultdict(list)
        self._choices: dict[_Point, dict[Op, int]] = defaultdict(dict)
        ops = list(own_ops(block))
        self._order = {op: position for position, op in enumerate(ops)}
        for owner, inner in ((None, block), *((op, x) for op in ops for x in op.blocks)):
            for value in inner.results:
                self._uses[value].append(owner)
        for op in ops:
            for value in op.inputs:
                self._uses[value].append(op)
            if choice := _choice(op):
                inside = (x for inner in op.blocks for x in inner.ops)
                self._choices[choice[0]].update(dict.fromkeys((op, *inside), choice[1]))
        for op in ops:
            if op.name in _BENDS and (found := _point_of(op)):
                self._note(op, found[0])

    def _paths(self, start: Op, ends_here: Callable[[Op], object]) -> tuple[list[Op], list[Op | None]]:
        """The pointwise operations that its slope passes through, and those where that ends."""
        passed, ends = [start], list[Op | None]()
        for op in passed:
            for user in (user for output in op.outputs for user in self._uses[output]):
                if user and (partials.is_flat(user) or all(x.dtype.kind not in "fc" for x in user.outputs)):
                    ends += [user] * (user.name not in ELEMENTWISE and user.name != "check")
                elif not user or not _is_pointwise(user) or ends_here(user) or len(passed) > _REACH:
                    ends.append(user)
                elif user not in passed:
                    passed.append(user)
        return passed, ends

    def _note(self, kink: Op, point: _Point) -> None:
        """It takes a side if every path from it meets a choice of that side, or something that did."""
        passed, ends = self._paths(kink, lambda op: _magnitude(op, point))
        signed = [op for op in ends if op and _magnitude(op, point)]
        sides: dict[Op | None, set[int]] = defaultdict(set)
        for choice, side in (*self._choices[point].items(), *((op, 1) for op in signed)):
            for op in self._paths(choice, lambda _: False)[0]:
                sides[op].add(side)
        met = [sides.get(op) for op in ([kink] if kink in sides else self._paths(kink, sides.get)[1])]
        if met and met[0] and len(met[0]) == 1 and all(x == met[0] for x in met):
            self.kinks[kink] = point, min(met[0])
            self._signed |= dict.fromkeys(signed, (point, sorted(passed, key=self._order.__getitem__)))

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
            point, path = self._signed[op]
            old = _magnitude(op, point)
            assert old is not None
            factor = self.value(old)
            is_continuous = b.apply("equal", factor, b.constant(0, factor.dtype))
            if op.name == "copysign":  # which drops the sign of its first operand
                factor = b.apply("multiply", factor, b.apply("sign", self._slope(old, path)))
            self._give_slope(op, b.apply("bitwise_and", self._is_at(point), is_continuous), factor)

    def _slope(self, old: Value, path: list[Op]) -> Value:
        """By the kink at the start of the path."""
        b, slopes = self.builder, {path[0].output: self.builder.constant(1, path[0].output.dtype)}
        for op in (op for op in path[1:] if op.name in ELEMENTWISE and op.output in self.values):
            for position, operand in enumerate(op.inputs):
                term = operand in slopes and partials.linear_map(
                    b, op, position, slopes[operand], self.value, False
                )
                if term:
                    slopes[op.output] = (
                        b.apply("add", slopes[op.output], term) if op.output in slopes else term
                    )
        return slopes.get(old) or b.constant(0, old.dtype)

    def _is_at(self, point: _Point) -> Value:
        level = self.builder.constant(point.level, point.variable.dtype)
        return self.builder.apply("equal", self.value(point.variable), level)

    def _give_slope(self, op: Op, places: Value, like: Value) -> None:
        b, plain = self.builder, self.value(op.output)
        zero = b.apply("subtract", b.apply("stop_gradient", like), like)
        sloped = b.apply("subtract", b.apply("stop_gradient", plain), zero)
        self.values[op.output] = b.apply("where", places, sloped, plain)
