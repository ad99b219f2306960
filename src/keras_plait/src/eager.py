"""Eager tensors in the code that Keras runs: layers, losses, steps and the bodies of control flow.

There they are values, as they are when that code is traced. Everywhere else they are plain arrays.
"""

from __future__ import annotations

import contextvars
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable, global_state
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from keras_plait.src import kernels
from plait.api import tracing

_CALLED_BACK = contextvars.ContextVar("keras_plait_called_back", default=False)
_TAKING_FUNCTIONS = (
    *(
        "associative_scan",
        "cond",
        "fori_loop",
        "map",
        "rnn",
        "scan",
        "switch",
        "vectorized_map",
        "while_loop",
    ),
    *("custom_gradient", "grad", "jvp", "remat", "vectorize"),
)
_FLOAT16 = {np.dtype("float16")}
_GIVING_NO_TENSOR = ("convert_to_numpy", "is_tensor", "shape")


def _name_scopes() -> int:
    return len(global_state.get_global_attribute("name_scope_stack") or ())


def is_in_keras() -> bool:
    """Losses, optimizers and `build` give a backend no sign of themselves but a name scope."""
    return _CALLED_BACK.get() or _name_scopes() > 0


def from_layer(outputs: Any) -> Any:
    """The outermost layer, which has a name scope of its own open, gives plain arrays."""
    return handed_out(outputs) if _CALLED_BACK.get() or _name_scopes() > 1 else outputs


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function is np.matmul and not kwargs and {getattr(x, "dtype", None) for x in args} == _FLOAT16:
        return kernels.product(*args)
    return function(*args, **kwargs) if kwargs else kernels.elementwise(function, *args)


class EagerTensor(np.ndarray[Any, Any]):
    """A view of a plain array, which keeps the mask and the logits for all its views."""

    def __plait_value__(self) -> Any:
        if "_plain" not in vars(self):
            self._plain = self.view(np.ndarray)
        return self._plain

    @property
    def _keras_mask(self) -> Any:
        if (mask := get_keras_mask(plain(self))) is None:
            raise AttributeError("the tensor has no mask")
        return handed_out(mask)

    @_keras_mask.setter
    def _keras_mask(self, mask: Any) -> None:
        set_keras_mask(plain(self), plain(mask))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        out, args, kwargs = kwargs.get("out", ()), plain(args), plain(kwargs)
        if method == "__call__" and is_in_keras():
            result = tracing.apply_to_values(_call, ufunc, args, kwargs)
        else:
            result = getattr(ufunc, method)(*args, **kwargs)
        return out[0] if out and result is kwargs["out"][0] else handed_out(result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return handed_out(super().__array_function__(function, types, plain(tuple(args)), plain(kwargs)))

    def __getitem__(self, key: Any) -> Any:
        array, key = plain(self), plain(key)
        parts = key if isinstance(key, tuple) else (key,)
        if tracing.is_capturing() and any(isinstance(x, tracing.Tracer | KerasVariable) for x in parts):
            return tracing.as_traced(array)[key]
        return handed_out(array[key])

    def __iter__(self) -> Iterator[Any]:
        return map(handed_out, plain(self))

    def __repr__(self) -> str:
        return repr(plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if isinstance(x, np.ndarray | np.generic):
        return function(x)
    if type(x) in (tuple, list):
        return type(x)([_mapped(function, item) for item in x])
    if type(x) is dict:
        return {key: _mapped(function, item) for key, item in x.items()}
    return x._make(_mapped(function, tuple(x))) if isinstance(x, tuple) and hasattr(x, "_make") else x


def _unwrapped(x: Any) -> Any:
    return x.__plait_value__() if type(x) is EagerTensor else x


def _as_array(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, np.generic) else _unwrapped(x)


def _wrapped(x: Any) -> Any:
    if (type(x) is not np.ndarray and not isinstance(x, np.generic)) or x.dtype.kind in "USO":
        return x
    array = np.asarray(x)  # a scalar cannot be given a mask
    tensor = array.view(EagerTensor)
    tensor._plain = array
    return tensor


def plain(structure: Any) -> Any:
    return _mapped(_unwrapped, structure)


def handed_out(structure: Any) -> Any:
    return _mapped(_wrapped, structure) if is_in_keras() else structure


def called_back(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function for the backend to call with plain arrays, whose own code sees tensors."""

    def call(*args: Any, **kwargs: Any) -> Any:
        token = _CALLED_BACK.set(True)
        try:
            result = function(*handed_out(args), **handed_out(kwargs))
            return _mapped(_as_array, result)
        finally:
            _CALLED_BACK.reset(token)

    return functools.update_wrapper(call, function, updated=())


def _with_callbacks(x: Any) -> Any:
    if type(x) in (tuple, list) and x and all(map(callable, x)):
        return list(map(called_back, x))
    return called_back(x) if callable(x) else x


def _exported(operation: Callable[..., Any], takes_functions: bool = False) -> Callable[..., Any]:
    @functools.wraps(operation)
    def exported(*args: Any, **kwargs: Any) -> Any:
        if takes_functions:
            args = tuple(map(_with_callbacks, args))
            kwargs = {name: _with_callbacks(x) for name, x in kwargs.items()}
        result = operation(*map(_unwrapped, args), **kwargs)
        return _exported(result) if takes_functions and callable(result) else handed_out(result)

    return exported


def export(module: types.ModuleType) -> None:
    """Make the module's operations give tensors. They are written for plain arrays."""
    for name in getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")]):
        operation = getattr(module, name)
        if callable(operation) and not isinstance(operation, type) and name not in _GIVING_NO_TENSOR:
            setattr(module, name, _exported(operation, name in _TAKING_FUNCTIONS))
