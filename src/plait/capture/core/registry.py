"""The process-wide table of derivative rules, keyed by the identity of the original function.

Registering only validates and records. A gradient guards each lookup that it made, including those that found
nothing, so a change rebuilds exactly the gradients that it could affect.
"""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from plait.capture.core import libraries
from plait.capture.core.objects import Wrapper

F = TypeVar("F", bound=Callable[..., Any])
Kind = Literal["reverse", "forward", "transpose", "composition"]
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_BUILTIN_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)


@dataclass(frozen=True, eq=False)
class Rule:
    original: Any
    function: Any
    kind: Kind
    wrt: tuple[int, ...] | None
    """None stands for every parameter that is given floating-point values."""
    parameters: tuple[inspect.Parameter, ...]
    """Those of the original, under the rule's names for them."""
    is_builtin: bool

    @property
    def place(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return f"{code.co_filename}:{code.co_firstlineno}" if code else "an unknown place"

    @property
    def purpose(self) -> tuple[Any, ...]:
        """Two rules of one function with the same purpose are duplicates."""
        return self.kind, self.wrt or tuple(range(len(self.parameters))), self.is_builtin

    def __str__(self) -> str:
        kind = f"built-in {self.kind}" if self.is_builtin else self.kind
        name = name_of(self.function).rpartition("<locals>.")[2]
        return f"the {kind} rule `{name}` ({self.place})"


RULES: dict[Any, tuple[Rule, ...]] = {}
"""An entry is replaced, never changed, so that a guard can compare it by identity."""
_lock = threading.RLock()
_scopes: list[dict[Any, tuple[Rule, ...] | None]] = []


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def key_of(original: Any) -> Any:
    """A method of a built-in object is made anew on each access, but compares equal."""
    return original if isinstance(original, _BUILTIN_METHODS) else id(original)


def _normalised(original: Any) -> Any:
    if isinstance(original, Wrapper) and original.transform is None:
        return _normalised(original.function)
    if isinstance(original, types.MethodType | staticmethod | classmethod):
        return _normalised(original.__func__)
    if isinstance(original, property | functools.cached_property):
        return _normalised(original.fget if isinstance(original, property) else original.func)
    if isinstance(original, Wrapper | functools.partial):
        raise TypeError("a rule belongs to the function itself, not to a partial or a transformation of it")
    if not callable(original) or isinstance(original, types.MemberDescriptorType):
        raise TypeError(f"`of` must be a function, a method or a property, not a {type(original).__name__}")
    return original


def parameters_of(function: Any) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


def _positions(wrt: Any, parameters: list[inspect.Parameter], rule: str) -> tuple[int, ...]:
    names, positions = [parameter.name for parameter in parameters], []
    is_open = any(parameter.kind is inspect.Parameter.VAR_POSITIONAL for parameter in parameters)
    for item in wrt if isinstance(wrt, tuple | list) else (wrt,):
        if isinstance(item, str) and item in names:
            positions.append(names.index(item))
        elif type(item) is int and (0 <= item < len(names) or (is_open and item >= 0)):
            positions.append(item)
        else:
            raise ValueError(f"`wrt` of {rule} has {item!r}, but the parameters are ({', '.join(names)})")
    if not positions or positions != sorted(set(positions)):
        raise ValueError(f"`wrt` of {rule} must name at least one parameter, each once and in their order")
    return tuple(positions)


def _check_signature(
    original: Any, theirs: list[inspect.Parameter], ours: list[inspect.Parameter], rule: str
) -> None:
    if not theirs:
        raise TypeError(f"`{name_of(original)}` has no parameters, so there is nothing to differentiate")
    if any(parameter.kind in VARIADIC for parameter in theirs + ours):
        return
    # A rule for a library's function may leave out the options that it does not support.
    is_library = libraries.owns(original) or not isinstance(original, types.FunctionType)
    fewest = sum(parameter.default is parameter.empty for parameter in theirs) if is_library else len(theirs)
    if not fewest <= len(ours) <= len(theirs):
        wanted, given = (", ".join(parameter.name for parameter in side) for side in (theirs, ours))
        raise TypeError(
            f"{rule} has the wrong signature: it takes ({given}), but `{name_of(original)}` takes ({wanted})"
        )


def _make_rule(original: Any, function: Any, kind: Kind, wrt: Any) -> Rule:
    ours, theirs, label = parameters_of(function), parameters_of(original), f"the rule `{name_of(function)}`"
    if ours is None:
        raise TypeError("a rule must be a Python function")
    if kind == "transpose":
        # It takes the other parameters and then the cotangent, so only the original names the linear ones.
        count = len(ours) - 1 + len(wrt if isinstance(wrt, tuple | list) else (wrt,))
        unnamed = [inspect.Parameter(f"x{k}", inspect.Parameter.POSITIONAL_ONLY) for k in range(count)]
        ours = unnamed if theirs is None else [*theirs, *unnamed[len(theirs) :]][:count]
        wrt = _positions(wrt, theirs or ours, label)
    if theirs is not None:
        _check_signature(original, theirs, ours, label)
    if wrt is None and len(ours) == 1 and ours[0].kind not in VARIADIC:
        wrt = 0
    is_builtin = libraries.package_of(function) == "plait"
    positions = None if wrt is None else _positions(wrt, ours, label)
    return Rule(original, function, kind, positions, tuple(ours), is_builtin)


def _is_rerun(old: Rule, new: Rule) -> bool:
    """Whether it is the same definition being run again, as by a reload or in a notebook."""
    old_name, new_name = ((getattr(x.function, "__module__", None), name_of(x.function)) for x in (old, new))
    if old_name != new_name or "<lambda>" in new_name[1]:
        return False
    old_code, new_code = (getattr(inspect.unwrap(x.function), "__code__", None) for x in (old, new))
    if old_code is None or old_code == new_code:
        return True
    # If the code that made the old one is still running, they are two definitions with one name, such as `_`.
    return not any(constant is old_code for frame in _running_frames() for constant in frame.f_code.co_consts)


def _running_frames() -> Iterator[types.FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _register(rule: Rule, override: bool) -> None:
    key = key_of(rule.original)
    with _lock:
        existing = RULES.get(key, ())
        rivals = [x for x in existing if x.purpose == rule.purpose]
        if rivals and not override and not _is_rerun(rivals[0], rule):
            raise ValueError(
                f"duplicate rule for `{name_of(rule.original)}`: {rule} has the same mode and `wrt` as "
                f"{rivals[0]}. Pass `override=True` to replace it"
            )
        if _scopes and not rule.is_builtin:
            _scopes[-1].setdefault(key, RULES.get(key))
        RULES[key] = (*(x for x in existing if x not in rivals), rule)


def _decorator(original: Any, kind: Kind, wrt: Any, override: bool) -> Callable[[F], F]:
    original = _normalised(original)

    def register(function: F) -> F:
        _register(_make_rule(original, _normalised(function), kind, wrt), override)
        return function

    return register


def derivative(
    of: Any, wrt: Any = None, mode: str = "reverse", *, override: bool = False
) -> Callable[[F], F]:
    """Register a derivative rule for any function, from any module.

    The rule takes the function's arguments and returns `(value, pullback)` or, in forward mode,
    `(value, differential)`. `wrt` has names or positions; by default, all the floating-point parameters.
    """
    if mode not in ("reverse", "forward"):
        raise ValueError(f"`mode` must be 'reverse' or 'forward', not {mode!r}")
    return _decorator(of, "reverse" if mode == "reverse" else "forward", wrt, override)


def transpose(of: Any, wrt: Any = 0, *, override: bool = False) -> Callable[[F], F]:
    """Declare a function linear in `wrt`. The rule takes the other arguments and then the cotangent."""
    return _decorator(of, "transpose", wrt, override)


def composition(of: Any) -> Callable[[F], F]:
    """For built-in rules: code that computes the same, and is differentiated in the function's place.

    Like any other rule, it returns NotImplemented for a call that it does not cover.
    """
    return _decorator(of, "composition", None, override=False)


@contextmanager
def scoped_rules() -> Iterator[None]:
    """The rules that are registered inside this block are removed at its end."""
    before: dict[Any, tuple[Rule, ...] | None] = {}
    _scopes.append(before)
    try:
        yield
    finally:
        with _lock:
            _scopes[:] = [scope for scope in _scopes if scope is not before]
            for key, rules in before.items():
                kept = rules or ()
                built_in = tuple(rule for rule in RULES.pop(key, ()) if rule.is_builtin and rule not in kept)
                if kept or built_in:
                    RULES[key] = kept + built_in
