"""What a back end provides, and those for CPUs and GPUs. Each takes the loop IR after `in_place`."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from plait.backends.cpu import link as cpu_link
from plait.backends.cpu import program as cpu
from plait.backends.gpu import link as gpu_link
from plait.backends.gpu import program as gpu
from plait.backends.gpu.dialects import dialect_of
from plait.capture.program import Captured
from plait.ir.machine import Machine, Planning
from plait.llvm import target as llvm
from plait.llvm.target import Target
from plait.loops.ir.statements import Body, Program, Statement
from plait.loops.schedule.bands import cut_into_bands
from plait.loops.schedule.failures import check_loops_first
from plait.loops.schedule.gpu.placement import place_loops
from plait.loops.schedule.gpu.scalars import place_scalars
from plait.loops.schedule.layouts import choose_layouts
from plait.loops.schedule.panels import cut_into_panels
from plait.loops.schedule.recurrences import block_recurrences
from plait.loops.schedule.reuse import reuse_data
from plait.loops.schedule.runs import straighten_loops
from plait.loops.schedule.threads import choose_threads
from plait.loops.schedule.totals import split_totals
from plait.loops.schedule.vectors import choose_vectors
from plait.loops.schedule.weights import keep_weights_packed
from plait.runtime.gpu import registry

Pass = tuple[str, Callable[[Any, Planning], Any] | None]
Symbols = Mapping[str, int] | None
Linked = tuple[Callable[..., Any], bool]
"""A function that is called as `call_source.py` says, and whether its code came from the disk."""


@dataclass(frozen=True)
class Backend(abc.ABC):
    device: str
    fastmath: bool
    is_resident: bool
    """Whether some of the arguments are on the device."""
    is_cached: ClassVar[bool] = True
    """Whether the disk may keep what it emits, which must then hold no loop IR but checks and calls."""

    def require_device(self) -> None:
        return

    def machine(self, host: Machine) -> Machine:
        return replace(host, gpu=None)

    def schedule(self) -> list[Pass]:
        return []

    @abc.abstractmethod
    def emit(
        self, program: Program, target: Target, machine: Machine, timed: Sequence[Statement] = ()
    ) -> Any:
        """`timed` are the statements that `profile` wants counters for."""

    @abc.abstractmethod
    def link(self, emitted: Any, program: Program, captured: Captured, symbols: Symbols) -> Linked: ...

    def stages(self, emitted: Any, machine: Machine) -> dict[str, Callable[[], str]]:
        """What `explain` can print after the loop IR."""
        return {}


class Cpu(Backend):
    def schedule(self) -> list[Pass]:
        return [
            ("layouts", choose_layouts),
            ("bands", cut_into_bands),
            ("recurrences", block_recurrences),
            ("checks", check_loops_first),
            ("totals", split_totals),
            ("reuse", reuse_data),
            ("panels", cut_into_panels),
            ("runs", straighten_loops),  # the first that may leave an access without an index for each axis
            ("vectors", choose_vectors),
            ("threads", choose_threads),
            ("weights", keep_weights_packed),
        ]

    def emit(
        self, program: Program, target: Target, machine: Machine, timed: Sequence[Statement] = ()
    ) -> Any:
        return cpu.emit(program, target, machine, timed)

    def link(self, emitted: Any, program: Program, captured: Captured, symbols: Symbols) -> Linked:
        return cpu_link.link(emitted, symbols)

    def stages(self, emitted: Any, machine: Machine) -> dict[str, Callable[[], str]]:
        modules = [(emitted.kernels, False), (emitted.host, emitted.optimise_host)]
        return {
            "llvm": lambda: "\n".join(text for text, _ in modules),
            "assembly": lambda: "".join(llvm.assembly(x, llvm.host(), opt) for x, opt in modules if x),
        }


class Gpu(Cpu):
    """Its host program is the CPU's."""

    def require_device(self) -> None:
        with registry.device(self.device).active():
            pass

    def machine(self, host: Machine) -> Machine:
        return gpu_link.machine_with(host, registry.device(self.device))

    def schedule(self) -> list[Pass]:
        def place(program: Program, planning: Planning) -> Program:
            def on_the_cpu(body: Body) -> Body:
                part = replace(program, body=body)
                for run in (
                    check_loops_first,
                    split_totals,
                    straighten_loops,
                    choose_vectors,
                    choose_threads,
                ):
                    part = run(part, planning)
                return part.body

            return place_loops(program, planning, self.fastmath, on_the_cpu)

        return [
            ("launches", place),
            ("scalars", functools.partial(place_scalars, is_resident=self.is_resident)),
        ]

    def emit(
        self, program: Program, target: Target, machine: Machine, timed: Sequence[Statement] = ()
    ) -> Any:
        return gpu.emit(program, target, machine, timed, self.is_resident, self.fastmath)

    def link(self, emitted: Any, program: Program, captured: Captured, symbols: Symbols) -> Linked:
        device, kept = registry.device(self.device), resident_operands(captured, program)
        return gpu_link.link(emitted, device, symbols, captured.outside.resident_type, kept)

    def stages(self, emitted: Any, machine: Machine) -> dict[str, Callable[[], str]]:
        assert machine.gpu is not None
        kernels = functools.partial(dialect_of(machine.gpu).assembly, emitted.device_kernels)
        return super().stages(emitted, machine) | {"amdgcn" if machine.gpu.is_amd else "ptx": kernels}


def resident_operands(captured: Captured, program: Program) -> frozenset[int]:
    """The positions, in the native call, of the arrays that live on a GPU."""
    first = len(program.constants) + len(captured.outside.inputs)
    return frozenset([*captured.outside.resident_inputs, *(first + k for k in captured.resident_results)])
