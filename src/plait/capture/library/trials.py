"""Learns what a library call returns by trying it on small samples of its arguments."""

from __future__ import annotations

import contextlib
import gc
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core.object_parts import arrays_inside
from plait.ir import dtypes, sizes
from plait.ir.graph import INDEX, OBJECT, Value, size_of
from plait.ir.sizes import Size, Symbol

Arguments = tuple[tuple[Any, ...], dict[str, Any], tuple[Any, ...]]
"""The positional and the named arguments of a call, and the arrays among them."""

_STYLES = ("rising", "falling", "uniform", "zero")
_MOST_ELEMENTS = 2**16

_WIDEST_GAP = 3  # sizes that differ by less stay that far apart, as bin edges and counts must


class Rejected(Exception):
    """No sample was accepted."""


class WantsToWrite(Exception):
    """The function objected to a read-only array."""


@dataclass
class Outcome:
    result: Any
    arrays: tuple[Any, ...]
    """The samples of the call's arrays."""
    changed: list[int]
    """The positions of those that it wrote."""
    held: list[Any]
    """The arrays that the objects among its arguments hold, afterwards."""
    changes_objects: bool


def _contents(arrays: Sequence[Any]) -> list[bytes]:
    return [array.tobytes() for array in arrays]


def attempt(function: Callable[..., Any], arguments: Arguments) -> Outcome:
    args, kwargs, arrays = arguments
    objects = [x for x in (*args, *kwargs.values()) if hasattr(x, "__dict__") or gc.is_tracked(x)]
    objects = [
        x for x in objects if type(x) is not dict and not isinstance(x, tuple | list | type | np.ndarray)
    ]
    objects += [
        x for arg in args for x in (arg if type(arg) in (tuple, list) else [arg]) if type(x) is np.matrix
    ]
    before, held_before = _contents(arrays), _contents(arrays_inside(objects))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*args, **kwargs)
    except Exception as error:
        if any(words in str(error) for words in ("read-only", "readonly", "writ")):
            raise WantsToWrite from error
        raise Rejected(f"{type(error).__name__}: {error}") from error
    changed = [k for k, contents in enumerate(_contents(arrays)) if contents != before[k]]
    held = arrays_inside(objects)
    return Outcome(result, arrays, changed, held, _contents(held) != held_before)


def _sample_scalar(dtype: dtypes.DType, style: str, position: int) -> Any:
    """Bounds and counts must often be in some order, so the samples of successive scalars differ."""
    if dtypes.is_inexact(dtype):
        choices = {"rising": 1 - 1 / (2 + position), "falling": 1 + 1 / (1 + position), "uniform": 1}
    else:
        choices = {"rising": 2 + position, "falling": max(6 - position, 2), "uniform": 1}
    return np.asarray(choices.get(style, 0)).astype(dtype)


def _sample_array(shape: tuple[int, ...], dtype: dtypes.DType, style: str, position: int) -> Any:
    count = math.prod(shape)
    steps = np.arange(count).reshape(shape)
    if not dtypes.is_inexact(dtype):
        positions, ones = steps % max(shape[-1], 1), np.ones(shape)
        choices = {"rising": positions, "falling": positions % 2, "uniform": ones, "zero": 0 * ones}
        return choices[style].astype(dtype)
    if style in ("uniform", "zero"):  # probabilities
        return (np.ones(shape) / shape[-1] if style == "uniform" else np.zeros(shape)).astype(dtype)
    # Positive, sorted and, if square, symmetric and positive definite: what most functions accept.
    ramp = (steps + 1 + position % 7 / 7) / (count + 2)
    if len(shape) > 1:
        rows, columns = shape[-2:]
        ramp = ramp + np.swapaxes(ramp, -1, -2) if rows == columns else ramp
        ramp = ramp + 2 * columns * np.eye(rows, columns)
    if style == "falling":  # of full rank however it is reshaped
        ramp = 1 + np.sin(steps**2 + position) ** 2
        if len(shape) > 1 and shape[-2] == shape[-1]:
            ramp = ramp @ np.swapaxes(ramp, -1, -2) / count + np.eye(shape[-1]) / 8
    return ramp.astype(dtype)


def _map_integers(value: Any, change: Callable[[int], int]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_map_integers(item, change) for item in value)
    if type(value) is dict:
        return {key: _map_integers(item, change) for key, item in value.items()}
    return change(value) if type(value) is int else value


