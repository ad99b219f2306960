"""The twins of `np.poly1d` and of the classes of `numpy.polynomial`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import polynomial as classes

from plait.capture.numpy.composing import traced
from plait.rules.common import call
from plait.rules.polynomial_series import floats, with_roots
from plait.rules.twins import State, Twin, Uncovered, maker

_PREFIXES: dict[Any, str] = {
    classes.Polynomial: "poly",
    classes.Chebyshev: "cheb",
    classes.Legendre: "leg",
    classes.Laguerre: "lag",
    classes.Hermite: "herm",
    classes.HermiteE: "herme",
}


def _numbers(x: Any) -> Any:
    """A polynomial may be given another."""
    if isinstance(x, Twin):
        raise Uncovered
    return traced(x)


class Powers(Twin, of=(np.poly1d,)):
    """Unlike the real one, it keeps the leading coefficients that are zero, and so has their slopes."""

    def __init__(self, coefficients: Any) -> None:
        self._c = floats(coefficients).copy()

    @staticmethod
    def _state(real: Any) -> State:
        return (), (real.coeffs,)

    def __call__(self, val: Any) -> Any:
        return call(np.polyval, self._c, _numbers(val))

    def deriv(self, m: Any = 1) -> Powers:
        return Powers(call(np.polyder, self._c, m))

    def integ(self, m: Any = 1, k: Any = 0) -> Powers:
        return Powers(call(np.polyint, self._c, m, k))


@maker(of=np.poly1d)
def powers(sample: Any, c_or_r: Any, r: Any = False, variable: Any = None) -> Powers:
    return Powers(
        with_roots(classes.polynomial.polyfromroots, _numbers(c_or_r))[::-1] if r else _numbers(c_or_r)
    )


class Series(Twin, of=tuple(_PREFIXES)):
    def __init__(self, kind: type, coefficients: Any, domain: Any, window: Any) -> None:
        self._kind = kind
        self._c, self._domain, self._window = (floats(x).copy() for x in (coefficients, domain, window))
        self._scale = (self._window[1] - self._window[0]) / (self._domain[1] - self._domain[0])

    @staticmethod
    def _state(real: Any) -> State:
        return (type(real),), (real.coef, real.domain, real.window)

    def _plain(self, name: str, *args: Any, **options: Any) -> Any:
        module = getattr(classes, self._kind.__module__.rpartition(".")[2])
        return call(getattr(module, _PREFIXES[self._kind] + name), *args, **options)

    def _mapped(self, x: Any) -> Any:
        return self._window[0] + self._scale * (x - self._domain[0])

    def _with(self, coefficients: Any) -> Series:
        return Series(self._kind, coefficients, self._domain, self._window)

    def __call__(self, arg: Any) -> Any:
        return self._plain("val", self._mapped(_numbers(arg)), self._c)

    def deriv(self, m: Any = 1) -> Series:
        return self._with(self._plain("der", self._c, m, self._scale))

    def integ(self, m: Any = 1, k: Any = (), lbnd: Any = None) -> Series:
        start = 0 if lbnd is None else self._mapped(lbnd)
        return self._with(self._plain("int", self._c, m, k, start, 1 / self._scale))


def _series(sample: Any, coef: Any, domain: Any = None, window: Any = None, symbol: Any = "x") -> Series:
    kind = type(sample)
    return Series(kind, coef, *(x if x is not None else kind.window.tolist() for x in (domain, window)))


def _fitted(
    sample: Any,
    x: Any,
    y: Any,
    deg: Any,
    domain: Any = None,
    rcond: Any = None,
    full: Any = False,
    w: Any = None,
    window: Any = None,
    symbol: Any = "x",
) -> Series:
    x = floats(x)
    if full or x.dtype.kind == "c":
        raise Uncovered
    if domain is None:
        domain = np.stack([x.min(), x.max()]) + np.where(x.min() == x.max(), traced([-1, 1]), 0)
    blank = _series(sample, 0.0, None if isinstance(domain, list) and not domain else domain, window)
    return blank._with(blank._plain("fit", blank._mapped(x), y, deg, rcond, w=w))


for _kind in _PREFIXES:
    maker(of=_kind)(_series)
    maker(of=_kind.fit)(_fitted)
