"""Stands in for GPUs' drivers and BLAS at their C interfaces, and runs kernels' own LLVM text on the CPU.

It is made to fail. Host code cannot read device memory, new memory is poisoned, every access is checked for
bounds and races, blocks and threads run in shuffled order, and work waits for a synchronisation. It shows
nothing of a real driver, of the memory model or of speed.
"""

import dataclasses
import functools
import gc
import hashlib

from tiny import TINY

from plait.backends.cpu.program import machine_of
from plait.backends.gpu import link
from plait.backends.gpu.dialects import Dialect
from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options
from plait.ir.machine import Gpu
from plait.llvm import target
from plait.runtime.gpu import cuda as nvidia
from plait.runtime.gpu import hip as amd
from plait.runtime.gpu import registry

from .cublas import Cublas
from .cuda import Cuda
from .hip import Hip, Hipblas
from .numerics import Cufft, Cusolver

LIBRARIES = ("BLAS", "cuFFT", "cuSOLVER")
TINY_GPU = Gpu("sm_90", 256, LIBRARIES, block=64, launch_work=0, thread_work=60, private_bytes=2**12)
"""Every launch pays on it, and small arrays fill it."""
TINY_AMD = dataclasses.replace(
    TINY_GPU, architecture="gfx942", libraries=("BLAS",), warp=64, block=128, resident_threads=512
)


@functools.cache
def _drivers():
    drivers, sources, code_of = {"cuda": Cuda(), "rocm": Hip()}, {}, Dialect.code
    for driver in drivers.values():
        driver.sources = sources

    def code(dialect, text):
        sources[made := code_of(dialect, text)] = text
        return made

    def link(code, architecture):
        sources[image := hashlib.sha256(code).hexdigest().encode()] = sources[code]
        return image

    wheels = {x.__name__.lower(): x(drivers["cuda"]) for x in (Cublas, Cufft, Cusolver)}
    of_amd = {"amdhip64": drivers["rocm"], "hipblas": Hipblas(drivers["rocm"])}
    nvidia._library = lambda: drivers["cuda"].library
    nvidia._from_wheel = lambda stem, version: lambda: wheels[stem].library
    Dialect.code, amd.link, amd._library = code, link, lambda stem, *releases: of_amd[stem].library
    registry._driver.cache_clear()
    registry._device.cache_clear()
    return drivers


def install(kind="cuda"):
    """For the rest of this process. Gives one of the emulated drivers."""
    return _drivers()[kind]


def watched(monkeypatch=None, kind="cuda"):
    """For a fixture: the driver, with an empty log. With `monkeypatch`, every function has the tiny GPU."""
    (driver := install(kind)).log.clear()
    if monkeypatch:
        monkeypatch.setattr(link, "machine_with", _with_the_tiny_gpu)
    yield driver
    gc.collect(1)
    driver.drain()
    faults, driver.faults[:] = list(driver.faults), []
    assert not faults


def _with_the_tiny_gpu(machine, device):
    return dataclasses.replace(machine, gpu=machine.gpu or TINY_GPU)


def take_over():
    """Makes the tiny GPU the default device of every function."""
    chosen = registry.chosen
    registry.chosen = lambda asked, of_arguments=None: chosen(asked or "cuda", of_arguments)
    link.machine_with = _with_the_tiny_gpu
    return install()


def jit(function, gpu=TINY_GPU, fastmath=False, is_tiny=True):
    install()
    machine = dataclasses.replace(TINY if is_tiny else machine_of(target.host()), gpu=gpu)
    options = Options(fastmath=fastmath, machine=machine, device="rocm" if gpu.is_amd else "cuda")
    return Compiled(function, options, strict=True)
