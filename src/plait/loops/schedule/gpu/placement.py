"""Decides which loops the GPU runs. Sequential work stays on the CPU, and so does a loop of tiny launches.

Before                                 After
    for step: for i: y[i] = f(x[i])        for step: launch: threaded for i: y[i] = f(x[i])
    for i: t = t + x[i];  y[i] = t         (launches for a sum in blocks)
    for i: t = 0.5 * t + x[i]              for i: t = 0.5 * t + x[i]
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from plait.ir import dtypes, sizes
from plait.ir.machine import Planning
from plait.ir.sizes import Size
from plait.loops.analysis import work
from plait.loops.ir import statements as s
from plait.loops.schedule.gpu.groups import Groups
from plait.loops.schedule.gpu.merging import merged
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal, products, routines, scans, scatters
from plait.loops.transforms.reorder import interchange, sink

_HostSchedule = Callable[[s.Body], s.Body]
_LAUNCHES_OF_A_CALL = 8
_SCAN_BLOCK, _LEVELS_FOR_ANY_LENGTH = 32, 3


class _Placement:
    def __init__(self, planning: Planning, fastmath: bool) -> None:
        self.planning, self.groups, self.fastmath = planning, Groups(planning), fastmath
        self.gpu = self.groups.gpu
        self.replaced: set[s.Statement] = set()
        self.kept: set[s.Statement] = set()
        """The calls that the host makes where the GPU cannot."""

    def body(self, body: s.Body) -> s.Body:
        return merged(((x, self.statement(x)) for x in body), self.gpu)

    def statement(self, statement: s.Statement) -> s.Body:
        if isinstance(statement, s.Matmul):
            return self.matmul(statement)
        if isinstance(statement, s.Call) and statement.callee.routine and statement not in self.kept:
            return self.call(statement)
        has_calls = s.Call in statement.effects.kinds and bool(statement.bodies)
        if isinstance(statement, s.Launch) or not (has_calls or work.own_loops([statement])):
            return (statement,)
        reason: object = "it is a `while` loop"
        try:
            if isinstance(statement, s.Reduce) or getattr(statement, "is_independent", False):
                return self.groups.launches(statement)
            if isinstance(statement, s.For) and work.most_work(statement) > self.gpu.thread_work:
                return self.sequential(statement)
        except Illegal as obstacle:
            reason = obstacle
        placed = s.with_changed_bodies(statement, self.body)
        if (
            isinstance(statement, s.Loop)
            and s.Launch in placed.effects.kinds
            and not self.pays(statement, placed)
        ):
            placed, reason = statement, "each step has too little work for a launch"
        is_small = work.most_work(statement) <= self.gpu.thread_work and self.work_of_calls(statement) == 0
        if s.Launch not in placed.effects.kinds and isinstance(statement, s.Loop) and not is_small:
            self.planning.decline(
                "GPU", statement.location or next(iter(s.lines_in([statement])), None), reason
            )
        return (placed,)

    def call(self, call: s.Call) -> s.Body:
        try:
            if not self.planning.reaches(_LAUNCHES_OF_A_CALL * self.gpu.launch_work + 1, routines.work(call)):
                raise Illegal("its array is small")
            placed = routines.on_the_device(call, self.gpu.libraries)
        except Illegal as reason:
            self.planning.decline("GPU", call.lines[-1], reason)
            return (call,)
        self.replaced.add(call)
        self.kept.update(x for x in s.flattened(placed) if isinstance(x, s.Call))
        return tuple(new for old in placed for new in self.required(old))

    def sequential(self, loop: s.For) -> s.Body:
        """Raises the obstacle to the first of its ways."""
        ways: list[Callable[[s.For], s.Body]] = [
            lambda x: (scatters.unordered(x),),
            self.inside_out,
            self.scan,
            scatters.last_wins,
            *[scatters.racing_sums] * self.fastmath,
            scatters.exact_sums,
        ]
        reasons = []
        for way in ways:
            try:
                return tuple(new for old in way(loop) for new in self.required(old))
            except Illegal as reason:
                reasons.append(reason)
        raise reasons[0]

    def required(self, statement: s.Statement) -> s.Body:
        is_parallel = isinstance(statement, s.For) and statement.is_independent
        if isinstance(statement, s.While):
            return (s.with_changed_bodies(statement, self.body),)
        return self.groups.launches(statement) if is_parallel else self.statement(statement)

    def inside_out(self, loop: s.For) -> s.Body:
        """A thread takes all the steps of one element, if those are an array operation's."""
        if loop.location is not None or loop.totals or not (moved := interchange(sink(loop))).is_independent:
            raise Illegal("its steps depend on each other")
        if not self.planning.reaches(self.gpu.block, *(x.extent for x in s.counted_loops(loop.body))):
            raise Illegal("it is narrow")
        return (moved,)

    def scan(self, loop: s.For) -> s.Body:
        """The totals of the blocks are scanned in blocks too, until one thread can take what is left."""
        levels = 0 if self.planning.knows(loop.extent) else _LEVELS_FOR_ANY_LENGTH
        while self.planning.reaches(2 * _SCAN_BLOCK ** (levels + 1), loop.extent):
            levels += 1
        if not levels:
            raise Illegal("it is short")
        before: s.Body = ()
        after: s.Body = ()
        for _ in range(levels):
            *first, shorter, last = scans.in_blocks(loop, _SCAN_BLOCK)
            assert isinstance(shorter, s.For)
            before, loop, after = (*before, *first), shorter, (last, *after)
        return *before, s.Launch((loop,), 1, 1), *after

    def matmul(self, matmul: s.Matmul) -> s.Body:
        before: s.Body = ()
        after: s.Body = ()
        types = [(x.block if isinstance(x, s.Tile) else x.place).dtype for x in matmul.operands]
        is_blas = "BLAS" in self.gpu.libraries and dtypes.is_inexact(types[2])
        is_blas = is_blas and all(self.planning.reaches(SHORT, x) for x in (matmul.m, matmul.n, matmul.k))
        is_narrow = types[0] == types[1] and self.gpu.multiplies(types[0])
        is_symmetric = is_blas and products.is_symmetric(matmul)
        for position in range(3):
            if isinstance(matmul.operands[position], s.Tile) or (
                is_symmetric and position == 2 and matmul.accumulate
            ):
                first, matmul, last = products.stored_apart(matmul, position, types[position])
                before, after = before + first, after + last
            wanted = types[position] if is_narrow or position == 2 else types[2]
            if is_blas and (wanted != types[position] or products.matrices(matmul, position) is None):
                first, matmul, last = products.stored_apart(matmul, position, wanted)
                before, after = before + first, last + after
        after = (*products.mirrored(matmul), *after) if is_symmetric else after
        is_blas = is_blas and all(products.matrices(matmul, k) for k in range(3))
        product = (s.Launch((matmul,), 1, 1),) if is_blas else self.body(products.as_loops(matmul))
        return *self.body(before), *product, *self.body(after)

    def traffic(self, statement: s.Statement) -> Size:
        """The work of copying the arrays that it uses."""
        arrays = {x.memory: x.array for x in s.expressions([statement]) if x.op == "load"}
        outside = (x for memory, x in arrays.items() if memory not in statement.effects.writes)
        nbytes = (
            sizes.product(map(self.planning.likely, x.shape)) * x.memory.dtype.itemsize for x in outside
        )
        return sizes.total(nbytes) * self.gpu.byte_work

    def overhead(self, statement: s.Statement) -> Size:
        """The work of the CPU, if the GPU runs the launches."""
        if isinstance(statement, s.Launch):
            return self.gpu.launch_work
        if s.Launch not in statement.effects.kinds:
            is_large = statement.effects.has_loops and work.most_work(statement) > self.gpu.thread_work
            return work.work(statement, self.planning.likely) + 2 * self.traffic(statement) if is_large else 0
        return self.repeated(statement, self.overhead)

    def repeated(self, statement: s.Statement, measure: Callable[[s.Statement], Size]) -> Size:
        runs = self.planning.likely(statement.extent) if isinstance(statement, s.For) else 1
        runs = work.TYPICAL_STEPS if isinstance(statement, s.While) else runs
        return runs * sizes.total(measure(x) for body in statement.bodies for x in body)

    def work_of_calls(self, statement: s.Statement) -> Size:
        """Of those that the GPU would take over."""
        if isinstance(statement, s.Call) and statement in self.replaced:
            return self.planning.likely(routines.work(statement))
        return self.repeated(statement, self.work_of_calls) if s.Call in statement.effects.kinds else 0

    def pays(self, loop: s.Loop, placed: s.Statement) -> bool:
        on_the_cpu = work.work(loop, self.planning.likely) + self.work_of_calls(loop) + 2 * self.traffic(loop)
        return not self.gpu.launch_work or self.planning.reaches(0, on_the_cpu - self.overhead(placed))


def _on_the_cpu(body: s.Body, schedule: _HostSchedule, thread_work: int) -> s.Body:
    def scheduled(statement: s.Statement) -> s.Body:
        kinds = statement.effects.kinds
        if isinstance(statement, s.Launch) or not (statement.effects.has_loops or s.Matmul in kinds):
            return (statement,)
        if s.Launch in kinds:
            inside = functools.partial(_on_the_cpu, schedule=schedule, thread_work=thread_work)
            return (s.with_changed_bodies(statement, inside),)
        return (statement,) if work.most_work(statement) <= thread_work else schedule((statement,))

    return tuple(new for old in body for new in scheduled(old))


def place_loops(program: s.Program, planning: Planning, fastmath: bool, schedule: _HostSchedule) -> s.Program:
    """`schedule` is the CPU's, for what stays there."""
    placement = _Placement(planning, fastmath)
    return replace(
        program, body=_on_the_cpu(placement.body(program.body), schedule, placement.gpu.thread_work)
    )
