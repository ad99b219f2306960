"""Python code of a library's that capture follows as if it were the user's.

That is so for the mixins of `collections`, `NormalDist` and SciPy's private helpers. A public function of
SciPy's is a library call, unless a derivative must pass through it and it has no rule. Capture then starts
again.
"""

from __future__ import annotations

import importlib
import re
import sys
import types
from typing import Any

from plait.capture.core import containers, libraries
from plait.capture.core.errors import CompileError
from plait.capture.core.objects import Foreign, Function, Instance
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current
from plait.capture.core.tracers import Opaque, Symbolic
from plait.capture.python import result_objects, sample_statistics
from plait.ir.graph import Location

_MIXINS = ("collections.abc", "_collections_abc")
_FORMULAE = (
    *("scipy.cluster.", "scipy.constants.", "scipy.fft.", "scipy.fftpack.", "scipy.interpolate."),
    *("scipy.linalg.", "scipy.ndimage.", "scipy.signal.", "scipy.spatial.", "scipy.special.", "scipy.stats."),
)
"""Not the solvers, since the derivative of their steps is not that of their solution."""
_WITH_SPECIAL_POINTS = ("AAA", "Barycentric", "barycentric", "FloaterHormann", "Rectangle")
"""How the names start of those whose formulas fail at ordinary points, such as their nodes."""


class Wanted(set[str]):
    """The public functions and classes to follow, by name."""


class _Functions(dict[types.FunctionType, Function]):
    pass


def lacking_rules(error: CompileError) -> set[str]:
    """Those that an error blames, and whose source may serve instead."""
    names = re.findall(r"`([\w.]+)`", error.cause) if "on the differentiated path" in error.cause else []
    classes = {name.partition(".")[0] for name in names if name[0].isupper()}  # as a method is named
    return classes | {name for name in names if name.startswith(_FORMULAE)}


def is_scipys(place: Location) -> bool:
    return bool(re.search(r"[/\\]scipy[/\\]", place.file))


def is_inside(error: CompileError) -> bool:
    return any(map(is_scipys, error.location.chain()[1:]))


def _is_wanted(callee: Any) -> bool:
    wanted = current().part(Wanted)
    path = (wanted and current().differentiating and libraries.public_path(callee)) or ""
    name = path.rpartition(".")[2]
    is_formula = path.startswith(_FORMULAE) and not name.startswith(_WITH_SPECIAL_POINTS)
    return is_formula and not wanted.isdisjoint((path, name))


def _may_vary(*arguments: Any) -> bool:
    return any(isinstance(x, Symbolic) for x in containers.walk(arguments, containers.is_callers))


def _is_private(callee: Any) -> bool:
    """Public modules also hold the shared helpers that they have imported."""
    path = libraries.public_path(callee)
    if path is None or not callee.__module__.startswith("scipy._lib."):
        return path is None
    module, name = libraries.module_and_name(path)
    return name not in getattr(sys.modules[module], "__all__", ())


def _follows_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if type(function) is not types.FunctionType:
        return False
    module = str(function.__globals__.get("__name__"))
    if module == "collections":
        return any(vars(cls).get(function.__name__) is function for cls in libraries.WRAPPERS)
    if module == "statistics":
        return function.__qualname__.startswith("NormalDist.")
    if not module.startswith("scipy."):
        return module in _MIXINS or (
            result_objects.is_generated(module) and libraries.package_of(function) == "scipy"
        )
    owner, (scope, _, name) = args[0] if args else None, function.__qualname__.rpartition(".")
    if scope and not scope.endswith("<locals>"):  # a method
        is_helper = name[0] == "_" and not isinstance(owner, Opaque | Foreign)
        return isinstance(owner, Instance) or (is_helper and bool(current().part(Wanted)))
    return _is_private(function) or (_is_wanted(function) and _may_vary(args, kwargs))


def _is_normal(cls: type) -> bool:
    return (cls.__module__, cls.__name__) == ("statistics", "NormalDist")


def follows_class(cls: type) -> bool:
    if libraries.package_of(cls) != "scipy":
        return cls.__module__ in _MIXINS or cls in libraries.WRAPPERS or _is_normal(cls)
    return (bool(current().part(Wanted)) and _is_private(cls)) or _is_wanted(cls)


def as_users(function: types.FunctionType) -> Function:
    known, outside = current().part(_Functions), surroundings()
    if function not in known:
        source = outside.guards.bind(outside.guards.constant(function))
        outside.originals[source] = function
        known[function] = outside._function(function, source, function.__qualname__)
    return known[function]


def _call_method(method: types.MethodType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Of one of SciPy's fixed objects, which are its distributions."""
    function = method.__func__
    if type(function) is not types.FunctionType or libraries.package_of(type(method.__self__)) != "scipy":
        return NotImplemented
    if function.__name__.startswith("_"):
        return current().language.call_with_rules(as_users(function), (method.__self__, *args), kwargs)
    if _is_wanted(method) and _may_vary(args, kwargs):
        return importlib.import_module("plait.rules.other_distributions").evaluate(method, args, kwargs)
    return NotImplemented


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless the callee is followed."""
    if result_objects.sets_attributes(function, args):
        return result_objects.set_attributes(function, args, kwargs)
    if type(function) is types.MethodType and current().part(Wanted):
        return _call_method(function, args, kwargs)
    if not _follows_function(function, args, kwargs):
        return NotImplemented
    if sample_statistics.is_decorated(function):
        return sample_statistics.call(function, args, kwargs)
    if (function.__module__, function.__name__) == sample_statistics.BROADCASTING:
        return sample_statistics.broadcast_shapes(*args, **kwargs)
    return current().language.call_with_rules(as_users(function), args, kwargs)
