"""Tensors and their dtypes. A tensor is an ndarray or a NumPy scalar or, in a traced step, a tracer."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401 (NumPy then knows "bfloat16" by name)
import numpy as np
from keras.src.backend.common import KerasVariable, dtypes, standardize_dtype
from keras.src.backend.config import floatx

import plait
from keras_plait.src import kernels, logits
from keras_plait.src.float8 import TracedFloat8
from plait.api.tracing import Tracer, as_traced, call, concrete, is_adapting

Tensor: TypeAlias = Any
_PYTHON_NUMBERS = (bool, int, float, complex)


def is_tensor(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic | Tracer | TracedFloat8)


def is_traced(*xs: Any) -> bool:
    return any(isinstance(x, Tracer) for x in xs)


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "USO" else dtype.name


def dtype_name(x: Tensor) -> str:
    """NumPy takes microseconds to name a dtype."""
    return _name(x.dtype)


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """None stands for `floatx`."""
    name = standardize_dtype(dtype)
    return np.dtype(str if name == "string" else name)


def _leaves(x: Any) -> list[Any]:
    return [leaf for item in x for leaf in _leaves(item)] if isinstance(x, list | tuple) else [x]


def _promotion_key(x: Any) -> Any:
    """A Python number is weak: only its kind counts."""
    if type(x) in _PYTHON_NUMBERS:
        return type(x)
    if isinstance(x, Tracer) and x.python_type in _PYTHON_NUMBERS:
        return x.python_type
    return dtype_name(x) if is_tensor(x) else dtype_name(convert_to_tensor(x))


def _joined(keys: Any) -> str:
    if complex in keys:
        return "complex64"
    return str(dtypes.result_type(*("bool" if key is bool else key for key in keys)))


def _assembled(x: Any, dtype: np.dtype[Any]) -> Tensor:
    if not isinstance(x, list | tuple):
        return as_traced(convert_to_tensor(x, dtype))
    return np.stack([_assembled(item, dtype) for item in x])


def _from_sequence(x: Any, dtype: Any) -> Tensor:
    leaves = [leaf.value if isinstance(leaf, KerasVariable) else leaf for leaf in _leaves(x)]
    if dtype is None and not any(isinstance(leaf, str | bytes) for leaf in leaves):
        kinds = {type(leaf) for leaf in leaves}
        dtype = _joined(kinds if kinds <= {*_PYTHON_NUMBERS} else {*map(_promotion_key, leaves)})
    if is_traced(*leaves):
        return _assembled(x, numpy_dtype(dtype))
    return np.array(x) if dtype is None else _from_python(x, numpy_dtype(dtype))


def _from_python(x: Any, dtype: np.dtype[Any]) -> Tensor:
    # NumPy refuses a Python int that does not fit the dtype, and ml_dtypes refuses some that do.
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(dtype)


def _traced_cast(x: Tracer, dtype: np.dtype[Any]) -> Tensor:
    if _name(dtype) in dtypes.FLOAT8_TYPES:
        return TracedFloat8(as_traced(x), dtype)
    if dtype.kind in "iu" and x.dtype.kind not in "biu":
        x = plait.stop_gradient(x)  # or Plait would take a gradient that ends here for a mistake
    return logits.pass_on(x, as_traced(x).astype(dtype))


def convert_to_tensor(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Tensor:
    """A tensor that needs no change is returned itself, since its mask belongs to that object."""
    if sparse or ragged:
        raise ValueError(f"`{'sparse' if sparse else 'ragged'}=True` is not supported by the Plait backend.")
    if isinstance(x, KerasVariable):
        x = x.value
    if isinstance(x, TracedFloat8) and dtype is not None:
        x = x.wide
    if isinstance(x, Tracer):
        if x.python_type in _PYTHON_NUMBERS:
            return as_traced(x).astype(numpy_dtype(dtype or _joined([x.python_type])))
    elif isinstance(x, list | tuple | range):
        return _from_sequence(list(x), dtype)
    elif type(x) in _PYTHON_NUMBERS:
        return _from_python(x, numpy_dtype(dtype or _joined([type(x)])))
    elif x is None or isinstance(x, dict):
        raise ValueError(f"Cannot convert {x!r} to a tensor.")
    elif isinstance(x, np.ndarray) and hasattr(x, "__plait_value__"):
        x = x.__plait_value__()  # the array that holds an eager tensor's mask and logits
    elif type(x) is not np.ndarray:
        x = x.toarray() if hasattr(x, "toarray") else np.asarray(x)
    if dtype is None or dtype_name(x) == (name := standardize_dtype(dtype)):
        return x
    if isinstance(x, Tracer):
        return _traced_cast(x, np.dtype(name))
    with np.errstate(all="ignore"):
        return logits.pass_on(x, kernels.converted(x, numpy_dtype(name)))


def convert_to_numpy(x: Any) -> Any:
    x = x.value if isinstance(x, KerasVariable) else x
    if isinstance(x, Tracer):
        return plait.stop_gradient(as_traced(x)).copy() if is_adapting() else concrete(x)
    return np.array(x.toarray() if hasattr(x, "toarray") else x)


def cast(x: Any, dtype: Any) -> Tensor:
    result = convert_to_tensor(x, dtype)
    if is_tensor(x) and x.dtype == np.float32 and result.dtype in (np.int32, np.uint32):
        # `saturate_cast` clips to the largest integer, which float32 rounds up to one that does not fit.
        most = np.iinfo(result.dtype).max
        return np.where(x >= np.float32(most), result.dtype.type(most), result)
    return result


def shape(x: Tensor) -> tuple[Any, ...]:
    return tuple(x.shape) if hasattr(x, "shape") else np.shape(x)


def result_dtype(*xs: Any) -> str:
    """Keras's promotion of tensors, variables and Python numbers. The class `float` asks for a float."""
    keys = (x if x is float else x.dtype if isinstance(x, KerasVariable) else _promotion_key(x) for x in xs)
    return _joined(list(keys))


def promoted(*xs: Any, inexact: bool = False) -> list[Tensor]:
    """The operands in their common dtype, which with `inexact` is a float or a complex one."""
    dtype = result_dtype(*xs, *[float] * inexact)
    return [convert_to_tensor(x, dtype) for x in xs]


def as_float(x: Any) -> Tensor:
    """Integers and booleans become `floatx`."""
    x = convert_to_tensor(x)
    return convert_to_tensor(x, floatx() if x.dtype.kind in "biu" else result_dtype(x))


def together(*xs: Tensor) -> list[Tensor]:
    """If one is a tracer, all as tracers. An ndarray cannot be indexed by a tracer, nor be assigned one."""
    return [as_traced(x) for x in xs] if is_traced(*xs) else list(xs)


def applied(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that does not dispatch on tracers by itself, such as one of SciPy's."""
    is_needed = is_traced(*_leaves([*args, *kwargs.values()]))
    return call(function, *args, **kwargs) if is_needed else function(*args, **kwargs)
