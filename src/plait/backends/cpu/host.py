"""Emits the sequential program as one CPython function, which launches the kernels."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait.backends.cpu import gemm
from plait.backends.cpu.access import Access
from plait.backends.cpu.frame import Frame, clock
from plait.backends.cpu.kernels import RESULT_WORDS, Kernels, inputs_of, shared_loop, word_types, words
from plait.backends.cpu.tasks import TaskFrame
from plait.backends.host.calls import SCALAR_WORDS
from plait.backends.scalar import numbers
from plait.backends.scalar.numbers import Number
from plait.ir import sizes
from plait.ir.dtypes import INT64, DType
from plait.ir.graph import OBJECT
from plait.ir.sizes import Symbol
from plait.llvm.builder import I8, I64, PTR, UNOPTIMISED, VOID, Module, Val
from plait.llvm.target import Target
from plait.loops import effort, traffic
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Expr, Kernel, Memory
from plait.runtime import threads

_PAYLOAD = object.__basicsize__
"""Where an ndarray keeps its data pointer, and a float, a complex or a NumPy scalar keeps its value."""
_UNINTERRUPTED_ITERATIONS = 2**20
_LONG_PROGRAM = 150  # LLVM takes long over more statements than this, to little effect if they only launch
COUNTER_WORDS = 4
"""The runs, nanoseconds, bytes and flops of a timed statement."""


@dataclass
class Emitted:
    """Two modules, so that LLVM's optimiser can run on scalar loop nests without slowing down the kernels."""

    host: str
    kernels: str
    optimise_host: bool
    sites: list[Any]
    matmuls: dict[str, tuple[str, str, str]]
    """The dtypes of each matmul routine that the host imports, by its name."""
    is_threaded: bool


def _is_brief(statement: s.Statement) -> bool:
    """Whether it surely takes less time than handing over the GIL does."""
    if isinstance(statement, Kernel):
        return sizes.interval(statement.work())[1] < ex.PARALLEL_WORK // 20
    return not isinstance(statement, s.Loop | s.Matmul)


