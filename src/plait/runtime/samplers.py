"""C functions that draw one number from a `generators.Source`.

NumPy exports most that `Generator` needs. Those of `RandomState` and of the `random` module are written
here, with the C library's maths and each rounding where the original has it.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.random import _generator

from plait.llvm.builder import F64, I1, I32, I64, PTR, VOID, Function, Module, Type, Val
from plait.llvm.target import Target
from plait.runtime import loader, ziggurats
from plait.runtime.generators import (
    TWISTER_WORDS,
    field,
    next_double,
    next_half_word,
    next_word,
    spare_normal,
)
from plait.runtime.images import Mapped

_Body = Callable[..., Val]
_DEFINITIONS: dict[str, tuple[_Body, Type, tuple[Type, ...]]] = {}
FEW_TRIALS = 60
HAS_LEGACY_REJECTION = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"
"""Whether the exported method for more trials is known to be `RandomState`'s, which is frozen."""
_NUMPYS = (
    "random_binomial",
    "random_binomial_btpe",
    ziggurats.NORMAL.function,
    ziggurats.EXPONENTIAL.function,
)
_TWISTER_STEP, _TWISTER_MATRIX = 397, 0x9908B0DF


def _sampler(result: Type, *params: Type) -> Callable[[_Body], _Body]:
    """What it returns emits a call, and first the definition if the module lacks that."""

    def register(body: _Body) -> _Body:
        name = body.__name__.lstrip("_")
        _DEFINITIONS[name] = body, result, params

        def call(source: Val, *args: Val) -> Val:
            if name not in source.fn.module.functions:
                _define(source.fn.module, name, exported=False)
            return source.fn.call(name, result, source, *args)

        return call

    return register


def _define(module: Module, name: str, exported: bool) -> None:
    body, result, params = _DEFINITIONS[name]
    fn = module.function(name, result, [PTR, *params], exported=exported)
    fn.ret(body(*fn.params))


def _libm(name: str, *args: Val) -> Val:
    return args[0].fn.call(name, F64, *args)


def _bit_length(number: Val) -> Val:
    return 64 - number.fn.call("llvm.ctlz.i64", I64, number, number.fn.const(I1, 0))


def _take_spare(source: Val) -> None:
    """Returns it, if there is one."""
    fn, (flag, place) = source.fn, spare_normal(source)
    with fn.when(flag.load(I32).ne(0)):
        spare = place.load(F64)
        flag.store(fn.const(I32, 0))
        place.store(fn.const(F64, 0))
        fn.ret(spare)


def _keep_spare(source: Val, spare: Val) -> None:
    flag, place = spare_normal(source)
    flag.store(source.fn.const(I32, 1))
    place.store(spare)


@_sampler(I64, I64, F64)
def _binomial(source: Val, count: Val, chance: Val) -> Val:
    return source.fn.call("random_binomial", I64, source, chance, count, field(source, "binomial"))


@_sampler(F64)
def _standard_normal(source: Val) -> Val:
    return ziggurats.draw(source, ziggurats.NORMAL, _exported_by_numpy(ziggurats.NORMAL.function))


@_sampler(F64, F64, F64)
def _normal(source: Val, mean: Val, deviation: Val) -> Val:
    return mean + deviation * _standard_normal(source)


@_sampler(F64)
def _standard_exponential(source: Val) -> Val:
    return ziggurats.draw(source, ziggurats.EXPONENTIAL, _exported_by_numpy(ziggurats.EXPONENTIAL.function))


@_sampler(F64, F64)
def _exponential(source: Val, scale: Val) -> Val:
    return scale * _standard_exponential(source)


@_sampler(I64, I64)
def _legacy_up_to(source: Val, largest: Val) -> Val:
    """The limit is unsigned, and can itself be drawn."""
    fn = source.fn
    with fn.when(largest.eq(0)):
        fn.ret(largest)
    mask = fn.index(-1).binary("lshr", 64 - _bit_length(largest))
    for is_short in fn.branches(largest.compare("ult", 2**32)):
        with fn.forever():
            candidate = (next_half_word if is_short else next_word)(source) & mask
            with fn.when(candidate.compare("ule", largest)):
                fn.ret(candidate)
    return largest


@_sampler(I64, I64, F64)
def _legacy_binomial(source: Val, count: Val, chance: Val) -> Val:
    """Inverts the distribution of the rarer outcome, as NumPy does if its mean is small."""
    fn, is_rare = source.fn, chance <= 0.5
    rare, trials = is_rare.select(chance, 1.0 - chance), count.convert("sitofp", F64)
    common, mean = 1.0 - rare, trials * rare
    with fn.when(mean > FEW_TRIALS / 2):
        found = fn.call("random_binomial_btpe", I64, source, count, rare, field(source, "binomial"))
        fn.ret(is_rare.select(found, count - found))
    most = trials.intrinsic("minnum", mean + 10.0 * (mean * common + 1.0).intrinsic("sqrt"))
    of_none = _libm("exp", trials * _libm("log", common))
    with fn.forever():
        rest, mass, hits = (fn.variable(x) for x in (next_double(source), of_none, fn.index(0)))
        with fn.forever() as too_many:
            with fn.when(~(rest.get() > mass.get())):
                fn.ret(is_rare.select(hits.get(), count - hits.get()))
            hits.set(hits.get() + 1)
            fn.jump_unless((so_far := hits.get().convert("sitofp", F64)) <= most, too_many)
            rest.set(rest.get() - mass.get())
            mass.set((trials - so_far + 1.0) * rare * mass.get() / (so_far * common))
    return count


