"""`LossScale`: dynamic loss scaling, which keeps small float16 gradients from vanishing."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.transforms.control_flow import cond, map_leaves
from plait.capture.core import containers
from plait.capture.core.objects import Instance


def _map_arrays(function: Callable[[Any], Any], gradients: Any) -> Any:
    """Like `map_leaves`, but it also enters dataclasses."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, Instance) and (parts := containers.decompose(leaf)):
            return containers.compose(parts[0], map_leaves(visit, parts[1]))
        if not dataclasses.is_dataclass(leaf):
            return function(leaf)
        mapped = copy.copy(leaf)
        for field in dataclasses.fields(leaf):
            object.__setattr__(mapped, field.name, map_leaves(visit, getattr(leaf, field.name)))
        return mapped

    return map_leaves(visit, gradients)


class LossScale:
    """Scale the loss before differentiating it, and hand the gradients to `step`, in compiled code or not.

    The scale grows by `factor` after `growth_interval` finite steps in a row. Any other step shrinks it.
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
        return _map_arrays(lambda gradient: gradient / self.value, gradients)

    def update(self, gradients: Any) -> Any:
        """Adjust the scale, and say whether all the gradients are finite."""
        flags: list[Any] = []
        _map_arrays(lambda gradient: flags.append(np.isfinite(gradient).all()), gradients)
        is_finite = functools.reduce(operator.and_, flags, np.True_)
        streak = (self._counts[0] + 1) * is_finite
        grows = streak >= self.growth_interval
        growth = cond(grows, lambda: self.factor, lambda: 1.0)
        self.value = self.value * cond(is_finite, lambda: growth, lambda: 1 / self.factor)
        self._counts[0] = streak * ~grows
        self._counts[1] += ~is_finite
        return is_finite

    def step(self, gradients: Any, apply: Callable[[Any], Any]) -> Any:
        """Call `apply` with the unscaled gradients if they are all finite, and say whether they were."""
        unscaled = self.unscale(gradients)
        is_finite = self.update(unscaled)

        def take_step() -> None:
            apply(unscaled)

        cond(is_finite, take_step, lambda: None)
        return is_finite
