"""NumPy's functions that apply a function of the user's to elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.objects import Either, Partial
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import current, refuse
from plait.capture.numpy import creation, shapes
from plait.capture.numpy.composing import demand_at_most, traced
from plait.capture.python import iteration, protocols, subscripts
from plait.ir import maps, sizes
from plait.ir.dtypes import DType

VECTORIZE_FIELDS = ("pyfunc", "otypes", "excluded", "cache", "signature")


def _dtype_of_answer(answer: Any) -> DType:
    kinds: set[DType] = set()
    for option in answer.options if isinstance(answer, Either) else [answer]:
        if not ops.is_scalar(option) and getattr(option, "ndim", None) != 0:
            refuse("a vectorized function returns something other than a number")
        origins = getattr(option, "origins", None)
        kinds |= set(map(np.dtype, origins[1])) if origins else {ops.dtype_of(option)}
    if len(kinds) > 1:
        refuse("the dtype that `np.vectorize` picks depends on the first element", "give it `otypes=`")
    return kinds.pop()


def _call_vectorized(function: Any, otypes: Any, excluded: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = current().language.call
    given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    arrays = {key: traced(value) for key, value in given.items() if key not in excluded}
    if not arrays:
        return call(function, args, kwargs)

    def applied(elements: dict[Any, Any]) -> Any:
        values = given | elements
        return call(function, tuple(values[k] for k in range(len(args))), {k: values[k] for k in kwargs})

    if otypes is None:  # NumPy makes one more call, on NumPy scalars, to learn the dtypes
        for array in arrays.values():
            demand_at_most(1, sizes.product(array.extents), "cannot call `vectorize` on size 0 inputs")
        first = applied({key: array[(0,) * array.ndim] for key, array in arrays.items()})
        otypes = [_dtype_of_answer(x) for x in (first if isinstance(first, tuple) else [first])]
    shape = ops.broadcast_shapes(*(array.extents for array in arrays.values()))
    extents = ops.shape_tuple(shape)
    spread = {key: np.broadcast_to(array.copy("K"), extents) for key, array in arrays.items()}
    order = ops.memory_order(list(spread.values()), len(shape))
    outputs = [creation.uninitialised(shape, ops.supported(dtype), order) for dtype in otypes]

    def fill(number: Any) -> bool:
        place = ops.shape_tuple(maps.unflatten(ops.to_size(number), shape))
        answer = applied({key: shapes.item(array[place]) for key, array in spread.items()})
        for position, output in enumerate(outputs):
            element = answer if len(outputs) == 1 else subscripts.get_item(answer, position)
            subscripts.set_item(output, place, element)
        return True

    iteration.for_each(iteration.Indexed(sizes.product(shape), lambda number: number), fill)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@implements(np.vectorize)
def vectorize(
    pyfunc: Any,
    otypes: Any = None,
    doc: Any = None,
    excluded: Any = None,
    cache: Any = False,
    signature: Any = None,
) -> Partial:
    if cache or signature is not None:
        refuse("`np.vectorize` is not supported with `cache` or `signature`", "write a loop instead")
    return Partial(_call_vectorized, (pyfunc, otypes, frozenset(excluded or ())))


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    array, pieces = traced(x), iteration.items_of(funclist)
    masks = [traced(mask, bool) for mask in (condlist if isinstance(condlist, list | tuple) else [condlist])]
    if not masks or any(mask.ndim != array.ndim for mask in masks) or len(pieces) - len(masks) not in (0, 1):
        raise NotNative
    masks.append(~np.any(np.stack(masks), axis=0))
    output = np.zeros_like(array)

    def fill(mask: Any, piece: Any) -> None:
        output[mask] = current().language.call(piece, (array[mask], *args), kwargs)

    for mask, piece in zip(masks, pieces):
        if callable(piece):
            control.branch(protocols.truth(mask.any()), lambda: fill(mask, piece), lambda: None)  # noqa: B023
        else:
            output[mask] = piece
    return output
