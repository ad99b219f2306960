"""Building blocks: fused arithmetic, polynomials, and the fields of a float."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from plait.llvm.builder import F32, F64, I32, I64, Operand, Val

Table = Mapping[str, Sequence[float]]  # by LLVM element type

_LONGEST_PLAIN_HORNER = 7


def is_single(x: Val) -> bool:
    return x.type.scalar == F32


def fraction_bits(x: Val) -> int:
    return 23 if is_single(x) else 52


def exponent_bias(x: Val) -> int:
    return 127 if is_single(x) else 1023


def constants(table: Table, x: Val) -> Sequence[float]:
    return table[x.type.element]


def to_bits(x: Val) -> Val:
    return x.convert("bitcast", I32 if is_single(x) else I64)


def from_bits(bits: Val) -> Val:
    return bits.convert("bitcast", F32 if bits.type.scalar == I32 else F64)


def fma(a: Val, b: Operand, c: Operand) -> Val:
    return a.intrinsic("fma", b, c)


def fabs(x: Val) -> Val:
    return x.intrinsic("fabs")


def at_most(x: Val, limit: Operand) -> Val:
    """Keeps NaN, and is one instruction on x86, unlike `llvm.minimum`."""
    return (x > limit).select(limit, x)


def at_least(x: Val, limit: float) -> Val:
    return (x < limit).select(limit, x)


def clamp(x: Val, low: float, high: float) -> Val:
    return at_most(at_least(x, low), high)


def negligible(x: Val) -> float:
    """A size whose square is lost beside 1. Smaller arguments are avoided, as subnormal products are slow."""
    return 2.0**-14 if is_single(x) else 2.0**-30


def square(x: Val) -> Val:
    """For the argument of a series. It is kept from underflowing."""
    return fma(x, x, 2.0**-80 if is_single(x) else 2.0**-200)


def near_identity(x: Val, function: Callable[[Val], Val]) -> Val:
    """A function that is `x` itself to the last bit when that is tiny."""
    is_tiny = fabs(x) < negligible(x) ** 2
    return is_tiny.select(x, function(is_tiny.select(0, x)))


def when_unusual(is_unusual: Val, usual: Val, careful: Callable[[], Val]) -> Val:
    """A choice for each lane, whose second way is taken only if some lane needs it."""
    result = usual.fn.variable(usual)
    with usual.fn.when(is_unusual.any(), rare=True):
        result.set(is_unusual.select(careful(), usual))
    return result.get()


def times_sign(x: Val, sign: Val) -> Val:
    """`x`, negated where the sign bit of `sign` is set."""
    return from_bits(to_bits(x) ^ (to_bits(sign) & (1 << (x.type.bits - 1))))


def ordered_sum(large: Val, small: Val) -> tuple[Val, Val]:
    """The rounded sum and its exact error. `large` must be a multiple of the last place of `small`."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Val, b: Operand) -> tuple[Val, Val]:
    """The rounded product and its exact error."""
    product = a * b
    return product, fma(a, b, -product)


def horner(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Val, table: Table) -> Val:
    """A long polynomial runs as two chains, as one would be bound by latency."""
    coefficients = constants(table, x)
    if len(coefficients) <= _LONGEST_PLAIN_HORNER:
        return horner(x, coefficients)
    z = square(x)
    rest = fma(horner(z, coefficients[2::2]), x, horner(z, coefficients[1::2]))
    return fma(rest, x, coefficients[0])


class Rounded:
    """The integer nearest to `x * factor`, found by adding a number so large that the fraction falls off.

    That leaves the integer in the low bits of the sum, with no conversion that garbage could overflow.
    """

    def __init__(self, x: Val, factor: float = 1, offset: int = 0) -> None:
        self._shifter = 1.5 * 2 ** fraction_bits(x) + offset
        self._sum = x + self._shifter if factor == 1 else fma(x, factor, self._shifter)
        self.value = self._sum - self._shifter

    @property
    def low_bits(self) -> Val:
        """An integer vector whose low bits are those of `value + offset`."""
        return to_bits(self._sum)

    def as_exponent_field(self) -> Val:
        """`2 ** (value + offset - bias)`, which must be a normal number."""
        return from_bits(self.low_bits << fraction_bits(self.value))
