"""`grad`, `custom_gradient` and `stop_gradient`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.backend_utils import standardize_argnums

import plait
from keras_plait.src import devices
from keras_plait.src.tensors import Tensor, convert_to_tensor, is_tensor
from plait.api import tracing


def traced(structure: Any) -> Any:
    """While tracing: with its tensors and variables as tracers."""
    return tree.map_structure(
        lambda x: (
            tracing.as_traced(convert_to_tensor(x)) if is_tensor(x) or isinstance(x, KerasVariable) else x
        ),
        structure,
    )


def on_tracers(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that needs tracers, as a derivative does, from eager code or from a traced step."""
    if tracing.is_capturing():
        return function(*traced(args))
    leaves = [x.value if isinstance(x, KerasVariable) else x for x in tree.flatten(args)]
    arrays: dict[int, Any] = {
        k: np.asarray(x) for k, x in enumerate(leaves) if is_tensor(x) and x.dtype.kind not in "USO"
    }
    arrays |= {k: x for k, x in enumerate(leaves) if isinstance(x, plait.ShardedArray)}
    returned = []

    def run(tracers: dict[int, Tensor]) -> list[Any]:
        returned.append(
            function(*tree.pack_sequence_as(args, [tracers.get(k, x) for k, x in enumerate(leaves)]))
        )
        return [x if is_tensor(x) else None for x in tree.flatten(traced(returned[-1]))]

    with devices.using("cpu"):
        pairs = zip(tracing.run_once(run, arrays), tree.flatten(returned[-1]))
    return tree.pack_sequence_as(returned[-1], [other if x is None else x for x, other in pairs])


def value_and_gradients(function: Callable[[list[Tensor]], tuple[Tensor, Any]], tensors: list[Tensor]) -> Any:
    """While tracing: `((value, aux), gradients)`. As in Keras's other backends, they may well be zero."""
    if not any(x.dtype.kind not in "biu" for x in tensors):
        return function(tensors), [None] * len(tensors)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the result does not depend on the differentiated")
        return plait.value_and_grad(function, has_aux=True)(tensors)


def grad(f: Callable[..., Any], argnums: int | tuple[int, ...] = 0) -> Callable[..., Any]:
    def gradient(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        positions = standardize_argnums(argnums, len(args))
        chosen = [args[k] for k in positions]

        def total(leaves: list[Tensor]) -> tuple[Tensor, None]:
            given = dict(enumerate(args)) | dict(zip(positions, tree.pack_sequence_as(chosen, leaves)))
            return np.sum(tracing.as_traced(convert_to_tensor(f(*given.values(), **kwargs)))), None

        leaves = [tracing.as_traced(convert_to_tensor(x)) for x in tree.flatten(chosen)]
        if any(x.dtype.kind in "biu" for x in leaves):
            raise TypeError("`grad` needs floating-point arguments at `argnums`. Cast them to a float dtype.")
        found = tree.pack_sequence_as(chosen, value_and_gradients(total, leaves)[1])
        return found[0] if isinstance(argnums, int) else tuple(found)

    return lambda *args, **kwargs: on_tracers(gradient, args, kwargs)


def stop_gradient(variable: Any) -> Any:
    return plait.stop_gradient(variable.value if isinstance(variable, KerasVariable) else variable)


def custom_gradient(fun: Callable[..., Any]) -> Callable[..., Any]:
    def with_pullback(*args: Any, **kwargs: Any) -> tuple[Any, Callable[[Any], Any]]:
        value, pullback = fun(*args, **kwargs)
        return traced(value), lambda upstream: traced(_as_tuple(pullback(upstream)))

    @functools.wraps(fun)
    def function(*args: Any, **kwargs: Any) -> Any:
        if tracing.is_capturing():
            return tracing.with_pullback(with_pullback, traced(args), kwargs)
        args = tree.map_structure(lambda x: x.value if isinstance(x, KerasVariable) else x, args)
        return fun(*args, **kwargs)[0]

    return function


def _as_tuple(cotangents: Any) -> Any:
    return tuple(cotangents) if isinstance(cotangents, list) else cotangents
