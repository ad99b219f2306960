"""Run-time checks that a result does not depend on the arbitrary part of a basis."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.errors import CompileError
from plait.capture.numpy import operands as ops
from plait.capture.numpy.composing import traced
from plait.capture.numpy.ufuncs import require_all
from plait.capture.rules.registry import derivative
from plait.capture.tracers import new_array
from plait.graph.autodiff import reach
from plait.ir.dtypes import BOOL
from plait.rules.common import Linearised, adjoint, call, epsilon

Complaint = tuple[str, str]
"""A cause and its fix."""


def demand_derivative(condition: Any, cause: str, fix: str) -> None:
    require_all(ops.value_of(condition, BOOL), lambda: CompileError(cause, fix))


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
        weights = 1 / np.sqrt(traced(call(np.arange, 1, g.shape[-1] + 1), g.real.dtype))
        mixture = np.where(is_free, weights, 0)[..., None]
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
