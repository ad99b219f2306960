"""Python's `statistics`. It computes with exact fractions, so it is called, except under a derivative."""

from __future__ import annotations

import functools
import statistics
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import implements
from plait.capture.core.trace import builder, current, require
from plait.capture.core.tracers import Array
from plait.capture.python import iteration
from plait.ir.dtypes import FLOAT64

_FORMULAE: dict[Any, tuple[Any, int]] = {
    statistics.mean: (np.mean, 0),
    statistics.fmean: (np.mean, 0),
    statistics.median: (np.median, 0),
    statistics.pvariance: (np.var, 0),
    statistics.variance: (np.var, 1),
    statistics.pstdev: (np.std, 0),
    statistics.stdev: (np.std, 1),
}
"""With the degrees of freedom that each loses."""
_OTHERS = "geometric_mean harmonic_mean median_low median_high mode quantiles covariance correlation"


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    language = current().language
    args = tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)
    is_simple = function in _FORMULAE and len(args) == 1 and not kwargs and isinstance(args[0], Array | list)
    if is_simple and current().differentiating:
        values, (formula, lost) = language.call(np.asarray, args, {}), _FORMULAE[function]
        if isinstance(values, Array) and (values.ndim, values.dtype) == (1, FLOAT64):
            is_enough = builder().compare("less", lost, ops.to_size(values.size))
            require(is_enough, lambda: statistics.StatisticsError("there are too few data points"))
            result = language.call(formula, (values,), {"ddof": lost} if lost else {})
            is_numpys = isinstance(args[0], Array) and function is not statistics.fmean
            return result if is_numpys and formula is not np.std else language.call(float, (result,), {})
    return language.call_library(function, args, kwargs, may_raise=True)


for _function in (*_FORMULAE, *(getattr(statistics, name) for name in _OTHERS.split())):
    implements(_function)(functools.partial(_call, _function))
