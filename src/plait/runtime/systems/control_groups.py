"""The share of time that Linux gives to this process's container."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def _groups(root: Path) -> Iterator[Path]:
    """The folders of the control groups that ration this process's CPU time, and of those above them."""
    # Lines are `hierarchy:controllers:path`. Version 2 names no controllers.
    memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    paths = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    for line in (root / "proc/self/mountinfo").read_text(errors="replace").splitlines():
        fields = line.split(" ")
        (top, mount_point), (kind, _, options) = fields[3:5], fields[-3:]
        if kind == "cgroup2" or (kind == "cgroup" and "cpu" in options.split(",")):
            own = paths.get("" if kind == "cgroup2" else "cpu", PurePosixPath(top))
            below = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
            yield from (root / mount_point.lstrip("/") / folder for folder in (below, *below.parents))


def _quota(group: Path) -> float:
    """In cores. A group without one has `max` in version 2, and -1 in version 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            time, period = (int(word) for name in names for word in (group / name).read_text().split())
            if time > 0:
                return time / period
    return math.inf


def quota(root: Path = Path("/")) -> float:
    try:
        return min(map(_quota, _groups(root)), default=math.inf)
    except (OSError, ValueError):  # not Linux, or a sandbox that only imitates it
        return math.inf