class _Host:
    def __init__(self, program: s.Program, target: Target, timed: Sequence[s.Statement]) -> None:
        self.program, self.target = program, target
        self.timed = {statement: position for position, statement in enumerate(timed)}
        self.kernels = Kernels(target, Module())
        self.statements = list(s.flattened(program.body))
        is_busy = any(isinstance(x, s.Loop) and s.is_scalar_code(x.body) for x in self.statements)
        attributes = UNOPTIMISED if len(self.statements) > _LONG_PROGRAM and not is_busy else ""
        self.fn = Module().function("entry", PTR, [PTR, PTR, I64], exported=True, attributes=attributes)
        self.frame = Frame(self.fn, target, program.slots, not all(map(_is_brief, self.statements)))
        self.matmuls: dict[str, tuple[str, str, str]] = {}
        self.is_threaded = self.has_scalar_loop = False
        self.loop_depth = 0

    def emit(self) -> Emitted:
        self.unpack_arguments()
        self.refuse_overlap()
        self.frame.set(ex.THREADS, threads.thread_count(self.fn))
        self.frame.begin()
        self.body(self.program.body)
        self.frame.end()
        kernels = str(self.kernels.module) if self.kernels.module.functions else ""
        host = str(self.fn.module)
        return Emitted(host, kernels, self.has_scalar_loop, self.frame.sites, self.matmuls, self.is_threaded)

    def scalar_at(self, pointer: Val, dtype: DType) -> Access:
        return Access(pointer, dtype, self.fn.index(0), self.target)

    def unpack_arguments(self) -> None:
        program = self.program
        items: list[Any] = [array.memory if array else value for value, array in program.params]
        items += [memory for _, memory in program.constants] + [memory for memory, _ in program.results]
        for position, item in enumerate(items, start=1):
            argument = self.fn.params[1].offset(PTR, position).load(PTR)
            value: Number
            if isinstance(item, Memory):
                value = argument.offset(I8, _PAYLOAD).load(PTR)
            elif item.dtype in (INT64, OBJECT.dtype):
                value = self.fn.call("PyLong_AsLongLong", I64, argument)
            else:
                value = self.scalar_at(argument.offset(I8, _PAYLOAD), item.dtype).load()
            self.frame.set(item, value)
        self.frame.separate_arguments([array.memory for _, array in program.params if array])

    def refuse_overlap(self) -> None:
        """Return 1, having done nothing, if a written argument overlaps one that it is assumed not to."""
        fn, program = self.fn, self.program
        arrays = sorted(
            (x for _, x in program.params if x), key=lambda x: not x.memory.regions & program.written
        )
        written = sum(bool(array.memory.regions & program.written) for array in arrays)
        if not written or len(arrays) < 2:
            return
        spans: list[Val] = []
        for array in arrays:
            reach = [
                (extent - 1) * stride * array.memory.dtype.itemsize
                for extent, stride in zip(array.shape, array.strides)
            ]
            start = self.frame.get(array.memory).convert("ptrtoint", I64)
            low = start + self.frame.size(sizes.total(sizes.minimum(x, 0) for x in reach))
            high = start + self.frame.size(
                sizes.total(sizes.maximum(x, 0) for x in reach) + array.memory.dtype.itemsize
            )
            spans += [low, self.frame.size(sizes.product(array.shape)).eq(0).select(0, high)]
        table = self.frame.store_words(spans)
        sharers = defaultdict(list)
        for position, array in enumerate(arrays):
            for region in array.memory.regions:
                sharers[region].append(position)
        known = sorted(
            {a * len(arrays) + b for x in sharers.values() for a, b in itertools.combinations(x, 2)}
        )
        fn.module.table("known_overlaps", I64, known)
        with fn.loop(0, written) as first, fn.loop(first + 1, len(arrays)) as second:
            (low, high), (other_low, other_high) = (
                words(table.offset(I64, k * 2), 0, [I64] * 2) for k in (first, second)
            )
            with fn.when((low < other_high) & (other_low < high), rare=True), fn.forever() as expected:
                with fn.loop(0, len(known)) as entry:
                    pair = fn.symbol("known_overlaps").offset(I64, entry).load(I64)
                    fn.jump_unless(pair.ne(first * len(arrays) + second), expected)
                fn.ret(fn.call("PyLong_FromLongLong", PTR, fn.index(1)))

    def body(self, body: Sequence[s.Statement]) -> None:
        for statement in body:
            self.time(statement) if statement in self.timed else self.statement(statement)

    def time(self, statement: s.Statement) -> None:
        fn, start = self.fn, clock(self.fn)
        self.statement(statement)
        amounts = map(self.frame.size, (traffic.bytes_moved(statement), traffic.matmul_flops(statement)))
        fn.module.globals["plait_counters"] = "external global i8"
        for word, amount in enumerate([fn.index(1), clock(fn) - start, *amounts]):
            counter = fn.symbol("plait_counters").offset(I64, self.timed[statement] * COUNTER_WORDS + word)
            counter.store(counter.load(I64) + amount)

    def statement(self, statement: s.Statement) -> None:
        frame = self.frame
        match statement:
            case Kernel():
                self.launch(statement) if statement.has_loops() else self.scalar_statement(statement)
            case s.Matmul():
                self.matmul(statement)
            case s.Assign(targets, values):
                for target, value in zip(targets, [frame.value(value) for value in values]):
                    frame.set(target, value)
            case s.Allocate(memory, shape):
                frame.allocate(memory, shape)
            case s.Reserve(memory, count, is_first):
                frame.reserve(memory, count, is_first)
            case s.Capacity(target, memory):
                frame.set(target, frame.capacity(memory))
            case s.Swap(target_memory, source):
                frame.swap(target_memory, source)
            case s.Choose(alias, number, choices):
                chosen = frame.get(choices[0])
                for position, choice in enumerate(choices[1:], start=1):
                    chosen = frame.value(number).eq(position).select(frame.get(choice), chosen)
                frame.set(alias, chosen)
            case s.If(condition, then, otherwise):
                for taken in self.fn.branches(frame.value(condition)):
                    self.body(then if taken else otherwise)
            case s.Check(condition, details):
                with frame.failing_unless(frame.value(condition), statement) as block:
                    for position, detail in enumerate(details):
                        self.scalar_at(block.offset(I64, position * SCALAR_WORDS), detail.dtype).store(
                            frame.value(detail)
                        )
            case s.Loop() if statement.parallel != 0 and not isinstance(frame, TaskFrame):
                self.parallel_loop(statement)
            case s.Loop(count=count):
                stop = self.fn.index(sizes.INT64_MAX) if count is None else frame.size(count)
                self.loop(statement, self.fn.index(0), stop)
            case s.Call() if statement.callee.role == "pause":
                frame.set(statement.outputs[0][0], frame.pause())
            case s.Call() if statement.callee.role == "interrupt":
                frame.set(statement.outputs[0][0], frame.interrupt())
            case s.Call():
                self.call(statement)

    def scalar_statement(self, kernel: Kernel) -> None:
        scope = self.frame.scope()
        for store in kernel.stores:
            scope.access(store.memory, store.position).store(scope.value(store.value))
        if kernel.target is not None and kernel.value is not None:
            self.frame.set(kernel.target, scope.value(kernel.value))

    def context(self, inputs: Sequence[Symbol | Memory]) -> Val:
        values = [part for item in inputs for part in numbers.parts(self.frame.get(item))]
        return self.frame.store_words(values, start=RESULT_WORDS)

    def kernel_address(self, name: str) -> Val:
        self.fn.module.declare(name, VOID, [PTR, I64, I64])
        return self.fn.symbol(name)

    def launch(self, kernel: Kernel) -> None:
        fn, frame, inputs, shared = self.fn, self.frame, inputs_of(kernel), shared_loop(kernel)
        task, context = self.kernel_address(self.kernels.task(kernel, inputs, shared)), self.context(inputs)
        work = frame.size(kernel.work())
        if self.loop_depth:
            frame.spend(work)
        if shared is None:
            fn.call(task, VOID, context, fn.index(0), fn.index(1))
        else:
            self.is_threaded = True
            parts = (work / (ex.PARALLEL_WORK // 2)).intrinsic("smin", frame.get(ex.THREADS))
            for is_shared in fn.branches(parts > 1):
                if is_shared:
                    fn.call("plait_parallel", VOID, task, context, parts)
                else:
                    fn.call(task, VOID, context, fn.index(0), fn.index(1))
        if kernel.target is not None:
            frame.set(kernel.target, numbers.joined(words(context, 0, word_types(kernel.target))))

    def matmul(self, matmul: s.Matmul) -> None:
        frame, size = self.frame, self.frame.size
        tiles = [operand for operand in matmul.operands if isinstance(operand, s.Tile)]
        own = {item for tile in tiles for item in (tile.block, tile.origin, tile.pitch)}
        inputs = list(
            dict.fromkeys(item for tile in tiles for item in inputs_of(tile.kernel) if item not in own)
        )
        workspace = gemm.SCRATCH_BYTES_PER_THREAD // matmul.workspace.dtype.itemsize
        frame.allocate(matmul.workspace, (ex.THREADS.size * workspace,))
        job = [*map(size, (matmul.m, matmul.n, matmul.k)), frame.get(ex.THREADS), frame.get(matmul.workspace)]
        job.append(self.context(inputs))
        zero = self.fn.index(0)
        for operand in matmul.operands:
            if isinstance(operand, s.Tile):
                job += [zero, zero, zero, self.kernel_address(self.kernels.tile(operand, inputs))]
            else:
                data = frame.get(operand.memory).offset(
                    numbers.memory_type(operand.memory.dtype), size(operand.offset)
                )
                third = int(matmul.accumulate) if operand is matmul.result else operand.strides[-1]
                job += [data, size(operand.strides[-2]), size(third), zero]
        job.append(size(len(matmul.batch)))
        for axis, extent in enumerate(matmul.batch):
            job += [
                size(extent),
                *(zero if isinstance(x, s.Tile) else size(x.strides[axis]) for x in matmul.operands),
            ]
        left, right, result = (
            (x.block if isinstance(x, s.Tile) else x.memory).dtype.name for x in matmul.operands
        )
        name = f"gemm.{result}.{left}.{right}"
        self.matmuls[name] = (result, left, right)
        self.fn.call(name, VOID, frame.store_words(job))
        if self.loop_depth:
            frame.spend(size(sizes.product((*matmul.batch, matmul.m, matmul.n, matmul.k))))

    def call(self, call: s.Call) -> None:
        """The words are laid out as `runtime.calls` reads them."""
        frame = self.frame
        given: list[Val] = []
        scalars: dict[int, Expr] = {}
        for operand in call.inputs:
            if isinstance(operand, Expr):
                scalars[len(given)] = operand
                given += [self.fn.index(0)] * SCALAR_WORDS
            else:
                given += [frame.get(operand.memory), *map(frame.size, operand.shape + operand.strides)]
        block = frame.store_words(given, room=SCALAR_WORDS * len(call.outputs))
        for position, operand in scalars.items():
            self.scalar_at(block.offset(I64, position), operand.dtype).store(frame.value(operand))
        frame.call_python(call, block)
        for position, (value, memory) in enumerate(call.outputs):
            word = block.offset(I64, position * SCALAR_WORDS)
            if memory is None:
                frame.set(value, self.scalar_at(word, value.dtype).load())
            else:
                frame.allocate(memory, value.shape)
                length = frame.size(sizes.product(value.shape) * memory.dtype.itemsize)
                self.fn.call("memcpy", PTR, frame.get(memory), word.load(PTR), length)

    def parallel_loop(self, loop: s.Loop) -> None:
        assert loop.count is not None
        outer = self.frame
        touched = (memory for x in s.flattened(loop.body) for memory in s.memories(x))
        is_seen = any(
            x.kind == "alias" or (x.kind == "argument" and x.regions & self.program.written) for x in touched
        )
        task = TaskFrame(outer, loop, is_seen)
        self.fn, self.frame, self.is_threaded = task.fn, task, True
        with task.ranges() as (start, stop):
            self.loop(loop, start, stop)
        task.end()
        self.fn, self.frame = outer.fn, outer
        count, work = outer.size(sizes.maximum(loop.count, 0)), outer.size(effort.loop_work(loop))
        parts = (work / (ex.PARALLEL_WORK // 2)).intrinsic("umin", outer.get(ex.THREADS))
        # A few large iterations are better left to share their own kernels.
        is_few = (count < parts) & (work / count.intrinsic("smax", 1) > parts * ex.PARALLEL_WORK)
        is_few &= any(map(s.is_array_work, s.flattened(loop.body)))
        parts = (is_few | outer.size(loop.parallel).eq(0)).select(1, parts.intrinsic("smin", count))
        task.launch(count, parts, work, effort.is_even(loop))
        outer.set(loop.done, count)
        if self.loop_depth:
            outer.spend(work)

    def loop(self, loop: s.Loop, first: Val, count: Val) -> None:
        fn, frame = self.fn, self.frame
        is_scalar = s.is_scalar_code(loop.body)
        self.has_scalar_loop |= is_scalar
        finished, was_awaiting = fn.label(), frame.awaits_pause
        frame.awaits_pause |= any(isinstance(x, s.Call) and x.callee.role == "pause" for x in loop.body)
        frame.set(loop.done, first)

        def iterate(start: Val, stop: Val) -> None:
            with fn.loop(start, stop) as iteration:
                if loop.go is not None:
                    fn.jump_unless(frame.get(loop.go), finished)
                frame.set(loop.iteration, iteration)
                if isinstance(frame, TaskFrame) and loop is frame.loop:
                    frame.note_iteration(iteration)
                self.loop_depth += 1
                self.body(loop.body)
                self.loop_depth -= 1
                frame.set(loop.done, iteration + 1)
                if not is_scalar:
                    frame.spend(len(loop.body))
                    frame.allow_interrupt()

        if not is_scalar or (loop.count is not None and sizes.at_most(loop.count, _UNINTERRUPTED_ITERATIONS)):
            iterate(first, count)
        else:  # in runs, so that the inner loop has no call in it and LLVM can vectorise it
            with fn.loop(first, count, _UNINTERRUPTED_ITERATIONS) as start:
                iterate(start, start + (count - start).intrinsic("smin", _UNINTERRUPTED_ITERATIONS))
                with fn.when(frame.get(loop.done) < count, rare=True):
                    frame.spend(_UNINTERRUPTED_ITERATIONS * len(loop.body))
                    frame.allow_interrupt()
        fn.start(finished)
        frame.awaits_pause = was_awaiting
        if is_scalar and self.loop_depth:
            frame.spend(frame.get(loop.done) * len(loop.body))


def emit(program: s.Program, target: Target, timed: Sequence[s.Statement] = ()) -> Emitted:
    """Each of the `timed` statements adds to its counters, at the symbol `plait_counters`."""
    return _Host(program, target, timed).emit()
