"""The filters of `scipy.ndimage` that pick one element of each window. Equal ones share its slope."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view

from plait.api.transforms.annotations import stop_gradient
from plait.capture.numpy.composing import traced
from plait.rules import windows
from plait.rules.common import call
from plait.rules.modelling import inexact, with_slope_of
from plait.rules.resampling import each
from plait.rules.signatures import composition


def _picked(value: Any, x: Any, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any) -> Any:
    """Whatever the rank, the value tells which elements have it."""
    rank, is_in = x.ndim, True if footprint is None else traced(footprint) != 0
    widths = [call(int, n) for n in each(size, rank)] if footprint is None else list(traced(footprint).shape)
    for axis, (width, own_mode, shift) in enumerate(zip(widths, each(mode, rank), each(origin, rank))):
        before = width // 2 + shift
        x = windows.extended(x, before, width - 1 - before, axis, own_mode, cval)
    candidates, axes = call(sliding_window_view, x, tuple(widths)), tuple(range(-rank, 0))
    is_picked = (traced(stop_gradient(candidates), value.dtype) == value[(..., *[None] * rank)]) & is_in
    return with_slope_of(np.where(is_picked, candidates, 0).sum(axes) / is_picked.sum(axes), value)


def _register(function: Any) -> None:
    @composition(of=function)
    def pick(
        input: Any,
        *rank: Any,
        size: Any = None,
        footprint: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
    ) -> Any:
        options = {"size": size, "footprint": footprint, "mode": mode, "cval": cval, "origin": origin}
        value = call(function, *stop_gradient((input, *rank)), **stop_gradient(options))
        return _picked(value, inexact(input), **options)


for _name in ("median", "minimum", "maximum", "rank", "percentile"):
    _register(getattr(scipy.ndimage, f"{_name}_filter"))


def _register_morphology(function: Any, is_mirrored: bool) -> None:
    @composition(of=function)
    def flat(
        input: Any,
        size: Any = None,
        footprint: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
    ) -> Any:
        options = {"size": size, "footprint": footprint, "mode": mode, "cval": cval, "origin": origin}
        x, value = inexact(input), call(function, stop_gradient(input), **stop_gradient(options))
        if is_mirrored:
            widths = each(size, x.ndim) if footprint is None else traced(footprint).shape
            options["origin"] = [n % 2 - 1 - shift for n, shift in zip(widths, each(origin, x.ndim))]
            options["footprint"] = None if footprint is None else np.flip(traced(footprint))
        return _picked(value, x, **options)


_register_morphology(scipy.ndimage.grey_erosion, is_mirrored=False)
_register_morphology(scipy.ndimage.grey_dilation, is_mirrored=True)
