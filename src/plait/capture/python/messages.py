"""Log records and warnings. They name the user's line, and a record that no one would see costs nothing."""

from __future__ import annotations

import functools
import logging
import warnings
from dataclasses import dataclass
from typing import Any

from plait.capture.core.objects import Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Opaque
from plait.capture.library.purity import Conduct
from plait.capture.library.undoing import note_record
from plait.capture.library.users_frames import called_from
from plait.capture.python.exceptions import being_handled

_LEVELS = {name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "error", "critical")}
_LEVELS |= {"exception": logging.ERROR, "log": None}
_HARMLESS = ("isEnabledFor", "getEffectiveLevel", "getChild", "hasHandlers")


@dataclass
class _Levels:
    are_relied_on: bool = False
    may_change: bool = False


def _is_silent(logger: logging.Logger, name: str, level: int) -> bool:
    is_plain = type(logger) in (logging.Logger, logging.RootLogger) and name not in logger.__dict__
    return is_plain and not logger.isEnabledFor(level)


def _root_is_silent(logger: logging.Logger, name: str, level: int) -> bool:
    """The functions of `logging` first give it a handler, if it has none."""
    return bool(logger.handlers) and _is_silent(logger, name, level)


def _guarded(test: Any, source: str | None, name: str, level: int) -> bool:
    outside, levels = surroundings(), current().part(_Levels)
    if source is None or levels.may_change or current().asides or outside.sharding:
        return False
    answer = test(outside.original(source), name, level)
    condition = f"{outside.guards.constant(test)}({source}, {name!r}, {level}) is {answer}"
    outside.guards.require(condition, "the level of a logger changed")
    levels.are_relied_on |= answer
    return answer


def _is_unseen(test: Any, source: str | None, name: str, args: tuple[Any, ...]) -> bool:
    level = _LEVELS[name] or next(iter(args), None)
    return type(level) is int and _guarded(test, source, name, level)


def _emit(owner: Any, name: str, args: Any, kwargs: Any) -> None:
    """The owner is a logger, or the module `logging`."""
    located = called_from(builder().location)
    handled = being_handled() if name == "exception" or "exc_info" in kwargs else None

    def log(owner: Any, handled: Any, /, *args: Any, **kwargs: Any) -> None:
        note_record(logging.root if owner is logging else owner, _LEVELS[name] or args[0])
        wanted = kwargs.get("exc_info", name == "exception")
        if handled is not None and wanted and not isinstance(wanted, BaseException | tuple):
            kwargs["exc_info"] = handled
        located(getattr(owner, name), args, kwargs)

    label = f"{'logging' if owner is logging else 'Logger'}.{name}"
    current().language.call_library(log, [owner, handled, *args], kwargs, name=label, conduct=Conduct.LOGS)


def on_logger(logger: Opaque, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    source, levels = surroundings().source_of(logger.value), current().part(_Levels)
    if name == "isEnabledFor" and [*map(type, args)] == [int] and _guarded(_is_silent, source, name, *args):
        return False
    if name not in _LEVELS:
        levels.may_change |= name not in _HARMLESS
        if levels.may_change and levels.are_relied_on:
            refuse(f"`{name}` changes a logger that the function also writes to", "set it up beforehand")
        raise NotNative
    return None if _is_unseen(_is_silent, source, name, args) else _emit(logger, name, args, kwargs)


def _on_root(name: str, /, *args: Any, **kwargs: Any) -> None:
    if not _is_unseen(_root_is_silent, surroundings().guards.constant(logging.root), name, args):
        _emit(logging, name, args, kwargs)


for _name in _LEVELS:
    implements(getattr(logging, _name))(functools.partial(_on_root, _name))


@implements(warnings.warn)
def _warn(message: Any, category: Any = None, stacklevel: Any = 1, **options: Any) -> None:
    located = called_from(builder().location)
    is_made = (
        isinstance(message, Partial) and isinstance(message.func, type) and issubclass(message.func, Warning)
    )
    kind, parts = (message.func, (message.args, message.keywords)) if is_made else (None, message)

    def warn(given: Any, *args: Any, **kwargs: Any) -> None:
        located(warnings.warn, (kind(*given[0], **given[1]) if kind else given, *args), kwargs)

    options["stacklevel"] = stacklevel
    current().language.call_library(
        warn, [parts, category], options, name="warnings.warn", conduct=Conduct.REPORTS
    )
