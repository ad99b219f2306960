"""Finds whether the vectors of one decomposition are combined with the values of another."""

from __future__ import annotations

from plait.graph.autodiff.activity import Activity, own_ops
from plait.graph.autodiff.reach import Results
from plait.ir import dtypes
from plait.ir.graph import Block, Op, Value

_DECOMPOSITIONS = ("eigh", "eigvalsh", "svd", "svdvals", "lstsq")


def _values_of(op: Op) -> Value | None:
    """The eigenvalues or singular values, which are the last of its results of the lowest rank."""
    if op.name != "ruled" or op.attrs["site"].name.rpartition(".")[2] not in _DECOMPOSITIONS:
        return None
    return min((x for x in op.outputs[::-1] if dtypes.is_inexact(x.dtype)), key=lambda x: len(x.shape))


def meets_other_values(results: Results, position: int) -> bool:
    """Whether what is made from that result is multiplied by, or solved against, another call's values."""
    block, active, vectors = results._reach.block, results._reach.active, results._values[position]
    values = [x for op in own_ops(block) if op is not vectors.op and (x := _values_of(op)) and x in active]
    if not values:
        return False
    of_vectors, of_values = (Activity(Block(x, block.ops), block.results) for x in ([vectors], values))
    return any(
        any(x in of_vectors for x in op.inputs)
        and any(x in of_values and x not in of_vectors for x in op.inputs)
        for op in own_ops(block)
        if op.name not in ("add", "subtract", "write", "loop") and active.touches(op)
    )
