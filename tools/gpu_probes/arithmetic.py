"""Arithmetic and casts against NumPy, bit for bit: LLVM's bare instructions, and Plait's own emitter."""

import functools
import itertools
import re

import numpy as np

from plait.backends.scalar import arithmetic, numbers
from plait.ir import dtypes
from plait.llvm import target
from plait.llvm.builder import F16, F32, F64, I16, Type

from .kernels import GPU, mapped, mapping, ptx, stored_type
from .samples import difference, operands, summarise

BFLOAT16 = dtypes.bfloat16()
FLOATS = {np.dtype("f8"): F64, np.dtype("f4"): F32, np.dtype("f2"): F16, BFLOAT16: Type("bfloat")}
INTEGERS = [np.dtype(code) for code in ("i1", "u1", "i4", "u4", "i8", "u8")]
OPCODES = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
quiet = np.errstate(all="ignore")


def against(reference, emit, dtype, arity=2):
    inputs = operands(dtype, arity)
    expected = reference(*inputs)
    return difference(mapped(emit, expected.dtype, *inputs), expected, inputs)


def natively(emit, dtype):
    """`emit` on LLVM's own type for this dtype."""
    return lambda *raw: emit(*(x.convert("bitcast", FLOATS[dtype]) for x in raw)).convert(
        "bitcast", raw[0].type
    )


def instruction(opcode):
    return lambda a, b: a.binary(opcode, b)


def intrinsic(name):
    return lambda a, *others: a.intrinsic(name, *others)


def probe_instructions():
    cases = {opcode: instruction(opcode) for opcode in ("fdiv", "frem")}
    cases |= {name: intrinsic(name) for name in ("maxnum", "maximum")}
    cases |= {"a*b+a": lambda a, b: a * b + a, "sqrt": lambda a, b: a.intrinsic("sqrt")}
    for (name, emit), type in itertools.product(cases.items(), (F32, F64)):
        print(f"{name} {type}:", *re.findall(r"\S+\.f(?:32|64)\b", ptx(mapping(emit, type, type))))


@quiet
def probe_bare_floats():
    results = {}
    for dtype in FLOATS:
        cases = {name: (getattr(np, name), instruction(opcode), 2) for name, opcode in OPCODES.items()}
        cases["a*b+c"] = (lambda a, b, c: a * b + c, lambda a, b, c: a.binary("fmul", b).binary("fadd", c), 3)
        if dtype.itemsize > 2:
            cases |= {name: (getattr(np, name), intrinsic(name), 1) for name in ("sqrt", "rint", "floor")}
            cases["frem"] = (np.fmod, instruction("frem"), 2)
            cases["llvm.maxnum"] = (np.maximum, intrinsic("maxnum"), 2)
            cases["llvm.maximum"] = (np.maximum, intrinsic("maximum"), 2)
        for name, (reference, emit, arity) in cases.items():
            results[f"{name} {dtype}"] = against(reference, natively(emit, dtype), dtype, arity)
    summarise(results)


@quiet
def probe_bare_conversions():
    def convert(source, dtype, opcode, raw):
        value = raw.convert("bitcast", FLOATS[source]).convert(opcode, FLOATS.get(dtype, stored_type(dtype)))
        return value.convert("bitcast", I16) if dtype.itemsize == 2 else value

    results = {}
    for source in list(FLOATS)[:2]:
        opcodes = {dtype: "fptrunc" for dtype in FLOATS if dtype.itemsize < source.itemsize}
        opcodes |= {np.dtype("i4"): "fptosi", np.dtype("i8"): "fptosi", np.dtype("u4"): "fptoui"}
        for dtype, opcode in opcodes.items():
            emit = functools.partial(convert, source, dtype, opcode)
            results[f"{source} to {dtype}"] = against(lambda x, dtype=dtype: x.astype(dtype), emit, source, 1)
    summarise(results)


def probe_bare_integer_division():
    for code, opcode in itertools.product(("i4", "i8"), ("sdiv", "srem")):
        a, b = np.array([[7, 0], [-7, 0], [np.iinfo(code).min, -1]], code).T
        print(f"{opcode} of {a} by {b}: {mapped(instruction(opcode), code, a, b)}")


def plait_operation(name, dtype, *raw):
    if dtype in INTEGERS:
        return arithmetic.on_integers(name, list(raw), dtype.kind == "i")
    result = arithmetic.on_floats(name, [numbers.from_memory(x, dtype, GPU) for x in raw], GPU)
    return numbers.to_memory(numbers.rounded(result, dtype, GPU), dtype, GPU)


@quiet
def probe_plait_operations():
    on_floats = [*OPCODES, "sqrt", "maximum", "minimum", "negative"]
    on_integers = ["floor_divide", "remainder", "multiply", "left_shift", "right_shift"]
    results = {}
    for dtype, name in [*itertools.product(FLOATS, on_floats), *itertools.product(INTEGERS, on_integers)]:
        ufunc = getattr(np, name)
        results[f"{name} {dtype}"] = against(
            ufunc, functools.partial(plait_operation, name, dtype), dtype, ufunc.nin
        )
    summarise(results)


def plait_cast(source, dtype, rules, raw):
    value = numbers.cast(numbers.from_memory(raw, source, rules), source, dtype, rules)
    return numbers.to_memory(value, dtype, rules)


@quiet
def probe_plait_casts():
    """The emitter chooses what an out-of-range float becomes by its target, so try the host's choice too."""
    for rules in (GPU, target.host()):
        print(f"with the rules for {rules.triple}")
        results = {}
        for source, dtype in itertools.permutations([*FLOATS, *INTEGERS], 2):
            if source in FLOATS or dtype in FLOATS:
                emit = functools.partial(plait_cast, source, dtype, rules)
                results[f"{source}>{dtype}"] = against(
                    lambda x, dtype=dtype: x.astype(dtype), emit, source, 1
                )
        summarise(results)
