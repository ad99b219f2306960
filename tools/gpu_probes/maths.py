"""Which maths functions reach PTX, whether they give the CPU's bits, and how fast they are."""

import ctypes
import functools
import math
import os
import re
import tempfile

import numpy as np

from plait.backends.scalar import maths
from plait.llvm import target
from plait.llvm.builder import F32, F64, I64, PTR, VOID, Module
from plait.runtime import loader

from . import device
from .kernels import BLOCK, GPU, blocks, compiled, mapped, mapping, ptx, stored_type
from .samples import difference, operands, summarise

BINARY = {"arctan2", "fmod", "hypot", "nextafter", "power", "pow", "atan2", "copysign", "minimum"}
INTRINSICS = (
    *("sqrt", "floor", "ceil", "trunc", "rint", "round", "copysign", "minimum"),
    *("exp", "exp2", "log", "log2", "log10", "pow", "sin", "cos", "tan", "tanh", "atan2"),
)
REDUCTION_LIMITS = {"float32": 2.0**18, "float64": 2.0**40}
TRIGONOMETRIC = ("sin", "cos", "tan")


def fate(fn):
    """Compiles in a child, as LLVM ends the process on what it cannot select."""
    with tempfile.TemporaryFile("w+") as output:
        if not (child := os.fork()):
            os.dup2(output.fileno(), 2)
            try:
                os.write(2, ptx(fn).encode())
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        text = output.read()
    if status:
        return f"ends the process with status {status}"
    if re.search(r"^\.extern \.func", text, re.MULTILINE):
        return "needs the C library"
    return "an approximate instruction" if ".approx" in text else "compiles"


def plait_function(name):
    return functools.partial(maths.call, name, GPU)


def arity(name):
    return 1 + (name in BINARY)


def probe_llvm_intrinsics():
    def fate_of(name, type):
        return fate(mapping(lambda x, *rest: x.intrinsic(name, *rest), *[type] * arity(name)))

    summarise({f"{name}.{type.suffix}": fate_of(name, type) for name in INTRINSICS for type in (F32, F64)})


def on_cpu(name, inputs):
    """At the vector width that the CPU back end uses."""
    host, module = target.host(), Module()
    type = stored_type(inputs[0].dtype).times(host.vector_bytes // inputs[0].itemsize)
    fn = module.function("run", VOID, [I64, PTR, *[PTR] * len(inputs)], exported=True)
    count, out, *arrays = fn.params
    with fn.loop(0, count, type.lanes) as index:
        args = [array.offset(type.scalar, index).load(type) for array in arrays]
        out.offset(type.scalar, index).store(maths.call(name, host, *args))
    library, result = loader.load(str(module)), np.empty_like(inputs[0])
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(fn.params))(library["run"])
    run(len(result), result.ctypes.data, *(array.ctypes.data for array in inputs))
    return result


def self_contained(name, *args):
    """Plait's function, with NaN in place of the C library's help for a huge angle."""
    if name in TRIGONOMETRIC:
        stand_in = args[0].fn.module.function(name, F64, [F64])
        stand_in.ret(stand_in.const(F64, math.nan))
    return maths.call(name, GPU, *args)


def plait_fates():
    return {
        (name, dtype): fate(mapping(plait_function(name), *[stored_type(np.dtype(dtype))] * arity(name)))
        for name in sorted(maths.NAMES)
        for dtype in REDUCTION_LIMITS
    }


def probe_plait_functions():
    summarise({f"{name} {dtype}": text for (name, dtype), text in plait_fates().items()})


@np.errstate(all="ignore")
def probe_against_cpu():
    """Angles stay below the limit past which the C library takes over."""
    results = {}
    for (name, dtype), text in plait_fates().items():
        if text == "compiles" or name in TRIGONOMETRIC:
            inputs = operands(dtype, arity(name))
            if name in TRIGONOMETRIC:
                inputs = [np.fmod(inputs[0], REDUCTION_LIMITS[dtype])]
            actual = mapped(functools.partial(self_contained, name), dtype, *inputs)
            results[f"{name} {dtype}"] = difference(actual, on_cpu(name, inputs), inputs)
    summarise(results)


def probe_speed():
    def each_lane(name, x):
        for lane in range(x.type.lanes):
            x = x.with_lane(lane, self_contained(name, *[x.lane(lane)] * arity(name)))
        return x

    for dtype in map(np.dtype, REDUCTION_LIMITS):
        count, lanes = 1 << 25, 16 // dtype.itemsize
        x = device.upload(np.random.default_rng(0).random(count * lanes, dtype) * 4)
        out = device.Buffer(x.shape, dtype)
        for name in ("exp", "log", "tanh", "sin", "erf", "power"):
            fn = mapping(functools.partial(each_lane, name), stored_type(dtype).times(lanes))
            launch = device.Launch(compiled(fn), blocks(count), BLOCK, count, out, x)
            print(f"{name} {dtype}: {device.share_of_copy(2 * x.nbytes, launch)}")
