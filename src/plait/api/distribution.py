"""`shard`, `gather` and `from_local`: moving arrays on to a mesh, between layouts, and off it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.api.device_array import DeviceArray
from plait.api.eager import compiled
from plait.api.sharded_array import ShardedArray
from plait.api.transforms.control_flow import map_leaves
from plait.capture.core import operands as ops
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import as_program, builder, is_capturing
from plait.capture.core.tracers import Array, new_array
from plait.mesh import world
from plait.mesh.agreement import require_same
from plait.mesh.digests import digest
from plait.mesh.layouts import UNSHARDED, Layout


def _as_layout(layout: Any) -> Layout:
    if not isinstance(layout, Layout | str):
        raise TypeError(f"a Layout is needed, not a {type(layout).__name__}: write `Layout(axes, mesh)`")
    return Layout.parse(layout) if isinstance(layout, str) else layout


def shard(x: Any, layout: Layout | str) -> Any:
    """A copy, with this layout, of an array that every rank has or of a sharded one.

    It works in compiled code too.
    """
    if is_capturing():
        array = ops.as_array(x)
        with as_program():
            layout = _as_layout(layout)
            layout.require_rank(array.ndim)
        return surroundings().laid_out(array.value, layout, ShardedArray)
    layout = _as_layout(layout)
    if isinstance(x, ShardedArray):
        layout.require_rank(x.ndim)
        if x.layout.mesh == layout.mesh:
            return compiled(shard)(x, layout)
        x = x.gathered()
    x = np.asarray(x)
    rank = world.rank_in(layout.mesh)
    world.agree(layout.mesh, f"sharding a {x.dtype} array of shape {x.shape} as {layout}")
    if layout.mesh.size > 1 and not x.dtype.hasobject:
        require_same([x], lambda _: f"the {x.dtype} array of shape {x.shape} that is being sharded")
    return ShardedArray(np.array(x[layout.block(x.shape, rank)], order="C"), layout, x.shape)


def gather(x: Any) -> Any:
    """The whole array, as a plain ndarray on every rank; or a container of such. Every rank must call it."""
    if isinstance(x, Array):
        return new_array(builder().relayout(x.value, (), is_gather=True)) if surroundings().sharding else x
    if isinstance(x, tuple | list | dict):
        return map_leaves(gather, x)
    return x.gathered() if isinstance(x, ShardedArray) else x


def _joined_shape(shapes: Sequence[Sequence[int]], layout: Layout) -> tuple[int, ...]:
    """The global shape, given each rank's. Ranks along the other mesh axes repeat an axis's blocks."""
    mesh, extents = layout.mesh, []
    for name, lengths in zip(layout.axes, zip(*shapes)):
        blocks = 1 if name == UNSHARDED else mesh.length(name)
        extents.append(sum(lengths) * blocks // mesh.size)
    return tuple(extents)


def _require_equal_copies(block: Any, layout: Layout) -> None:
    mesh = layout.mesh
    copying = tuple(name for name in mesh.axis_names if name not in layout.axes and mesh.length(name) > 1)
    if not copying or block.dtype.hasobject:
        return
    digests: dict[tuple[int, ...], tuple[int, bytes]] = {}
    for rank, theirs in enumerate(world.world().everyone.allgather(digest([np.asarray(block)]))):
        place = tuple(mesh.coordinate(name, rank) for name in layout.axes if name != UNSHARDED)
        first, expected = digests.setdefault(place, (rank, theirs))
        if theirs != expected:
            raise world.RanksDisagree(
                f"ranks {first} and {rank} give different blocks, but the layout makes them copies of one: "
                f"cut an axis along {' and '.join(copying)}, or give them the same values"
            )


def from_local(block: Any, layout: Layout | str, shape: Sequence[int] | None = None) -> ShardedArray:
    """A sharded array made of each rank's own block, which is not copied if it is in C order.

    `layout.block(shape, rank)` says which block that must be. By default the shape is inferred.
    """
    layout, is_resident = _as_layout(layout), isinstance(block, DeviceArray)
    if not (is_resident and block.flags.c_contiguous):
        block = block.copy() if is_resident else np.asarray(block, order="C")
    mesh = layout.mesh
    world.rank_in(mesh)
    shape = None if shape is None else tuple(map(operator.index, shape))
    world.agree(mesh, f"joining {block.dtype} blocks of rank {block.ndim} as {layout}, to shape {shape}")
    layout.require_rank(block.ndim)
    shapes = world.world().everyone.allgather(block.shape) if mesh.size > 1 else [block.shape]
    if shape is None:
        shape = _joined_shape(shapes, layout)
    for rank, have in enumerate(shapes):
        wanted = tuple(part.stop - part.start for part in layout.block(shape, rank))
        if have != wanted:
            raise ValueError(
                f"rank {rank} has a block of shape {have}, "
                f"but its block of an array of shape {shape} has shape {wanted}"
            )
    _require_equal_copies(block, layout)
    return ShardedArray(block, layout, shape)
