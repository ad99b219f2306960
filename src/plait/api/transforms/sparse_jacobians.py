"""`jacobian(sparse=True)`: one product for each colour of the columns, or of the crowded rows."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.api.transforms.closures import NUMPY_FLOAT, Closed
from plait.api.transforms.differentiation import Wrt, argument_keys, keyed
from plait.api.transforms.products import jvp, vjp
from plait.capture.core import operands as ops
from plait.capture.core.budget import OverBudget
from plait.capture.core.errors import CompileError, Unsupported
from plait.capture.core.trace import builder, current, fail, repeat
from plait.capture.core.tracers import Opaque, integer, new_array
from plait.capture.numpy.composing import demand
from plait.capture.rules.sites import NoForwardRule
from plait.capture.rules.uses import split_arguments
from plait.graph.autodiff.labels import LABEL, labelled
from plait.graph.autodiff.prepare import Inliner
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Block, Type, Value, values_in

CROWDED = 32
"""A row with more entries than this may be left to reverse mode."""
_NAME = "jacobian(sparse=True)"
_NUMPY_INT = Type(dtypes.INT64), np.generic


class _Mode(NamedTuple):
    products: Closed
    labels: Closed
    linear: Closed


class _Assembler:
    """At run time. It keeps the pattern while what decides it, such as sizes and indices, is unchanged."""

    def __init__(self, modes: Sequence[_Mode | None], dtype: Any) -> None:
        self._modes, self._dtype = modes, dtype
        self._patterns = importlib.import_module("plait.api.transforms.patterns")  # it needs SciPy
        self._latest: tuple[Sequence[Any], Any] = (), None

    def __call__(self, count: int, of_products: Any, of_labels: Any) -> Any:
        former, pattern = self._latest
        deciding = [count, *(x for _, values in of_labels for x in values)]
        has_objects = any(objects for objects, _ in of_labels)
        if pattern is None or has_objects or not all(map(np.array_equal, deciding, former)):
            forward, reverse = (x and x.labels.for_python(*own) for x, own in zip(self._modes, of_labels))
            if forward:
                pattern = self._patterns.find(forward, reverse, count, pattern)
            else:
                pattern = self._patterns.find_in_reverse(reverse, count)
            self._latest = [*map(np.array, deciding)], pattern
        products = [x and x.products.for_python(*own) for x, own in zip(self._modes, of_products)]
        return pattern.filled(products, self._dtype)

    def sample(self, *_: Any) -> Any:
        return self._patterns.sparse.csr_array(np.eye(2, dtype=self._dtype))


def _reached(linear: Closed, labels: Any) -> Any:
    b = builder()
    with b.inside(Block([Value(Type(linear.block.params[0].dtype, labels.extents))])) as block:
        block.results = [linear.inlined(new_array(block.params[0])).value]
    return new_array(Inliner(b).inline(labelled(b, block), [labels.value])[0]).reshape(-1)


def _mode(multiply: Callable[[Any], Any], given: Type) -> _Mode:
    b, call, shape = builder(), current().language.call, (sizes.product(given.shape),)

    def of_vector(vector: Any) -> Any:
        return ops.as_array(multiply(new_array(b.reshape(vector.value, given.shape))))

    linear = Closed(of_vector, [(Type(given.dtype, shape), np.ndarray)], _NAME)
    result, colours = linear.results[0][0], (Type(LABEL, shape), np.ndarray)

    def stacked(own: Any, first: Any, count: Any, length: Any) -> Any:
        turns, each = (sizes.maximum(ops.to_size(n), 0) for n in (count, length))
        stack = b.buffer(type=Type(result.dtype, (turns * each,)))

        def fill(k: sizes.Size) -> None:
            product = linear.inlined((own == (first + integer(k)).astype(LABEL)).astype(given.dtype)).value
            demand(b.compare("equal", sizes.product(product.shape), each), "the result's size has changed")
            b.write(stack, product, map=maps.packed(k * each, product.shape))

        repeat(turns, fill)
        return new_array(b.read(stack))

    def reach(own: Any, colour: Any, sign: Any) -> Any:
        positions = call(np.arange, (own.size,), {"dtype": LABEL})
        labels = np.where(sign > 0, positions + 1, positions[::-1] + 1)
        return _reached(linear, np.where(own == colour, labels, 0))

    products = Closed(stacked, [colours, *[_NUMPY_INT] * 3], _NAME)
    return _Mode(products, Closed(reach, [colours, NUMPY_FLOAT, NUMPY_FLOAT], _NAME), linear)


def _in_reverse(apply: Callable[[Any], Any], x: Any, alike: Closed) -> _Mode | None:
    """`alike` has the function's result. None if that is complex, or its size is found inside."""
    result, made = alike.results[0][0], {x for op in alike.block.walk() for x in op.outputs}
    if result.dtype.kind == "c" or not made.isdisjoint(values_in(sizes.all_symbols(result.shape))):
        return None

    def pulled(cotangent: Any) -> Any:
        return current().language.call(vjp(apply, x)[1], (cotangent,), {})[0]

    location = builder().location
    try:
        with builder().provisional():
            return _mode(pulled, result)
    except OverBudget:
        raise
    except CompileError:
        builder().location = location
        return None


def _modes(apply: Callable[[Any], Any], x: Any) -> tuple[Sequence[_Mode | None], Type]:
    """Forward and reverse, with the type of the result."""
    try:
        forward = _mode(lambda v: jvp(apply, (x,), (v,))[1], x.value.type)
    except NoForwardRule:
        plain = Closed(lambda: apply(x), [], _NAME)
        if not (reverse := _in_reverse(apply, x, plain)):
            raise
        return (None, reverse), plain.results[0][0]
    is_small = sizes.at_most(sizes.product(x.extents), CROWDED)
    return (forward, None if is_small else _in_reverse(apply, x, forward.linear)), forward.linear.results[0][
        0
    ]


def _one_array(value: Any, role: str, kinds: str) -> Any:
    start = f"a sparse derivative is taken {role} one array of {'real ' * (kinds == 'f')}floats, not of"
    if isinstance(value, dict | Opaque):
        fail(TypeError(f"{start} a {type(getattr(value, 'sample', value)).__name__}"))
    array = ops.as_array(value if ops.is_scalar(value) else current().language.call(np.asarray, (value,), {}))
    if array.dtype.kind not in kinds:
        fail(TypeError(f"{start} {array.dtype}"))
    return array


@dataclass(frozen=True)
class SparseJacobian:
    wrt: Wrt

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        call, arguments = current().language.call, keyed(args, kwargs)
        (key,) = argument_keys(function, self.wrt, arguments)
        x = _one_array(arguments[key], "by", "f")

        def apply(point: Any) -> Any:
            result = call(function, *split_arguments(arguments | {key: point}))
            return _one_array(result, "of", "fc")

        try:
            modes, result = _modes(apply, x)
        except Unsupported:
            apply(x)  # if it always raises, its own exception says more
            raise
        count = sizes.product(x.extents if modes[0] else result.shape)
        seen: dict[Value, Any] = {}  # the call copies each array that it is given

        def inputs(closed: Closed) -> tuple[Any, Any]:
            return closed.objects, [seen.setdefault(ops.value_of(x), x) for x in closed.values]

        given: list[Any] = [[inputs(mode[k]) if mode else ([], []) for mode in modes] for k in (0, 1)]
        assemble = _Assembler(modes, result.dtype)
        return current().language.call_library(
            assemble.__call__, [integer(count), *given], {}, name=_NAME, stand_in=assemble.sample, shapes=[]
        )
