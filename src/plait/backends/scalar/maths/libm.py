"""Maths functions by way of the C library, one lane at a time."""

from __future__ import annotations

from plait.llvm.builder import F32, F64, I32, Type, Val
from plait.llvm.target import Target

C_NAMES = {
    **{
        name: name
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("erf", "erfc", "lgamma", "fmod", "nextafter"),
        )
    },
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}

# glibc's double versions of these can be more than 2 ULP out; sin, cos and tan only for large arguments
# that are very near a multiple of pi/2.
_NEED_LONG_DOUBLE = frozenset({"cbrt", "erfc", "lgamma", "log10", "tanh", "arccosh", "sin", "cos", "tan"})
_X86_LONG_DOUBLE = Type("x86_fp80")


def _scalar(name: str, target: Target, args: list[Val]) -> Val:
    fn, element = args[0].fn, args[0].type
    if name == "nextafter" and element == F32:
        return fn.call("nextafterf", F32, *args)
    wide, symbol = F64, C_NAMES[name]
    if element == F64 and name in _NEED_LONG_DOUBLE and target.is_x86 and not target.is_windows:
        wide, symbol = _X86_LONG_DOUBLE, symbol + "l"
    args = [arg.convert("fpext", wide) for arg in args]
    # Except on Windows, the plain one writes the sign to a global, which threads would fight over.
    if name == "lgamma" and not target.is_windows:
        symbol, args = symbol + "_r", [*args, fn.stack(I32)]
    return fn.call(symbol, wide, *args).convert("fptrunc", element)


def call(name: str, target: Target, *args: Val) -> Val:
    caller, type = args[0].fn, args[0].type
    symbol = f"maths.libm.{name}.{type.suffix}"
    if symbol not in caller.module.functions:
        fn = caller.module.function(symbol, type, [type] * len(args), attributes="noinline")
        # Through memory, as a vector held in registers would be spilled around every call.
        inputs = [fn.stack(type.scalar, type.lanes) for _ in args]
        output = fn.stack(type.scalar, type.lanes)
        for slot, param in zip(inputs, fn.params):
            slot.store(param)
        with fn.loop(0, type.lanes) as lane:
            values = [slot.offset(type.scalar, lane).load(type.scalar) for slot in inputs]
            output.offset(type.scalar, lane).store(_scalar(name, target, values))
        fn.ret(output.load(type))
    return caller.call(symbol, type, *args)
