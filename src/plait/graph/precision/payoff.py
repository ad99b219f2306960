"""Whether narrowing the matmuls of a program is likely to make it faster on this CPU.

Times are in units of one float32 multiply-add inside a register tile. The constants are fitted to
`python -m benchmarks precision`.
"""

from __future__ import annotations

from plait.graph.precision.nodes import Node, unviewed
from plait.ir import dtypes, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.timeline import Timeline

SKIPPED = "narrowing was skipped"

_CAST_COST = 6  # for each element of an operand or a result
_GAIN_WITH_INSTRUCTIONS, _GAIN_WITHOUT = 0.42, -0.05
_VECTOR_LOSS = 4  # for each element of a matrix in cache, which a product with a vector must widen
_STREAMING_GAIN = 4  # for each element of a matrix that is not in cache
_THIN = 16  # with no more rows than this, a matmul waits for its other operand to arrive from memory
# How large the weights must be before reading half as much pays for widening them.
_CACHE_BYTES, _CACHE_BYTES_FOR_VECTORS = 2**20, 2**23


def _trips(loop: Op) -> int:
    return sizes.TYPICAL_SIZE if loop.attrs["count"] is None else sizes.estimate(loop.attrs["count"])


class _Estimate:
    def __init__(self, program: Block, matmuls: list[Op], has_instructions: bool) -> None:
        self.timeline = Timeline(program)
        self.tile_gain = _GAIN_WITH_INSTRUCTIONS if has_instructions else _GAIN_WITHOUT
        streamed = {unviewed(operand) for op in matmuls for operand in self.streamed(op)}
        self.streamed_bytes = sum(4 * sizes.estimate(*weights.shape) for weights in streamed)

    def runs(self, op: Op | None) -> int:
        return sizes.estimate(*map(_trips, self.timeline.of[op].loops)) if op else 1

    def casts(self, operand: Value) -> int:
        """How many times an operand would be narrowed."""
        source = unviewed(operand).op
        if source is not None and source.name == "cast" and source.inputs[0].dtype in dtypes.HALVES:
            return 0
        return self.runs(source)

    def streamed(self, matmul: Op) -> list[Value]:
        """The operands that a thin matmul would read from a 16-bit copy made earlier."""
        rows, columns = matmul.output.shape[-2:]
        return [
            operand
            for operand, other in zip(matmul.inputs, (columns, rows))
            if sizes.estimate(other) <= _THIN and self.casts(operand) < self.runs(matmul)
        ]

    def gain(self, matmul: Op) -> float:
        """The time that narrowing would save, which is negative for a loss."""
        shape, runs = matmul.output.shape, self.runs(matmul)
        products = sizes.estimate(*shape, matmul.inputs[0].shape[-1])
        has_vector = 1 in shape[-2:]
        saved = products * (-_VECTOR_LOSS if has_vector else self.tile_gain)
        is_memory_bound = self.streamed_bytes > (_CACHE_BYTES_FOR_VECTORS if has_vector else _CACHE_BYTES)
        if is_memory_bound and (streamed := self.streamed(matmul)):
            saved = _STREAMING_GAIN * max(sizes.estimate(*operand.shape) for operand in streamed)
        converted = runs * sizes.estimate(*shape)
        converted += sum(self.casts(x) * sizes.estimate(*x.shape) for x in matmul.inputs)
        return runs * saved - _CAST_COST * converted


def objections(program: Block, allowed: list[Node], has_instructions: bool) -> dict[Node, str]:
    """The allowed matmuls that are better left in float32, and why."""
    matmuls = [node for node in allowed if node.op.name == "matmul"]
    estimate = _Estimate(program, [node.op for node in matmuls], has_instructions)
    gains = {node: estimate.gain(node.op) for node in matmuls}
    if sum(gains.values()) >= 0:
        return {}  # leaving out the small ones would need their operands in both dtypes
    cause = "the casts would cost more than it saves"
    if not has_instructions:
        cause = "this CPU has no instructions for it, and memory is not the limit"
    return {node: f"{SKIPPED}: {cause}; `force=True` overrides" for node, gain in gains.items() if gain < 0}
