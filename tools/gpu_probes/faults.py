"""What the driver says to misuse, and what is left of the process's context afterwards."""

import os

import numpy as np

from plait.llvm.builder import F32, PTR, VOID

from . import device
from .device import Buffer, Launch, cu, outcome, synchronise
from .kernels import compiled, kernel, mapped, verdict, write
from .processes import in_fresh_process


def compute():
    x = np.arange(1000, dtype="f4")
    assert verdict(mapped(lambda x: x + 1, "f4", x), x + 1) == "equals NumPy"


def start():
    print("with no visible device:", outcome(cu.Init, 0))


def probe_no_device():
    in_fresh_process(start, CUDA_VISIBLE_DEVICES="")
    cu.Init(0)
    print("a device past the last:", outcome(cu.DeviceGet, cu.DeviceGetCount()))


def probe_fork():
    def in_child(when):
        if not (child := os.fork()):
            try:
                print(f"forked {when}: cuInit {outcome(cu.Init, 0)}; a kernel {outcome(compute)}")
                os._exit(0)
            finally:
                os._exit(1)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(f"forked {when}: the child ended with status {status}")

    in_child("after the import")
    cu.Init(0)
    in_child("after cuInit")
    compute()
    in_child("after a kernel")
    print("the parent:", outcome(compute))


def storing(type, offset=0, address=None):
    fn = kernel(PTR)
    write(fn.params[0], 0, fn.const(type, 1))
    return Launch(compiled(fn), 1, 1, int(Buffer(16, "f4")) + offset if address is None else address)


def aftermath(launch):
    print(f"launch: {outcome(launch)}; wait: {outcome(synchronise)}; allocate: {outcome(cu.MemAlloc, 8)}")
    card = cu.DeviceGet(0)
    print("release the context:", outcome(cu.DevicePrimaryCtxRelease, card), end="; ")
    device.context.cache_clear()
    device.stream.cache_clear()
    print("retain it and compute:", outcome(compute))


def probe_just_past_the_end():
    aftermath(storing(F32, offset=64))


def probe_null_pointer():
    aftermath(storing(F32, address=0))


def probe_unaligned_vector():
    aftermath(storing(F32.times(4), offset=4))


def probe_trap():
    fn = kernel()
    fn.call("llvm.trap", VOID)
    aftermath(Launch(compiled(fn), 1, 1))


def probe_next_process():
    print("a kernel:", outcome(compute))
