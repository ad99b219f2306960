"""Whether a loop that would be unrolled had better stay a loop, judged by the code of its first iteration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait.capture.core import containers
from plait.capture.core.arena import arena
from plait.capture.core.forms import site_of
from plait.capture.core.lists import are_alike
from plait.capture.core.objects import Instance
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array
from plait.ir import sizes
from plait.ir.graph import Block, Op

SHORT = 32
_FEW, _MOST_UNROLLED_OPS = 4, 400
_MOST_COPIED = 4096
"""The elements of an array in a list. A loop over the list copies it."""


def is_allowed() -> bool:
    trace, outside = current(), surroundings()
    return trace.may_roll and trace.grows_lists and not (outside.sharding or outside.device)


def _is_small(item: Any) -> bool:
    is_plain = type(item) is Array and item.guise is None
    return is_plain and sizes.at_most(sizes.product(item.extents), _MOST_COPIED)


def has_rows(items: Sequence[Any], depth: int = 0) -> bool:
    """Whether a list of run-time length could hold the items in one form."""
    if all(map(_is_small, items)):
        return len({(x.dtype, x.extents) for x in items}) == 1
    if depth > 2 or not all(isinstance(x, tuple | Instance) and not containers.is_callers(x) for x in items):
        return are_alike(items)
    kinds, rows = zip(*(containers.decompose(x) or (None, ()) for x in items))
    return kinds[0] is not None and len(set(kinds)) == 1 and all(has_rows(x, depth + 1) for x in zip(*rows))


def _weight(code: Sequence[Op]) -> int:
    """In plain operations. Control flow takes longer to compile, and a derivative multiplies it."""
    return len(code) * (1 + any(op.blocks for op in code) * (2 + 2 * bool(current().differentiating)))


def repays(lists: Sequence[Any] | None, length: int, first: Sequence[Op]) -> bool:
    """Constants gain little amid stored containers or control flow. `lists` are those that it runs over."""
    if lists is None or length < 3:
        return False
    code = list(Block(ops=list(first)).walk())
    if arena().counters and any(op.blocks for op in code):
        return len(code) * length > _MOST_UNROLLED_OPS
    if lists:  # ints may be sizes or steps
        return _weight(code) * length > 4 * _MOST_UNROLLED_OPS and not any(type(x[0]) is int for x in lists)
    is_small = all(sizes.at_most(sizes.product(x.shape), SHORT) for op in code for x in op.outputs)
    has_loop = any(op.name == "loop" for op in code)
    return (is_small or has_loop) and length > _FEW and len(code) * length > 2 * _MOST_UNROLLED_OPS


def repays_storing(items: Any, first: Sequence[Op]) -> bool:
    """For a list of objects, over which only a stored list gives a loop. Arrays would lose their shapes."""
    if type(items) is not list or len(items) <= _FEW or not current().may_roll or site_of(items) is None:
        return False
    code = list(Block(ops=list(first)).walk())
    is_long = any(op.blocks for op in code) and len(code) * len(items) > 4 * _MOST_UNROLLED_OPS
    return is_long and not containers.arrays_in(items) and not (is_allowed() and are_alike(items))
