"""The losses that layers add with `add_loss` inside a region of a traced step, which tracers cannot leave."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from keras.src.backend.common.stateless_scope import get_stateless_scope

from keras_plait.src.layer import RUNNING


def _losses() -> list[tuple[Any, Any]]:
    layers = [] if RUNNING.get() is None else RUNNING.get()._flatten_layers()
    return [(layer, loss) for layer in layers for loss in layer._get_own_losses()]


@contextlib.contextmanager
def collected(added: list[tuple[Any, Any]]) -> Iterator[None]:
    """Afterwards, `added` has each new loss with its layer."""
    earlier = _losses()
    yield
    added[:] = [pair for pair in _losses() if not any(pair[1] is loss for _, loss in earlier)]


def replace(layer: Any, old: Any, new: Any) -> None:
    scope = get_stateless_scope()
    losses = layer._losses if scope is None else scope.losses
    losses[:] = [new if loss is old else loss for loss in losses]
    if scope is not None:
        layer._loss_ids.discard(id(old))
        layer._loss_ids.add(id(new))


class _Lost:
    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"The layer {self._name} adds a loss inside a branch or a loop, such as a recurrent cell, which "
            "is not supported. Return the value from there, and call `add_loss` outside."
        )

    dtype = property(_refuse)
    __array__ = _refuse


@contextlib.contextmanager
def given_up() -> Iterator[None]:
    """It is an error only to use them, which `predict` does not."""
    added: list[tuple[Any, Any]] = []
    with collected(added):
        yield
    for layer, loss in added:
        replace(layer, loss, _Lost(layer.name))
