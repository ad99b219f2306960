"""The derivatives of the elementwise primitives, for both modes.

For complex values a cotangent is the gradient of a real loss, `dL/dx + i dL/dy`, so a holomorphic function's
pullback multiplies by the conjugate of its derivative.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from plait.ir import dtypes
from plait.ir.builder import Builder, uniform
from plait.ir.graph import Op, Value, constant_of


class Term:
    """A value with operators, so that rules read like the mathematics. It is fetched only if used."""

    def __init__(self, builder: Builder, fetch: Callable[[], Value]) -> None:
        self.builder, self._fetch = builder, fetch

    @property
    def value(self) -> Value:
        return self._fetch()

    def __call__(self, name: str, *operands: Term | float) -> Term:
        """A primitive, in which plain numbers take the dtype of the last term."""
        b, dtype = self.builder, [x for x in operands if isinstance(x, Term)][-1].value.dtype
        result = b.apply(name, *(x.value if isinstance(x, Term) else b.constant(x, dtype) for x in operands))
        return Term(b, lambda: result)

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return lambda *others: self(name, self, *others)

    def where(self, a: Term | float, b: Term | float, like: Term) -> Term:
        return self("where", self, *(x if isinstance(x, Term) else like.constant(x) for x in (a, b)))

    def constant(self, number: float) -> Term:
        return Term(self.builder, lambda: self.builder.constant(number, self.value.dtype))

    def as_complex(self) -> Term:
        return Term(self.builder, lambda: self.builder.cast(self.value, dtypes.complex_of(self.value.dtype)))

    @property
    def is_complex(self) -> bool:
        return self.value.dtype.kind == "c"

    def times_i(self) -> Term:
        return (-self.imag()).complex(self.real())

    def __neg__(self) -> Term:
        return self.negative()

    def __add__(self, other: Term | float) -> Term:
        return self.add(other)

    def __sub__(self, other: Term | float) -> Term:
        return self.subtract(other)

    def __mul__(self, other: Term | float) -> Term:
        return self.multiply(other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.divide(other)

    def __rsub__(self, other: float) -> Term:
        return self("subtract", other, self)

    def __rtruediv__(self, other: float) -> Term:
        return self("divide", other, self)

    __radd__, __rmul__ = __add__, __mul__


def _share_of_extreme(own: Term, other: Term, ans: Term) -> Term:
    """Equal operands take half each, which is what a central difference gives."""
    return own.equal(ans).where(other.equal(ans).where(0.5, 1, like=ans), 0, like=ans)


def _unless_beaten(vector: Term, own: Term, other: Term, ans: Term) -> Term:
    """The operand that was not chosen counts for nothing, even against an infinite vector."""
    is_beaten = other.equal(ans).bitwise_and(own.not_equal(ans))
    return is_beaten.where(0, vector, like=vector) * _share_of_extreme(own, other, ans)


def _power_of_base(ans: Term, x: Term, y: Term) -> Term | tuple[Term, Term]:
    known = constant_of(uniform(y.value) or y.value)
    if known in (2, 3):
        return y * (x if known == 2 else x * x)
    if known is not None and known != 0:
        return (y / x, ans) if known.real < 0 else y * x.power(y - 1)
    decays = _real(y).less(0)
    return decays.where(y / x, y.scale(x.power(y - 1)), like=x), decays.where(ans, 1, like=ans)


def _real(x: Term) -> Term:
    return x.real() if x.is_complex else x


def _nonzero(x: Term) -> Term:
    return x.equal(0).where(1, x, like=x)


def _power_of_exponent(ans: Term, x: Term, y: Term) -> Term:
    return ans * x.equal(0).bitwise_or(ans.equal(0)).where(1, x, like=x).log()


def _share_of_sum(exponential: str, own: Term, other: Term) -> Term:
    """`exp(own) / (exp(own) + exp(other))`, also for huge and infinite operands."""
    gap = (own.equal(other).bitwise_and(own.isinf())).where(0, own - other, like=own)
    is_smaller = gap.less(0)
    ratio = gap(exponential, is_smaller.where(gap, -gap, like=gap))
    return is_smaller.where(ratio, 1, like=gap) / (1 + ratio)


def _over_squared_length(numerator: Term, x: Term, y: Term) -> Term:
    length = _nonzero(x.hypot(y))
    return length.isinf().where(0, numerator / length / length, like=length)


def _share_of_length(own: Term, other: Term, ans: Term) -> Term:
    """`own / ans`. The longer side goes by the ratio of the two, since the slope of that quotient cancels."""
    ratio = other / own
    longer = own.sign() / (1 + ratio * ratio).sqrt()
    return other.absolute().less(own.absolute()).where(longer, own / _nonzero(ans), like=ans)


def _by_size(x: Term, small: Term, large: Term) -> Term:
    """For two forms of `1 - x * x`: the plain one cancels near 1, and the slope of any other near 0."""
    return x.absolute().less(0.5).where(small, large, like=x)


def _tanh(ans: Term, x: Term) -> Term:
    """In the tails `1 - |ans|` is all rounding, and it equals `exp(-2|x|) * (1 + |ans|)`."""
    side = _real(x).less(0).where(-1, 1, like=x)
    rise = 1 + side * ans
    return _by_size(ans, 1 - ans * ans, (-2 * side * x).exp() * rise * rise)


def _one_plus(x: Term) -> Term:
    """It keeps the sign of an imaginary zero, which tells the side of a branch cut."""
    return x - -1


def _arcsin(ans: Term, x: Term) -> Term:
    if x.is_complex:
        return 1 / _by_size(x, (1 - x * x).sqrt(), (-(x - 1)).sqrt() * _one_plus(x).sqrt())
    return 1 / _by_size(x, 1 - x * x, (1 - x) * (1 + x)).sqrt()


def _arctanh(ans: Term, x: Term) -> Term:
    if x.is_complex:
        return _by_size(x, 1 / (1 - x * x), 1 / (1 - x) / (1 + x))
    return 1 / _by_size(x, 1 - x * x, (1 - x) * (1 + x))


def _swamps_one(x: Term) -> Term:
    return (1 + x * x).equal(x * x)


def _arcsinh(ans: Term, x: Term) -> Term:
    if x.is_complex:
        return _arcsin(ans, x.times_i())
    return 1 / _swamps_one(x).where(x * x.sign(), (1 + x * x).sqrt(), like=x)


def _arctan(ans: Term, x: Term) -> Term:
    if x.is_complex:
        return _arctanh(ans, x.times_i())
    inverse = 1 / _swamps_one(x).where(x, 1 + x * x, like=x)
    return _swamps_one(x).where(inverse * inverse, inverse, like=x)


def _digamma(ans: Term, x: Term) -> Term:
    """By reflection, ten steps of the recurrence, and then the asymptotic series."""
    is_low = x.less(0.5)
    z = is_low.where(1 - x, x, like=x)
    total = -sum((1 / (z + step) for step in range(1, 10)), 1 / z)
    z = z + 10
    inverse, series = 1 / (z * z), z.constant(1 / 12)
    for coefficient in (691 / 32760, 1 / 132, 1 / 240, 1 / 252, 1 / 120, 1 / 12):
        series = coefficient - inverse * series
    total = total + z.log() - 0.5 / z - inverse * series
    return is_low.where(total - math.pi / ((x - x.rint()) * math.pi).tan(), total, like=x)


_Partial = Callable[..., Term | int | tuple[Term, ...]] | None
PARTIALS: dict[str, tuple[_Partial, ...]] = {
    "copy": (lambda ans, x: 1,),
    "negative": (lambda ans, x: -1,),
    "add": (lambda ans, x, y: 1, lambda ans, x, y: 1),
    "subtract": (lambda ans, x, y: 1, lambda ans, x, y: -1),
    "multiply": (lambda ans, x, y: y, lambda ans, x, y: x),
    "divide": (lambda ans, x, y: 1 / y, lambda ans, x, y: (-(1 / y), ans)),
    "power": (_power_of_base, _power_of_exponent),
    "remainder": (lambda ans, x, y: 1, lambda ans, x, y: -x.floor_divide(y)),
    "fmod": (lambda ans, x, y: 1, lambda ans, x, y: -((x - ans) / y).rint()),
    "nextafter": (lambda ans, x, y: 1, None),
    "copysign": (lambda ans, x, y: x.sign() * x.constant(1).copysign(y), None),
    "absolute": (lambda ans, x: x.sign(),),
    "sqrt": (lambda ans, x: 0.5 / ans,),
    "cbrt": (lambda ans, x: 1 / (3 * ans * ans),),
    "hypot": (lambda ans, x, y: _share_of_length(x, y, ans), lambda ans, x, y: _share_of_length(y, x, ans)),
    "exp": (lambda ans, x: ans,),
    "exp2": (lambda ans, x: ans * math.log(2),),
    "expm1": (lambda ans, x: x.exp(),),
    "log": (lambda ans, x: 1 / x,),
    "log2": (lambda ans, x: math.log2(math.e) / x,),
    "log10": (lambda ans, x: math.log10(math.e) / x,),
    "log1p": (lambda ans, x: 1 / (1 + x),),
    "logaddexp": (lambda ans, x, y: _share_of_sum("exp", x, y), lambda ans, x, y: _share_of_sum("exp", y, x)),
    "logaddexp2": (
        lambda ans, x, y: _share_of_sum("exp2", x, y),
        lambda ans, x, y: _share_of_sum("exp2", y, x),
    ),
    "sin": (lambda ans, x: x.cos(),),
    "cos": (lambda ans, x: -x.sin(),),
    "tan": (lambda ans, x: _tanh(ans.times_i(), x.times_i()) if x.is_complex else 1 + ans * ans,),
    "sinh": (lambda ans, x: x.cosh(),),
    "cosh": (lambda ans, x: x.sinh(),),
    "tanh": (_tanh,),
    "arcsin": (_arcsin,),
    "arccos": (lambda ans, x: -_arcsin(ans, x),),
    "arctan": (_arctan,),
    "arcsinh": (_arcsinh,),
    "arccosh": (lambda ans, x: 1 / ((x - 1).sqrt() * _one_plus(x).sqrt()),),
    "arctanh": (_arctanh,),
    "arctan2": (
        lambda ans, y, x: _over_squared_length(x, x, y),
        lambda ans, y, x: _over_squared_length(-y, x, y),
    ),
    "erf": (lambda ans, x: (-(x * x)).exp() * (2 / math.sqrt(math.pi)),),
    "erfc": (lambda ans, x: (-(x * x)).exp() * (-2 / math.sqrt(math.pi)),),
    "lgamma": (_digamma,),
}
"""For each operand, the derivative in terms of the result and the operands.

