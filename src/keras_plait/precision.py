"""Plait's own automatic mixed precision, as an option for compiled steps."""

from __future__ import annotations

import os
from typing import Any

from plait.graph.precision.policy import MixedPrecision, as_policy

_chosen = [as_policy(os.environ.get("PLAIT_KERAS_PRECISION") or None)]


def set_precision(precision: Any) -> None:
    """Compile steps from now on as `plait.jit(..., precision=precision)` would. Variables stay float32."""
    _chosen[0] = as_policy(precision)


def chosen_precision() -> MixedPrecision | None:
    return _chosen[0]
