"""The elementwise primitives on real numbers, with NumPy's answers at the edges."""

from __future__ import annotations

import math

from plait.backends.scalar import maths
from plait.backends.scalar.division import integer_divmod
from plait.llvm.builder import I1, I8, Type, Val
from plait.llvm.target import Target

_ROUNDINGS = {
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "rint",
    "absolute": "fabs",
    "sqrt": "sqrt",
}


def is_nan(x: Val) -> Val:
    return x.compare("uno", x)


def _float_divmod(a: Val, b: Val, target: Target) -> tuple[Val, Val]:
    rest = maths.call("fmod", target, a, b)
    wrong_sign = rest.ne(0) & ((b < 0) ^ (rest < 0))
    quotient = (a - rest) / b
    quotient = wrong_sign.select(quotient - 1, quotient)
    whole = quotient.intrinsic("floor")
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    whole = quotient.ne(0).select(whole, a.like(0).intrinsic("copysign", a / b))
    remainder = rest.ne(0).select(wrong_sign.select(rest + b, rest), a.like(0).intrinsic("copysign", b))
    return b.eq(0).select(a / b, whole), remainder


def _log_add_exp(a: Val, b: Val, base_two: bool, target: Target) -> Val:
    gap = a.eq(b).select(0, (a - b).intrinsic("fabs"))  # equal infinities have no difference
    extra = maths.call("log1p", target, maths.call("exp2" if base_two else "exp", target, -gap))
    return (a > b).select(a, b) + (extra * math.log2(math.e) if base_two else extra)


def on_floats(name: str, args: list[Val], target: Target) -> Val:
    a, b = args[0], args[-1]
    if name in maths.NAMES:
        return maths.call(name, target, *args)
    if name in _ROUNDINGS:
        return a.intrinsic(_ROUNDINGS[name])
    match name:
        case "fma":
            return a.intrinsic("fmuladd", args[1], b)
        case "divide":
            return a / b
        case "maximum" | "minimum":
            return is_nan(a).select(a, (a > b if name == "maximum" else a < b).select(a, b))
        case "fmax" | "fmin":
            return ((a >= b if name == "fmax" else a <= b) | is_nan(b)).select(a, b)
        case "sign":
            return a.eq(0).select(0, is_nan(a).select(a, a.like(1).intrinsic("copysign", a)))
        case "copysign":
            return a.intrinsic("copysign", b)
        case "floor_divide" | "remainder":
            return _float_divmod(a, b, target)[name == "remainder"]
        case "logaddexp" | "logaddexp2":
            return _log_add_exp(a, b, name == "logaddexp2", target)
        case "less":
            return a < b
        case "less_equal":
            return a <= b
        case "isnan":
            return is_nan(a)
        case "isinf":
            return a.intrinsic("fabs").eq(math.inf)
        case "isfinite":
            return a.intrinsic("fabs") < math.inf
        case "signbit":
            return a.convert("bitcast", Type(f"i{a.type.bits}")) < 0
    return _on_any(name, a, b)


def _integer_power(base: Val, exponent: Val) -> Val:
    fn = base.fn
    result, square, rest = fn.variable(base.like(1)), fn.variable(base), fn.variable(exponent)
    with fn.forever() as done:
        fn.jump_unless(rest.get().ne(0).any(), done)
        result.set((rest.get() & 1).ne(0).select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        rest.set(rest.get().binary("lshr", 1))
    return result.get()


def _gcd(first: Val, second: Val) -> Val:
    fn = first.fn
    larger, smaller = fn.variable(first), fn.variable(second)
    with fn.forever() as done:
        a, b = larger.get(), smaller.get()
        fn.jump_unless(b.ne(0).any(), done)
        larger.set(b.ne(0).select(b, a))
        smaller.set(integer_divmod(a, b, signed=False)[1])
    return larger.get()


def overflows(operation: str, a: Val, b: Val) -> Val:
    """Whether LLVM's `sadd`, `ssub`, `smul` or `umul` overflows."""
    flags = I1.times(a.type.lanes)
    both = a.fn.call(f"llvm.{operation}.with.overflow.{a.type.suffix}", Type(f"{{{a.type}, {flags}}}"), a, b)
    return a.fn.emit(flags, f"extractvalue {both}, 1")


def on_integers(name: str, args: list[Val], signed: bool) -> Val:
    """Bools are unsigned integers of one bit, except that adding them saturates."""
    a, b, prefix = args[0], args[-1], "s" if signed else "u"

    def magnitude(x: Val) -> Val:
        return (x < 0).select(-x, x) if signed else x

    match name:
        case "add" | "maximum" | "fmax" if a.type.bits == 1:
            return a | b
        case "multiply" | "minimum" | "fmin" if a.type.bits == 1:
            return a & b
        case "maximum" | "minimum" | "fmax" | "fmin":
            return a.intrinsic(prefix + ("max" if "max" in name else "min"), b)
        case "absolute":
            return magnitude(a)
        case "sign":
            return (a < 0).select(-1, a.intrinsic("umin", 1)) if signed else a.intrinsic("umin", 1)
        case "floor" | "ceil" | "trunc":
            return a
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            return a.binary(name.removeprefix("bitwise_"), b)
        case "invert":
            return ~a
        case "right_shift" if signed:
            return a >> b.intrinsic("umin", a.type.bits - 1)
        case "left_shift" | "right_shift":
            return b.compare("ult", a.type.bits).select(
                a.binary("shl" if name == "left_shift" else "lshr", b), 0
            )
        case "floor_divide" | "remainder" | "fmod":
            return integer_divmod(a, b, signed, floor=name != "fmod")[name != "floor_divide"]
        case "power":
            return _integer_power(a, b)
        case "gcd":
            return _gcd(magnitude(a), magnitude(b))
        case "bitwise_count":
            return magnitude(a).intrinsic("ctpop").convert("trunc", I8)
        case "less" | "less_equal":
            return a.compare(prefix + ("lt" if name == "less" else "le"), b)
        case "isnan" | "isinf" | "isfinite":
            return a.fn.const(I1.times(a.type.lanes), name == "isfinite")
        case "add_overflows" | "subtract_overflows" | "multiply_overflows":
            return overflows("s" + name[:3], a, b)
    return _on_any(name, a, b)


def _on_any(name: str, a: Val, b: Val) -> Val:
    match name:
        case "add":
            return a + b
        case "subtract":
            return a - b
        case "multiply":
            return a * b
        case "scale":
            return a.eq(0).select(a, a * b)
        case "negative":
            return -a
        case "equal":
            return a.eq(b)
        case "not_equal":
            return a.ne(b)
        case "conjugate" | "real" | "copy" | "stop_gradient":
            return a
        case "imag":
            return a.like(0)
    raise NotImplementedError(f"{name} on {a.type}")
