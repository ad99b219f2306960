"""Derivatives after a harmless overflow, as in `1 / (1 + exp(1000))`.

A tangent overflows with its value, and then meets a slope that has underflowed: `inf * 0`. What overflowed
stays so for every input nearby, so the product is zero. That is not so of an infinity from a pole, as in
`1 / (1 / x)` at zero, and there the NaN stays. So it does if memory or a loop hides which of the two it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from plait.graph.autodiff import partials
from plait.graph.autodiff.activity import Activity
from plait.graph.autodiff.partials import Term
from plait.ir import maps
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Op, Value
from plait.ir.rewrite import Rewriter

_LEVEL_OFF = {
    **dict.fromkeys(("exp", "exp2", "expm1", "tanh", "arctan", "erf", "erfc"), (0,)),
    **dict.fromkeys(("power", "arctan2", "logaddexp", "logaddexp2"), (0, 1)),
    "divide": (1,),
}
"""The operands in which each slope may tend to zero towards an infinity."""
_BOUNDED = ("sin", "cos", "tanh", "arcsin", "arccos", "arctan", "arctan2", "erf", "erfc", "sign")
_POLES = {**dict.fromkeys(("log", "log2", "log10", "log1p", "arctanh", "lgamma", "power"), 0), "divide": 1}
"""The operand that has the pole."""
_EXPONENTIALS = ("exp", "exp2", "expm1", "sinh", "cosh")
_ARITHMETIC = ("add", "subtract", "negative", "multiply", "divide", "power")
_POLE_REACH, _EXPONENTIAL_REACH = 8, 4
"""How many operations back each is looked for."""

Tangents = Callable[[Value], Value]


def _may_have_a_pole(op: Op) -> bool:
    if op.name in _POLES:
        return not op.inputs[_POLES[op.name]].made_by("constant")
    return op.name in ("attach", "ruled", "call")


class Saturation:
    """`partials.linear_map` in each direction, with those products put right."""

    def __init__(self, primals: Rewriter, active: Activity) -> None:
        self.primals, self.active, self.builder = primals, active, primals.builder
        self._poles: dict[Value, Term | None] = {}

    def pushed(self, op: Op, position: int, tangents: Tangents) -> Value | None:
        operand = op.inputs[position]
        if position not in _LEVEL_OFF.get(op.name, ()) or operand.op is None:
            return self._mapped(op, position, tangents(operand))
        rule, x, t = (
            partials.PARTIALS[op.name][position],
            self._primal(operand),
            self._term(tangents(operand)),
        )
        assert rule is not None
        slope, overflowed = rule(*map(self._primal, (op.output, *op.inputs))), t.isfinite().invert()
        if isinstance(slope, Term) and op.name != "arctan2":
            # A slope is zero at the foot of a power too, where an infinite tangent does count.
            is_level = slope.equal(0).bitwise_and(x.absolute().less_equal(1).invert())
            return self._mapped(op, position, self._unless(is_level.bitwise_and(overflowed), operand, t))
        # These fall off so slowly that a logarithm can bring them back, until the operand itself overflows.
        first, *rest = slope if isinstance(slope, tuple) else (slope,)
        assert isinstance(first, Term)
        is_level = x.isinf().bitwise_and(functools.reduce(Term.__mul__, rest, first).equal(0))
        usual = self._mapped(op, position, self._unless(is_level, operand, t))
        if usual is None or not self._grows_exponentially(operand, _EXPONENTIAL_REACH):
            return usual
        early = self._term(self._scaled_tangent(operand, first.value, tangents, _EXPONENTIAL_REACH))
        rescued = functools.reduce(lambda vector, factor: vector.scale(factor), rest, early)
        return overflowed.bitwise_and(x.isfinite()).where(rescued, self._term(usual), like=t).value

    def pulled(self, op: Op, position: int, cotangent: Value) -> Value | None:
        """In a reverse pass over another, a cotangent overflows where a tangent would have."""
        result = self._mapped(op, position, cotangent, transposed=True)
        if op.name != "scale" or position or result is None or op.inputs[1] not in self.active:
            return result
        overflowed = self._term(cotangent).isfinite().bitwise_and(self._term(result).isfinite().invert())
        is_level = self._primal(op.inputs[0]).equal(0).bitwise_and(overflowed)
        is_level = is_level.bitwise_and(self._primal(op.inputs[1]).isnan().invert())
        kept = self._unless(is_level, op.inputs[1], self._term(cotangent))
        return self._mapped(op, position, kept, transposed=True)

    def _term(self, value: Value) -> Term:
        return Term(self.builder, lambda: value)

    def _primal(self, old: Value) -> Term:
        return self._term(self.primals.value(old))

    def _mapped(self, op: Op, position: int, vector: Value, transposed: bool = False) -> Value | None:
        return partials.linear_map(self.builder, op, position, vector, self.primals.value, transposed)

    def _unless(self, is_level: Term, huge: Value, vector: Term) -> Value:
        if (pole := self._pole(huge, _POLE_REACH)) is not None:
            is_level = is_level.bitwise_and(pole.invert())
        return is_level.where(0, vector, like=vector).value

    def _pole(self, old: Value, reach: int) -> Term | None:
        """Where `old` may owe an infinity to a pole in something that varies."""
        if old not in self.active or (old.op is not None and old.op.name in _BOUNDED):
            return None
        if old not in self._poles:
            self._poles[old] = self._traced_pole(old, reach)
        return self._poles[old]

    def _traced_pole(self, old: Value, reach: int) -> Term | None:
        b, op = self.builder, old.op
        if op is None or not reach or op.name not in (*ELEMENTWISE, "cast", "view", "reduce"):
            return self._primal(old).isinf() if self.active.follows(old, _may_have_a_pole) else None
        found = [pole for x in op.inputs if (pole := self._pole(x, reach - 1)) is not None]
        if op.name in _POLES and (critical := op.inputs[_POLES[op.name]]) in self.active:
            x = self._primal(critical)
            is_there = x.equal(0) if op.name in ("divide", "power") else x.isfinite()
            found.append(self._primal(old).isinf().bitwise_and(is_there))
        if not found:
            return None
        mask = functools.reduce(lambda first, second: first.bitwise_or(second), found).value
        if op.name not in ("view", "reduce"):
            return self._term(mask)
        mask, attrs = b.broadcast(mask, self.primals.shape(op.inputs[0].shape)), self.primals.attrs(op)
        if op.name == "reduce":
            return self._term(b.reduce(mask, "bitwise_or", attrs["axes"]))
        return self._term(b.view(mask, *self.primals.all(op.inputs[1:]), **attrs))

    def _grows_exponentially(self, old: Value, reach: int) -> bool:
        op = old.op
        if op is None or not reach or old not in self.active:
            return False
        passes_on = op.name in _ARITHMETIC or (op.name == "reduce" and op.attrs["op"] == "add")
        return op.name in _EXPONENTIALS or (
            passes_on and any(self._grows_exponentially(x, reach - 1) for x in op.inputs)
        )

    def _scaled_tangent(self, old: Value, factor: Value, tangents: Tangents, reach: int) -> Value:
        """The tangent times a tiny factor, which meets each exponential before a tangent does."""
        b, op = self.builder, old.op
        if op is None or not self._grows_exponentially(old, reach):
            return b.apply("scale", tangents(old), factor)
        if op.name == "reduce":
            shape, axes = self.primals.shape(op.inputs[0].shape), op.attrs["axes"]
            if not old.shape and factor.shape:
                return b.apply("scale", tangents(old), factor)
            spread = b.view(factor, map=maps.spread(shape, [k for k in range(len(shape)) if k not in axes]))
            return b.reduce(self._scaled_tangent(op.inputs[0], spread, tangents, reach - 1), "add", axes)
        reach = 0 if op.name in _EXPONENTIALS else reach - 1
        terms = (
            self._scaled_tangent(x, inner, tangents, reach)
            for k, x in enumerate(op.inputs)
            if x in self.active and (inner := self._mapped(op, k, factor)) is not None
        )
        return functools.reduce(functools.partial(b.apply, "add"), terms)
