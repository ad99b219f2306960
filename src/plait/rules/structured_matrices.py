"""Rules for the matrices that `scipy.linalg` builds from vectors and blocks, and for their solvers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.numpy.composing import traced
from plait.rules.common import call, constant, eye_like
from plait.rules.rearranging import rearranged
from plait.rules.signatures import composition


def _built(function: Any, *sources: Any) -> Any:
    return rearranged(functools.partial(call, function), *sources)


@composition(of=scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    return _built(scipy.linalg.block_diag, *arrs)


@composition(of=scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    return _built(scipy.linalg.toeplitz, c, traced(c).conj() if r is None else r)


@composition(of=scipy.linalg.circulant)
def circulant(c: Any) -> Any:
    return _built(scipy.linalg.circulant, c)


@composition(of=scipy.linalg.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    return _built(scipy.linalg.hankel, c, *[] if r is None else [r])


@composition(of=scipy.linalg.leslie)
def leslie(f: Any, s: Any) -> Any:
    return _built(scipy.linalg.leslie, f, s)


@composition(of=scipy.linalg.convolution_matrix)
def convolution_matrix(a: Any, n: Any, mode: Any = "full") -> Any:
    return rearranged(lambda labels: call(scipy.linalg.convolution_matrix, labels, n, mode), a)


@composition(of=scipy.linalg.diagsvd)
def diagsvd(s: Any, M: Any, N: Any) -> Any:
    return rearranged(lambda labels: call(scipy.linalg.diagsvd, labels, M, N), s)


@composition(of=scipy.linalg.companion)
def companion(a: Any) -> Any:
    fixed = call(scipy.linalg.companion, constant(a))
    top = -traced(a)[..., None, 1:] / traced(a)[..., None, :1]
    return np.concatenate([top, fixed[..., 1:, :]], -2)


@composition(of=scipy.linalg.fiedler)
def fiedler(a: Any) -> Any:
    if traced(a).ndim != 1:
        return NotImplemented
    gaps = traced(a)[:, None] - traced(a)
    return np.where(eye_like(gaps) == 0, abs(gaps), 0)


@composition(of=scipy.linalg.khatri_rao)
def khatri_rao(a: Any, b: Any) -> Any:
    products = traced(a)[..., :, None, :] * traced(b)[..., None, :, :]
    return products.reshape(*products.shape[:-3], -1, products.shape[-1])


def _dense_toeplitz(c_or_cr: Any, right: Any) -> Any:
    sides = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    is_plain = all(traced(x).ndim == 1 for x in sides) and traced(right).ndim <= 2
    return toeplitz(*sides) if is_plain else NotImplemented


@composition(of=scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any) -> Any:
    matrix = _dense_toeplitz(c_or_cr, b)
    return matrix if matrix is NotImplemented else np.linalg.solve(matrix, traced(b))


@composition(of=scipy.linalg.matmul_toeplitz)
def matmul_toeplitz(c_or_cr: Any, x: Any) -> Any:
    matrix = _dense_toeplitz(c_or_cr, x)
    return matrix if matrix is NotImplemented else matrix @ traced(x)


@composition(of=scipy.linalg.solve_circulant)
def solve_circulant(c: Any, b: Any) -> Any:
    if traced(c).ndim != 1:
        return NotImplemented
    fixed = call(scipy.linalg.solve_circulant, constant(c), constant(b))  # it raises for a singular matrix
    spectrum = np.fft.fft(traced(c)).reshape(-1, *[1] * (traced(b).ndim - 1))
    x = np.fft.ifft(np.fft.fft(traced(b), axis=0) / spectrum, axis=0)
    return x if fixed.dtype.kind == "c" else x.real
