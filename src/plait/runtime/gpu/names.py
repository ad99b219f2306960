"""The names of devices. Reading one touches no driver."""

from __future__ import annotations

import re

CPU, GPUS = "cpu", ("cuda", "rocm")
ON_HOST = [CPU]
"""The devices that work on ndarrays where they lie."""


class DeviceError(RuntimeError):
    """A GPU cannot be used, or has failed."""

    __module__ = "plait"


def checked(name: object, origin: str = "device") -> str:
    """A kind of GPU without a number means the one that the arguments are on, or else this rank's."""
    if not isinstance(name, str):
        raise TypeError(f"{origin} must be a string such as 'cpu' or 'cuda', not a {type(name).__name__}")
    if name not in ON_HOST and not re.fullmatch(rf"({'|'.join(GPUS)})(:(0|[1-9][0-9]{{0,3}}))?", name):
        raise ValueError(f"{origin} is {name!r}, which is no device: use 'cpu', 'cuda', 'cuda:1' or 'rocm'")
    return name
