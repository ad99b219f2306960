"""The four lists of operations, by NumPy's names, and the name that each operation of a graph goes by."""

from __future__ import annotations

import sys
from collections.abc import Collection

import numpy as np

from plait.ir import primitives
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Op

LISTS = ("allow", "infer", "deny", "clear")

_PRODUCTS = "matmul dot tensordot inner vdot vecdot matvec vecmat"
_STATISTICS = "sum mean average var std norm vector_norm nansum nanmean nanvar nanstd"
_DENY = f"exp expm1 power logsumexp {_STATISTICS}"
_CLEAR = "view buffer control_flow copy stop_gradient where maximum equal"
_CUDA = {
    "allow": f"{_PRODUCTS} einsum",
    "infer": "add subtract multiply divide floor_divide reciprocal sqrt log log1p tanh prod erf erfc expit"
    " softmax log_softmax logaddexp",
    "deny": _DENY,
    "clear": f"{_CLEAR} absolute negative sign floor ceil round clip minimum max min argmax argmin not_equal"
    " less less_equal isnan isinf isfinite take",
}
_MKL = {"allow": _PRODUCTS, "infer": "add subtract multiply", "deny": f"{_DENY} softmax", "clear": _CLEAR}
PRESETS = {
    name: {kind: frozenset(names.split()) for kind, names in lists.items()}
    for name, lists in (("cuda", _CUDA), ("neuron", _CUDA), ("mkl", _MKL))
}

# Views are folded into each other, and joins are writes to a buffer, long before painting.
_SAME_AS = {
    "view": "reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to flip split slice"
    " full zeros ones zeros_like ones_like",
    "buffer": "concatenate stack hstack vstack tile pad list",
    "multiply": "scale",
    "absolute": "abs fabs",
    "divide": "true_divide",
    "remainder": "mod",
    "power": "pow float_power",
    "round": "rint around",
    "less": "greater",
    "less_equal": "greater_equal",
    "max": "amax",
    "min": "amin",
    "expit": "sigmoid",
    "cast": "astype",
}
_ALIASES = {alias: name for name, aliases in _SAME_AS.items() for alias in aliases.split()}
_OTHER_COMPOSITES = "power square reciprocal clip round argmax argmin expit softmax log_softmax logsumexp"
_COMPOSITES = frozenset(f"{_OTHER_COMPOSITES} {_STATISTICS}".split())
"""Functions that are captured as other primitives, but are painted under their own names."""
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "fmax": "max",
    "fmin": "min",
}
_OWN_NAMES = {*_COMPOSITES, "erf", "erfc", *_SAME_AS, *ELEMENTWISE, "control_flow", "scatter"}


def unaliased(name: str) -> str:
    short = name.rpartition(".")[2]
    return _ALIASES.get(short, short)


def canonical(name: str) -> str:
    """The name under which an operation is listed. Raises ValueError if there is no such operation."""
    short = name.rpartition(".")[2]
    scipy_parts = [sys.modules.get(f"scipy.{part}") for part in ("special", "linalg", "fft")]
    libraries = [np, np.linalg, np.fft, *scipy_parts]
    is_function = any(callable(getattr(library, short, None)) for library in libraries if library)
    if not (is_function or short in _ALIASES or short in _OWN_NAMES):
        raise ValueError(
            f"there is no operation named {name!r}: use the name of a NumPy function, such as 'matmul'"
        )
    return unaliased(name)


def name_of(op: Op, added: Collection[str]) -> str:
    """`added` are the names that the user has put on a list, which may be those of composite functions."""
    called = _ALIASES.get(op.location.operation, op.location.operation)
    if op.name == "write" and (op.attrs["combine"] or primitives.lookups(op)):
        return "scatter"
    if op.name in ("read", "write", "buffer", "choose", "reserve", "capacity"):
        return "buffer"
    if op.name == "view":
        return "take" if primitives.lookups(op) else "view"
    if op.name in ("loop", "if", "cast", "constant"):
        return "control_flow" if op.blocks else op.name
    if op.name == "call":
        return str(op.attrs["callee"].name).rpartition(".")[2]
    if called in _COMPOSITES or called in added or (op.name == "matmul" and called in _CUDA["allow"].split()):
        return called
    if op.name in ("reduce", "scan"):
        return "cum" * (op.name == "scan") + _REDUCTIONS.get(op.attrs["op"], op.attrs["op"])
    return _ALIASES.get(op.name, op.name)
