"""`stop_gradient`, `checkpoint` and `keep_wide`, which change nothing in plain NumPy."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from plait.api.transforms.enclosure import Enclosure, transformed
from plait.capture.core import containers
from plait.capture.core.objects import Wrapper
from plait.capture.core.trace import builder, current, is_capturing, refuse
from plait.capture.core.tracers import Opaque
from plait.capture.python import trees
from plait.capture.python.distributions.frozen import refuse_frozen
from plait.dispatch.reloading import follow_reloads
from plait.ir.graph import INDEX, Type, Value, size_of


def stop_gradient(x: Any) -> Any:
    """The same values, which differentiation takes as constants."""
    if not is_capturing():
        return x
    if current().differentiating:
        refuse_frozen(x)
    if any(
        isinstance(item, Opaque) and getattr(item.twin, "model", item.twin) for item in containers.walk(x)
    ):
        refuse(
            "`stop_gradient` is given an object of SciPy's",
            "apply it to the arrays that the object is made of",
        )
    tree = trees.flatten(x)
    return tree.holding([builder().apply("stop_gradient", value) for value in tree.values()])


def _checkpointed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not current().differentiating:
        return current().language.call(function, args, kwargs)
    call = Enclosure({}, lambda _: (trees.Tree(None), current().language.call(function, args, kwargs)))
    body, outputs = call.block, dict[Value, Value]()
    for result in body.results:  # an extent that is found inside comes before the array that has it
        extents = {n: outputs[x].size for x in outputs if x.type == INDEX for n in [size_of(x)]}
        outputs.setdefault(result, Value(Type(result.dtype, tuple(extents.get(n, n) for n in result.shape))))
    order, body.results = body.results, list(outputs)
    builder().append("checkpoint", [], {}, list(outputs.values()), [body])
    return call.finish([outputs[result] for result in order])[1]


class _Annotated(Wrapper):
    """A function that is plain Python until compiled code calls it."""

    def __init__(self, function: Callable[..., Any], transform: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        follow_reloads()
        self.function, self.transform = function, transform

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (
            current().language.call(self, args, kwargs) if is_capturing() else self.function(*args, **kwargs)
        )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def checkpoint(fn: Callable[..., Any]) -> Any:
    """The same function. In reverse mode it keeps only its inputs, and runs again for its gradient."""
    return transformed(fn, _checkpointed) if is_capturing() else _Annotated(fn, _checkpointed)


def _kept_wide(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    b = builder()
    location, b.location = b.location, b.location._replace(is_wide=True)
    try:
        return current().language.call(function, args, kwargs)
    finally:
        b.location = location


def keep_wide(fn: Callable[..., Any]) -> Any:
    """The same function. Mixed precision leaves it, what it calls and its gradient in float32."""
    return transformed(fn, _kept_wide) if is_capturing() else _Annotated(fn, _kept_wide)
