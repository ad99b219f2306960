"""Recursion whose depth depends on data, as a loop over states. Each variable of each state is a column."""

from __future__ import annotations

import ast
import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any

from plait.capture.core import control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Family, Need, Stored, arena
from plait.capture.core.columns import Column, Ints
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.objects import Function, Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.regions import Region, is_same
from plait.capture.core.trace import builder, current, refuse, require
from plait.capture.core.tracers import Array, integer
from plait.capture.python import iteration, protocols, subscripts
from plait.capture.python.recursion_states import RESULT, Step, states_of
from plait.capture.python.statements import Frame
from plait.capture.python.stored.items import frozen, thawed
from plait.capture.python.stored.making import site_here
from plait.capture.python.stored.sequences import StoredList
from plait.capture.python.variables import assigned, parameters, variables_of
from plait.ir.graph import INDEX, Value
from plait.ir.sizes import Size

_DONE = -1
_MOST_UNROLLED_CALLS = 128
_DEEPEST_UNROLLED, _DEEPEST_UNROLLED_ON_DATA = 24, 3
Bind = Callable[[Function, ast.arguments, tuple[Any, ...], dict[str, Any]], dict[str, Any]]


class Entries(list[tuple[Any, int]]):
    """The definitions that are being followed, each with the number of blocks that were open."""

    limit: Size | None = None


def site_of(definition: Any, file: str) -> Any:
    return "recursion", file, definition.lineno, definition.col_offset


def limit_unrolling(function: Function) -> None:
    """Gives up soon on a recursion that a stack might serve."""
    depths = [blocks for node, blocks in current().part(Entries) if node is function.node]
    is_long = len(set(depths)) > _DEEPEST_UNROLLED_ON_DATA or len(depths) > _DEEPEST_UNROLLED
    is_long |= current().recursive_calls > _MOST_UNROLLED_CALLS
    if depths and is_long and arena().knowledge and isinstance(function.node, ast.FunctionDef):
        arena().note(Need.ASKED, [site_of(function.node, function.file)])
        refuse(
            "this recursion cannot be unrolled, nor run on a stack", "make the function call itself directly"
        )


def _recursion_limit() -> Size:
    entries, outside = current().part(Entries), surroundings()
    if entries.limit is None:
        source = outside.guards.bind(f"{outside.guards.constant(sys.getrecursionlimit)}()")
        entries.limit = outside.param(Value(INDEX, 0, 2**31), source).size
    return entries.limit


class Machine:
    def __init__(self, function: Function, bound: dict[str, Any], bind: Bind) -> None:
        assert isinstance(function.node, ast.FunctionDef)
        self.function, self.definition, self.bind = function, function.node, bind
        self.states = states_of(function.node)
        self.stack: Family = arena().family(("stack", site_here()), Stored, object)
        self.region, changing = Region(), assigned(function.node.body)
        self.steady = {x: v for x, v in bound.items() if x not in changing and not self.stack.knows(x)}
        """The variables that only ever have one value, from outside, and so need no place on the stack."""
        self.stacked: set[str] = {RESULT}
        self.bound, self.returns = bound, Ints(self.stack, "return to")
        self.depth: Size = 0

    def column(self, state: int, name: str) -> Column:
        return Column(self.stack, name if name == RESULT else f"{name} in {state}")

    def put(self, state: int, name: str, depth: Size, value: Any) -> None:
        is_object = not ops.is_scalar(value) and not isinstance(value, slice) and self.region.outlasts(value)
        if is_object and name not in self.stacked and not self.stack.knows(name):
            self.steady.setdefault(name, value)
        if name not in self.steady:
            self.stacked.add(name)
            self.column(state, name).put(depth, frozen(value, self.column(state, name)))
        elif not is_same(value, self.steady[name]):
            self.stack.learn(name)

    def get(self, state: int, name: str) -> Any:
        if name in self.steady:
            return self.steady[name]
        return thawed(self.column(state, name).get(0 if name == RESULT else self.depth))

    def enter(self, bound: dict[str, Any], depth: Size, return_to: int) -> tuple[Any, Any]:
        self.returns.add(depth, return_to)
        for name in parameters(self.states[0].args):
            self.put(0, name, depth, bound.get(name, UNBOUND))
        return 0, integer(depth)

    def run_state(self, number: int) -> Any:
        frame = _StateFrame(self, number)
        for name in parameters(self.states[number].args):
            frame.cells[name].value = self.get(number, name)
        return frame.run()

    def run(self) -> Any:
        place, location = (
            Cell("the state of a recursion", self.enter(self.bound, 0, _DONE)),
            builder().location,
        )

        def step(_: Any) -> Any:
            state, self.depth = map(ops.to_size, place.value)
            cases = [functools.partial(self.run_state, k) for k in range(len(self.states))]
            current().heap.set(place, control.switch(builder().size(state), cases))
            builder().location = location
            return place.value[0] != _DONE

        control.loop(None, True, step)
        return self.get(0, RESULT)


