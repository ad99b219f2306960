"""The stream-ordered pool, running out of it, and copies to and from the host."""

import ctypes
import functools

import numpy as np
from cuda.bindings import driver

from . import device
from .device import Buffer, DriverError, cu, outcome, stream, synchronise, timed, wall_seconds
from .kernels import mapped, verdict

MIB, GIB = 1 << 20, 1 << 30


def own_pool(keep):
    """`keep` is how many free bytes the pool may hold on to at a synchronisation. The default is none."""
    device.context()
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    pool = cu.MemPoolCreate(properties)
    if keep:
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        cu.MemPoolSetAttribute(pool, threshold, driver.cuuint64_t(keep))
    return pool


def allocate_and_free(pool, size):
    if pool is None:
        cu.MemFree(cu.MemAlloc(size))
    else:
        cu.MemFreeAsync(cu.MemAllocFromPoolAsync(size, pool, stream()), stream())


def probe_pool_cost():
    pools = {
        "cuMemAlloc": None,
        "pool, default threshold": own_pool(0),
        "pool that keeps all": own_pool(2**64 - 1),
    }
    for name, pool in pools.items():
        for size in (MIB, GIB):
            seconds = wall_seconds(functools.partial(allocate_and_free, pool, size), synchronise, repeats=31)
            print(f"{name}, {size // MIB} MiB: allocate, free and wait {seconds * 1e6:.1f} us")


def probe_out_of_memory():
    def free():
        return f"{cu.MemGetInfo()[0] / GIB:.1f} GiB free"

    pool, held = own_pool(2**64 - 1), []
    seconds, result = timed(outcome, allocate_and_free, pool, 2 * cu.MemGetInfo()[1])
    print(f"twice the card at once: {result} after {seconds * 1e3:.0f} ms; {free()}")
    try:
        while True:
            held.append(cu.MemAllocFromPoolAsync(4 * GIB, pool, stream()))
    except DriverError as error:
        print(f"after {4 * len(held)} GiB: {error}")
    for address in held:
        cu.MemFreeAsync(address, stream())
    print(
        "60% of the card in one piece, with no wait:",
        outcome(allocate_and_free, pool, cu.MemGetInfo()[1] * 3 // 5),
    )
    synchronise()
    print(f"all freed into the pool: {free()}")
    print("cuMemAlloc of 8 GiB, as another library would ask:", outcome(allocate_and_free, None, 8 * GIB))
    cu.MemPoolTrimTo(pool, 0)
    x = np.arange(1000, dtype="f4")
    print(f"trimmed: {free()}; the next kernel {verdict(mapped(lambda x: x + 1, 'f4', x), x + 1)}")


def copies(size):
    buffer, pageable = Buffer(size, "u1"), np.ones(size, "u1")
    allocating, pinned = timed(cu.MemHostAlloc, size, 0)
    ctypes.memset(pinned, 1, size)

    def report(name, host):
        up = wall_seconds(lambda: cu.MemcpyHtoDAsync(int(buffer), host, size, stream()), synchronise)
        down = wall_seconds(lambda: cu.MemcpyDtoHAsync(host, int(buffer), size, stream()), synchronise)
        times = (f"{seconds * 1e6:.0f} us ({size / seconds / 1e9:.1f} GB/s)" for seconds in (up, down))
        print(f"{size} bytes, {name}: in {next(times)}, out {next(times)}")

    report("pageable", pageable.ctypes.data)
    report(f"pinned (allocated in {allocating * 1e3:.2f} ms)", pinned)
    registering, _ = timed(cu.MemHostRegister, pageable.ctypes.data, size, 0)
    report(f"registered (in {registering * 1e3:.2f} ms)", pageable.ctypes.data)
    cu.MemHostUnregister(pageable.ctypes.data)
    print(f"{size} bytes, out into a new ndarray: {size / wall_seconds(buffer.read) / 1e9:.1f} GB/s")


def probe_copies():
    for size in (4096, MIB, 256 * MIB):
        copies(size)
