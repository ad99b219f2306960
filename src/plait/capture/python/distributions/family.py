"""What all distributions of one variable share: location and scale, the support, and invalid parameters."""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any, ClassVar, dataclass_transform

import numpy as np
import scipy.stats

from plait.capture.core.trace import current
from plait.capture.numpy.ufuncs import where
from plait.capture.python.distributions.terms import (
    call,
    doubles,
    exp,
    held_still,
    reals,
    sloped,
    special,
    whole_number,
)

FAMILIES: dict[type, type[Family]] = {}
"""By the class of SciPy's object."""
_BEYOND = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}
"""The values below and above the support."""
_NOTHING = {"pdf": 0.0, "pmf": 0.0, "logpdf": -np.inf, "logpmf": -np.inf}


@dataclass_transform(eq_default=False)
@dataclasses.dataclass(eq=False)
class Family:
    """A distribution in standard form. Its fields are SciPy's shapes, and its methods hold on the support."""

    original: ClassVar[Any]
    placement: ClassVar[dict[str, int]]
    """The parameters after the shapes, with their defaults."""
    methods: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, name: str = "") -> None:
        dataclasses.dataclass(eq=False)(cls)
        if name:
            cls.original = getattr(scipy.stats, name)
            FAMILIES[type(cls.original)] = cls

    @property
    def shapes(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    def is_valid(self) -> Any:
        return functools.reduce(operator.and_, (shape > 0 for shape in self.shapes), np.True_)

    def support(self) -> tuple[Any, Any]:
        return self.original.a, self.original.b

    def evaluate(self, method: str, x: Any, *placement: Any) -> Any:
        """What SciPy's method of that name gives."""
        raise NotImplementedError

    def cdf(self, x: Any) -> Any:
        raise NotImplementedError

    def sf(self, x: Any) -> Any:
        return 1 - self.cdf(x)

    def logcdf(self, x: Any) -> Any:
        return _log_of_share(self.cdf(x), self.sf(x))

    def logsf(self, x: Any) -> Any:
        return _log_of_share(self.sf(x), self.cdf(x))


def _log_of_share(share: Any, rest: Any) -> Any:
    return where(share < 0.5, np.log(share), np.log1p(-rest))


class Continuous(Family):
    placement: ClassVar = {"loc": 0, "scale": 1}
    methods: ClassVar = ("pdf", "logpdf", *_BEYOND, "ppf", "isf")
    has_edges: ClassVar = True
    """Whether the formula of the density is used at the ends of the support."""

    def logpdf(self, x: Any) -> Any:
        raise NotImplementedError

    def pdf(self, x: Any) -> Any:
        return exp(self.logpdf(x))

    def ppf(self, q: Any) -> Any:
        raise NotImplementedError

    def isf(self, q: Any) -> Any:
        raise NotImplementedError

    def area(self, name: str, x: Any, sign: int = 1) -> Any:
        """A special function of the shapes and `x` that is the cdf or, with a negative sign, the sf."""
        return self._by_scipy(name, x, lambda _, x, *shapes: sign * type(self)(*shapes).pdf(x))

    def quantile(self, name: str, q: Any, sign: int = 1) -> Any:
        """A special function of the shapes and `q` that is the ppf or, with a negative sign, the isf."""
        return self._by_scipy(name, q, lambda x, _, *shapes: sign / type(self)(*shapes).pdf(x))

    def _by_scipy(self, name: str, x: Any, slope: Any) -> Any:
        return call(sloped, x, lambda x, *shapes: getattr(special, name)(*shapes, x), slope, self.shapes)

    def evaluate(self, method: str, x: Any, *placement: Any) -> Any:
        x, loc, scale = map(reals, (x, *placement))
        (low, high), is_valid = self.support(), self.is_valid() & (scale > 0)
        if method in ("ppf", "isf"):
            q, loc, scale = map(doubles, (x, loc, scale))
            first, last = (low, high) if method == "ppf" else (high, low)
            ends, inside = where(q == 0, first, where(q == 1, last, np.nan)), getattr(self, method)(q)
            return where(is_valid, where((q > 0) & (q < 1), inside, ends) * scale + loc, np.nan)
        z = doubles((x - loc) / scale)  # in the arguments' own precision, as SciPy rounds it
        inside = getattr(self, method)(z)
        if method in _BEYOND:
            below, above = _BEYOND[method]
            value = where(z <= low, below, where(z >= high, above, inside))
        else:
            value = inside / doubles(scale) if method == "pdf" else inside - np.log(doubles(scale))
            if not self.has_edges:
                value = where((z <= low) | (z >= high), _NOTHING[method], value)
            elif not (isinstance(low, float) and low == -np.inf):
                value = where((z < low) | (z > high), _NOTHING[method], value)
        return where(is_valid & (z == z), value, np.nan)


class Discrete(Family):
    placement: ClassVar = {"loc": 0}
    methods: ClassVar = ("pmf", "logpmf", *_BEYOND, "ppf")

    def logpmf(self, k: Any) -> Any:
        raise NotImplementedError

    def logcdf(self, x: Any) -> Any:
        return np.log(self.cdf(x))

    def logsf(self, x: Any) -> Any:
        return np.log(self.sf(x))

    def evaluate(self, method: str, x: Any, *placement: Any) -> Any:
        x, loc = map(reals, (x, *placement))
        if method == "ppf":  # a staircase in all but `loc`, whose steps SciPy finds by a search
            given = [held_still(item) for item in (x, *self.shapes)]
            return current().language.call_library(self.original.ppf, given, {}) + loc
        (low, high), k = self.support(), doubles(x - loc)
        if method in _BEYOND:
            below, above = _BEYOND[method]
            value = where(k < low, below, where(k >= high, above, getattr(self, method)(np.floor(k))))
        else:
            is_possible = (k >= low) & (k <= high) & (np.floor(k) == k)
            value = getattr(self, method)(call(whole_number, k))
            value = where(
                is_possible, where(value > 1, 1.0, value) if method == "pmf" else value, _NOTHING[method]
            )
        value = where(self.is_valid() & (k == k), value, np.nan)
        # SciPy's `logcdf` looks above the support before it looks at the parameters.
        return where(k >= high, 0.0, value) if method == "logcdf" else value
