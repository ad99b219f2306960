"""The GPUs of this machine, and which device a function runs on."""

from __future__ import annotations

import functools
import os
import threading
from contextlib import suppress

from plait.runtime.gpu.cuda import Cuda
from plait.runtime.gpu.driver import Device, Driver
from plait.runtime.gpu.hip import Hip
from plait.runtime.gpu.names import CPU, GPUS, DeviceError, checked

_PLACES_ON_A_HOST = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_LOCK = threading.RLock()


@functools.cache
def _driver(kind: str) -> Driver:
    return Cuda() if kind == Cuda.kind else Hip()


@functools.cache
def _device(name: str) -> Device:
    kind, ordinal = name.split(":")
    if int(ordinal) >= (driver := _driver(kind)).count:
        found = ", ".join(repr(f"{kind}:{k}") for k in range(driver.count))
        fix = f"use {found}" if found else f"look at {driver.hiding_variable}, or use the device 'cpu'"
        raise DeviceError(f"there is no device {name!r}, as the driver has {driver.count} GPUs: {fix}")
    return Device(driver, int(ordinal))


def _count(kind: str) -> int:
    with _LOCK:
        return _driver(kind).count


def device(name: str) -> Device:
    with _LOCK:
        return _device(name)


def usable_devices() -> list[Device]:
    found: list[Device] = []
    for kind in GPUS:
        with suppress(DeviceError):
            for ordinal in range(_count(kind)):
                with suppress(DeviceError):
                    found.append(device(f"{kind}:{ordinal}"))
    return found


def _own_gpu(kind: str) -> str:
    """The ranks of a job that share a host take its GPUs in turn."""
    place = next((os.environ[name] for name in _PLACES_ON_A_HOST if name in os.environ), "0")
    return f"{kind}:{int(place) % max(_count(kind), 1)}"


def chosen(asked: str | None, of_arguments: str | None = None) -> str:
    """`"cpu"` or a GPU with its number, for a function whose `device` is `asked`."""
    if of_arguments is None:
        name = asked or checked(os.environ.get("PLAIT_DEVICE") or CPU, "PLAIT_DEVICE")
        return _own_gpu(name) if name in GPUS else name
    if asked not in (None, of_arguments.partition(":")[0], of_arguments):
        raise DeviceError(
            f"the function is compiled for {asked!r}, but it was given an array on {of_arguments!r}: "
            f"move the array with `plait.to_device(x, {asked!r})`"
        )
    return of_arguments
