"""Has NumPy or SciPy repeat a call of linear algebra for the matrices whose native results are not sure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.capture.core import control, layouts, libraries
from plait.capture.core.errors import Failure, kept, located
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, current, emit_check
from plait.capture.core.tracers import Array, python_number
from plait.capture.numpy import creation, releases
from plait.capture.numpy.composing import unboxed
from plait.ir.graph import INDEX, OBJECT, Value, constant_of
from plait.ir.primitives import Callee
from plait.ir.sizes import Shape

SAMPLES = (np.zeros(()), np.arange(3.0), 1 + 3 * np.eye(3))
"""For each rank, an operand that all of these functions accept, even as pivots or as bands."""


def _parts(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple) else [result]


@dataclass
class SecondOpinion:
    original: Callable[..., Any]
    operands: Sequence[Array]
    results: Sequence[Array]
    options: dict[str, Any] = field(default_factory=dict)
    doubtful: Array | None = None
    """For a stack, a flag for each matrix."""
    adapter: Callable[..., Any] | None = None
    """Calls the original, if the operands and the results are not simply its own."""
    errors: tuple[type[Exception], ...] = (np.linalg.LinAlgError,)
    """What it may raise, subclasses first."""

    def _mender(self) -> Callable[..., None]:
        function, options, count = self.adapter or self.original, self.options, len(self.results)
        is_stack = self.doubtful is not None

        def mend(*arrays: Any) -> None:
            results, operands, chosen = arrays[:count], list(arrays[count:]), ...
            if is_stack:
                chosen = (doubtful := operands.pop())
                operands = [
                    x if x.ndim == 1 else np.broadcast_to(x, (*doubtful.shape, *x.shape[-2:]))[doubtful]
                    for x in operands
                ]
            for result, part in zip(results, _parts(function(*operands, **options))):
                result[chosen] = part

        return mend

    def _arrays(self) -> list[Array]:
        return [*self.results, *self.operands, *([] if self.doubtful is None else [self.doubtful])]

    def _repeat(self) -> None:
        call, name = current().language.call_library, libraries.public_name(self.original)
        if self.adapter or self.doubtful is not None:
            details = {"written": self.results, "stand_in": lambda *_: None}
            call(self._mender(), self._arrays(), {}, name=name, may_raise=True, **details)
        else:  # which a GPU can make by other means
            made = call(self.original, self.operands, self.options, name=name, may_raise=True)
            for result, part in zip(self.results, _parts(made)):
                result[...] = part

    def _repeat_and_catch(self) -> list[Value]:
        """Gives which of the errors was raised, counting from 1, and the exception."""
        b, mend, errors, count = builder(), self._mender(), self.errors, len(self.results)
        location = b.location

        def run(*operands: Any) -> list[Any]:
            arrays = [kept(np.asarray(x)) for x in operands]
            try:
                with np.errstate(all="ignore"):
                    mend(*arrays)
            except errors as error:
                number = next(k for k, kind in enumerate(errors, 1) if isinstance(error, kind))
                return [number, located(error.with_traceback(None), location), *arrays[:count]]
            return [0, None, *arrays[:count]]

        values = [x.value for x in self._arrays()]
        outputs = [Value(INDEX), Value(OBJECT), *(Value(x.type) for x in values[:count])]
        callee = Callee(libraries.public_name(self.original), run, may_raise=True)
        b.append_unguarded("call", values, {"callee": callee}, outputs)
        for result, contents in zip(self.results, outputs[2:]):
            result.assign(contents)
        return outputs[:2]

    def _unless(self, are_sure: Value) -> None:
        b = builder()
        if b.catcher is None:
            control.branch(python_number(are_sure), lambda: None, self._repeat)
            return
        # A `try` cannot catch what is raised in a branch, so the error is raised after it.
        nothing = [b.size(0), current().outside.object("None")]
        number, error = b.branch(are_sure, lambda: nothing, self._repeat_and_catch)
        for k, kind in enumerate(self.errors, 1):
            failure = Failure(lambda caught: caught, b.location, is_users=True, kind=kind)
            emit_check(b.apply("not_equal", number, b.size(k)), failure, error)

    def after(self, applies: Value, attempt: Callable[[], Value]) -> list[Any]:
        """The results. `attempt` fills them and gives whether all are sure; it runs only if it `applies`."""
        b = builder()
        if constant_of(applies):
            self._unless(attempt())
        else:
            self._unless(b.branch(applies, lambda: [attempt()], lambda: [b.constant(False)])[0])
        return [unboxed(x) for x in self.results]


def of_one_matrix(
    original: Any,
    adapter: Callable[..., Any],
    operands: Sequence[Array],
    shapes: Sequence[Shape],
    warning: type[Warning] | None = None,
) -> SecondOpinion:
    """Its results have these shapes whenever there are any, and the library's dtypes and layouts."""
    if any(x.ndim >= len(SAMPLES) for x in operands):
        raise NotNative
    models = _parts(releases.answer(adapter, *(SAMPLES[x.ndim].astype(x.dtype) for x in operands)))
    if [getattr(x, "ndim", None) for x in models] != [*map(len, shapes)]:
        raise NotNative
    results = [creation.uninitialised(y, x.dtype, layouts.order_of(x)) for x, y in zip(models, shapes)]
    errors: tuple[Any, ...] = (np.linalg.LinAlgError, ValueError, *filter(None, [warning]))
    return SecondOpinion(original, operands, results, adapter=adapter, errors=errors)
