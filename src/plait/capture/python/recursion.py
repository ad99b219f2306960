"""Recursion whose depth depends on data, as a loop over states. Each variable of each state is a column."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Family, Need, Stored, arena
from plait.capture.core.columns import Column, Ints
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.objects import Function, Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.regions import Region, is_same
from plait.capture.core.trace import builder, current, refuse, require
from plait.capture.core.tracers import integer, python_number
from plait.capture.python.iteration import Consumer, for_each
from plait.capture.python.recursion_slices import Slices
from plait.capture.python.recursion_states import RESULT, Step, states_of, without_yields
from plait.capture.python.source import definition_of
from plait.capture.python.state_frames import WalkingFrame
from plait.capture.python.stored.items import frozen, thawed
from plait.capture.python.stored.making import site_here
from plait.capture.python.variables import assigned, parameters, variables_of
from plait.ir import maps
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
    if len(set(depths)) > _DEEPEST_UNROLLED_ON_DATA and not arena().knowledge and surroundings().is_symbolic:
        refuse("the depth of this recursion must be known while compiling", kind=NeedsUnrolling)
    if depths and is_long and arena().knowledge and isinstance(function.node, ast.FunctionDef):
        arena().note(Need.ASKED, [site_of(function.node, function.file)])
        refuse(
            "this recursion cannot be unrolled, nor run on a stack", "make each call a statement of its own"
        )


def _recursion_limit() -> Size:
    entries, outside = current().part(Entries), surroundings()
    if entries.limit is None:
        source = outside.guards.bind(f"{outside.guards.constant(sys.getrecursionlimit)}()")
        entries.limit = outside.param(Value(INDEX, 0, 2**31), source).size
    return entries.limit


def refuse_reentry(function: Function) -> NoReturn:
    """It is running on a stack, and has been called by another function. That will be on the stack too."""
    nodes, site = [node for node, _ in current().part(Entries)], site_of(function.node, function.file)
    between = nodes[nodes.index(function.node) + 1 :] if function.node in nodes else []
    arena().note(Need.ASKED, [("through", site, x.name) for x in between if isinstance(x, ast.FunctionDef)])
    refuse("this recursion is through a generator, a lambda or a library function", "rewrite it as a loop")


@dataclass
class _Variable(Column):
    """Its form is its state's own. Its buffers are not, as a frame is in one state at a time."""

    variable: str

    def buffer_key(self) -> str:
        return self.variable

    def holds(self, buffer: Value, position: Size, value: Value) -> bool:
        """A state reads each variable as it starts, and writes it once at most."""
        read = value.made_by("read")
        return read is not None and read.inputs[0] is buffer and read.map == maps.packed(position, ())


class _Member:
    """One of the functions that call each other. Its states are numbered from `first`."""

    def __init__(self, machine: Machine, function: Function, bound: dict[str, Any]) -> None:
        assert isinstance(function.node, ast.FunctionDef)
        self.machine, self.function, self.first = machine, function, len(machine.states)
        definition = without_yields(function.node) if machine.consume else function.node
        self.states, changing = states_of(definition, machine.names), assigned(function.node.body)
        machine.states += [(self, k) for k in range(len(self.states))]
        self.steady = {x: v for x, v in bound.items() if x not in changing and not self.varies(x)}
        """The variables that only ever have one value, from outside, and so need no place on the stack."""
        self.stacked: set[str] = {RESULT}

    def varies(self, name: str) -> bool:
        return self.machine.stack.knows(f"{name} of {self.function.name}")

    def column(self, state: int, name: str) -> Column:
        if name == RESULT:
            return Column(self.machine.stack, name)
        variable = f"{name} of {self.function.name}"
        return _Variable(self.machine.stack, f"{variable} in {state}", variable)

    def put(self, state: int, name: str, depth: Size, value: Any) -> None:
        is_object = not ops.is_scalar(value) and not isinstance(value, slice)
        if (
            is_object
            and self.machine.region.outlasts(value)
            and name not in self.stacked
            and not self.varies(name)
        ):
            self.steady.setdefault(name, value)
        if name not in self.steady:
            self.stacked.add(name)
            value = self.machine.slices.packed(self.column(state, name).buffer_key(), value)
            self.column(state, name).put(depth, frozen(value, self.column(state, name)))
        elif not is_same(value, self.steady[name]):
            self.machine.stack.learn(f"{name} of {self.function.name}")

    def get(self, state: int, name: str) -> Any:
        if name in self.steady:
            return self.steady[name]
        column = self.column(state, name)
        held = thawed(column.get(0 if name == RESULT else self.machine.depth))
        return self.machine.slices.unpacked(column.buffer_key(), held)

    def enter(self, bound: dict[str, Any], depth: Size, return_to: int) -> tuple[Any, Any]:
        self.machine.returns.add(depth, return_to)
        for name in parameters(self.states[0].args):
            self.put(0, name, depth, bound.get(name, UNBOUND))
        return self.first, integer(depth)

    def run_state(self, number: int) -> Any:
        frame = _StateFrame(self, number)
        for name in parameters(self.states[number].args):
            frame.cells[name].value = self.get(number, name)
        return frame.run()


