"""Markdown tables of measurements."""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from .case import START_UP

DASH = "-"


class Column(NamedTuple):
    title: str
    values: dict[str, float]
    show: Callable[[float], str]


def show_seconds(seconds):
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def show_ratio(ratio):
    return f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.2f}x"


def show_bytes(count):
    return f"{count / 1e6:.1f} MB"


def column(results, run, field="seconds", title=None):
    """One field of one run, or None when that peer was not asked for."""
    if run not in results:
        return None
    values = {name: getattr(measurement, field) for name, measurement in results[run].items()}
    known = {name: value for name, value in values.items() if value is not None}
    return Column(title or str(run), known, show_bytes if field.endswith("bytes") else show_seconds)


def ratio(numerator, denominator):
    if not numerator or not denominator:
        return None
    shared = numerator.values.keys() & denominator.values.keys()
    values = {name: numerator.values[name] / denominator.values[name] for name in shared}
    return Column(f"{numerator.title} / {denominator.title}", values, show_ratio)


def smallest(title, columns):
    columns = [entry for entry in columns if entry]
    if not columns:
        return None
    names = {name for entry in columns for name in entry.values}
    values = {name: min(entry.values[name] for entry in columns if name in entry.values) for name in names}
    return Column(title, values, columns[0].show)


def table(title, names, columns, groups=None):
    """`groups` maps a label to the rows that its geometric mean covers, in each column of ratios."""
    columns = [entry for entry in columns if entry]
    if not columns or not names:
        return ""
    rows = [
        [name] + [entry.show(entry.values[name]) if name in entry.values else DASH for entry in columns]
        for name in names
    ]
    for label, members in (groups or {}).items():
        means = [_mean_cell(entry, members) for entry in columns]
        if any(means):
            rows.append([f"**geometric mean, {label}**", *means])
    rows.insert(0, ["", *(entry.title for entry in columns)])
    widths = [max(2, *map(len, cells)) for cells in zip(*rows)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in rows
    ]
    return f"### {title}\n\n" + "\n".join(lines)


def _mean_cell(entry, members):
    values = [entry.values[name] for name in members if name in entry.values]
    if entry.show is not show_ratio or not values:
        return ""
    return f"{show_ratio(geometric_mean(values))} over {len(values)}"


def failures(results):
    """The reason for each dash."""
    lines = []
    for run, measured in results.items():
        names_by_reason = defaultdict(list)
        for name, measurement in measured.items():
            if measurement.failure:
                names_by_reason[measurement.failure].append(name)
        for reason, names in names_by_reason.items():
            subject = "everything" if START_UP in names else ", ".join(names)
            lines.append(f"- {run}, {subject}: `{reason.replace('`', '')}`")
    return "### Why there are dashes\n\n" + "\n".join(lines) if lines else ""


def machine(peers):
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = ", ".join(f"{peer} {_version(peer)}" for peer in peers)
    cpu = model[1] if model else platform.processor() or platform.machine()
    # Thread pools lose whole scheduler ticks to other work, so times from a busy machine mean little.
    load = f", load average {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    return f"{cpu}, {cores} cores{load}, {platform.system()}. Python {platform.python_version()}, {versions}."


def _version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"
