"""`remat`: a function that keeps only its inputs, and runs again for its gradient."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

import plait
from keras_plait.src import added_losses
from keras_plait.src.ops.control_flow import merging_state
from keras_plait.src.ops.gradients import traced
from keras_plait.src.tensors import Tensor
from plait.api import tracing


def _checkpointed(call: Callable[[], Any]) -> Any:
    """A tracer can leave a checkpoint only as a result, so masks and added losses leave that way too."""
    added, structure = list[tuple[Any, Tensor]](), list[Any]()

    def run() -> Any:
        with added_losses.collected(added):
            structure[:] = [call()]
        outputs = tree.flatten(structure[0])
        return traced((outputs, [*map(get_keras_mask, outputs)], [loss for _, loss in added]))

    with merging_state():
        outputs, masks, losses = plait.checkpoint(run)()
    for output, mask in zip(outputs, masks):
        if mask is not None:
            set_keras_mask(output, mask)
    for (layer, old), new in zip(added, losses):
        added_losses.replace(layer, old, new)
    return tree.pack_sequence_as(structure[0], outputs)


def remat(f: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        call = functools.partial(f, *args, **kwargs)
        return _checkpointed(call) if tracing.is_capturing() else call()

    return functools.wraps(f)(function) if isinstance(f, types.FunctionType | types.MethodType) else function
