"""The graph that is painted: a node for each float32 slot of an operation, and an edge for each value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from plait.graph.precision import lists
from plait.graph.precision.policy import MixedPrecision
from plait.ir.builder import convert, uniform
from plait.ir.dtypes import FLOAT16, FLOAT32
from plait.ir.graph import Block, Op, Value
from plait.ir.sizes import Symbol

Colour = Literal["half", "deny", "wide"]
"""Both "deny" and "wide", which is unpainted, run in float32."""
_NO_HALF_FORM = ("call", "complex", "nextafter")


@dataclass(eq=False)
class Node:
    op: Op
    name: str
    listed: str | None
    """The list that it is on."""
    is_eligible: bool = True
    has_half_form: bool = True
    colour: Colour = "wide"
    decided_by: str = ""
    sources: list[Node] = field(default_factory=list)
    users: list[Node] = field(default_factory=list)
    is_returned: bool = False
    holds_state: bool = False

    @property
    def is_convertible(self) -> bool:
        return self.is_eligible and self.has_half_form and self.colour != "deny"

    @property
    def is_input(self) -> bool:
        return self.op.name == "read" and self.op.inputs[0].op is None

    def paint(self, colour: Colour, decided_by: str) -> None:
        if self.colour != colour:
            self.colour, self.decided_by = colour, decided_by


def literal(value: Value) -> Op | None:
    return (uniform(value) or value).made_by("constant")


def unviewed(value: Value) -> Value:
    while (view := value.made_by("view")) and len(view.inputs) == 1:
        value = view.inputs[0]
    return value


def _is_python_number(value: Value) -> bool:
    scalar = uniform(value) or value
    return not scalar.shape and scalar.made_by("cast") is not None


def _is_sum_of_squares(op: Op) -> bool:
    """`x @ x` for a vector is a normalisation statistic, which would soon overflow float16."""
    if op.name != "matmul" or op.output.shape[-2:] != (1, 1):
        return False
    left, right = (unviewed(x) for x in op.inputs)
    first, second = left.made_by("read"), right.made_by("read")
    return left is right or bool(first and second and first.inputs[0] is second.inputs[0])


class Nodes:
    def __init__(self, program: Block, policy: MixedPrecision, outermost: MixedPrecision | None) -> None:
        """`outermost` governs the operations that are not inside a function with a precision of its own."""
        self.policy, self._outermost = policy, outermost
        self.all: list[Node] = []
        self.consumer: dict[Op, Node] = {}
        """The slot that an operation's float32 operands go into."""
        self.producer: dict[Value, Node] = {}
        self._clusters: dict[Symbol, list[Node]] = {}
        for op in program.walk():
            self._add(op)
        self.uses = list(self._uses(program))
        for value, user in self.uses:
            if value in self.producer:
                self.producer[value].users.append(user)
                user.sources.append(self.producer[value])
            if not self._fits(value):
                user.has_half_form = False
        for result in program.results:
            if result in self.producer:
                self.producer[result].is_returned = True
        for cluster in self.clusters:
            if not any(node.op.name == "buffer" for node in cluster):  # the memory is someone else's
                for node in cluster:
                    node.is_eligible = False

    def governs(self, op: Op) -> bool:
        return (op.location.precision or self._outermost) == self.policy

    @property
    def clusters(self) -> list[list[Node]]:
        """Each buffer, with its readers and writers and the buffers that it may be swapped with."""
        return list({id(members): members for members in self._clusters.values()}.values())

    def _node(self, op: Op) -> Node:
        name = "norm" if _is_sum_of_squares(op) else lists.name_of(op, self.policy.added)
        is_eligible = self.governs(op) and not op.location.is_wide
        node = Node(op, name, self.policy.listing(name), is_eligible, op.name not in _NO_HALF_FORM)
        self.all.append(node)
        return node

    def _add(self, op: Op) -> None:
        outputs = [x for x in op.outputs if x.dtype == FLOAT32 and not literal(x)]
        if op.blocks:  # a slot for each carry, so that both ends of a back edge have one colour
            for output in outputs:
                self.producer[output] = self._node(op)
                if op.name == "loop":
                    self.producer[op.blocks[0].params[op.outputs.index(output)]] = self.producer[output]
        elif outputs or any(x.dtype == FLOAT32 and not literal(x) for x in op.inputs):
            node = self.consumer[op] = self._node(op)
            self.producer.update(dict.fromkeys(outputs, node))
            node.is_eligible &= op.name not in ("cast", "check")
            for buffer in (x for x in (*op.inputs, *op.outputs) if x.is_buffer):
                node.is_eligible &= buffer.op is not None  # the caller's arrays keep their dtype
                self._join(node, buffer)

    def _join(self, node: Node, buffer: Value) -> None:
        found = [self._clusters.setdefault(region, []) for region in buffer.regions]
        groups = {id(group): group for group in found}
        cluster, *others = groups.values()
        cluster += [node, *(member for other in others for member in other)]
        if others:
            merged = [region for region, group in self._clusters.items() if id(group) in groups]
            self._clusters.update(dict.fromkeys(merged, cluster))

    def _uses(self, program: Block) -> Iterator[tuple[Value, Node]]:
        for op in program.walk():
            if op.name == "write" and op in self.consumer:
                yield op.inputs[1], self.consumer[op]
                if (buffer := self.producer.get(op.inputs[0])) is not None:  # and so on to its readers
                    self.consumer[op].users.append(buffer)
                    buffer.sources.append(self.consumer[op])
            elif op in self.consumer:
                yield from ((value, self.consumer[op]) for value in op.inputs)
            initial = [op.inputs] if op.name == "loop" else []
            for given in initial + [block.results for block in op.blocks]:
                for value, output in zip(given, op.outputs):
                    if output in self.producer:
                        yield value, self.producer[output]

    def _fits(self, value: Value) -> bool:
        """A literal is converted in place, so it must neither overflow nor vanish."""
        if value.dtype != FLOAT32:
            return True
        if (op := literal(value)) is None:
            # A Python float from outside could be anything, such as 1e-8 or a mask of -1e9.
            return self.policy.dtype != FLOAT16 or not _is_python_number(value)
        wide = op.attrs["value"]
        narrow = convert(convert(wide, self.policy.dtype), FLOAT32)
        return bool(np.all((np.isfinite(narrow) == np.isfinite(wide)) & ((narrow == 0) == (wide == 0))))
