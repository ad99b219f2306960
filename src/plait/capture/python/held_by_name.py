"""The members of an `.npz` file and the columns of a DataFrame. The guards fetch them again for each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from plait.capture.core.holders import Holder
from plait.capture.core.objects import Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current, fail, refuse
from plait.capture.core.tracers import Array
from plait.capture.python import protocols


def _is_file(holder: Holder) -> bool:
    return isinstance(holder.original, np.lib.npyio.NpzFile)


def _is_series(holder: Holder) -> bool:
    return not _is_file(holder) and holder.original.ndim == 1


def _guarded(holder: Holder, question: Callable[..., bool], *args: Any) -> bool:
    answer, guards = question(holder.original, *args), surroundings().guards
    asked = f"{guards.constant(question)}({holder.source}{''.join(f', {x!r}' for x in args)})"
    guards.require(f"{asked} is {answer}", f"the contents of {holder.path} changed")
    return answer


def _has(holder: Any, key: Any) -> bool:
    return key in holder


def _has_numpy_dtype(series: Any) -> bool:
    return all(isinstance(x, np.dtype) for x in ([series.dtype] if series.ndim == 1 else series.dtypes))


def _is_unreadable(file: Any, key: str) -> bool:
    try:
        file[key]
    except Exception:
        return True
    return False


def has(holder: Holder, key: Any) -> bool:
    if type(key) not in (str, int) or _is_series(holder):
        refuse(holder.cause, holder.fix)
    return _guarded(holder, _has, key)


def _unreadable(file: Holder, key: str, error: Exception) -> NoReturn:
    surroundings().guards.require(
        f"{surroundings().guards.constant(_is_unreadable)}({file.source}, {key!r})",
        f"{file.path} can be read",
    )
    reason = "the file is closed" if file.original.zip is None else f"{type(error).__name__}: {error}"
    refuse(f"{file.path}[{key!r}] cannot be read ({reason})", "pass an open file whose members are arrays")


def _has_all(frame: Any, names: list[str]) -> bool:
    return all(name in frame for name in names)


def as_array(value: Any) -> Any:
    """What `np.asarray` sees in a column or a table."""
    return _values(value) if isinstance(value, Holder) and not _is_file(value) else value


def item(holder: Holder, key: Any) -> Any:
    is_frame = not _is_file(holder) and not _is_series(holder)
    if is_frame and type(key) is list and {*map(type, key)} == {str} and _guarded(holder, _has_all, key):
        _keep_unwritten(holder)
        part = surroundings().take(holder.original[key], f"{holder.source}[{key}]", f"{holder.path}[{key}]")
        part.is_selection = True
        return part
    if not has(holder, key):
        fail(KeyError(key))
    outside, expression, path = surroundings(), f"{holder.source}[{key!r}]", f"{holder.path}[{key!r}]"
    try:
        member = outside.originals.get(outside.guards.bound(expression))
        member = holder.original[key] if member is None else member
    except Exception as error:
        _unreadable(holder, key, error)
    found = outside.take(member, expression, path)
    # A file gives a new array each time that it is asked.
    return found.copy("K") if isinstance(found, Array) else found


def _has_column_in(frame: Any, memory: Any) -> bool:
    return any(np.may_share_memory(x.values, memory) for _, x in frame.items() if _has_numpy_dtype(x))


def _is_gathered(frame: Any) -> bool:
    """Whether its values are a new array each time, as its columns do not lie in one."""
    return not frame.size or not np.may_share_memory(frame.values, frame.iloc[:, 0].values)


def _keep_unwritten(frame: Holder) -> None:
    surroundings().keep_unwritten(frame.original, frame.source, f"a column of {frame.path}", _has_column_in)


def _values(series: Holder) -> Any:
    if not _guarded(series, _has_numpy_dtype):
        kinds = [series.original.dtype] if _is_series(series) else series.original.dtypes
        kind = next(x for x in kinds if not isinstance(x, np.dtype))
        refuse(f"{series.path} has the dtype {kind} of pandas", "convert it with `astype` first")
    found = protocols.usable(
        surroundings().take(series.original.values, f"{series.source}.values", series.path)
    )
    if _is_series(series) or not found.writeable:
        return found[...]
    if _guarded(series, _is_gathered):
        _keep_unwritten(series)
        return found.copy("K")
    found.storage.is_listed |= series.is_selection  # Python makes the selection anew each time
    return found[...]


def _to_numpy(series: Holder, dtype: Any = None, copy: Any = False, **others: Any) -> Any:
    if others:
        refuse(f"`to_numpy` with `{next(iter(others))}` is not supported")
    values = _values(series)
    return current().language.call(np.array, (values, dtype), {"copy": True if copy else None})


def attribute(holder: Holder, name: str) -> Any:
    original = holder.original
    if _is_file(holder) and name == "files":
        return surroundings().take(original.files, f"{holder.source}.files", f"{holder.path}.files")
    if _is_series(holder) and name in ("values", "to_numpy"):
        return _values(holder) if name == "values" else Partial(_to_numpy, (holder,))
    if not _is_file(holder) and name == "shape":
        return surroundings().take(original.shape, f"{holder.source}.shape", f"{holder.path}.shape")
    is_frame = not _is_file(holder) and not _is_series(holder)
    if is_frame and name in ("values", "to_numpy"):
        return _values(holder) if name == "values" else Partial(_to_numpy, (holder,))
    if (
        is_frame
        and not hasattr(type(original), name)
        and not _guarded(holder, _owns, name)
        and has(holder, name)
    ):
        return item(holder, name)
    refuse(holder.cause, holder.fix)


def _owns(frame: Any, name: str) -> bool:
    return name in vars(frame)
