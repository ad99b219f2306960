"""Tracks the layer that is running, for the options that Keras does not pass on to a backend."""

from __future__ import annotations

import contextvars
from typing import Any

RUNNING: contextvars.ContextVar[Any] = contextvars.ContextVar("keras_plait_layer", default=None)


class BackendLayer:
    def _dispatch_call(self, *args: Any, **kwargs: Any) -> Any:
        token = RUNNING.set(self)
        try:
            return super()._dispatch_call(*args, **kwargs)  # type: ignore[misc]
        finally:
            RUNNING.reset(token)
