"""Variables. A compiled step reads each one's array afresh and updates it in place."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable

import plait
from keras_plait.src import devices, distribution_lib, eager
from keras_plait.src.tensors import Tensor, convert_to_numpy, convert_to_tensor, is_traced, result_dtype
from plait.api import tracing
from plait.ir.dtypes import SUPPORTED

BY_ID: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
"""A stateless scope knows its variables only by their ids."""
_MOST_COPIED_BYTES = 2**18


class _StandIns(threading.local):
    def __init__(self) -> None:
        self.tensors: dict[int, Tensor] = {}


_stand_ins = _StandIns()


@contextlib.contextmanager
def standing_in(variables: Sequence[Variable], tensors: Sequence[Tensor]) -> Iterator[None]:
    """Reads of the variables give these tracers, so that a loss is a function of them."""
    outer = _stand_ins.tensors
    _stand_ins.tensors = outer | dict(zip(map(id, variables), tensors))
    try:
        yield
    finally:
        _stand_ins.tensors = outer


def _unwrapped(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_unwrapped, x))
    return x.value if isinstance(x, KerasVariable) else x


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


class Variable(KerasVariable):
    _array: Any = None
    """An ndarray, a device array after a step on a GPU, or a sharded array if a distribution cuts it."""
    _place = "cpu"
    _whole: Any = None
    """The array gathered or copied to the host, until the next step."""
    _is_lent = False
    """Whether eager code may hold the array. That must not see it change."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        BY_ID[id(self)] = self

    @property
    def _own_array(self) -> Any:
        """It follows the device's scope, which a step opens."""
        self._whole = None
        if (place := devices.scoped() or "cpu") != self._place and self._array.dtype in SUPPORTED:
            self._array, self._place, self._is_lent = tracing.moved(self._array, place, {}), place, False
        if self._is_lent:
            self._array, self._is_lent = self._array.copy(), False
        return self._array

    def _live(self) -> Tensor:
        return tracing.live(self, "_own_array", self.path)

    @property
    def _value(self) -> Tensor:
        if self._array is None:
            return None
        if tracing.is_capturing():
            return (_stand_ins.tensors[id(self)] if id(self) in _stand_ins.tensors else self._live()).copy()
        if type(self._array) is not np.ndarray:
            return _read_only(self.gather())
        if tracing.is_within_a_step():
            return self._array.copy()
        self._is_lent = True
        return _read_only(self._array)

    @_value.setter
    def _value(self, value: Tensor) -> None:
        if is_traced(value):
            raise ValueError(
                f"The variable {self.path} is created inside a compiled step, from a value that is known "
                "only at run time. Create it in `build`, or give its initializer an integer seed."
            )
        self._array, self._place, self._whole, self._is_lent = None, "cpu", None, False
        if value is not None:
            layout = distribution_lib.cutting(self._layout, value.ndim)
            self._array = distribution_lib.own_block(value, layout) if layout else np.array(value, order="C")

    @property
    def value(self) -> Tensor:
        """`x += 1` on it must not change the variable: a small one is copied, and a large one refuses."""
        x = eager.plain(super().value)
        is_copied = type(x) is np.ndarray and not x.flags.writeable and x.nbytes <= _MOST_COPIED_BYTES
        return eager.handed_out(x.copy() if is_copied else x)

    def _initialize(self, value: Any) -> None:
        value, distribution = convert_to_tensor(value, self._dtype), distribution_lib.active()
        if distribution is not None and not is_traced(value):
            self._shape, value = value.shape, np.array(value, order="C")
            self._layout = distribution.get_variable_layout(self)
            if distribution_lib.cutting(self._layout, value.ndim):
                distribution_lib.from_first_process(value, "creating a variable")
        self._value = value

    def gather(self) -> Any:
        """Every process must call it, unless none has run a step since they last did."""
        if self._whole is None and isinstance(self._array, plait.ShardedArray | plait.DeviceArray):
            self._whole = np.asarray(plait.gather(self._array))
        return self._whole

    def synchronise(self) -> None:
        """Take the first process's value, as seeds may differ. A cut variable did so when it was made."""
        if not isinstance(self._array, plait.ShardedArray | None):
            with devices.using("cpu"):
                distribution_lib.from_first_process(self._own_array, "sharing a variable")

    def _direct_assign(self, value: Tensor) -> None:
        if tracing.is_capturing():
            self._live()[...] = value
            if id(self) in _stand_ins.tensors:
                _stand_ins.tensors[id(self)][...] = value
        elif tracing.is_within_a_step():
            raise RuntimeError(
                f"The variable {self.path} is assigned by a statement that prints or records, which a "
                "compiled step leaves to Python. Compute the value first, in a statement of its own."
            )
        else:
            self._value = value

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Tensor:
        if (
            dtype is None
            and not hasattr(self, "_dtype")
            and getattr(value, "dtype", None) in ("int64", "float64")
        ):
            dtype = result_dtype(value)
        return convert_to_tensor(value, dtype)

    def numpy(self) -> Any:
        """No gradient passes through it, so a traced step may read it."""
        return convert_to_numpy(self)

    def __plait_value__(self) -> Tensor:
        return eager.plain(self.value)

    def __getitem__(self, key: Any) -> Tensor:
        return self.value[_unwrapped(key)]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*_unwrapped(args), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_unwrapped(tuple(args)), **{name: _unwrapped(x) for name, x in kwargs.items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _is_lent=True)  # a shallow copy shares the array
        BY_ID[id(self)] = self
