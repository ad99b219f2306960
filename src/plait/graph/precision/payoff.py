"""Whether narrowing the matmuls of a program is likely to make it faster on this machine.

Times are in hundredths of one float32 multiply-add inside a register tile. The constants are fitted to
`python -m benchmarks precision`. The answer changes the results, so it rests on guarded sizes.
"""

from __future__ import annotations

import functools

from plait.graph.precision.nodes import Node, unviewed
from plait.ir import dtypes, sizes
from plait.ir.dtypes import DType
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import HalfProducts, Planning
from plait.ir.sizes import Size
from plait.ir.timeline import Timeline

SKIPPED = "narrowing was skipped"

_CAST_COST = 600  # for each element of an operand or a result
_START_COST = 125  # for each operand that is cast, in units of the machine's `launch_work`
_PACKING_LOSS, _WIDENING_LOSS = 8, 5  # for each multiply-add, with instructions for 16 bits and without
_VECTOR_LOSS = 400  # for each element of a matrix in cache, which a product with a vector must widen
_STREAMING_GAIN = 400  # for each element of a matrix that is not in cache
_STREAMED_CAST_COST = 1800  # and for casting each element of that
_THIN = 16  # with no more rows than this, a matmul waits for its other operand to arrive from memory
_CACHES_FOR_VECTORS = 8  # how large the weights must then be before reading half as much pays for widening


class _Estimate:
    def __init__(self, program: Block, matmuls: list[Op], planning: Planning, products: HalfProducts) -> None:
        self.timeline, self.planning, self.products = Timeline(program), planning, products
        streamed = dict.fromkeys(unviewed(operand) for op in matmuls for operand in self.streamed(op))
        self.streamed_bytes = sizes.total(4 * self.count(*weights.shape) for weights in streamed)

    def count(self, *extents: Size) -> Size:
        return sizes.product(map(self.planning.likely, extents))

    def runs(self, op: Op | None) -> Size:
        counts = (loop.attrs["count"] for loop in (self.timeline.of[op].loops if op else ()))
        return self.count(*(sizes.TYPICAL_SIZE if x is None else x for x in counts))

    def casts(self, operand: Value) -> Size:
        """How many times an operand would be narrowed."""
        source = unviewed(operand).op
        if source is not None and source.name == "cast" and source.inputs[0].dtype in dtypes.HALVES:
            return 0
        return self.runs(source)

    def streamed(self, matmul: Op) -> list[Value]:
        """The operands that a thin matmul would read from a 16-bit copy made earlier."""
        (rows, columns), reaches = matmul.output.shape[-2:], self.planning.reaches
        return [
            operand
            for operand, other in zip(matmul.inputs, (columns, rows))
            if reaches(1, self.runs(matmul) - self.casts(operand)) and not reaches(_THIN + 1, other)
        ]

    def tile_gain(self, *extents: Size) -> int:
        """What each multiply-add saves."""
        speed_up, least_side = self.products
        if speed_up <= 1 or (least_side and not all(self.planning.reaches(least_side, n) for n in extents)):
            return -_WIDENING_LOSS
        return round(100 - 100 / speed_up) - _PACKING_LOSS

    def gain(self, matmul: Op) -> Size:
        """The time that narrowing would save, which is negative for a loss."""
        shape, k, runs = matmul.output.shape, matmul.inputs[0].shape[-1], self.runs(matmul)
        has_vector = not all(self.planning.reaches(2, n) for n in shape[-2:])
        saved = self.count(*shape, k) * (-_VECTOR_LOSS if has_vector else self.tile_gain(*shape[-2:], k))
        converted = runs * self.count(*shape) + sizes.total(
            self.casts(x) * self.count(*x.shape) for x in matmul.inputs
        )
        device = self.planning.machine.gpu or self.planning.machine
        starts = device.launch_work * sizes.total(map(self.casts, matmul.inputs))
        cost = _CAST_COST * converted + _START_COST * starts
        cached = self.planning.machine.level2_bytes * (_CACHES_FOR_VECTORS if has_vector else 1)
        if (streamed := self.streamed(matmul)) and self.planning.reaches(cached + 1, self.streamed_bytes):
            saved = _STREAMING_GAIN * functools.reduce(
                sizes.maximum, (self.count(*x.shape) for x in streamed)
            )
            from_memory = sizes.total(self.casts(x) * self.count(*x.shape) for x in streamed)
            cost += (_STREAMED_CAST_COST - _CAST_COST) * from_memory
        return runs * saved - cost


def objections(program: Block, allowed: list[Node], dtype: DType, planning: Planning) -> dict[Node, str]:
    """The allowed matmuls that are better left in float32, and why."""
    matmuls = [node for node in allowed if node.op.name == "matmul"]
    products = planning.machine.products_in(dtype) if matmuls else HalfProducts()
    estimate = _Estimate(program, [node.op for node in matmuls], planning, products)
    gains = {node: estimate.gain(node.op) for node in matmuls}
    if planning.reaches(0, sizes.total(gains.values())):
        return {}  # leaving out the small ones would need their operands in both dtypes
    cause = "the casts would cost more than it saves"
    if products.speed_up <= 1:
        cause = "this machine has no faster instructions for it, and memory is not the limit"
    losses = (node for node, gain in gains.items() if not planning.reaches(0, gain))
    return dict.fromkeys(losses, f"{SKIPPED}: {cause}; `force=True` overrides")