A tuple has the factors of one that may leave the range of floats when its product with the vector does not.
A tangent meets them from the left, and a cotangent from the right.
"""


def _turn(t: Term, ans: Term, z: Term) -> Term:
    """How `z / |z|` moves: only at right angles to itself. The map is its own transpose."""
    across = (ans.conjugate() * t).imag() / _nonzero(z.absolute())
    return across.constant(0).complex(across).scale(ans)


def _conjugate(x: Term) -> Term:
    return x.conjugate() if x.is_complex else x


def _times(vector: Term, factor: Term) -> Term:
    product = scaled(vector.builder, vector.value, factor.value)
    return Term(vector.builder, lambda: product)


def _unless_either_is_zero(vector: Term, factor: Term) -> Term:
    """Finite vectors are left in, since the product still has a slope in a factor that is zero."""
    is_lost = factor.equal(0).bitwise_and(vector.isfinite().invert())
    return _times(is_lost.where(0, vector, like=vector), factor)


_Linear = Callable[..., Term]
_NOT_HOLOMORPHIC: dict[str, tuple[tuple[_Linear, _Linear] | None, ...]] = {
    "where": (
        None,
        (lambda t, ans, c, x, y: c.where(t, 0, like=t),) * 2,
        (lambda t, ans, c, x, y: c.where(0, t, like=t),) * 2,
    ),
    **dict.fromkeys(
        ("maximum", "minimum", "fmax", "fmin"),
        (
            (lambda t, ans, x, y: _unless_beaten(t, x, y, ans),) * 2,
            (lambda t, ans, x, y: _unless_beaten(t, y, x, ans),) * 2,
        ),
    ),
    "scale": (
        (lambda t, ans, x, y: _times(t, y), lambda g, ans, x, y: _times(g, _conjugate(y))),
        (
            lambda t, ans, x, y: _unless_either_is_zero(t, x),
            lambda g, ans, x, y: _unless_either_is_zero(g, _conjugate(x)),
        ),
    ),
    "conjugate": ((lambda t, ans, z: t.conjugate(),) * 2,),
    "real": ((lambda t, ans, z: t.real(), lambda g, ans, z: g),),
    "imag": ((lambda t, ans, z: t.imag(), lambda g, ans, z: g.constant(0).complex(g)),),
    "complex": (
        (lambda t, ans, x, y: t.as_complex(), lambda g, ans, x, y: g.real()),
        (lambda t, ans, x, y: t.constant(0).complex(t), lambda g, ans, x, y: g.imag()),
    ),
    "absolute": (
        (
            lambda t, ans, z: t.scale(z.sign().conjugate()).real(),
            lambda g, ans, z: g.as_complex().scale(z.sign()),
        ),
    ),
    "sign": ((_turn, _turn),),
}
"""For each operand, the map of tangents and its transpose."""
_FLAT = ("floor", "ceil", "trunc", "rint", "floor_divide", "stop_gradient")


def is_flat(op: Op) -> bool:
    """Whether its derivative is zero wherever it has one."""
    return op.name in _FLAT or (op.name in ("sign", "imag") and op.inputs[0].dtype.kind != "c")


def linear_map(
    builder: Builder, op: Op, position: int, vector: Value, primal: Callable[[Value], Value], transposed: bool
) -> Value | None:
    """A tangent of one operand carried to the result or, transposed, a cotangent carried back."""
    given = Term(builder, lambda: vector)
    terms = [Term(builder, lambda value=value: primal(value)) for value in (op.output, *op.inputs)]  # type: ignore[misc]
    operand = op.inputs[position]
    if op.name in _NOT_HOLOMORPHIC and (op.name not in PARTIALS or operand.dtype.kind == "c"):
        pair = _NOT_HOLOMORPHIC[op.name][position]
        wanted = operand.dtype if transposed else op.output.dtype
        return None if pair is None else builder.cast(pair[transposed](given, *terms).value, wanted)
    rule = PARTIALS[op.name][position]
    partial = None if rule is None else rule(*terms)
    if not isinstance(partial, Term | tuple):
        return None if partial is None else vector if partial == 1 else builder.apply("negative", vector)
    factors = partial if isinstance(partial, tuple) else (partial,)
    return functools.reduce(
        _times, map(_conjugate, reversed(factors)) if transposed else factors, given
    ).value


def scaled(builder: Builder, vector: Value, factor: Value) -> Value:
    """The product, which is zero wherever the vector is. The test is left out where a constant settles it."""
    first, second = (constant_of(uniform(x) or x) for x in (vector, factor))
    is_plain = (first is not None and first != 0) or (second is not None and np.isfinite(second))
    return builder.apply("multiply" if is_plain else "scale", vector, factor)


def extreme_weights(
    builder: Builder, x: Value, spread_result: Value, axes: Sequence[int]
) -> tuple[Value, Value]:
    """Where a maximum or a minimum was reached, and in how many places."""
    reached = builder.apply("equal", x, spread_result)
    count = builder.reduce(builder.cast(reached, x.dtype), "add", axes)
    return reached, builder.apply("maximum", count, builder.constant(1, x.dtype))
