"""Rules for changing a signal's rate by a ratio of integers, with zeros beyond its ends."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.signal

from plait.capture.numpy.composing import traced
from plait.rules import windows
from plait.rules.common import call
from plait.rules.modelling import counted, inexact, modelled

_TAPS_FOR_EACH_SIDE = 10  # of the filter that `resample_poly` designs, at the lower of the two rates


def _filtered(x: Any, taps: Any, up: Any, down: Any, axis: Any, delay: Any, count: Any) -> Any:
    """Each result meets only the taps that fall on samples, and not on the zeros between them."""
    place, steps = (counted(0, count) * down + delay)[:, None], counted(0, -(-taps.shape[0] // up))
    index, x = place // up - steps, np.moveaxis(x, axis, -1)
    weights = windows.extended(taps, 0, up, 0)[place % up + steps * up]
    samples = x[..., windows.folded(index, x.shape[-1], "nearest")]
    terms = np.where((index >= 0) & (index < x.shape[-1]), samples * weights, 0)
    return np.moveaxis(terms.sum(-1), -1, axis)


@modelled(of=scipy.signal.upfirdn)
def upfirdn(h: Any, x: Any, up: Any = 1, down: Any = 1, axis: Any = -1) -> Any:
    x, taps, up, down = inexact(x), inexact(h), call(int, up), call(int, down)
    return _filtered(x, taps, up, down, axis, 0, ((x.shape[axis] - 1) * up + taps.shape[0] - 1) // down + 1)


@modelled(of=scipy.signal.resample_poly)
def resample_poly(x: Any, up: Any, down: Any, axis: Any = 0, window: Any = ("kaiser", 5.0)) -> Any:
    x, common = inexact(x), call(math.gcd, call(int, up), call(int, down))
    up, down = call(int, up) // common, call(int, down) // common
    fastest = call(max, up, down)
    if isinstance(window, str | tuple):
        width, cutoff = 2 * _TAPS_FOR_EACH_SIDE * fastest + 1, 1 / call(max, fastest, 2)
        window = call(scipy.signal.firwin, width, cutoff, window=window)
    taps = inexact(window) * up
    y = _filtered(x, taps, up, down, axis, (taps.shape[0] - 1) // 2, -(-x.shape[axis] * up // down))
    unchanged = windows.elements(x, counted(0, y.shape[axis]), axis, "nearest")
    return np.where(traced(fastest) == 1, unchanged, y)
