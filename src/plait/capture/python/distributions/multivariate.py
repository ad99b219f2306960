"""The multivariate normal and the Dirichlet. As in SciPy, making one checks its parameters."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative
from plait.capture.core.tracers import Opaque, Tracer
from plait.capture.numpy.composing import demand, traced
from plait.capture.python.distributions.terms import (
    LOG_ROOT_TAU,
    call,
    doubles,
    finished,
    held_still,
    reals,
    special,
)
from plait.ir import sizes

_LEAST_SHARE = 1e6 * np.finfo(np.float64).eps
"""To SciPy, an eigenvalue below this share of the largest is zero."""


def _is_one(extent: Any) -> bool:
    return not sizes.differ(extent, 1) and ops.static_size(extent, "whether an axis has length 1") == 1


def _squeezed(x: Any) -> Any:
    return finished(np.squeeze(traced(x)))


def _demand_definite(spectrum: Any) -> None:
    rounding = _LEAST_SHARE * abs(spectrum).max()
    demand(spectrum >= -rounding, "the covariance must be symmetric positive semidefinite")
    message = "the covariance must be symmetric positive definite, unless `allow_singular` is set"
    demand(spectrum > rounding, message, np.linalg.LinAlgError)


@dataclasses.dataclass
class MultivariateNormal:
    mean: Any
    whitening: Any
    """What turns deviations, as rows, into standard ones: a matrix, or a diagonal."""
    log_determinant: Any

    @classmethod
    def made(
        cls, mean: Any = None, cov: Any = 1, allow_singular: Any = False, seed: Any = None
    ) -> MultivariateNormal:
        if isinstance(allow_singular, Tracer | Opaque) or allow_singular:
            raise NotNative
        cov = doubles(1 if cov is None else cov)
        mean = doubles(call(np.zeros, cov.shape[0] if cov.ndim > 1 else 1) if mean is None else mean)
        if _is_one(sizes.product(mean.extents)):
            mean, cov = mean.reshape(1), cov.reshape(1)
        if mean.ndim != 1 or cov.ndim > 2:
            raise NotNative
        for extent in cov.shape:
            demand(extent == mean.shape[0], "the shapes of `mean` and `cov` do not match")
        demand(np.isfinite(cov), "the covariance must not contain infs or NaNs")
        if cov.ndim < 2:
            variances = np.broadcast_to(cov, mean.shape)
            _demand_definite(held_still(variances))
            return cls(mean, 1 / np.sqrt(variances), np.log(variances).sum())
        _demand_definite(np.linalg.eigvalsh(held_still(cov)))
        factor = np.linalg.cholesky(cov)
        return cls(mean, np.linalg.inv(factor).T, 2 * np.log(np.diagonal(factor)).sum())

    def logpdf(self, x: Any) -> Any:
        points = doubles(x)
        if points.ndim < 2:
            points = points.reshape((-1, 1) if _is_one(self.mean.extents[0]) else (1, -1))
        deviations = points - self.mean
        if self.whitening.ndim == 2:
            standard = deviations @ self.whitening
        else:
            demand(deviations.shape[-1] == self.mean.shape[0], "the shapes of `x` and `mean` do not match")
            standard = deviations * self.whitening
        distance = (standard * standard).sum(-1)
        return _squeezed(-0.5 * (distance + self.log_determinant) - self.mean.shape[0] * LOG_ROOT_TAU)

    def pdf(self, x: Any) -> Any:
        return finished(np.exp(self.logpdf(x)))


@dataclasses.dataclass
class Dirichlet:
    alpha: Any

    @classmethod
    def made(cls, alpha: Any, seed: Any = None) -> Dirichlet:
        made = cls(reals(alpha))
        if cls._in_double_precision(made.alpha).ndim != 1:
            raise NotNative
        made._demand_positive()
        return made

    @staticmethod
    def _in_double_precision(x: Any) -> Any:
        """With narrower types, SciPy's result may be narrow too."""
        array = doubles(x)
        if traced(x).dtype not in (np.float64, np.int64, np.int32):
            raise NotNative
        return array

    def _demand_positive(self) -> None:
        demand(~(self.alpha.min() <= 0), "all parameters must be greater than 0")

    def logpdf(self, x: Any) -> Any:
        """The first axis has the shares, and may leave out the last of them."""
        shares, count = self._in_double_precision(x), self.alpha.shape[0]
        if shares.ndim not in (1, 2):
            raise NotNative
        self._demand_positive()
        given = shares.shape[0]
        demand((given == count) | (given + 1 == count), "`x` must be as long as `alpha`, or one shorter")
        completed = np.concatenate([shares, 1 - shares.sum(0, keepdims=True)])[:count]
        alpha = self.alpha if shares.ndim == 1 else self.alpha[:, None]
        demand(~(completed.min() < 0) & ~(completed.max() > 1), "each entry of `x` must lie between 0 and 1")
        demand((completed != 0) | ~(alpha < 1), "an entry of `x` must be positive if its alpha is below 1")
        demand(~(abs(completed.sum(0) - 1) > 1e-9), "the entries of `x` must add up to 1")
        log_volume = special.gammaln(self.alpha).sum() - special.gammaln(self.alpha.sum())
        return _squeezed(special.xlogy(alpha - 1, completed).sum(0) - log_volume)

    def pdf(self, x: Any) -> Any:
        return finished(np.exp(self.logpdf(x)))
