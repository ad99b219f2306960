"""What Keras copies into `keras.src.backend`. Keras is half loaded, so import only its lowest layers."""

from keras.src.backend.common.name_scope import name_scope

from keras_plait.src import distribution_lib, eager, operators, ops, random, rnn, settings
from keras_plait.src.devices import device_scope
from keras_plait.src.output_specs import compute_output_spec
from keras_plait.src.variable import Variable
from plait.api import tracing

IS_THREAD_SAFE = False  # callbacks would run in other threads, while a step updates the weights in place
SUPPORTS_COMPLEX_DTYPES = True
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

for _module in (ops, ops.core, ops.image, ops.linalg, ops.math, ops.nn, ops.numpy, random, rnn):
    eager.export(_module)
tracing.FRAMEWORKS.append(
    tracing.Framework(
        "keras", "keras_plait", eager.EagerTensor, operators.operate, settings.BOOKKEEPING, settings.current
    )
)

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "name_scope",
    "ops",
    "random",
    "rnn",
]
