"""Vectorised maths functions for float32 and float64, under NumPy's names.

Results are within 2 ULP of the true value, special values follow C99, and a lane's result depends on that
lane alone. The algorithms rely on fused multiply-add, so a target without it uses the C library throughout.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from plait.backends.scalar.maths import (
    constant_powers,
    error_function,
    exact,
    exponential,
    inverse_hyperbolic,
    inverse_trigonometric,
    libm,
    logarithm,
    powers,
    trigonometric,
)
from plait.llvm.builder import Val
from plait.llvm.target import Target

NAMES = frozenset(libm.C_NAMES)

_VECTORISED: dict[str, Callable[..., Val]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": inverse_trigonometric.arcsin,
    "arccos": inverse_trigonometric.arccos,
    "arctan": inverse_trigonometric.arctan,
    "arctan2": inverse_trigonometric.arctan2,
    "arcsinh": inverse_hyperbolic.arcsinh,
    "arccosh": inverse_hyperbolic.arccosh,
    "arctanh": inverse_hyperbolic.arctanh,
    "fmod": exact.fmod,
    "nextafter": exact.nextafter,
    "cbrt": powers.cbrt,
    "power": powers.power,
    "hypot": powers.hypot,
    "erf": error_function.erf,
}

# A call spills the caller's vector registers, which matters beside a short function. A long one is
# compiled once, however often a kernel uses it.
_INLINED = frozenset(
    {"exp", "exp2", "tanh", "log", "log2", "log10", "sin", "cos", "hypot", "fmod", "nextafter"}
)


def constant_power(target: Target, x: Val, y: float) -> Val:
    general = functools.partial(call, "power", target, x, x.like(y))
    return (
        constant_powers.power(target, x, y, general)
        if target.has_fma and constant_powers.suits(y)
        else general()
    )


def call(name: str, target: Target, *args: Val) -> Val:
    """Emit `name(*args)`. The arguments have one type, float or double with any number of lanes."""
    if name not in _VECTORISED or not target.has_fma:
        return libm.call(name, target, *args)
    caller, type = args[0].fn, args[0].type
    symbol = f"maths.{name}.{type.suffix}"
    if symbol not in caller.module.functions:
        attributes = "alwaysinline" if name in _INLINED else "noinline"
        fn = caller.module.function(symbol, type, [type] * len(args), attributes=attributes)
        fn.ret(_VECTORISED[name](target, *fn.params))
    return caller.call(symbol, type, *args)
