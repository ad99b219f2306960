"""Which of Keras's own state a compiled step depends on."""

from __future__ import annotations

from typing import Any

from keras.src.backend import config

_GRAPH = (
    "_inbound_nodes _outbound_nodes _keras_history _tracker _call_signature _auto_config _build_shapes_dict"
)
_EACH_CALL = "_called _parent_path _losses _loss_ids _losses_override"
_VALUES = "_array _place _whole _is_lent _initializer"
_FITTING = (
    "history stop_training stop_evaluating stop_predicting _eval_epoch_iterator _initial_epoch circumstances"
    " train_function test_function predict_function _compiled_trainable_state"
)
_NOT_TRACED = "__init__ __new__ get_config from_config compile fit evaluate predict save save_weights"
BOOKKEEPING = f"{_GRAPH} {_EACH_CALL} {_VALUES} {_FITTING} {_NOT_TRACED}".split()
"""The attributes that no trace depends on. A variable's array is an input of the program."""


def current() -> tuple[Any, ...]:
    return config.floatx(), config.epsilon(), config.image_data_format()
