"""Lengths at zero: `abs`, `hypot`, and the square root of a sum of squares.

A length `n` has no slope where it is zero, and the chain rule would give `inf * 0` there. Its square `s` is
smooth. So the length is given a slope of zero at that point, and its square is differentiated as `s`.

Before                                 After
    %n = sqrt %s                           %m = (every square in %s is zero)
    %q = multiply %n, %n                   %n = where %m, 0, sqrt(where %m, 1, %s)
                                           %q = where %n == 0, %s, %n * %n

`curvature` puts back the second derivative of any other smooth function of a length.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from plait.graph.autodiff.activity import Activity, own_ops
from plait.ir import maps
from plait.ir.builder import Builder, uniform
from plait.ir.graph import Block, Op, Value, constant_of
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Symbol

_REACH = 12
"""How many operations back a sum of squares is looked for, unless it is plainly one."""
_KEEPING_ZEROS = ("negative", "conjugate", "real", "imag", "absolute", "copy", "cast")

Seed = Callable[[Value, Value], Value]
"""What a length is where it is zero, given those places and its square."""


def known(value: Value) -> Any:
    return constant_of(uniform(value) or value)


def _is_positive(value: Value) -> bool:
    return known(value) is not None and bool(known(value) > 0)


def is_root(op: Op) -> bool:
    is_half_power = op.name == "power" and known(op.inputs[1]) == 0.5
    return (op.name == "sqrt" or is_half_power) and op.output.dtype.kind != "c"


def is_length(op: Op) -> bool:
    return is_root(op) or op.name in ("absolute", "hypot")


def _squared(op: Op) -> Value | None:
    """What the operation is the square of."""
    is_square = op.name == "multiply" and op.inputs[0] is op.inputs[1]
    return op.inputs[0] if is_square or (op.name == "power" and known(op.inputs[1]) == 2) else None


class _Squares:
    """Finds the values that are plainly sums of squares, through memory and loops too."""

    def __init__(self, block: Block) -> None:
        self._sources: dict[Symbol, list[Value | None]] = defaultdict(list)
        self._verdicts: dict[Value, bool] = {}
        for op in own_ops(block):
            if op.name == "write":
                stored = op.inputs[1] if op.attrs["combine"] in (None, "add") else None
                for region in op.inputs[0].regions:
                    self._sources[region].append(stored)
            elif op.name == "loop":
                (body,) = op.blocks
                for param, output, *given in zip(body.params, op.outputs, op.inputs, body.results):
                    self._sources[param] = self._sources[output] = [*given]
            elif op.name == "if":
                for output, *given in zip(op.outputs, *(inner.results for inner in op.blocks)):
                    self._sources[output] = [*given]

    def _parts(self, value: Value) -> list[Value | None]:
        """It is one if all of these are. None stands for what is not."""
        op = value.op
        if op is None or op.name in ("loop", "if"):
            return self._sources.get(value, [None])
        if known(value) == 0 or (_squared(op) is not None and value.dtype.kind != "c"):
            return []
        if op.name == "buffer":
            return [*op.inputs, *(x for region in value.regions for x in self._sources[region])]
        if op.name in ("view", "read", "cast") or (op.name in ("reduce", "scan") and op.attrs["op"] == "add"):
            return [op.inputs[0]]
        return [*op.inputs[op.name == "where" :]] if op.name in ("add", "where") else [None]

    def __contains__(self, value: Value) -> bool:
        if value not in self._verdicts:
            found: list[Value | None] = [value]
            seen = set(found)
            for item in found:
                found += [x for x in self._parts(item) if x not in seen] if item else []
                seen.update(found[len(seen) :])
                if None in seen:
                    break
            self._verdicts[value] = None not in seen
        return self._verdicts[value]


class Lengths(Rewriter):
    """Without `has_curvature`, only square roots are rewritten: the others have a slope of zero already."""

    def __init__(
        self, builder: Builder, block: Block, active: Activity, has_curvature: bool, seed: Seed | None = None
    ) -> None:
        super().__init__(builder)
        self.active, self.seed, self._squares = active, seed, _Squares(block)
        applies = is_length if has_curvature else is_root
        self.lengths = {op.output: op for op in own_ops(block) if applies(op) and op.output in active}
        self.seeded: set[Value] = set()
        self._stationary: dict[tuple[Value, Block], Value | None] = {}

    def rewrite(self, op: Op) -> None:
        b = self.builder
        if op.outputs and op.output in self.lengths:
            self.values[op.output] = self._guarded(op)
            return
        self.copy(op)
        if (length := _squared(op)) in self.lengths:
            exact = self._square_of(self.lengths[length])
            self.values[op.output] = b.apply("where", self._is_zero(length), exact, self.value(op.output))

    def _is_zero(self, old: Value) -> Value:
        return self.builder.apply("equal", self.value(old), self.builder.constant(0, old.dtype))

    def _square_of(self, length: Op) -> Value:
        b = self.builder
        if is_root(length):
            return self.value(length.inputs[0])
        squares = []
        for old in length.inputs:
            new = self.value(old)
            if old in self.lengths:
                squares.append(self._square_of(self.lengths[old]))
            else:
                parts = [b.apply(name, new) for name in ("real", "imag")] if old.dtype.kind == "c" else [new]
                squares += [b.apply("multiply", part, part) for part in parts]
        return b.broadcast(
            functools.reduce(functools.partial(b.apply, "add"), squares), self.shape(length.output.shape)
        )

    def _guarded(self, op: Op) -> Value:
        b, (first, *rest) = self.builder, self.all(op.inputs)
        zero = b.constant(0, op.output.dtype)
        if not is_root(op):
            plain = b.apply(op.name, first, *rest)
            is_kink = b.apply("equal", plain, zero)
        else:
            # Where a sum is zero and so is one of its terms, the other is.
            terms = total.inputs if (total := op.inputs[0].made_by("add")) else []
            others = [x for x in terms if x not in self._squares]
            stationary = self._where_stationary(others[0] if len(others) == 1 else op.inputs[0], _REACH)
            if stationary is None and self.seed and not any(_is_positive(x) for x in terms):
                stationary = b.constant(True)  # it may be, for all that is known
            if stationary is None:
                return b.apply(op.name, first, *rest)
            is_kink = b.apply("bitwise_and", stationary, self._is_zero(op.inputs[0]))
            plain = b.apply(op.name, b.apply("where", is_kink, b.constant(1, first.dtype), first), *rest)

        self.seeded.add(op.output)
        return b.apply(
            "where", is_kink, self.seed(is_kink, self._square_of(op)) if self.seed else zero, plain
        )

    def _where_stationary(self, old: Value, reach: int) -> Value | None:
        """Where a value is zero and so is its slope. None if that is not known to be anywhere."""
        if old not in self.active or old in self._squares:
            is_zero = self._is_zero(old)
            return None if known(is_zero) is not None and not known(is_zero) else is_zero
        key = old, self.builder.block
        if key not in self._stationary and old.op is not None and reach:
            self._stationary[key] = self._stationary_result(old.op, reach - 1)
        return self._stationary.get(key)

    def _stationary_result(self, op: Op, reach: int) -> Value | None:
        b = self.builder
        either, both = (functools.partial(b.apply, name) for name in ("bitwise_or", "bitwise_and"))

        def of(position: int) -> Value | None:
            mask = self._where_stationary(op.inputs[position], reach)
            return mask and b.broadcast(mask, self.shape(op.inputs[position].shape))

        if op.name == "multiply":
            return functools.reduce(
                either, filter(None, (of(0), of(1))), both(*map(self._is_zero, op.inputs))
            )
        if op.name == "power" and (exponent := known(op.inputs[1])) is not None:
            return self._is_zero(op.inputs[0]) if exponent.real > 1 else None
        if op.name == "matmul":
            return self._between_zeros(*op.inputs)
        if op.name in ("add", "subtract", "maximum", "fmax", "minimum", "fmin", "where"):
            first, second = of(-2), of(-1)
            if op.name == "where" and (first or second):
                return b.apply(
                    "where", self.value(op.inputs[0]), *(x or b.constant(False) for x in (first, second))
                )
            return first and second and both(first, second)
        is_sum = op.name == "reduce" and op.attrs["op"] == "add"
        if not (is_sum or op.name in ("view", "divide", *_KEEPING_ZEROS)) or (mask := of(0)) is None:
            return None
        if op.name == "view":
            return b.view(mask, *self.all(op.inputs[1:]), map=self.map(op.map))
        return b.reduce(mask, "bitwise_and", op.attrs["axes"]) if is_sum else mask

    def _between_zeros(self, left: Value, right: Value) -> Value:
        """The elements of a product whose row and column are both all zero."""
        b, rank = self.builder, len(left.shape)
        shape, masks = self.shape((*left.shape[:-1], right.shape[-1])), []
        for operand, summed, kept in ((left, rank - 1, rank - 2), (right, rank - 2, rank - 1)):
            zeros = b.broadcast(self._is_zero(operand), self.shape(operand.shape))
            spread = maps.spread(shape, [*range(rank - 2), kept])
            masks.append(b.view(b.reduce(zeros, "bitwise_and", [summed]), map=spread))
        return b.apply("bitwise_and", *masks)

    def are_only_squared(self, block: Block) -> bool:
        """Whether that is all that the block does with the lengths that have a kink."""
        uses = (x for op in own_ops(block) if _squared(op) is None and op.name != "hypot" for x in op.inputs)
        results = (
            x for inner in (block, *(k for op in own_ops(block) for k in op.blocks)) for x in inner.results
        )
        return self.seeded.isdisjoint(uses) and self.seeded.isdisjoint(results)
