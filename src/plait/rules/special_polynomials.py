"""Rules for the orthogonal polynomials and hypergeometric functions of `scipy.special`, by their argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.rules.bases import demand_derivative
from plait.rules.special_slopes import elementwise, special


def _by_lower_degree(name: str, parameters: int, slope: Callable[..., Any]) -> None:
    """`slope` takes the degree, which is never zero, and the other arguments."""

    def unless_constant(y: Any, n: Any, *args: Any) -> Any:
        demand_derivative(~(n < 0), f"`{name}` has no derivative rule for a negative degree", "reflect it")
        return np.where(n == 0, 0, slope(np.where(n == 0, 1, n), *args))

    elementwise(name, *[None] * (1 + parameters), unless_constant)


def _legendre(n: Any, x: Any) -> Any:
    return special.eval_gegenbauer(n - 1, 1.5, x)


def _first_kind(n: Any, x: Any) -> Any:
    return n * special.eval_chebyu(n - 1, x)


def _second_kind(n: Any, x: Any) -> Any:
    return 2 * special.eval_gegenbauer(n - 1, 2.0, x)


def _jacobi(n: Any, a: Any, b: Any, x: Any) -> Any:
    return (n + a + b + 1) / 2 * special.eval_jacobi(n - 1, a + 1, b + 1, x)


_by_lower_degree("eval_legendre", 0, _legendre)
_by_lower_degree("eval_sh_legendre", 0, lambda n, x: 2 * _legendre(n, 2 * x - 1))
_by_lower_degree("eval_chebyt", 0, _first_kind)
_by_lower_degree("eval_sh_chebyt", 0, lambda n, x: 2 * _first_kind(n, 2 * x - 1))
_by_lower_degree("eval_chebyc", 0, lambda n, x: _first_kind(n, x / 2))
_by_lower_degree("eval_chebyu", 0, _second_kind)
_by_lower_degree("eval_sh_chebyu", 0, lambda n, x: 2 * _second_kind(n, 2 * x - 1))
_by_lower_degree("eval_chebys", 0, lambda n, x: _second_kind(n, x / 2) / 2)
_by_lower_degree("eval_gegenbauer", 1, lambda n, a, x: 2 * a * special.eval_gegenbauer(n - 1, a + 1, x))
_by_lower_degree("eval_jacobi", 2, _jacobi)
_by_lower_degree(
    "eval_sh_jacobi",
    2,
    lambda n, p, q, x: 2 * _jacobi(n, p - q, q - 1, 2 * x - 1) / special.binom(2 * n + p - 1, n),
)
_by_lower_degree("eval_hermite", 0, lambda n, x: 2 * n * special.eval_hermite(n - 1, x))
_by_lower_degree("eval_hermitenorm", 0, lambda n, x: n * special.eval_hermitenorm(n - 1, x))
_by_lower_degree("eval_laguerre", 0, lambda n, x: -special.eval_genlaguerre(n - 1, 1.0, x))
_by_lower_degree("eval_genlaguerre", 1, lambda n, a, x: -special.eval_genlaguerre(n - 1, a + 1, x))


def _unless_zero(factor: Any, rest: Any) -> Any:
    """A series that has ended has no slope, whatever the next one does."""
    return np.where(factor == 0, 0, factor * np.where(factor == 0, 0, rest))


elementwise("hyp0f1", None, lambda y, b, x: special.hyp0f1(b + 1, x) / b)
elementwise("hyp1f1", None, None, lambda y, a, b, x: _unless_zero(a, special.hyp1f1(a + 1, b + 1, x) / b))
elementwise("hyperu", None, None, lambda y, a, b, x: _unless_zero(-a, special.hyperu(a + 1, b + 1, x)))
elementwise(
    "hyp2f1",
    *(None, None, None),
    lambda y, a, b, c, x: _unless_zero(a * b, special.hyp2f1(a + 1, b + 1, c + 1, x) / c),
)
