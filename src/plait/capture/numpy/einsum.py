"""Einstein summation, as views, sums and one `matmul` for each pair of operands."""

from __future__ import annotations

import itertools
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import implements
from plait.capture.core.trace import builder
from plait.capture.core.tracers import Array, new_array
from plait.capture.numpy import releases
from plait.capture.numpy.composing import laid_out, rehearse, unboxed
from plait.capture.numpy.products import contract
from plait.capture.numpy.ufuncs import apply, deliver
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size

Labels = list[str]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    value: Value
    labels: Labels

    def summed_down_to(self, needed: Sequence[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = [label for label in self.labels if label in needed]
        return _Term(builder().reduce(self.value, "add", axes), kept)

    def spread_over(self, labels: Labels, extents: dict[str, Size]) -> Value:
        shape = tuple(extents[label] for label in labels)
        return builder().view(self.value, map=maps.spread(shape, [labels.index(x) for x in self.labels]))


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def spelled(sublist: Any) -> str:
        numbers = [x if x is Ellipsis else ops.static_int(x, "a subscript of `einsum`") for x in sublist]
        return "".join("..." if x is Ellipsis else _LETTERS[x] if 0 <= x < 52 else "?" for x in numbers)

    output = "->" + spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + output, arguments[:-1:2]


def _labelled(term: str, rank: int) -> Labels:
    """The axes under an ellipsis are numbered from its right end, since that is how they broadcast."""
    before, _, after = term.partition("...")
    return [*before, *map(str, range(len(before) + len(after) - rank, 0)), *after]


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    terms, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = [_labelled(term, rank) for term, rank in zip(terms.split(","), ranks)]
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if terms.count(letter) == 1)
    unnamed = {label for labels in inputs for label in labels if not label.isalpha()}
    return inputs, _labelled(output, len(output.replace("...", "")) + len(unnamed))


def _arranged(array: Array, labels: Labels, wanted: Labels) -> Array:
    """The view with one axis for each wanted label: a diagonal, where a label is repeated."""
    extents: dict[str, Size] = {}
    for label, extent in zip(labels, array.extents):
        message = f"einsum: the axes labelled {label} of an operand of shape {{}} differ in length"
        extents[label] = ops.same_extent(extents.get(label, extent), extent, message, array.extents)
    indices = tuple(maps.AXES[wanted.index(label)].size for label in labels)
    return array.viewed(IndexMap(tuple(extents[label] for label in wanted), indices))


def _product(left: _Term, right: _Term, needed: Labels, extents: dict[str, Size]) -> _Term:
    left, right = left.summed_down_to(needed + right.labels), right.summed_down_to(needed + left.labels)
    shared = [label for label in left.labels if label in right.labels]
    batched, summed = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    labels = batched + [label for label in left.labels + right.labels if label not in shared]
    if not summed:
        return _Term(apply("multiply", *(x.spread_over(labels, extents) for x in (left, right))), labels)
    pairs = ([(left.labels.index(x), right.labels.index(x)) for x in group] for group in (summed, batched))
    return _Term(contract(left.value, right.value, *pairs), labels)


def _contract_all(terms: list[_Term], output: Labels, extents: dict[str, Size]) -> _Term:
    """Greedily, the pair that takes the fewest multiplications first."""

    def others(pair: tuple[int, int]) -> list[_Term]:
        return [term for k, term in enumerate(terms) if k not in pair]

    def needed_after(pair: tuple[int, int]) -> Labels:
        return output + [label for term in others(pair) for label in term.labels]

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        labels, needed = {label for k in pair for label in terms[k].labels}, needed_after(pair)
        if set(output) == set(extents):  # a plain product keeps its order, and so its rounding
            return 0, 0
        kept = [extents[label] for label in labels if label in needed]
        return sizes.estimate(*(extents[label] for label in labels)), sizes.estimate(*kept)

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms = [_product(terms[pair[0]], terms[pair[1]], needed_after(pair), extents), *others(pair)]
    return terms[0].summed_down_to(output)


def _path(subscripts: str, arrays: Sequence[Array], optimize: Any) -> Any:
    """The order in which NumPy would contract them, which it chooses by their sizes."""
    if not optimize or len(arrays) < 3:
        return optimize
    models = [np.broadcast_to(False, [sizes.estimate(n) for n in array.extents]) for array in arrays]
    found = releases.answer(np.einsum_path, subscripts, *models, optimize=optimize)
    return optimize if isinstance(found, Exception) else found[0]


@implements(np.einsum)
def einsum(first: Any, /, *operands: Any, out: Any = None, optimize: Any = False, **options: Any) -> Any:
    subscripts, given = (first, operands) if isinstance(first, str) else _from_sublists((first, *operands))
    b, arrays = builder(), [ops.as_array(x) for x in given]
    sample = rehearse(np.einsum, subscripts, *arrays, out=out, optimize=optimize, **options)
    inputs, output = _parse(subscripts, [array.ndim for array in arrays])
    if len(arrays) == 1 and out is None and set(inputs[0]) == set(output) and sample.dtype == arrays[0].dtype:
        return unboxed(_arranged(arrays[0], inputs[0], output))
    dtype = ops.supported(sample.dtype) if out is None else ops.common_dtype(*arrays, out)
    dtype = dtype if options.get("dtype") is None else ops.supported(options["dtype"])
    working = dtypes.FLOAT32 if dtype in dtypes.HALVES else dtype
    terms, extents = [], dict[str, Size]()
    for array, labels in zip(arrays, inputs):
        distinct = list(dict.fromkeys(labels))
        terms.append(
            _Term(b.cast(b.cast(_arranged(array, labels, distinct).value, dtype), working), distinct)
        )
        for label, extent in zip(distinct, terms[-1].value.shape):
            (extents[label],) = ops.broadcast_shapes((extents.get(label, 1),), (extent,))
    terms = [_Term(ops.broadcast(x, tuple(extents[k] for k in labels)), labels) for x, labels in terms]
    total = _contract_all(terms, output, extents).spread_over(output, extents)
    if dtypes.is_inexact(dtype) and not optimize and not set(extents) - set(output):
        total = apply("add", total, 0)  # even a sum of one term starts from zero, which turns -0.0 into 0.0
    if out is None and isinstance(sample, np.ndarray):
        path = _path(subscripts, arrays, optimize)
        return laid_out(
            new_array(b.cast(total, dtype)), np.einsum, subscripts, *arrays, optimize=path, **options
        )
    return deliver(b.cast(total, dtype), out, casting="unsafe")
