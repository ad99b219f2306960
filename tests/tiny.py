"""A machine so small that every optimisation is worth making on the arrays of a test."""

import plait
from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options
from plait.ir.machine import Machine

TINY = Machine(
    vector_bytes=32,
    vector_registers=32,
    has_masks=False,
    level1_bytes=256,
    level2_bytes=2048,
    line_bytes=16,
    streams=2,
    launch_work=40,
    uninterrupted_work=2**13,
    matmul_rows=4,
)


def jit(function, machine=TINY):
    return Compiled(function, Options(machine=machine), strict=True)


def explain(function, *args):
    return plait.explain(jit(function), *args)
