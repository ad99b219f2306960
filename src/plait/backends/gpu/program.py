"""Emits the host's function for a program with launches. Whatever else it has runs as on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from plait.backends.cpu import program as cpu
from plait.backends.cpu.kernels import Kernels
from plait.backends.gpu.kernels import DeviceKernels, detail_words, parameter_type
from plait.backends.gpu.sharing import Sharing, kernel_uses, with_test_last
from plait.backends.host.frame import Frame
from plait.backends.host.program import PAYLOAD
from plait.backends.scalar import numbers
from plait.ir import dtypes, sizes
from plait.ir.graph import Value
from plait.ir.machine import Machine
from plait.ir.sizes import Shape, Symbol
from plait.llvm.builder import F32, F64, I1, I8, I32, I64, PTR, Val
from plait.llvm.target import Target
from plait.loops.analysis import work
from plait.loops.analysis.residence import uses
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory
from plait.loops.transforms import products
from plait.runtime.gpu import blas, twins
from plait.runtime.gpu.calls import Interface, Operand
from plait.runtime.gpu.twins import HOST, Session, Twin

_WORK_OF_A_LAUNCH = 2**20  # towards the next look at the clock, for Ctrl-C


@dataclass
class Emitted(cpu.Emitted):
    device_kernels: str = ""
    interface: Interface = field(default_factory=Interface)


def _field(twin: Val, name: str) -> Val:
    return twins.field(twin, Twin, name)


class _Program(cpu.Program):
    def __init__(
        self,
        frame: Frame,
        kernels: Kernels,
        emitted: Emitted,
        timed: Sequence[s.Statement],
        sharing: Sharing,
        session: Val,
        fastmath: bool,
    ) -> None:
        super().__init__(frame, kernels, emitted, timed)
        self.sharing, self.session, self.fastmath = sharing, session, fastmath
        self.interface = emitted.interface
        self.device_kernels = DeviceKernels(self.machine, frame.sites, sharing.can_fail)
        self.stopped, self.is_on_cpu = self.fn.label(), False
        self._numbers: dict[Symbol | int, int] = {}
        """Of the twins, by their memory or its slot."""
        self._pointers: dict[Symbol, Value] = {}
        """For memory whose twin is known only at run time, the variable that has its address."""
        self._cells: dict[Symbol, Expr] = {}

    def require(self, routine: str, *args: Val) -> None:
        self.fn.jump_unless(self.fn.call(routine, I1, self.session, *args), self.stopped)

    def number(self, memory: Memory) -> int:
        return self._numbers.setdefault(self.frame.slots.get(memory, memory), len(self._numbers) + 1)

    def twin(self, symbol: Symbol) -> Val:
        memory = symbol if isinstance(symbol, Memory) else self._cells[symbol].memory
        if memory in self._pointers:
            twin: Val = self.scope.variable(self._pointers[memory])
            return twin
        return twins.twin_at(self.session, self.number(memory))

    def point(self, memory: Memory, twin: Val) -> None:
        self.scope.set(self._pointers.setdefault(memory, ex.new_variable(dtypes.INT64)), twin)

    def begin(self, program: s.Program) -> None:
        given = [x and x.memory for _, x in program.params] + [x for _, x in program.constants]
        stored = {
            y for x in s.flattened(program.body) if not x.bodies for y, is_set in uses(x).items() if is_set
        }
        written = {y for x in stored if isinstance(x, Memory) for y in x.choices}
        for position, memory in enumerate([*given, *(x for x, _ in program.results)]):
            if memory is not None and memory in self.sharing.memories:
                operands = self.interface.arguments if position < len(given) else self.interface.results
                operands.append(Operand(position, self.number(memory), memory in written))
                self.point(memory, _field(self.twin(memory), "leader").load(PTR))
        for variable in self.sharing.variables:
            made = s.Allocate(Memory(variable.dtype, "local"), ())
            self._cells[variable] = made.array.at()
            super().emit_allocate(made)
            self.renew(made.memory, ())

    def renew(self, memory: Memory, shape: Shape, valid: int = 0) -> None:
        nbytes = self.scope.size(sizes.maximum(sizes.product(shape), 0) * memory.dtype.itemsize)
        self.require(
            "gpu_renew", self.twin(memory), self.scope.variable(memory), nbytes, self.fn.index(valid)
        )

    def bring(self, used: dict[Symbol, bool], reads: frozenset[Symbol] | None = None) -> None:
        """A variable that is only set, and so is not among `reads`, need not be brought."""
        for symbol, is_set in used.items():
            if isinstance(symbol, Memory):
                self.require("gpu_on_host", self.twin(symbol), self.fn.const(I1, is_set))
            elif reads is None or symbol in reads:
                self.require("gpu_on_host", self.twin(symbol), self.fn.const(I1, 0))
                self.scope.set(symbol, self.scope.load(self._cells[symbol]))

    def statement(self, statement: s.Statement) -> None:
        if self.is_on_cpu:
            return super().statement(statement)
        if self.sharing.must_settle(statement):
            self.require("gpu_settle")
        used = self.sharing.host_uses(statement)
        self.bring(used, None if statement.bodies else uses_as_inputs(statement))
        self.is_on_cpu = bool(statement.bodies) and self.sharing.is_whole(statement)
        super().statement(statement)
        self.is_on_cpu = False
        for variable in (x for x, is_set in used.items() if is_set and x in self._cells):
            self.scope.store(self._cells[variable], self.scope.variable(variable))
            _field(self.twin(variable), "valid").store(self.fn.index(HOST))

    def iterations(self, loop: s.Loop, start: Val, stop: Val, finished: str) -> None:
        super().iterations(loop if self.is_on_cpu else with_test_last(loop), start, stop, finished)

    def time(self, statement: s.Statement) -> None:
        reads = ex.reads_of(work.bytes_moved(statement), work.matmul_flops(statement))
        self.bring(self.sharing.shared(dict.fromkeys(sorted(reads, key=sizes.age), False)))
        if isinstance(statement, s.Launch):  # copies are no part of a kernel's time
            for symbol in self.sharing.shared(kernel_uses(statement)):
                self.on_device(symbol, False)
        self.require("gpu_wait")
        super().time(statement)

    def emit_allocate(self, made: s.Allocate, lanes: int = 1) -> None:
        super().emit_allocate(made, lanes)
        if made.memory in self.sharing.memories:
            self.renew(made.memory, made.shape)

    def emit_reserve(self, statement: s.Reserve) -> None:
        super().emit_reserve(statement)
        if (memory := statement.memory) not in self.sharing.memories:
            return
        if statement.is_first:
            return self.renew(memory, (statement.count,))
        _field(twin := self.twin(memory), "host").store(self.scope.variable(memory))
        _field(twin, "nbytes").store(self.frame.capacity(memory) * memory.dtype.itemsize)

    def emit_swap(self, swap: s.Swap) -> None:
        super().emit_swap(swap)
        if swap.target in self.sharing.memories:
            first, second = self.twin(swap.target), self.twin(swap.source)
            for name in ("nbytes", "device", "capacity", "valid", "host"):
                held = _field(first, name).load(I64)
                _field(first, name).store(_field(second, name).load(I64))
                _field(second, name).store(held)
            _field(second, "host").store(self.scope.variable(swap.source))
            _field(second, "valid").store(self.fn.index(0))

    def emit_choose(self, choice: s.Choose) -> None:
        super().emit_choose(choice)
        if choice.alias in self.sharing.memories and not self.is_on_cpu:
            chosen, number = self.twin(choice.choices[0]), self.scope.value(choice.number)
            for position, memory in enumerate(choice.choices[1:], start=1):
                chosen = number.eq(position).select(self.twin(memory), chosen)
            self.point(choice.alias, chosen)

    def emit_call(self, call: s.Call) -> None:
        super().emit_call(call)
        for value, memory in call.outputs:
            if memory is not None and memory in self.sharing.memories:
                self.renew(memory, value.shape, 0 if call.callee.role == "result" else HOST)

    def on_device(self, symbol: Symbol, is_written: bool) -> Val:
        """The address there."""
        self.require("gpu_on_device", twin := self.twin(symbol), self.fn.const(I1, is_written))
        start = _field(twin, "device").load(PTR)
        if not isinstance(symbol, Memory):
            return start
        return start.offset(
            I8, self.scope.variable(symbol).convert("ptrtoint", I64) - _field(twin, "host").load(I64)
        )

    def emit_launch(self, launch: s.Launch) -> None:
        used, groups = self.sharing.shared(kernel_uses(launch)), self.scope.size(launch.groups)
        with self.fn.when(groups > 0), self.scope.known.nested():
            places = {
                x if isinstance(x, Memory) else self._cells[x].memory: self.on_device(x, y)
                for x, y in used.items()
            }
            if isinstance(matmul := launch.body[0], s.Matmul):
                self.multiply(matmul, places)
            elif isinstance(call := launch.body[0], s.Call):
                self.call_library(call, places)
            else:
                self.start(self.with_cells(launch, used), groups, places)
            if launch in self.timed:
                self.require("gpu_wait")
        self.scope.known.forget(launch.effects.writes)
        if self.is_watched:
            self.frame.spend(_WORK_OF_A_LAUNCH)

    def with_cells(self, launch: s.Launch, used: dict[Symbol, bool]) -> s.Launch:
        variables = [x for x in used if isinstance(x, Value)]
        loads = (s.assign(x, self._cells[x]) for x in variables)
        stores = (s.Store(self._cells[x], ex.variable(x)) for x in variables if used[x])
        return replace(launch, body=(*loads, *launch.body, *stores))

    def start(self, launch: s.Launch, groups: Val, places: dict[Memory, Val]) -> None:
        fn, (number, inputs, block), values = self.fn, self.device_kernels.entry(launch), [groups]
        if self.sharing.can_fail:
            self.require(
                "gpu_on_device",
                record := twins.twin_at(self.session, 0),
                fn.const(I1, launch.effects.may_fail),
            )
            values += [
                _field(record, "device").load(PTR),
                twins.field(self.session, Session, "launches").load(I64) + 1,
            ]
            words = twins.REPORT + twins.PIECES * (1 + detail_words(launch.body))
            self.interface.record_words = max(self.interface.record_words, words)
        for item in inputs:
            parts = [places[item]] if isinstance(item, Memory) else numbers.parts(self.scope.variable(item))
            values += (x.convert("zext", parameter_type(x.type)) for x in parts)
        stored = self.frame.store_words(values)
        addresses = self.frame.store_words([stored.offset(I64, k) for k in range(len(values))])
        blocks = (groups * launch.width + (block - 1)) / block
        self.require("gpu_launch", fn.index(number), blocks, fn.index(block), addresses)

    def call_library(self, call: s.Call, places: dict[Memory, Val]) -> None:
        given: list[Expr] = []
        for array in (x for x in call.inputs if isinstance(x, ex.Array)):
            self.scope.set(
                address := ex.new_variable(dtypes.INT64), places[array.memory].convert("ptrtoint", I64)
            )
            given += ex.variable(address), *map(ex.size, array.shape)
        super().emit_call(replace(call, callee=replace(call.callee, written=()), inputs=tuple(given)))

    def multiply(self, matmul: s.Matmul, places: dict[Memory, Val]) -> None:
        """The library stores by columns, so it is asked for the transpose of the product."""
        fn, size, stacks, flags = self.fn, self.scope.size, [], []
        known = blas.HIPBLAS if self.device_kernels.gpu.is_amd else blas.CUBLAS
        for position, operand in enumerate(matmul.operands):
            found = products.matrices(matmul, position)
            assert found is not None and isinstance(operand, s.Direct)
            dtype = operand.place.dtype
            first = places[operand.place.memory].offset(I8, size(found.first * dtype.itemsize))
            kind = fn.const(I32, blas.DATA_TYPES[dtype.name])
            stacks.append((first, kind, size(sizes.maximum(found.pitch, 1)), size(found.step)))
            flags.append(fn.const(I32, known.untransposed + found.is_transposed))
        is_double, (left, right, result) = dtypes.real_part(dtype) == dtypes.FLOAT64, stacks
        scales = fn.stack(real := F64 if is_double else F32, 4)
        for position, value in enumerate((1, 0, matmul.accumulate, 0)):
            scales.offset(real, position).store(fn.const(real, value))
        is_relaxed = self.fastmath and all(x.place.dtype == dtypes.FLOAT32 for x in matmul.operands)  # type: ignore[union-attr]
        compute = known.double if is_double else known.relaxed_single if is_relaxed else known.single
        m, n, k, count = map(size, (matmul.m, matmul.n, matmul.k, sizes.product(matmul.batch)))
        with fn.when((m > 0) & (n > 0) & (count > 0)):
            handle = twins.field(self.session, Session, "blas").load(PTR)
            operands = [scales, *right, *left, scales.offset(real, 2), *result]
            choices = fn.const(I32, compute), fn.const(I32, known.algorithm)
            status = fn.call(blas.PRODUCT, I32, handle, *flags[1::-1], n, m, k, *operands, count, *choices)
            with fn.when(status.ne(0), rare=True):
                twins.note_status(self.session, blas.PRODUCT, status)
                fn.leave(f"br label %{self.stopped}")
        self.interface.uses_blas = True

    def end(self) -> None:
        """The caller finds in the session why a program has stopped."""
        self.frame.end()
        self.fn.start(self.stopped)
        self.frame.withdraw()
        self.interface.twin_count = len(self._numbers) + 1
        self.interface.kernel_count = len(self.device_kernels.numbers)


def uses_as_inputs(statement: s.Statement) -> frozenset[Symbol]:
    """Of a statement without a body."""
    return statement.effects.reads.union(x for x, is_set in uses(statement).items() if not is_set)


def emit(
    program: s.Program,
    target: Target,
    machine: Machine,
    timed: Sequence[s.Statement],
    is_resident: bool,
    fastmath: bool,
) -> Emitted:
    """As the CPU's `emit`. `is_resident` says whether the arguments and the results may be on the GPU."""
    frame, kernels = cpu.begin(program, target, releases_gil=True), Kernels(target, machine)
    fn, emitted = frame.fn, Emitted(sites=frame.sites)
    last = fn.params[1].offset(PTR, fn.params[2] - 1).load(PTR)
    session = last.offset(I8, PAYLOAD).load(PTR)
    host = _Program(frame, kernels, emitted, timed, Sharing(program, is_resident), session, fastmath)
    host.begin(program)
    host.body(program.body)
    host.end()
    emitted.host, emitted.kernels = str(fn.module), kernels.text()
    emitted.device_kernels = str(host.device_kernels.module)
    return emitted
