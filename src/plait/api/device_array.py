"""`DeviceArray`, an array that stays on a GPU between calls."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from plait.api.eager import Eager, compiled_method
from plait.capture.core.errors import CompileError
from plait.capture.core.trace import is_capturing
from plait.runtime.gpu import dlpack, registry
from plait.runtime.gpu.arrays import Resident
from plait.runtime.gpu.on_host import call_on_host

_OF_THE_LAYOUT = frozenset(["shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "flags"])
_METHODS = """
    argmax argmin argpartition argsort choose clip compress conj conjugate copy cumprod cumsum diagonal dot
    fill flatten nonzero partition prod put ravel repeat round searchsorted sort squeeze std swapaxes take
    tobytes tofile trace var
"""


def _is_basic(item: Any) -> bool:
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_integer or item is None or item is Ellipsis or isinstance(item, slice)


def _is_assigning(frame: FrameType) -> bool:
    """Whether it is at `x[k] = v`, and not in a call of native code."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "STORE_SUBSCR"


def _uploaded(array: Any, device: str) -> DeviceArray:
    return DeviceArray.upload(registry.device(device), array)


class DeviceArray(Resident, Eager):
    """Compiled functions take it as an ndarray, and then leave their array results on the same device.

    Outside them, each operation is compiled by itself. `np.asarray` copies it to the host.
    """

    __module__ = "plait"

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """What cannot be compiled, such as `np.save`, is done on the host."""
        try:
            return super()._call(function, *args, **kwargs)
        except CompileError:
            if is_capturing():
                raise
        return call_on_host(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_LAYOUT:
            return getattr(self.shadow, name)
        if name in ("T", "mT", "real") or (name == "imag" and self.dtype.kind == "c"):
            return self.viewed(getattr(self.shadow, name))
        if name == "imag":
            return np.imag(self)
        raise AttributeError(f"a DeviceArray has no attribute {name!r}: `np.asarray(x)` gives an ndarray")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif name in ("block", "shadow"):
            super().__setattr__(name, value)
        else:
            raise AttributeError(f"`{name}` of a DeviceArray cannot be set")

    def transpose(self, *axes: Any) -> DeviceArray:
        return self.viewed(self.shadow.transpose(*axes))

    def view(self, dtype: Any = None) -> DeviceArray:
        shadow = self.shadow.view(self.dtype if dtype is None else np.dtype(dtype))
        if not shadow.flags.aligned or (self.address % shadow.dtype.alignment):
            raise ValueError(f"these elements are not aligned for {shadow.dtype}: view a copy of them")
        return self.viewed(shadow)

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if not all(map(_is_basic, items)):
            return super().__getitem__(key)
        if any(item is Ellipsis for item in items):
            return self.viewed(self.shadow[key])
        view = self.viewed(self.shadow[(*items, ...)])
        return view if view.ndim else view.download()[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        is_own_row = isinstance(value, DeviceArray) and value.block is self.block and type(key) is int
        if is_own_row and not _is_assigning(sys._getframe(1)):
            raise TypeError(
                "a compiled library, such as NumPy's `shuffle`, is moving the rows of a DeviceArray through "
                "views, which would lose some. Call it in a function under `plait.jit`, or on `np.asarray(x)`"
            )
        super().__setitem__(key, value)

    def __len__(self) -> int:
        return len(self.shadow)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.download()) if self.ndim < 2 else (self[k] for k in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError(f"the array is on {self.device}, so NumPy cannot have it without a copy")
        return np.asarray(self.download(), dtype)

    def item(self, *position: Any) -> Any:
        return self.download().item(*position)

    def tolist(self) -> Any:
        return self.download().tolist()

    def __bool__(self) -> bool:
        return bool(self.download() if self.size == 1 else self.shadow)

    def __int__(self) -> int:
        return int(self.download())

    def __float__(self) -> float:
        return float(self.download())

    def __complex__(self) -> complex:
        return complex(self.download())

    def __index__(self) -> int:
        return operator.index(self.download())

    def __str__(self) -> str:
        return str(self.download())

    def __format__(self, specification: str) -> str:
        return format(self.download(), specification)

    def __repr__(self) -> str:
        text = np.array2string(self.download(), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({text}, dtype={self.dtype}, device={self.device!r})"

    def __reduce__(self) -> Any:
        return _uploaded, (self.download(), self.device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.DEVICE_TYPES[self.block.device.driver.kind], self.block.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            return dlpack.export(self.copy_with_strides() if copy else self, stream, max_version)
        if copy is False or dl_device[0] != dlpack.CPU:
            raise BufferError(f"the array is on {self.device}: move it with `plait.to_device`")
        return self.download().__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.block.device.driver.kind != "cuda":
            raise AttributeError(f"the array is on {self.device}: pass it through DLPack")
        self.block.note_export()
        described = self.shadow.__array_interface__
        place = self.address if self.size else 0, not self.flags.writeable
        return {**described, "data": place, "version": 3, "stream": dlpack.DEFAULT_STREAMS["cuda"]}


for _name in _METHODS.split():
    setattr(DeviceArray, _name, compiled_method(_name))
