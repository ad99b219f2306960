"""A compiler and automatic differentiation for NumPy programs as people already write them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plait.capture.errors import CompileError as CompileError
    from plait.comparison import compare as compare
    from plait.dispatch import FallbackWarning as FallbackWarning
    from plait.dispatch import jit as jit
    from plait.explanation import explain as explain
    from plait.runtime.threads import set_num_threads as set_num_threads

# Each name is imported when it is first used, as the compiler and LLVM take longer to load than NumPy does.
_MODULES = {
    "CompileError": "capture.errors",
    "FallbackWarning": "dispatch",
    "compare": "comparison",
    "explain": "explanation",
    "jit": "dispatch",
    "set_num_threads": "runtime.threads",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"plait.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
