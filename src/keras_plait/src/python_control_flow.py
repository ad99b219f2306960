"""What a Python `if` or `while` on a tracer becomes. Unlike `keras.ops.cond`, it keeps tensors' masks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from keras_plait.src.ops import control_flow
from keras_plait.src.tensors import Tensor
from plait.api import tracing


class _Masks:
    """They travel beside their tensors."""

    def __init__(self) -> None:
        self._positions: list[int] | None = None

    def packed(self, tensors: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        masks = {k: mask for k, x in enumerate(tensors) if (mask := get_keras_mask(x)) is not None}
        if self._positions not in (None, [*masks]):
            tracing.refuse("a tensor decides whether another has a mask", "give it a mask on every path")
        self._positions = [*masks]
        return [*tensors], [*masks.values()]

    def unpacked(self, tensors: list[Tensor], masks: list[Tensor]) -> list[Tensor]:
        for k, mask in zip(self._positions or (), masks):
            set_keras_mask(tensors[k], mask)
        return [*tensors]


def _cond(pred: Any, *paths: Callable[[], list[Tensor]]) -> list[Tensor]:
    masks = _Masks()
    packing = (functools.partial(lambda path: masks.packed(path()), path) for path in paths)
    return masks.unpacked(*control_flow.cond(pred, *packing))


def _while_loop(test: Any, body: Any, first: list[Tensor]) -> list[Tensor]:
    masks = _Masks()
    last = control_flow.while_loop(
        lambda *state: test(masks.unpacked(*state)),
        lambda *state: masks.packed(body(masks.unpacked(*state))),
        masks.packed(first),
    )
    return masks.unpacked(*last)


NATIVE = tracing.ControlFlow(_cond, _while_loop)
