"""Calls that compiled code makes back into Python: LAPACK, FFTs, sorting, random numbers, printing.

What a call returns is learnt by trying it on sample arguments. Only dtypes, ranks and structure are taken from
that trial; extents are run-time values, unless the function's shapes are known to follow its arguments'.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture import forms, libraries
from plait.capture.errors import LeftCompiledRange, located
from plait.capture.export import Exporter
from plait.capture.objects import Foreign, Function, Instance, Partial
from plait.capture.trace import builder, current, refuse
from plait.capture.tracers import PYTHON_DTYPES, Array, Opaque, Scalar, new_array, python_number
from plait.ir import dtypes, sizes
from plait.ir.graph import INDEX, OBJECT, Type, Value, constant_of, size_of
from plait.ir.primitives import Callee
from plait.ir.sizes import Size

_LARGEST_SAMPLE = 24
_SHAPES_FOLLOW_ARGUMENTS = ("numpy.linalg", "numpy.fft", "scipy.fft", "scipy.special", "scipy.linalg")
_SHAPES_DEPEND_ON_DATA = (
    "lstsq",
    "null_space",
    "orth",
    "eigh_tridiagonal",
    "eigvalsh_tridiagonal",
    "eig_banded",
)
_SAME_SHAPE = ("sort", "argsort", "partition", "argpartition", "digitize", "permutation", "permuted")


def emit_call(
    name: str, exporter: Exporter, result: str, outputs: Sequence[Value] = (), **options: Any
) -> None:
    """Call the exporter's code. `result` is the expression for the outputs other than sizes."""
    builder().append(
        "call", exporter.values, {"callee": Callee(name, exporter.function(result), **options)}, outputs
    )


def write_back_now() -> None:
    exporter = Exporter(is_result=False)
    exporter.write_back()
    if exporter.lines:
        emit_call("write back", exporter, "()", has_effect=True)


def _samples(value: Any, objects: dict[int, Any]) -> None:
    if isinstance(value, Opaque):
        objects[id(value.value)] = copy.deepcopy(value.sample)
    elif isinstance(value, Foreign):
        refuse(value.cause, value.fix)
    elif isinstance(value, Function | Instance | Partial):
        refuse("a function or an object of the user's is passed to a library call")
    elif split := forms.decompose(value):
        for item in split[1]:
            _samples(item, objects)


def _sample_array(shape: tuple[int, ...], dtype: dtypes.DType, style: int) -> Any:
    """Positive, increasing and, if square, symmetric and positive definite: what most functions accept."""
    count = int(np.prod(shape))
    if not dtypes.is_inexact(dtype):
        return (
            np.arange(count).reshape(shape) * (style == 0) + (style == 1 or (not shape and style == 0))
        ).astype(dtype)
    ramp = (np.arange(1, count + 1) / (count + 1)).reshape(shape)
    if style == 2 and shape:
        return (np.ones(shape) / shape[-1]).astype(dtype)
    if len(shape) > 1:
        ramp = (ramp + np.swapaxes(ramp, -1, -2) if shape[-1] == shape[-2] else ramp) + 2 * shape[
            -1
        ] * np.eye(*shape[-2:])
    return np.asarray(ramp).astype(dtype)


