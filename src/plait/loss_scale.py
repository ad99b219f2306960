"""`LossScale`: dynamic loss scaling, which keeps small float16 gradients from vanishing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.transforms.control_flow import cond, map_leaves


class LossScale:
    """Scale the loss before differentiating it, and hand the gradients to `step`. It works in compiled code too.

    The scale grows by `factor` after `growth_interval` finite steps in a row, and shrinks by it on any other.
    """

    def __init__(self, initial: float = 2.0**15, growth_interval: int = 2000, factor: float = 2.0) -> None:
        if not (0 < initial < np.inf and growth_interval >= 1 and factor > 1):
            raise ValueError(
                "LossScale needs a positive `initial` and `growth_interval`, and a `factor` above 1"
            )
        self.value, self.growth_interval, self.factor = float(initial), growth_interval, float(factor)
        # As arrays, the counts are data to compiled code, which need not compile again when they change.
        self._counts = np.zeros(2, np.int64)

    @property
    def finite_steps(self) -> Any:
        """How many steps in a row have been finite since the scale last changed."""
        return self._counts[0]

    @property
    def skipped_steps(self) -> Any:
        return self._counts[1]

    def scale(self, loss: Any) -> Any:
        return loss * self.value

    def unscale(self, gradients: Any) -> Any:
        return map_leaves(lambda gradient: gradient / self.value, gradients)

    def update(self, gradients: Any) -> Any:
        """Adjust the scale, and say whether all the gradients are finite."""
        flags: list[Any] = []
        map_leaves(lambda gradient: flags.append(np.isfinite(gradient).all()), gradients)
        is_finite = functools.reduce(operator.and_, flags, np.True_)
        streak = (self._counts[0] + 1) * is_finite
        grows = streak >= self.growth_interval
        self.value = self.value * cond(
            is_finite, lambda: cond(grows, lambda: self.factor, lambda: 1.0), lambda: 1 / self.factor
        )
        self._counts[0] = streak * ~grows
        self._counts[1] += ~is_finite
        return is_finite

    def step(self, gradients: Any, apply: Callable[[Any], Any]) -> Any:
        """Call `apply` with the unscaled gradients unless one of them is not finite, and say whether it was called."""
        unscaled = self.unscale(gradients)
        is_finite = self.update(unscaled)
        cond(is_finite, lambda: (apply(unscaled), None)[1], lambda: None)
        return is_finite
