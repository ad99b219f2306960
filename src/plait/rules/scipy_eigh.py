"""Rules for the Hermitian eigenproblems of `scipy.linalg`. A subset is taken from the whole."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from plait.api.transforms.annotations import stop_gradient
from plait.capture.numpy.composing import traced
from plait.rules import spectra
from plait.rules.bases import demand_derivative
from plait.rules.common import call, constant, epsilon, hermitian_from
from plait.rules.modelling import counted
from plait.rules.signatures import composition, forward, named_by


@forward(of=scipy.linalg.eigh, wrt=(0, 1))
def eigh(
    a: Any,
    b: Any = None,
    lower: Any = True,
    eigvals_only: Any = False,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    **options: Any,
) -> Any:
    if subset_by_index is not None or subset_by_value is not None:
        return NotImplemented
    w, v = call(scipy.linalg.eigh, a, b, lower=lower, **options)
    v = spectra.chosen_eigenvectors(w, v)
    of_hermitian = spectra.eigh_differential(w, v, lower, b is not None)

    def differential(da: Any, db: Any = None) -> Any:
        tangents = of_hermitian(hermitian_from(da, lower), None if b is None else hermitian_from(db, lower))
        return tangents[0] if eigvals_only else tangents

    return w if eigvals_only else (w, v), differential


def _subset(whole: Any, found: Any, by_index: Any, by_value: Any) -> Any:
    """The part of a whole decomposition that SciPy has found by itself, with the signs that it chose."""
    has_vectors = isinstance(found, tuple | list)
    w, own = (x[0] if has_vectors else x for x in (whole, found))
    start = by_index[0] if by_value is None else call(int, (constant(w) <= constant(by_value[0])).sum())
    chosen = counted(start, start + own.shape[-1])
    if not has_vectors:
        return w[..., chosen]
    v = whole[1][..., chosen]
    signs = np.sign((constant(v).conj() * found[1]).real.sum(-2, keepdims=True))
    is_same = abs(constant(v) * signs - found[1]) <= epsilon(v) ** 0.25 * abs(found[1]).max(initial=0)
    cause = "eigenvalues are equal or nearly so, and the vectors of a subset of them are arbitrary"
    demand_derivative(is_same, cause, "compute all of the vectors")
    return w[..., chosen], v * signs


@composition(of=scipy.linalg.eigh, like=eigh)
def some_of_eigh(
    a: Any, b: Any = None, subset_by_index: Any = None, subset_by_value: Any = None, **options: Any
) -> Any:
    subset = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    if (subset_by_index is None and subset_by_value is None) or (
        traced(a).ndim > 2 and subset_by_index is None
    ):
        return NotImplemented
    found = call(scipy.linalg.eigh, *stop_gradient((a, b)), **stop_gradient(subset), **options)
    return _subset(call(scipy.linalg.eigh, a, b, **named_by(eigh, options)), found, *subset.values())


@composition(of=scipy.linalg.eigvalsh, like=eigh)
def eigvalsh(a: Any, **options: Any) -> Any:
    return call(scipy.linalg.eigh, a, eigvals_only=True, **options)


def _tridiagonal(d: Any, e: Any) -> Any:
    return np.diag(traced(d)) + np.diag(traced(e), 1) + np.diag(traced(e), -1)


@forward(of=scipy.linalg.eigh_tridiagonal, wrt=(0, 1))
def eigh_tridiagonal(
    d: Any, e: Any, eigvals_only: Any = False, select: Any = "a", select_range: Any = None, **options: Any
) -> Any:
    if traced(d).ndim > 1 or traced(e).ndim > 1 or select != "a":
        return NotImplemented
    w, v = call(scipy.linalg.eigh_tridiagonal, d, e, **({} if eigvals_only else options))
    v = spectra.chosen_eigenvectors(w, v)
    differential, part = spectra.eigh_differential(w, v, True), 0 if eigvals_only else slice(None)
    return (w, v)[part], lambda dd, de: differential(_tridiagonal(dd, de))[part]


@composition(of=scipy.linalg.eigh_tridiagonal)
def some_of_tridiagonal(
    d: Any, e: Any, eigvals_only: Any = False, select: Any = "a", select_range: Any = None, **options: Any
) -> Any:
    if traced(d).ndim > 1 or traced(e).ndim > 1 or select not in ("i", "v"):
        return NotImplemented
    given = stop_gradient((d, e, eigvals_only, select, select_range))
    found = call(scipy.linalg.eigh_tridiagonal, *given, **options)
    whole = call(scipy.linalg.eigh_tridiagonal, d, e, eigvals_only)
    return _subset(whole, found, select_range, select_range if select == "v" else None)


@composition(of=scipy.linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(d: Any, e: Any, select: Any = "a", select_range: Any = None, **options: Any) -> Any:
    return call(scipy.linalg.eigh_tridiagonal, d, e, True, select, select_range, **options)
