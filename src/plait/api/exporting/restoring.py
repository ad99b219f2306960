"""Makes again, in an exported package, the objects that pickle cannot. `shelving` takes them apart."""

from __future__ import annotations

import importlib
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.runtime import ndarrays


def difference() -> Any:
    return ndarrays.routines().difference


def empty() -> Any:
    return ndarrays.routines().empty


def _numpys_generator() -> Any:
    return np.random.mtrand._rand


def _pythons_generator() -> Any:
    return importlib.import_module("random").random.__self__


GLOBAL_GENERATORS = _numpys_generator, _pythons_generator


def array_at(contents: Any, start: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """Code may have been compiled for its strides. The file has its elements with no gaps."""
    order = sorted(range(len(shape)), key=lambda k: -abs(strides[k]))
    dense = np.ndarray([shape[k] for k in order], dtype, contents.data, start)
    array = dense.transpose([order.index(k) for k in range(len(shape))])
    if array.size and array.strides != strides:
        reach = [stride * (extent - 1) for stride, extent in zip(strides, shape)]
        room = np.zeros(sum(map(abs, reach)) + array.itemsize, np.uint8)
        spread = np.ndarray(shape, dtype, room, -sum(min(x, 0) for x in reach), strides)
        spread[...], array = array, spread
        array.flags.writeable = False
    return array


def closure(maker: Any, name: str, cells: dict[str, types.CellType], defaults: Any, named: Any) -> Any:
    """A function with the code that `maker` holds."""
    (code,) = (x for x in maker.__code__.co_consts if isinstance(x, types.CodeType))
    own = tuple(cells[x] for x in code.co_freevars)
    function = types.FunctionType(code, maker.__globals__, name, defaults, own)
    function.__kwdefaults__ = named
    return function


def empty_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents
