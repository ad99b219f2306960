"""Integer division. No CPU has it for vectors, so those are divided as floats, in a way that is exact."""

from __future__ import annotations

from plait.llvm.builder import F32, F64, I32, I64, Val

_FEWEST_LANES = 4
_LARGEST_DIVISOR = 2**48


def _by_hardware(a: Val, b: Val, signed: bool) -> tuple[Val, Val]:
    """It would trap on zero, and on the lowest integer over -1."""
    if not signed:
        safe = b.eq(0).select(1, b)
        return b.eq(0).select(0, a.binary("udiv", safe)), a.binary("urem", safe)
    special = b.eq(0) | b.eq(-1)
    safe = special.select(1, b)
    quotient = a / safe
    rest = a - quotient * safe
    wrong_sign = rest.ne(0) & ((rest ^ b) < 0)
    quotient, rest = wrong_sign.select(quotient - 1, quotient), wrong_sign.select(rest + b, rest)
    return special.select(a * b, quotient), rest


def _floor_of_product(a: Val, reciprocal: Val) -> Val:
    """`a // b` for whole floats with three bits to spare, in the low bits of an integer of their width.

    Half of the step between quotients keeps rounding from crossing a whole number.
    """
    shifter, integers = (1.5 * 2**23, I32) if a.type.scalar == F32 else (1.5 * 2**52, I64)
    shifted = a.intrinsic("fmuladd", reciprocal, reciprocal.intrinsic("fabs") * 0.5 - 0.5) + shifter
    return shifted.convert("bitcast", integers) - a.like(shifter).convert("bitcast", integers)


def _by_floats(a: Val, b: Val, signed: bool) -> tuple[Val, Val]:
    floats, to_float = F32 if a.type.bits <= 16 else F64, "sitofp" if signed else "uitofp"
    is_zero = b.eq(0)
    reciprocal = is_zero.select(0, 1 / b.convert(to_float, floats))
    if a.type.bits < 64:
        quotient = _floor_of_product(a.convert(to_float, floats), reciprocal).convert("trunc", a.type.scalar)
    else:
        # An estimate that errs towards zero leaves a remainder which a float can hold.
        estimate = a.convert(to_float, F64) * (reciprocal * (1 - 2.0**-51))
        quotient = estimate.convert("fptosi" if signed else "fptoui", I64)
        quotient += _floor_of_product((a - quotient * b).convert("sitofp", F64), reciprocal)
    return quotient, is_zero.select(0, a - quotient * b)


def _floored(a: Val, b: Val, signed: bool) -> tuple[Val, Val]:
    fn, lanes = a.fn, max(a.type.lanes, b.type.lanes)
    if lanes < _FEWEST_LANES:
        return _by_hardware(a, b, signed)
    a, b = a.splat(lanes), b.splat(lanes)
    if a.type.bits < 64:
        return _by_floats(a, b, signed)
    results = fn.variable(a), fn.variable(a)
    is_huge = (b + _LARGEST_DIVISOR * signed).compare("ugt", _LARGEST_DIVISOR * (1 + signed))
    for needs_hardware in fn.branches(is_huge.any()):
        for result, value in zip(results, (_by_hardware if needs_hardware else _by_floats)(a, b, signed)):
            result.set(value)
    return results[0].get(), results[1].get()


def integer_divmod(a: Val, b: Val, signed: bool = True, floor: bool = True) -> tuple[Val, Val]:
    """Dividing by zero gives zeros, and the lowest integer over -1 wraps."""
    quotient, rest = _floored(a, b, signed)
    if floor or not signed:
        return quotient, rest
    wrong_sign = rest.ne(0) & ((rest ^ a) < 0)
    return wrong_sign.select(quotient + 1, quotient), wrong_sign.select(rest - b, rest)
