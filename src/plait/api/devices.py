"""`to_device` and `devices`."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np

from plait.api.device_array import DeviceArray
from plait.api.sharded_array import ShardedArray
from plait.capture.core.trace import is_capturing, refuse
from plait.ir import dtypes
from plait.runtime.gpu import dlpack, names, registry


def devices() -> list[str]:
    """`"cpu"`, and then the name of each GPU that Plait can use."""
    return [*names.ON_HOST, *(x.name for x in registry.usable_devices())]


def _array_on(array: Any, device: str) -> Any:
    if not isinstance(array, DeviceArray) and (kind := dlpack.kind_of(array)):
        array = DeviceArray(*dlpack.adopt(array, kind))
    if isinstance(array, DeviceArray):
        if device in (array.block.device.driver.kind, array.device):
            return array
        array = array.download()
    elif not isinstance(array, np.ndarray):
        array = np.from_dlpack(array)
    if device in names.ON_HOST:
        return array
    if array.dtype not in dtypes.SUPPORTED or isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            f"a {type(array).__name__} of {array.dtype} cannot go to a GPU: convert it to an ndarray of "
            "native booleans, integers, floats or complex numbers"
        )
    return DeviceArray.upload(registry.device(registry.chosen(device)), np.asarray(array))


def moved(tree: Any, device: str, memo: dict[int, Any]) -> Any:
    if hasattr(type(tree), "__dlpack__"):
        if id(tree) not in memo:
            memo[id(tree)] = _array_on(tree, device)
        return memo[id(tree)]
    if isinstance(tree, ShardedArray):
        return ShardedArray(moved(tree.local, device, memo), tree.layout, tree.shape)
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(moved(x, device, memo) for x in tree)
    if isinstance(tree, dict):
        (mapping := copy.copy(tree)).update({key: moved(x, device, memo) for key, x in tree.items()})
        return mapping
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        instance = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(instance, field.name, moved(getattr(tree, field.name), device, memo))
        return instance
    return tree


def to_device(tree: Any, device: str) -> Any:
    """Copies an array, or those in tuples, lists, dicts and dataclasses, to a device.

    `"cpu"` gives ndarrays. An array of CuPy's, PyTorch's or JAX's that is on that GPU already is not copied.
    """
    if is_capturing():
        refuse("`to_device` is called in compiled code", "call it outside, or give `jit` a `device`")
    dtypes.notice_bfloat16()
    return moved(tree, names.checked(device), {})
