"""The native methods of `Generator` and `RandomState`, and so the functions of `np.random`."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.capture.core import lists
from plait.capture.core import operands as ops
from plait.capture.core.lists import are_alike
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, current, repeat
from plait.capture.core.tracers import Array, Opaque, Scalar, new_array, python_number
from plait.capture.library import sampling
from plait.capture.library.sampling import Sampler
from plait.capture.python.draws import (
    METHODS,
    SPANS,
    bounds_of,
    calling,
    implements,
    number_of,
    require_valid,
    shifted,
)
from plait.capture.python.stored import prelude_draws
from plait.capture.python.stored.following import follow
from plait.ir import maps, sizes
from plait.ir.dtypes import FLOAT64, INT64, DType
from plait.ir.graph import Type, Value, size_of
from plait.ir.sizes import Shape, Size
from plait.runtime import samplers

_MODERN, _LEGACY = np.random.Generator, np.random.RandomState
_MOST_DISTINCT = 16
_LARGEST_ARRAY = 1024  # beyond this, a library call's own cost is lost in that of the draws
_LEGACY_BINOMIAL = "legacy_binomial"
_LONG = np.iinfo("long")  # of `RandomState`'s integers: it has 32 bits on Windows


def _is_large(shape: Shape) -> bool:
    return math.prod(x for x in shape if isinstance(x, int)) > _LARGEST_ARRAY


def _elements(array: Array) -> Value:
    if not (array.ndim and not _is_large(array.extents) and array.dtype.kind in "iuf"):
        raise NotNative
    return ops.value_of(array, FLOAT64)


def _element(value: Value, position: Size) -> Value:
    """In C order. A scalar stands for all elements."""
    b = builder()
    flat = b.reshape(value, (sizes.product(value.shape),)) if value.shape else None
    return b.view(flat, map=maps.IndexMap((), (position,))) if flat else value


def _shape(size: Any) -> Shape | None:
    """It may yet be negative."""
    if size is None:
        return None
    extents = size if type(size) in (tuple, list) else (size,)
    if not extents or lists.growing(extents):
        raise NotNative
    for extent in extents:
        number_of(extent, INT64)
    shape = ops.to_sizes(extents)
    if _is_large(shape):
        raise NotNative
    return shape


def _all(*conditions: Value) -> Value:
    b = builder()
    return functools.reduce(functools.partial(b.apply, "bitwise_and"), conditions, b.constant(True))


def _drawn(one: Callable[[Size], Value], dtype: DType, shape: Shape | None) -> Any:
    """A Python number, or an array that is filled in order."""
    if shape is None:
        return python_number(one(0))
    b, shape = builder(), ops.to_shape(ops.shape_tuple(shape))
    count = sizes.product(shape)
    flat = b.buffer(type=Type(dtype, (count,)))
    repeat(count, lambda position: b.write(flat, one(position), map=maps.IndexMap((), (position,))))
    return new_array(b.reshape(b.read(flat), shape))


def _is_narrow(generator: Opaque) -> bool:
    return type(generator.sample) is _LEGACY and _LONG.dtype != INT64


def _as_given_by(generator: Opaque, drawn: Any) -> Any:
    is_cast = _is_narrow(generator) and isinstance(drawn, Array) and drawn.dtype == INT64
    return drawn.astype(_LONG.dtype) if is_cast else drawn


def _anything(x: Value) -> Value:
    return builder().constant(True)


def _not_negative(x: Value) -> Value:
    """NumPy takes NaN, but not -0.0."""
    b = builder()
    if x.dtype == INT64:
        return b.apply("less_equal", b.size(0), x)
    return b.apply("bitwise_or", b.apply("isnan", x), b.apply("invert", b.apply("signbit", x)))


def _positive(x: Value) -> Value:
    b = builder()
    return b.apply("invert", b.apply("less_equal", x, b.constant(0.0)))


def _up_to(limit: float, above_zero: str = "less_equal") -> Callable[[Value], Value]:
    def test(x: Value) -> Value:
        b = builder()
        return _all(b.apply(above_zero, b.constant(0.0), x), b.apply("less_equal", x, b.constant(limit)))

    return test


class _Parameter(NamedTuple):
    name: str
    is_valid: Callable[[Value], Value]
    examples: tuple[Any, ...]
    default: Any = inspect.Parameter.empty

    @property
    def dtype(self) -> DType:
        return np.dtype(type(self.examples[0]))


def _for_each_element(
    generator: Opaque, sampler: Sampler, parameters: Sequence[_Parameter], given: Sequence[Any]
) -> Any:
    """For parameters among which there are arrays."""
    b, usual = builder(), sampler.examples[-1]
    if b.catcher is not None or any(
        x.dtype != FLOAT64 for x in parameters
    ):  # a `try` cannot reach into a loop
        raise NotNative
    values = [_elements(x) if isinstance(x, Array) else number_of(x, FLOAT64) for x in given]
    one = sampling.drawer(generator, sampler)

    def check(k: int, position: Size) -> None:
        def call(spare: Any, number: float) -> None:
            getattr(spare, sampler.method)(*usual[:k], number, *usual[k + 1 :])

        element = _element(values[k], position)
        require_valid(parameters[k].is_valid(element), generator, call, element)

    for k, value in enumerate(values):
        if value.shape:
            repeat(sizes.product(value.shape), functools.partial(check, k))
        else:
            check(k, 0)
    shape = ops.broadcast_shapes(*(x.shape for x in values))
    spread = [ops.broadcast(x, shape) for x in values]
    return _drawn(lambda position: one([_element(x, position) for x in spread]), sampler.dtype, shape)


def _distribution(
    name: str,
    *parameters: _Parameter,
    dtype: DType = FLOAT64,
    modern: str = "",
    reserve: str = "",
    legacy: str = "",
) -> None:
    """A method that hands its parameters to a C function. By default, only `Generator`'s does, to NumPy's."""
    anywhere = inspect.Parameter.POSITIONAL_OR_KEYWORD
    defaults = {**{x.name: x.default for x in parameters}, "size": None}
    signature = inspect.Signature([inspect.Parameter(x, anywhere, default=y) for x, y in defaults.items()])
    examples = tuple(zip(*(x.examples for x in parameters), strict=True)) or ((),)

    def implementation(sampler: Sampler, generator: Opaque, /, *args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            raise NotNative from None
        *given, size = (defaults | bound.arguments).values()
        if size is None and any(isinstance(x, Array) for x in given):
            return _as_given_by(generator, _for_each_element(generator, sampler, parameters, given))
        values = [number_of(x, parameter.dtype) for x, parameter in zip(given, parameters)]
        is_limited = sampler.function == _LEGACY_BINOMIAL and not samplers.HAS_LEGACY_REJECTION
        if is_limited and not sizes.at_most(size_of(values[0]), samplers.FEW_TRIALS):
            raise NotNative
        shape, one = _shape(size), sampling.drawer(generator, sampler)
        is_valid = _all(*(x.is_valid(value) for x, value in zip(parameters, values)))
        require_valid(is_valid, generator, calling(name), *values)
        return _as_given_by(generator, _drawn(lambda _: one(values), dtype, shape))

    numpys = Sampler(f"random_{name}", name, examples, dtype)
    samplers_of: dict[type, Sampler] = {
        _MODERN: numpys._replace(function=modern, reserve=reserve) if modern else numpys
    }
    samplers_of |= {_LEGACY: numpys._replace(function=legacy)} if legacy else {}
    for kind, sampler in samplers_of.items():
        METHODS[kind, name] = functools.partial(implementation, sampler)


_LOC, _SCALE = _Parameter("loc", _anything, (0.3,), 0.0), _Parameter("scale", _not_negative, (1.7,), 1.0)
_SHAPE = _Parameter("shape", _not_negative, (0.0, 0.4, 1.0, 1.1, 7.3))
_FREEDOM = _Parameter("df", _positive, (3.5,))

_distribution("random", modern="random_standard_uniform", legacy="random_standard_uniform")
_distribution(
    "standard_normal",
    modern="standard_normal",
    reserve="random_standard_normal",
    legacy="legacy_standard_normal",
)
_distribution(
    "standard_exponential",
    modern="standard_exponential",
    reserve="random_standard_exponential",
    legacy="legacy_standard_exponential",
)
_distribution("standard_cauchy", legacy="legacy_standard_cauchy")
_distribution("standard_gamma", _SHAPE, legacy="legacy_standard_gamma")
_distribution("standard_t", _FREEDOM, legacy="legacy_standard_t")
_distribution("normal", _LOC, _SCALE, modern="normal", reserve="random_normal", legacy="legacy_normal")
_distribution(
    "lognormal", _LOC._replace(name="mean"), _SCALE._replace(name="sigma"), legacy="legacy_lognormal"
)
_distribution(
    "exponential", _SCALE, modern="exponential", reserve="random_exponential", legacy="legacy_exponential"
)
_distribution("gamma", _SHAPE, _SCALE._replace(examples=(1.7,) * 5), legacy="legacy_gamma")
_distribution(
    "beta",
    _Parameter("a", _positive, (0.4, 2.5)),
    _Parameter("b", _positive, (0.7, 1.5)),
    legacy="legacy_beta",
)
_distribution("chisquare", _FREEDOM, legacy="legacy_chisquare")
_distribution("laplace", _LOC, _SCALE, legacy="random_laplace")
_distribution("gumbel", _LOC, _SCALE, legacy="random_gumbel")
_distribution("logistic", _LOC, _SCALE, legacy="random_logistic")
_distribution("rayleigh", _SCALE, legacy="legacy_rayleigh")
_distribution("pareto", _FREEDOM._replace(name="a"), legacy="legacy_pareto")
_distribution("weibull", _SCALE._replace(name="a", default=inspect.Parameter.empty), legacy="legacy_weibull")
for _most, _legacy in ((_LONG.max, "random_poisson"), (sizes.INT64_MAX, "")):  # each has a largest mean
    _mean = _Parameter("lam", _up_to(_most - 10 * math.sqrt(_most)), (0.0, 2.5, 40.0), 1.0)
    _distribution("poisson", _mean, dtype=INT64, legacy=_legacy)
_distribution("geometric", _Parameter("p", _up_to(1.0, "less"), (0.05, 0.6)), dtype=INT64)
_distribution(
    "binomial",
    _Parameter("n", _not_negative, (0, 9, 60, 500)),
    _Parameter("p", _up_to(1.0), (0.5, 0.2, 0.7, 0.6)),
    dtype=INT64,
    modern="binomial",
    legacy=_LEGACY_BINOMIAL,
)
METHODS[_LEGACY, "random_sample"] = METHODS[_LEGACY, "random"]


@implements(_LEGACY, "rand")
def _rand(generator: Opaque, /, *shape: Any) -> Any:
    return METHODS[_LEGACY, "random"](generator, shape or None)


@implements(_LEGACY, "randn")
def _randn(generator: Opaque, /, *shape: Any) -> Any:
    return METHODS[_LEGACY, "standard_normal"](generator, shape or None)


_UNIT_OF_NUMPY = Sampler("random_standard_uniform", "random")
_UNIFORM = Sampler(
    "random_uniform", "uniform", ((0.25, 1.5),), arguments=lambda low, width: (low, low + width)
)


@implements(_MODERN, "uniform")
@implements(_LEGACY, "uniform")
def _uniform(generator: Opaque, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    b, low, high, shape = builder(), number_of(low, FLOAT64), number_of(high, FLOAT64), _shape(size)
    one, width = sampling.drawer(generator, _UNIFORM), b.apply("subtract", high, low)
    is_ordered = _not_negative(width) if type(generator.sample) is _MODERN else b.constant(True)
    require_valid(_all(b.apply("isfinite", width), is_ordered), generator, calling("uniform"), low, high)
    return _drawn(lambda _: one([low, width]), FLOAT64, shape)


_OFFSETS = {
    _MODERN: Sampler(
        "random_bounded_uint64",
        "integers",
        tuple((0, span, 0, 0) for span in SPANS),  # the zeros are an offset, a mask, and whether to use that
        INT64,
        lambda _, span, *__: (span + 1,),
    ),
    _LEGACY: Sampler(
        "legacy_up_to",
        "randint",
        tuple((min(x, _LONG.max),) for x in SPANS),
        INT64,
        lambda span: (span + 1,),
    ),
}


def _integers_between(
    generator: Opaque,
    low: Value,
    high: Value,
    shape: Shape | None,
    call: Callable[..., Any],
    is_closed: bool = False,
) -> Any:
    """NumPy does not look at the bounds if it has nothing to draw."""
    b, kind = builder(), type(generator.sample)
    one, zero = sampling.drawer(generator, _OFFSETS[kind]), b.size(0)
    is_empty = b.compare("equal", sizes.product(shape or ()), 0)
    is_valid = b.apply("less_equal" if is_closed else "less", low, high)
    if _is_narrow(generator):
        limits = (
            b.apply("less_equal", b.size(_LONG.min), low),
            b.apply("less_equal", high, b.size(_LONG.max + 1)),
        )
        is_valid = _all(is_valid, *limits)
    require_valid(b.apply("bitwise_or", is_valid, is_empty), generator, call, low, high)
    span = b.apply("subtract", b.apply("subtract", high, low), b.size(int(not is_closed)))
    operands = [zero, span, zero, zero] if kind is _MODERN else [span]
    return _as_given_by(generator, _drawn(lambda _: shifted(one(operands), low, span), INT64, shape))


def _as_numpys(drawn: Any) -> Any:
    return drawn if isinstance(drawn, Array) else Scalar(drawn.value)


@implements(_MODERN, "integers")
def _integers(
    generator: Opaque,
    /,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    if dtype is not np.int64 or type(endpoint) is not bool:
        raise NotNative
    call = calling("integers", endpoint=endpoint)
    return _as_numpys(_integers_between(generator, *bounds_of(low, high), _shape(size), call, endpoint))


@implements(_LEGACY, "randint")
def _randint(generator: Opaque, /, low: Any, high: Any = None, size: Any = None) -> Any:
    return _integers_between(generator, *bounds_of(low, high), _shape(size), calling("randint"))


def _as_population(a: Any) -> Any:
    """An array, if NumPy would make a small one of it."""
    if type(a) is range and len(a[: _LARGEST_ARRAY + 1]) <= _LARGEST_ARRAY:
        a = tuple(a)
    if lists.growing(a) or (type(a) in (list, tuple) and are_alike(a) and type(a[0]) is not tuple):
        return ops.as_array(a)
    return a


def _weighted_position(generator: Opaque, count: Value, weights: Any) -> Any:
    """The sums are made in NumPy's order, so that the same draws lie on each side of every boundary."""
    if not isinstance(weights, Array) or weights.ndim != 1 or weights.dtype != FLOAT64:
        raise NotNative
    if _is_large(weights.extents):
        raise NotNative
    b, one = builder(), sampling.drawer(generator, _UNIT_OF_NUMPY)
    chances, (length,), zero = weights.value, weights.extents, b.constant(0.0)

    def add_up(k: Value, carries: list[Value]) -> list[Value]:
        (total, careful, lost, least), chance = carries, _element(chances, k.size)
        term = b.apply("subtract", chance, lost)
        following = b.apply("add", careful, term)
        lost = b.apply("subtract", b.apply("subtract", following, careful), term)
        return [b.apply("add", total, chance), following, lost, b.apply("fmin", least, chance)]

    def call(spare: Any, count: int, length: int, total: float, least: float) -> None:
        spare.choice(count, p=[-1.0 if least < 0 and total == total else total, *[0.0] * length][:length])

    total, careful, _, least = b.loop(length, [zero] * 4, add_up)
    excess = b.apply("absolute", b.apply("subtract", careful, b.constant(1.0)))
    is_valid = _all(
        b.apply("equal", count, b.size(length)),
        b.apply("less_equal", zero, least),
        b.apply("less_equal", excess, b.constant(math.sqrt(np.finfo(FLOAT64).eps))),
    )
    require_valid(is_valid, generator, call, count, b.size(length), careful, least)
    unit = one([])

    def search(k: Value, carries: list[Value]) -> list[Value]:
        so_far = b.apply("add", carries[0], _element(chances, k.size))
        is_passed = b.apply("less_equal", b.apply("divide", so_far, total), unit)
        return [so_far, b.apply("add", carries[1], b.cast(is_passed, INT64))]

    return python_number(b.loop(length, [zero, b.size(0)], search)[1])


