"""Writing kernels with Plait's own LLVM builder, and turning them into PTX."""

import numpy as np

from plait.llvm import target
from plait.llvm.builder import F32, F64, I32, I64, PTR, VOID, Function, Module, Type

from . import device

GPU = target.Target("nvptx64-nvidia-cuda", "sm_90", frozenset({"ptx80"}))
WARP, BLOCK = 32, 256


def kernel(*params, module=None, name="probe"):
    module = module or Module()
    module.functions[name] = Function(module, name, VOID, params, "ptx_kernel", "nounwind")
    return module.functions[name]


def ptx(fn, machine=GPU):
    return target.assembly(str(fn.module), machine, optimise=True)


def entry(module, name="probe"):
    return device.cu.ModuleGetFunction(module, name.encode())


def compiled(fn):
    return entry(device.load(ptx(fn)), fn.name)


def blocks(count, each=BLOCK):
    return -(-count // each)


def special(fn, register, type=I64):
    """`tid.x`, `ctaid.y`, `nctaid.x` and their kin."""
    return fn.call(f"llvm.nvvm.read.ptx.sreg.{register}", I32).convert("zext", type)


def thread(fn, type=I64):
    return special(fn, "ctaid.x", type) * BLOCK + special(fn, "tid.x", type)


def barrier(fn):
    fn.module.declare("llvm.nvvm.barrier.cta.sync.aligned.all", VOID, [I32], "convergent")
    fn.call("llvm.nvvm.barrier.cta.sync.aligned.all", VOID, fn.const(I32, 0))


def shared(fn, element, count):
    """A generic pointer to shared memory. A count of zero leaves the size to the launch."""
    name = f"shared{len(fn.module.globals)}"
    linkage, contents = ("internal", "undef") if count else ("external", "")
    fn.module.globals[name] = f"{linkage} addrspace(3) global [{count} x {element}] {contents}, align 16"
    return fn.emit(PTR, f"addrspacecast ptr addrspace(3) @{name} to ptr")


def shuffle(mode, value, distance):
    operands = [value.fn.const(I32, n) for n in (-1, distance, 0 if mode == "up" else WARP - 1)]
    name = f"llvm.nvvm.shfl.sync.{mode}.{value.type.suffix}"
    return value.fn.call(name, value.type, operands[0], value, *operands[1:])


def atomic(operation, pointer, value):
    return value.fn.emit(
        value.type, f'atomicrmw {operation} {pointer}, {value} syncscope("device") monotonic'
    )


def read(array, type, index):
    """Item `index` of an array of `type`. A vector is one access, so it must be aligned to its whole size."""
    return array.fn.emit(type, f"load {type}, {array.offset(type, index)}")


def write(array, index, value):
    array.fn.line(f"store {value}, {array.offset(value.type, index)}")


def stored_type(dtype):
    """All but float32 and float64 travel as integers."""
    return {"float32": F32, "float64": F64}.get(dtype.name, Type(f"i{dtype.itemsize * 8}"))


def mapping(emit, *types):
    """A kernel of (count, out, *inputs) that gives each thread one item."""
    fn = kernel(I64, PTR, *[PTR] * len(types))
    count, out, *inputs = fn.params
    index = thread(fn)
    with fn.when(index < count):
        write(out, index, emit(*(read(x, type, index) for x, type in zip(inputs, types))))
    return fn


def mapped(emit, dtype, *arrays):
    fn = mapping(emit, *(stored_type(array.dtype) for array in arrays))
    count = len(arrays[0])
    out = device.Buffer(count, dtype)
    device.Launch(compiled(fn), blocks(count), BLOCK, count, out, *map(device.upload, arrays))()
    return out.read()


def verdict(actual, expected):
    return "equals NumPy" if np.array_equal(actual, expected) else "WRONG"
