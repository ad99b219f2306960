"""What `keras_plait` needs besides the public names, to run a framework on tracers. It is not public."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from plait.api.adapting.adapted import Adapted as Adapted
from plait.api.adapting.adapted import is_adapting as is_adapting
from plait.api.adapting.deferring import IS_RUNNING
from plait.api.adapting.lessons import ControlFlow as ControlFlow
from plait.api.devices import moved as moved
from plait.capture.core import control, direct, watching
from plait.capture.core import operands as ops
from plait.capture.core.direct import FRAMEWORKS as FRAMEWORKS
from plait.capture.core.direct import Direct as Direct
from plait.capture.core.direct import Framework as Framework
from plait.capture.core.direct import apply_to_values as apply_to_values
from plait.capture.core.errors import Raised
from plait.capture.core.heap import Cell as Cell
from plait.capture.core.heap import now as now
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import Rule, parameters_of
from plait.capture.core.trace import builder, current, is_capturing
from plait.capture.core.trace import refuse as refuse
from plait.capture.core.tracers import Tracer, integer, new_array
from plait.capture.program import capture, compiling
from plait.capture.rules.effects import handing_over
from plait.capture.rules.sites import Site
from plait.dispatch import variants
from plait.dispatch.pipeline import Options
from plait.ir import maps, sizes
from plait.ir.graph import Block, Type, Value

# The interpreter takes about as long over this many elements as LLVM does over a program.
_MOST_INTERPRETED_ELEMENTS = 20_000_000


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that does not dispatch on tracers by itself, such as `np.zeros` or one of SciPy's."""
    if not is_capturing():
        return function(*args, **kwargs)
    current().note_line()
    return current().language.call(function, args, kwargs)


def as_traced(x: Any) -> Any:
    """`np.asarray(x)`; while capturing, a tracer even if `x` is a constant."""
    return ops.as_array(x) if is_capturing() else np.asarray(x)


def live(owner: Any, attribute: str, name: str) -> Any:
    """An array that is an attribute, as an input of the program, which each call reads afresh."""
    outside = surroundings()
    return outside.take(getattr(owner, attribute), f"{outside.guards.constant(owner)}.{attribute}", name)


def steadily(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For calls with no code of the user's between them. Only the first looks for changed attributes."""

    def call(argument: Any) -> Any:
        token = watching.PERIOD.set(call)
        try:
            return function(argument)
        finally:
            watching.PERIOD.reset(token)

    return call


def is_within_a_step() -> bool:
    """Whether a compiled step, which updates its variables in place, has called back to run this code."""
    return IS_RUNNING.get()


def window(array: Any, spans: Sequence[tuple[Any, int]]) -> Any:
    """The view with this start, which must be in range, and this extent along each axis."""
    starts = [
        sizes.minimum(sizes.maximum(ops.to_size(start), 0), length - extent)
        for (start, extent), length in zip(spans, array.extents)
    ]
    return array.viewed(maps.window(starts, tuple(extent for _, extent in spans)))


def way_back() -> Callable[[], AbstractContextManager[None]]:
    """Makes contexts in which tracing happens here, ahead of any branch or loop opened since."""
    return functools.partial(builder().back_in, builder().block)


def provisional() -> AbstractContextManager[None]:
    """If the code inside raises, its effects are taken back."""
    return builder().provisional()


def set_cell(cell: Cell, value: Any) -> None:
    """Branches and loops merge what is set this way."""
    current().heap.set(cell, value)


def loop(count: Any, go: Any, body: Callable[[Any], Any], changing: Sequence[Cell]) -> None:
    """`go = body(iteration)` while `go` holds, at most `count` times unless that is None."""
    control.loop(None if count is None else ops.to_size(count), go, body, changing)


def concrete(x: Tracer) -> Any:
    """The elements of a tracer. Only `run_once` knows them."""
    return x.concrete("the contents of an array", is_wanted=True)


def with_pullback(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The value from a function that returns `(value, pullback)`, with that pullback as its derivative."""

    @functools.wraps(function)
    def value(*args: Any) -> Any:
        return function(*args, **kwargs)[0]

    def rule(*args: Any) -> Any:
        return function(*args, **kwargs)

    if not is_capturing() or not current().differentiating:
        return value(*args)
    body, rules = (
        Direct(value),
        [Rule(value, Direct(rule), "reverse", None, (*(parameters_of(rule) or ()),), False)],
    )
    with handing_over():
        return Site(body, body, rules, tuple(args), {}).capture()


def _elements(graph: Block) -> int:
    """About how many the interpreter would compute."""
    total = 0
    for op in graph.ops:
        count = op.attrs.get("count") if op.name == "loop" else None
        total += sum(map(_elements, op.blocks)) * (1 if count is None else sizes.estimate(count))
        total += sum(1000 + sizes.estimate(*x.shape) for x in op.outputs if not x.is_buffer)
    return total


def run_once(function: Callable[..., Any], *args: Any, options: Options | None = None) -> Any:
    """Trace this one call and run it. The function may look at the values of its tracers."""
    entry = Direct(function, is_watched=False)
    with compiling():
        captured = capture(entry, args, {}, is_single_use=True)
        if captured.error is not None or captured.graph is None:
            raise captured.error or AssertionError
        is_small = _elements(captured.graph) <= _MOST_INTERPRETED_ELEMENTS
        if is_small and captured.outside.sharding is None and options is None:
            variant = variants.interpreted_variant(captured)
        else:
            variant = variants.native_variant(captured, options or Options())
    result = variant.run(entry, args, {})
    if result is variants.MISS:
        raise RuntimeError("a variable was replaced while a function that uses it was being traced")
    return result


def abstractly(function: Callable[[list[Any]], None], types: Sequence[tuple[Sequence[int], Any]]) -> None:
    """Call a function on tracers of these shapes and dtypes, and drop the program that it makes."""

    def run() -> None:
        arrays = [Value(Type(ops.supported(dtype), tuple(shape))) for shape, dtype in types]
        with builder().inside(Block(arrays)), current().heap.undone():
            try:
                direct.run(function, (list(map(new_array, arrays)),), {})
            except Raised as raised:
                raise raised.failure(*(integer(0) for _ in raised.details)) from None

    if is_capturing():
        return run()
    with compiling():
        error = capture(Direct(run, is_watched=False), (), {}).error
    if error is not None:
        raise error