class _Trial:
    """One run of a call on samples, with each distinct extent replaced by a distinct small one."""

    def __init__(
        self, run: Callable[..., Any], operands: Sequence[Value], objects: dict[int, Any], shift: int | None
    ):
        extents = list(dict.fromkeys(extent for value in operands for extent in value.shape))
        self.extents = {extent: sizes.estimate(extent) if extent != 0 else 0 for extent in extents}
        if shift is not None:
            movable = sorted(
                (n for n in extents if not isinstance(n, int) or n > _LARGEST_SAMPLE), key=sizes.estimate
            )
            self.extents.update(
                {extent: _LARGEST_SAMPLE + 2 + (6 + shift) * k + shift for k, extent in enumerate(movable)}
            )
        error = None
        for style in range(3):
            samples = [objects[id(x)] if id(x) in objects else self._sample(x, style) for x in operands]
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    self.result = run(*samples)
                return
            except Exception as exception:
                error = error or exception
        assert error is not None
        raise error

    def _sample(self, value: Value, style: int) -> Any:
        if value.type == OBJECT:
            return None
        if constant_of(value) is not None:
            return np.asarray(constant_of(value))
        if value.type == INDEX and (size := size_of(value)) is not None and size in self.extents:
            return np.asarray(self.extents[size])
        if value.type == INDEX and value.hint is not None and style == 0:
            return np.asarray(min(value.hint, _LARGEST_SAMPLE))
        return _sample_array(tuple(self.extents[extent] for extent in value.shape), value.dtype, style)


def _flatten(result: Any) -> tuple[Any, list[Any]]:
    if not isinstance(result, tuple | list):
        return None, [result]
    parts = [_flatten(item) for item in result]
    return (type(result), [kind for kind, _ in parts]), [leaf for _, leaves in parts for leaf in leaves]


def _unflatten(kind: Any, leaves: Any) -> Any:
    if kind is None:
        return next(leaves)
    return getattr(kind[0], "_make", kind[0])([_unflatten(part, leaves) for part in kind[1]])


def _leaf_type(leaf: Any) -> tuple[Any, ...]:
    is_numeric = type(leaf) is np.ndarray and leaf.dtype in dtypes.SUPPORTED
    return (np.ndarray, leaf.dtype, leaf.ndim) if is_numeric else (type(leaf),)


def _has_predictable_shapes(function: Any, kwargs: dict[str, Any]) -> bool:
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if name in _SHAPES_DEPEND_ON_DATA or "subset_by_value" in kwargs:
        return False
    return (
        isinstance(function, np.ufunc)
        or name in _SAME_SHAPE
        or module.startswith(_SHAPES_FOLLOW_ARGUMENTS)
        or "size" in kwargs
    )


def _predicted(trials: Sequence[_Trial], position: int, axis: int) -> Size | None:
    """The extent that an axis of a result has in terms of the arguments, if every trial agrees on one."""
    seen = [_flatten(trial.result)[1][position].shape[axis] for trial in trials]
    if (
        len(set(seen)) == 1
        and len(trials) > 1
        and (seen[0] <= _LARGEST_SAMPLE or trials[0].extents == trials[1].extents)
    ):
        return seen[0]  # type: ignore[no-any-return]
    matches = [extent for extent in trials[0].extents if [trial.extents[extent] for trial in trials] == seen]
    return matches[0] if len(matches) == 1 and len(trials) > 1 else None


def _try(
    run: Callable[..., Any], operands: Sequence[Value], objects: dict[int, Any], twice: bool, name: str
) -> list[_Trial]:
    try:
        return [_Trial(run, operands, objects, shift) for shift in ((0, 2) if twice else (0,))]
    except Exception:
        try:
            return [_Trial(run, operands, objects, None)]
        except Exception as error:
            refuse(f"`{name}` could not be tried on sample arguments ({type(error).__name__}: {error})")


