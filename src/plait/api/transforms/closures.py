"""A function as a graph of its own, with all that it reads from around it as further arguments.

Those arguments can then be differentiated, and Python can call the graph while the program is running.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.api.transforms.enclosure import copier
from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError, LeftCompiledRange, Unsupported
from plait.capture.core.objects import Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.regions import is_same
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Opaque, Scalar, new_array, python_number
from plait.capture.python import asides, trees
from plait.capture.python.exceptions import catching
from plait.capture.python.stored.following import follow
from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options
from plait.graph.autodiff.prepare import Inliner, buffer_like, contents_of
from plait.ir import dtypes, primitives, sizes
from plait.ir.graph import OBJECT, Block, Type, Value, values_in
from plait.ir.rewrite import Rewriter

Example = tuple[Type, type]
"""The type of an argument or a result, and whether it is an ndarray, a Python number or a NumPy scalar."""
PYTHON_FLOAT: Example = Type(dtypes.FLOAT64), float
NUMPY_FLOAT: Example = Type(dtypes.FLOAT64), np.generic
_TRACERS: dict[type, Callable[[Value], Any]] = {
    np.ndarray: new_array,
    float: python_number,
    np.generic: Scalar,
}


def example_of(value: Any) -> Example:
    kind = np.ndarray if isinstance(value, Array) else float if ops.is_weak(value) else np.generic
    return ops.value_of(value).type, kind


def _free_in(block: Block) -> list[Value]:
    used = block.free_values()
    extents = sizes.all_symbols(n for x in (*used, *block.params) if not _is_growable(x) for n in x.shape)
    return sorted({*used, *values_in(extents)}, key=sizes.age)


def _is_growable(value: Value) -> bool:
    return value.is_buffer and value.buffer_type.growable


class _ReplaysOfSlopes(list["Closed"]):
    pass


class Closed:
    """`values` and `objects` are what it reads from around it."""

    def __init__(
        self, function: Callable[..., Any], examples: Sequence[Example], receiver: str, driver: Any = None
    ) -> None:
        """With a `driver`, what Python calls is `driver(function, ...)`, compiled as one program."""
        self._driver = driver
        self._receiver, self._start = receiver, sizes.age(sizes.Symbol())
        replays = current().part(_ReplaysOfSlopes)
        before = current().differentiations, len(replays)
        self._capture(function, examples, receiver)
        self.has_slopes = before != (current().differentiations, len(replays))
        """Whether the function takes a derivative, of which its graph may show no trace."""
        free, b = _free_in(self.block), builder()
        self._remade = [x.op for x in free if x.op and self._is_remade(x)]
        self._objects = [x for x in free if x.type == OBJECT]
        self._numbers = [x for x in free if x.type != OBJECT and not self._is_remade(x)]
        self.values = [trees.like(None, contents_of(b, x) if x.is_buffer else x) for x in self._numbers]
        self.objects = [Opaque(x, None) for x in self._objects]
        transform = self._driven if driver else self._for_python
        self._compiled = Compiled(callback, Options(device="cpu"), strict=True, transform=transform)

    def _is_remade(self, free: Value) -> bool:
        """Constants, and the memory of its own lists, which capture puts at the top of the program."""
        return bool(free.made_by("constant")) or (_is_growable(free) and sizes.age(free) > self._start)

    def _capture(self, function: Callable[..., Any], examples: Sequence[Example], receiver: str) -> None:
        b, heap, location = builder(), current().heap, builder().location
        self.block, results = Block([Value(type) for type, _ in examples]), None
        with b.inside(self.block), heap.undone() as changes, catching(None), control.path():
            b.location = location._replace(operation="")
            given = [_TRACERS[kind](x) for (_, kind), x in zip(examples, self.block.params)]
            returned = function(*given)
            self._is_tuple = isinstance(returned, tuple)
            results = [*map(ops.operand, returned if self._is_tuple else [returned])]
            self.block.results, self.results = [*map(ops.value_of, results)], [*map(example_of, results)]
        b.location = location
        if results is None:
            refuse(f"the function that `{receiver}` is given always raises", kind=Unsupported)
        written = primitives.written_regions(self.block.ops)
        for op in self.block.walk():
            is_aside = op.name == "call" and op.attrs["callee"].name == asides.NAME
            if is_aside and (origin := current().asides.get(op.location[:2])):
                place = f"line {op.location.line}, in the function that `{receiver}` is given"
                refuse(f"{origin.cause} ({place})", origin.fix, Unsupported)
        callees = [op.attrs["callee"] for op in self.block.walk() if op.name == "call"]
        has_effects = any(x.has_effect and (x.generators or not (x.role or x.only_looks)) for x in callees)
        has_effects |= any(
            x.regions & written for x in self.block.free_values() if x.is_buffer and not self._is_remade(x)
        )
        has_effects |= any(isinstance(x, Array) and x.storage.written_in for x in given)
        if has_effects or not all(is_same(value, slot.value) for slot, value in changes.items()):
            cause = (
                f"the function that `{receiver}` is given has an effect, or changes something outside itself"
            )
            refuse(cause, "let it only compute its result", Unsupported)

    def inputs(self, positions: Sequence[int]) -> list[Value]:
        """What stands in the block for some of `values`."""
        return [self._numbers[k] for k in positions if k < len(self._numbers)]

    def _emit(self, rewriter: Rewriter, arguments: Sequence[Any]) -> Any:
        b, location, count = builder(), builder().location, len(self.block.params)
        rewriter.run(self._remade)
        for old, given in zip(self._numbers, arguments[count:], strict=True):
            value = ops.value_of(given)
            value = value if _is_growable(old) else ops.with_extents(value, rewriter.shape(old.shape))
            rewriter.values[old] = buffer_like(b, old, value) if old.is_buffer else value
        params = zip(arguments, self.block.params)
        own = [
            trees.fitted(ops.operand(x), rewriter.type(old.type), "a callback's argument")
            for x, old in params
        ]
        values = rewriter.inline(self.block, own)
        b.location = location
        results = tuple(_TRACERS[kind](value) for (_, kind), value in zip(self.results, values))
        return results if self._is_tuple else results[0]

    def on(self, arguments: Sequence[Any], objects: Sequence[Value]) -> Any:
        """On its own arguments followed by others in place of `values`, and on others for `objects`."""
        current().part(_ReplaysOfSlopes).extend([self] * self.has_slopes)
        (rewriter := copier()).bind(self._objects, objects)
        return self._emit(rewriter, arguments)

    def at(self, *own: Any) -> Any:
        return self.on((*own, *self.values), self._objects)

    def inlined(self, *own: Any) -> Any:
        """On its own `values`, with no mark left for an enclosing derivative."""
        return self._emit(Inliner(builder()), (*own, *self.values))

    def _for_python(self, _: Any, objects: Any, values: Sequence[Any], *own: Any) -> Any:
        for given, old in zip(map(ops.operand, own), self.block.params):
            if np.ndim(given) != len(old.shape) or not np.can_cast(ops.dtype_of(given), old.dtype):
                cause = f"`{self._receiver}` calls its function with another type or rank than the start has"
                refuse(cause, "give the start the type and shape of the solution")
        held = [surroundings().object(f"{objects._source}.items[{k}]") for k in range(len(self._objects))]
        return self.on((*own, *values), held)

    def _driven(self, _: Any, objects: Any, values: Sequence[Any], *given: Any) -> Any:
        return follow(
            self._driver, Partial(lambda *own: self._for_python(_, objects, values, *own), ()), *given
        )

    def for_python(self, objects: Sequence[Any], values: Sequence[Any]) -> Callable[..., Any]:
        """At run time."""
        holder = types.SimpleNamespace(items=objects) if objects else None
        return functools.partial(_call_compiled, self._compiled, holder, tuple(values))


def _call_compiled(compiled: Compiled, *arguments: Any) -> Any:
    try:
        return compiled.dispatch(compiled.callee, arguments, {})
    except CompileError as error:
        raise LeftCompiledRange(error.cause, error.fix) from error


def callback() -> None:
    """Only a name for what Python calls."""
