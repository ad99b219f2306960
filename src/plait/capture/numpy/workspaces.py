"""Two ways to emit one algorithm on small matrices: unrolled on scalars, or as loops over memory.

Both do the same arithmetic in the same order, so they give the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.capture.core.trace import builder
from plait.capture.numpy.ufuncs import apply
from plait.ir.dtypes import DType
from plait.ir.graph import Type, Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size

Place = tuple[Size, Size]
Step = Callable[..., Sequence[Value]]


class Matrix:
    """Elements that an algorithm changes."""

    def __getitem__(self, place: Place) -> Value:
        raise NotImplementedError

    def __setitem__(self, place: Place, value: Value) -> None:
        raise NotImplementedError

    def exchange(self, row: Size, later: Value, column: Size) -> None:
        """Swaps an element with that of a row which is known only at run time, and is not above it."""
        raise NotImplementedError


class _Scalars(Matrix):
    def __init__(self, height: Size) -> None:
        assert isinstance(height, int)
        self._height, self._elements = height, dict[Place, Value]()

    def __getitem__(self, place: Place) -> Value:
        return self._elements[place]

    def __setitem__(self, place: Place, value: Value) -> None:
        self._elements[place] = value

    def exchange(self, row: Size, later: Value, column: Size) -> None:
        assert isinstance(row, int)
        top = self[row, column]
        for other in range(row + 1, self._height):
            is_chosen = apply("equal", later, other)
            self[row, column] = apply("where", is_chosen, self[other, column], self[row, column])
            self[other, column] = apply("where", is_chosen, top, self[other, column])


class _Buffer(Matrix):
    def __init__(self, shape: Place, dtype: DType) -> None:
        self._buffer = builder().buffer(type=Type(dtype, shape))

    def __getitem__(self, place: Place) -> Value:
        return builder().read(self._buffer, map=IndexMap((), place))

    def __setitem__(self, place: Place, value: Value) -> None:
        builder().write(self._buffer, value, map=IndexMap((), place))

    def exchange(self, row: Size, later: Value, column: Size) -> None:
        self[row, column], self[later.size, column] = self[later.size, column], self[row, column]


class Workspace:
    def __init__(self, is_unrolled: bool) -> None:
        self._is_unrolled = is_unrolled

    def matrix(self, shape: Place, dtype: DType) -> Matrix:
        return _Scalars(shape[0]) if self._is_unrolled else _Buffer(shape, dtype)

    def fold(self, start: Size, stop: Size, step: Step, *carries: Value) -> Sequence[Value]:
        """`carries = step(position, *carries)` for each position."""
        if not self._is_unrolled:
            return builder().loop(stop - start, carries, lambda k, now: step(start + k.size, *now))
        assert isinstance(start, int) and isinstance(stop, int)
        for position in range(start, stop):
            carries = tuple(step(position, *carries))
        return carries

    def each(self, start: Size, stop: Size, effect: Callable[[Size], None]) -> None:
        def step(position: Size) -> list[Value]:
            effect(position)
            return []

        self.fold(start, stop, step)

    def fill(self, matrix: Matrix, row: Size, start: Size, stop: Size, of: Callable[[Size], Value]) -> None:
        """Sets some elements of a row, each from its column's position."""
        self.each(start, stop, lambda column: matrix.__setitem__((row, column), of(column)))