class Trial:
    """`gather` builds a call's arguments from its operands. `objects` has samples of the opaque ones."""

    def __init__(
        self,
        function: Callable[..., Any],
        gather: Callable[..., Arguments],
        operands: Sequence[Value],
        objects: dict[Value, Any],
        constants: Any,
        values: Mapping[Symbol, int],
    ) -> None:
        """`constants` holds the integer arguments that are known already, and `values` this call's sizes."""
        self.function, self.gather, self.operands, self.objects = function, gather, operands, objects
        self.integers: list[int] = []
        _map_integers(constants, lambda n: self.integers.append(n) or n)  # type: ignore[func-returns-value]
        extents = [extent for value in operands for extent in value.shape]
        real = {
            x: sizes.evaluate(x, values.__getitem__) for x in extents if sizes.symbols(x) <= values.keys()
        }
        self.likely = {x: 0 if x == 0 else max(real.get(x, 0), 0) or sizes.estimate(x) for x in extents}

    def _elements(self, extents: dict[Size, int]) -> int:
        counts = (math.prod(extents[extent] for extent in value.shape) for value in self.operands)
        return max(counts, default=0)

    def _shrunk(self, kept: int, start: int) -> dict[int, int]:
        """Small stand-ins for the numbers above `kept`, in the same order."""
        small, last, previous = {}, kept + start, kept
        for number in sorted({n for n in (*self.likely.values(), *self.integers) if n > kept}):
            last += min(number - previous, _WIDEST_GAP)
            small[number], previous = last, number
        return small

    def _with_unknowns(
        self, extents: dict[Size, int], start: int, others: list[int]
    ) -> Iterator[dict[Size, int]]:
        """Extents that have different symbols may have to be equal, or to differ by a constant."""
        unknown = [extent for extent in extents if not isinstance(extent, int)]
        yield {**extents, **{extent: extents[extent] + start for extent in unknown}}
        fixed = [n for extent, n in extents.items() if isinstance(extent, int)]
        for n in dict.fromkeys(n for n in [6 + start, *fixed, *others] if unknown and n > 0):
            common = dict.fromkeys(sizes.all_symbols(unknown), n)
            yield {**extents, **dict.fromkeys(unknown, n)}
            yield {**extents, **{x: max(sizes.evaluate(x, common.__getitem__), 1) for x in unknown}}

    def _sizings(self, start: int) -> Iterator[tuple[dict[Size, int], dict[int, int]]]:
        """Ways to choose the extents of the samples, each with replacements for the call's integers."""
        for kept in (32, 8, 4, 2):
            small = self._shrunk(kept, start)
            shrunk = {extent: small.get(n, n) for extent, n in self.likely.items()}
            for extents in self._with_unknowns(shrunk, start, [small.get(n, n) for n in self.integers]):
                if self._elements(extents) <= _MOST_ELEMENTS:
                    yield extents, small
        is_guess = any(n == sizes.TYPICAL_SIZE and not isinstance(x, int) for x, n in self.likely.items())
        if self._elements(self.likely) <= (sizes.TYPICAL_SIZE if is_guess else _MOST_ELEMENTS):
            yield self.likely, {}

    def _sample(self, position: int, extents: dict[Size, int], style: str) -> Any:
        value = self.operands[position]
        if value.type == OBJECT:
            return self.objects.get(value)
        shape, constant = tuple(extents[extent] for extent in value.shape), value.made_by("constant")
        if constant and constant.attrs["value"].shape == shape and style == _STYLES[0]:
            sample = constant.attrs["value"].copy()
        elif value.type == INDEX and size_of(value) in extents and style in ("rising", "uniform"):
            sample = np.asarray(extents[size_of(value)])
        elif shape:
            sample = _sample_array(shape, value.dtype, style, position)
        else:
            sample = _sample_scalar(value.dtype, style, sum(not x.shape for x in self.operands[:position]))
        sample.flags.writeable = False
        return sample

    def _attempt(self, extents: dict[Size, int], small: dict[int, int], style: str) -> Outcome:
        samples = [self._sample(position, extents, style) for position in range(len(self.operands))]
        args, kwargs, arrays = self.gather(*samples)
        args, kwargs = _map_integers((args, kwargs), lambda n: small.get(n, n))
        return attempt(self.function, (args, kwargs, arrays))

    def returned_argument(self) -> int | None:
        """Which array comes back itself for a count of 0 or 1, as from `np.diff` and `matrix_power`."""
        if not any(
            value.dtype.kind in "iub" and not value.shape for value in self.operands if value.type != OBJECT
        ):
            return None
        sizings = itertools.islice(self._sizings(0), 2)
        for (extents, small), style in itertools.product(sizings, ("uniform", "zero")):
            with contextlib.suppress(Rejected, WantsToWrite):
                outcome = self._attempt(extents, small, style)
                for position, array in enumerate(outcome.arrays):
                    if outcome.result is array:
                        return position
        return None

    def run(self, start: int = 0) -> Outcome:
        """Another `start` gives other extents, wherever those are not the real ones."""
        for (extents, small), style in itertools.product(self._sizings(start), _STYLES):
            with contextlib.suppress(Rejected):
                return self._attempt(extents, small, style)
        raise Rejected
