"""Emits a program for the CPU: the host's function, which launches kernels, tasks and matmuls."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from plait.backends.cpu import gemm
from plait.backends.cpu.kernels import Kernels, WithVectors, from_words, is_kernel, outputs_of, word_types
from plait.backends.cpu.likeness import Likeness
from plait.backends.cpu.tasks import TaskFrame
from plait.backends.host.frame import Frame
from plait.backends.host.leases import Leases
from plait.backends.host.program import Host, refuse_overlap, takes_leases, unpack_arguments
from plait.backends.scalar import numbers
from plait.ir import sizes
from plait.ir.machine import Machine
from plait.ir.sizes import Size, Symbol
from plait.llvm.builder import I8, I64, PTR, UNOPTIMISED, VOID, Module, Val
from plait.llvm.target import Target
from plait.loops.analysis import work
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.runtime import systems, threads

_LONG_PROGRAM = 150  # LLVM takes long over more statements than this, to little effect if they only launch
_OFTEN = 64  # runs of a nest, from which it repays being compiled inline
_LAUNCH_WORK = 4000  # a nest of more work than this hides the cost of a call
_CHEAP_NEST = 40


@functools.cache
def machine_of(target: Target) -> Machine:
    level1, level2 = systems.HOST.private_caches()
    products = functools.partial(gemm.half_products, target)
    return Machine(
        target.vector_bytes, target.vector_registers, target.has_mask_registers, level1, level2, products
    )


@dataclass
class Emitted:
    """Two modules, so that LLVM's optimiser can run on scalar loop nests without slowing down the kernels."""

    host: str = ""
    kernels: str = ""
    optimise_host: bool = False
    sites: list[Any] = field(default_factory=list)
    matmuls: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    """The dtypes of each matmul routine that the host imports, by its name."""


