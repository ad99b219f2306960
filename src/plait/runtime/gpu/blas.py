"""The maker's library of matrix products. cuBLAS and hipBLAS take the same call, with other constants."""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from plait.runtime.gpu.driver import Device, Driver

PRODUCT = "gpu_product"
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}


class Constants(NamedTuple):
    untransposed: int
    """The next number means transposed."""
    single: int
    relaxed_single: int
    double: int
    algorithm: int


CUBLAS, HIPBLAS = Constants(0, 68, 77, 70, -1), Constants(111, 2, 2, 7, 160)
_spare_handles: dict[Device, list[int]] = collections.defaultdict(list)


def product_address(driver: Driver) -> int:
    return int(ctypes.cast(getattr(driver.library("BLAS"), driver.product), ctypes.c_void_p).value or 0)


def require(driver: Driver, status: int) -> None:
    if status == driver.blas_out_of_memory:
        raise driver.out_of_memory()
    driver.require_of("BLAS", status)


def _new_handle(device: Device) -> int:
    device.release_spare_memory()  # a handle's workspace does not come from the pool
    require(device.driver, device.driver.start_blas(device.driver.library("BLAS"), made := ctypes.c_void_p()))
    return int(made.value or 0)


@contextmanager
def handle(device: Device) -> Iterator[int]:
    """One that no other thread is using. The device must be active."""
    try:
        taken = _spare_handles[device].pop()
    except IndexError:
        taken = _new_handle(device)
    try:
        yield taken
    finally:
        _spare_handles[device].append(taken)
