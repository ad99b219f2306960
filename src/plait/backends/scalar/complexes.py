"""The elementwise primitives on complex numbers. The rarer ones call C99's functions, as NumPy does."""

from __future__ import annotations

import math
from collections.abc import Callable

from plait.backends.scalar import complex_edges, maths
from plait.backends.scalar.arithmetic import is_nan, on_floats
from plait.backends.scalar.maths.floats import exact_product, fabs, ordered_sum
from plait.backends.scalar.maths.logarithm import corrected_log
from plait.backends.scalar.numbers import Cell, Complex, Number, each, parts
from plait.llvm.builder import F64, I32, Type, Val
from plait.llvm.target import Target
from plait.runtime import complex_loops

_WAVES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_C_NAMES = {"arc" + name: "ca" + name for name in _WAVES}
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


def _c_call(name: str, target: Target, *args: Complex) -> Complex:
    fn, both = args[0].real.fn, Type("{double, double}")
    if target.is_windows:
        return Complex(*complex_loops.call(name, [part for arg in args for part in arg]))
    if target.is_gpu and name not in fn.module.functions:
        own = fn.module.function(name, both, [F64, F64] * len(args), attributes="noinline")
        real, imag = complex_edges.FUNCTIONS[name](target, *map(Complex, own.params[::2], own.params[1::2]))
        first = own.emit(both, f"insertvalue {both} poison, {real}, 0")
        own.ret(own.emit(both, f"insertvalue {first}, {imag}, 1"))
    pair = fn.call(name, both, *(part for arg in args for part in arg))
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


def _or_library(name: str, target: Target, is_usual: Val, usual: Complex, *args: Complex) -> Complex:
    """The lanes that a plain formula does not suit are left to C."""
    cell = Cell(usual)
    with is_usual.fn.when((~is_usual).any(), rare=True):
        cell.set(_select(is_usual, usual, _lane_by_lane(lambda *z: _c_call(name, target, *z), *args)))
    return Complex(*parts(cell.get()))


def _is_moderate(z: Complex) -> Val:
    """Whether its squared size is far from overflow and from underflow."""
    limit, size = 2.0**30 if z.real.type.bits == 32 else 2.0**400, fabs(z.real) + fabs(z.imag)
    return (size > 1 / limit) & (size < limit)


def _grows_safely(exponent: Val, angle: Val) -> Val:
    return (fabs(exponent) < _SAFE_EXPONENT) & (fabs(angle) < math.inf)


def _exp(z: Complex, target: Target) -> Complex:
    radius = maths.call("exp", target, z.real)
    usual = Complex(*(radius * maths.call(name, target, z.imag) for name in ("cos", "sin")))
    return _or_library("cexp", target, _grows_safely(*z), usual, z)


def _sqrt(z: Complex, target: Target) -> Complex:
    large = ((maths.call("hypot", target, *z) + fabs(z.real)) * 0.5).intrinsic("sqrt")
    small, is_left = fabs(z.imag) / (large + large), z.real < 0
    usual = Complex(is_left.select(small, large), is_left.select(large, small).intrinsic("copysign", z.imag))
    return _or_library("csqrt", target, _is_moderate(z), usual, z)


def _log(z: Complex, target: Target) -> Complex:
    if not target.has_fma:
        return _lane_by_lane(lambda w: _c_call("clog", target, w), z)
    is_flat = fabs(z.real) > fabs(z.imag)
    sides = is_flat.select(z.real, z.imag), is_flat.select(z.imag, z.real)
    (large, large_low), (small, small_low) = (exact_product(side, side) for side in sides)
    total, lost = ordered_sum(large, small)
    size = corrected_log(total, (lost + (large_low + small_low)) / total) * 0.5
    usual = Complex(size, maths.call("arctan2", target, z.imag, z.real))
    return _or_library("clog", target, _is_moderate(z), usual, z)


def _wave(name: str, z: Complex, target: Target) -> Complex:
    """A sine, cosine or tangent. Each circular one is the hyperbolic one with the parts exchanged."""
    is_circular = not name.endswith("h")
    exponent, angle = z[::-1] if is_circular else z
    sinh, cosh = (maths.call(function, target, exponent) for function in ("sinh", "cosh"))
    sin, cos = (maths.call(function, target, angle) for function in ("sin", "cos"))
    if name.startswith("cos"):
        usual = Complex(cosh * cos, -(sinh * sin) if is_circular else sinh * sin)
    else:
        usual = Complex(sinh * cos, cosh * sin)
        if name.startswith("tan"):
            divisor = sinh * sinh + cos * cos
            usual = Complex(sinh * cosh / divisor, sin * cos / divisor)
        usual = Complex(usual.imag, usual.real) if is_circular else usual
    return _or_library("c" + name, target, _grows_safely(exponent + exponent, angle), usual, z)


def _whole_power(base: Complex, exponent: Val) -> Complex:
    """By squaring, with the products that NumPy makes: up to a cube, it does not start from 1."""
    fn, one = exponent.fn, Complex(exponent.like(1), exponent.like(0))
    result, factor = Cell(one), Cell(base)
    rest, is_empty = (
        fn.variable(fabs(exponent).convert("fptosi", I32)),
        fn.variable((exponent > 0) & (exponent <= 3)),
    )
    with fn.forever() as done:
        bits, so_far, square = rest.get(), Complex(*parts(result.get())), Complex(*parts(factor.get()))
        is_odd = (bits & 1).ne(0)
        result.set(_select(is_odd, _select(is_empty.get(), square, _multiply(so_far, square, False)), so_far))
        is_empty.set(is_empty.get() & ~is_odd)
        fn.jump_unless((bits > 1).any(), done)
        rest.set(bits >> 1)
        factor.set(_multiply(square, square, False))
    product = Complex(*parts(result.get()))
    return _select(exponent < 0, _divide(one, product), product)


def _power(base: Complex, exponent: Complex, target: Target) -> Complex:
    count = fabs(exponent.real)
    repeats = exponent.imag.eq(0) & count.eq(count.intrinsic("floor")) & (count < _LARGEST_REPEATED_POWER)
    is_of_zero = base.real.eq(0) & base.imag.eq(0) & (exponent.real.ne(0) | exponent.imag.ne(0))
    of_zero = (exponent.real > 0).select(count.like(0), math.nan)
    result = Cell(whole := _whole_power(base, repeats.select(exponent.real, 0)))
    with count.fn.when((~repeats).any()):
        wide = [Complex(*(part.convert("fpext", F64) for part in z)) for z in (base, exponent)]
        scaled = _multiply(wide[1], _log(wide[0], target), False)
        is_usual = repeats | is_of_zero | (_is_moderate(base) & _grows_safely(*scaled))
        usual = Complex(*(part.convert("fptrunc", count.type.scalar) for part in _exp(scaled, target)))
        result.set(_select(repeats, whole, _or_library("cpow", target, is_usual, usual, base, exponent)))
    return _select(is_of_zero, Complex(of_zero, of_zero), Complex(*parts(result.get())))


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
        return _lane_by_lane(lambda z: _c_call(_C_NAMES[name], target, z), a)
    if name in _WAVES:
        return _wave(name, a, target)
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
            return _power(a, b, target)
        case "real" | "imag":
            return a[name == "imag"]
        case "conjugate":
            return Complex(a.real, -a.imag)
        case "absolute":
            return maths.call("hypot", target, *a)
        case "sign":
            return _sign(a, target)
        case "sqrt":
            return _sqrt(a, target)
        case "log":
            return _log(a, target)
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
