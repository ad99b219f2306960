"""The draws that native code can make by itself. Each is first held against the generator's own method."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.capture.core.errors import LeftCompiledRange
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Opaque
from plait.capture.library.direct_calls import call_directly
from plait.capture.library.purity import Conduct
from plait.capture.library.undoing import note_effect
from plait.ir.dtypes import FLOAT64, DType
from plait.ir.graph import INDEX, OBJECT, Block, Op, Type, Value
from plait.ir.primitives import Callee
from plait.runtime import generators, leases, samplers

LOCATORS: dict[int, dict[type, Callable[[], int]]] = {}
"""By a sampler's address, what finds it in another process, and checks it for each kind of generator."""
_TRIAL_DRAWS = 120
_methods_of = operator.attrgetter(
    *"random getrandbits _randbelow randrange randint choice uniform gauss normalvariate expovariate".split()  # noqa: SIM905
)
_PYTHONS_METHODS = _methods_of(random.Random)


class Sampler(NamedTuple):
    function: str
    """Its name in `runtime/samplers.py`, or in NumPy's C interface."""
    method: str
    examples: tuple[tuple[Any, ...], ...] = ((),)
    """Operands that reach each of its branches."""
    dtype: DType = FLOAT64
    arguments: Callable[..., tuple[Any, ...]] = lambda *operands: operands
    """Those of the method that mean the same."""
    reserve: str = ""
    """A function to use if the first rounds differently from this build of NumPy."""


def scratch_generator(kind: type) -> Any:
    return np.random.default_rng(0) if kind is np.random.Generator else kind(0)


def _state(generator: Any) -> Any:
    if type(generator) is np.random.RandomState:
        return [np.asarray(part).tolist() for part in generator.get_state()]
    return generator.getstate() if type(generator) is random.Random else generator.bit_generator.state


@functools.cache
def _verified_address(kind: type, sampler: Sampler, is_own: bool) -> int:
    """0 if it cannot be trusted."""
    if not generators.is_understood(kind) or not (address := samplers.address_of(sampler.function, is_own)):
        return 0
    ours, theirs = scratch_generator(kind), scratch_generator(kind)
    source, method = generators.source_of(ours), getattr(kind, sampler.method)
    dtypes: list[Any] = [sampler.dtype, np.int64, *(np.asarray(x).dtype for x in sampler.examples[0])]
    draw = ctypes.PYFUNCTYPE(*map(np.ctypeslib.as_ctypes_type, dtypes))(address)
    for operands in itertools.islice(itertools.cycle(sampler.examples), _TRIAL_DRAWS):
        with leases.holding(source.address):
            drawn = draw(source.address, *(np.asarray(x).item() for x in operands))
        if sampler.dtype.type(drawn) != method(theirs, *sampler.arguments(*operands)):
            return 0
    return address if _state(ours) == _state(theirs) else 0


def _has_other_methods(generator: random.Random) -> bool:
    return _methods_of(random.Random) != _PYTHONS_METHODS or any(map(callable, vars(generator).values()))


def is_patched(generator: Opaque) -> bool:
    """Whether a method of a `random.Random` has been replaced, as a test may do. That becomes a guard."""
    outside = surroundings()
    name = outside.source_of(generator.value) or outside.guards.constant(generator.sample)
    answer = _has_other_methods(outside.original(name))
    condition = f"{outside.guards.constant(_has_other_methods)}({name}) is {answer}"
    outside.guards.require(condition, "a method of a random generator was replaced")
    return answer


def _open(generator: Any) -> list[Any]:
    if type(generator) is random.Random and _has_other_methods(generator):
        raise LeftCompiledRange("a method of a `random.Random` has been replaced", "use a subclass instead")
    note_effect(None, Conduct.PURE, [generator], {})
    return generators.opened(generator)


class _Openings(dict[Value, Op]):
    """For each generator, the call that finds its address."""


def _home(generator: Value) -> Block:
    blocks = builder().open_blocks()
    return next((x for x in blocks if generator in x.params or generator.op in x.ops), blocks[-1])


def _address_of(generator: Value) -> Value:
    b, home, openings = builder(), _home(generator), current().part(_Openings)
    if openings.get(generator) not in home.ops:
        with b.back_in(home):
            attrs, outputs = (
                {"callee": Callee("", _open, generators=(0,), role="address")},
                [Value(OBJECT), Value(INDEX)],
            )
            openings[generator] = b.append_unguarded("call", [generator], attrs, outputs)
    return openings[generator].outputs[1]


def repays_opening(generator: Opaque) -> bool:
    """Finding a generator's address is a call into Python itself."""
    return not surroundings().sharding and bool(builder().loops_since(_home(generator.value)))


def drawer(generator: Opaque, sampler: Sampler) -> Callable[[Sequence[Value]], Value]:
    """What emits one draw with these operands. Raises `NotNative` if the sampler cannot be trusted."""
    kind: Any = type(generator.sample)
    locate = functools.partial(_verified_address, kind, sampler, samplers.is_own(sampler.function))
    if not (address := locate()) and sampler.reserve:
        return drawer(generator, sampler._replace(function=sampler.reserve, reserve=""))
    if not address:
        raise NotNative
    LOCATORS.setdefault(address, {})[kind] = locate

    def draw(operands: Sequence[Value]) -> Value:
        given, result = [_address_of(generator.value), *operands], Value(Type(sampler.dtype))
        return call_directly(sampler.function, address, given, result, "leased")

    return draw
