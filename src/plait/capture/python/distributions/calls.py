"""The ways to call a distribution: directly, or frozen by compiled code or by the caller."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from plait.capture.core import containers, control, table
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative
from plait.capture.core.trace import current
from plait.capture.core.tracers import Symbolic
from plait.capture.library.purity import Conduct
from plait.capture.numpy.composing import traced
from plait.capture.python import pathwise
from plait.capture.python.distributions import continuous, discrete  # noqa: F401  (they fill FAMILIES)
from plait.capture.python.distributions.family import FAMILIES, Continuous, Discrete, Family
from plait.capture.python.distributions.frozen import Frozen, Recipe
from plait.capture.python.distributions.multivariate import Dirichlet, MultivariateNormal
from plait.capture.python.distributions.terms import call, doubles, finished, reals

_Method = Callable[..., Any]
_stats = scipy.stats
_JOINT: dict[type, Any] = {
    type(_stats.multivariate_normal): MultivariateNormal,
    type(_stats.dirichlet): Dirichlet,
}
_FROZEN_NORMAL, _FROZEN_DIRICHLET = type(_stats.multivariate_normal()), type(_stats.dirichlet([1, 1]))
_DENSITIES = ("pdf", "logpdf")
_LEFT_TO_SCIPY = ("interval", "mean", "median", "var", "std", "moment", "entropy", "support")
FROZEN = {
    type(_stats.norm()): (*Continuous.methods, "rvs", *_LEFT_TO_SCIPY),
    type(_stats.poisson(1)): (*Discrete.methods, "rvs", "isf", *_LEFT_TO_SCIPY),
    _FROZEN_NORMAL: _DENSITIES,
    _FROZEN_DIRICHLET: _DENSITIES,
}
"""The classes of frozen distributions, with the methods that go through the public object."""


def _bound(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    try:
        given = signature.bind(*args, **kwargs)
    except TypeError:
        raise NotNative from None
    given.apply_defaults()
    return list(given.arguments.values())


def _signature(family: type[Family], method: str) -> inspect.Signature:
    new = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    point = (
        [] if method == "rvs" else list(inspect.signature(getattr(family.original, method)).parameters)[:1]
    )
    required = [new(name) for name in (*point, *(field.name for field in dataclasses.fields(family)))]
    optional = [new(name, default=default) for name, default in family.placement.items()]
    if method == "rvs":
        optional += [
            new("size", default=None),
            new("random_state", default=None, kind=inspect.Parameter.KEYWORD_ONLY),
        ]
    return inspect.Signature(required + optional)


def _evaluate(family: type[Family], method: str, /, *args: Any, **kwargs: Any) -> Any:
    x, *parameters = _bound(_signature(family, method), args, kwargs)
    count = len(dataclasses.fields(family))
    return finished(family(*map(doubles, parameters[:count])).evaluate(method, x, *parameters[count:]))


def _draw(family: type[Continuous], /, *args: Any, **kwargs: Any) -> Any:
    """SciPy draws from the standard form, in the shape that it would have, and rejects what it would have."""
    *shapes, loc, scale, size, generator = _bound(_signature(family, "rvs"), args, kwargs)
    if not pathwise.may_vary(loc, scale):
        raise NotNative
    loc, scale = reals(loc), reals(scale)
    unit = np.where(
        scale > 0, 1.0, np.where(scale == 0, (scale != 0).any(), -1.0)
    )  # if all are 0, nothing is drawn
    options = {"size": size, "random_state": generator}
    standard = current().language.call_library(
        family.original.rvs, [*shapes, call(np.zeros, loc.shape), unit], options, conduct=Conduct.DRAWS
    )
    return finished(np.reshape(traced(standard * doubles(scale) + doubles(loc)), standard.shape))


def _joint_density(kind: Any, method: str, /, x: Any, *args: Any, **kwargs: Any) -> Any:
    reals(x)
    return getattr(table.invoke(kind.made, args, kwargs), method)(x)


def _through_original(original: Any, args: Any, kwargs: dict[str, Any], name: str) -> _Method:
    def method(*own: Any, **named: Any) -> Any:
        if name == "rvs":
            return call(original.rvs, *args, **kwargs, **named)
        return call(getattr(original, name), *own, *args, **kwargs)

    return method


def _freeze(original: Any, /, *args: Any, **kwargs: Any) -> Frozen:
    if kind := _JOINT.get(type(original)):
        joint = table.invoke(kind.made, args, kwargs)
        recipe, parameters = Recipe(original), tuple(vars(joint).values())
        # SciPy's object gets the same array, so that a write through its attribute is seen here.
        name, first = next(iter(vars(joint).items()))
        args, kwargs = (first, *args[1:]), {key: x for key, x in kwargs.items() if key != name}
    else:
        _bound(_signature(FAMILIES[type(original)], "cdf"), (0, *args), kwargs)
        recipe, parameters = Recipe(original, tuple(kwargs)), (*args, *kwargs.values())
        for parameter in parameters:
            reals(parameter)
    return Frozen(current().language.call_library(original, args, kwargs), recipe, parameters)


def _own_method(frozen: Frozen, name: str) -> _Method:
    if (name == "rvs" and not current().differentiating) or (parameters := frozen.parameters()) is None:
        raise NotNative
    original, keywords = frozen.recipe

    def of(parameters: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
        if kind := _JOINT.get(type(original)):
            return control.on_each_option(lambda *parts: getattr(kind(*parts), name)(*args), *parameters)
        count = len(parameters) - len(keywords)
        named = dict(zip(keywords, parameters[count:]))
        return _through_original(original, parameters[:count], named, name)(*args, **kwargs)

    return lambda *args, **kwargs: control.on_each_option(lambda x: of(x, *args, **kwargs), parameters)


def _original_of(distribution: Any, draws: bool) -> Any:
    """SciPy's public object, of which a frozen one has a copy. None if that has been given other settings."""
    original: Any = getattr(_stats, str(distribution.name), None)
    is_standard = (
        type(distribution) is type(original)
        and (distribution.a, distribution.b) == (original.a, original.b)
        and math.isnan(distribution.badvalue)
        and (not draws or distribution.random_state is original.random_state)
    )
    return original if is_standard else None


