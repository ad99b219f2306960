"""Measurements as Markdown. A figure that was not measured is a dash in a table, and drops its sentence."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from .case import START_UP

DASH = "-"
# It stands for a figure in any text, until `prose` or `grid` deals with it.
UNKNOWN = "\0"
# Ratios between these are within the noise.
TIE = 0.7, 1.4


def show_seconds(seconds):
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def show_ratio(ratio):
    return f"{ratio:.{0 if ratio >= 9.95 else 1 if ratio >= 2.995 else 2}f}x"


def show_bytes(count):
    return f"{count / 1e6:,.{0 if count >= 1e7 else 1}f} MB"


class Column(NamedTuple):
    title: str
    values: dict[str, float]
    show: Callable[[float], str]

    def among(self, names):
        return self._replace(values={name: self.values[name] for name in names if name in self.values})

    def titled(self, title):
        return self._replace(title=title)

    def at(self, name):
        return self.show(self.values[name]) if name in self.values else UNKNOWN

    def count(self):
        return str(len(self.values)) if self.values else UNKNOWN

    def mean(self):
        """Geometric, as suits ratios."""
        return self._summary(statistics.geometric_mean)

    def median(self):
        return self._summary(statistics.median)

    def most(self):
        return self._summary(max)

    def span(self):
        least, most = self._summary(min), self.most()
        return least if least == most else f"{least} to {most}"

    def ranked(self):
        return sorted(self.values, key=self.values.get)

    def listed(self, names):
        return ", ".join(f"`{name}` {self.at(name)}" for name in names) or UNKNOWN

    def below(self, bound):
        names = [name for name in self.ranked() if self.values[name] < bound]
        return "none" if self.values and not names else self.listed(names)

    def _summary(self, statistic):
        return self.show(statistic(self.values.values())) if self.values else UNKNOWN


def column(results, run, field="seconds", title=None):
    """One field of one run, for the rows that have it."""
    values = {name: getattr(measurement, field) for name, measurement in results.get(run, {}).items()}
    known = {name: value for name, value in values.items() if value is not None and name != START_UP}
    return Column(title or run.title, known, show_bytes if field.endswith("bytes") else show_seconds)


def start_up(results, run):
    seconds = getattr(results.get(run, {}).get(START_UP), "first_call_seconds", None)
    return UNKNOWN if seconds is None else show_seconds(seconds)


def ratio(numerator, denominator):
    values = {
        name: value / denominator.values[name]
        for name, value in numerator.values.items()
        if value and denominator.values.get(name)
    }
    return Column(f"{numerator.title} / {denominator.title}", values, show_ratio)


def smallest(title, columns):
    names = dict.fromkeys(name for entry in columns for name in entry.values)
    values = {name: min(entry.values[name] for entry in columns if name in entry.values) for name in names}
    return Column(title, values, columns[0].show)


def prose(*sentences):
    return " ".join(sentence for sentence in sentences if UNKNOWN not in sentence)


def grid(header, rows, align="right"):
    """A table of texts. The first column names the rows, and a row with nothing else is left out."""
    rows = [[name, *(DASH if UNKNOWN in x or not x else x for x in cells)] for name, *cells in rows]
    rows = [row for row in rows if set(row[1:]) != {DASH}]
    if not rows:
        return ""
    widths = [max(3, *map(len, cells)) for cells in zip(header, *rows)]
    pad, end = (str.rjust, ":") if align == "right" else (str.ljust, "-")
    rule = ["-" * widths[0], *("-" * (width - 1) + end for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([row[0].ljust(widths[0]), *map(pad, row[1:], widths[1:])]) + " |"
        for row in (header, rule, *rows)
    )


def table(corner, names, columns):
    columns = [entry for entry in columns if entry.among(names).values]
    rows = [[name, *(entry.at(name) for entry in columns)] for name in names]
    return grid([corner, *(entry.title for entry in columns)], rows) if columns else ""


def details(summary, *blocks):
    body = "\n\n".join(filter(None, blocks))
    return body and f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def failures(results):
    lines = []
    for run, measured in results.items():
        names_by_reason = defaultdict(list)
        for name, measurement in measured.items():
            if measurement.failure:
                names_by_reason[measurement.failure].append(name)
        for reason, names in names_by_reason.items():
            subject = "everything" if START_UP in names else ", ".join(names)
            lines.append(f"- {run.title}: {subject}: `{reason.replace('`', '')}`")
    return details("What did not run, and why", "\n".join(lines))
