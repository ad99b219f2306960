"""Captures a call into a block of its own, so that a pass can rewrite it before it joins the program."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from plait.autodiff.prepare import Inliner
from plait.capture import control, trees
from plait.capture.errors import PathEnded
from plait.capture.forms import Region
from plait.capture.heap import Cell
from plait.capture.joins import Join
from plait.capture.objects import Function, Instance, Partial, Transformed, Wrapper
from plait.capture.python.variables import parameters
from plait.capture.rules.uses import Key
from plait.capture.trace import builder, current, is_capturing, refuse
from plait.capture.tracers import Array
from plait.dispatch import Compiled
from plait.ir.graph import Block, Value
from plait.ir.rewrite import Rewriter
from plait.pipeline import Options

_EXTRA = Cell("what the function returns besides")


def transformed(function: Any, transform: Callable[..., Any]) -> Any:
    """A callable for `transform(function, ...)`, which compiles itself unless it is made in compiled code."""
    if not callable(function):
        raise TypeError(f"a function is needed, not a {type(function).__name__}")
    if is_capturing():
        return Transformed(transform, (function,))
    return Compiled(
        function, function.options if isinstance(function, Compiled) else Options(), True, transform
    )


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


class Enclosure:
    """The block's parameters are the leaves of `inputs`. Its first results are the leaves of `output`; the rest
    carry whatever else the call leaves behind, such as changed attributes.
    """

    def __init__(
        self, inputs: dict[Key, trees.Tree], run: Callable[[dict[Key, Any]], tuple[trees.Tree, Any]]
    ) -> None:
        """`run` takes copies of the inputs, and gives the output and anything extra."""
        trace, b = current(), builder()
        self.inputs, self.primals = inputs, [value for tree in inputs.values() for value in tree.values()]
        self.block, self._join, location = (
            Block([Value(x.type) for x in self.primals]),
            Join(Region()),
            b.location,
        )
        finished = False
        with b.inside(self.block):
            with trace.heap.undone() as changes, control.path():
                supply = iter(self.block.params)
                copies = {
                    key: tree.holding([next(supply) for _ in tree.leaves()]) for key, tree in inputs.items()
                }
                twins = {key: trees.flatten(copy, trees.is_inexact) for key, copy in copies.items()}
                self.output, extra = run(copies)
                results = self.output.values()
                b.location = location
                self._pass_back(twins)
                finished = True
            if finished:
                state = {**changes, _EXTRA: extra}
                self._join.widen(state)
                self._join.note_aliases(state)
                self.block.results = [*results, *self._join.pack(state)]
        if not finished:
            Inliner(b).inline(self.block, self.primals)
            raise PathEnded
        self.count = len(results)

    def _pass_back(self, twins: dict[Key, trees.Tree]) -> None:
        """What the function has done to the copies, it has done to the caller's arguments."""
        pairs = [
            pair for key, tree in self.inputs.items() for pair in zip(tree.leaves(), twins[key].leaves())
        ]
        changed = [
            (leaf, copy) for leaf, copy in pairs if isinstance(copy, Array) and copy.storage.written_in
        ]
        used = [x for x in self.block.free_values() if x.is_buffer] if changed else []
        for leaf, _ in changed:
            contents = leaf.storage.contents
            others = [x.storage.contents for x, _ in pairs if isinstance(x, Array) and x is not leaf] + used
            if any(
                x is contents or (x.is_buffer and contents.is_buffer and x.regions & contents.regions)
                for x in others
            ):
                refuse(
                    "a differentiated argument is written, and shares memory with another array",
                    "pass a copy of it",
                )
        for leaf, copy in changed:
            leaf.assign(copy.value)
        for key, tree in self.inputs.items():
            tree.adopt_changes(twins[key])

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
