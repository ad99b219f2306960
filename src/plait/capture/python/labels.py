"""Arrays of strings, such as the names of groups. Their contents are compiled in, as a string's are.

That is only where Python cannot run the statements that use them, since other contents cost a compile.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import libraries
from plait.capture.core import operands as ops
from plait.capture.core.holders import Labels
from plait.capture.core.objects import Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, current
from plait.capture.library import purity
from plait.capture.python import protocols
from plait.capture.python.dressing import leaves, mapped

_READERS = ("astype", "copy", "flatten", "ravel", "reshape", "tolist", "argsort")


def _contents(labels: Labels) -> Any:
    if labels.source is not None:
        guards, source = surroundings().guards, labels.source
        kind = f"({source}.shape, {source}.flags.c_contiguous, {source}.tobytes())"
        same = labels.array.shape, labels.array.flags.c_contiguous, labels.array.tobytes()
        guards.require(f"{kind} == {guards.constant(same)}", f"the strings in {labels.path} changed")
    fixed = labels.array.copy("K")
    fixed.flags.writeable = False
    return fixed


def _known(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return Labels.of(value) if value.dtype.kind in "US" else ops.operand(value)
    return value


def evaluate(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Now, as its other arguments must be constants."""
    given = {id(x): (x, _contents(x)) for x in leaves((args, kwargs)) if isinstance(x, Labels)}
    args, kwargs = mapped(lambda x: given[id(x)][1] if id(x) in given else x, (args, kwargs))
    if protocols.has_symbolic((args, kwargs)):
        next(iter(given.values()))[0]._refuse()
    with as_program():
        result = function(*args, **kwargs)
    originals = {id(contents): labels for labels, contents in given.values()}
    return mapped(lambda x: originals[id(x)] if id(x) in originals else _known(x), result)


def _method(name: str, labels: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(labels, name)(*args, **kwargs)


def attribute(labels: Labels, name: str) -> Any:
    if name in _READERS:
        return Partial(evaluate, (_method, name, labels))
    if name not in ("shape", "ndim", "size", "dtype"):
        labels._refuse()
    return evaluate(getattr, labels, name)


def _are_names(items: Any) -> bool:
    return type(items) in (list, tuple) and bool(items) and all(type(x) is str for x in items)


def concern(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if (function is np.array or function is np.asarray) and len(args) == 1 and _are_names(args[0]):
        return not (kwargs or current().budget.has_frames)
    if not any(isinstance(x, Labels) for x in (*args, *kwargs.values())):
        return False
    is_pure = libraries.package_of(function) == "numpy" and purity.conduct_of(function) is purity.Conduct.PURE
    writes = any(x is not None for x in purity.written_arguments(function, args, kwargs))
    if libraries.package_of(function) == "numpy" and (writes or not is_pure):
        next(x for x in (*args, *kwargs.values()) if isinstance(x, Labels))._refuse()
    return function is len or (is_pure and not writes)


implements(evaluate)(evaluate)
implements((Labels, "__iter__"))(lambda labels: evaluate(list, labels))