@functools.cache
def _chooses_as_numpy_does() -> bool:
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    cases = itertools.product((_MOST_DISTINCT, 40, 20_000, 2**40), (1, 3, _MOST_DISTINCT))
    return all(
        np.array_equal(prelude_draws.distinct_positions(ours, *x), theirs.choice(*x, replace=False))
        for x in cases
    )


def _few_distinct(generator: Opaque, count: Any, size: int) -> Any:
    if type(generator.sample) is not _MODERN or not 0 < size <= _MOST_DISTINCT or not current().grows_lists:
        raise NotNative
    known = number_of(count, INT64)
    if not _chooses_as_numpy_does():
        raise NotNative
    is_enough = builder().compare("less_equal", size, size_of(known))
    require_valid(is_enough, generator, lambda spare, n: spare.choice(n, size, replace=False), known)
    return follow(prelude_draws.distinct_positions, generator, python_number(known), size)


@implements(_MODERN, "choice")
@implements(_LEGACY, "choice")
def _choice(generator: Opaque, /, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    b, a, shape = builder(), _as_population(a), _shape(size)
    is_array = isinstance(a, Array)
    if replace is False and p is None and type(size) is int and not (is_array and a.ndim != 1):
        positions = _few_distinct(generator, a.shape[0] if is_array else a, size)
        return a[positions] if is_array else positions
    if replace is not True or (is_array and a.ndim != 1) or not (p is None or shape is None):
        raise NotNative
    count = b.size(a.extents[0]) if is_array else number_of(a, INT64)
    if p is None:
        position = _integers_between(
            generator, b.size(0), count, shape, lambda spare, _, n: spare.choice([] if is_array else n)
        )
    else:
        position = _weighted_position(generator, count, _as_population(p))
    return a[position] if is_array else position
