"""Maths functions by way of the C library, one lane at a time."""

from __future__ import annotations

from plait.llvm.builder import F32, F64, Val

C_NAMES = {
    **{
        name: name
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("erf", "erfc", "lgamma", "tgamma", "fmod", "nextafter"),
        )
    },
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}


def _scalar(name: str, args: list[Val]) -> Val:
    fn, element = args[0].fn, args[0].type
    if name == "nextafter" and element == F32:
        return fn.call("nextafterf", F32, *args)
    wide = [arg.convert("fpext", F64) for arg in args]
    return fn.call(C_NAMES[name], F64, *wide).convert("fptrunc", element)


def call(name: str, *args: Val) -> Val:
    caller, type = args[0].fn, args[0].type
    symbol = f"maths.libm.{name}.{type.suffix}"
    if symbol not in caller.module.functions:
        fn = caller.module.function(symbol, type, [type] * len(args), attributes="noinline")
        result = fn.variable(fn.const(type, 0))
        with fn.loop(0, type.lanes) as lane:
            value = _scalar(name, [param.lane(lane) for param in fn.params])
            result.set(result.get().with_lane(lane, value))
        fn.ret(result.get())
    return caller.call(symbol, type, *args)
