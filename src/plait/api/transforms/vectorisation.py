"""`vmap`: a function of one example as a function of a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from plait.api.transforms.enclosure import transformed
from plait.capture.core import containers, control, forms, regions
from plait.capture.core import operands as ops
from plait.capture.core.errors import PathEnded
from plait.capture.core.texts import Text
from plait.capture.core.trace import builder, current, fail, refuse
from plait.capture.core.tracers import Array, Opaque, new_array, result
from plait.capture.python import trees
from plait.graph.batching import RaggedBatch, batch, varying_in
from plait.ir.graph import Block, Type, Value


def _frozen(axes: Any) -> Any:
    """Axes in a form that can be hashed, with a dict as a frozenset of its items."""
    if isinstance(axes, dict):
        return frozenset((key, _frozen(item)) for key, item in axes.items())
    if axes is not None and not isinstance(axes, int | tuple | list):
        raise TypeError(f"axes are integers or None, or containers of those, not {axes!r}")
    return tuple(map(_frozen, axes)) if isinstance(axes, tuple | list) else axes


def _leaf_axes(tree: trees.Tree, axes: Any) -> Iterator[int | None]:
    if not isinstance(axes, tuple | frozenset):
        yield from [axes] * len(tree.leaves())
    elif tree.leaves():
        items = (
            [dict(axes).get(key) for key in tree.kind[-1]]
            if isinstance(axes, frozenset) and tree.kind
            else axes
        )
        if tree.kind is None or len(items) != len(tree.children):
            fail(ValueError("the axes given to `vmap` do not have the structure of the values"))
        for child, item in zip(tree.children, items):
            yield from _leaf_axes(child, item)


@dataclass(frozen=True)
class _Vectorised:
    in_axes: Any
    out_axes: Any

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace, b, location = current(), builder(), builder().location
        tree = trees.flatten((args, kwargs), lambda x: isinstance(x, Array))
        axes = list(_leaf_axes(tree, (self.in_axes, 0)))
        mapped = {
            k: leaf.transpose(_to_front(axis, leaf.ndim))
            for k, (leaf, axis) in enumerate(zip(tree.leaves(), axes))
            if axis is not None
        }
        if not mapped:
            fail(ValueError("`vmap` needs at least one array to map over"))
        count, message = (
            next(iter(mapped.values())).extents[0],
            "the mapped axes of `vmap` have different lengths: {} and {}",
        )
        for array in mapped.values():
            count = ops.same_extent(count, array.extents[0], message, (count,), array.extents[:1])
        batches = [ops.with_extents(array.value, (count, *array.extents[1:])) for array in mapped.values()]
        block, output = Block([Value(Type(x.dtype, x.shape[1:])) for x in batches]), None
        around = forms.Region()
        with b.inside(block, repeats=True), trace.heap.undone() as changes, control.path():
            examples = dict(zip(mapped, map(result, block.params)))
            given, named = tree.rebuilt(iter([examples.get(k, leaf) for k, leaf in enumerate(tree.leaves())]))
            output = trees.flatten(trace.language.call(function, given, named), trees.is_numeric)
            _require_stackable(output, around)
            written = [k for k, x in examples.items() if isinstance(x, Array) and x.storage.written_in]
            block.results = [*output.values(), *(examples[k].value for k in written)]
        b.location = location
        if any(not regions.is_same(value, slot.value) for slot, value in changes.items()):
            refuse("a function under `vmap` changes a Python object", "return the new value instead")
        try:
            stacks = batch(b, block, count, batches)
        except RaggedBatch:
            refuse(
                "under `vmap`, the shape of a result depends on the example",
                "use `np.where` in place of a mask",
            )
        if output is None:
            raise PathEnded
        for k, contents in zip(written, stacks[len(stacks) - len(written) :]):
            mapped[k].assign(ops.with_extents(contents, mapped[k].extents))
        out_axes = list(_leaf_axes(output, self.out_axes))
        shared = [value for value, axis in zip(block.results, out_axes) if axis is None]
        if shared and not varying_in(block).isdisjoint(shared):
            refuse("`out_axes` is None for a result that depends on the example", "give that result an axis")
        return output.rebuilt(map(_placed, stacks, out_axes))


def _require_stackable(output: trees.Tree, around: forms.Region) -> None:
    for child in output.children:
        _require_stackable(child, around)
    others = containers.walk(output.original) if output.kind is None and not output.is_leaf else ()
    if any(isinstance(x, Opaque | Text) and not around.outlasts(x) for x in others):
        refuse("a function under `vmap` returns an object, which cannot be stacked", "return its arrays")


def _to_front(axis: int, rank: int) -> list[int]:
    first = ops.to_axis(axis, rank)
    return [first, *(k for k in range(rank) if k != first)]


def _placed(stack: Value, axis: int | None) -> Any:
    if axis is None:
        return new_array(stack)[0]
    order = _to_front(axis, len(stack.shape))
    return new_array(builder().transpose(stack, [order.index(k) for k in range(len(order))]))


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Any:
    """Apply a function along an axis of its arguments, and stack the results.

    `in_axes` is an axis, None for an argument that is shared, or a tuple with one of those for each argument.
    """
    return transformed(fn, _Vectorised(_frozen(in_axes), _frozen(out_axes)))
