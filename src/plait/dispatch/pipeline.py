"""The passes, in order."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plait.backends.cpu import host
from plait.backends.cpu.gemm import has_bfloat16_products
from plait.fusion.accumulate import accumulate_in_registers
from plait.fusion.memory import elide_copies, plan_memory
from plait.fusion.merge import merge_kernels
from plait.fusion.relax import relax
from plait.fusion.schedule import schedule
from plait.graph.canonical.chains import reassociate
from plait.graph.canonical.row_products import hoist_products
from plait.graph.canonical.selects import select_instead
from plait.graph.partition.partitioner import Sharding, partition
from plait.graph.precision.narrow import narrow, policies
from plait.graph.precision.policy import MixedPrecision
from plait.ir import dtypes
from plait.ir.graph import Block
from plait.ir.simplify import simplify
from plait.ir.verify import verify
from plait.llvm.target import Target
from plait.loops.statements import Program
from plait.lower.contractions import expand_contractions
from plait.lower.layouts import choose_layouts
from plait.lower.lowering import fuse
from plait.lower.updates import gather_updates
from plait.nests.passes import merge_passes
from plait.nests.sharing import share_loops
from plait.nests.time_loops import tile_time_loops
from plait.nests.vectorise import vectorise_loops

Observer = Callable[[str, Any], None]
"""Sees the IR after each pass, by the pass's name. Later passes may change it in place."""


@dataclass(frozen=True)
class Options:
    static: frozenset[str | int] = frozenset()
    fastmath: bool = False
    precision: MixedPrecision | None = None


def lower(
    graph: Block,
    options: Options,
    target: Target,
    observe: Observer | None = None,
    sharding: Sharding | None = None,
) -> tuple[Program, host.Emitted]:
    precisions = policies(graph, options.precision)

    def narrow_floats(ir: Block) -> Block:
        for policy in precisions:
            has_instructions = dtypes.is_bfloat16(policy.dtype) and has_bfloat16_products(target)
            ir, painting = narrow(ir, policy, options.precision, has_instructions)
            if observe is not None:
                observe("painting", painting)
        return ir

    def relax_rounding(program: Program) -> Program:
        return relax(program, keeps_precision=bool(precisions), fastmath=options.fastmath)

    passes: list[tuple[str, Callable[[Any], Any] | None]] = [
        ("capture", lambda captured: captured),
        ("simplify", simplify),
        ("chains", reassociate if options.fastmath else None),
        ("precision", narrow_floats if precisions else None),  # while matmuls are still whole
        ("partition", (lambda ir: partition(ir, sharding)) if sharding else None),
        ("selects", select_instead),
        ("vectorise", vectorise_loops),  # while matmuls are still whole, as a batch of them may be one
        ("products", hoist_products),
        ("contractions", expand_contractions),
        ("updates", gather_updates),
        ("layouts", choose_layouts),
        ("passes", merge_passes),
        ("tiles", tile_time_loops),
        ("threads", share_loops),
        ("fuse", fuse),
        ("relax", relax_rounding if precisions or options.fastmath else None),
        ("schedule", schedule),
        ("moves", elide_copies),  # before merging, which would hide the copies
        ("merge", merge_kernels),
        ("accumulate", accumulate_in_registers),
        ("memory", plan_memory),
    ]
    ir: Any = graph
    for name, run in passes:
        if run is None:
            continue
        ir = run(ir)
        if isinstance(ir, Block) and os.environ.get("PLAIT_VERIFY"):
            verify(ir)
        if observe is not None:
            observe(name, ir)
    return ir, host.emit(ir, target)
