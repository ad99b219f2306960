"""The distributions of `scipy.stats` without a native form. SciPy's own formulas give their derivatives."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import scipy.stats

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core.trace import current, refuse
from plait.capture.python.distributions.family import Continuous, Discrete
from plait.capture.python.distributions.terms import doubles, finished
from plait.rules.common import call
from plait.rules.modelling import with_slope_of


class _Borrowed:
    """Takes the methods of a family from the private ones by which SciPy defines a distribution."""

    def __init__(self, distribution: Any, shapes: list[Any]) -> None:
        self._distribution, self._shapes = distribution, shapes

    def _on_vectors(self, name: str, x: Any) -> Any:
        """SciPy gives its formulas vectors of one length."""
        given = np.broadcast_arrays(doubles(x), *self._shapes)
        found = doubles(call(getattr(self._distribution, "_" + name), *map(np.ravel, given)))
        return np.broadcast_to(found, (given[0].size,)).reshape(given[0].shape)

    def is_valid(self) -> Any:
        return call(self._distribution._argcheck, *self._shapes)

    def support(self) -> tuple[Any, Any]:
        return call(self._distribution._get_support, *self._shapes)


def _borrowing(family: Any) -> Any:
    def method(name: str) -> Any:
        return lambda self, x: self._on_vectors(name, x)

    members = {name: method(name) for name in family.methods} | {"__init__": _Borrowed.__init__}
    return type(family.__name__, (_Borrowed, family), members)


_KINDS = {scipy.stats.rv_continuous: _borrowing(Continuous), scipy.stats.rv_discrete: _borrowing(Discrete)}


def evaluate(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless it is a method of a distribution that takes a point and then the parameters."""
    distribution, name = method.__self__, method.__name__
    base = next((x for x in _KINDS if isinstance(distribution, x)), None)
    if base is None or name not in _KINDS[base].methods or method.__func__ is not getattr(base, name):
        return NotImplemented
    family, shapes = _KINDS[base], (distribution.shapes or "").replace(",", " ").split()
    if (name, base) == ("ppf", scipy.stats.rv_discrete):
        return NotImplemented
    names = [next(iter(inspect.signature(method).parameters)), *shapes, *family.placement]
    given = family.placement | dict(zip(names, args)) | kwargs
    if set(given) != set(names) or len(args) > len(names) or not set(names[: len(args)]).isdisjoint(kwargs):
        refuse(f"`{distribution.name}.{name}` is given the wrong arguments")
    value = current().language.call_library(method, stop_gradient(args), stop_gradient(kwargs))
    model = family(distribution, [doubles(given[x]) for x in shapes])
    return with_slope_of(
        finished(model.evaluate(name, given[names[0]], *map(given.get, family.placement))), value
    )
