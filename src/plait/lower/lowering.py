"""Turns a planned graph into statements: a loop nest for each root, in the order of the program.

Before                                 After
    %n, %y = loop true, %x, count=9        allocate y;  for i: y[i] = x[i]
      body(%i, %c):                        for step < 9:
        yield true, exp(%c)                    allocate t;  for i: t[i] = exp(y[i])
                                               move t to y
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from plait.ir import dtypes, sizes
from plait.ir.dtypes import DType
from plait.ir.elementwise import ELEMENTWISE, REDUCIBLE
from plait.ir.graph import NOWHERE, Block, Location, Op, Type, Value, values_in
from plait.ir.machine import Machine
from plait.ir.primitives import Callee, is_counted
from plait.ir.sizes import Shape, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory, Region
from plait.lower.elements import Elements, scalar
from plait.lower.matmuls import Storing, build_matmul
from plait.lower.plan import Root, is_array, loops_over, plan_fusion

_LOCAL_VECTORS = 4  # an array of up to this many vectors may go on the stack
_STACK_BYTES = 2**14


_NEW_RESULT = Callee("", lambda: [], role="result")


def _copy(target: Array, source: Array, lines: s.Lines = ()) -> s.Body:
    loops, index = loops_over(target.shape)
    return s.nested([s.over(x) for x in loops], [s.Store(target.at(*index), source.at(*index), lines=lines)])


class _Lowering:
    def __init__(self, graph: Block, machine: Machine) -> None:
        self.graph, self.machine, self.plan = graph, machine, plan_fusion(graph, machine)
        self.program = s.Program([], [], [], ())
        self.body: list[s.Statement] = []
        self.arrays: dict[Value, Array] = {}
        self.chosen = {buffer for op in graph.walk() if op.name == "choose" for buffer in op.inputs}
        """Buffers that have other names, and so cannot move."""
        self.aliases: list[Value] = []
        self.destinations: dict[Value, Array] = {}
        self.unmade: set[Memory] = set()
        self.inlined: set[Op] = set()
        self.stack_bytes = 0
        self.terms: dict[Op, tuple[Value, Value]] = {}
        """The operations that add to a loop's exact totals, each with its total and its term."""

    @functools.cached_property
    def uses(self) -> Counter[Value]:
        blocks = (self.graph, *(block for op in self.graph.walk() for block in op.blocks))
        ops = [op for block in blocks for op in block.ops]
        passed = (x for op in ops if op.blocks for x in (*op.outputs, *op.blocks[0].params))
        uses = Counter(values_in(sizes.all_symbols(n for x in passed for n in x.shape)))
        uses.update(x for block in blocks for x in block.results)
        uses.update(x for op in ops for x in op.uses())
        return uses

    def run(self) -> s.Program:
        regions: dict[Symbol, Region] = defaultdict(lambda: Region(is_seen=True))
        for param in self.graph.params:
            if param.is_buffer:
                memory = Memory(
                    param.dtype, "argument", [regions[x] for x in sorted(param.regions, key=sizes.age)]
                )
                self.arrays[param] = Array(memory, param.shape, param.buffer_type.strides)
            elif param.shape:
                self.arrays[param] = ex.dense(Memory(param.dtype, "argument"), param.shape)
            self.program.params.append((param, self.arrays.get(param)))
        for result in self.graph.results:
            known = sizes.all_symbols(result.shape) <= set(self.graph.params)
            self.program.results.append(
                (memory := Memory(result.dtype, "result"), result.shape if known else None)
            )
            self.unmade.update([] if known else [memory])
            self.destine(result, ex.dense(memory, result.shape))
        self.block(self.graph)
        for result, (memory, _) in zip(self.graph.results, self.program.results):
            self.deliver(result, ex.dense(memory, result.shape))
        return replace(self.program, body=tuple(self.body))

    def destine(self, result: Value, array: Array) -> None:
        """A result is computed where the caller will find it. So is a buffer whose last contents are one."""
        read = result.made_by("read")
        if read and self.destinations.keys().isdisjoint([result, *read.inputs]):
            buffer = read.inputs[0]
            is_in_time = buffer.shape == result.shape or array.memory not in self.unmade
            if is_in_time and self.plan.is_last_contents(read):
                self.destinations[buffer], self.arrays[result] = ex.dense(array.memory, buffer.shape), array
        self.destinations.setdefault(result, array)

    def made(self, array: Array, location: Location) -> Array:
        """A result whose shape the caller cannot know is made when it is first needed."""
        if array.memory in self.unmade:
            self.unmade.remove(array.memory)
            output = Value(Type(array.memory.dtype, array.shape)), array.memory
            self.body.append(
                s.Call(_NEW_RESULT, tuple(map(ex.size, array.shape)), (output,), lines=(location,))
            )
        return array

    def deliver(self, result: Value, array: Array) -> None:
        location = result.op.location if result.op else NOWHERE
        if result not in self.arrays:
            self.body.append(s.Store(array.at(), scalar(result)))
        elif self.arrays[result].memory is not array.memory:
            self.made(array, location)
            self.body += _copy(array, self.arrays[result], (location,))

    @contextmanager
    def nested(self) -> Iterator[list[s.Statement]]:
        outer, self.body = self.body, []
        yield self.body
        self.body = outer

    def new_memory(self, dtype: DType, shape: Shape, space: ex.Space = "scratch") -> Memory:
        nbytes = sizes.product(shape) * dtype.itemsize
        is_small = all(isinstance(n, int) for n in shape) and sizes.at_most(
            nbytes, _LOCAL_VECTORS * self.machine.vector_bytes
        )
        if not is_small or self.stack_bytes > _STACK_BYTES:
            return Memory(dtype, space)
        self.stack_bytes += sizes.estimate(nbytes)
        return Memory(dtype, "local")

    def allocate(self, type: Type, location: Location, reason: str, memory: Memory | None = None) -> Array:
        made = s.Allocate(
            memory or self.new_memory(type.dtype, type.shape), type.shape, reason, lines=(location,)
        )
        self.body.append(made)
        return made.array

    def home(self, value: Value, location: Location, reason: str) -> Array:
        if value in self.destinations:
            return self.made(self.destinations[value], location)
        return self.allocate(value.type, location, reason)

    def open(self, loops: Sequence[Value], product: Expr | None = None) -> Elements:
        return Elements(self.plan, self.arrays, self.new_memory, loops, product)

    def launch(self, root: Root, location: Location, store: Storing) -> None:
        if root.matmul:
            self.body.append(build_matmul(self.open, root, store, location))
            return
        built = store(elements := self.open(root.loops), root.index)
        lines = tuple({**elements.lines, location: None})
        self.body += elements.finish(replace(built, lines=lines), in_order=root.in_order)

    def fill(self, array: Array, root: Root, value: Value, location: Location) -> Array:
        self.launch(
            root, location, lambda elements, index: s.Store(array.at(*index), elements.at(value, index))
        )
        return array

    def tests(self, block: Block) -> set[Op]:
        """The logic that only its checks use. That becomes their conditions, and need not all be computed."""
        pending = [op.inputs[0] for op in block.ops if op.name == "check"]
        ops, found = set(block.ops if pending else ()), set[Op]()
        for value in pending:
            op = value.op
            if op in ops and op.name in ELEMENTWISE and value.dtype == dtypes.BOOL and self.uses[value] == 1:
                found.add(op)
                pending += op.inputs
        return found

    def condition(self, value: Value) -> Expr:
        if value.op is None or value.op not in self.inlined:
            return scalar(value)
        return ex.apply(value.op.name, *map(self.condition, value.op.inputs), on_scalars=True)

    def block(self, block: Block) -> None:
        self.inlined |= self.tests(block)
        for op in block.ops:
            if op in self.terms:
                total, term = self.terms[op]
                self.body.append(s.Accumulate(total, op.name, scalar(term), lines=(op.location,)))
            elif hasattr(self, "lower_" + op.name):
                getattr(self, "lower_" + op.name)(op)
            elif op.output.shape:
                if op.output in self.plan.stored and op.output not in self.arrays:
                    self.store(op)
            elif op.name != "index" and op not in self.inlined:
                value = (elements := self.open(())).compute(op, ())
                self.body += elements.finish(s.assign(op.output, value, tuple(elements.lines)))

    def store(self, op: Op) -> None:
        root, array = (
            self.plan.roots[op.output],
            self.home(op.output, op.location, self.plan.stored[op.output]),
        )

        def element(elements: Elements, index: Shape) -> Expr:
            if op.name != "scan":
                return elements.compute(op, index)
            name, axis, value = op.attrs["op"], op.attrs["axis"], elements.at(op.inputs[0], index)
            if not root.in_order:
                return value
            if root.in_order == [root.loops[-1]]:
                return elements.running(name, value)
            before = array.at(*index[:axis], sizes.maximum(index[axis] - 1, 0), *index[axis + 1 :])
            first = ex.apply("equal", ex.size(index[axis]), ex.size(0))
            return ex.apply("where", first, value, ex.apply(name, before, value))

        self.launch(
            root, op.location, lambda elements, index: s.Store(array.at(*index), element(elements, index))
        )
        self.arrays[op.output] = array

    def lower_constant(self, op: Op) -> None:
        if op.output.shape:
            memory = Memory(op.output.dtype, "constant")
            self.program.constants.append((np.ascontiguousarray(op.attrs["value"]), memory))
            self.arrays[op.output] = ex.dense(memory, op.output.shape)

    def lower_buffer(self, op: Op) -> None:
        if op.attrs["growable"]:
            self.arrays[op.output] = ex.dense(Memory(op.output.dtype, "scratch"), op.output.shape)
            self.body.append(s.Reserve(self.arrays[op.output].memory, 1, is_first=True))
            return
        array = self.arrays[op.output] = self.home(op.output, op.location, "it is written in place")
        if op.inputs and op.output.shape:
            self.fill(array, self.plan.roots[op, 0], op.inputs[0], op.location)
        elif op.inputs:
            self.body.append(s.Store(array.at(), scalar(op.inputs[0])))

    def lower_choose(self, op: Op) -> None:
        choices = tuple(self.arrays[x].memory for x in op.inputs[1:])
        alias = Memory(op.output.dtype, "alias", choices=choices)
        for other in (
            self.arrays[x].memory for x in self.aliases if self.plan.choices.are_apart(op.output, x)
        ):
            alias.apart.add(other)
            other.apart.add(alias)
        self.aliases.append(op.output)
        self.arrays[op.output] = Array(alias, op.output.shape, op.output.buffer_type.strides)
        self.body.append(s.Choose(alias, scalar(op.inputs[0]), choices))

    def lower_reserve(self, op: Op) -> None:
        self.body.append(s.Reserve(self.arrays[op.inputs[0]].memory, op.attrs["count"]))

    def lower_capacity(self, op: Op) -> None:
        self.body.append(s.Capacity(op.output, self.arrays[op.inputs[0]].memory))

    def lower_write(self, op: Op) -> None:
        root, array, combine = self.plan.roots[op], self.arrays[op.inputs[0]], op.attrs["combine"]
        is_exact = combine in REDUCIBLE and not dtypes.is_inexact(array.memory.dtype)

        def store(elements: Elements, index: Shape) -> s.Store:
            place, value = array.at(*elements.source(op, index)), elements.at(op.inputs[1], index)
            if is_exact and root.in_order:
                return s.Store(place, value, combine)
            return s.Store(place, ex.apply(combine, place, value, on_scalars=not index) if combine else value)

        if root.overlap:
            self.write_through_temporary(op, store)
        else:
            self.launch(root, op.location, store)

    def write_through_temporary(self, op: Op, store: Storing) -> None:
        root, array, combine = self.plan.roots[op], self.arrays[op.inputs[0]], op.attrs["combine"]
        is_own = array.memory.space == "scratch" and op.inputs[0] not in self.chosen
        is_moved = is_own and not combine and op.map.is_identity(op.inputs[0].shape)
        dtype, reason = array.memory.dtype, "it is computed from the array that it is written to"
        aside = self.allocate(
            Type(dtype, op.map.shape), op.location, reason, Memory(dtype, "scratch") if is_moved else None
        )
        self.fill(aside, root, op.inputs[1], op.location)
        if is_moved:
            self.body.append(s.Swap(array.memory, aside.memory))
            return
        outer = self.arrays.get(op.inputs[1])
        self.arrays[op.inputs[1]], root.matmul = aside, None
        self.launch(root, op.location, store)
        del self.arrays[op.inputs[1]]
        if outer:
            self.arrays[op.inputs[1]] = outer

    def lower_check(self, op: Op) -> None:
        condition, *details = map(self.condition, op.inputs)
        self.body.append(s.Check(condition, tuple(details), op.attrs["failure"], lines=(op.location,)))

    def lower_call(self, op: Op) -> None:
        inputs: list[Expr | Array] = []
        for position, value in enumerate(op.inputs):
            if value.shape and value not in self.arrays and (buffer := self.plan.unchanged_buffer(value, op)):
                inputs.append(self.arrays[buffer])
            elif value.shape and value not in self.arrays:
                whole = self.allocate(value.type, op.location, "a library call needs it whole")
                inputs.append(self.fill(whole, self.plan.roots[op, position], value, op.location))
            else:
                inputs.append(self.arrays.get(value) or scalar(value))
        outputs = tuple((x, Memory(x.dtype, "scratch") if x.shape else None) for x in op.outputs)
        self.arrays.update({value: ex.dense(memory, value.shape) for value, memory in outputs if memory})
        self.body.append(s.Call(op.attrs["callee"], tuple(inputs), outputs, lines=(op.location,)))

    def receive(self, receivers: Sequence[Value], location: Location) -> None:
        """Scratch memory is moved into a receiver, but local memory must be there to be copied into."""
        for receiver in filter(is_array, receivers):
            memory = self.new_memory(receiver.dtype, receiver.shape)
            self.arrays[receiver] = ex.dense(memory, receiver.shape)
            if memory.space == "local":
                self.allocate(receiver.type, location, "it is carried by a loop or a branch", memory)

    def pass_values(
        self, user: Op | Block, passed: dict[int, tuple[Value, Value]], location: Location
    ) -> None:
        """Each value may be computed from another's receiver, so all are computed first."""
        # Plain copies go last: by then their sources are more often dead.
        arrays = sorted(
            (k for k in passed if is_array(passed[k][0])), key=lambda k: passed[k][0] in self.arrays
        )
        moves: list[s.Statement] = []
        for position in arrays:
            value, receiver = passed[position]
            target = self.arrays[receiver]
            memory = Memory(value.dtype, target.memory.space)
            type = receiver.type if memory.space == "local" else value.type
            copy = self.allocate(type, location, "it is carried by a loop or a branch", memory)
            self.fill(copy, self.plan.roots[user, position], value, location)
            moves += _copy(target, copy) if memory.space == "local" else [s.Swap(target.memory, memory)]
        if scalars := [pair for pair in passed.values() if not pair[0].shape]:
            self.body.append(s.Set(tuple(x for _, x in scalars), tuple(scalar(x) for x, _ in scalars)))
        self.body += moves

    def exact_totals(self, loop: Op) -> dict[int, Op]:
        """The carries, by position, that only gather terms whose order cannot matter."""
        (block,), found = loop.blocks, {}
        for position, (param, result) in enumerate(zip(block.params, block.results)):
            op = result.op
            is_exact = op and op.name in REDUCIBLE and not param.shape and not dtypes.is_inexact(param.dtype)
            if (
                position
                and op
                and is_exact
                and param in op.inputs
                and self.uses[param] == self.uses[result] == 1
            ):
                found[position] = op
                self.terms[op] = ex.new_variable(param.dtype), op.inputs[op.inputs[0] is param]
        return found

    def lower_loop(self, op: Op) -> None:
        (block,), count, has_count = op.blocks, op.attrs["count"], is_counted(op)
        go = Value(op.inputs[0].type)
        totals = self.exact_totals(op) if has_count else {}
        receivers = {
            k: x for k, x in enumerate([go, *block.params[1:]]) if k >= has_count and k not in totals
        }
        self.receive(list(receivers.values()), op.location)
        self.pass_values(op, {k: (op.inputs[k], x) for k, x in receivers.items()}, op.location)
        index, newest = block.params[0], Symbol()
        carries: list[Symbol] = [x for x in receivers.values() if not x.shape]
        with self.nested() as body:
            self.block(block)
            self.pass_values(block, {k: (block.results[k], x) for k, x in receivers.items()}, op.location)
        if self.uses[op.output]:
            self.body.append(s.assign(op.output, ex.size(sizes.maximum(count, 0) if has_count else 0)))
            body += [] if has_count else [s.assign(op.output, ex.size(index.size + 1))]
            carries += [] if has_count else [op.output]
        moved = (x for x in s.effects_of(body).writes if isinstance(x, Memory) and x.order < newest.order)
        details: dict[str, Any] = {
            "index": index,
            "stop": count,
            "location": op.location,
            "is_interruptible": not op.attrs.get("is_brief"),
        }
        details["carries"] = (*carries, *sorted(moved, key=sizes.age))
        loop = s.For(tuple(body), **details) if has_count else s.While(tuple(body), go=go, **details)
        self.body.append(
            s.Reduce((loop,), tuple(self.terms[x][0] for x in totals.values())) if totals else loop
        )
        for position, (param, output) in enumerate(zip(block.params[1:], op.outputs[1:]), start=1):
            if param.shape:
                self.arrays[output] = ex.dense(self.arrays[param].memory, output.shape)
            elif term := totals.get(position):
                first, gathered = scalar(op.inputs[position]), scalar(self.terms[term][0])
                self.body.append(s.assign(output, ex.apply(term.name, first, gathered)))
            elif self.uses[output]:
                self.body.append(s.assign(output, scalar(param)))

    def lower_if(self, op: Op) -> None:
        self.receive(op.outputs, op.location)
        branches = []
        for block in op.blocks:
            with self.nested() as body:
                self.block(block)
                self.pass_values(block, dict(enumerate(zip(block.results, op.outputs))), op.location)
            branches.append(tuple(body))
        self.body.append(s.If(scalar(op.inputs[0]), *branches))


def lower(graph: Block, machine: Machine) -> s.Program:
    return _Lowering(graph, machine).run()
