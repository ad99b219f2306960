"""Lengths of 0 and 1, at which some of NumPy's results have another dtype or another layout."""

from __future__ import annotations

from plait.capture.core.trace import current
from plait.ir import sizes
from plait.ir.graph import INDEX, Value, constant_of, size_of, values_in
from plait.ir.sizes import Size

_DEEPEST = 3


def _definition(value: Value) -> Size:
    """As a size, for the operations with which slices and divisions make lengths."""
    if (op := value.made_by("right_shift")) and (bits := constant_of(op.inputs[1])) in range(63):
        return size_of(op.inputs[0]) // (1 << int(bits))
    if (op := value.made_by("floor_divide")) and constant_of(op.inputs[1]):
        return size_of(op.inputs[0]) // size_of(op.inputs[1])
    if (
        (op := value.made_by("where"))
        and (test := op.inputs[0].made_by("less"))
        and test.inputs[0].type == INDEX
    ):
        low, high, chosen, other = map(size_of, (*test.inputs, *op.inputs[1:]))
        return other + (chosen - other) * sizes.minimum(sizes.maximum(high - low, 0), 1)
    return value.size


def _spelled_out(size: Size, depth: int) -> Size:
    values = values_in(sizes.symbols(size)) if depth else []
    return sizes.substitute(size, {x: _spelled_out(_definition(x), depth - 1) for x in values if x.op})


def is_at_most(size: Size, limit: int) -> bool:
    """If it follows from the arguments' sizes, the answer is guarded. False if it depends on the data."""
    if sizes.at_most(size, limit) or sizes.at_most(limit + 1, size):
        return sizes.at_most(size, limit)
    return current().outside.is_positive(_spelled_out(size, _DEEPEST) - limit) is False
