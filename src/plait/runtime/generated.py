"""Python functions that are written for one program. Each keeps its source, so that it can be exported."""

from __future__ import annotations

import builtins
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

SOURCE = "__source__"
"""Its place among the function's globals."""


@functools.lru_cache(maxsize=1024)
def _compiled(source: str, file: str) -> tuple[types.CodeType, frozenset[str]]:
    (code,) = (x for x in compile(source, file, "exec").co_consts if isinstance(x, types.CodeType))
    return code, frozenset(_names_in(code))


def _names_in(code: types.CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return [*code.co_names, *(name for x in inner for name in _names_in(x))]


def function(source: str, file: str, constants: Mapping[str, Any]) -> Callable[..., Any]:
    """The source is one `def`, with no defaults. It holds on to only the constants that it names."""
    code, names = _compiled(source, file)
    used = {name: constants[name] for name in sorted(names) if name in constants}
    used["__builtins__"] = builtins  # C code that it calls can import nothing without them
    # Python specialises code for the globals that it runs with, so each function gets a copy.
    return types.FunctionType(code.replace(), {**used, SOURCE: source})
