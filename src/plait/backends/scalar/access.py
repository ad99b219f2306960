"""Loads and stores of one element or of a vector of them, by the cheapest means that their stride allows."""

from __future__ import annotations

from dataclasses import dataclass

from plait.backends.scalar import numbers
from plait.backends.scalar.numbers import Number
from plait.ir.dtypes import DType
from plait.llvm.builder import I8, I32, I64, Type, Val
from plait.llvm.target import Target

_WIDEST_SHUFFLED_STRIDE = 4
_MOST_SCALAR_ACCESSES = 16


@dataclass
class Access:
    """`memory[position + stride * lane]`. Without a stride, `position` has every lane's own."""

    memory: Val
    dtype: DType
    position: Val
    target: Target
    stride: int | Val | None = None
    lanes: int = 1
    mask: Val | None = None
    metadata: str = ""
    ahead: Val | int | None = None
    """If it is part of a pass over more memory than the caches hold, how many bytes further on to fetch."""

    def load(self) -> Number:
        raw = self._transfer(None)
        return numbers.joined([numbers.from_memory(part, self.dtype, self.target) for part in raw])

    def store(self, value: Number) -> None:
        parts = numbers.parts(value)
        self._transfer([numbers.to_memory(part, self.dtype, self.target).splat(self.lanes) for part in parts])

    def _one_by_one(self, stride: int | Val, stored: list[Val] | None) -> list[Val]:
        """Evenly spaced elements. Scalar accesses beat gathers and scatters, but a mask needs those."""
        fn, lanes = self.memory.fn, self.lanes
        if self.mask is not None or lanes > _MOST_SCALAR_ACCESSES:
            return self._apart(self.position + fn.vector(I64, range(lanes)) * stride, stored)
        vectors = [fn.const(numbers.memory_type(self.dtype).times(lanes), 0)] * numbers.part_count(self.dtype)
        for lane in range(lanes):
            found = self._apart(
                self.position + stride * lane, stored and [part.lane(lane) for part in stored]
            )
            vectors = [vector.with_lane(lane, part) for vector, part in zip(vectors, found)]
        return vectors

    def _transfer(self, stored: list[Val] | None) -> list[Val]:
        fn, stride = self.memory.fn, self.stride
        if stride is None or self.lanes == 1:
            return self._apart(self.position, stored)
        if isinstance(stride, int):
            if abs(stride) * numbers.part_count(self.dtype) <= _WIDEST_SHUFFLED_STRIDE:
                return self._together(stride, stored)
            return self._one_by_one(stride, stored)
        type = numbers.memory_type(self.dtype).times(self.lanes)
        loaded = [fn.variable(fn.const(type, 0)) for _ in range(numbers.part_count(self.dtype))]
        for is_dense in fn.branches(stride.eq(1)):
            parts = self._together(1, stored) if is_dense else self._one_by_one(stride, stored)
            for variable, part in zip(loaded, parts):
                variable.set(part)
        return [variable.get() for variable in loaded]

    def _pointer(self, position: Val) -> tuple[Val, Type, int]:
        element, count = numbers.memory_type(self.dtype), numbers.part_count(self.dtype)
        return self.memory.offset(element, position if count == 1 else position * count), element, count

    def _apart(self, position: Val, stored: list[Val] | None) -> list[Val]:
        mask = self.mask if position.type.lanes > 1 else None
        if mask is not None and stored is None and not self.target.has_mask_registers:
            # A mask would cost a branch for each lane. Some lane is live, so the memory has a first element.
            position, mask = mask.select(position, 0), None
        first, element, count = self._pointer(position)
        pointers = [first]
        if count == 2:
            pointers.append(first.fn.emit(first.type, f"getelementptr {element}, {first}, i64 1"))
        if stored is None:
            return [
                pointer.load(element.times(position.type.lanes), mask, self.metadata) for pointer in pointers
            ]
        for pointer, part in zip(pointers, stored):
            pointer.store(part, mask, self.metadata)
        return []

    def _together(self, stride: int, stored: list[Val] | None) -> list[Val]:
        """One wide access that spans all the lanes, masked where it has gaps, and shuffles."""
        lanes, fn = self.lanes, self.memory.fn
        lowest = min(0, stride * (lanes - 1))
        pointer, element, count = self._pointer(self.position + lowest if lowest else self.position)
        places = [[(stride * lane - lowest) * count + part for lane in range(lanes)] for part in range(count)]
        width = 1 << max(map(max, places)).bit_length()
        owner = {place: (part, lane) for part in range(count) for lane, place in enumerate(places[part])}
        mask, is_plain = self.mask, stride == count == 1
        if not is_plain and (mask is not None or len(owner) < width):
            every = mask if mask is not None else fn.const(Type("i1", lanes), 1)
            mask = every.shuffle([owner[k][1] if k in owner else lanes for k in range(width)], every.like(0))
        if is_plain and self.ahead is not None:
            pointer.offset(I8, self.ahead).prefetch(width * element.bits // 8)
        if stored is None:
            wide = pointer.load(element.times(width), mask)
            return [wide] if is_plain else [wide.shuffle(picks) for picks in places]
        picks = [owner[k][0] * lanes + owner[k][1] if k in owner else 0 for k in range(width)]
        if mask is not None and "avx512f" in self.target.features and not element.is_float:
            mask = _opaque(mask)
        pointer.store(stored[0] if is_plain else stored[0].shuffle(picks, stored[-1]), mask)
        return []


def _opaque(mask: Val) -> Val:
    """The same mask, which LLVM cannot know to be a constant.

    Given a truncating AVX-512 store with one live lane, it stores that lane untruncated, over its neighbours.
    """
    zero = mask.fn.emit(I32, 'call i32 asm "", "=r,0"(i32 0) memory(none) nounwind')
    return mask | zero.ne(0).splat(mask.type.lanes)
