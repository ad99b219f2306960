"""`keras.device`. Plait has one device, the CPU."""

from __future__ import annotations

import contextlib


def device_scope(device_name: str) -> contextlib.AbstractContextManager[None]:
    if not isinstance(device_name, str):
        raise ValueError(f"`device_name` must be a string such as 'cpu:0'. Received: {device_name!r}")
    if device_name.lower().lstrip("/").partition(":")[0] != "cpu":
        raise ValueError(f"The Plait backend has no device {device_name!r}: it runs on the CPU. Use 'cpu:0'.")
    return contextlib.nullcontext()
