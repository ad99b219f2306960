"""Rules for `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from plait.capture.numpy.composing import traced
from plait.rules import convolutions as convolutions
from plait.rules import fourier, windows
from plait.rules import polyphase as polyphase
from plait.rules import recursive_filters as recursive_filters
from plait.rules import spectral_densities as spectral_densities
from plait.rules.common import call
from plait.rules.modelling import at_run_time, counted, inexact, modelled


def _savgol_weights(width: int, order: int, deriv: int) -> Any:
    return scipy.signal.savgol_coeffs(width, order, deriv)[::-1].copy()


def _savgol_fits(width: int, order: int, deriv: int) -> Any:
    return scipy.signal.savgol_filter(np.eye(width), width, order, deriv, axis=0)


@modelled(of=scipy.signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Any:
    x, width, half = np.moveaxis(inexact(x), axis, -1), window_length, window_length // 2
    length = x.shape[-1]
    weights = at_run_time(_savgol_weights, width, polyorder, deriv, shape=[width])
    extension = "nearest" if mode == "interp" else mode
    y = windows.correlated(x.real, weights, [x.ndim - 1], [(width - 1) // 2], [length], extension, cval)
    if mode == "interp":
        fits = at_run_time(_savgol_fits, width, polyorder, deriv, shape=[width, width])
        y[..., :half] = x.real[..., counted(0, width)] @ fits[:half].T
        y[..., length - half :] = x.real[..., counted(length - width, length)] @ fits[width - half :].T
    return np.moveaxis(y / traced(delta, float) ** deriv, -1, axis)


def _detrended(g: Any, data: Any, axis: Any = -1, type: Any = "linear", bp: Any = 0) -> Any:
    """An orthogonal projection is its own adjoint."""
    return call(scipy.signal.detrend, g, axis, type, bp)


fourier.linear(scipy.signal.detrend, _detrended)
