"""`find_nan`: where the first NaN or infinity that reaches a function's result was made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.api.explanation import as_compiled
from plait.api.repetition import Repetition
from plait.capture.core.errors import CompileError
from plait.capture.core.object_parts import arrays_inside
from plait.capture.program import location_of
from plait.dispatch import variants
from plait.ir import dtypes
from plait.ir.graph import OBJECT, Block, Location
from plait.ir.origins import Made, Origins

_PUBLIC_NAMES = {
    "scale": "multiply",
    "cast": "astype",
    "write": "an assignment",
    "buffer": "filling an array",
}


@dataclass(frozen=True)
class NonFinite:
    location: Location
    operation: str
    """Empty if the value was already in an argument or an outside array."""
    index: tuple[int, ...]
    """In the result of that operation."""
    operands: tuple[Any, ...]
    """Empty for an operation that combines many elements, such as a sum."""
    value: Any

    @property
    def file(self) -> str:
        return self.location.file

    @property
    def line(self) -> int:
        return self.location.line

    @property
    def in_derivative(self) -> bool:
        return self.location.is_derivative

    def __str__(self) -> str:
        call = f"{self.operation}({', '.join(map(str, self.operands))})" if self.operands else self.operation
        what = f"{call} made {self.value}" if call else f"an argument or an outside array holds {self.value}"
        place = f" at index {list(self.index)}" if self.index else ""
        part = ", in the derivative of this line" if self.in_derivative else ""
        return f"{self.location}: {what}{place}{part}\n{self.location.excerpt}"

    __repr__ = __str__


def _described(made: Made, position: int) -> NonFinite:
    op = made.op
    name = op.attrs["callee"].name if op.name == "call" else _PUBLIC_NAMES.get(op.name, op.name)
    name = op.location.operation or op.attrs["op"] if op.name in ("reduce", "scan") else name
    name = op.attrs.get("combine") or name
    operands = tuple(x[position].item() for x in made.operands)
    if (
        op.name == "where" and op.location.operation
    ):  # which may be a function that gives up outside its domain
        name, operands = op.location.operation, ()
    index, value = tuple(made.indices[position].tolist()), made.values[position].item()
    return NonFinite(op.location, "" if made.was_given else name, index, operands, value)


def find_nan(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> NonFinite | None:
    """Where the first NaN or infinity that reaches the result or a written argument was made, or None.

    One that makes the function raise counts too. Give it `plait.grad(f)` to search a derivative.
    The function runs once, on copies of its arguments.
    """
    compiled, args = as_compiled(fn, args)
    repetition, found = Repetition(compiled, args, kwargs), list[NonFinite | None]()
    if (captured := repetition.captured).graph is None:
        raise captured.error or AssertionError
    if captured.outside.sharding or captured.outside.device:
        fix = "give it plain arrays"
        raise CompileError("`find_nan` runs on the CPU of one rank", fix, location_of(compiled.function))

    origins = Origins(arrays_inside)

    def search(graph: Block, arguments: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            results = origins.search(graph, arguments)
        arrays = [x for x, value in zip(results, graph.results) if value.type != OBJECT]
        first = origins.first_in(
            results + [x for x, value in zip(arguments, graph.params) if value.is_buffer]
        )
        found.append(
            _described(*first) if first else _returned_as_given(arrays, location_of(compiled.function))
        )
        return results

    try:
        repetition.call(repetition.caller_of(variants.interpreted_variant(captured, search)))
    except Exception:
        if not origins.raised_on:
            raise
        return _described(*origins.raised_on)
    if not found:
        raise ValueError("the arguments cannot be copied faithfully, so the function cannot be searched")
    return found[0]


def _returned_as_given(arrays: Sequence[Any], home: Location) -> NonFinite | None:
    for array in (x for x in arrays if dtypes.is_inexact(x.dtype)):
        for index in map(tuple, np.argwhere(~np.isfinite(array)).tolist()):
            return NonFinite(home, "", index, (), array[index].item())
    return None
