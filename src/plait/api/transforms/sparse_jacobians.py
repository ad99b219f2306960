"""`jacobian(sparse=True)`: one product in forward mode for each colour of the columns."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.api.transforms.closures import NUMPY_FLOAT, Closed
from plait.api.transforms.differentiation import Wrt, argument_keys, keyed
from plait.api.transforms.products import jvp
from plait.capture.core import operands as ops
from plait.capture.core.trace import builder, current, fail
from plait.capture.core.tracers import new_array
from plait.capture.rules.uses import split_arguments
from plait.graph.autodiff.labels import LABEL, labelled
from plait.graph.autodiff.prepare import Inliner
from plait.ir import sizes
from plait.ir.graph import Block, Type, Value

_NAME = "jacobian(sparse=True)"


class _Assembler:
    """At run time. It keeps the pattern while what decides it, such as sizes and indices, is unchanged."""

    def __init__(self, product: Closed, labels: Closed) -> None:
        self._product, self._labels = product, labels
        self._patterns = importlib.import_module("plait.api.transforms.patterns")  # it needs SciPy
        self._latest: tuple[Sequence[Any], Any] = (), None

    def __call__(self, count: int, of_product: Any, of_labels: Any) -> Any:
        (objects, values), (former, pattern) = of_labels, self._latest
        if pattern is None or objects or not all(map(np.array_equal, (count, *values), former)):
            pattern = self._patterns.find(self._labels.for_python(objects, values), count, pattern)
            self._latest = [*map(np.array, (count, *values))], pattern
        return pattern.filled(self._product.for_python(*of_product), self._product.results[0][0].dtype)

    def sample(self, *_: Any) -> Any:
        return self._patterns.sparse.csr_array(np.eye(2, dtype=self._product.results[0][0].dtype))


def _reached(linear: Closed, labels: Any) -> Any:
    b = builder()
    with b.inside(Block([Value(Type(linear.block.params[0].dtype, labels.extents))])) as block:
        block.results = [linear.inlined(new_array(block.params[0])).value]
    return new_array(Inliner(b).inline(labelled(b, block), [labels.value])[0])


@dataclass(frozen=True)
class SparseJacobian:
    wrt: Wrt

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        call, arguments = current().language.call, keyed(args, kwargs)
        (key,) = argument_keys(function, self.wrt, arguments)
        x = arguments[key] if ops.is_scalar(arguments[key]) else call(np.asarray, (arguments[key],), {})
        if (x := ops.as_array(x)).dtype.kind != "f":
            fail(TypeError(f"a sparse derivative is taken by one array of real floats, not of {x.dtype}"))

        def flat(point: Any) -> Any:
            result = call(function, *split_arguments(arguments | {key: point}))
            if (array := ops.as_array(call(np.asarray, (result,), {}))).dtype.kind not in "fc":
                fail(TypeError(f"a sparse derivative is taken of one array of floats, not of {array.dtype}"))
            return array.reshape(-1)

        def reach(colours: Any, colour: Any, sign: Any) -> Any:
            positions = call(np.arange, (x.size,), {"dtype": LABEL})
            labels = np.where(sign > 0, positions + 1, positions[::-1] + 1)
            return _reached(linear, np.where(colours == colour, labels, 0))

        shape = (sizes.product(x.extents),)
        vector, colours = ((Type(dtype, shape), np.ndarray) for dtype in (x.dtype, LABEL))
        linear = Closed(lambda v: jvp(flat, (x,), (v.reshape(x.shape),))[1], [vector], _NAME)
        product = Closed(
            lambda own, c: linear.inlined((own == c).astype(x.dtype)), [colours, NUMPY_FLOAT], _NAME
        )
        labels = Closed(reach, [colours, NUMPY_FLOAT, NUMPY_FLOAT], _NAME)
        assemble, given = _Assembler(product, labels), [(f.objects, f.values) for f in (product, labels)]
        return current().language.call_library(
            assemble.__call__, [x.size, *given], {}, name=_NAME, stand_in=assemble.sample, shapes=[]
        )
