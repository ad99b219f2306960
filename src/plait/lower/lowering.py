"""Turns a planned graph into statements: a kernel for each root, in the order of the program.

Before                                 After
    %n, %y = loop true, %x, count=9        allocate y;  y[i] = x[i] for i
      body(%i, %c):                        loop 9:
        yield true, exp(%c)                    allocate t;  t[i] = exp(y[i]) for i
                                               move t to y
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait.ir import maps, sizes
from plait.ir.graph import NOWHERE, OBJECT, Block, Location, Op, Type, Value, constant_of
from plait.ir.primitives import Callee, written_regions
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Expr, Kernel, Memory, Store
from plait.lower.elements import Elements, address, scalar
from plait.lower.matmuls import build_matmul
from plait.lower.plan import Plan, Root, is_array, loops_over, plan_fusion


def _copy_out(array: Any) -> list[Any]:
    return [np.array(array)]


_COPY_OUT = Callee("", _copy_out)


def _dense(memory: Memory, type: Type) -> s.Strided:
    return s.Strided(memory, type.shape, maps.c_strides(type.shape))


def _choose_alike(chosen: Value, rivals: Iterable[Op]) -> Expr:
    """Whether any of these choices is the same buffer as `chosen`."""
    assert chosen.op is not None
    tests = (
        ex.apply("bitwise_and", _is_chosen(chosen.op, buffer), _is_chosen(rival, buffer))
        for rival in rivals
        for buffer in rival.inputs[1:]
    )
    return functools.reduce(functools.partial(ex.apply, "bitwise_or"), tests)


def _is_chosen(choice: Op, buffer: Value) -> Expr:
    return ex.apply("equal", scalar(choice.inputs[0]), ex.size(choice.inputs[1:].index(buffer)))


class _Lowering:
    def __init__(self, graph: Block, plan: Plan) -> None:
        self.graph, self.plan = graph, plan
        self.program = s.Program([], [], [], [], written_regions(graph.ops))
        self.body = self.program.body
        self.arrays: dict[Value, s.Strided] = {}
        self.chosen = {buffer for op in graph.walk() if op.name == "choose" for buffer in op.inputs}
        """Buffers that have other names, and so cannot move."""
        self.destinations: dict[Value, s.Strided] = {}

    def run(self) -> s.Program:
        for param in self.graph.params:
            if param.is_buffer or param.shape:
                memory = Memory(param.dtype, "argument", param.regions if param.is_buffer else frozenset())
                strides = param.buffer_type.strides if param.is_buffer else maps.c_strides(param.shape)
                self.arrays[param] = s.Strided(memory, param.shape, strides)
            self.program.params.append((param, self.arrays.get(param)))
        for result in self.graph.results:
            known = sizes.all_symbols(result.shape) <= set(self.graph.params)
            type = result.type if known else OBJECT
            self.program.results.append((Memory(type.dtype, "result"), type.shape))
            if known:
                self.destine(result, _dense(self.program.results[-1][0], type))
        self.block(self.graph)
        for result, (memory, _) in zip(self.graph.results, self.program.results):
            self.deliver(result, memory)
        return self.program

    def destine(self, result: Value, array: s.Strided) -> None:
        """A result is computed where the caller will find it. So is a buffer whose last contents are one."""
        read = result.made_by("read")
        if (
            read
            and self.destinations.keys().isdisjoint([result, *read.inputs])
            and self.plan.is_last_contents(read)
        ):
            self.destinations[read.inputs[0]] = self.arrays[result] = array
        self.destinations.setdefault(result, array)

    def deliver(self, result: Value, memory: Memory) -> None:
        location = result.op.location if result.op else NOWHERE
        if memory.dtype != result.dtype:
            handle = Value(OBJECT)
            self.body.append(s.Call(_COPY_OUT, [self.arrays[result]], [(handle, None)], location))
            result = handle
        if result not in self.arrays:
            self.body.append(Kernel((), [Store(memory, 0, scalar(result))], []))
        elif self.arrays[result].memory is not memory:
            loops, index = loops_over(result.shape)
            source = ex.load(self.arrays[result].memory, address(self.arrays[result], index))
            self.body.append(
                Kernel(loops, [Store(memory, maps.flatten(index, result.shape), source)], [location])
            )

    @contextmanager
    def nested(self) -> Iterator[list[s.Statement]]:
        outer, self.body = self.body, []
        yield self.body
        self.body = outer

    def allocate(self, type: Type, location: Location, reason: str) -> s.Strided:
        memory = Memory(type.dtype, "scratch")
        self.body.append(s.Allocate(memory, type.shape, location, reason))
        return _dense(memory, type)

    def home(self, value: Value, location: Location, reason: str) -> s.Strided:
        return self.destinations.get(value) or self.allocate(value.type, location, reason)

    def launch(self, root: Root, location: Location, store: Callable[[Elements], Store]) -> None:
        elements = Elements(self.plan, self.arrays, root)
        built = store(elements)
        elements.lines[location] = None
        if root.matmul:
            self.body.append(build_matmul(elements, root, built))
        else:
            self.body += [*elements.row_buffers, Kernel(root.loops, [built], list(elements.lines))]

    def fill(self, array: s.Strided, root: Root, value: Value, location: Location) -> s.Strided:
        self.launch(
            root, location, lambda e: Store(array.memory, address(array, root.index), e.at(value, root.index))
        )
        return array

    def hand_on(
        self, user: Op | Block, position: int, value: Value, location: Location, reason: str
    ) -> s.Strided:
        """A private copy. Where the original is no longer needed, `memory` turns the copy into a move."""
        array = self.allocate(value.type, location, reason)
        return self.fill(array, self.plan.roots[user, position], value, location)

    def block(self, block: Block) -> None:
        for op in block.ops:
            if hasattr(self, "lower_" + op.name):
                getattr(self, "lower_" + op.name)(op)
            elif not op.output.shape:
                elements = Elements(self.plan, self.arrays, self.plan.roots.get(op.output))
                value = elements.compute(op, ())
                self.body += [*elements.row_buffers, Kernel((), [], list(elements.lines), op.output, value)]
            elif op.output in self.plan.stored and op.output not in self.arrays:
                self.store(op)

    def store(self, op: Op) -> None:
        root, array = (
            self.plan.roots[op.output],
            self.home(op.output, op.location, self.plan.stored[op.output]),
        )
        place = address(array, root.index)

        def element(elements: Elements) -> Expr:
            if op.name != "scan":
                return elements.compute(op, root.index)
            name, step = op.attrs["op"], root.index[op.attrs["axis"]]
            value, loop = elements.at(op.inputs[0], root.index), sizes.as_symbol(step)
            if loop is None:
                return value
            if loop is root.loops[-1]:
                return Expr("running", value.dtype, [value], name, step)
            before = ex.load(array.memory, sizes.substitute(place, {loop: sizes.maximum(step - 1, 0)}))
            first = ex.apply("equal", ex.size(step), ex.size(0))
            return ex.apply("where", first, value, ex.apply(name, before, value))

        self.launch(root, op.location, lambda elements: Store(array.memory, place, element(elements)))
        self.arrays[op.output] = array

    def lower_constant(self, op: Op) -> None:
        if op.output.shape:
            memory = Memory(op.output.dtype, "constant")
            self.program.constants.append((np.ascontiguousarray(op.attrs["value"]), memory))
            self.arrays[op.output] = _dense(memory, op.output.type)

    def lower_buffer(self, op: Op) -> None:
        if op.attrs["growable"]:
            self.arrays[op.output] = _dense(Memory(op.output.dtype, "scratch"), op.output.type)
            self.body.append(s.Reserve(self.arrays[op.output].memory, 1, is_first=True))
            return
        array = self.arrays[op.output] = self.home(op.output, op.location, "it is written in place")
        if op.inputs and op.output.shape:
            self.fill(array, self.plan.roots[op, 0], op.inputs[0], op.location)
        elif op.inputs:
            self.body.append(Kernel((), [Store(array.memory, 0, scalar(op.inputs[0]))], []))

    def lower_choose(self, op: Op) -> None:
        alias = Memory(op.output.dtype, "alias")
        self.arrays[op.output] = s.Strided(alias, op.output.shape, op.output.buffer_type.strides)
        self.body.append(
            s.Choose(alias, scalar(op.inputs[0]), [self.arrays[x].memory for x in op.inputs[1:]])
        )

    def lower_reserve(self, op: Op) -> None:
        self.body.append(s.Reserve(self.arrays[op.inputs[0]].memory, op.attrs["count"]))

    def lower_capacity(self, op: Op) -> None:
        self.body.append(s.Capacity(op.output, self.arrays[op.inputs[0]].memory))

    def lower_write(self, op: Op) -> None:
        root, array, combine = self.plan.roots[op], self.arrays[op.inputs[0]], op.attrs["combine"]

        def store(elements: Elements) -> Store:
            place, value = (
                address(array, elements.source(op, root.index)),
                elements.at(op.inputs[1], root.index),
            )
            if combine:
                # Positions may repeat, so the old value must be loaded afresh in the innermost loop.
                fresh = [ex.size(sizes.total(root.index))] * (not op.map.injective)
                value = ex.apply(combine, ex.load(array.memory, place, *fresh), value)
            return Store(array.memory, place, value)

        if root.overlap:
            self.write_through_temporary(op, store, "it is computed from the array that it is written to")
        elif root.rivals:
            with self.nested() as direct:
                self.launch(root, op.location, store)
            with self.nested() as careful:
                self.write_through_temporary(
                    op, store, "two swapped arrays might be one; if not, it is unused"
                )
            self.body.append(s.If(_choose_alike(op.inputs[0], root.rivals), careful, direct))
        else:
            self.launch(root, op.location, store)

    def write_through_temporary(self, op: Op, store: Callable[[Elements], Store], reason: str) -> None:
        root, array, combine = self.plan.roots[op], self.arrays[op.inputs[0]], op.attrs["combine"]
        aside = self.allocate(Type(array.memory.dtype, op.map.shape), op.location, reason)
        self.fill(aside, root, op.inputs[1], op.location)
        is_own = array.memory.kind == "scratch" and op.inputs[0] not in self.chosen
        if is_own and not combine and op.map.is_identity(op.inputs[0].shape):
            self.body.append(s.Swap(array.memory, aside.memory))
            return
        outer = self.arrays.get(op.inputs[1])
        self.arrays[op.inputs[1]], root.matmul = aside, None
        self.launch(root, op.location, store)
        del self.arrays[op.inputs[1]]
        if outer:
            self.arrays[op.inputs[1]] = outer

    def lower_check(self, op: Op) -> None:
        self.body.append(
            s.Check(scalar(op.inputs[0]), [scalar(x) for x in op.inputs[1:]], op.attrs["failure"])
        )

    def lower_call(self, op: Op) -> None:
        inputs: list[Expr | s.Strided] = []
        for position, value in enumerate(op.inputs):
            if value.shape and value not in self.arrays:
                inputs.append(self.hand_on(op, position, value, op.location, "a library call needs it whole"))
            else:
                inputs.append(self.arrays.get(value) or scalar(value))
        outputs = [(value, Memory(value.dtype, "scratch") if value.shape else None) for value in op.outputs]
        self.arrays.update({value: _dense(memory, value.type) for value, memory in outputs if memory})
        self.body.append(s.Call(op.attrs["callee"], inputs, outputs, op.location))

    def pass_values(
        self, user: Op | Block, given: list[Value], receivers: list[Value], location: Location
    ) -> None:
        """The given values may be computed from the receivers, so all are computed first."""
        reason = "it is carried by a loop or a branch"
        pairs = list(enumerate(zip(given, receivers)))
        # Plain copies go last: by then their sources are more often dead.
        arrays = sorted(
            (pair for pair in pairs if is_array(pair[1][0])), key=lambda p: p[1][0] in self.arrays
        )
        copies = [
            (receiver, self.hand_on(user, k, value, location, reason)) for k, (value, receiver) in arrays
        ]
        for receiver, copy in copies:
            if receiver not in self.arrays:
                self.arrays[receiver] = _dense(Memory(receiver.dtype, "scratch"), receiver.type)
            self.body.append(s.Swap(self.arrays[receiver].memory, copy.memory))
        scalars = [(value, receiver) for value, receiver in zip(given, receivers) if not value.shape]
        if scalars:
            self.body.append(s.Assign([receiver for _, receiver in scalars], [scalar(x) for x, _ in scalars]))

    def lower_loop(self, op: Op) -> None:
        (block,) = op.blocks
        go = Value(op.inputs[0].type)
        carries = [go, *block.params[1:]]
        self.pass_values(op, op.inputs, carries, op.location)
        with self.nested() as body:
            self.block(block)
            self.pass_values(block, block.results, carries, op.location)
        counted = constant_of(op.inputs[0]) and constant_of(block.results[0])
        carried = [self.arrays[param].memory for param in carries if param.shape]
        iteration, count = block.params[0], op.attrs["count"]
        parallel = op.attrs.get("parallel", 0)
        self.body.append(
            s.Loop(iteration, count, None if counted else go, op.output, body, carried, op.location, parallel)
        )
        for param, output in zip(block.params[1:], op.outputs[1:]):
            if param.shape:
                self.arrays[output] = _dense(self.arrays[param].memory, output.type)
            else:
                self.body.append(Kernel((), [], [], output, scalar(param)))

    def lower_if(self, op: Op) -> None:
        branches = []
        for block in op.blocks:
            with self.nested() as body:
                self.block(block)
                self.pass_values(block, block.results, op.outputs, op.location)
            branches.append(body)
        self.body.append(s.If(scalar(op.inputs[0]), branches[0], branches[1]))


def fuse(graph: Block) -> s.Program:
    return _Lowering(graph, plan_fusion(graph)).run()
