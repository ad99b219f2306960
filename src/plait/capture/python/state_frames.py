"""What the states of a recursion and of a generator share: their steps, and loops that are cut."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple

from plait.capture.core import control, lists
from plait.capture.core import operands as ops
from plait.capture.core.forms import ask_to_store
from plait.capture.core.trace import refuse
from plait.capture.core.tracers import Array, integer
from plait.capture.python import iteration, protocols, subscripts
from plait.capture.python.recursion_states import Step
from plait.capture.python.statements import Frame
from plait.capture.python.stored.making import new
from plait.capture.python.stored.sequences import StoredList
from plait.capture.python.stored.tables import StoredTable, View


class _TableWalk(NamedTuple):
    table: StoredTable
    keys: StoredList
    changes: Any
    name: str


class WalkingFrame(Frame):
    """Runs a state. A subclass says what `jump`, `call` and `step_leave` do."""

    def on_Step(self, node: Step) -> Any:
        if node.name == "call":
            return self.call(node, *node.operands)
        operands = [self.evaluate(x) for x in node.operands]
        self.at(node)
        return self.jump(node) if node.name == "jump" else getattr(self, f"step_{node.name}")(*operands)

    def jump(self, node: Step) -> Any:
        raise NotImplementedError

    def call(self, node: Step, call: Any) -> Any:
        raise NotImplementedError

    def step_builtin(self, value: Any, name: str) -> None:
        if value is not getattr(builtins, name):
            refuse(f"a function calls itself inside a call of `{name}`, which is not the builtin")

    def step_walk(self, items: Any) -> Any:
        """Something that the stack can hold. A range is a slice, with its length as the end."""
        if isinstance(items, range | lists.Range):
            return slice(_unless(0, items.start), protocols.length(items), _unless(1, items.step))
        if isinstance(items, StoredTable | View):
            table, name = (items.table, items.name) if isinstance(items, View) else (items, "keys")
            (keys := new(list)).fill(iteration.collect(table))
            return _TableWalk(table, keys, integer(table._field("changes")), name)
        return _by_position(items)

    def step_length(self, items: Any) -> Any:
        if isinstance(items, _TableWalk):
            items.table.require_unchanged(ops.to_size(items.changes))
            return protocols.length(items.keys)
        return (
            items.stop
            if isinstance(items, slice)
            else control.on_each_option(lambda x: protocols.length(_by_position(x)), items)
        )

    def step_item(self, items: Any, k: Any) -> Any:
        if isinstance(items, _TableWalk):
            key = subscripts.get_item(items.keys, k)
            value = None if items.name == "keys" else subscripts.get_item(items.table, key)
            return {"keys": key, "values": value, "items": (key, value)}[items.name]
        if not isinstance(items, slice):
            return subscripts.get_item(items, k)
        return control.on_each_option(_item_of_range, items.start, items.step, k)


def _item_of_range(start: Any, step: Any, k: Any) -> Any:
    offset = k if step is None else step * k
    return offset if start is None else start + offset


def _unless(usual: int, number: Any) -> Any:
    """The stack would forget a constant, but not None."""
    return None if type(number) is int and number == usual else number


@protocols.lifted
def _by_position(items: Any) -> Any:
    if not isinstance(items, list | tuple | range | lists.Range | Array) and type(items) is not StoredList:
        ask_to_store(*[items] * isinstance(items, dict | set))
        kind = (
            "an iterator"
            if isinstance(items, iteration.OneShot)
            else f"a {protocols.type_of(items).__name__}"
        )
        refuse(
            f"a function calls itself, or is taken up again, inside a loop over {kind}",
            "loop over `list(...)` of it",
        )
    return items
