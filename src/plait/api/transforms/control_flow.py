"""Explicit control flow, for code that runs directly on tracers and so cannot branch on data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers, control
from plait.capture.core import operands as ops
from plait.capture.core.heap import Cell
from plait.capture.core.trace import current, is_capturing
from plait.capture.numpy import creation
from plait.capture.python import protocols, trees
from plait.ir import sizes


def _call(function: Any, *args: Any) -> Any:
    return current().language.call(function, args, {}) if is_capturing() else function(*args)


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`."""
    holds = protocols.truth(pred) if is_capturing() else bool(pred)
    return control.branch(holds, lambda: _call(true_fn, *operands), lambda: _call(false_fn, *operands))


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """From `state = init`, repeat `state = body_fn(state)` while `cond_fn(state)`, and give the state."""
    if not is_capturing():
        while cond_fn(init):
            init = body_fn(init)
        return init
    state = Cell("the state of `while_loop`", init)

    def step(_: Any) -> Any:
        current().heap.set(state, _call(body_fn, state.value))
        return protocols.truth(_call(cond_fn, state.value))

    control.loop(None, protocols.truth(_call(cond_fn, init)), step, [state])
    return state.value


def map_leaves(function: Callable[..., Any], *structures: Any) -> Any:
    """Apply a function to the corresponding leaves of tuples, lists and dicts. None stays None."""
    first = structures[0]
    if not isinstance(first, tuple | list | dict):
        return None if first is None else function(*structures)
    parts = [containers.decompose(structure) or (None, []) for structure in structures]
    return containers.compose(
        parts[0][0], [map_leaves(function, *items) for items in zip(*(items for _, items in parts))]
    )


def scan(
    fn: Callable[[Any, Any], Any], init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> Any:
    """Run `carry, y = fn(carry, x)` along the first axis of `xs`, and give `(carry, the ys stacked)`."""
    lengths: list[Any] = [] if length is None else [length]
    map_leaves(lambda x: lengths.append(x.shape[0]), xs)
    if not lengths:
        raise ValueError("`scan` needs `xs` or `length`")
    if is_capturing():  # code that runs directly on tracers may pass constants
        xs = map_leaves(ops.as_array, xs)
    count, carry, ys = lengths[0], Cell("the carry of `scan`", init), []

    def step(k: Any) -> Any:
        return _call(fn, carry.value, map_leaves(lambda x: x[count - 1 - k if reverse else k], xs))

    order = slice(None, None, -1 if reverse else 1)
    if not is_capturing():
        if len(set(lengths)) > 1:
            raise ValueError("the arrays that `scan` runs along have different lengths")
        for k in range(count):
            carry.value, y = step(k)
            ys.append(map_leaves(np.array, y))
        return carry.value, map_leaves(lambda *rows: np.stack(rows[order]), *ys) if ys else None
    for other in lengths[1:]:
        ops.same_extent(
            ops.to_size(count), ops.to_size(other), "the arrays that `scan` runs along have different lengths"
        )
    columns: dict[int, Any] = {}
    outer, found = current().builder.block, list[trees.Tree]()

    def run(k: Any) -> bool:
        new, y = step(k)
        found[:] = [trees.flatten(y, trees.is_numeric)]
        for position, row in enumerate(map(ops.as_array, found[0].leaves())):
            shape, old = (sizes.maximum(ops.to_size(count), 0), *row.extents), columns.get(position)
            if old is None or (old.dtype, old.extents) != (row.dtype, shape):
                with current().builder.back_in(outer):
                    columns[position] = creation.uninitialised(shape, row.dtype)
                    if old is not None:  # the first iteration may have run on its own, with narrower types
                        columns[position][...] = old
            columns[position][count - 1 - k if reverse else k] = row
        current().heap.set(carry, new)
        return True

    control.loop(ops.to_size(count), True, run, [carry])
    return carry.value, found[0].rebuilt(iter(columns.values())) if found else None
