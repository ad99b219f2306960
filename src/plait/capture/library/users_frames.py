"""Gives a library call the callers that it would have in Python, as logs and warnings name those."""

from __future__ import annotations

import ast
import builtins
import functools
import itertools
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from plait.capture.core.guards import DISPATCH_FILE
from plait.capture.core.libraries import is_plaits_file
from plait.ir.graph import Location


@functools.lru_cache(maxsize=256)
def _caller_at(file: str, line: int, name: str) -> Callable[..., Any]:
    tree = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    for node in ast.walk(tree):
        node.lineno = node.end_lineno = line  # type: ignore[attr-defined]
        node.col_offset = node.end_col_offset = -1  # type: ignore[attr-defined]
    code = compile(tree, file, "eval").co_consts[0].replace(co_name=name.rpartition(".")[2], co_qualname=name)
    namespaces = (getattr(x, "__dict__", {}) for x in list(sys.modules.values()))
    script = {"__name__": "__main__", "__builtins__": builtins}
    home = next((x for x in namespaces if x.get("__file__") == file), script)
    return types.FunctionType(code, home)


def called_from(location: Location) -> Callable[..., Any]:
    """What makes a call as if from these lines. A `stacklevel` beyond them passes over Plait's own frames."""
    callers = [_caller_at(*place[:3]) for place in reversed(location.chain())]

    def run(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs.get("stacklevel", 1) > len(callers):
            files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
            entry = files.index(DISPATCH_FILE) if DISPATCH_FILE in files else 0
            kwargs["stacklevel"] += entry + len([*itertools.takewhile(is_plaits_file, files[entry:])])
        call: tuple[Any, Any, Any] = function, args, kwargs
        for caller in callers[:-1]:
            call = caller, call, {}
        return callers[-1](*call)

    return run