def _callers_method(frozen: Foreign, name: str) -> _Method:
    """Its parameters are read on every call, as any other object's attributes are."""
    outside, source = surroundings(), frozen.source
    real, guards = outside.originals[source], outside.guards
    path = frozen.cause.partition(" is a ")[0]

    def field(*names: str) -> Any:
        chain = ".".join(names)
        return outside.take(functools.reduce(getattr, names, real), f"{source}.{chain}", f"{path}.{chain}")

    if type(real) is _FROZEN_DIRICHLET:
        return getattr(Dirichlet.made(field("alpha")), name)
    if type(real) is _FROZEN_NORMAL:
        # The factor that SciPy found when it was frozen, which later writes to the covariance do not reach.
        is_alike = f"{guards.constant(_has_whitening)}({source}) == {_has_whitening(real)}"
        guards.require(is_alike, f"the covariance of {path} changed")
        if not _has_whitening(real):
            raise NotNative
        parts = field("mean"), field("cov_object", "_LP"), field("cov_object", "_log_pdet")
        return getattr(MultivariateNormal(*map(doubles, parts)), name)
    original = _original_of(real.dist, draws := name == "rvs")
    is_same = f"{guards.constant(_original_of)}({source}.dist, {draws}) is {guards.constant(original)}"
    guards.require(is_same, f"the distribution of {path} changed")
    if original is None:
        raise NotNative
    return _through_original(original, field("args"), field("kwds"), name)


def _has_whitening(frozen: Any) -> bool:
    covariance = frozen.cov_object
    return (
        type(covariance).__name__ == "CovViaPSD"
        and hasattr(covariance, "_LP")
        and covariance._rank == frozen.dim
    )


def _on_frozen(function: Any, /, frozen: Any, *args: Any, **kwargs: Any) -> Any:
    name, signature = function.__name__, inspect.signature(function)
    _, *given = _bound(signature, (frozen, *args), kwargs)
    if isinstance(frozen, Frozen):
        method = _own_method(frozen, name)
    elif type(frozen) is Foreign and type(surroundings().originals.get(frozen.source)) in FROZEN:
        method = _callers_method(frozen, name)
    else:
        raise NotNative
    return method(**dict(zip(list(signature.parameters)[1:], given))) if name == "rvs" else method(*given)


def _on_unbound(name: str, /, original: Any, *args: Any, **kwargs: Any) -> Any:
    """A bound method that the caller holds is taken apart."""
    if isinstance(original, Symbolic) or (bound := getattr(original, name)) not in _IMPLEMENTATIONS:
        raise NotNative
    return call(bound, *args, **kwargs)


def _unless_constant(implementation: _Method) -> _Method:
    def run(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(x, Symbolic) for x in containers.walk((args, kwargs))):
            raise NotNative  # SciPy computes it while compiling
        return implementation(*args, **kwargs)

    return run


def _implementations() -> dict[Any, _Method]:
    found: dict[Any, _Method] = {}
    for family in FAMILIES.values():
        original = family.original
        found[original] = functools.partial(_freeze, original)
        for name in family.methods:
            found[getattr(original, name)] = _unless_constant(functools.partial(_evaluate, family, name))
        if issubclass(family, Continuous):
            found[original.rvs] = functools.partial(_draw, family)
    for original in (_stats.multivariate_normal, _stats.dirichlet):
        found[original] = functools.partial(_freeze, original)
        for name in _DENSITIES:
            found[getattr(original, name)] = functools.partial(_joint_density, _JOINT[type(original)], name)
    for method in filter(inspect.ismethod, list(found)):
        found[method.__func__] = functools.partial(_on_unbound, method.__name__)
    for kind, names in FROZEN.items():
        found |= {getattr(kind, name): functools.partial(_on_frozen, getattr(kind, name)) for name in names}
    return found


_IMPLEMENTATIONS = _implementations()


def implementation(function: Any) -> _Method | None:
    found = _IMPLEMENTATIONS.get(function) if callable(function) and function.__hash__ else None
    # Constants in a formula are computed at once, on branches that are masked too.
    return found and np.errstate(all="ignore")(found)
