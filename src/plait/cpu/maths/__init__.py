"""Vectorised maths functions for float32 and float64, under NumPy's names."""

from __future__ import annotations

from plait.cpu.maths import libm
from plait.llvm.builder import Val
from plait.llvm.target import Target

NAMES = frozenset(libm.C_NAMES)


def call(name: str, target: Target, *args: Val) -> Val:
    """Emit `name(*args)`. The arguments have one type, float or double with any number of lanes."""
    return libm.call(name, *args)
