"""DLPack and `__cuda_array_interface__`, to and from CuPy, PyTorch and JAX."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object

import numpy as np
from cuda.bindings import driver

from plait.llvm.builder import F32, I64, PTR

from . import device
from .device import Buffer, Launch, cu, stream, upload
from .kernels import BLOCK, blocks, compiled, kernel, mapping, thread, verdict, write

DL_CUDA, DL_FLOAT, COUNT = 2, 2, 1024
CAPSULE_NAME = b"dltensor"
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
exported = []  # these have no deleter, so they must outlive their consumers


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
        *(("manager", c_void_p), ("deleter", c_void_p)),
    )


class ByDLPack:
    """A vector of float32 on our stream."""

    def __init__(self, address, count=COUNT, step=1, ordered=True):
        sizes = [(c_int64 * 1)(n) for n in (count, step)]
        self.tensor, self.ordered = ManagedTensor(address, DL_CUDA, 0, 1, DL_FLOAT, 32, 1, *sizes), ordered
        exported.append(self)

    def __dlpack_device__(self):
        return DL_CUDA, 0

    def __dlpack__(self, **request):
        if self.ordered and request.get("stream") != -1:
            ready = cu.EventCreate(0)
            cu.EventRecord(ready, stream())
            cu.StreamWaitEvent(driver.CUstream(request.get("stream") or 1), ready, 0)
        return new_capsule(ctypes.addressof(self.tensor), CAPSULE_NAME, None)


class ByInterface:
    def __init__(self, address):
        described = {"shape": (COUNT,), "typestr": "<f4", "data": (address, False), "strides": None}
        self.__cuda_array_interface__ = {**described, "version": 3, "stream": int(stream())}


def slow_fill():
    """Writes ones after 0.3 s, so that a consumer that does not wait for our stream reads too early."""
    fn = kernel(PTR)
    deadline = fn.call("llvm.nvvm.read.ptx.sreg.globaltimer", I64) + 300_000_000
    with fn.forever() as done:
        fn.jump_unless(fn.call("llvm.nvvm.read.ptx.sreg.globaltimer", I64) < deadline, done)
    write(fn.params[0], thread(fn), fn.const(F32, 1))
    return compiled(fn)


def attempt(name, action):
    try:
        print(f"{name}: {action()}")
    except Exception as error:  # each library refuses in its own way
        print(f"{name}: {type(error).__name__}: {str(error)[:160]}")


def exchange(from_dlpack, from_interface, address_of, to_numpy):
    x, fill, out = np.arange(COUNT, dtype="f4"), slow_fill(), Buffer(COUNT, "f4")
    ours, pooled = upload(x), int(cu.MemAllocAsync(x.nbytes, stream()))
    theirs = from_dlpack(ByDLPack(int(ours))) + 1
    to_numpy(theirs)  # so that nothing compiles or loads during the races below
    owner = cu.PointerGetAttribute(
        driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT, address_of(theirs)
    )
    print(f"our context is still current: {int(cu.CtxGetCurrent()) == int(device.context())}", end="; ")
    print(f"their memory is in it: {int(owner) == int(device.context())}", end="; ")
    print(f"{cu.MemGetInfo()[0] / cu.MemGetInfo()[1]:.0%} of the card is free")

    def race(convert, wrapped):
        cu.MemsetD8Async(pooled, 0, x.nbytes, stream())
        device.synchronise()
        Launch(fill, blocks(COUNT), BLOCK, pooled)()
        array = convert(wrapped)
        order = "in order" if (to_numpy(array + 1) == 2).all() else "READ TOO EARLY"
        return f"{'no copy' if address_of(array) == pooled else 'copied'}, {order}"

    def take(address):
        Launch(compiled(mapping(lambda x: x * 2, F32)), blocks(COUNT), BLOCK, COUNT, out, address)()
        return (
            f"{'no copy' if address == address_of(theirs) else 'copied'}, {verdict(out.read(), (x + 1) * 2)}"
        )

    def take_capsule():
        capsule = theirs.__dlpack__(stream=int(stream()))
        tensor = ManagedTensor.from_address(open_capsule(capsule, CAPSULE_NAME))
        return take(tensor.data + tensor.byte_offset)

    def take_interface():
        described = theirs.__cuda_array_interface__
        return (
            f"{take(described['data'][0])}, version {described['version']}, stream {described.get('stream')}"
        )

    def view(start, step):
        wrapped = ByDLPack(int(ours) + 4 * start, len(x[start::step]), step)
        return verdict(to_numpy(from_dlpack(wrapped) + 1), x[start::step] + 1)

    attempt("out by DLPack", lambda: race(from_dlpack, ByDLPack(pooled)))
    attempt("out by DLPack, ignoring its stream", lambda: race(from_dlpack, ByDLPack(pooled, ordered=False)))
    attempt("out by the interface", lambda: race(from_interface, ByInterface(pooled)))
    attempt("in by DLPack", take_capsule)
    attempt("in by the interface", take_interface)
    attempt("out, x[::2]", lambda: view(0, 2))
    attempt("out, x[1:]", lambda: view(1, 1))
    attempt("out, x[::-1]", lambda: view(COUNT - 1, -1))


def probe_cupy():
    import cupy

    exchange(cupy.from_dlpack, cupy.asarray, lambda x: x.data.ptr, cupy.asnumpy)


def probe_torch():
    import torch

    exchange(
        torch.from_dlpack,
        lambda x: torch.as_tensor(x, device="cuda"),
        torch.Tensor.data_ptr,
        lambda x: x.cpu().numpy(),
    )


def probe_jax():
    import jax.numpy as jnp

    exchange(jnp.from_dlpack, jnp.asarray, lambda x: x.unsafe_buffer_pointer(), np.asarray)
