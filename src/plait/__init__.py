"""A compiler and automatic differentiation for NumPy programs as people already write them."""

from plait.capture.errors import CompileError
from plait.comparison import compare
from plait.dispatch import FallbackWarning, jit
from plait.explanation import explain
from plait.runtime.threads import set_num_threads

__all__ = ["CompileError", "FallbackWarning", "compare", "explain", "jit", "set_num_threads"]
