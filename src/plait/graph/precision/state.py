"""Finds the operations that hold or update state, which are never narrowed.

A product may round what it is given, as the error goes no further than its result. Rounding an element that
lives on is different: a step of less than 2**-9 of it vanishes, again and again. So whatever carries an
element, with no product, sum or broadcast on the way, stays wide if it leads

    from an input or a loop's state      to an output or a loop's state      return W - step
    from an addition                     to an output or a loop's state      return x @ W - step
    from one addition of whole arrays    to another                          x @ (W - step - step)

where a loop's state is a carry or a buffer that is computed from itself in that way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from plait.graph.precision.nodes import Node, Nodes
from plait.ir import primitives
from plait.ir.dtypes import FLOAT32, is_inexact
from plait.ir.graph import Op, Value

Edges = dict[Node, list[Node]]
_ADDITIONS = ("add", "subtract")
_LINEAR = (*_ADDITIONS, "multiply", "scale", "divide", "negative", "view", "copy", "stop_gradient")
_CARRYING = (
    *_LINEAR,
    *("where", "maximum", "minimum", "fmax", "fmin"),
    *("buffer", "choose", "read", "write", "relayout", "loop", "if"),
)


def _is_broadcast(op: Op | None) -> bool:
    return op is not None and op.name in ("view", "read") and not (op.map.injective or primitives.lookups(op))


def _passes_elements(node: Node) -> bool:
    return node.op.name not in ("matmul", "reduce", "call") and not _is_broadcast(node.op)


def _is_spread(value: Value, op: Op) -> bool:
    """Whether an operand of an elementwise operation is smaller than its result."""
    return _is_broadcast(value.op) or (not value.shape and not op.blocks and any(x.shape for x in op.outputs))


def _reached(starts: Iterable[Node], edges: Edges, may_enter: Callable[[Node], bool]) -> set[Node]:
    """With the starts."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = {node for node in edges[waiting.pop()] if node not in found and may_enter(node)}
        found |= new
        waiting += new
    return found


def _beyond_cycles(nodes: Iterable[Node], forwards: Edges, backwards: Edges) -> set[Node]:
    """What is on a cycle or follows one, which is what a topological sort cannot place."""
    unplaced = {node: len(backwards[node]) for node in nodes}
    ready = [node for node, count in unplaced.items() if not count]
    while ready:
        del unplaced[node := ready.pop()]
        for later in forwards[node]:
            unplaced[later] -= 1
            ready += [later] * (not unplaced[later])
    return set(unplaced)


def _edges(nodes: Nodes) -> Iterable[tuple[Node, Node]]:
    for value, user in nodes.uses:
        source = nodes.producer.get(value)
        if source and not value.is_buffer and not _is_spread(value, user.op):
            yield source, user
    for cluster in nodes.clusters:
        hub = next((node for node in cluster if node.op.name == "buffer"), None)
        for node in cluster:
            if hub and node is not hub:
                yield (hub, node) if node.op.name in ("read", "call") else (node, hub)


def _converts(values: Iterable[Value]) -> bool:
    return any(x.dtype != FLOAT32 and is_inexact(x.dtype) and x.dtype.itemsize > 2 for x in values)


def state_of(nodes: Nodes) -> set[Node]:
    forwards, backwards = defaultdict[Node, list[Node]](list), defaultdict[Node, list[Node]](list)
    for source, user in _edges(nodes):
        if _passes_elements(user):
            forwards[source].append(user)
            backwards[user].append(source)
    callers = {
        x for cluster in nodes.clusters if all(x.op.name != "buffer" for x in cluster) for x in cluster
    }
    passing = list(filter(_passes_elements, nodes.all))
    inputs = [x for x in passing if x.op.name == "read" and x in callers]
    inputs += [x for x in nodes.all if x.op.name == "call" or _converts(x.op.inputs[: not x.op.blocks])]
    outputs = [
        x
        for x in passing
        if x.is_returned
        or (x.op.name == "write" and x in callers)
        or (not x.op.blocks and _converts(x.op.outputs))
        or any(user.op.name == "call" for user in x.users)
    ]
    repeating = _beyond_cycles(nodes.all, forwards, backwards)
    before_cycles = _beyond_cycles(nodes.all, backwards, forwards)
    ends = {*outputs, *before_cycles}

    def carries(node: Node) -> bool:
        return node.op.name in _CARRYING

    additions = [node for node in nodes.all if node.op.name in _ADDITIONS]
    whole = {node for node in additions if not any(_is_spread(x, node.op) for x in node.op.inputs)}
    updates = _reached(additions, forwards, carries) & _reached(ends, backwards, carries)
    feeding = _reached((x for node in whole for x in backwards[node] if carries(x)), backwards, carries)
    repeated = _reached(whole, forwards, carries) & feeding
    updates |= repeated | {user for node in repeated for user in forwards[node] if user in whole}
    # What only starts a loop that replaces it, as in `h = tanh(h @ W)`, does not reach the loop's result.
    surviving = _reached(inputs, forwards, lambda node: node.op.name != "loop") | repeating
    state = updates | (surviving & _reached(ends | updates, backwards, bool))
    state |= _reached(inputs, forwards, bool) & _reached(before_cycles | updates, backwards, bool)
    # The step itself, as in `rate * slope`, might vanish in float16.
    steps = (node for node in state if node.op.name in _ADDITIONS)
    return state | _reached(steps, backwards, lambda node: node.op.name in _LINEAR)
