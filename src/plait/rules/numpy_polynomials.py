"""Rules for the plain functions of `numpy.polynomial`, and for `np.polyfit` and its kin."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.numpy.composing import traced
from plait.graph.autodiff import reach
from plait.rules.bases import demand_derivative
from plait.rules.common import Linearised, as_complex, call, constant, in_complex, resized
from plait.rules.polynomial_series import (
    fitted,
    floats,
    like_library,
    linearised_roots,
    matrix_product,
    unless_trimmed,
    with_roots,
)
from plait.rules.signatures import (
    composition,
    composition_in_complex,
    forward,
    forward_in_complex,
    options_of,
)


def _sum(c1: Any, c2: Any) -> Any:
    length = call(max, c1.shape[0], c2.shape[0])
    return resized(c1, length, 0) + resized(c2, length, 0)


class _Basis:
    """Registers the rules of one module. `self["val"]` is its `polyval`, `chebval` and so on."""

    def __init__(self, module: Any, prefix: str) -> None:
        self.module, self.prefix = module, prefix
        self._register_values()
        self._register_grids("2d")
        self._register_grids("3d")
        self._register_calculus()
        self._register_arithmetic()
        self._register_roots()

    def __getitem__(self, name: str) -> Any:
        return getattr(self.module, self.prefix + name)

    def columns(self, x: Any, length: Any) -> Any:
        return call(self["vander"], floats(x), length - 1).reshape(*traced(x).shape, length)

    def value(self, x: Any, c: Any, tensor: Any = True) -> Any:
        c = floats(c)
        columns = self.columns(x, c.shape[0])
        return np.tensordot(c, columns, (0, -1)) if tensor else (np.moveaxis(c, 0, -1) * columns).sum(-1)

    def derivative(self, c: Any) -> Any:
        """Along the first axis."""
        return np.moveaxis(matrix_product(self["der"], call(max, c.shape[0] - 1, 1), c), -1, 0)

    def product(self, c1: Any, c2: Any) -> Any:
        if self.module is polynomial:
            return np.convolve(c1, c2)
        return matrix_product(self["mul"], c1.shape[0] + c2.shape[0] - 1, c1, c2)

    def _register_values(self) -> None:
        @forward(of=self["vander"])
        def vander(x: Any, deg: Any) -> Linearised:
            columns = call(self["vander"], x, deg)
            slopes = self.derivative(traced(call(np.eye, columns.shape[-1], dtype=columns.dtype)))
            return columns, lambda dx: columns[..., : slopes.shape[0]] @ slopes * traced(dx)[..., None]

        @composition(of=self["val"])
        def value(x: Any, c: Any, tensor: Any = True) -> Any:
            return self.value(x, c, tensor)

        @composition(of=self["fit"])
        def fit(x: Any, y: Any, deg: Any, rcond: Any = None, w: Any = None) -> Any:
            return (
                fitted(call(self["vander"], floats(x), deg), y, rcond, w)
                if ops.is_scalar(deg)
                else NotImplemented
            )

    def _register_grids(self, suffix: str) -> None:
        @composition(of=self["val" + suffix])
        def at_points(*args: Any) -> Any:
            first, *rest, c = args
            return functools.reduce(lambda c, x: self.value(x, c, False), rest, self.value(first, c))

        @composition(of=self["grid" + suffix])
        def on_grid(*args: Any) -> Any:
            return functools.reduce(lambda c, x: self.value(x, c), args[:-1], args[-1])

        @composition(of=self["vander" + suffix])
        def vander(*args: Any) -> Any:
            result, *rest = (call(self["vander"], floats(x), args[-1][k]) for k, x in enumerate(args[:-1]))
            for columns in rest:
                result = (result[..., None] * columns[..., None, :]).reshape(*result.shape[:-1], -1)
            return result

    def _register_calculus(self) -> None:
        @composition(of=self["der"])
        def differentiate(c: Any, m: Any = 1, scl: Any = 1, axis: Any = 0) -> Any:
            result = np.moveaxis(floats(c), axis, 0)
            for _ in range(ops.static_int(m, "the order")):
                result = self.derivative(result * scl)
            return np.moveaxis(result, 0, axis)

        @composition(of=self["int"])
        def integrate(c: Any, m: Any = 1, k: Any = [], lbnd: Any = 0, scl: Any = 1, axis: Any = 0) -> Any:  # noqa: B006
            result, count = np.moveaxis(floats(c), axis, 0), ops.static_int(m, "the order")
            starts = resized(floats(k), count, 0)
            for step in range(count):
                result = np.moveaxis(matrix_product(self["int"], result.shape[0] + 1, result * scl), -1, 0)
                result = np.concatenate([result[:1] + starts[step] - self.value(lbnd, result), result[1:]])
            fixed = call(self["int"], constant(c), m, *stop_gradient((k, lbnd, scl)), axis)
            return unless_trimmed(np.moveaxis(result, 0, axis), fixed)

    def _register_arithmetic(self) -> None:
        def exactly(function: Any, compute: Callable[..., Any]) -> None:
            @composition(of=function)
            def untrimmed(*series: Any) -> Any:
                return like_library(compute(*map(floats, series)), function, *series)

        def linear(function: Any, growth: int) -> None:
            exactly(function, lambda c: matrix_product(function, c.shape[0] + growth, c))

        exactly(self["add"], _sum)
        exactly(self["sub"], lambda c1, c2: _sum(c1, -c2))
        exactly(self["mul"], self.product)
        exactly(
            self["line"], lambda off, scl: _sum(off, scl * traced(call(self["line"], 0.0, 1.0), scl.dtype))
        )
        linear(self["mulx"], 1)
        if self.module is not polynomial:
            linear(self["2poly"], 0)
            linear(getattr(self.module, f"poly2{self.prefix}"), 0)

        limit = options_of(self["pow"])["maxpower"]

        @composition(of=self["pow"])
        def power(c: Any, pow: Any, maxpower: Any = limit) -> Any:
            factors = [floats(c)] * ops.static_int(pow, "the power")
            result = functools.reduce(self.product, factors, np.ones_like(floats(c)[:1]))
            return like_library(result, self["pow"], c, pow=pow, maxpower=maxpower)

        @forward(of=self["div"], wrt=(0, 1))
        def divide(c1: Any, c2: Any) -> Linearised:
            result = call(self["div"], c1, c2)
            return result, self.division_differential(floats(c1), floats(c2), *result)

    def division_differential(self, c1: Any, c2: Any, quotient: Any, remainder: Any) -> Callable[..., Any]:
        """The tangents of the quotient and of the remainder solve one triangular system."""
        length, degree = c1.shape[0], c2.shape[0] - 1
        unless_trimmed(resized(quotient, call(max, length - degree, 0), 0), quotient)
        demand_derivative(c2[-1] != 0, "the divisor's highest coefficient is zero", "leave it out")
        if reach.results().is_used(1):
            unless_trimmed(resized(remainder, call(max, degree, 1), 0), remainder)
        identity = traced(call(np.eye, length, dtype=c2.dtype))
        multiples = matrix_product(self["mul"], length, c2, identity[: length - degree, : length - degree])
        system = np.concatenate([identity[:degree], multiples]).T

        def differential(d1: Any, d2: Any) -> Any:
            both = np.linalg.solve(
                system, floats(d1) - resized(self.product(quotient, floats(d2)), length, 0)
            )
            return resized(both[degree:], quotient.shape[0], 0), resized(both[:degree], remainder.shape[0], 0)

        return differential

    def _register_roots(self) -> None:
        @composition(of=self["fromroots"])
        def from_roots(roots: Any) -> Any:
            return with_roots(self["fromroots"], roots)

        @forward_in_complex(of=self["roots"])
        def find_roots(c: Any) -> Linearised:
            return linearised_roots(self["roots"], self["vander"], self["der"], c)

        @composition(of=self["companion"])
        def companion(c: Any) -> Any:
            """Its last column is linear in the coefficients over the highest."""
            c = floats(c)
            ones = np.ones_like(constant(c))
            base = call(self["companion"], np.concatenate([0 * ones[1:], ones[:1]]))
            result = base + (call(self["companion"], ones) - base) * (c[:-1] / c[-1])[:, None]
            return like_library(result, self["companion"], c)


_POWERS = _Basis(polynomial, "poly")


def _weighted(module: Any, prefix: str, weight: Callable[[Any], Any]) -> None:
    composition(of=_Basis(module, prefix)["weight"])(lambda x: weight(traced(x)))


_weighted(chebyshev, "cheb", lambda x: 1 / (np.sqrt(1 + x) * np.sqrt(1 - x)))
_weighted(legendre, "leg", lambda x: x * 0.0 + 1.0)
_weighted(laguerre, "lag", lambda x: np.exp(-x))
_weighted(hermite, "herm", lambda x: np.exp(-x * x))
_weighted(hermite_e, "herme", lambda x: np.exp(-x * x / 2))


@composition(of=polynomial.polyvalfromroots)
def polyvalfromroots(x: Any, r: Any, tensor: Any = True) -> Any:
    roots = floats(r)[(..., *[None] * (traced(x).ndim if tensor else 0))]
    return (traced(x) - roots).prod(0)


def _rising(p: Any) -> Any:
    """The older functions put the highest coefficient first."""
    return floats(p)[::-1]


@composition(of=np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    count = traced(x).shape[0] if N is None else N
    columns = _POWERS.columns(x, count + 1)[:, :-1]
    return columns if increasing else columns[:, ::-1]


@composition(of=np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    return _sum(_rising(a1), _rising(a2))[::-1]


@composition(of=np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return _sum(_rising(a1), -_rising(a2))[::-1]


@composition(of=np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return like_library(np.convolve(floats(a1), floats(a2)), np.polymul, a1, a2)


@forward(of=np.polydiv, wrt=(0, 1))
def polydiv(u: Any, v: Any) -> Linearised:
    result = call(np.polydiv, u, v)
    differential = _POWERS.division_differential(*map(_rising, (u, v, *result)))
    return result, lambda du, dv: tuple(map(_rising, differential(_rising(du), _rising(dv))))


@composition(of=np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    result = floats(p)
    for _ in range(ops.static_int(m, "the order")):
        result = result[:-1] * traced(call(np.arange, result.shape[0] - 1, 0, -1))
    return result


@composition(of=np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    result, count = floats(p), ops.static_int(m, "the order")
    starts = floats(0.0 if k is None else k)
    for step in range(count):
        raised = result / traced(call(np.arange, result.shape[0], 0, -1))
        result = np.append(raised, starts[step * (starts.size != 1)])
    return result


@composition(of=np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, w: Any = None, cov: Any = False) -> Any:
    basis = vander(x, call(int, deg) + 1)
    c = fitted(basis, y, rcond, w)
    if not cov:
        return c
    call(np.polyfit, *stop_gradient((x, y, deg, rcond)), w=stop_gradient(w), cov=cov)  # it may raise
    weights = 1 if w is None else traced(w)
    weighted, squares = (basis.T * weights).T, (abs((basis @ c - floats(y)).T * weights) ** 2).sum(-1)
    variance = 1 if cov == "unscaled" else squares / (basis.shape[0] - basis.shape[1])
    lengths = np.linalg.norm(constant(weighted), axis=0)
    unscaled = np.linalg.inv((weighted / lengths).T @ (weighted / lengths)) / np.outer(lengths, lengths)
    return c, unscaled[(..., *[None] * (c.ndim - 1))] * variance


@forward_in_complex(of=np.roots)
def roots(p: Any) -> Linearised:
    return linearised_roots(np.roots, polynomial.polyvander, polynomial.polyder, p, _rising)


@composition_in_complex(of=np.poly)
def poly(seq_of_zeros: Any) -> Any:
    given = traced(seq_of_zeros)
    flags = in_complex(np.poly, constant(given))[1]
    zeros = in_complex(np.linalg.eigvals, given)[0] if given.ndim == 2 else given
    return as_complex(with_roots(polynomial.polyfromroots, zeros))[::-1], flags
