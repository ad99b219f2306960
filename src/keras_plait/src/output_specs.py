"""The shapes and dtypes that a function returns, found by tracing it."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope
from keras.src.backend.common.symbolic_scope import SymbolicScope

import plait
from keras_plait.src.tensors import dtype_name, is_tensor, numpy_dtype
from plait.api import tracing

# An extent of the result that differs between these runs depends on an unknown one.
_GUESSES = (83, 139)
_SHORTEST = 2  # it shows up `x[:, :10]`, but many functions refuse it


def _spec(x: Any) -> Any:
    if not is_tensor(x):
        return x
    return KerasTensor([n if isinstance(n, int) else None for n in x.shape], dtype_name(x))


def _specs_with(guess: int, function: Callable[..., Any], arguments: Any) -> Any:
    inputs = [x for x in tree.flatten(arguments) if isinstance(x, KerasTensor)]
    types = [([guess if n is None else n for n in x.shape], numpy_dtype(x.dtype)) for x in inputs]
    found = []

    def run(tensors: list[Any]) -> None:
        supply = iter(tensors)
        args, kwargs = tree.map_structure(
            lambda x: next(supply) if isinstance(x, KerasTensor) else x, arguments
        )
        found.append(tree.map_structure(_spec, function(*args, **kwargs)))

    with StatelessScope(), SymbolicScope(), contextlib.suppress(plait.CompileError):
        tracing.abstractly(run, types)
    if not found:  # it needs values, or strings
        with StatelessScope(), SymbolicScope(), np.errstate(all="ignore"):
            run([np.zeros(shape, dtype) for shape, dtype in types])
    return found[0]


def _common(first: Any, second: Any) -> Any:
    if not isinstance(first, KerasTensor):
        return first
    return KerasTensor([m if m == n else None for m, n in zip(first.shape, second.shape)], first.dtype)


def compute_output_spec(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    is_open = any(isinstance(x, KerasTensor) and None in x.shape for x in tree.flatten((args, kwargs)))
    specs = [_specs_with(guess, fn, (args, kwargs)) for guess in _GUESSES[: 1 + is_open]]
    spec = tree.map_structure(_common, specs[0], specs[-1])
    if is_open:
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return tree.map_structure(_common, spec, _specs_with(_SHORTEST, fn, (args, kwargs)))
    return spec
