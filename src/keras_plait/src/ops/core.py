"""`keras.ops`' conversions, control flow, derivatives, and slices at run-time positions."""

from typing import Any

import numpy as np
from keras.src.backend.common import global_state

from keras_plait.src import tensors
from keras_plait.src.ops.control_flow import (
    associative_scan,
    cond,
    fori_loop,
    map,
    scan,
    switch,
    vectorized_map,
    while_loop,
)
from keras_plait.src.ops.gradients import custom_gradient, grad, stop_gradient
from keras_plait.src.ops.recomputing import remat
from keras_plait.src.ops.slicing import scatter, scatter_update, slice, slice_update, unstack
from keras_plait.src.tensors import cast, convert_to_numpy, convert_to_tensor, shape

__all__ = [
    "associative_scan",
    "cast",
    "cond",
    "convert_to_numpy",
    "convert_to_tensor",
    "custom_gradient",
    "fori_loop",
    "grad",
    "is_tensor",
    "map",
    "remat",
    "scan",
    "scatter",
    "scatter_update",
    "shape",
    "slice",
    "slice_update",
    "stop_gradient",
    "switch",
    "unstack",
    "vectorized_map",
    "while_loop",
]


def is_tensor(x: Any) -> bool:
    """A setting such as `y.max() + 1` must not be saved as a tensor, since it would load as an array.

    Float scalars count at other times, because `add_loss` accepts only tensors.
    """
    if isinstance(x, np.generic):
        is_saving = bool(global_state.get_global_attribute("shared_objects/id_to_config_map"))
        return not (is_saving or isinstance(x, np.integer))
    return tensors.is_tensor(x)
