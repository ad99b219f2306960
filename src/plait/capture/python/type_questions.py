"""What `numpy.ma` and `scipy.sparse` say of values that are not theirs. The answers follow from types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import libraries
from plait.capture.core.table import NotNative
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array, Opaque, Tracer
from plait.capture.python import protocols, sparse_entry

NAMESPACE_INFO = (np.__array_namespace_info__,) if hasattr(np, "__array_namespace_info__") else ()
"""A class without state, from NumPy 2.1."""
_SPARSE_QUESTIONS = ("scipy.sparse.issparse", "scipy.sparse.isspmatrix")


def _require_unmasked(value: Any) -> None:
    """NumPy looks for a `_mask`, which anything with attributes of its own could have."""
    kind = protocols.type_of(value)
    if kind.__dictoffset__ or hasattr(kind, "_mask") or hasattr(kind, "__getattr__"):
        raise NotNative


def _no_mask(a: Any) -> Any:
    _require_unmasked(a)
    return np.ma.nomask


def _is_masked(x: Any) -> bool:
    _require_unmasked(x)
    return False


def _mask_array(arr: Any) -> Any:
    _require_unmasked(arr)
    language = current().language
    if isinstance(arr, Tracer) and arr.dtype.names is None:
        return language.call(np.zeros, (arr.shape, bool), {})
    raise NotNative


def _data(a: Any, subok: Any = True) -> Any:
    if type(a) is not Array:
        raise NotNative
    return a


def _filled(a: Any, fill_value: Any = None) -> Any:
    return _data(a)


_OF_MASKS: dict[str, Callable[..., Any]] = {
    "isMaskedArray": lambda x: current().language.call(isinstance, (x, np.ma.MaskedArray), {}),
    "getmask": _no_mask,
    "is_masked": _is_masked,
    "getmaskarray": _mask_array,
    "getdata": _data,
    "filled": _filled,
}


def implementation_of(function: Any) -> Callable[..., Any] | None:
    """By name, since these modules are slow to import."""
    module = str(getattr(function, "__module__", ""))
    is_near = module.startswith(("numpy.ma", "scipy.sparse", "scipy._lib"))
    if not is_near or not (path := libraries.public_path(function)):
        return None
    if not path.startswith(_SPARSE_QUESTIONS):
        return _OF_MASKS.get(path.removeprefix("numpy.ma."))

    def ask(x: Any) -> Any:
        if (matrix := sparse_entry.callers_matrix(x)) is not None:
            return function(matrix)
        return function(x.sample) if isinstance(protocols.usable(x), Opaque) else False

    return ask
