"""Tells a rule which elements of its results go on to affect what is being differentiated.

A cotangent cannot tell that: it is also zero where a factor happens to be. So the results are followed
through views and elementwise operations, and whatever enters anything else counts as used.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from plait.graph.autodiff.activity import Activity, own_ops
from plait.ir import dtypes
from plait.ir.dtypes import BOOL, INT64, DType
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter

_FURTHEST = 6
"""How many operations a result is followed through."""


class Results:
    """The floating-point results of the call whose rule is being applied."""

    def __init__(self, reach: Reach, op: Op) -> None:
        self._reach, self._values = reach, [x for x in op.outputs if dtypes.is_inexact(x.dtype)]
        self.checks: list[Callable[[], None]] = []
        """What the rule adds here runs at the end of the call's block, where `used` is known."""

    def is_used(self, position: int) -> bool:
        return position < len(self._values) and self._values[position] in self._reach.active

    def is_returned(self, position: int) -> bool:
        """Whether some of it is, unchanged, a result of the differentiated function."""
        return self.is_used(position) and self._reach.is_returned(self._values[position])

    def dtype(self, position: int) -> DType:
        return self._values[position].dtype

    def used(self, position: int) -> Value:
        return self._reach.used(self._values[position], _FURTHEST, None)

    def used_singly(self, position: int) -> Value:
        """Leaves out uses that reduce it to a scalar before it has met any other array that varies."""
        return self._reach.used(self._values[position], _FURTHEST, self._values[position])


_results: ContextVar[Results] = ContextVar("results")


def results() -> Results:
    return _results.get()


class Reach:
    def __init__(self, rewriter: Rewriter, block: Block, count: int, active: Activity) -> None:
        self.rewriter, self.block, self.count, self.active = rewriter, block, count, active
        self._pending: dict[Op, Results] = {}
        self._here: set[Op] = set()

    @contextmanager
    def of(self, op: Op) -> Iterator[None]:
        """Around the application of a rule."""
        self._pending[op] = Results(self, op)
        token = _results.set(self._pending[op])
        try:
            yield
        finally:
            _results.reset(token)

    def settle(self, ops: Sequence[Op]) -> None:
        """Once the operations of a block have been rewritten."""
        self._here = set(ops)
        for op in [op for op in self._pending if op in self._here]:
            for check in self._pending.pop(op).checks:
                self.rewriter.builder.location = op.location
                check()

    @functools.cached_property
    def _users(self) -> dict[Value, list[Op | None]]:
        """None stands for being the result of a block."""
        users: dict[Value, list[Op | None]] = defaultdict(list)
        leaving = list(self.block.results[: self.count])
        for op in own_ops(self.block):
            leaving += [x for inner in op.blocks for x in inner.results]
            for x in dict.fromkeys(op.uses() if self.active.touches(op) else ()):
                users[x].append(op)
        for x in leaving:
            users[x].append(None)
        return users

    def is_returned(self, old: Value) -> bool:
        views = (op.output for op in self._users[old] if op is not None and op.name == "view")
        return old in self.block.results[: self.count] or any(map(self.is_returned, views))

    def _is_made_of(self, source: Value, old: Value, reach: int) -> bool:
        if old is source or old not in self.active or not old.shape:
            return True
        if old.op is None or not reach or old.op.name not in (*ELEMENTWISE, "cast", "view"):
            return False
        return all(self._is_made_of(source, x, reach - 1) for x in old.op.inputs)

    def used(self, old: Value, reach: int, source: Value | None) -> Value:
        """A reduction to a scalar does not count if `source` is the only array that varies in it."""
        b, shape = self.rewriter.builder, self.rewriter.shape(old.shape)
        mask = b.full(shape, False, BOOL)
        for op in self._users[old] if old in self.active else ():
            if op is None or op not in self._here or not reach:
                return b.full(shape, True, BOOL)
            if op.name == "view":
                mask = b.apply("bitwise_or", mask, self._through_view(op, reach - 1, source))
            elif op.name in (*ELEMENTWISE, "cast") and op.output.shape == old.shape:
                mask = b.apply("bitwise_or", mask, self._through_elementwise(op, old, reach - 1, source))
            elif (
                op.name != "reduce"
                or op.output.shape
                or not (source and self._is_made_of(source, old, _FURTHEST))
            ):
                return b.full(shape, True, BOOL)
        return mask

    def _through_view(self, op: Op, reach: int, source: Value | None) -> Value:
        b, view, lookups = self.rewriter.builder, self.rewriter.map(op.map), self.rewriter.all(op.inputs[1:])
        counts = b.buffer(b.full(self.rewriter.shape(op.inputs[0].shape), 0, INT64))
        if not lookups and (repeated := view.unused_axes()):  # a broadcast may be far larger than its source
            once = tuple(1 if k in repeated else n for k, n in enumerate(view.shape))
            b.write(counts, b.constant(1, INT64), map=IndexMap(once, view.indices, injective=False))
        else:
            b.write(
                counts, b.cast(self.used(op.output, reach, source), INT64), *lookups, map=view, combine="add"
            )
        return b.apply("not_equal", b.read(counts), b.constant(0, INT64))

    def _through_elementwise(self, op: Op, old: Value, reach: int, source: Value | None) -> Value:
        b, mask, inputs = (
            self.rewriter.builder,
            self.used(op.output, reach, source),
            self.rewriter.all(op.inputs),
        )
        if op.name in ("maximum", "minimum", "fmax", "fmin"):
            is_chosen = b.apply("equal", self.rewriter.value(old), self.rewriter.value(op.output))
        elif op.name == "where" and op.inputs[1] is not op.inputs[2]:
            is_chosen = inputs[0] if old is op.inputs[1] else b.apply("invert", inputs[0])
        else:
            return mask
        return b.apply("bitwise_and", mask, is_chosen)
