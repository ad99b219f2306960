"""Copies of the user's classes that only name data. A package has their fields, and none of their methods.

Each `_copy` function runs in the package.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from plait.capture.core import libraries

_OF_ANY_CLASS = ("__module__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__")
_PLAIN = (bool, int, float, complex, type(None))


def is_users(cls: type) -> bool:
    return not libraries.is_library(libraries.package_of(cls))


def recipe_for(cls: Any) -> tuple[Callable[..., type], *tuple[Any, ...]] | None:
    """A function that makes its copy, and the arguments after the name."""
    if issubclass(cls, enum.Enum):
        bases = [x for x in cls.__mro__ if not is_users(x)]
        family = next(x for x in bases if issubclass(x, enum.Enum))
        mixin = next((x for x in bases if x not in family.__mro__), None)
        return _copy_enum, family, mixin, {name: x.value for name, x in cls.__members__.items()}
    if issubclass(cls, tuple) and (names := getattr(cls, "_fields", ())):
        defaults = getattr(cls, "_field_defaults", {})
        return _copy_named_tuple, names, _last_plain([defaults.get(x, ...) for x in names])
    if issubclass(cls, BaseException):
        members = {name: x for name, x in vars(cls).items() if name not in _OF_ANY_CLASS}
        has_code = any(callable(x) or hasattr(x, "__get__") for x in members.values())
        return None if has_code else (_copy_exception, cls.__bases__, members)
    if hasattr(cls, "__dataclass_fields__") and libraries.is_plain_class(cls):
        fields, own = dataclasses.fields(cls), vars(cls).get("__dataclass_params__")
        # A constructor that skipped the class's own would make other objects.
        is_simple = own and own.init and not hasattr(cls, "__post_init__") and all(x.init for x in fields)
        options = {
            "init": bool(is_simple and cls.__init__.__code__.co_filename == "<string>"),
            "frozen": bool(own and own.frozen),
            "kw_only": any(x.kw_only for x in fields),
            "slots": not cls.__dictoffset__,
        }
        return _copy_dataclass, [x.name for x in fields], _last_plain([x.default for x in fields]), options
    return None


def _last_plain(defaults: Sequence[Any]) -> list[Any]:
    return [*itertools.takewhile(lambda x: type(x) in _PLAIN, reversed(defaults))][::-1]


def copy_in(contents: Any, name: str, make: Callable[..., type], *parts: Any) -> type:
    made = make(name, *parts)
    made.__module__ = contents.package
    return made


def _copy_enum(name: str, family: Any, mixin: type | None, values: dict[str, Any]) -> Any:
    return family(name, values, type=mixin)


def _copy_named_tuple(name: str, fields: Sequence[str], defaults: Sequence[Any]) -> type:
    return collections.namedtuple(name, fields, rename=True, defaults=defaults)


def _copy_exception(name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
    return type(name, bases, members)


def _copy_dataclass(name: str, fields: list[str], defaults: list[Any], options: dict[str, Any]) -> type:
    required = len(fields) - len(defaults)
    optional = [(field, object, x) for field, x in zip(fields[required:], defaults)]
    return dataclasses.make_dataclass(name, [*fields[:required], *optional], **options)
