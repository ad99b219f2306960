"""Calls that compiled code makes back into Python: LAPACK, FFTs, sorting, random numbers, printing.

The structure, dtypes and ranks of a result come from a trial on samples, and its extents from a rule or from
the call itself. All of that is checked on every call, since native code relies on it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from plait.capture import forms, libraries, library_shapes, trials
from plait.capture.errors import CompileError, LeftCompiledRange, PathEnded, located
from plait.capture.export import Exporter
from plait.capture.library_results import Results, flatten
from plait.capture.objects import Either, Foreign, Function, Instance, Partial
from plait.capture.trace import builder, current, refuse, require
from plait.capture.tracers import Array, Opaque
from plait.ir.graph import Value
from plait.ir.primitives import Callee

_MOST_RESULTS = 256


def emit_call(
    name: str, exporter: Exporter, result: str, outputs: Sequence[Value] = (), **options: Any
) -> None:
    """Call the exporter's code. `result` is the expression for the outputs other than sizes."""
    callee = Callee(name, exporter.function(result), **options)
    builder().append("call", exporter.values, {"callee": callee}, outputs)


def write_back_now() -> None:
    exporter = Exporter(is_result=False)
    exporter.write_back()
    if exporter.lines:
        emit_call("write back", exporter, "()", has_effect=True)


def _objects_in(value: Any) -> Iterator[Opaque]:
    if isinstance(value, Opaque):
        yield value
    elif isinstance(value, Foreign):
        refuse(value.cause, value.fix)
    elif isinstance(value, Function | Instance | Partial):
        refuse("a function or an object of the user's is passed to a library call")
    elif isinstance(value, Either):
        yield from _objects_in(tuple(value.options))
    elif split := forms.decompose(value):
        for item in split[1]:
            yield from _objects_in(item)


def _documented(function: Any, args: Sequence[Any], name: str) -> Any:
    """What has the call's signature: for a method that is looked up at run time, that method."""
    owner, method = args[0] if args else None, getattr(function, "__name__", "")
    if isinstance(owner, Opaque) and name == f"{type(owner.sample).__name__}.{method}":
        return getattr(type(owner.sample), method, function)
    return getattr(np, method, function) if name == f"ndarray.{method}" else function


def _distinct(arrays: Sequence[Array]) -> list[Array]:
    return list({id(array): array for array in arrays}.values())


def _is_among(array: Array, arrays: Sequence[Array]) -> bool:
    return any(array is other for other in arrays)


class _Call:
    """A call in the making. The function works on copies of the arrays that it writes or may keep."""

    def __init__(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Array]
    ) -> None:
        self.name, self.args, self.kwargs, self.written = name, args, kwargs, written
        self.arrays = _distinct([*forms.arrays_in((args, kwargs)), *written])
        self.objects = list(_objects_in((args, kwargs)))

    def _export(self, copied: Sequence[Array]) -> tuple[Exporter, list[str]]:
        """With the expressions for the positional arguments, the named ones and the arrays."""
        exporter = Exporter(is_result=False)
        for variable in map(exporter.expression, _distinct(copied)):
            exporter.lines.append(f"{variable} = {variable}.copy('K')")
        return exporter, [exporter.expression(x) for x in (self.args, dict(self.kwargs), tuple(self.arrays))]

    def _trial(self, function: Any, written: Sequence[Array]) -> trials.Trial:
        exporter, texts = self._export(written)
        samples = {x.value: copy.deepcopy(x.sample) for x in self.objects}
        gather = exporter.function(", ".join(texts))
        return trials.Trial(function, gather, exporter.values, samples, (self.args, self.kwargs))

    def try_out(self, function: Any) -> tuple[trials.Outcome, bool]:
        """Also whether the result can be taken apart: the length of a list may depend on the sizes."""
        others = [[array] for array in self.arrays if not _is_among(array, self.written)]
        for more in ([], *others):
            trial = self._trial(function, [*self.written, *more])
            try:
                outcome = trial.run()
            except trials.WantsToWrite:
                continue
            self.written += more
            structure, leaves = flatten(outcome.result)
            if structure is None:
                return outcome, True
            try:
                is_steady = flatten(trial.run(start=2).result)[0] == structure
            except trials.Rejected:
                is_steady = True
            return outcome, is_steady and len(leaves) <= _MOST_RESULTS
        refuse(f"`{self.name}` writes to several of its arguments")

    def returned_argument(self, function: Any) -> int | None:
        return self._trial(function, self.written).returned_argument()

    def _runner(self, function: Any, results: Results, copied: Sequence[Array]) -> tuple[Any, list[Value]]:
        exporter, (args, kwargs, arrays) = self._export(copied)
        exporter.lines.append(f"result = {exporter.constant(function)}(*{args}, **{kwargs})")
        exporter.lines.append(f"arrays = {arrays}")
        inner = np.errstate(all="ignore")(exporter.function(results.extraction(exporter)))
        return _locating(inner), exporter.values

    def emit(self, function: Any, results: Results, has_effect: bool, may_raise: bool) -> None:
        # An operand is memory that native code reuses, so no object may be left pointing into it.
        may_keep = results.has_objects or (has_effect and not self.name.startswith(("print", "numpy.random")))
        copied = self.arrays if may_keep else [*self.written, *results.viewed]
        run, operands = self._runner(function, results, copied)
        if current().heap.changed_externals:
            write_back_now()  # it may raise
        callee = Callee(self.name, run, len(results.extents), has_effect, may_raise=may_raise)
        builder().append("call", operands, {"callee": callee}, results.extents + results.outputs)

    def emit_rejected(self, function: Any, rejection: trials.Rejected, has_effect: bool) -> NoReturn:
        """The function will say at run time what it objects to."""
        error = rejection.error
        cause = f"`{self.name}` could not be tried on sample arguments ({type(error).__name__}: {error})"
        if rejection.depends_on_data:
            refuse(cause)
        self.written = self.arrays
        self.emit(function, Results(self.name, []), has_effect, may_raise=True)
        require(builder().constant(False), lambda: LeftCompiledRange(cause))
        raise PathEnded


