"""`np.linalg` on small matrices, in a stack or in a loop, for which a call costs more than its work.

NumPy is given each matrix whose result is not sure, and so decides what is an error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.storage import Storage
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, Tracer
from plait.capture.numpy import creation, factoring, growth
from plait.capture.numpy.composing import is_sharded
from plait.capture.numpy.factoring import Elements, Problem
from plait.capture.numpy.repetition import exceeds, is_repeated
from plait.capture.numpy.second_opinions import SecondOpinion
from plait.capture.numpy.ufuncs import apply
from plait.capture.numpy.workspaces import Workspace
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import BOOL, COMPLEX128, FLOAT64, DType
from plait.ir.graph import Value, constant_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

Method = Callable[..., factoring.Found]
_LARGEST_UNROLLED = 4
_MOST_SIDES = 32
_FEWEST_MATRICES = 32  # that repay the time to compile
_NOT_SQUARE = "Last 2 dimensions of the array must be square"
_MISMATCH = "solve: a matrix of shape {} does not match a right-hand side of shape {}"
_SLOGDET_RESULT = type(np.linalg.slogdet(np.empty((0, 0))))


def _is_numeric(x: Any) -> bool:
    return all(map(_is_numeric, x)) if type(x) in (tuple, list) else isinstance(x, Tracer) or ops.is_scalar(x)


def operand(x: Any, least_rank: int = 2) -> Array:
    b = builder()
    runs_once = current().peeker is not None
    if runs_once or is_sharded() or not _is_numeric(x):
        raise NotNative
    if b.catcher is not None and (current().differentiating or b.steps is not None):
        raise NotNative  # a rule or `np.errstate` may raise more than `LinAlgError`
    array = ops.as_array(x)
    if array.ndim < least_rank or not (array.dtype.kind in "biu" or array.dtype.char in "fdFD"):
        raise NotNative
    return array


def _result_dtype(arrays: Sequence[Array]) -> DType:
    return np.result_type(*(x.dtype if dtypes.is_inexact(x.dtype) else FLOAT64 for x in arrays))


def both(first: Value, second: Value) -> Value:
    """Leaves the call to the library as soon as it is known that it cannot be native."""
    holds = apply("bitwise_and", first, second)
    if constant_of(holds) is not None and not constant_of(holds):
        raise NotNative
    return holds


def _fits(shapes: Sequence[Shape]) -> Value:
    b, order = builder(), shapes[0][-1]
    fits = b.constant(True)
    for (*_, height, width), most in zip(shapes, (factoring.LARGEST_ORDER, _MOST_SIDES)):
        fits = both(fits, b.compare("equal", height, order))
        fits = both(fits, exceeds(width, 0))
        fits = both(fits, exceeds(most + 1 - width, 0))
    return fits


def _pays(shapes: Sequence[Shape]) -> Value:
    pays = is_repeated()
    for shape in shapes:
        if not constant_of(pays):
            pays = apply("bitwise_or", pays, exceeds(sizes.product(shape[:-2]), _FEWEST_MATRICES - 1))
    return pays


def _as_matrices(x: Array) -> Shape:
    return (*x.extents, 1) if x.ndim == 1 else x.extents


def is_worthwhile(arrays: Sequence[Array]) -> Value:
    """For the matrices, and the right-hand sides if there are any."""
    shapes = [*map(_as_matrices, arrays)]
    return both(both(builder().constant(True), _pays(shapes)), _fits(shapes))


def compute(
    method: Method, arrays: Sequence[Array], results: Sequence[Array], doubtful: Array | None = None
) -> Value:
    """Fills the results, and gives whether all of them are sure. A stack has a flag for each matrix."""
    b, batch = builder(), () if doubtful is None else doubtful.extents
    stacks = [b.reshape(x.value, _as_matrices(x)) for x in arrays]
    widths = [x.shape[-1] for x in stacks]
    count, order = sizes.product(batch), widths[0]
    dtype = COMPLEX128 if results[0].dtype.kind == "c" else FLOAT64
    flat = [
        growth.reshaped(ops.broadcast(x, (*batch, *x.shape[-2:])), (count, *x.shape[-2:])) for x in stacks
    ]
    space = Workspace(all(isinstance(x, int) and x <= _LARGEST_UNROLLED for x in widths))

    def compute_one(number: Size, are_sure: Value) -> list[Value]:
        def element(stack: Value, i: Size, j: Size) -> Value:
            return b.cast(b.view(stack, map=IndexMap((), (number, i, j))), dtype)

        def store(result: Array, elements: Elements) -> None:
            def put(i: Size, j: Size) -> None:
                place = (*maps.unflatten(number, batch), i, j)[: result.ndim]
                result.assign(b.cast(elements(i, j), result.dtype), IndexMap((), place))

            if result.ndim == len(batch):
                put(0, 0)
            else:
                space.each(0, order, lambda i: space.each(0, widths[-1], lambda j: put(i, j)))

        matrix, *sides = (functools.partial(element, x) for x in flat)
        found, is_sure = method(Problem(space, dtype, order, matrix), *widths[1:], *sides)
        for result, elements in zip(results, found):
            store(result, elements)
        if doubtful is not None:
            doubtful.assign(apply("invert", is_sure), IndexMap((), maps.unflatten(number, batch)))
        return [apply("bitwise_and", are_sure, is_sure)]

    return Workspace(is_unrolled=count == 1).fold(0, count, compute_one, b.constant(True))[0]


def _native(
    original: Any, method: Method, arrays: list[Array], scalars: Sequence[DType] = (), **options: Any
) -> list[Any]:
    """The results are a stack like the last operand or, for each dtype in `scalars`, one for each matrix."""
    b, dtype, is_vector = builder(), _result_dtype(arrays), arrays[-1].ndim == 1
    shapes, applies = [*map(_as_matrices, arrays)], is_worthwhile(arrays)
    order = shapes[0][-1]
    ops.same_extent(shapes[0][-2], order, _NOT_SQUARE, kind=np.linalg.LinAlgError)
    ops.same_extent(shapes[-1][-2], order, _MISMATCH, *(x.extents for x in (arrays[0], arrays[-1])))
    batch = ops.broadcast_shapes(*(shape[:-2] for shape in shapes))
    tail = (order, shapes[-1][-1])[: 2 - is_vector]
    results = [creation.uninitialised(batch, x) for x in scalars]
    results = results or [creation.uninitialised((*batch, *tail), dtype)]
    doubtful = Array(Storage(b.buffer(b.full(batch, True, BOOL)))) if batch else None
    opinion = SecondOpinion(original, arrays, results, options, doubtful)
    made = opinion.after(applies, lambda: compute(method, arrays, results, doubtful))
    if b.steps and not scalars and dtype in (FLOAT64, COMPLEX128):
        b.steps.clear()  # NumPy computes these under an `errstate` of its own
    return made


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return _native(np.linalg.inv, factoring.inverse, [operand(a)])[0]


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    return _native(np.linalg.solve, factoring.solution, [operand(a), operand(b, least_rank=1)])[0]


@implements(np.linalg.det)
def det(a: Any) -> Any:
    arrays = [operand(a)]
    return _native(np.linalg.det, factoring.determinant, arrays, [_result_dtype(arrays)])[0]


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    arrays = [operand(a)]
    scalars = [dtype := _result_dtype(arrays), dtypes.real_part(dtype)]
    return _SLOGDET_RESULT(*_native(np.linalg.slogdet, factoring.sign_and_logarithm, arrays, scalars))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    if not isinstance(upper, bool):
        raise NotNative
    method = factoring.upper_cholesky if upper else factoring.lower_cholesky
    return _native(np.linalg.cholesky, method, [operand(a)], upper=upper)[0]