@_sampler(F64)
def _legacy_standard_normal(source: Val) -> Val:
    """Marsaglia's polar method."""
    fn = source.fn
    _take_spare(source)
    with fn.forever() as inside:
        x, y = (2.0 * next_double(source) - 1.0 for _ in range(2))
        square = x * x + y * y
        fn.jump_unless((square >= 1.0) | square.eq(0.0), inside)
    factor = (-2.0 * _libm("log", square) / square).intrinsic("sqrt")
    _keep_spare(source, factor * x)
    return factor * y


@_sampler(F64, F64, F64)
def _legacy_normal(source: Val, mean: Val, deviation: Val) -> Val:
    return mean + deviation * _legacy_standard_normal(source)


@_sampler(F64, F64, F64)
def _legacy_lognormal(source: Val, mean: Val, deviation: Val) -> Val:
    return _libm("exp", _legacy_normal(source, mean, deviation))


@_sampler(F64)
def _legacy_standard_exponential(source: Val) -> Val:
    return -_libm("log", 1.0 - next_double(source))


@_sampler(F64, F64)
def _legacy_exponential(source: Val, scale: Val) -> Val:
    return scale * _legacy_standard_exponential(source)


def _return_small_gamma(source: Val, shape: Val) -> None:
    fn = source.fn
    with fn.forever():
        unit, limit = next_double(source), _legacy_standard_exponential(source)
        for is_low in fn.branches(unit <= 1.0 - shape):
            if is_low:
                base, allowed = unit, limit
            else:
                tail = -_libm("log", (1.0 - unit) / shape)
                base, allowed = 1.0 - shape + shape * tail, limit + tail
            with fn.when((candidate := _libm("pow", base, 1.0 / shape)) <= allowed):
                fn.ret(candidate)


@_sampler(F64, F64)
def _legacy_standard_gamma(source: Val, shape: Val) -> Val:
    """Above 1, by Marsaglia and Tsang's method."""
    fn = source.fn
    with fn.when(shape.eq(0.0)):
        fn.ret(fn.const(F64, 0))
    with fn.when(shape.eq(1.0)):
        fn.ret(_legacy_standard_exponential(source))
    with fn.when(shape < 1.0):
        _return_small_gamma(source, shape)
    middle = shape - 1 / 3
    spread = 1.0 / (9.0 * middle).intrinsic("sqrt")
    with fn.forever() as accepted:
        with fn.forever() as positive:
            normal = _legacy_standard_normal(source)
            fn.jump_unless((root := 1.0 + spread * normal) <= 0.0, positive)
        cube, unit, square = root * root * root, next_double(source), normal * normal
        fn.jump_unless(~(unit < 1.0 - 0.0331 * square * square), accepted)
        limit = 0.5 * normal * normal + middle * (1.0 - cube + _libm("log", cube))
        fn.jump_unless(~(_libm("log", unit) < limit), accepted)
    return middle * cube


@_sampler(F64, F64, F64)
def _legacy_gamma(source: Val, shape: Val, scale: Val) -> Val:
    return scale * _legacy_standard_gamma(source, shape)


@_sampler(F64, F64)
def _legacy_chisquare(source: Val, freedom: Val) -> Val:
    return 2.0 * _legacy_standard_gamma(source, freedom / 2.0)


@_sampler(F64, F64)
def _legacy_standard_t(source: Val, freedom: Val) -> Val:
    above = (freedom / 2.0).intrinsic("sqrt") * _legacy_standard_normal(source)
    return above / _legacy_standard_gamma(source, freedom / 2.0).intrinsic("sqrt")


@_sampler(F64)
def _legacy_standard_cauchy(source: Val) -> Val:
    return _legacy_standard_normal(source) / _legacy_standard_normal(source)


@_sampler(F64, F64)
def _legacy_pareto(source: Val, shape: Val) -> Val:
    return _libm("exp", _legacy_standard_exponential(source) / shape) - 1.0


@_sampler(F64, F64)
def _legacy_weibull(source: Val, shape: Val) -> Val:
    with source.fn.when(shape.eq(0.0)):
        source.fn.ret(source.fn.const(F64, 0))
    return _libm("pow", _legacy_standard_exponential(source), 1.0 / shape)


@_sampler(F64, F64)
def _legacy_rayleigh(source: Val, scale: Val) -> Val:
    return scale * (-2.0 * _libm("log1p", -next_double(source))).intrinsic("sqrt")


