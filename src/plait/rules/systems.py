"""Makes the rules of a function that solves `A x = b`, whichever way it is told about `A`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plait.capture.numpy.composing import traced
from plait.rules.common import Linearised, call, summed_to
from plait.rules.signatures import forward, named_by, reverse


@dataclass
class System:
    solve: Callable[[Any], Any]
    solve_adjoint: Callable[[Any], Any]
    change: Callable[[Any], Any]
    """The tangent of `A`, from that of the solver's first argument."""


def solver(
    function: Any, has_batches: bool = True
) -> Callable[[Callable[..., System]], Callable[..., System]]:
    """Decorates a function of the solver's first argument and of its options.

    Without batches, the first axis of `b` is solved for, however many it has.
    """

    def by_columns(solve: Callable[..., Any], b: Any, *arrays: Any) -> Any:
        if traced(b).ndim == 1:
            return solve(*(traced(x)[..., None] for x in arrays))[..., 0]
        if traced(b).ndim == 2 or has_batches:
            return solve(*map(traced, arrays))
        return solve(*(traced(x).reshape(traced(b).shape[0], -1) for x in arrays)).reshape(traced(b).shape)

    def register(describe: Callable[..., System]) -> Callable[..., System]:
        @forward(of=function, wrt=(0, 1), like=describe)
        def solve(a: Any, b: Any, **options: Any) -> Linearised:
            x, system = call(function, a, b, **options), describe(a, **named_by(describe, options))
            return x, lambda da, db: by_columns(
                lambda x, db: system.solve(db - system.change(da) @ x), b, x, db
            )

        @reverse(of=function, wrt=1, like=describe)
        def solve_for_right_side(a: Any, b: Any, **options: Any) -> Linearised:
            solve_adjoint = describe(a, **named_by(describe, options)).solve_adjoint
            return call(function, a, b, **options), lambda g: summed_to(by_columns(solve_adjoint, b, g), b)

        return describe

    return register
