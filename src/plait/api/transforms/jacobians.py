"""`jacobian` and `hessian`: one derivative, batched over all the unit vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plait.api.transforms.differentiation import (
    Differentiation,
    Wrt,
    argument_keys,
    checked_wrt,
    grad,
    in_wrt_order,
    keyed,
)
from plait.api.transforms.enclosure import Enclosure, copier, transformed
from plait.api.transforms.sparse_jacobians import SparseJacobian
from plait.capture.core.trace import builder, current
from plait.capture.python import trees
from plait.graph.batching import batch
from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.graph import Block, Value


class _Rows(list[sizes.Size]):
    pass


def pullback_count() -> sizes.Size:
    """For a built-in rule that is being used: how many cotangents its pullback will be given."""
    return (current().part(_Rows) or [1])[-1]


def _basis(values: Sequence[Value]) -> tuple[sizes.Size, list[sizes.Size], list[Value]]:
    """How many elements some arrays have, where each array's start, and a batch of all the unit vectors."""
    b, counts = builder(), [sizes.product(value.shape) for value in values]
    total, starts, units = sizes.total(counts), [sizes.total(counts[:k]) for k in range(len(counts))], []
    for value, start in zip(values, starts):
        shape = (total, *value.shape)
        flat = b.index(maps.IndexMap(shape, (start + maps.flatten(maps.positions(shape)[1:], value.shape),)))
        units.append(b.cast(b.apply("equal", b.iota(shape), flat), value.dtype))
    return total, starts, units


def _rows(stacked: Value, start: sizes.Size, shape: sizes.Shape) -> Value:
    """The rows of one array's unit vectors, with that array's axes in place of the batch."""
    whole = (*shape, *stacked.shape[1:])
    place = maps.positions(whole)
    indices = (start + maps.flatten(place[: len(shape)], shape), *place[len(shape) :])
    return builder().view(stacked, map=maps.IndexMap(whole, indices))


def _suits_forward_mode(call: Enclosure) -> bool:
    block, outputs = call.block, call.block.results[: call.count]
    if any(x.dtype.kind == "c" for x in block.params) or any(op.name == "ruled" for op in block.walk()):
        return False
    columns, rows = (sum(sizes.estimate(*x.shape) for x in side) for side in (block.params, outputs))
    return columns < rows and not _has_effects(block)


def _has_effects(block: Block) -> bool:
    written = primitives.written_regions(block.ops)
    calls = any(op.name == "call" and primitives.is_observable(op) for op in block.walk())
    return calls or any(x.is_buffer and x.regions & written for x in block.free_values())


_Entries = list[list[Value]]
"""The derivative of each output by each input."""


def _by_columns(job: Differentiation) -> tuple[list[Value], _Entries]:
    b, call = builder(), job.call
    results = copier().inline(call.block, call.primals)
    count, starts, units = _basis(call.primals)
    with b.inside(Block([Value(x.type) for x in call.primals])) as block:
        moved = zip(job.forward(block.params)[1], results)
        block.results = [b.view(tangent, map=maps.identity(output.shape)) for tangent, output in moved]

    def entry(stack: Value, start: sizes.Size, primal: Value) -> Value:
        value, rank = _rows(stack, start, primal.shape), len(primal.shape)
        return b.transpose(value, [*range(rank, len(value.shape)), *range(rank)])

    stacks = batch(b, block, count, units)
    return results, [[entry(stack, *column) for column in zip(starts, call.primals)] for stack in stacks]


def _by_rows(job: Differentiation) -> tuple[list[Value], _Entries]:
    b, wanted = builder(), current().part(_Rows)
    wanted.append(sizes.total(sizes.product(x.shape) for x in job.call.block.results[: job.call.count]))
    try:
        results, pullback = job.reverse()
    finally:
        wanted.pop()
    outputs = results[: job.call.count]
    count, starts, units = _basis(outputs)
    with b.inside(Block([Value(x.type) for x in outputs])) as block:
        block.results = pullback.emit(copier(), block.params)
    stacks = of_complex = batch(b, block, count, units)
    if any(x.dtype.kind == "c" for x in outputs):  # the imaginary parts of the outputs take a second pass
        turned = [
            b.apply("multiply", x, b.constant(1j, x.dtype)) if x.dtype.kind == "c" else x for x in units
        ]
        parts = zip(stacks, batch(b, block, count, turned))
        of_complex = [b.apply("complex", *map(_real_part, pair)) for pair in parts]
    entries = [
        [_rows(stack, start, output.shape) for stack in (of_complex if output.dtype.kind == "c" else stacks)]
        for start, output in zip(starts, outputs)
    ]
    return results, entries


def _real_part(x: Value) -> Value:
    return builder().apply("real", x) if x.dtype.kind == "c" else x


@dataclass(frozen=True)
class _Jacobian:
    wrt: Wrt

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments = keyed(args, kwargs)
        keys = argument_keys(function, self.wrt, arguments)
        job = Differentiation(function, arguments, keys)
        results, entries = (_by_columns if _suits_forward_mode(job.call) else _by_rows)(job)
        job.call.finish(results)

        def of_output(output: Value, row: list[Value]) -> Any:
            if not dtypes.is_inexact(output.dtype):
                return None
            leaves = [trees.like(None, entry) for entry in row]
            by_key = job.call.by_input(leaves, lambda tree, own: tree.rebuilt(iter(own), lambda _: None))
            return in_wrt_order(by_key, keys, self.wrt)

        return job.call.output.rebuilt(map(of_output, results, entries), lambda _: None)


def jacobian(fn: Callable[..., Any], wrt: Any = 0, *, sparse: bool = False) -> Any:
    """The derivative of the result by the argument, with the shape `result.shape + argument.shape`.

    With `sparse`, it is SciPy's CSR array of the shape `(result.size, argument.size)`.
    """
    if sparse and isinstance(wrt, tuple | list):
        raise TypeError("a sparse derivative is taken by one argument")
    return transformed(fn, (SparseJacobian if sparse else _Jacobian)(checked_wrt(wrt)))


def hessian(fn: Callable[..., Any], wrt: Any = 0, *, sparse: bool = False) -> Any:
    """The Jacobian of the gradient."""
    return jacobian(grad(fn, wrt), wrt, sparse=sparse)