class Machine:
    def __init__(
        self, function: Function, bound: dict[str, Any], bind: Bind, consume: Consumer | None
    ) -> None:
        """`consume` takes the items of a generator."""
        self.consume, self.goes_on = consume, Cell("whether to go on", True)
        known, site = arena().knowledge, site_of(function.node, function.file)
        assert known is not None
        others = (x[2] for x in known.sites if isinstance(x, tuple) and x[:2] == ("through", site))
        self.names, self.bound, self.bind = frozenset([function.__name__, *others]), bound, bind
        if consume and len(self.names) > 1:
            refuse_reentry(function)
        self.stack: Family = arena().family(("stack", site_here()), Stored, object)
        self.region, self.returns = Region(), Ints(self.stack, "return to")
        self.slices = Slices(self.stack, self.region)
        self.depth: Size = 0
        self.states: list[tuple[_Member, int]] = []
        self.members = [_Member(self, function, bound)]

    def member(self, function: Any) -> _Member | None:
        """None for a function that is simply called."""
        if not isinstance(function, Function) or not self.region.outlasts(function):
            return None
        for member in self.members:
            if member.function.name == function.name:
                return member if member.function is function else None
        if function.node is None and function.original is not None:
            function.node = definition_of(function.original)
        if not isinstance(function.node, ast.FunctionDef) or variables_of(function.node).is_generator:
            return None
        if function.__name__ not in self.names or len(self.names) == 1:
            return None
        self.members.append(_Member(self, function, {}))
        return self.members[-1]

    def _from_state(self, state: Any, number: int) -> Any:
        """More states may turn up while those before them are captured."""
        if number == len(self.states):
            control.unreachable()
        member, own = self.states[number]
        is_last = number + 1 == len(self.states) and len(self.members) == len(self.names)
        return control.branch(
            is_last or state == number,
            lambda: member.run_state(own),
            lambda: self._from_state(state, number + 1),
        )

    def run(self) -> Any:
        first, location = self.members[0], builder().location
        place = Cell("the state of a recursion", first.enter(self.bound, 0, _DONE))

        def step(_: Any) -> Any:
            state, self.depth = place.value[0], ops.to_size(place.value[1])
            current().heap.set(place, self._from_state(python_number(builder().size(ops.to_size(state))), 0))
            builder().location = location
            return (place.value[0] != _DONE) & self.goes_on.value

        control.loop(None, True, step)
        return first.get(0, RESULT)


class _StateFrame(WalkingFrame):
    """Each way out of a state gives the next one, and the depth of its frame."""

    def __init__(self, member: _Member, number: int) -> None:
        super().__init__(member.function, variables_of(member.states[number]), member.machine.consume)
        self.member, self.machine = member, member.machine

    def jump(self, node: Step) -> Any:
        assert node.target is not None
        for name in node.live:
            self.member.put(node.target, name.id, self.machine.depth, self.cells[name.id].value)
        return self.member.first + node.target, integer(self.machine.depth)

    def call(self, node: Step, call: Any) -> Any:
        machine, (callee, args, kwargs) = self.machine, self.parts_of_call(call)
        staying = self.jump(node)

        def with_callee(function: Any) -> Any:
            if isinstance(function, Partial) and not function.keywords:
                function, first = function.func, function.args
            else:
                first = ()
            if (member := machine.member(function)) is None:
                result = self.trace.language.call(function, (*first, *args), kwargs)
                if self.consume:
                    for_each(result, self.step_give)
                self.member.put(0, RESULT, 0, None if self.consume else result)
                return staying
            bound = machine.bind(function, function.node.args, (*first, *args), kwargs)
            has_room = builder().compare("less", machine.depth + 1, _recursion_limit())
            require(has_room, lambda: RecursionError("maximum recursion depth exceeded"))
            return member.enter(bound, machine.depth + 1, staying[0])

        return control.on_each_option(with_callee, callee)

    def step_give(self, item: Any) -> Any:
        self.set(self.machine.goes_on, self._hand_over(item))
        return self.machine.goes_on.value

    def step_leave(self, result: Any) -> Any:
        self.member.put(0, RESULT, 0, result)
        return integer(self.machine.returns[self.machine.depth]), integer(self.machine.depth - 1)
