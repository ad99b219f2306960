"""Cuts a module whose exported functions do not call each other into several, for threads to compile."""

from __future__ import annotations

import re

_EXPORTED = re.compile(r"^define (?!internal).*?^}\n", re.MULTILINE | re.DOTALL)


def cut(text: str, length: int) -> list[str]:
    """Each has about this many characters of those functions, and its own copy of everything else."""
    if len(text) < 2 * length:
        return [text]
    shared, pieces = _EXPORTED.sub("", text), [""]
    for function in _EXPORTED.findall(text):
        pieces += [""] * (len(pieces[-1]) >= length)
        pieces[-1] += function
    return [piece + shared for piece in pieces]
