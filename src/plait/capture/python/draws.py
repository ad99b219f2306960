"""The methods of random generators that a loop calls without going back to Python.

Each gives the generator's own stream. All other draws, and these with other kinds of argument, are library
calls on the same state.
"""

from __future__ import annotations

import functools
import inspect
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.capture.core import lists, table
from plait.capture.core import operands as ops
from plait.capture.core.errors import LeftCompiledRange
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, repeat, require
from plait.capture.core.tracers import Array, Opaque, Scalar, new_array, python_number
from plait.capture.library import sampling
from plait.capture.library.sampling import Sampler
from plait.capture.python import operations, protocols, subscripts
from plait.ir import maps, sizes
from plait.ir.dtypes import FLOAT64, INT64, DType
from plait.ir.graph import Type, Value, constant_of, size_of
from plait.ir.sizes import Shape, Size
from plait.runtime import samplers

_MODERN, _LEGACY, _PYTHON = np.random.Generator, np.random.RandomState, random.Random
_LARGEST_ARRAY = 1024  # beyond this, a library call's own cost is lost in that of the draws
_LARGEST_MEAN = sizes.INT64_MAX - 10 * math.sqrt(sizes.INT64_MAX)  # that NumPy's `poisson` takes
_FEW_BINOMIAL = "legacy_few_binomial"
_METHODS: dict[tuple[type, str], Callable[..., Any]] = {}


def _implements(kind: type, names: str) -> Callable[[table.Implementation], table.Implementation]:
    def register(implementation: table.Implementation) -> table.Implementation:
        _METHODS.update({(kind, name): implementation for name in names.split()})
        return implementation

    return register


