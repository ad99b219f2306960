"""Python's `statistics`. It computes with exact fractions, so it is called, except under a derivative."""

from __future__ import annotations

import functools
import statistics
from typing import Any

import numpy as np

from plait.capture.core import lists
from plait.capture.core import operands as ops
from plait.capture.core.number_forms import Number, is_mixed
from plait.capture.core.table import implements
from plait.capture.core.trace import assume, builder, current, require
from plait.capture.core.tracers import Array
from plait.capture.python import iteration, protocols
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


def _type_of_items(data: Any) -> type | None:
    """It is the result's too. None unless all are floats of one type."""
    if isinstance(data, Array):
        return np.float64
    if (rows := lists.growing(data)) is None:
        kinds = {None if is_mixed(x) else protocols.type_of(x) for x in data}
    else:
        kinds = set(rows.form.item.types) if isinstance(rows.form.item, Number) else set()
    return next((x for x in (float, np.float64) if kinds == {x}), None)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    language = current().language
    args = tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)
    is_simple = function in _FORMULAE and len(args) == 1 and not kwargs and isinstance(args[0], Array | list)
    if is_simple and current().differentiating:
        values, (formula, lost) = language.call(np.asarray, args, {}), _FORMULAE[function]
        kind = float if function is statistics.fmean or formula is np.std else _type_of_items(args[0])
        if kind and isinstance(values, Array) and (values.ndim, values.dtype) == (1, FLOAT64):
            is_enough = builder().compare("less", lost, ops.to_size(values.size))
            require(is_enough, lambda: statistics.StatisticsError("there are too few data points"))
            is_finite = language.call(np.all, (language.call(np.isfinite, (values,), {}),), {})
            cause = f"`statistics.{function.__name__}` is differentiated at a number that is not finite"
            assume(ops.value_of(is_finite), cause, "use NumPy's function")
            result = language.call(formula, (values,), {"ddof": lost} if lost else {})
            return result if kind is np.float64 else language.call(float, (result,), {})
    return language.call_library(function, args, kwargs, may_raise=True)


for _function in (*_FORMULAE, *(getattr(statistics, name) for name in _OTHERS.split())):
    implements(_function)(functools.partial(_call, _function))
