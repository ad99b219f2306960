"""Registers a built-in rule against the signature that the installed library has.

A rule takes the required parameters in order, and names the options that it handles. A call that gives any
other option is refused, so one that a later release adds can never be ignored.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from plait.capture.core import libraries, registry
from plait.capture.core.trace import refuse
from plait.capture.core.tracers import Tracer
from plait.capture.python.real_or_complex import complex_form

F = TypeVar("F", bound=Callable[..., Any])

INERT = frozenset(
    {"overwrite_a", "overwrite_ab", "overwrite_b", "overwrite_input", "overwrite_x", "check_finite"}
    | {"driver", "lapack_driver", "lwork", "workers", "device", "xp", "kind", "stable"}
)
"""Options that choose how a result is found, and not what it is. A rule with `**options` is given them."""
_WITHOUT_MATRICES = ("norm", "block_diag", "companion", "convolution_matrix", "diagsvd", "fiedler")
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


def options_of(function: Any) -> dict[str, Any]:
    """With their defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {x.name: x.default for x in parameters if x.default is not x.empty}


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) in (bool, int, str) and value == default)


def _refuse_missing_axes(original: Any, name: str, value: Any) -> None:
    """SciPy takes a number or a vector for a matrix in some functions, each in its own way."""
    public, rank = libraries.public_name(original), getattr(value, "ndim", 0)
    least = 2 if name in ("a", "A", "ab") else 1
    if name == "t" or public.rpartition(".")[2] in _WITHOUT_MATRICES:  # `t` is an exponent
        return
    is_array = isinstance(value, Tracer | int | float | complex)
    if public.startswith("scipy.linalg.") and is_array and rank < least:
        refuse(
            f"`{public}` has no derivative rule if `{name}` has {rank} axes",
            f"pass `np.atleast_{least}d({name})`",
        )


def _adapted(original: Any, rule: Callable[..., Any], like: Callable[..., Any]) -> Callable[..., Any]:
    signature, defaults, handled = inspect.signature(original), options_of(original), options_of(like)
    kinds = {x.kind for x in inspect.signature(rule).parameters.values()}
    takes_rest, takes_many = inspect.Parameter.VAR_KEYWORD in kinds, inspect.Parameter.VAR_POSITIONAL in kinds

    @functools.wraps(rule)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        required, options = [], dict[str, Any]()
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD and set(value) <= set(handled):
                options |= value
            elif kind is inspect.Parameter.VAR_POSITIONAL and takes_many:
                required += value
            elif kind in registry.VARIADIC:
                refuse(f"`{libraries.public_name(original)}` has no derivative rule for these arguments")
            elif name not in defaults:
                _refuse_missing_axes(original, name, value)
                required.append(value)
            elif name in handled or (name in INERT and takes_rest):
                options[name] = value
            elif name not in INERT and not _is_default(value, defaults[name]):
                cause = f"`{libraries.public_name(original)}` has no derivative rule for a call with `{name}`"
                refuse(cause, "leave that argument out, or register a rule with `@plait.derivative`")
        return rule(*required, **options)

    adapted.__signature__, adapted.handled = _ANY_ARGUMENTS, handled  # type: ignore[attr-defined]
    return adapted


def _decorator(register: Callable[[Any], Any], of: Any, like: Any) -> Callable[[F], F]:
    def decorate(rule: F) -> F:
        register(_adapted(of, rule, like or rule))
        return rule

    return decorate


def forward(of: Any, wrt: Any = 0, like: Any = None) -> Callable[[F], F]:
    """like: the function that names the options, if the rule only passes them on."""
    return _decorator(registry.derivative(of, wrt, "forward"), of, like)


def reverse(of: Any, wrt: Any = 0, like: Any = None) -> Callable[[F], F]:
    return _decorator(registry.derivative(of, wrt), of, like)


def composition(of: Any, like: Any = None) -> Callable[[F], F]:
    return _decorator(registry.composition(of), of, like)


def forward_in_complex(of: Any, wrt: Any = 0) -> Callable[[F], F]:
    """For a function whose result is real or complex by the data. The rule gives what `in_complex` does."""
    return _decorator(registry.derivative(complex_form(of), wrt, "forward"), of, None)


def composition_in_complex(of: Any) -> Callable[[F], F]:
    return _decorator(registry.composition(complex_form(of)), of, None)


def named_by(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Those of the options that a function takes."""
    return {name: value for name, value in options.items() if name in options_of(function)}