def _locating(function: Callable[..., Any]) -> Callable[..., Any]:
    location = builder().location

    def run(*operands: Any) -> Any:
        try:
            return function(*operands)
        except Exception as exception:
            if not isinstance(exception, CompileError) and exception.__traceback__ is not None:
                exception.__traceback__ = _library_frames(exception.__traceback__)
            raise located(exception, location)  # noqa: B904  (it is the same exception)

    return run


def _library_frames(traceback: Any) -> Any:
    """Without the frames of the code that gathers the arguments."""
    while traceback is not None and traceback.tb_frame.f_code.co_name in ("run", "inner", "build"):
        traceback = traceback.tb_next
    return traceback


def call_library(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    name: str = "",
    has_effect: bool = False,
    written: Sequence[Array] = (),
    stand_in: Any = None,
    may_raise: bool = False,
    shapes: Sequence[library_shapes.Prediction] | None = None,
) -> Any:
    """`function(*args, **kwargs)` at run time.

    stand_in: tried in its place, if trying it would have an effect.
    may_raise: make the call even if nothing uses its result.
    shapes: those of the arrays and scalars in the result, if the caller knows them.
    """
    module = getattr(function, "__module__", None) or "numpy"
    name = name or f"{module}.{getattr(function, '__name__', function)}"
    documented = _documented(function, args, name)
    if name.endswith(".shuffle") and any(isinstance(x, list) for x in (*args, *kwargs.values())):
        refuse("shuffling a Python list in place is not supported", "shuffle an array instead")
    if isinstance(function, np.ufunc):
        out: Any = (kwargs.get("out"), *args[function.nin :])
    else:
        out = kwargs.get("out", library_shapes.named_arguments(documented, args, kwargs).get("out"))
    kwargs = {key: False if key.startswith("overwrite_") else value for key, value in kwargs.items()}
    call = _Call(name, tuple(args), kwargs, _distinct([*written, *forms.arrays_in(out)]))
    has_effect |= any(libraries.has_state(x.sample) for x in call.objects)
    try:
        outcome, is_separable = call.try_out(stand_in or function)
    except trials.Rejected as rejection:
        call.emit_rejected(function, rejection, has_effect)
    for array in call.written:
        if not array.writeable:
            require(builder().constant(False), lambda: ValueError("output array is read-only"))
    results = Results(name, call.arrays)
    if shapes is None:
        shapes = library_shapes.predict(documented, args, kwargs)
    results.describe(outcome, is_separable, shapes, call.written)
    if type(outcome.result) is np.ndarray and not (has_effect or call.written):
        results.allow_argument(call.returned_argument(function), outcome)
    call.emit(function, results, has_effect, may_raise or documented is not function)
    return results.traced()
