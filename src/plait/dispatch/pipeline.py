"""The passes, in order."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from plait.backends.cpu import program as cpu
from plait.dispatch.backends import Backend, Cpu, Gpu, Pass
from plait.graph.blocking import block_rows
from plait.graph.canonical.bins import gather_bins
from plait.graph.canonical.chains import reassociate
from plait.graph.canonical.counting import count_loops
from plait.graph.canonical.generations import renew_arrays
from plait.graph.canonical.motion import move_invariants
from plait.graph.canonical.premises import state_premises
from plait.graph.canonical.row_products import hoist_products
from plait.graph.canonical.selects import select_instead
from plait.graph.canonical.sums_of_products import contract_sums
from plait.graph.canonical.tallies import tally_from_zero
from plait.graph.partition.partitioner import Sharding, partition
from plait.graph.precision.narrow import narrow, policies
from plait.graph.precision.policy import MixedPrecision
from plait.ir.graph import Block
from plait.ir.machine import Machine, Planning
from plait.ir.simplify import simplify
from plait.ir.sizes import Symbol
from plait.ir.verify import verify
from plait.llvm.target import Target
from plait.loops.ir import verify as loop_verifier
from plait.loops.ir.statements import Program
from plait.loops.schedule.in_place import update_in_place
from plait.loops.schedule.memory import elide_copies, plan_memory
from plait.loops.schedule.nests import tidy_nests
from plait.loops.schedule.rounding import relax
from plait.loops.schedule.siblings import fuse_siblings
from plait.lower import lowering
from plait.lower.borders import dissolve_borders
from plait.lower.contractions import expand_contractions
from plait.lower.edges import fill_edges_only
from plait.lower.transposed_products import store_shared_operands
from plait.lower.updates import gather_updates
from plait.runtime import stack
from plait.runtime.gpu import names, registry

_BACKENDS: dict[str, type[Backend]] = {
    names.CPU: Cpu,
    **dict.fromkeys(names.GPUS, Gpu),
}
_LONG_GRAPH = 1000

Observer = Callable[[str, Any], None]
"""Sees the IR after each pass, by the pass's name. Later passes may change a graph in place."""


@dataclass(frozen=True)
class Options:
    static: frozenset[str | int] = frozenset()
    fastmath: bool = False
    precision: MixedPrecision | None = None
    machine: Machine | None = None
    """What to plan for, if not the target."""
    has_premises: bool = False
    """Whether the program may withdraw from a call in which a check would fail."""
    device: str | None = None
    is_resident: bool = False
    """Whether some of the arguments are on that device."""

    def for_arrays_on(self, device: str | None) -> Options:
        """With the device settled."""
        return replace(self, device=registry.chosen(self.device, device), is_resident=device is not None)

    @property
    def backend(self) -> Backend:
        device = self.device or names.CPU
        return _BACKENDS[device.partition(":")[0]](device, self.fastmath, self.is_resident)

    @property
    def is_for_cpu(self) -> bool:
        return self.device in (None, names.CPU)

    def machine_for(self, target: Target) -> Machine:
        return self.backend.machine(self.machine or cpu.machine_of(target))


class Lowered(NamedTuple):
    program: Program
    emitted: Any
    planning: Planning


def _is_changed(old: Block | Program, new: Block | Program) -> bool:
    """A pass that changes a graph gives a new block, and statements are immutable."""
    if isinstance(old, Program) and isinstance(new, Program):
        return old.body != new.body or old.results is not new.results or old.constants is not new.constants
    return old is not new


class Passes:
    """One run of them. `values` has the graph's integer parameters in the call that is being compiled."""

    def __init__(
        self,
        graph: Block,
        options: Options,
        target: Target,
        observe: Observer | None = None,
        sharding: Sharding | None = None,
        values: Mapping[Symbol, int] | None = None,
    ) -> None:
        self.graph, self.options, self.target = graph, options, target
        self.observe, self.sharding = observe or (lambda name, ir: None), sharding
        self.precisions = policies(graph, options.precision)
        self.has_premises = options.has_premises and not sharding
        self.planning = Planning(options.machine_for(target), values or {})

    @property
    def settings(self) -> tuple[object, ...]:
        """All that `finish` rests on, besides its graph and what has been assumed."""
        choices = self.options.fastmath, self.options.is_resident, self.has_premises, bool(self.precisions)
        return (
            type(self.options.backend),
            self.target,
            self.planning.machine,
            *choices,
            [*self.planning.values.values()],
        )

    def prepare(self) -> Block:
        """The passes that look beyond the graph: at its locations, a policy or a mesh."""
        options, sharding = self.options, self.sharding

        def narrow_floats(ir: Block, planning: Planning) -> Block:
            for policy in self.precisions:
                ir, painting = narrow(ir, policy, options.precision, planning)
                self.observe("painting", painting)
            return ir

        passes: list[Pass] = [
            ("capture", lambda ir, _: ir),
            ("simplify", lambda ir, _: simplify(ir)),
            ("chains", (lambda ir, _: reassociate(ir)) if options.fastmath else None),
            ("precision", narrow_floats if self.precisions else None),  # while matmuls are still whole
            ("partition", (lambda ir, _: partition(ir, sharding)) if sharding else None),
        ]
        self.graph = self._run(passes)
        if len(self.graph.ops) > _LONG_GRAPH:
            gc.collect(0)  # the passes then reuse the memory of all that capture has left
        return self.graph

    def finish(self) -> Lowered:
        options, planning = self.options, self.planning

        def relax_rounding(program: Program, _: Planning) -> Program:
            return relax(program, keeps_precision=bool(self.precisions), fastmath=options.fastmath)

        passes: list[Pass] = [
            ("counts", lambda ir, _: count_loops(ir)),
            ("tallies", lambda ir, _: tally_from_zero(ir)),
            ("selects", lambda ir, _: select_instead(ir)),
            ("motion", lambda ir, _: move_invariants(ir)),
            ("premises", (lambda ir, _: state_premises(ir)) if self.has_premises else None),
            ("bins", gather_bins),
            ("sums", contract_sums),
            ("products", hoist_products),
            ("contractions", expand_contractions),
            ("blocks", block_rows),
            ("transposes", lambda ir, _: store_shared_operands(ir)),
            ("borders", dissolve_borders),
            ("updates", gather_updates),
            ("generations", renew_arrays),
            ("edges", fill_edges_only),
            ("fuse", lambda ir, _: lowering.lower(ir, planning.machine)),
            ("relax", relax_rounding if self.precisions or options.fastmath else None),
            ("moves", elide_copies),  # before loops are fused, which would hide the copies
            ("nests", tidy_nests),
            ("siblings", fuse_siblings),
            ("in_place", update_in_place),
            *options.backend.schedule(),
            ("memory", plan_memory),
        ]
        program = self._run(passes)
        return Lowered(program, options.backend.emit(program, self.target, planning.machine), planning)

    def _run(self, passes: list[Pass]) -> Any:
        ir: Any = self.graph
        for name, run in passes:
            if run is None:
                continue
            old, ir = ir, run(ir, self.planning)
            if os.environ.get("PLAIT_VERIFY") and (name == "capture" or _is_changed(old, ir)):
                verify(ir) if isinstance(ir, Block) else loop_verifier.verify(ir)
            self.observe(name, ir)
        return ir


@stack.with_room
def lower(
    graph: Block,
    options: Options,
    target: Target,
    observe: Observer | None = None,
    sharding: Sharding | None = None,
    values: Mapping[Symbol, int] | None = None,
) -> Lowered:
    passes = Passes(graph, options, target, observe, sharding, values)
    passes.prepare()
    return passes.finish()
