"""Matrix products. Every contraction becomes one `matmul`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, builder, fail
from plait.capture.core.tracers import new_array
from plait.capture.numpy import growth
from plait.capture.numpy.composing import composition
from plait.capture.numpy.ufuncs import call_ufunc, deliver, resolve
from plait.ir import maps, sizes
from plait.ir.graph import Value

_MISMATCH = "shapes {} and {} are not aligned for a matrix product"


def contract(
    left: Value, right: Value, summed: Sequence[tuple[int, int]], batched: Sequence[tuple[int, int]] = ()
) -> Value:
    """Sum over pairs of axes. The batched axes come first, then the rest of `left` and of `right`."""
    b = builder()
    batch, inner = (
        tuple(
            ops.same_extent(left.shape[i], right.shape[j], _MISMATCH, left.shape, right.shape)
            for i, j in pairs
        )
        for pairs in (batched, summed)
    )
    matrices, outer = [], []
    for side, value in enumerate((left, right)):
        leading, paired = [pair[side] for pair in batched], [pair[side] for pair in summed]
        free = [axis for axis in range(len(value.shape)) if axis not in leading + paired]
        outer.append(tuple(value.shape[axis] for axis in free))
        arranged = ops.with_extents(b.transpose(value, leading + free + paired), batch + outer[side] + inner)
        matrices.append(b.reshape(arranged, (*batch, sizes.product(outer[side]), sizes.product(inner))))
    return b.reshape(b.matmul(matrices[0], b.swap_last(matrices[1])), batch + outer[0] + outer[1])


@composition(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    b, first, second = builder(), ops.as_array(x1), ops.as_array(x2)
    if not first.ndim or not second.ndim:
        fail(ValueError("matmul: an input operand does not have enough dimensions"))
    with as_program():
        *operand_types, _ = resolve(np.matmul, (first.dtype, second.dtype, None), None, "same_kind")
    left, right = (ops.value_of(x, ops.supported(dtype)) for x, dtype in zip((first, second), operand_types))
    if second.ndim <= 2 or first.ndim == 1:
        return deliver(contract(left, right, [(first.ndim - 1, max(second.ndim - 2, 0))]), out)
    batch = ops.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    inner = ops.same_extent(left.shape[-1], right.shape[-2], _MISMATCH, left.shape, right.shape)
    left = ops.with_extents(ops.broadcast(left, batch + left.shape[-2:]), (*batch, left.shape[-2], inner))
    right = ops.with_extents(ops.broadcast(right, batch + right.shape[-2:]), (*batch, inner, right.shape[-1]))
    return deliver(b.matmul(left, right), out)


def _promoted(*operands: Any) -> list[Value]:
    arrays = [ops.as_array(x) for x in operands]
    return [ops.value_of(array, ops.common_dtype(*arrays)) for array in arrays]


@composition(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    left, right = _promoted(a, b)
    if not left.shape or not right.shape:
        return deliver(builder().apply("multiply", left, right), out, casting="no")
    if out is not None and not ops.is_contiguous(ops.as_array(out)):
        raise NotNative
    return deliver(
        contract(left, right, [(len(left.shape) - 1, max(len(right.shape) - 2, 0))]), out, casting="no"
    )


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = _promoted(a, b)
    if not isinstance(axes, tuple | list):
        count = ops.static_int(axes)
        axes = (range(-count, 0), range(count))
    first, second = ([ops.static_int(k) for k in (x if ops.is_sequence(x) else [x])] for x in axes)
    ranks = len(left.shape), len(right.shape)
    if len(first) != len(second) or any(
        not -rank <= k < rank for side, rank in zip((first, second), ranks) for k in side
    ):
        raise NotNative
    return new_array(
        contract(left, right, list(zip(ops.to_axes(first, ranks[0]), ops.to_axes(second, ranks[1]))))
    )


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return call_ufunc(np.multiply, ops.as_array(a).ravel()[:, None], ops.as_array(b).ravel(), out=out)


@composition(np.kron)
def kron(a: Any, b: Any) -> Any:
    values = _promoted(a, b)
    rank, emit = max(len(value.shape) for value in values), builder()
    shapes = [(1,) * (rank - len(value.shape)) + value.shape for value in values]
    blocks = tuple(extent for pair in zip(*shapes) for extent in pair)
    factors = (
        emit.view(emit.reshape(value, shape), map=maps.spread(blocks, range(side, 2 * rank, 2)))
        for side, (value, shape) in enumerate(zip(values, shapes))
    )
    return deliver(
        growth.reshaped(emit.apply("multiply", *factors), tuple(m * n for m, n in zip(*shapes))), None
    )
