"""What the outcome of a comparison says about sizes, so that `if i > 0: a[i - 1]` needs no check."""

from __future__ import annotations

from collections.abc import Iterator

from plait.ir import sizes
from plait.ir.graph import INDEX, Value, constant_of, size_of
from plait.ir.sizes import Size


def implied(condition: Value, outcome: bool) -> Iterator[Size]:
    """Sizes that are not negative whenever the condition has this outcome."""
    op = condition.op
    if op is None:
        return
    if op.name == "invert":
        yield from implied(op.inputs[0], not outcome)
    elif op.name == ("bitwise_and" if outcome else "bitwise_or"):
        yield from (size for operand in op.inputs for size in implied(operand, outcome))
    elif op.name == "if":  # `and`, `or`, or a chain of comparisons
        then, otherwise = (block.results[op.outputs.index(condition)] for block in op.blocks)
        for side, other, is_then in ((then, otherwise, True), (otherwise, then, False)):
            if (not is_then if other is op.inputs[0] else constant_of(other)) == (not outcome):
                yield from (*implied(op.inputs[0], is_then), *implied(side, outcome))
    elif op.name in ("less", "less_equal", "equal", "not_equal") and op.inputs[0].type == INDEX:
        gap = size_of(op.inputs[1]) - size_of(op.inputs[0])
        if op.name.startswith("less"):
            is_strict = op.name == "less"
            yield gap - is_strict if outcome else -gap - (not is_strict)
        elif outcome == (op.name == "equal"):
            yield from (gap, -gap)
        else:
            yield from (side - 1 for side in (gap, -gap) if sizes.at_most(0, side))
