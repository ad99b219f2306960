"""DLPack, by which arrays pass between libraries without a copy. The layouts are those of `dlpack.h`."""

from __future__ import annotations

import ctypes
import functools
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

import numpy as np

from plait.ir import dtypes, maps
from plait.runtime.gpu import registry
from plait.runtime.gpu.arrays import Block, Resident

CPU, _NO_STREAM = 1, -1
DEVICE_TYPES = {"cuda": 2, "rocm": 10}
DEFAULT_STREAMS = {"cuda": 1, "rocm": 0}
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT, _READ_ONLY = 4, 1
# A capsule keeps the pointer to its name.
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_USED = {_PLAIN: b"used_dltensor", _VERSIONED: b"used_dltensor_versioned"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("ordinal", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_rename = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))


def _contents(capsule: Any) -> Any:
    name = _name_of(capsule)
    return (_Versioned if name == _VERSIONED else _Managed).from_address(_pointer_in(capsule, name))


def export(array: Resident, stream: int | None, max_version: tuple[int, int] | None) -> Any:
    """NumPy's capsule for the shadow, which keeps the block alive, pointed at the device."""
    device, is_bfloat16 = array.block.device, dtypes.is_bfloat16(array.shadow.dtype)
    shadow = array.shadow.view(np.uint16) if is_bfloat16 else array.shadow
    capsule = shadow.__dlpack__() if shadow.flags.writeable else shadow.__dlpack__(max_version=max_version)
    tensor = _contents(capsule).tensor
    tensor.data, tensor.byte_offset = array.address, 0
    tensor.device_type, tensor.ordinal = DEVICE_TYPES[device.driver.kind], device.ordinal
    tensor.code = _BFLOAT if is_bfloat16 else tensor.code
    array.block.note_export()
    with device.active():
        if stream not in (None, DEFAULT_STREAMS[device.driver.kind], _NO_STREAM):
            device.go_before(stream or 0)
    return capsule


def _dtype(tensor: _Tensor) -> Any:
    if (tensor.code, tensor.bits, tensor.lanes) == (_BFLOAT, 16, 1):
        return dtypes.bfloat16()
    name = f"{_KINDS.get(tensor.code)}{tensor.bits / 8:g}" * (tensor.lanes == 1)
    for dtype in dtypes.SUPPORTED:
        if dtype.str[1:] == name:
            return np.dtype(name)
    raise TypeError(f"the array has a {tensor.bits}-bit dtype that NumPy lacks: convert it to float32 first")


def kind_of(source: Any) -> str | None:
    """Of the GPU that another library's array is on."""
    return next((x for x, number in DEVICE_TYPES.items() if number == source.__dlpack_device__()[0]), None)


def adopt(source: Any, kind: str) -> tuple[Block, Any]:
    """The block and the shadow for another library's array on a GPU."""
    try:
        capsule = source.__dlpack__(stream=DEFAULT_STREAMS[kind], max_version=(1, 0))
    except TypeError:  # the standard's way to find that a library knows no versions
        capsule = source.__dlpack__(stream=DEFAULT_STREAMS[kind])
    managed = _contents(capsule)
    tensor, dtype = managed.tensor, _dtype(managed.tensor)
    device, shape = registry.device(f"{kind}:{tensor.ordinal}"), tuple(tensor.shape[: tensor.rank])
    steps: Any = tensor.strides[: tensor.rank] if tensor.strides and all(shape) else maps.c_strides(shape)
    strides = [step * dtype.itemsize for step in steps]
    reach = [(extent - 1) * stride for extent, stride in zip(shape, strides)] * all(shape)
    before, after = -sum(min(x, 0) for x in reach), sum(max(x, 0) for x in reach) + dtype.itemsize
    first = tensor.data + tensor.byte_offset
    if first % (dtypes.real_part(dtype).itemsize):
        raise ValueError("the array is not aligned in the GPU's memory: pass a copy of it")
    host = np.empty(before + after, np.uint8)
    _rename(capsule, _USED[_name_of(capsule)])
    deleter = ctypes.PYFUNCTYPE(None, c_void_p)(managed.deleter) if managed.deleter else id
    block = Block(device, first - before, host, functools.partial(deleter, ctypes.addressof(managed)))
    shadow = block.shadow(shape, dtype, before, strides)
    # JAX's arrays must never change, but it does not say so.
    is_fixed = getattr(managed, "flags", 0) & _READ_ONLY or type(source).__module__.startswith("jax")
    shadow.flags.writeable = not is_fixed
    return block, shadow
