"""The share of time that Linux gives to this process's container."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator


def _read(*parts: str) -> str:
    """`pathlib` would take a third of an exported package's time to import."""
    with open(os.path.join(*parts), errors="replace") as file:
        return file.read()


def _folders(path: str) -> list[str]:
    return [x for x in path.split("/") if x]


def _groups(root: str) -> Iterator[str]:
    """The folders of the control groups that ration this process's CPU time, and of those above them."""
    # Lines are `hierarchy:controllers:path`. Version 2 names no controllers.
    memberships = [line.split(":", 2) for line in _read(root, "proc/self/cgroup").splitlines()]
    paths = {name: _folders(path) for _, names, path in memberships for name in names.split(",")}
    for line in _read(root, "proc/self/mountinfo").splitlines():
        fields = line.split(" ")
        (top, mount_point), (kind, _, options) = map(_folders, fields[3:5]), fields[-3:]
        if kind == "cgroup2" or (kind == "cgroup" and "cpu" in options.split(",")):
            own = paths.get("" if kind == "cgroup2" else "cpu", top)
            below = own[len(top) :] if own[: len(top)] == top else []
            yield from (os.path.join(root, *mount_point, *below[:k]) for k in range(len(below) + 1))


def _quota(group: str) -> float:
    """In cores. A group without one has `max` in version 2, and -1 in version 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            time, period = (int(word) for name in names for word in _read(group, name).split())
            if time > 0:
                return time / period
    return math.inf


def quota(root: str | os.PathLike[str] = "/") -> float:
    try:
        return min(map(_quota, _groups(os.fspath(root))), default=math.inf)
    except (OSError, ValueError):  # not Linux, or a sandbox that only imitates it
        return math.inf
