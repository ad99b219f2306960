"""Run-time checks that a result does not depend on the arbitrary part of a basis.

They look at cotangents, so they ask for a trial pass in reverse mode. In it the rules choose another basis,
since at LAPACK's, which is often the identity, a result that depends on the choice may be stationary.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError
from plait.capture.core.registry import derivative
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import new_array
from plait.capture.numpy.composing import traced
from plait.capture.numpy.ufuncs import require_all
from plait.graph.autodiff import reach, trial_pass
from plait.graph.autodiff.prepare import Mode
from plait.ir.dtypes import BOOL
from plait.rules.common import Linearised, adjoint, call, epsilon, inverse_unless

Complaint = tuple[str, str]
"""A cause and its fix."""


def demand_derivative(condition: Any, cause: str, fix: str) -> None:
    require_all(ops.value_of(condition, BOOL), lambda: CompileError(cause, fix))


def check_in(mode: Mode, places: Any, complaint: Complaint) -> None:
    """Asks for a trial pass if any place is set. It is for a rule, outside its linear map."""
    location = builder().location

    def refuse(is_met: Any) -> None:
        builder().location = location
        cause = f"only {mode} mode, which cannot run this function, can rule out that {complaint[0]}"
        demand_derivative(~traced(new_array(is_met)), cause, complaint[1])

    trial_pass.ask_for(builder(), mode, ops.value_of(places, BOOL), refuse)


def is_users_call() -> bool:
    """As opposed to one that a built-in rule has made, and that a higher derivative meets."""
    return not any(x.is_builtin and x.kind != "composition" for x in current().rules_in_use[:-1])


def check_if_used(position: int, axis: int, is_free: Any, complaint: Complaint, is_rare: bool = True) -> None:
    """Asks for a trial pass if free vectors of that result are used. Reverse mode makes one only if rare."""
    results = reach.results()
    if results.is_used(position) and (trial_pass.is_in_use("forward") or (is_rare and is_users_call())):

        def ask() -> None:
            used = used_along(results, position, axis)[..., : is_free.shape[-1]]
            check_in("reverse", is_free & used, complaint)

        results.checks.append(ask)


def _uneven(basis: Any) -> Any:
    """A weight for each column."""
    return 1 / np.sqrt(traced(call(np.arange, 1, basis.shape[-1] + 1), basis.real.dtype))


def mixed_in_groups(basis: Any, groups: Any) -> Any:
    """In a trial pass, the leading columns with the same label are reflected among themselves."""
    if not trial_pass.is_running():
        return basis
    mixed, count = basis.copy(), groups.shape[-1]
    is_same, weights = groups[..., None] == groups[..., None, :], _uneven(basis)[:count]
    is_same = is_same & (is_same.sum(-1, keepdims=True) > 1)
    rows = np.where(is_same, weights, 0)
    squares = (rows * rows).sum(-1, keepdims=True)
    mixed[..., :count] -= (
        2 * basis[..., :count] @ (rows * weights[:, None] * inverse_unless(squares == 0, squares))
    )
    return mixed


def mixed_together(basis: Any, is_free: Any) -> Any:
    """In a trial pass, the free columns are reflected among themselves, if there are several."""
    if not trial_pass.is_running():
        return basis
    row = np.where(is_free & (is_free.sum(-1, keepdims=True) > 1), _uneven(basis), 0)[..., None, :]
    square = (row * row).sum(-1, keepdims=True)
    return basis - 2 * (basis @ adjoint(row)) * row * inverse_unless(square == 0, square)


def used_along(results: reach.Results, position: int, axis: int | None = None) -> Any:
    """Which elements of a result are used, or which of its vectors along an axis."""
    mask = traced(new_array(results.used(position)))
    return mask if axis is None else mask.any(axis)


def with_complement(basis: Any, tangent: Any) -> Any:
    """The columns that only complete a basis turn as little as keeps them orthogonal."""
    count = tangent.shape[-1]
    turn = -basis[..., :count] @ (adjoint(tangent) @ basis[..., count:])
    whole = np.zeros_like(basis)
    whole[..., :count], whole[..., count:] = tangent, turn
    return whole


def _rounding(basis: Any, cotangent: Any) -> Any:
    """Far more than rounding leaves of a product of their columns that should vanish."""
    first, second = (
        abs(x).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0) for x in (basis, cotangent)
    )
    return epsilon(basis) ** 0.5 * first * second


def _in_pairs(tangents: Any, bases: Any, is_free: Any, complaint: Complaint) -> Any:
    return tuple(x.copy() for x in tangents)


@derivative(of=_in_pairs, wrt=0)
def _check_pairs(tangents: Any, bases: Any, is_free: Any, complaint: Complaint) -> Linearised:
    def pullback(cotangents: Any) -> Any:
        turn = sum(adjoint(basis) @ g for basis, g in zip(bases, cotangents))
        is_felt = abs(turn - adjoint(turn)) > sum(map(_rounding, bases, cotangents))
        demand_derivative(~(is_free & is_felt), *complaint)
        return cotangents

    return _in_pairs(tangents, bases, is_free, complaint), pullback


def free_in_pairs(tangents: Any, bases: Any, is_free: Any, complaint: Complaint) -> Any:
    """The same tangents. Reverse mode checks that a free pair of columns may turn, in all bases at once."""
    return call(_in_pairs, tangents, stop_gradient(bases), is_free, complaint)


def _together(tangent: Any, basis: Any, is_free: Any, complaint: Complaint) -> Any:
    return tangent.copy()


@derivative(of=_together, wrt=0)
def _check_together(tangent: Any, basis: Any, is_free: Any, complaint: Complaint) -> Linearised:
    def pullback(g: Any) -> Any:
        # One uneven mixture of the columns stands for all pairs, of which there may be far too many.
        mixture = np.where(is_free, _uneven(g), 0)[..., None]
        mixed, limit = g @ mixture, _rounding(basis, g)
        inside = adjoint(basis) @ mixed
        turn = inside - adjoint(g) @ (basis @ mixture)
        demand_derivative(~(is_free[..., None] & (abs(turn) > limit)), *complaint)
        demand_derivative(~(abs(mixed - basis @ inside) > limit), *complaint)
        return g

    return tangent.copy(), pullback


def free_together(tangent: Any, basis: Any, is_free: Any, complaint: Complaint) -> Any:
    """The same tangent. Reverse mode checks that the free columns may be any at right angles to the rest."""
    return call(_together, tangent, stop_gradient(basis), is_free, complaint)
