"""`vectorize`: a function of core dimensions, mapped over all the others."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from keras.src import tree

from keras_plait.src.ops.control_flow import vectorized_map
from keras_plait.src.ops.numpy.operands import tensor
from keras_plait.src.tensors import Tensor

_OPERAND = r"\((\w+(,\w+)*)?\)"
_SIGNATURE = re.compile(f"{_OPERAND}(,{_OPERAND})*->{_OPERAND}(,{_OPERAND})*")


def _core_dimensions(signature: str) -> list[list[str]]:
    """The names of each input's core dimensions."""
    if not _SIGNATURE.fullmatch(signature.replace(" ", "")):
        raise ValueError(f"`signature` must look like '(m,n),(n)->(m)'. Received: signature={signature!r}")
    return [re.findall(r"\w+", names) for names in re.findall(r"\((.*?)\)", signature.partition("->")[0])]


def _split_shapes(arrays: Sequence[Tensor], cores: Sequence[list[str]]) -> list[tuple[Any, Any]]:
    """The leading and the core part of each shape."""
    if len(arrays) != len(cores):
        raise TypeError(f"The signature has {len(cores)} inputs, but {len(arrays)} were given.")
    extents: dict[str, int] = {}
    shapes = []
    for x, names in zip(arrays, cores):
        cut = x.ndim - len(names)
        if cut < 0 or any(extents.setdefault(name, n) != n for name, n in zip(names, x.shape[cut:])):
            raise ValueError(f"An input of shape {x.shape} does not fit the core dimensions {tuple(names)}.")
        shapes.append((x.shape[:cut], x.shape[cut:]))
    return shapes


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[Any] | None = None, signature: str | None = None
) -> Callable[..., Any]:
    cores = None if signature is None else _core_dimensions(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        mapped = [key for key, x in given.items() if key not in (excluded or ()) and x is not None]

        def call(elements: Sequence[Tensor]) -> Any:
            values = given | dict(zip(mapped, elements))
            return pyfunc(*(values[k] for k in range(len(args))), **{name: values[name] for name in kwargs})

        arrays = [tensor(given[key]) for key in mapped]
        shapes = _split_shapes(arrays, cores or [[]] * len(arrays))
        batch = np.broadcast_shapes(*(leading for leading, _ in shapes))
        if not batch:
            return call(arrays)
        rows = [
            np.broadcast_to(x, batch + core).reshape((math.prod(batch), *core))
            for x, (_, core) in zip(arrays, shapes)
        ]
        return tree.map_structure(lambda y: y.reshape(batch + y.shape[1:]), vectorized_map(call, rows))

    return vectorized
