"""Captures a call into a block of its own, so that a pass can rewrite it before it joins the program."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from plait.capture.core import control, operands
from plait.capture.core.errors import PathEnded
from plait.capture.core.guises import dressed
from plait.capture.core.heap import Cell
from plait.capture.core.joins import Join
from plait.capture.core.objects import Function, Instance, Partial, Transformed, Wrapper
from plait.capture.core.regions import Region
from plait.capture.core.trace import builder, current, is_capturing, refuse
from plait.capture.core.tracers import Array
from plait.capture.python import trees
from plait.capture.python.variables import parameters
from plait.capture.rules.binding import Key
from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options
from plait.graph.autodiff.prepare import Inliner
from plait.ir import maps, primitives
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter

_EXTRA = Cell("what the function returns besides")
_Run = Callable[[dict[Key, Any]], tuple[trees.Tree, Any]]


def transformed(function: Any, transform: Callable[..., Any]) -> Any:
    """A callable for `transform(function, ...)`, which compiles itself unless it is made in compiled code."""
    if not callable(function):
        raise TypeError(f"a function is needed, not a {type(function).__name__}")
    if is_capturing():
        return Transformed(transform, (function,))
    if isinstance(function, Compiled):
        return Compiled(function, function.options, function.strict, transform)
    return Compiled(function, Options(), False, transform)


def parameter_names(function: Any) -> list[str]:
    """Those that can be given by position."""
    if isinstance(function, Wrapper | Transformed):
        return parameter_names(function.function if isinstance(function, Wrapper) else function.args[0])
    if isinstance(function, Partial | functools.partial):
        return parameter_names(function.func)[len(function.args) :]
    if isinstance(function, Instance):
        return parameter_names(function._class.__call__)[1:]
    if isinstance(function, Function) and function.original is None:
        assert function.node is not None
        return parameters(function.node.args)[: len(function.node.args.posonlyargs + function.node.args.args)]
    try:
        every = inspect.signature(
            function.original if isinstance(function, Function) else function
        ).parameters
    except (TypeError, ValueError):
        return []
    return [p.name for p in every.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def copier() -> Rewriter:
    """What emits a rewritten block. An enclosing differentiation still needs to see rules and checkpoints."""
    return Rewriter(builder()) if current().differentiating else Inliner(builder())


def _may_overlap(array: Array, access: Op) -> bool:
    """Whether an operation may touch the memory of this array."""
    own = array.storage.contents
    if "map" in access.attrs and access.inputs[:1] == [own]:
        return not maps.disjoint(array.map, access.map)
    buffers = (x for x in access.inputs if x.is_buffer and access.name != "choose")
    return own.is_buffer and any(x.regions & own.regions for x in buffers)


def _is_dense(array: Array) -> bool:
    order = operands.memory_order([array], array.ndim) or range(array.ndim)
    return operands.is_contiguous(array.viewed(maps.transpose(array.extents, order)))


def _share_memory(first: Array, second: Array) -> bool:
    if first.storage is second.storage:
        return not maps.disjoint(first.map, second.map)
    return second.storage in first.storage.overlapping


class Enclosure:
    """A call as a block, whose parameters are the leaves of `inputs`.

    Its first results are the leaves of `output`. The rest carry whatever else the call leaves behind, such as
    changed attributes.
    """

    def __init__(self, inputs: dict[Key, trees.Tree], run: _Run) -> None:
        """`run` takes copies of the inputs, and gives the output and anything extra."""
        self.inputs, self.primals = inputs, [value for tree in inputs.values() for value in tree.values()]
        self._leaves = [leaf for tree in inputs.values() for leaf in tree.leaves()]
        self._written: list[int] = []
        returns = self._capture(run, in_place=[])
        # An exception must find the writes so far in the caller's arrays, so those cannot be copies. Nor can
        # an array with gaps, as reshaping it may copy.
        has_gaps = not all(_is_dense(self._leaves[k]) for k in self._written)
        if self._written and (has_gaps or any(map(primitives.is_observable, self.block.walk()))):
            returns = self._capture(run, in_place=self._written)
        if not returns:
            Inliner(builder()).inline(self.block, self.primals)
            raise PathEnded

    def _capture(self, run: _Run, in_place: list[int]) -> bool:
        """False if the call always raises."""
        b, location = builder(), builder().location
        self.block, self._join = Block([Value(x.type) for x in self.primals]), Join(Region())
        results, peeker = None, current().peeker
        if peeker is not None:
            peeker.arguments[self.block] = self.primals
        with b.inside(self.block):
            with current().heap.undone() as changes:
                given = [self._stand_in(k, k in in_place) for k in range(len(self._leaves))]
                copies = self.by_input(given, lambda tree, leaves: tree.stand_in(iter(leaves), {}))
                twins = {key: trees.flatten(copy) for key, copy in copies.items()}
                with control.path():
                    self.output, extra = run(copies)
                    results = self.output.values()
                b.location = location
                if not in_place:
                    self._pass_back(given)
                for key, tree in self.inputs.items():
                    tree.adopt_changes(twins[key])
            if results is None:
                return False
            state = {**changes, _EXTRA: extra}
            self._join.widen(state)
            self._join.note_aliases(state)
            self.block.results, self.count = [*results, *self._join.pack(state)], len(results)
        return True

    def _stand_in(self, position: int, is_in_place: bool) -> Any:
        leaf, param = self._leaves[position], self.block.params[position]
        if is_in_place:
            leaf.assign(param)
            return leaf
        copy = trees.like(leaf, param)
        if isinstance(leaf, Array):
            copy.writeable = leaf.writeable
            return dressed(copy, leaf.guise)
        return copy

    def _pass_back(self, copies: list[Any]) -> None:
        """What the function has done to the copies, it has done to the caller's arguments."""
        arrays = {k: leaf for k, leaf in enumerate(self._leaves) if isinstance(leaf, Array)}
        self._written = [k for k in arrays if copies[k].storage.written_in]
        ops = list(self.block.walk())
        writes = [op for op in ops if primitives.written_buffers(op)]
        for k, array in arrays.items():
            others = [other for j, other in arrays.items() if j != k] if k in self._written else []
            is_stale = any(_may_overlap(array, op) for op in (ops if k in self._written else writes))
            if is_stale or any(_share_memory(array, other) for other in others):
                cause = "a differentiated argument shares memory with another array, and one is written"
                refuse(cause, "pass a copy of it")
        for k in self._written:
            arrays[k].assign(copies[k].value)

    def finish(self, results: Sequence[Value]) -> tuple[Any, Any]:
        """The output and the extra, from the results of the block as it was emitted."""
        state = self._join.unpack([], iter(results[self.count :]))
        extra = state.pop(_EXTRA)
        for slot, value in state.items():
            current().heap.set(slot, value)
        return self.output.holding(results[: self.count]), extra

    def by_input(
        self, values: Sequence[Any], build: Callable[[trees.Tree, list[Any]], Any] = trees.Tree.derivative
    ) -> dict[Key, Any]:
        """One item for each leaf of the inputs, in the inputs' structures."""
        supply = iter(values)
        return {key: build(tree, [next(supply) for _ in tree.leaves()]) for key, tree in self.inputs.items()}
