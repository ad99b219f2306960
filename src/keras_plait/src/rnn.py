"""Recurrent layers. LSTM and GRU go to `plait.nn`, masked or not; any other cell runs in one native loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree

from keras_plait.src.kernels import converted, widened_if_eager
from keras_plait.src.layer import RUNNING
from keras_plait.src.ops.control_flow import scan
from keras_plait.src.tensors import Tensor, convert_to_tensor, together
from plait import nn

__all__ = ["bidirectional_gru", "bidirectional_lstm", "gru", "lstm", "rnn"]

Result = tuple[Any, Any, Any]
"""The last output, the outputs in the order in which they were computed, and the last state."""


def _where(mask: Tensor, chosen: Tensor, other: Any) -> Tensor:
    """The mask's axes are the leading ones."""
    mask = mask.reshape(*mask.shape, *[1] * (chosen.ndim - mask.ndim))
    return np.where(*together(mask, chosen, convert_to_tensor(other, chosen.dtype)))


def _time_mask(mask: Any) -> Tensor:
    mask = convert_to_tensor(mask, "bool")
    return mask.reshape(mask.shape[:2])


def rnn(
    step_function: Callable[..., Any],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> Result:
    """A masked step repeats the last output, or gives zeros. `unroll` changes nothing."""

    def by_time(x: Any) -> Tensor:
        x = convert_to_tensor(x)
        return (x if time_major else np.swapaxes(x, 0, 1))[:: -1 if go_backwards else 1]

    def step(states: Any, row: tuple[Any, Any]) -> tuple[Any, Any]:
        x, is_kept = row
        output, new = step_function(x, (*states, *constants) if constants else states)
        if is_kept is not None:
            pairs = zip(tree.flatten(new), tree.flatten(states))
            new = tree.pack_sequence_as(new, [_where(is_kept, *pair) for pair in pairs])
        return tree.pack_sequence_as(states, tree.flatten(new)), output

    kept = None if mask is None else by_time(_time_mask(mask))
    states, outputs = scan(step, initial_states, (tree.map_structure(by_time, inputs), kept))
    if kept is not None:
        first = tree.flatten(initial_states[-1] if tree.is_nested(initial_states[0]) else initial_states)[0]
        first = convert_to_tensor(first) if not (zero_output_for_mask or unroll) else None
        outputs = tree.map_structure(lambda y: _masked(y, kept, zero_output_for_mask, first), outputs)
    last = tree.map_structure(lambda y: y[-1], outputs)
    outputs = outputs if return_all_outputs else tree.map_structure(lambda y: y[-1:], outputs)
    return (
        last,
        outputs if time_major else tree.map_structure(lambda y: np.swapaxes(y, 0, 1), outputs),
        states,
    )


def _masked(outputs: Tensor, kept: Tensor, is_zeroed: bool, first: Tensor | None) -> Tensor:
    """`first` stands for the output before the first step, if it can."""
    if is_zeroed:
        return _where(kept, outputs, 0)
    start = first if first is not None and first.shape == outputs.shape[1:] else np.zeros_like(outputs[0])
    start = convert_to_tensor(start, outputs.dtype)
    return scan(lambda last, row: (_where(row[0], row[1], last),) * 2, start, (kept, outputs))[1]


def _tensors(*values: Any) -> list[Any]:
    """The dtype of the first, which is a kernel, and then all in that dtype or, if eager, in float32."""
    dtype = convert_to_tensor(values[0]).dtype
    return [dtype, *(None if x is None else widened_if_eager(convert_to_tensor(x, dtype)) for x in values)]


def _result(
    found: list[Tensor], mask: Any, return_sequences: bool, go_backwards: bool, unroll: bool
) -> Result:
    outputs, *states = found
    last = states[0]
    if mask is not None and getattr(RUNNING.get(), "zero_output_for_mask", False):
        outputs, last = _where(mask, outputs, 0), _where(mask[:, 0 if go_backwards else -1], last, 0)
    elif mask is not None and unroll:  # Keras's unrolled loop starts from an output of zeros
        order = slice(None, None, -1 if go_backwards else 1)
        has_begun = np.cumsum(mask[:, order].astype("int32"), axis=1)[:, order] > 0
        outputs, last = _where(has_begun, outputs, 0), _where(np.any(mask, axis=1), last, 0)
    return last, outputs[:, :: -1 if go_backwards else 1] if return_sequences else last[:, None], states


def lstm(
    inputs: Any,
    initial_state_h: Any,
    initial_state_c: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
) -> Result:
    dtype, kernel, x, h, c, *rest = _tensors(
        kernel, inputs, initial_state_h, initial_state_c, recurrent_kernel, bias
    )
    mask = None if mask is None else _time_mask(mask)
    options = {"mask": mask, "reverse": go_backwards, "activation": activation}
    outputs, state = nn.lstm(x, kernel, *rest, state=(h, c), gate_activation=recurrent_activation, **options)
    return _result(
        [converted(y, dtype) for y in (outputs, *state)], mask, return_sequences, go_backwards, unroll
    )


def gru(
    inputs: Any,
    initial_state: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> Result:
    dtype, kernel, x, h, recurrent_kernel, bias = _tensors(
        kernel, inputs, initial_state, recurrent_kernel, bias
    )
    biases = list(bias) if reset_after and bias is not None else [bias]
    mask = None if mask is None else _time_mask(mask)
    options = {"mask": mask, "reverse": go_backwards, "activation": activation, "reset_after": reset_after}
    outputs, h = nn.gru(
        x, kernel, recurrent_kernel, *biases, state=h, gate_activation=recurrent_activation, **options
    )
    return _result([converted(y, dtype) for y in (outputs, h)], mask, return_sequences, go_backwards, unroll)


def _leave_to_each_direction(*args: Any, **kwargs: Any) -> Result:
    """Keras then calls `lstm` or `gru` for each direction, which is all that these could do."""
    raise NotImplementedError


bidirectional_lstm = bidirectional_gru = _leave_to_each_direction
