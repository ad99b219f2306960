"""The caller's splines, trees, rotations and polynomials, whose reading methods are called at run time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from plait.capture.core import libraries, stacking
from plait.capture.core.object_parts import arrays_inside
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current
from plait.capture.core.tracers import Opaque

_CLASSES = """Akima1DInterpolator BPoly BSpline CloughTocher2DInterpolator CubicHermiteSpline CubicSpline
    InterpolatedUnivariateSpline LinearNDInterpolator LSQUnivariateSpline NdBSpline NearestNDInterpolator
    PchipInterpolator PPoly RBFInterpolator RectBivariateSpline RegularGridInterpolator SmoothBivariateSpline
    UnivariateSpline interp1d cKDTree KDTree Rotation Slerp
    poly1d Polynomial Chebyshev Legendre Laguerre Hermite HermiteE""".split()  # noqa: SIM905
"""None of them calls a function of the user's."""
_READERS = """__call__ ev derivative antiderivative deriv integ integrate integral query
    apply inv magnitude as_euler as_matrix as_quat as_rotvec""".split()  # noqa: SIM905


def _is_known(value: Any) -> bool:
    kind = type(surroundings().originals.get(value.source)) if type(value) is Foreign else type(None)
    return kind.__name__ in _CLASSES and libraries.package_of(kind) in ("numpy", "scipy")


def _kinds(real: Any, arrays: list[Any]) -> Any:
    """What decides the dtypes and the ranks of the results."""
    return getattr(real, "single", None), {(x.dtype, x.ndim) for x in arrays}


def at_run_time(value: Any) -> Any:
    """What a library call can be given. Anything but one of these objects is left as it is."""
    if not _is_known(value):
        return value
    outside, source = surroundings(), value.source
    real, guards = outside.originals[source], outside.guards
    label, arrays = f"the caller's {type(real).__name__}", arrays_inside([real])
    held = guards.bind(f"{guards.constant(arrays_inside)}([{source}])")
    is_alike = f"{guards.constant(_kinds)}({source}, {held}) == {guards.constant(_kinds(real, arrays))}"
    guards.require(is_alike, f"the dtypes or the ranks of {label} changed")
    outside.keep_unwritten(arrays, held, f"an item of {label}", stacking.overlaps)
    return Opaque(outside.object(source), libraries.duplicate(real))


def _call(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    surroundings().reads_objects = True
    return current().language.call_method(at_run_time(owner), name, *map(at_run_time, args), **kwargs)


def reader(owner: Any, name: str) -> Callable[..., Any] | None:
    """It takes the object and then the method's arguments."""
    is_there = name in _READERS and _is_known(owner) and hasattr(surroundings().originals[owner.source], name)
    return functools.partial(_call, name) if is_there else None
