"""LSTM and GRU layers: one matmul for all the inputs, and then one loop over time."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.tracing import as_traced
from plait.api.transforms.control_flow import scan
from plait.nn.logistic import logistic
from plait.nn.windows import floating

Activation = Callable[[Any], Any]
State = tuple[Any, ...]


def _product(x: Any, matrix: Any) -> Any:
    return (x @ matrix).astype(x.dtype, copy=False)  # NumPy widens bfloat16


def _projected(x: Any, kernel: Any, recurrent_kernel: Any, bias: Any, gates: int) -> Any:
    """What the inputs add to the gates, with time as the first axis."""
    units = operator.index(recurrent_kernel.shape[0]) if recurrent_kernel.ndim else 0
    if x.ndim != 3 or (*kernel.shape, *recurrent_kernel.shape) != (
        x.shape[2],
        gates * units,
        units,
        gates * units,
    ):
        wanted = f"(batch, time, features), (features, {gates} * units) and (units, {gates} * units)"
        given = f"{x.shape}, {kernel.shape} and {recurrent_kernel.shape}"
        raise ValueError(f"`x`, `kernel` and `recurrent_kernel` must have the shapes {wanted}, not {given}")
    batch, steps, features = x.shape
    rows = _product(np.swapaxes(x, 0, 1).copy().reshape(steps * batch, features), kernel)
    return (rows if bias is None else rows + as_traced(bias).astype(x.dtype)).reshape(
        steps, batch, gates * units
    )


def _run(
    cell: Callable[..., State], projected: Any, state: State, units: int, mask: Any, reverse: bool
) -> tuple[Any, State]:
    """The first part of the state after each step, and the last state."""
    steps, batch, _ = projected.shape
    zeros = np.zeros_like(projected, shape=(batch, units))
    state = tuple(zeros if part is None else zeros + as_traced(part).astype(zeros.dtype) for part in state)
    if isinstance(steps, int) and steps == 0:
        return np.zeros_like(projected, shape=(batch, 0, units)), state
    kept = None if mask is None else np.broadcast_to(as_traced(mask) != 0, (batch, steps)).T[..., None]

    def step(old: State, inputs: tuple[Any, Any]) -> tuple[State, Any]:
        row, is_kept = inputs
        new = cell(row, *old)
        if is_kept is not None:
            new = tuple(np.where(is_kept, after, before) for after, before in zip(new, old))
        return new, new[0]

    state, outputs = scan(step, state, (projected, kept), reverse=bool(reverse))
    return np.swapaxes(outputs, 0, 1), state


def lstm(
    x: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any = None,
    *,
    state: tuple[Any, Any] | None = None,
    mask: Any = None,
    reverse: bool = False,
    activation: Activation = np.tanh,
    gate_activation: Activation = logistic,
) -> tuple[Any, State]:
    """Run an LSTM along `x`, of shape (batch, time, features), and give `(outputs, (h, c))`.

    The kernels' columns hold the input, forget, candidate and output gates, in that order. Where `mask`, of
    shape (batch, time), is false, the state passes through. Even in reverse, `outputs[:, t]` is
    the output for `x[:, t]`.
    """
    x, kernel, recurrent_kernel = floating(x, kernel, recurrent_kernel)

    def cell(row: Any, h: Any, c: Any) -> State:
        admit, forget, candidate, emit = np.split(row + _product(h, recurrent_kernel), 4, axis=1)
        c = gate_activation(forget) * c + gate_activation(admit) * activation(candidate)
        return gate_activation(emit) * activation(c), c

    projected = _projected(x, kernel, recurrent_kernel, bias, gates=4)
    return _run(
        cell, projected, (None, None) if state is None else state, len(recurrent_kernel), mask, reverse
    )


def gru(
    x: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any = None,
    recurrent_bias: Any = None,
    *,
    state: Any = None,
    mask: Any = None,
    reverse: bool = False,
    activation: Activation = np.tanh,
    gate_activation: Activation = logistic,
    reset_after: bool = True,
) -> tuple[Any, Any]:
    """As `lstm`, for a GRU, giving `(outputs, h)`. The gates are update, reset and candidate.

    `reset_after` applies the reset gate to the recurrent product, instead of to the state before it.
    """
    x, kernel, recurrent_kernel = floating(x, kernel, recurrent_kernel)
    projected = _projected(x, kernel, recurrent_kernel, bias, gates=3)
    units, one = len(recurrent_kernel), x.dtype.type(1)

    def recurrent(h: Any, columns: slice) -> Any:
        product = _product(h, recurrent_kernel[:, columns])
        return (
            product
            if recurrent_bias is None
            else product + as_traced(recurrent_bias)[columns].astype(x.dtype)
        )

    def cell(row: Any, h: Any) -> State:
        first = recurrent(h, slice(None if reset_after else 2 * units))
        update, reset = (gate_activation(row[:, k : k + units] + first[:, k : k + units]) for k in (0, units))
        last = reset * first[:, 2 * units :] if reset_after else recurrent(reset * h, slice(2 * units, None))
        return (update * h + (one - update) * activation(row[:, 2 * units :] + last),)

    outputs, (h,) = _run(cell, projected, (state,), units, mask, reverse)
    return outputs, h
