"""The passes, in order."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plait.cpu import host
from plait.fusion.contractions import expand_contractions
from plait.fusion.lower import fuse
from plait.fusion.memory import plan_memory
from plait.fusion.schedule import schedule
from plait.ir.graph import Block
from plait.ir.verify import verify
from plait.llvm.target import Target
from plait.loops.statements import Program
from plait.simplify import simplify

Observer = Callable[[str, Any], None]
"""Sees the IR after each pass, by the pass's name. Later passes may change it in place."""


@dataclass(frozen=True)
class Options:
    static: frozenset[str | int] = frozenset()
    fastmath: bool = False


def lower(
    graph: Block, options: Options, target: Target, observe: Observer | None = None
) -> tuple[Program, host.Emitted]:
    passes: list[tuple[str, Callable[[Any], Any]]] = [
        ("capture", lambda captured: captured),
        ("simplify", simplify),
        ("contractions", expand_contractions),
        ("fuse", fuse),
        ("schedule", schedule),
        ("memory", plan_memory),  # after scheduling, which adds buffers for partial results
    ]
    ir: Any = graph
    for name, run in passes:
        ir = run(ir)
        if isinstance(ir, Block) and os.environ.get("PLAIT_VERIFY"):
            verify(ir)
        if observe is not None:
            observe(name, ir)
    return ir, host.emit(ir, target)
