"""The emulator catches each kind of fault that it is there to catch."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

import plait
from plait.backends.gpu.dialects import Nvptx
from plait.llvm.builder import I8, I32, I64, PTR, Module
from plait.runtime.gpu import registry

nvptx = Nvptx("sm_90")


def run(write, array, blocks=2, threads=64):
    """Launches the kernel that `write(fn, data, thread)` emits, and gives the array afterwards."""
    fn = nvptx.kernel(Module(), "planted", [PTR])
    write(fn, fn.params[0], nvptx.block(fn) * threads + nvptx.thread_in_block(fn))
    device = registry.device("cuda:0")
    pointer = ctypes.c_uint64(array.address if isinstance(array, plait.DeviceArray) else array.ctypes.data)
    with device.active():
        module = device.driver.load(nvptx.code(str(fn.module)))
        kernel = device.driver.ask(ctypes.c_void_p, "cuModuleGetFunction", module, b"planted")
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(pointer))
        device.driver.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, parameters, None)
    return np.asarray(array)


def zeros(count=128):
    return plait.to_device(np.zeros(count, np.int64), "cuda")


def own_element(fn, data, thread):
    data.offset(I64, thread).store(thread)


def neighbours_element(fn, data, thread, wait=nvptx.block_barrier, other=32):
    own_element(fn, data, thread)
    wait(fn)
    value = data.offset(I64, thread ^ other).load(I64)
    wait(fn)
    data.offset(I64, thread).store(value)


def barrier_for_some(fn, data, thread):
    with fn.when((thread & 63) < 40):
        nvptx.block_barrier(fn)


def shuffle_for_some(fn, data, thread):
    with fn.when((thread & 1).eq(0)):
        nvptx.from_lane(thread.convert("trunc", I32), fn.index(0))


def test_right_kernels_run():
    assert run(own_element, zeros()).tolist() == list(range(128))
    assert run(neighbours_element, zeros()).tolist() == [k ^ 32 for k in range(128)]
    assert run(lambda *x: neighbours_element(*x, nvptx.warp_barrier, 1), zeros())[:3].tolist() == [1, 0, 3]


PLANTED = {
    "past the end": (lambda fn, data, thread: own_element(fn, data, thread + 1), "out of bounds"),
    "before the start": (lambda fn, data, thread: own_element(fn, data, thread - 1), "out of bounds"),
    "misaligned": (lambda fn, data, thread: data.offset(I8, 4).load(I64), "misaligned"),
    "two writers": (lambda fn, data, thread: own_element(fn, data, thread >> 1), "race"),
    "no barrier": (lambda *x: neighbours_element(*x, wait=lambda fn: None), "race"),
    "a warp's barrier for a block": (lambda *x: neighbours_element(*x, nvptx.warp_barrier), "race"),
    "a block's barrier for a grid": (lambda *x: neighbours_element(*x, other=64), "race"),
    "a barrier for some": (barrier_for_some, "not all threads"),
    "a shuffle for some": (shuffle_for_some, "not all threads"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_caught(name, cuda):
    write, message = PLANTED[name]
    with pytest.raises(plait.DeviceError, match=message):
        run(write, zeros())
    cuda.faults.clear()


@pytest.mark.parametrize(
    ("array", "threads", "message"),
    [(np.zeros(128), 64, "not of its device"), (None, 2048, "beyond the limits")],
)
def test_a_wrong_launch_is_caught(array, threads, message, cuda):
    with pytest.raises(plait.DeviceError, match=message):
        run(own_element, zeros() if array is None else array, threads=threads)
    cuda.faults.clear()


def test_threads_and_blocks_run_in_no_fixed_order():
    def take_a_ticket(fn, data, thread):
        data.offset(I64, thread + 1).store(nvptx.atomic("add", data, fn.index(1)))

    orders = [run(take_a_ticket, zeros(513), blocks=8)[1:].tolist() for _ in range(2)]
    assert sorted(orders[0]) == list(range(512)) and orders[0] != orders[1]
    assert [x // 64 for x in orders[0][::64]] != list(range(8))


def test_new_memory_is_poisoned_and_freed_memory_is_gone(cuda):
    device = registry.device("cuda:0")
    with device.active():
        fresh = plait.DeviceArray.adopting(device, device.allocate(32), np.empty(4))
    assert np.isnan(np.asarray(fresh)).all()
    address, host = fresh.address, np.empty(4)
    del fresh
    with device.active(), pytest.raises(plait.DeviceError, match="freed"):
        device.driver.call("cuMemcpyDtoH_v2", host.ctypes.data, address, 32)
    cuda.faults.clear()


def test_work_waits_for_a_synchronisation(cuda):
    array = zeros()
    array += 1
    assert not cuda.memory(array.address, 8).any()
    assert array[0] == 1 and cuda.memory(array.address, 8).any()


def test_the_host_cannot_read_device_memory():
    script = f"import ctypes; ctypes.c_int64.from_address({zeros().address}).value"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode < 0
