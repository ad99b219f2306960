"""`inspect.signature` of functions, as far as their parameters' names, kinds and defaults."""

from __future__ import annotations

import inspect
import types
from typing import Any

from plait.capture.core import libraries
from plait.capture.core.heap import UNBOUND
from plait.capture.core.objects import Foreign, Function, Partial, Transformed
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import VARIADIC
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, builder, current, fail, refuse
from plait.capture.core.tracers import Dated, Symbolic

_OVERRIDES = frozenset({"__wrapped__", "__signature__", "__text_signature__", "_partialmethod"})
_KINDS = inspect._ParameterKind.__members__
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _Described(Dated):
    empty = inspect.Parameter.empty

    def _refuse(self, *args: Any) -> Any:
        refuse("only the names, kinds and defaults in a signature can be used")

    __eq__ = __hash__ = __str__ = __repr__ = _refuse


class Parameter(_Described):
    python_type = inspect.Parameter
    READABLE = ("name", "kind", "default", "empty", *_KINDS)

    def __init__(self, function: Function | None, real: inspect.Parameter) -> None:
        """Without a function, the default is that of `real`."""
        self._function, self._real, self.name, self.kind = function, real, real.name, real.kind
        vars(self).update(_KINDS)

    @property
    def default(self) -> Any:
        if self._function is None:
            outside, given = surroundings(), self._real.default
            return outside.take(given, outside.guards.constant(given), f"the default of {self.name}")
        found = self._function.default(self.name)
        return self.empty if found is UNBOUND else found


class Signature(_Described):
    python_type = inspect.Signature
    READABLE = ("parameters", "empty", "bind", "bind_partial")

    def __init__(self, parameters: list[Parameter]) -> None:
        self.parameters = types.MappingProxyType({x.name: x for x in parameters})
        self.bind, self.bind_partial = (Partial(_bind, (self, x)) for x in (False, True))


class Bound(_Described):
    python_type = inspect.BoundArguments
    READABLE = ("arguments", "apply_defaults", "signature", "args", "kwargs")

    def __init__(self, signature: Signature, arguments: dict[str, Any]) -> None:
        self.signature, self.arguments, self.block = signature, arguments, builder().block
        self.apply_defaults = Partial(_apply_defaults, (self,))

    @property
    def args(self) -> tuple[Any, ...]:
        return inspect.BoundArguments(_shown(self.signature), self.arguments).args

    @property
    def kwargs(self) -> dict[str, Any]:
        return inspect.BoundArguments(_shown(self.signature), self.arguments).kwargs


class ArgumentNames(_Described):
    python_type = inspect.FullArgSpec
    READABLE = ("args", "varargs", "varkw", "kwonlyargs")

    def __init__(self, parameters: list[Parameter]) -> None:
        kinds = inspect.Parameter
        self.args = [x.name for x in parameters if x.kind in _POSITIONAL]
        self.kwonlyargs = [x.name for x in parameters if x.kind is kinds.KEYWORD_ONLY]
        self.varargs, self.varkw = (next((x.name for x in parameters if x.kind is k), None) for k in VARIADIC)


def _shown(signature: Signature) -> inspect.Signature:
    return inspect.Signature([inspect.Parameter(x.name, x.kind) for x in signature.parameters.values()])


def _bind(signature: Signature, is_partial: bool, /, *args: Any, **kwargs: Any) -> Bound:
    """Only the defaults that are needed are read."""
    with as_program():
        arguments = _shown(signature).bind_partial(*args, **kwargs).arguments
    for name, parameter in () if is_partial else signature.parameters.items():
        if name not in arguments and parameter.kind not in VARIADIC and parameter.default is parameter.empty:
            fail(TypeError(f"missing a required argument: {name!r}"))
    current().heap.adopt(arguments, builder().block)
    return Bound(signature, arguments)


def _apply_defaults(bound: Bound) -> None:
    if bound.block is not builder().block:
        refuse("`apply_defaults` is called in another run-time branch or loop than `bind`")
    given, bound.arguments = bound.arguments, {}
    for name, parameter in bound.signature.parameters.items():
        if name in given:
            bound.arguments[name] = given[name]
        elif parameter.kind in VARIADIC:
            bound.arguments[name] = () if parameter.kind is inspect.Parameter.VAR_POSITIONAL else {}
        elif parameter.default is not parameter.empty:
            bound.arguments[name] = parameter.default
    current().heap.adopt(bound.arguments, builder().block)


@implements(inspect.signature)
def _signature(obj: Any) -> Signature:
    """The function's code is guarded already."""
    if not isinstance(obj, Symbolic) and libraries.owns(obj):
        with as_program():
            return Signature([Parameter(None, x) for x in inspect.signature(obj).parameters.values()])
    is_bound = isinstance(obj, Partial) and not isinstance(obj, Transformed) and not obj.keywords
    function, given = (obj.func, len(obj.args)) if is_bound else (obj, 0)
    if not isinstance(function, Function) or function.source is None:
        raise NotNative
    guards, is_plain = surroundings().guards, _OVERRIDES.isdisjoint(vars(function.original))
    guards.require(
        f"{guards.constant(_OVERRIDES)}.isdisjoint({function.source}.__dict__) is {is_plain}",
        f"the signature of {function.name} changed",
    )
    parameters = list(inspect.signature(function.original).parameters.values())
    if not is_plain or given > sum(x.kind in _POSITIONAL for x in parameters):
        raise NotNative
    return Signature([Parameter(function, x) for x in parameters[given:]])


@implements(inspect.getfullargspec)
def _argument_names(func: Any) -> ArgumentNames:
    if isinstance(func, Partial) or (
        not isinstance(func, Symbolic) and hasattr(func, "__wrapped__")
    ):  # a signature would look through these
        raise NotNative
    return ArgumentNames([*_signature(func).parameters.values()])


def callers(value: Any) -> Any:
    """A decorator may have kept a signature, which cannot change. Anything else is left as it is."""
    outside = surroundings()
    if (
        type(value) is not Foreign
        or type(real := outside.originals.get(value.source)) is not inspect.Signature
    ):
        return value
    outside.guards.require(f"{value.source} is {outside.guards.constant(real)}", "a signature was replaced")
    return Signature([Parameter(None, x) for x in real.parameters.values()])
