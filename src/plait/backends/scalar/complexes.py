"""The elementwise primitives on complex numbers. The rarer ones call C99's functions, as NumPy does."""

from __future__ import annotations

import math
from collections.abc import Callable

from plait.backends.scalar import maths
from plait.backends.scalar.arithmetic import is_nan, on_floats
from plait.backends.scalar.numbers import Complex, Number, each
from plait.llvm.builder import F64, I64, Type, Val
from plait.llvm.target import Target

_C_NAMES = {
    **{name: "c" + name for name in ("sqrt", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"arc" + name: "ca" + name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_LARGEST_REPEATED_POWER = 100
_SAFE_EXPONENT = 80  # below this, exp(x) * cos(y) does not overflow early


def _select(condition: Val, a: Complex, b: Complex) -> Complex:
    return Complex(condition.select(a.real, b.real), condition.select(a.imag, b.imag))


def _multiply(a: Complex, b: Complex, fused: bool) -> Complex:
    if fused:
        real = a.real.intrinsic("fma", b.real, -(a.imag * b.imag))
        return Complex(real, a.real.intrinsic("fma", b.imag, a.imag * b.real))
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, which scales by the larger part of the divisor so that nothing overflows early."""
    flat = b.real.intrinsic("fabs") >= b.imag.intrinsic("fabs")
    large, small = flat.select(b.real, b.imag), flat.select(b.imag, b.real)
    ratio = small / large
    factor = 1 / (large + small * ratio)
    scaled = Complex(a.real * ratio, a.imag * ratio)
    real = flat.select(a.real + scaled.imag, scaled.real + a.imag) * factor
    imag = flat.select(a.imag - scaled.real, scaled.imag - a.real) * factor
    return _select(b.real.eq(0) & b.imag.eq(0), Complex(a.real / 0, a.imag / 0), Complex(real, imag))


def _c_call(name: str, *args: Complex) -> Complex:
    fn = args[0].real.fn
    pair = fn.call(name, Type("{double, double}"), *(part for arg in args for part in arg))
    return Complex(*(fn.emit(F64, f"extractvalue {pair}, {position}") for position in (0, 1)))


def _lane_by_lane(function: Callable[..., Complex], *args: Complex) -> Complex:
    """Apply a function of double-precision scalars."""
    model = args[0].real
    results = [model.fn.variable(model), model.fn.variable(model)]
    with model.fn.loop(0, model.type.lanes) as lane:
        value = function(*(Complex(*(part.lane(lane).convert("fpext", F64) for part in arg)) for arg in args))
        for result, part in zip(results, value):
            result.set(result.get().with_lane(lane, part.convert("fptrunc", model.type.scalar)))
    return Complex(*(result.get() for result in results))


def _scalar_power(base: Complex, exponent: Complex) -> Complex:
    fn, one = base.real.fn, Complex(base.real.like(1), base.real.like(0))
    count = exponent.real.intrinsic("fabs")
    repeats = exponent.imag.eq(0) & count.eq(count.intrinsic("floor")) & (count < _LARGEST_REPEATED_POWER)
    real, imag = fn.variable(one.real), fn.variable(one.imag)
    for is_repeated in fn.branches(repeats):
        if is_repeated:
            with fn.loop(0, count.convert("fptosi", I64)) as step:
                product = _select(step.eq(0), base, _multiply(Complex(real.get(), imag.get()), base, False))
                real.set(product.real)
                imag.set(product.imag)
            product = Complex(real.get(), imag.get())
            value = _select(exponent.real < 0, _divide(one, product), product)
        else:
            value = _c_call("cpow", base, exponent)
        real.set(value.real)
        imag.set(value.imag)
    of_zero = (exponent.real > 0).select(one.imag, math.nan)
    is_of_zero = base.real.eq(0) & base.imag.eq(0) & (exponent.real.ne(0) | exponent.imag.ne(0))
    return _select(is_of_zero, Complex(of_zero, of_zero), Complex(real.get(), imag.get()))


def _exp(z: Complex, target: Target) -> Complex:
    fn, radius = z.real.fn, maths.call("exp", target, z.real)
    real, imag = (fn.variable(radius * maths.call(name, target, z.imag)) for name in ("cos", "sin"))
    unusual = ~((z.real.intrinsic("fabs") < _SAFE_EXPONENT) & (z.imag.intrinsic("fabs") < math.inf))
    with fn.when(unusual.any(), rare=True):
        careful = _lane_by_lane(lambda w: _c_call("cexp", w), z)
        real.set(unusual.select(careful.real, real.get()))
        imag.set(unusual.select(careful.imag, imag.get()))
    return Complex(real.get(), imag.get())


def _precedes(a: Complex, b: Complex, or_equal: bool) -> Val:
    """NumPy orders by the real part and then by the imaginary one."""
    on_tie = a.imag <= b.imag if or_equal else a.imag < b.imag
    return ((a.real < b.real) & a.imag.compare("ord", b.imag)) | (a.real.eq(b.real) & on_tie)


def _sign(z: Complex, target: Target) -> Complex:
    size = maths.call("hypot", target, *z)
    real_inf, imag_inf = (part.intrinsic("fabs").eq(math.inf) for part in z)
    units = [size.like(1).intrinsic("copysign", part) for part in z]
    infinite = Complex(real_inf.select(units[0], 0), imag_inf.select(units[1], 0))
    ordinary = _select(size.eq(0), Complex(size, size), Complex(z.real / size, z.imag / size))
    return _select(
        real_inf ^ imag_inf, infinite, _select(real_inf, Complex(size - size, size - size), ordinary)
    )


def on_complex(name: str, args: list[Complex], target: Target, in_array: bool) -> Number:
    a, b = args[0], args[-1]
    if name in _C_NAMES:
        return _lane_by_lane(lambda z: _c_call(_C_NAMES[name], z), a)
    match name:
        case "add" | "subtract" | "negative" | "rint" | "copy" | "stop_gradient":
            return each(lambda *values: on_floats(name, list(values), target), *args)
        case "multiply":  # NumPy's array loop fuses; its scalars do not
            return _multiply(a, b, in_array and target.has_fma)
        case "scale":
            return _select(a.real.eq(0) & a.imag.eq(0), a, _multiply(a, b, False))
        case "divide":
            return _divide(a, b)
        case "power":
            return _lane_by_lane(_scalar_power, a, b)
        case "real" | "imag":
            return a[name == "imag"]
        case "conjugate":
            return Complex(a.real, -a.imag)
        case "absolute":
            return maths.call("hypot", target, *a)
        case "sign":
            return _sign(a, target)
        case "exp":
            return _exp(a, target)
        case "exp2":
            return _exp(Complex(a.real * math.log(2), a.imag * math.log(2)), target)
        case "expm1":
            half_sine = maths.call("sin", target, a.imag * 0.5)
            real = (
                maths.call("expm1", target, a.real) * maths.call("cos", target, a.imag)
                - 2 * half_sine * half_sine
            )
            return Complex(real, maths.call("exp", target, a.real) * maths.call("sin", target, a.imag))
        case "log2" | "log10":
            factor = 1 / math.log(2 if name == "log2" else 10)
            return each(lambda part: part * factor, on_complex("log", args, target, in_array))
        case "log1p":
            return on_complex("log", [Complex(a.real + 1, a.imag)], target, in_array)
        case "equal":
            return a.real.eq(b.real) & a.imag.eq(b.imag)
        case "not_equal":
            return a.real.ne(b.real) | a.imag.ne(b.imag)
        case "less" | "less_equal":
            return _precedes(a, b, name == "less_equal")
        case "maximum" | "minimum" | "fmax" | "fmin":
            wins = _precedes(b, a, True) if "max" in name else _precedes(a, b, True)
            unordered = b if name.startswith("f") else a
            return _select(is_nan(unordered.real) | is_nan(unordered.imag) | wins, a, b)
        case "isnan" | "isinf" | "isfinite":
            real, imag = (on_floats(name, [part], target) for part in a)
            return real & imag if name == "isfinite" else real | imag
    raise NotImplementedError(f"{name} on complex numbers")