def draw(generator: Opaque, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Raises `NotNative` for a call that the library should make."""
    kind = type(generator.sample)
    if (kind, name) not in _METHODS or not sampling.repays_opening(generator):
        raise NotNative
    if kind is _PYTHON and sampling.is_patched(generator):
        raise NotNative
    return table.invoke(_METHODS[kind, name], (generator, *args), kwargs)


def _number(x: Any, dtype: DType) -> Value:
    if type(x) is int and not sizes.fits(x):
        raise NotNative
    if not (isinstance(x, Scalar | np.integer | np.floating) or type(x) in (int, float)):
        raise NotNative
    given = x.dtype if isinstance(x, Scalar) else np.asarray(x).dtype
    if (
        given.kind not in "iuf"
        or not np.can_cast(given, dtype)
        or (dtype == INT64 and getattr(x, "origins", None))
    ):
        raise NotNative
    return ops.value_of(x, dtype)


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
        _number(extent, INT64)
    shape = ops.to_sizes(extents)
    if _is_large(shape):
        raise NotNative
    return shape


def _all(*conditions: Value) -> Value:
    b = builder()
    return functools.reduce(functools.partial(b.apply, "bitwise_and"), conditions, b.constant(True))


def _require(is_valid: Value, generator: Opaque, call: Callable[..., Any], *details: Value) -> None:
    """The exception is what `call` raises, given a spare generator and the details."""
    kind = type(generator.sample)

    def failure(*numbers: Any) -> BaseException:
        try:
            call(sampling.scratch_generator(kind), *(x.item() for x in numbers))
        except (ValueError, OverflowError, IndexError) as error:
            return error.with_traceback(None)
        return LeftCompiledRange("a random draw has parameters that compiled code does not take")

    require(is_valid, failure, *details)


def _calling(name: str, **options: Any) -> Callable[..., Any]:
    return lambda generator, *args: getattr(generator, name)(*args, **options)


def _drawn(one: Callable[[Size], Value], dtype: DType, shape: Shape | None) -> Any:
    """A Python number, or an array that is filled in order."""
    if shape is None:
        return python_number(one(0))
    b, shape = builder(), ops.to_shape(ops.shape_tuple(shape))
    count = sizes.product(shape)
    flat = b.buffer(type=Type(dtype, (count,)))
    repeat(count, lambda position: b.write(flat, one(position), map=maps.IndexMap((), (position,))))
    return new_array(b.reshape(b.read(flat), shape))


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
    values = [_elements(x) if isinstance(x, Array) else _number(x, FLOAT64) for x in given]
    one = sampling.drawer(generator, sampler)

    def check(k: int, position: Size) -> None:
        def call(spare: Any, number: float) -> None:
            getattr(spare, sampler.method)(*usual[:k], number, *usual[k + 1 :])

        element = _element(values[k], position)
        _require(parameters[k].is_valid(element), generator, call, element)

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
            return _for_each_element(generator, sampler, parameters, given)
        values = [_number(x, parameter.dtype) for x, parameter in zip(given, parameters)]
        if sampler.function == _FEW_BINOMIAL and not sizes.at_most(size_of(values[0]), samplers.FEW_TRIALS):
            raise NotNative
        shape, one = _shape(size), sampling.drawer(generator, sampler)
        is_valid = _all(*(x.is_valid(value) for x, value in zip(parameters, values)))
        _require(is_valid, generator, _calling(name), *values)
        return _drawn(lambda _: one(values), dtype, shape)

    numpys = Sampler(f"random_{name}", name, examples, dtype)
    samplers_of: dict[type, Sampler] = {
        _MODERN: numpys._replace(function=modern, reserve=reserve) if modern else numpys
    }
    samplers_of |= {_LEGACY: numpys._replace(function=legacy)} if legacy else {}
    for kind, sampler in samplers_of.items():
        _METHODS[kind, name] = functools.partial(implementation, sampler)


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
_distribution("standard_cauchy")
_distribution("standard_gamma", _SHAPE, legacy="legacy_standard_gamma")
_distribution("standard_t", _FREEDOM)
_distribution("normal", _LOC, _SCALE, modern="normal", reserve="random_normal", legacy="legacy_normal")
_distribution(
    "lognormal", _LOC._replace(name="mean"), _SCALE._replace(name="sigma"), legacy="legacy_lognormal"
)
_distribution(
    "exponential", _SCALE, modern="exponential", reserve="random_exponential", legacy="legacy_exponential"
)
_distribution("gamma", _SHAPE, _SCALE._replace(examples=(1.7,) * 5), legacy="legacy_gamma")
_distribution("beta", _Parameter("a", _positive, (0.4, 2.5)), _Parameter("b", _positive, (0.7, 1.5)))
_distribution("chisquare", _FREEDOM)
_distribution("laplace", _LOC, _SCALE, legacy="random_laplace")
_distribution("gumbel", _LOC, _SCALE, legacy="random_gumbel")
_distribution("logistic", _LOC, _SCALE, legacy="random_logistic")
_distribution("rayleigh", _SCALE)
_distribution("pareto", _FREEDOM._replace(name="a"))
_distribution("weibull", _SCALE._replace(name="a", default=inspect.Parameter.empty))
_distribution(
    "poisson",
    _Parameter("lam", _up_to(_LARGEST_MEAN), (0.0, 2.5, 40.0), 1.0),
    dtype=INT64,
    legacy="random_poisson",
)
_distribution("geometric", _Parameter("p", _up_to(1.0, "less"), (0.05, 0.6)), dtype=INT64)
_distribution(
    "binomial",
    _Parameter("n", _not_negative, (0, 9, 60)),
    _Parameter("p", _up_to(1.0), (0.5, 0.2, 0.7)),
    dtype=INT64,
    modern="binomial",
    legacy=_FEW_BINOMIAL,
)
_METHODS[_LEGACY, "random_sample"] = _METHODS[_LEGACY, "random"]


@_implements(_LEGACY, "rand")
def _rand(generator: Opaque, /, *shape: Any) -> Any:
    return _METHODS[_LEGACY, "random"](generator, shape or None)


@_implements(_LEGACY, "randn")
def _randn(generator: Opaque, /, *shape: Any) -> Any:
    return _METHODS[_LEGACY, "standard_normal"](generator, shape or None)


_UNIT_OF_NUMPY = Sampler("random_standard_uniform", "random")
_UNIFORM = Sampler(
    "random_uniform", "uniform", ((0.25, 1.5),), arguments=lambda low, width: (low, low + width)
)


@_implements(_MODERN, "uniform")
@_implements(_LEGACY, "uniform")
def _uniform(generator: Opaque, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    b, low, high, shape = builder(), _number(low, FLOAT64), _number(high, FLOAT64), _shape(size)
    one, width = sampling.drawer(generator, _UNIFORM), b.apply("subtract", high, low)
    is_ordered = _not_negative(width) if type(generator.sample) is _MODERN else b.constant(True)
    _require(_all(b.apply("isfinite", width), is_ordered), generator, _calling("uniform"), low, high)
    return _drawn(lambda _: one([low, width]), FLOAT64, shape)


_SPANS = (0, 5, 2**32 - 1, 3 * 2**40)
_OFFSETS = {
    _MODERN: Sampler(
        "random_bounded_uint64",
        "integers",
        tuple((0, span, 0, 0) for span in _SPANS),  # the zeros are an offset, a mask, and whether to use that
        INT64,
        lambda _, span, *__: (span + 1,),
    ),
    _LEGACY: Sampler("legacy_up_to", "randint", tuple((x,) for x in _SPANS), INT64, lambda span: (span + 1,)),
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
    is_valid = b.apply("bitwise_or", b.apply("less_equal" if is_closed else "less", low, high), is_empty)
    _require(is_valid, generator, call, low, high)
    span = b.apply("subtract", b.apply("subtract", high, low), b.size(int(not is_closed)))
    operands = [zero, span, zero, zero] if kind is _MODERN else [span]
    return _drawn(lambda _: _shifted(one(operands), low, span), INT64, shape)


def _shifted(offset: Value, low: Value, span: Value) -> Value:
    """The span is unsigned, and the sum wraps."""
    b, known = builder(), constant_of(span)
    if known is not None and known >= 0:
        b.bound(offset, 0, int(known))
    return offset if constant_of(low) == 0 else b.apply("add", low, offset)


def _bounds(low: Any, high: Any) -> tuple[Value, Value]:
    return _number(0 if high is None else low, INT64), _number(low if high is None else high, INT64)


def _as_numpys(drawn: Any) -> Any:
    return drawn if isinstance(drawn, Array) else Scalar(drawn.value)


@_implements(_MODERN, "integers")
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
    call = _calling("integers", endpoint=endpoint)
    return _as_numpys(_integers_between(generator, *_bounds(low, high), _shape(size), call, endpoint))


@_implements(_LEGACY, "randint")
def _randint(generator: Opaque, /, low: Any, high: Any = None, size: Any = None) -> Any:
    return _integers_between(generator, *_bounds(low, high), _shape(size), _calling("randint"))


def _are_alike(items: Sequence[Any]) -> bool:
    """Whether they are numbers of one type, or tuples of the same length of such."""
    if items and all(type(x) is tuple and len(x) == len(items[0]) for x in items):
        return all(map(_are_alike, zip(*items)))
    is_plain = all(ops.is_scalar(x) and not getattr(x, "origins", None) for x in items)
    fits = all(sizes.fits(x) for x in items if type(x) is int)
    return is_plain and fits and {*map(protocols.type_of, items)} in ({int}, {float}, {bool}, {np.float64})


def _as_population(a: Any) -> Any:
    """An array, if NumPy would make a small one of it."""
    if type(a) is range and len(a[: _LARGEST_ARRAY + 1]) <= _LARGEST_ARRAY:
        a = tuple(a)
    if lists.growing(a) or (type(a) in (list, tuple) and _are_alike(a) and type(a[0]) is not tuple):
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
    _require(is_valid, generator, call, count, b.size(length), careful, least)
    unit = one([])

    def search(k: Value, carries: list[Value]) -> list[Value]:
        so_far = b.apply("add", carries[0], _element(chances, k.size))
        is_passed = b.apply("less_equal", b.apply("divide", so_far, total), unit)
        return [so_far, b.apply("add", carries[1], b.cast(is_passed, INT64))]

    return python_number(b.loop(length, [zero, b.size(0)], search)[1])


@_implements(_MODERN, "choice")
@_implements(_LEGACY, "choice")
def _choice(generator: Opaque, /, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    b, a, shape = builder(), _as_population(a), _shape(size)
    is_array = isinstance(a, Array)
    if replace is not True or (is_array and a.ndim != 1) or not (p is None or shape is None):
        raise NotNative
    count = b.size(a.extents[0]) if is_array else _number(a, INT64)
    if p is None:
        position = _integers_between(
            generator, b.size(0), count, shape, lambda spare, _, n: spare.choice([] if is_array else n)
        )
    else:
        position = _weighted_position(generator, count, _as_population(p))
    return a[position] if is_array else position


_UNIT = Sampler("python_random", "random")
_GAUSS = Sampler("python_gauss", "gauss", arguments=lambda: (0.0, 1.0))
_NORMAL = Sampler("python_normal", "normalvariate", arguments=lambda: (0.0, 1.0))
_EXPONENTIAL = Sampler("python_exponential", "expovariate", arguments=lambda: (1.0,))
_BELOW = Sampler("python_below", "randrange", tuple((span + 1,) for span in _SPANS), INT64)


def _standard(generator: Opaque, sampler: Sampler, *parameters: Any) -> Callable[[], Any]:
    """The `random` module applies its parameters by Python's arithmetic, whatever their types."""
    for parameter in parameters:
        _number(parameter, FLOAT64)
    one = sampling.drawer(generator, sampler)
    return lambda: python_number(one([]))


@_implements(_PYTHON, "random")
def _random(generator: Opaque, /) -> Any:
    return _standard(generator, _UNIT)()


@_implements(_PYTHON, "uniform")
def _pythons_uniform(generator: Opaque, /, a: Any, b: Any) -> Any:
    unit = _standard(generator, _UNIT, a, b)
    return operations.binary("add", a, operations.binary("mul", operations.binary("sub", b, a), unit()))


def _normal(sampler: Sampler, generator: Opaque, /, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    normal = _standard(generator, sampler, mu, sigma)
    return operations.binary("add", mu, operations.binary("mul", normal(), sigma))


_METHODS[_PYTHON, "gauss"] = functools.partial(_normal, _GAUSS)
_METHODS[_PYTHON, "normalvariate"] = functools.partial(_normal, _NORMAL)


@_implements(_PYTHON, "expovariate")
def _expovariate(generator: Opaque, /, lambd: Any) -> Any:
    return operations.binary("truediv", _standard(generator, _EXPONENTIAL, lambd)(), lambd)


def _from_range(
    generator: Opaque, start: Value, stop: Value, call: Callable[..., Any], *details: Value
) -> Any:
    b, one = builder(), sampling.drawer(generator, _BELOW)
    _require(b.apply("less", start, stop), generator, call, *details)
    count = b.apply("subtract", stop, start)
    return python_number(_shifted(one([count]), start, b.apply("subtract", count, b.size(1))))


@_implements(_PYTHON, "randrange")
def _randrange(generator: Opaque, /, start: Any, stop: Any = None) -> Any:
    bounds = _bounds(start, stop)
    return _from_range(generator, *bounds, _calling("randrange"), *bounds[stop is None :])


@_implements(_PYTHON, "randint")
def _pythons_randint(generator: Opaque, /, a: Any, b: Any) -> Any:
    first, last = _number(a, INT64), _number(b, INT64)
    if ops.dtype_of(b) != INT64 or constant_of(last) == sizes.INT64_MAX:  # `b + 1` would wrap
        raise NotNative
    stop = builder().apply("add", last, builder().size(1))
    return _from_range(generator, first, stop, _calling("randint"), first, last)


@_implements(_PYTHON, "choice")
def _pythons_choice(generator: Opaque, /, seq: Any) -> Any:
    is_list = type(seq) in (list, tuple) and (lists.growing(seq) or _are_alike(seq))
    is_range = isinstance(seq, lists.Range) or (
        type(seq) is range and _are_alike([seq.start, seq.stop - seq.start])
    )
    if not (is_list or is_range or (isinstance(seq, Array) and seq.ndim == 1)):
        raise NotNative
    count = ops.value_of(protocols.length(seq), INT64)
    return subscripts.get_item(seq, _from_range(generator, builder().size(0), count, lambda x: x.choice([])))
