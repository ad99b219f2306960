"""Welch's estimate of a spectral density. `welch`, `periodogram` and `coherence` are followed into it."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from plait.capture.numpy.composing import traced
from plait.rules.common import call, resized
from plait.rules.modelling import counted, inexact
from plait.rules.signatures import options_of
from plait.rules.twins import Uncovered, beside

_USUAL_WINDOW, _USUAL_LENGTH = options_of(scipy.signal.csd)["window"], 256


def _window(window: Any, length: Any, available: Any) -> Any:
    if not isinstance(window, str | tuple):
        return inexact(window)
    length = call(min, _USUAL_LENGTH if length is None else call(int, length), available)
    return traced(call(scipy.signal.get_window, window, length))


@beside(of=scipy.signal.csd)
def cross_density(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = _USUAL_WINDOW,
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    average: Any = "mean",
) -> Any:
    is_same, (x, y) = x is y, (np.moveaxis(inexact(side), axis, -1) for side in (x, y))
    is_complex = x.dtype.kind == "c"
    is_usual = average == "mean" and (detrend is False or isinstance(detrend, str))
    if not is_usual or x.ndim != y.ndim or (y.dtype.kind == "c" and not is_complex):
        raise Uncovered
    length = call(max, x.shape[-1], y.shape[-1])
    weights = _window(window, nperseg, length)
    width = weights.shape[0]
    overlap = width // 2 if noverlap is None else call(int, noverlap)
    size, step = width if nfft is None else call(int, nfft), width - overlap
    places = counted(0, (length - overlap) // step)[:, None] * step + counted(0, width)
    is_folded = bool(return_onesided) and not is_complex

    def spectra(samples: Any) -> Any:
        segments = resized(samples, length, -1)[..., places]
        segments = call(scipy.signal.detrend, segments, type=detrend) if detrend else segments
        return call(np.fft.rfft if is_folded else np.fft.fft, segments * weights, size)

    first = spectra(x)
    power = (first.conj() * (first if is_same else spectra(y))).mean(-2)
    power = power / (fs * (abs(weights) ** 2).sum() if scaling == "density" else abs(weights.sum()) ** 2)
    bins = counted(0, power.shape[-1])
    if is_folded:
        power = power * np.where((bins == 0) | (2 * bins == size), 1, 2)
    else:
        bins = np.where(2 * bins < size, bins, bins - size)
    return bins * fs / size, np.moveaxis(power, -1, axis)
