"""The decorator with which `scipy.stats` gives its statistics `axis`, `nan_policy` and `keepdims`.

It keeps shapes in arrays, so it cannot be followed. Without NaNs, it only moves the samples' axis to the end.
"""

from __future__ import annotations

import inspect
import types
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError
from plait.capture.core.trace import current, refuse
from plait.capture.numpy.composing import demand, traced

BROADCASTING = ("scipy.stats._axis_nan_policy", "_broadcast_shapes")
"""Its helper, which some statistics also call by themselves."""
_SETTINGS = ("hypotest_fun_in", "n_samples", "n_outputs", "kwd_samples", "default_axis", "paired")
_CONVERSIONS = ("is_too_small", "result_to_tuple", "tuple_to_result")


def is_decorated(function: types.FunctionType) -> bool:
    return {*_SETTINGS, *_CONVERSIONS} <= {*function.__code__.co_freevars}


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current().language.call(function, args, kwargs)


def broadcast_shapes(shapes: Any, axis: Any = None) -> Any:
    """With an axis, each keeps its own length along that."""
    if axis is None:
        return _call(np.broadcast_shapes, *shapes)
    rank = max(map(len, shapes))
    shapes, k = [(1,) * (rank - len(x)) + tuple(x) for x in shapes], ops.to_axis(axis, rank)
    common = _call(np.broadcast_shapes, *((*x[:k], *x[k + 1 :]) for x in shapes))
    return [(*common[:k], x[k], *common[k:]) for x in shapes]


def _along_last_axis(samples: list[Any], axis: Any, is_paired: bool) -> list[Any]:
    if axis is None:
        return [np.ravel(x) for x in samples]
    rank = max(x.ndim for x in samples)
    samples = [np.moveaxis(x[(None,) * (rank - x.ndim)], ops.to_axis(axis, rank), -1) for x in samples]
    if is_paired:
        return list(np.broadcast_arrays(*samples))
    return list(map(np.broadcast_to, samples, broadcast_shapes([x.shape for x in samples], -1)))


def call(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    settings = types.SimpleNamespace(**inspect.getclosurevars(function).nonlocals)
    statistic, name = settings.hypotest_fun_in, function.__name__
    if kwargs.get("_no_deco"):
        return _call(statistic, *args, **{key: x for key, x in kwargs.items() if key != "_no_deco"})
    parameters = list(inspect.signature(statistic).parameters)
    if settings.n_samples is None:  # any number of them, given by position
        parameters[:1] = [f"sample {k}" for k in range(len(args))]
    options = dict(zip(parameters, args)) | kwargs
    count, outputs = (
        _call(x, options) if callable(x) else x for x in (settings.n_samples, settings.n_outputs)
    )
    required = parameters[: count or len(args)]
    if len(options) != len(args) + len(kwargs) or not set(required) <= set(options):
        refuse(f"`{name}` is given the wrong arguments")
    optional = [x for x in settings.kwd_samples if options.get(x) is not None]
    axis, keeps_axes = options.pop("axis", settings.default_axis), options.pop("keepdims", False)
    if options.pop("nan_policy", "propagate") not in ("propagate", "omit", "raise") or isinstance(
        axis, tuple
    ):
        refuse(f"`{name}` has no derivative with this `axis` or `nan_policy`")

    given = [options.pop(x) for x in (*required, *optional)]
    dtype = ops.common_dtype(*(x if ops.is_weak(x) else traced(x) for x in given))
    samples = [np.atleast_1d(traced(x, dtype)) for x in given]
    rank, samples = max(x.ndim for x in samples), _along_last_axis(samples, axis, settings.paired)
    for sample in samples:
        demand(sample.size > 0, f"`{name}` has no derivative for an empty sample", CompileError)
        demand(~np.isnan(sample), f"`{name}` has no derivative if a sample has a NaN", CompileError)
    is_small = samples[0].ndim == 1 and _call(bool, _call(settings.is_too_small, samples, options))
    demand(~traced(is_small), f"`{name}` has no derivative for so small a sample", CompileError)
    if samples[0].ndim > 1:
        if "axis" not in parameters or getattr(settings, "override", {}).get("vectorization"):
            refuse(f"`{name}` has a derivative only for samples with one axis", "call it on each in a loop")
        options["axis"] = -1

    result = _call(
        statistic, *samples[: len(required)], **dict(zip(optional, samples[len(required) :])), **options
    )
    extras = [outputs] * (settings.result_to_tuple.__code__.co_argcount - 1)
    parts = _call(tuple, _call(settings.result_to_tuple, result, *extras))
    if keeps_axes:
        reduced = tuple(range(rank)) if axis is None else axis
        parts = [x if type(x) is int else _call(np.expand_dims, x, reduced) for x in parts]
    return _call(settings.tuple_to_result, *parts)