class Program(Host, WithVectors):
    def __init__(
        self, frame: Frame, kernels: Kernels, emitted: Emitted, timed: Sequence[s.Statement] = ()
    ) -> None:
        super().__init__(frame, kernels.machine, timed)
        self.kernels, self.emitted = kernels, emitted
        self.runs = 1
        """How often this point is likely to be reached."""
        self.is_inline = False

    def statement(self, statement: s.Statement) -> None:
        if self.is_inline or not isinstance(statement, s.For | s.Reduce):
            return super().statement(statement)
        is_threaded = isinstance(statement, s.For) and statement.is_threaded
        is_plain = is_kernel(statement)
        if (
            isinstance(statement, s.For)
            and is_threaded
            and not (is_plain and (not statement.location or work.is_even(statement)))
        ):
            self.launch_task(statement)
        elif is_plain and (is_threaded or not self.suits_inline(statement)):
            self.launch_kernel(statement)
        else:
            self.is_inline = self.hoists = is_plain or (isinstance(statement, s.For) and statement.lanes > 1)
            super().statement(statement)
            self.is_inline = self.hoists = False

    def suits_inline(self, statement: s.Statement) -> bool:
        loops = s.counted_loops([statement])
        if any(x.location and x.lanes == 1 for x in loops) and all(x.lanes == 1 for x in loops):
            return True  # the user's scalar code gains from LLVM's optimiser
        is_cheap = sum(map(ex.cost, s.expressions([statement]))) <= _CHEAP_NEST
        return self.runs >= _OFTEN and is_cheap and work.likely_work(statement) <= _LAUNCH_WORK

    def sequence(self, loop: s.Loop, start: Val, stop: Val) -> None:
        outer = self.runs
        self.runs *= work.likely(loop.extent) if isinstance(loop, s.For) else _OFTEN
        self.emitted.optimise_host |= loop.location is not None and not work.own_loops(loop.body)
        super().sequence(loop, start, stop)
        self.runs = outer

    def context(self, inputs: Sequence[Symbol], room: int = 0) -> Val:
        return self.frame.store_words(
            [x for item in inputs for x in numbers.parts(self.scope.variable(item))], room=room
        )

    def kernel_address(self, name: str) -> Val:
        self.fn.module.declare(name, VOID, [PTR, I64, I64])
        return self.fn.symbol(name)

    def parts_for(self, amount: Val) -> Val:
        return amount.binary("udiv", max(self.machine.launch_work // 2, 1)).intrinsic(
            "umin", self.scope.variable(ex.THREADS)
        )

    def launch_kernel(self, statement: s.Statement) -> None:
        fn, (name, inputs), outputs = self.fn, self.kernels.task(statement), outputs_of(statement)
        task, context = (
            self.kernel_address(name),
            self.context(inputs, sum(len(word_types(x)) for x in outputs)),
        )
        is_threaded = isinstance(statement, s.For) and statement.is_threaded
        amount = self.scope.size(work.work(statement) if is_threaded or self.is_watched else 0)
        if self.is_watched:
            self.frame.spend(amount)
        if is_threaded:
            parts = self.parts_for(amount)
            for is_shared in fn.branches(parts > 1):
                if is_shared:
                    fn.call("plait_parallel", VOID, task, context, parts)
                else:
                    fn.call(task, VOID, context, fn.index(0), fn.index(1))
        else:
            fn.call(task, VOID, context, self.scope.variable(ex.THREAD), fn.index(1))
        self.scope.known.forget(statement.effects.writes)
        for item, value in from_words(context, outputs).items():
            self.scope.set(item, value)

    def launch_task(self, loop: s.For) -> None:
        outer = self.frame
        if isinstance(outer, TaskFrame):
            return super().statement(loop)
        task = TaskFrame(outer, loop, loop.effects.writes_seen)
        inner = Program(task, self.kernels, self.emitted)
        inner.runs, inner.is_inline, inner.hoists = self.runs, loop.lanes > 1, loop.lanes > 1
        with task.ranges() as (start, stop), task.scope.known.nested():
            inner.run_range(loop, start + task.size(loop.start), stop + task.size(loop.start))
        task.end()
        count, amount = outer.size(sizes.maximum(loop.extent, 0)), outer.size(work.work(loop))
        parts = self.parts_for(amount)
        # A few large iterations are better left to share their own loops.
        is_few = (count < parts) & (amount / count.intrinsic("smax", 1) > parts * self.machine.launch_work)
        is_few &= any(
            isinstance(x, s.Matmul) or getattr(x, "is_threaded", False) for x in s.flattened(loop.body)
        )
        parts = is_few.select(1, parts.intrinsic("smin", count))
        task.launch(count, parts, amount, work.is_even(loop), self.machine.uninterrupted_work // 4)
        self.scope.known.forget(loop.effects.writes)
        if self.is_watched:
            outer.spend(amount)

    def emit_matmul(self, matmul: s.Matmul) -> None:
        frame, size, zero = self.frame, self.scope.size, self.fn.index(0)
        own = {item for tile in matmul.tiles for item in (tile.block, *tile.bounds)}
        inputs = [
            x for x in Likeness(*(x for tile in matmul.tiles for x in tile.body)).inputs if x not in own
        ]
        workspace = gemm.SCRATCH_BYTES_PER_THREAD // matmul.workspace.dtype.itemsize
        frame.allocate(matmul.workspace, (ex.THREADS.size * workspace,))
        job = [
            *map(size, (matmul.m, matmul.n, matmul.k, ex.THREADS.size)),
            frame.get(matmul.workspace),
            self.context(inputs),
        ]
        strides = [_strides(x, len(matmul.batch) + 2) for x in matmul.operands]
        for position, (operand, steps) in enumerate(zip(matmul.operands, strides)):
            if isinstance(operand, s.Tile):
                job += [
                    zero,
                    size(int(operand.by_columns)),
                    zero,
                    self.kernel_address(self.kernels.tile(operand, inputs)),
                ]
            else:
                place, corner = operand.place, dict[Symbol, Size]((x, 0) for x in operand.axes)
                offset = size(sizes.substitute(place.position, corner) * place.dtype.itemsize)
                data = self.scope.variable(place.memory).offset(I8, offset)
                job += [
                    data,
                    size(steps[-2]),
                    size(int(matmul.accumulate) if position == 2 else steps[-1]),
                    zero,
                ]
        if kept := matmul.kept:
            job += [frame.get(kept.memory), size(kept.shape[0] * kept.memory.dtype.itemsize)]
        else:
            job += [zero, zero]
        job.append(size(len(matmul.batch)))
        for axis, extent in enumerate(matmul.batch):
            job += [size(extent), *(size(steps[axis]) for steps in strides)]
        left, right, result = (
            (x.block if isinstance(x, s.Tile) else x.place).dtype.name for x in matmul.operands
        )
        name = f"gemm.{result}.{left}.{right}"
        self.emitted.matmuls[name] = (result, left, right)
        self.fn.call(name, VOID, frame.store_words(job))
        self.scope.known.forget(matmul.effects.writes)
        if self.is_watched:
            frame.spend(size(sizes.product((*matmul.batch, matmul.m, matmul.n, matmul.k))))


def _strides(operand: s.Direct | s.Tile, rank: int) -> list[Size]:
    if isinstance(operand, s.Tile):
        return [0] * rank
    return [
        0 if (x := sizes.coefficient(operand.place.position, axis)) is None else x for axis in operand.axes
    ]


def _is_brief(statement: s.Statement, machine: Machine) -> bool:
    """Whether it surely takes less time than handing over the GIL does."""
    kinds = statement.effects.kinds
    if s.Matmul in kinds or any(
        isinstance(x, s.Loop) and x.is_interruptible for x in s.flattened([statement])
    ):
        return False
    return not statement.effects.has_loops or work.most_work(statement) < machine.launch_work // 20


def _only_launches(program: s.Program) -> bool:
    """Whether it is long, and has no loop of the user's."""
    users_loops = (x for x in s.flattened(program.body) if isinstance(x, s.Loop) and x.location)
    return len(program.body) > _LONG_PROGRAM and not any(users_loops)


def begin(program: s.Program, target: Target, releases_gil: bool) -> Frame:
    """The host's function, as far as its arguments."""
    attributes = UNOPTIMISED if _only_launches(program) else ""
    fn = Module().function("entry", PTR, [PTR, PTR, I64], exported=True, attributes=attributes)
    frame = Frame(fn, target, program.slots, releases_gil)
    frame.leases = Leases(fn) if takes_leases(program.body) else None
    unpack_arguments(program, frame)
    refuse_overlap(program, frame)
    frame.set(ex.THREADS, threads.thread_count(fn))
    frame.set(ex.THREAD, fn.index(0))
    frame.begin()
    return frame


def emit(program: s.Program, target: Target, machine: Machine, timed: Sequence[s.Statement] = ()) -> Emitted:
    """Each of the `timed` statements adds to its counters, at the symbol `plait_counters`."""
    frame = begin(program, target, not all(_is_brief(x, machine) for x in program.body))
    kernels, emitted = Kernels(target, machine), Emitted(sites=frame.sites)
    host, is_long = Program(frame, kernels, emitted, timed), _only_launches(program)
    for body in zip(program.body) if is_long else [program.body]:
        with frame.scope.known.nested():  # values that lived throughout would slow the register allocator
            host.body(body)
    frame.end()
    emitted.host, emitted.kernels = str(frame.fn.module), kernels.text()
    return emitted
