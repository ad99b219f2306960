"""Random bits as a hash of a seed and an element's position. It is not cryptographic.

No element depends on another, so a draw fuses into whatever uses it, and its bits are the same eager or
compiled, on any number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras.src.random.seed_generator import draw_seed

from keras_plait.src.tensors import Tensor, is_traced, numpy_dtype
from plait.api import tracing

# The multipliers and shifts are those of `triple32`, which Chris Wellons found by a search for low bias.
_MULTIPLIERS = np.uint32(0xED5AD4BB), np.uint32(0xAC4C1B51), np.uint32(0x31848BAB)
_GOLDEN_RATIO = np.uint32(0x9E3779B9)
# An eager draw goes piece by piece, so that its temporaries stay in the cache.
_PIECE = 1 << 15


def seed_dtype() -> str:
    return "uint32"


def _permuted(x: Tensor, key: Tensor) -> Tensor:
    """The key enters midway, so that two keys give unrelated orders and not shifts of one sequence."""
    x = (x ^ (x >> 17)) * _MULTIPLIERS[0] + key
    x = (x ^ (x >> 11)) * _MULTIPLIERS[1]
    x = (x ^ (x >> 15)) * _MULTIPLIERS[2]
    return x ^ (x >> 14)


class Source(NamedTuple):
    """One random number for each position. To get further ones, `fork` it."""

    offset: Tensor
    key: Tensor
    positions: Tensor

    def fork(self, number: Any) -> Source:
        """An independent source for each number. Each line can be undone, so different seeds stay apart."""
        offset = _permuted(self.offset + _GOLDEN_RATIO, self.key) + number
        key = _permuted(self.key + _GOLDEN_RATIO, offset)
        return Source(_permuted(offset, key), key, self.positions)

    def words(self) -> Tensor:
        """All different, since the hash is a permutation."""
        return _permuted(self.positions + self.offset, self.key)

    def uniform(self) -> Tensor:
        """In [0, 1), as float32."""
        return (self.words() >> 8).astype(np.int32).astype(np.float32) * 2.0**-24

    def fine_uniform(self) -> Tensor:
        """In (0, 1), as float64."""
        return (self.words().astype(np.float64) + 0.5) * 2.0**-32

    def normal(self) -> Tensor:
        """By the Box-Muller transform, as float32. The tails reach 6.6 standard deviations."""
        tail = ((self.fork(0).words() >> 1).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-31
        return np.sqrt(-2 * np.log(tail)) * np.cos(math.pi * (self.fork(1).uniform() + 2.0**-25))


def _extents(shape: Any) -> tuple[Any, ...]:
    extents = [shape] if isinstance(shape, int | np.integer) else shape
    return tuple(extent if is_traced(extent) else int(extent) for extent in extents)


def drawn(sample: Callable[..., Tensor], shape: Any, dtype: Any, seed: Any, *parameters: Tensor) -> Tensor:
    """`sample(source, *parameters)`, which must be elementwise. The parameters broadcast to the shape."""
    shape, dtype, state = _extents(shape), numpy_dtype(dtype), draw_seed(seed)
    size = math.prod(shape)
    if not is_traced(size) and (size > 1 << 32 or min(shape, default=0) < 0):
        raise ValueError(
            f"`shape` must have no negative length and at most 2**32 elements. Received: {shape}"
        )
    spread = [np.broadcast_to(x, shape) if x.ndim else x for x in parameters]
    with np.errstate(all="ignore"):
        source = Source(state[0], state[1], None).fork(0)
        if is_traced(state, size, *parameters):
            positions = tracing.call(np.arange, size).astype(np.uint32).reshape(shape)
            return sample(source._replace(positions=positions), *spread).astype(dtype)
        result = np.empty(size, dtype)
        for start in range(0, size, _PIECE):
            stop = min(start + _PIECE, size)
            piece = source._replace(positions=np.arange(start, stop, dtype=np.uint32))
            result[start:stop] = sample(piece, *(x.flat[start:stop] if x.ndim else x for x in spread))
    return result.reshape(shape)
