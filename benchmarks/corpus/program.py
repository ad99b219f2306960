"""A function of the corpus together with the recipe for its arguments."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Program:
    function: Callable
    make_arguments: Callable[[np.random.Generator, int], tuple]
    large_size: int
    # The last default is longer than a vector register and leaves a tail.
    small_sizes: tuple[int, ...] = (6, 9, 19)
    rtol: float = 1e-9
    # True when NumPy's time goes on Python loops over scalars or short slices.
    loop_heavy: bool = False

    def arguments(self, large: bool = False, variation: int = 0) -> tuple:
        """Fresh, seeded arguments. `variation` picks one of the small sizes."""
        size = self.large_size if large else self.small_sizes[variation]
        return self.make_arguments(np.random.default_rng(size), size)


def arguments_of(function, **options):
    """Turn a recipe `(rng, size) -> arguments` into the `Program` for `function`."""
    return lambda make_arguments: Program(function, make_arguments, **options)
