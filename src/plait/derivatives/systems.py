"""Makes the rules of a function that solves `A x = b`, whichever way it is told about `A`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plait.capture.numpy.composing import traced
from plait.capture.rules.registry import derivative
from plait.derivatives.common import Linearised, call, summed_to


@dataclass
class System:
    solve: Callable[[Any], Any]
    solve_adjoint: Callable[[Any], Any]
    change: Callable[[Any], Any]
    """The tangent of `A`, from that of the solver's first argument."""


def solver(function: Any) -> Callable[[Callable[..., System]], Callable[..., System]]:
    """Decorates a function of all the solver's arguments but `b`."""

    def register(describe: Callable[..., System]) -> Callable[..., System]:
        @derivative(of=function, wrt=(0, 1), mode="forward")
        def solve(a: Any, b: Any, *args: Any, **options: Any) -> Linearised:
            x, system = call(function, a, b, *args, **options), describe(a, *args, **options)

            def differential(da: Any, db: Any) -> Any:
                if traced(b).ndim > 1:
                    return system.solve(traced(db) - system.change(da) @ x)
                return system.solve(traced(db)[..., None] - system.change(da) @ x[..., None])[..., 0]

            return x, differential

        @derivative(of=function, wrt=1)
        def solve_for_right_side(a: Any, b: Any, *args: Any, **options: Any) -> Linearised:
            solve_adjoint = describe(a, *args, **options).solve_adjoint

            def pullback(g: Any) -> Any:
                is_vector = traced(b).ndim == 1
                return summed_to(solve_adjoint(g[..., None])[..., 0] if is_vector else solve_adjoint(g), b)

            return call(function, a, b, *args, **options), pullback

        return describe

    return register
