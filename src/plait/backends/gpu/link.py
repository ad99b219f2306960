"""Loads a program that has launches on to one device."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from plait.backends.cpu import link as cpu
from plait.backends.gpu.dialects import dialect_of
from plait.backends.gpu.program import Emitted
from plait.ir.machine import Gpu, Machine
from plait.runtime.gpu import blas, twins
from plait.runtime.gpu.arrays import Resident
from plait.runtime.gpu.calls import Runner
from plait.runtime.gpu.driver import Device


def _described(device: Device) -> Gpu:
    return Gpu(device.architecture, device.resident_threads, tuple(device.driver.libraries), device.warp)


def machine_with(machine: Machine, device: Device) -> Machine:
    return machine if machine.gpu else dataclasses.replace(machine, gpu=_described(device))


def link(
    emitted: Emitted,
    device: Device,
    symbols: Mapping[str, int] | None = None,
    array_type: type[Resident] = Resident,
    kept: frozenset[int] = frozenset(),
) -> tuple[Callable[..., int], bool]:
    """As the CPU's `link`. See `Runner` for the results that are `kept`."""
    library, interface = twins.library(device.driver), emitted.interface
    imports = {name: library[name] for name in twins.EXPORTS} | dict(symbols or {})
    if interface.uses_blas:
        imports[blas.PRODUCT] = blas.product_address(device.driver)
    native: Any
    native, from_disk = cpu.link(emitted, imports)
    code = dialect_of(_described(device)).code(emitted.device_kernels) if interface.kernel_count else b""
    return Runner(native, native.__self__, interface, device, code, array_type, kept), from_disk
