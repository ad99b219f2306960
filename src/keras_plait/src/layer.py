"""What every layer needs from this backend."""

from __future__ import annotations

import contextvars
from typing import Any

from keras.src import tree
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from keras_plait.src import eager, logits
from keras_plait.src.tensors import is_tensor

RUNNING: contextvars.ContextVar[Any] = contextvars.ContextVar("keras_plait_layer", default=None)
"""The innermost layer, for the options that Keras does not pass on to a backend."""


def _copied(x: Any) -> Any:
    if not is_tensor(x):
        return x
    x = eager.plain(x)
    copy, mask = logits.pass_on(x, x.copy()), get_keras_mask(x)
    if mask is not None:
        set_keras_mask(copy, mask)
    return copy


def _runs_user_code(layer: Any) -> bool:
    module = getattr(layer.call, "__module__", None) or ""
    return not module.startswith("keras.src.") or module.endswith(".lambda_layer")


class BackendLayer:
    @property
    def supports_jit(self) -> bool:
        """Keras turns it off for the layers that warp images, for XLA's sake. Plait compiles them."""
        return self._supports_jit or type(self).__module__.startswith(
            "keras.src.layers.preprocessing.image_preprocessing."
        )

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._supports_jit = value

    def _dispatch_call(self, *args: Any, **kwargs: Any) -> Any:
        if _runs_user_code(self):  # its `x[0] = 1` must not reach the other users of `x`
            args, kwargs = tree.map_structure(_copied, (args, kwargs))
        token = RUNNING.set(self)
        try:
            result = eager.called_back(super()._dispatch_call)(*args, **kwargs)  # type: ignore[misc]
        finally:
            RUNNING.reset(token)
        return eager.from_layer(result)
