"""Rules for the distances of `scipy.spatial`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import spatial, special
from scipy.spatial import distance

from plait.capture.numpy.composing import traced
from plait.rules.common import call
from plait.rules.modelling import counted, inexact, modelled


def _length(x: Any) -> Any:
    return np.linalg.norm(x, axis=-1)


def _root(total: Any, power: Any) -> Any:
    """The distance from a point to itself has no slope."""
    return np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / power))


def minkowski_length(gap: Any, p: Any, weights: Any = 1) -> Any:
    is_largest = np.isinf(traced(p, float))
    power, size = np.where(is_largest, 2, p), abs(gap)
    terms = np.where(power == 2, gap**2, np.where(gap == 0, 0, np.where(gap == 0, 1, size) ** power))
    return np.where(is_largest, (size * (weights != 0)).max(-1), _root((weights * terms).sum(-1), power))


def _between(
    u: Any, v: Any, metric: Any, p: Any = 2, w: Any = None, variances: Any = None, inverse: Any = None
) -> Any:
    """The coordinates lie along the last axis."""
    if "c" in (u.dtype.kind, v.dtype.kind):
        return NotImplemented
    u, v = traced(u, float), traced(v, float)
    gap, weights = u - v, 1 if w is None else inexact(w)
    if metric == "euclidean":
        return _length(gap) if w is None else _root((weights * gap**2).sum(-1), 2)
    if metric == "sqeuclidean":
        return (weights * gap**2).sum(-1)
    if metric == "cityblock":
        return (weights * abs(gap)).sum(-1)
    if metric == "chebyshev" and w is None:
        return abs(gap).max(-1)
    if metric == "minkowski":
        return minkowski_length(gap, p, weights)
    if metric == "seuclidean" and variances is not None:
        return _length(gap / np.sqrt(inexact(variances)))
    if metric == "mahalanobis" and inverse is not None:
        return _root((gap @ inexact(inverse) * gap).sum(-1), 2)
    if metric == "braycurtis":
        return (weights * abs(gap)).sum(-1) / (weights * abs(u + v)).sum(-1)
    if metric in ("cosine", "correlation") and w is None:
        if metric == "correlation":
            u, v = u - u.mean(-1, keepdims=True), v - v.mean(-1, keepdims=True)
        return 1 - (u * v).sum(-1) / (_length(u) * _length(v))
    return NotImplemented


@modelled(of=distance.cdist)
def cdist(
    a: Any, b: Any, metric: Any = "euclidean", p: Any = 2, w: Any = None, V: Any = None, VI: Any = None
) -> Any:
    return _between(traced(a)[:, None], traced(b), metric, p, w, V, VI)


@modelled(of=distance.pdist)
def pdist(x: Any, metric: Any = "euclidean", p: Any = 2, w: Any = None, V: Any = None, VI: Any = None) -> Any:
    x = traced(x)
    rows, columns = call(np.triu_indices, x.shape[0], 1)
    return _between(x[rows], x[columns], metric, p, w, V, VI)


def _of_one_pair(metric: str) -> None:
    @modelled(of=getattr(distance, metric))
    def between(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
        return _between(traced(u), traced(v), metric, p, w)


for _metric in "euclidean sqeuclidean cityblock chebyshev minkowski braycurtis cosine correlation".split():  # noqa: SIM905
    _of_one_pair(_metric)


@modelled(of=distance.mahalanobis)
def mahalanobis(u: Any, v: Any, inverse: Any) -> Any:
    return _between(traced(u), traced(v), "mahalanobis", inverse=np.atleast_2d(traced(inverse)))


@modelled(of=spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2, threshold: Any = 1_000_000) -> Any:
    return cdist(x, y, "minkowski", p)


@modelled(of=distance.squareform)
def squareform(x: Any, force: Any = "no", checks: Any = True) -> Any:
    x = inexact(x)
    if x.ndim == 2:
        return x[call(np.triu_indices, x.shape[0], 1)]
    n = call(int, np.sqrt(2.0 * x.shape[0])) + 1
    rows, columns = counted(0, n)[:, None], counted(0, n)
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    # The diagonal reads a zero that is put first.
    place = np.where(low == high, 0, low * (2 * n - low - 3) // 2 + high)
    return np.concatenate([call(np.zeros, 1, x.dtype), x])[place]


@modelled(of=distance.jensenshannon)
def jensenshannon(p: Any, q: Any, base: Any = None, axis: Any = 0, keepdims: Any = False) -> Any:
    p, q = (x / x.sum(axis, keepdims=True) for x in (np.atleast_1d(inexact(x)) for x in (p, q)))
    terms = call(special.rel_entr, p, middle := (p + q) / 2) + call(special.rel_entr, q, middle)
    return _root(terms.sum(axis, keepdims=keepdims) / (2 if base is None else 2 * np.log(traced(base))), 2)
