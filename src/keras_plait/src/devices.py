"""`keras.device`, and where the variables of a compiled step live."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Iterator

import plait
from plait.runtime.gpu import names, registry

_SCOPE = contextvars.ContextVar[str | None]("keras_plait_device", default=None)


def scoped() -> str | None:
    """Plait's name for the device of the innermost scope."""
    return _SCOPE.get()


def gpus() -> list[str]:
    return plait.devices()[1:]


@functools.cache
def own_gpu() -> str:
    """This rank's."""
    return settled([*gpus(), "cuda"][0].partition(":")[0])


def settled(*wishes: str | None) -> str:
    """The first of these, or else `PLAIT_DEVICE`."""
    return registry.chosen(next(filter(None, wishes), None))


@contextlib.contextmanager
def using(device: str) -> Iterator[None]:
    token = _SCOPE.set(device)
    try:
        yield
    finally:
        _SCOPE.reset(token)


def device_scope(device_name: str) -> contextlib.AbstractContextManager[None]:
    if not isinstance(device_name, str):
        raise ValueError(f"`device_name` must be a string such as 'cpu:0'. Received: {device_name!r}")
    name, _, number = device_name.lower().lstrip("/").partition(":")
    if name == "cpu":
        return using("cpu")
    known = gpus()
    if name not in ("gpu", *names.GPUS) or not known or number not in ("", *map(str, range(len(known)))):
        listed = ", ".join(["'cpu:0'", *(f"'gpu:{k}'" for k in range(len(known)))])
        raise ValueError(f"The Plait backend has no device {device_name!r}. Use one of {listed}.")
    return using(known[int(number)] if number else own_gpu())
