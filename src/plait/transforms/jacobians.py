"""`jacobian` and `hessian`: one derivative, batched over all the unit vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plait.autodiff.batching import batch
from plait.capture import trees
from plait.capture.rules.uses import Key
from plait.capture.trace import builder, refuse
from plait.ir import maps, primitives, sizes
from plait.ir.graph import Block, Value
from plait.transforms.differentiation import (
    Differentiation,
    Wrt,
    argument_keys,
    checked_wrt,
    grad,
    in_wrt_order,
)
from plait.transforms.enclosure import Enclosure, copier, transformed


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
    if any(x.dtype.kind == "c" for x in (*outputs, *block.params)):
        return True
    counts = [sum(sizes.estimate(*x.shape) for x in side) for side in (block.params, outputs)]
    return (
        counts[0] < counts[1]
        and not any(op.name == "ruled" for op in block.walk())
        and not _has_effects(block)
    )


def _has_effects(block: Block) -> bool:
    written = primitives.written_regions(block.ops)
    calls = any(op.name == "call" and primitives.is_observable(op) for op in block.walk())
    return calls or any(x.is_buffer and x.regions & written for x in block.free_values())


@dataclass(frozen=True)
class _Jacobian:
    wrt: Wrt

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments: dict[Key, Any] = {**dict(enumerate(args)), **kwargs}
        b, keys = builder(), argument_keys(function, self.wrt, arguments)
        job = Differentiation(function, arguments, keys)
        call, is_forward = job.call, _suits_forward_mode(job.call)
        if is_forward and _has_effects(call.block):
            refuse("the Jacobian of a complex function needs forward mode, which would repeat its effects")
        results, pullback = (copier().inline(call.block, call.primals), None) if is_forward else job.reverse()
        outputs = results[: call.count]
        count, starts, units = _basis(call.primals if is_forward else outputs)
        with b.inside(Block([Value(x.type) for x in (call.primals if is_forward else outputs)])) as block:
            if pullback is not None:
                block.results = pullback.emit(copier(), block.params)
            else:
                moved = zip(job.forward(block.params)[1], outputs)
                block.results = [
                    b.view(tangent, map=maps.identity(output.shape)) for tangent, output in moved
                ]
        stacks = batch(b, block, count, units)

        def entry(row: int, column: int) -> Any:
            if not is_forward:
                return trees.like(None, _rows(stacks[column], starts[row], outputs[row].shape))
            value, rank = (
                _rows(stacks[row], starts[column], call.primals[column].shape),
                len(call.primals[column].shape),
            )
            return trees.like(None, b.transpose(value, [*range(rank, len(value.shape)), *range(rank)]))

        def of_output(row: int) -> Any:
            entries = [entry(row, column) for column in range(len(call.primals))]
            by_key = call.by_input(entries, lambda tree, own: tree.rebuilt(iter(own), lambda _: None))
            return in_wrt_order(by_key, keys, self.wrt)

        call.finish(results)
        return call.output.rebuilt(map(of_output, range(call.count)), lambda _: None)


def jacobian(fn: Callable[..., Any], wrt: Any = 0) -> Any:
    """The derivative of each element of the result by each of the argument: shape `result.shape + argument.shape`."""
    return transformed(fn, _Jacobian(checked_wrt(wrt)))


def hessian(fn: Callable[..., Any], wrt: Any = 0) -> Any:
    """The Jacobian of the gradient."""
    return jacobian(grad(fn, wrt), wrt)
