"""Which instructions multiply 16-bit floats on a target, and what they gain over float32."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from plait.ir.machine import HalfProducts
from plait.llvm.target import Target
from plait.runtime import tile_permission


class Unit(NamedTuple):
    """A matrix unit, whose kernel adds up a square of the result, `side` levels of k at a time."""

    side: int
    peak: int
    """Its documented rate of multiply-adds, as a multiple of the vectors' rate in float32."""
    start_up: int
    """How many multiply-adds the vectors do in the time that it takes to start and stop."""
    products: HalfProducts
    """What planning counts on. Packing takes much of the time, so it is far below the peak."""


AMX = Unit(side=32, peak=16, start_up=16_000, products=HalfProducts(speed_up=4, least_side=16))
BFMMLA = Unit(side=8, peak=4, start_up=2000, products=HalfProducts(speed_up=2, least_side=8))
_PAIRS = HalfProducts(speed_up=2)

_AMX_FEATURES = {"bfloat16": "amx-bf16", "float16": "amx-fp16"}
# Other cores have `bfmmla` too, but not all of them gain by it.
_ARM_SERVERS = ("neoverse", "grace")


def unit_for(dtype: str, target: Target) -> Unit | None:
    if {"amx-tile", _AMX_FEATURES.get(dtype)} <= target.features and target.vector_bytes == 64:
        return AMX
    if dtype == "bfloat16" and "bf16" in target.features and target.cpu.startswith(_ARM_SERVERS):
        return BFMMLA
    return None


def has_quick_pairs(dtype: str, target: Target) -> bool:
    """Whether `vdpbf16ps` beats widening to float32. It does on AMD's CPUs, which alone have SSE4a."""
    return dtype == "bfloat16" and {"avx512bf16", "sse4a"} <= target.features and target.vector_bytes == 64


def permitted(dtype: str, target: Target) -> Target:
    """The target, less its tiles if products of this dtype would use them and this process may not."""
    if unit_for(dtype, target) is AMX and not tile_permission.is_granted():
        return dataclasses.replace(target, features=target.features - {"amx-tile"})
    return target


def half_products(target: Target, dtype: str) -> HalfProducts:
    if unit := unit_for(dtype, permitted(dtype, target)):
        return unit.products
    return _PAIRS if has_quick_pairs(dtype, target) else HalfProducts()
