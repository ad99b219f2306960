"""The native methods of `random.Random`, and so the functions of `random`."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable
from typing import Any

from plait.capture.core import lists
from plait.capture.core import operands as ops
from plait.capture.core.lists import are_alike
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, Opaque, python_number
from plait.capture.library import sampling
from plait.capture.library.sampling import Sampler
from plait.capture.python import operations, protocols, subscripts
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
from plait.ir import sizes
from plait.ir.dtypes import FLOAT64, INT64
from plait.ir.graph import Value, constant_of

_MOST_SAMPLED = 16
_UNIT = Sampler("python_random", "random")
_GAUSS = Sampler("python_gauss", "gauss", arguments=lambda: (0.0, 1.0))
_NORMAL = Sampler("python_normal", "normalvariate", arguments=lambda: (0.0, 1.0))
_EXPONENTIAL = Sampler("python_exponential", "expovariate", arguments=lambda: (1.0,))
_BELOW = Sampler("python_below", "randrange", tuple((span + 1,) for span in SPANS), INT64)


def _standard(generator: Opaque, sampler: Sampler, *parameters: Any) -> Callable[[], Any]:
    """The `random` module applies its parameters by Python's arithmetic, whatever their types."""
    for parameter in parameters:
        number_of(parameter, FLOAT64)
    one = sampling.drawer(generator, sampler)
    return lambda: python_number(one([]))


@implements(random.Random, "random")
def _random(generator: Opaque, /) -> Any:
    return _standard(generator, _UNIT)()


@implements(random.Random, "uniform")
def _uniform(generator: Opaque, /, a: Any, b: Any) -> Any:
    unit = _standard(generator, _UNIT, a, b)
    return operations.binary("add", a, operations.binary("mul", operations.binary("sub", b, a), unit()))


def _normal(sampler: Sampler, generator: Opaque, /, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    normal = _standard(generator, sampler, mu, sigma)
    return operations.binary("add", mu, operations.binary("mul", normal(), sigma))


METHODS[random.Random, "gauss"] = functools.partial(_normal, _GAUSS)
METHODS[random.Random, "normalvariate"] = functools.partial(_normal, _NORMAL)


@implements(random.Random, "expovariate")
def _expovariate(generator: Opaque, /, lambd: Any) -> Any:
    return operations.binary("truediv", _standard(generator, _EXPONENTIAL, lambd)(), lambd)


def _from_range(
    generator: Opaque, start: Value, stop: Value, call: Callable[..., Any], *details: Value
) -> Any:
    b, one = builder(), sampling.drawer(generator, _BELOW)
    require_valid(b.apply("less", start, stop), generator, call, *details)
    count = b.apply("subtract", stop, start)
    return python_number(shifted(one([count]), start, b.apply("subtract", count, b.size(1))))


@implements(random.Random, "randrange")
def _randrange(generator: Opaque, /, start: Any, stop: Any = None) -> Any:
    bounds = bounds_of(start, stop)
    return _from_range(generator, *bounds, calling("randrange"), *bounds[stop is None :])


@implements(random.Random, "randint")
def _randint(generator: Opaque, /, a: Any, b: Any) -> Any:
    first, last = number_of(a, INT64), number_of(b, INT64)
    if ops.dtype_of(b) != INT64 or constant_of(last) == sizes.INT64_MAX:  # `b + 1` would wrap
        raise NotNative
    stop = builder().apply("add", last, builder().size(1))
    return _from_range(generator, first, stop, calling("randint"), first, last)


@implements(random.Random, "choice")
def _choice(generator: Opaque, /, seq: Any) -> Any:
    is_list = type(seq) in (list, tuple) and (lists.growing(seq) or are_alike(seq))
    is_range = isinstance(seq, lists.Range) or (
        type(seq) is range and are_alike([seq.start, seq.stop - seq.start])
    )
    if not (is_list or is_range or (isinstance(seq, Array) and seq.ndim == 1)):
        raise NotNative
    count = ops.value_of(protocols.length(seq), INT64)
    return subscripts.get_item(seq, _from_range(generator, builder().size(0), count, lambda x: x.choice([])))


def _most_pooled(wanted: int) -> int:
    return 21 + (4 ** math.ceil(math.log(wanted * 3, 4)) if wanted > 5 else 0)


@functools.cache
def _samples_as_python_does(wanted: int) -> bool:
    most = _most_pooled(wanted)
    ours, theirs = random.Random(0), random.Random(0)
    return all(
        prelude_draws.sampled_positions(ours, count, wanted, most).tolist()
        == theirs.sample(range(count), wanted)
        for count in (wanted, most, most + 1) * 8
    )


@implements(random.Random, "sample")
def _sample(generator: Opaque, /, population: Any, k: Any) -> Any:
    is_list = type(population) in (list, tuple) and (lists.growing(population) or are_alike(population))
    is_range = isinstance(population, lists.Range | range)
    if not (is_list or is_range) or type(k) is not int or not 0 < k <= _MOST_SAMPLED:
        raise NotNative
    if not current().grows_lists or not _samples_as_python_does(k):
        raise NotNative
    places = follow(
        prelude_draws.sampled_positions, generator, protocols.length(population), k, _most_pooled(k)
    )
    return [subscripts.get_item(population, python_number(places[j].value)) for j in range(k)]