def call_library(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    name: str = "",
    has_effect: bool = False,
    written: Sequence[Array] = (),
    stand_in: Any = None,
) -> Any:
    """`function(*args, **kwargs)` at run time. `stand_in` is tried in its place, if trying it would have an effect."""
    b, trace, location = builder(), current(), builder().location
    name = (
        name
        or f"{getattr(function, '__module__', None) or 'numpy'}.{getattr(function, '__name__', function)}"
    )
    written = [*written, *forms.arrays_in(kwargs.get("out"))]
    if isinstance(function, np.ufunc):
        written += forms.arrays_in(tuple(args[function.nin :]))
    kwargs = {key: False if key.startswith("overwrite_") else value for key, value in kwargs.items()}
    objects: dict[int, Any] = {}
    _samples((tuple(args), kwargs), objects)
    exporter = Exporter(is_result=False)
    for array in written:  # it works on a copy, which is then written to the array
        exporter.lines.append(f"{exporter.expression(array)} = {exporter.expression(array)}.copy('K')")
    texts = [exporter.expression(item) for item in (tuple(args), dict(kwargs), tuple(written))]
    gather = exporter.function(f"{', '.join(texts)}")

    def caller(target: Any) -> Callable[..., Any]:
        def run(*operands: Any) -> Any:
            positional, named, changed = gather(*operands)
            return target(*positional, **named), changed

        return run

    twice = _has_predictable_shapes(function, kwargs)
    is_shaped_by_values = any(
        x.type == INDEX and not any(size_of(x) in y.shape for y in exporter.values) for x in exporter.values
    )
    trials = _try(
        caller(stand_in or function), exporter.values, objects, twice and not is_shaped_by_values, name
    )
    structure, leaves = _flatten(trials[0].result)
    types, extents, outputs, traced = list(map(_leaf_type, leaves)), [], [], []
    for position, leaf in enumerate(leaves):
        is_changed = position >= len(leaves) - len(written)
        same = next((k for k, array in enumerate(trials[0].result[1]) if array is leaf), None)
        if leaf is None or (same is not None and not is_changed):
            traced.append(None if same is None else written[same])
            continue
        if len(types[position]) > 1:
            known = (
                written[position - len(leaves)].extents
                if is_changed
                else [_predicted(trials, position, k) for k in range(leaf.ndim)]
            )
            shape = [
                Value(INDEX, 0, 2**60, max(n, _LARGEST_SAMPLE)) if size is None else size
                for size, n in zip(known, leaf.shape)
            ]
            extents += [extent for extent in shape if isinstance(extent, Value)]
            outputs.append(
                Value(Type(leaf.dtype, tuple(n.size if isinstance(n, Value) else n for n in shape)))
            )
        elif type(leaf) in PYTHON_DTYPES or (isinstance(leaf, np.generic) and leaf.dtype in dtypes.SUPPORTED):
            outputs.append(Value(Type(PYTHON_DTYPES.get(type(leaf)) or leaf.dtype)))
        elif isinstance(leaf, np.ndarray):
            refuse(
                f"`{name}` returns a {type(leaf).__name__} of {leaf.dtype}, which compiled code cannot hold"
            )
        else:
            outputs.append(Value(OBJECT))
        traced.append(outputs[-1])
    kept, real = [k for k, item in enumerate(traced) if isinstance(item, Value)], caller(function)

    def run(*operands: Any) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                found_structure, found = _flatten(real(*operands))
        except Exception as exception:
            raise located(exception, location) from None
        if found_structure != structure or list(map(_leaf_type, found)) != types:
            cause = f"the type of what `{name}` returns depends on the data"
            raise located(LeftCompiledRange(cause, "give it complex arguments, or call it outside"), location)
        return [found[k] for k in kept]

    if trace.heap.changed_externals:
        write_back_now()  # it may raise
    callee = Callee(name, run, len(extents), has_effect or bool(objects))
    b.append("call", exporter.values, {"callee": callee}, extents + outputs)
    results = (_traced(item, leaf) if isinstance(item, Value) else item for item, leaf in zip(traced, leaves))
    result, changed = _unflatten(structure, results)
    for array, new in zip(written, changed):
        array.assign(new.value)
    return result


def _traced(value: Value, sample: Any) -> Any:
    if value.type == OBJECT:
        return Opaque(value, libraries.stand_in(sample) or sample)
    if isinstance(sample, np.ndarray):
        return new_array(
            value,
            sorted(range(sample.ndim), key=lambda k: -abs(sample.strides[k])) if sample.flags.fnc else None,
        )
    return python_number(value) if type(sample) in PYTHON_DTYPES else Scalar(value)
