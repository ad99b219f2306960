"""Which values and buffers lie on a path from the differentiated inputs to the differentiated results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from plait.graph.autodiff.partials import is_flat
from plait.ir import dtypes
from plait.ir.graph import OBJECT, Block, Op, Value
from plait.ir.sizes import Symbol

Through = Literal["floats", "integers", "anything"]
# An object may hold floats in any form, bytes and text included. Integers and booleans are steps.
_KINDS = {"floats": "fcO", "integers": "fciuO", "anything": "fciubO"}


def _nodes(value: Value) -> Iterable[Symbol]:
    """A buffer is active as a whole, for all time, together with whatever it may overlap."""
    return value.regions if value.is_buffer else (value,)


def _flows(op: Op, with_steps: bool) -> Iterator[tuple[Value, Value]]:
    """Each pair (source, target) such that a change in the source may change the target."""
    if with_steps:
        yield from ((source, output) for source in op.uses() for output in op.outputs)
    if op.name == "write":
        yield op.inputs[1], op.inputs[0]
    elif op.name == "loop":
        (body,) = op.blocks
        for given in (op.inputs, body.results):
            for receivers in (body.params, op.outputs):
                yield from zip(given[1:], receivers[1:])
    elif op.name in ("if", "checkpoint"):
        for block in op.blocks:
            yield from zip(block.results, op.outputs)
    elif op.name == "attach":
        yield from ((source, output) for source in op.inputs[len(op.outputs) :] for output in op.outputs)
    elif op.name != "choose" and not is_flat(op):
        sources = op.inputs + (op.blocks[0].free_values() if op.blocks else [])
        yield from ((source, output) for source in sources for output in op.outputs)


def _own_blocks(op: Op) -> list[Block]:
    """Not those that bring their own derivative, nor those that only tidy up before an exception."""
    return [] if op.name in ("attach", "ruled") or op.attrs.get("is_passive") else op.blocks


def own_ops(block: Block) -> Iterator[Op]:
    """The operations, at any depth, that are differentiated one by one."""
    for op in block.ops:
        yield op
        for inner in _own_blocks(op):
            yield from own_ops(inner)


def _stored_in_objects(calls: Sequence[Op]) -> Iterator[tuple[Value, Value]]:
    """What a call stores in an object, it may store in those that the object was made from."""
    for op in calls:
        holders = [op.inputs[position] for position in op.attrs["callee"].keeps]
        for holder in holders:
            yield from ((source, holder) for source in op.inputs)
            if (maker := holder.op) and not (maker.name == "call" and maker.attrs["callee"].hands_over):
                origins = (*maker.inputs, *maker.outputs, *(x for k in maker.blocks for x in k.results))
                holders += {x for x in origins if x.type == OBJECT and x not in holders}


def _last_writes(block: Block, results: Sequence[Value]) -> set[Op]:
    """Those that store what a library has made, where nothing reads it afterwards."""
    made = {x for op in block.ops if op.name == "call" for x in op.outputs}
    if not made:
        return set()
    for op in block.ops:
        if op.name == "view" and op.inputs[0] in made:
            made.add(op.output)
    last, read = set(), {region for x in results if x.is_buffer for region in x.regions}
    for op in reversed(block.ops):
        if op.name != "write":
            read.update(region for x in op.uses() if x.is_buffer for region in x.regions)
        elif op.inputs[1] in made and read.isdisjoint(op.inputs[0].regions):
            last.add(op)
    return last


def _reach(edges: dict[Symbol, list[Symbol]], start: Iterable[Value]) -> set[Symbol]:
    pending = [node for value in start for node in _nodes(value)]
    found = set(pending)
    while pending:
        new = [node for node in edges.get(pending.pop(), ()) if node not in found]
        found.update(new)
        pending += new
    return found


class Activity:
    def __init__(self, block: Block, results: Sequence[Value], through: Through = "floats") -> None:
        """The inputs are the block's parameters. Paths `through` more than floats serve for diagnostics."""
        onward: dict[Symbol, list[Symbol]] = defaultdict(list)
        back: dict[Symbol, list[Symbol]] = defaultdict(list)
        unread = _last_writes(block, results)
        flows = (x for op in own_ops(block) if op not in unread for x in _flows(op, through == "anything"))
        stores = _stored_in_objects([op for op in own_ops(block) if op.name == "call"])
        for source, target in (*flows, *stores):
            if all(dtypes.kind(x.dtype) in _KINDS[through] for x in (source, target)):
                for first in _nodes(source):
                    for second in _nodes(target):
                        onward[first].append(second)
                        back[second].append(first)
        self._block, self._onward = block, onward
        self._downstream: dict[Callable[[Op], bool], set[Symbol]] = {}
        self.varied = _reach(onward, block.params)
        self._active = self.varied & _reach(back, results)
        choices = [op.output for op in own_ops(block) if op.name == "choose"]
        while partly := [x for x in choices if x in self and not x.regions <= self._active]:
            self._active.update(*(x.regions for x in partly))  # whichever is chosen needs a derivative

    def __contains__(self, value: Value) -> bool:
        return not self._active.isdisjoint(_nodes(value))

    def follows(self, value: Value, is_source: Callable[[Op], bool]) -> bool:
        """Whether it may depend on an active result of such an operation."""
        if is_source not in self._downstream:
            sources = (x for op in own_ops(self._block) if is_source(op) for x in op.outputs if x in self)
            self._downstream[is_source] = _reach(self._onward, sources)
        return not self._downstream[is_source].isdisjoint(_nodes(value))

    def touches(self, op: Op) -> bool:
        """Whether the operation, or any in its blocks, has something to do with the derivative."""
        if op.name == "write":
            return op.inputs[0] in self
        if op.name == "call" and any(op.inputs[k] in self for k in op.attrs["callee"].keeps):
            return True
        inner = (x for block in _own_blocks(op) for x in block.ops)
        return any(output in self for output in op.outputs) or any(map(self.touches, inner))