class _StateFrame(Frame):
    """Each way out of a state gives the next one, and the depth of its frame."""

    def __init__(self, machine: Machine, number: int) -> None:
        super().__init__(machine.function, variables_of(machine.states[number]))
        self.machine = machine

    def on_Step(self, node: Step) -> Any:
        if node.name == "call":
            return self.call(node, *node.operands)
        operands = [self.evaluate(x) for x in node.operands]
        self.at(node)
        return self.jump(node) if node.name == "jump" else getattr(self, f"step_{node.name}")(*operands)

    def jump(self, node: Step) -> Any:
        assert node.target is not None
        for name in node.live:
            self.machine.put(node.target, name.id, self.machine.depth, self.cells[name.id].value)
        return node.target, integer(self.machine.depth)

    def call(self, node: Step, call: Any) -> Any:
        machine, (callee, args, kwargs) = self.machine, self.parts_of_call(call)
        staying = self.jump(node)

        def with_callee(function: Any) -> Any:
            if isinstance(function, Partial) and not function.keywords:
                function, first = function.func, function.args
            else:
                first = ()
            if function is not machine.function:
                machine.put(0, RESULT, 0, self.trace.language.call(function, (*first, *args), kwargs))
                return staying
            bound = machine.bind(function, machine.definition.args, (*first, *args), kwargs)
            has_room = builder().compare("less", machine.depth + 1, _recursion_limit())
            require(has_room, lambda: RecursionError("maximum recursion depth exceeded"))
            return machine.enter(bound, machine.depth + 1, staying[0])

        return control.on_each_option(with_callee, callee)

    def step_leave(self, result: Any) -> Any:
        self.machine.put(0, RESULT, 0, result)
        return integer(self.machine.returns[self.machine.depth]), integer(self.machine.depth - 1)

    def step_builtin(self, value: Any, name: str) -> None:
        if value is not getattr(builtins, name):
            refuse(f"a function calls itself inside a call of `{name}`, which is not the builtin")

    def step_walk(self, items: Any) -> Any:
        """Something that the stack can hold. A range is a slice, with its length as the end."""
        if isinstance(items, range | lists.Range):
            return slice(items.start, protocols.length(items), items.step)
        return _by_position(items)

    def step_length(self, items: Any) -> Any:
        return (
            items.stop
            if isinstance(items, slice)
            else control.on_each_option(lambda x: protocols.length(_by_position(x)), items)
        )

    def step_item(self, items: Any, k: Any) -> Any:
        return items.start + items.step * k if isinstance(items, slice) else subscripts.get_item(items, k)


@protocols.lifted
def _by_position(items: Any) -> Any:
    if not isinstance(items, list | tuple | range | lists.Range | Array) and type(items) is not StoredList:
        kind = (
            "an iterator"
            if isinstance(items, iteration.OneShot)
            else f"a {protocols.type_of(items).__name__}"
        )
        refuse(f"a function calls itself inside a loop over {kind}", "loop over `list(...)` of it")
    return items