@_sampler(F64, F64, F64)
def _legacy_beta(source: Val, first: Val, second: Val) -> Val:
    """A ratio of gammas, or Jöhnk's method if neither shape is above 1."""
    fn, shapes = source.fn, (first, second)
    with fn.when(~((first <= 1.0) & (second <= 1.0))):
        own, other = (_legacy_standard_gamma(source, shape) for shape in shapes)
        fn.ret(own / (own + other))
    with fn.forever() as accepted:
        units = [next_double(source) for _ in shapes]
        own, other = (_libm("pow", unit, 1.0 / shape) for unit, shape in zip(units, shapes))
        fn.jump_unless(~(own + other <= 1.0), accepted)
    with fn.when(own + other > 0.0):
        fn.ret(own / (own + other))
    own, other = (_libm("log", unit) / shape for unit, shape in zip(units, shapes))  # both have underflowed
    larger = (own > other).select(own, other)
    return _libm(
        "exp", own - larger - _libm("log", _libm("exp", own - larger) + _libm("exp", other - larger))
    )


def _twist(fn: Function) -> None:
    """Makes the Mersenne Twister's next words, in runs whose neighbours lie at fixed distances."""
    (words,), turn, last = fn.params, TWISTER_WORDS - _TWISTER_STEP, TWISTER_WORDS - 1
    for start, stop, near, far in (
        (0, turn, 1, _TWISTER_STEP),
        (turn, last, 1, -turn),
        (last, last + 1, -last, -turn),
    ):
        with fn.loop(start, stop) as position:
            own, following, distant = (words.offset(I32, position + k).load(I32) for k in (0, near, far))
            joined = (own & 2**31) | (following & 2**31 - 1)
            twisted = joined.binary("lshr", 1) ^ (-(joined & 1) & _TWISTER_MATRIX)
            words.offset(I32, position).store(distant ^ twisted)


@_sampler(I64)
def _python_word(source: Val) -> Val:
    fn, place = source.fn, field(source, "state").load(PTR)
    if "twist" not in fn.module.functions:
        _twist(fn.module.function("twist", VOID, [PTR], attributes="noinline"))
    words, position = place.offset(I32, 1), fn.variable(place.load(I32))
    with fn.when(position.get() >= TWISTER_WORDS, rare=True):
        fn.call("twist", VOID, words)
        position.set(0)
    word = words.offset(I32, position.get()).load(I32)
    place.store(position.get() + 1)
    word ^= word.binary("lshr", 11)
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return (word ^ word.binary("lshr", 18)).convert("zext", I64)


@_sampler(F64)
def _python_random(source: Val) -> Val:
    high, low = _python_word(source) >> 5, _python_word(source) >> 6
    return ((high << 26) | low).convert("sitofp", F64) * 2.0**-53


@_sampler(I64, I64)
def _python_below(source: Val, count: Val) -> Val:
    """The count is unsigned."""
    fn, bits = source.fn, _bit_length(count)
    candidate = fn.variable(fn.index(0))
    with fn.forever() as found:
        first = _python_word(source)
        for is_short in fn.branches(bits <= 32):
            candidate.set(
                first >> (32 - bits) if is_short else first | (_python_word(source) >> (64 - bits) << 32)
            )
        fn.jump_unless(candidate.get().compare("uge", count), found)
    return candidate.get()


@_sampler(F64)
def _python_exponential(source: Val) -> Val:
    return -_libm("log", 1.0 - _python_random(source))


@_sampler(F64)
def _python_gauss(source: Val) -> Val:
    """Box and Muller's method."""
    _take_spare(source)
    angle = _python_random(source) * math.tau
    radius = (-2.0 * _libm("log", 1.0 - _python_random(source))).intrinsic("sqrt")
    _keep_spare(source, _libm("sin", angle) * radius)
    return _libm("cos", angle) * radius


@_sampler(F64)
def _python_normal(source: Val) -> Val:
    """Kinderman and Monahan's ratio of uniforms."""
    with source.fn.forever() as accepted:
        above, below = _python_random(source) - 0.5, 1.0 - _python_random(source)
        ratio = 4 * math.exp(-0.5) / math.sqrt(2.0) * above / below
        source.fn.jump_unless(~(ratio * ratio / 4.0 <= -_libm("log", below)), accepted)
    return ratio


@functools.cache
def _exported_by_numpy(name: str) -> int:
    """0 if this build does not export it."""
    function = getattr(ctypes.CDLL(_generator.__file__), name, 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.partial(loader.Shared, optimise=True)
def routine(target: Target, name: str) -> str:
    _define(module := Module(), name, exported=True)
    return str(module)


@functools.cache
def _compiled(name: str) -> Mapped:
    return routine.load({x: _exported_by_numpy(x) for x in _NUMPYS}, name)


def is_own(name: str) -> bool:
    return name in _DEFINITIONS


def address_of(name: str, is_own: bool) -> int:
    """0 if it cannot be had."""
    if not is_own:
        return _exported_by_numpy(name)
    return _compiled(name)[name] if all(map(_exported_by_numpy, _NUMPYS)) else 0
