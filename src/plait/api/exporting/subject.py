"""The function to export, its example call, and the `def` that the package has for it."""

from __future__ import annotations

import functools
import inspect
import keyword
import types
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np

from plait.capture.core.objects import Wrapper
from plait.capture.program import location_of
from plait.dispatch.dispatcher import Compiled, jit
from plait.ir.graph import NOWHERE

_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic)
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


def _example(arrays: list[Any], value: Any, name: str) -> Any:
    """Whether an array can be written, or is among the `arrays` so far, is no part of what is exported."""
    if type(value) is np.ndarray:
        is_plain = value.flags.writeable and all(value is not x for x in arrays)
        arrays.append(value)
        return value if is_plain else value.copy("K")
    if type(value) in (tuple, list):
        return type(value)(_example(arrays, x, f"{name}[{k}]") for k, x in enumerate(value))
    if type(value) is dict:
        return {key: _example(arrays, x, f"{name}[{key!r}]") for key, x in value.items()}
    if inspect.isroutine(value) or isinstance(value, functools.partial | np.ufunc | Wrapper):
        raise TypeError(f"{name} is a function, which cannot be shipped: fix it with `functools.partial`")
    return value


def _name_of(function: Any, otherwise: str) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() and not keyword.iskeyword(name) else otherwise


def _open_parameters(signature: inspect.Signature, given: Any) -> inspect.Signature:
    """Without those whose default is fixed, as it is no plain scalar. Later ones then go by keyword."""
    kept, has_gap = [], False
    for x in signature.parameters.values():
        is_plain = x.default is Parameter.empty or isinstance(x.default, _SCALARS)
        if (x.name not in given and not is_plain) or (
            has_gap and x.kind in (x.POSITIONAL_ONLY, x.VAR_POSITIONAL)
        ):
            has_gap = True
            continue
        kind = x.KEYWORD_ONLY if has_gap and x.kind is x.POSITIONAL_OR_KEYWORD else x.kind
        is_required = not is_plain and kind is x.KEYWORD_ONLY
        default = x.empty if is_required else x.default
        kept.append(x.replace(kind=kind, default=default, annotation=x.empty))
    return inspect.Signature(kept)


class Subject:
    def __init__(self, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any], package: str) -> None:
        compiled = fn if isinstance(fn, Compiled) else jit(fn)
        inner = fn.__func__ if isinstance(fn, types.MethodType) else None
        self.callee, self.options = (
            compiled.callee,
            (inner if isinstance(inner, Compiled) else compiled).options,
        )
        self.name, self.home = _name_of(inspect.unwrap(fn), package), location_of(fn)
        whole = _ANYTHING if self.home == NOWHERE else inspect.signature(fn)
        given = whole.bind(*args, **kwargs).arguments
        self.signature = _open_parameters(whole, given)
        bound = inspect.BoundArguments(self.signature, given)
        bound.apply_defaults()
        self.names = self._of_kind(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        labels = [*self.names, *(f"argument {k}" for k in range(len(self.names), len(bound.args)))]
        example = functools.partial(_example, [])
        self.args = tuple(map(example, bound.args, labels))
        self.kwargs = {name: example(x, name) for name, x in bound.kwargs.items()}
        self.doc = inspect.getdoc(fn) if hasattr(fn, "__name__") else None

    def _of_kind(self, *kinds: Any) -> list[str]:
        return [x.name for x in self.signature.parameters.values() if x.kind in kinds]

    @property
    def attributes(self) -> dict[str, Any]:
        defaults = {x.name: x.default for x in self.signature.parameters.values() if x.default is not x.empty}
        positional = tuple(defaults.pop(name) for name in self.names if name in defaults)
        return {"__defaults__": positional or None, "__kwdefaults__": defaults or None, "__doc__": self.doc}

    @property
    def source(self) -> str:
        bare = inspect.Signature([x.replace(default=x.empty) for x in self.signature.parameters.values()])
        args = [*self.names, *(f"*{x}" for x in self._of_kind(Parameter.VAR_POSITIONAL))]
        kwargs = [f"{x!r}: {x}" for x in self._of_kind(Parameter.KEYWORD_ONLY)]
        kwargs += [f"**{x}" for x in self._of_kind(Parameter.VAR_KEYWORD)]
        lines = [
            f"def {self.name}{bare}:",
            f"_args_, _kwargs_ = ({''.join(x + ', ' for x in args)}), {{{', '.join(kwargs)}}}",
            "for _run_ in _variants_:",
            "    if (_result_ := _run_(None, _args_, _kwargs_)) is not _MISS_: return _result_",
            "return _miss_(_args_, _kwargs_)",
        ]
        return "\n    ".join(lines)
