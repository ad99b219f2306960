"""What an exported package does on import and on each call. Only the statements that it needs are shipped."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from plait.backends.cpu.link import function_of
from plait.capture.core.guards import DISPATCH_FILE, first_failure
from plait.dispatch.variants import MISS
from plait.runtime import generated, threads


def describe(value: Any, shows_values: bool = False) -> str:
    """Its type, with an array's dtype and rank."""
    if type(value) is np.ndarray:
        return f"{value.dtype}[{', '.join(':' * value.ndim)}]"
    if type(value) is dict:
        return f"{{{', '.join(f'{key!r}: {describe(x, shows_values)}' for key, x in value.items())}}}"
    if type(value) in (list, tuple):
        items = [describe(x, shows_values) for x in value]
        if type(value) is list and len(set(items)) < 2:
            return f"list[{', '.join(set(items))}]"
        return f"{type(value).__name__}[{', '.join(items)}]"
    if type(value) is type:
        return value.__name__
    if value is None or (shows_values and type(value) in (str, bool)):
        return repr(value)
    return f"{'np.' * isinstance(value, np.generic | np.ndarray)}{type(value).__name__}"


def describe_call(
    names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any], shows_values: bool = False
) -> str:
    labels = [*(f"{name}: " for name in names), *[""] * len(args)][: len(args)] + [f"{x}: " for x in kwargs]
    values = (*args, *kwargs.values())
    return ", ".join(label + describe(x, shows_values) for label, x in zip(labels, values))


class Interface:
    """What a function was exported for."""

    name: str
    names: list[str]
    """Of the positional arguments."""
    signature: str
    kinds: str
    """What `describe_call` gives for the examples."""
    limits: list[str]
    conversions: dict[int | str, tuple[type, type]]
    """For an argument, a type of scalar that means the same to this function as the example's."""
    guards: int
    """The place on the shelf of the most general variant's steps, and of their constants."""

    def converted(self, key: int | str, value: Any) -> Any:
        other, own = self.conversions.get(key, (None, None))
        return own(value) if own and type(value) is other else value

    def miss(self, contents: Any, variants: Sequence[Any], args: Any, kwargs: dict[str, Any]) -> Any:
        args = tuple(self.converted(k, x) for k, x in enumerate(args))
        kwargs = {name: self.converted(name, x) for name, x in kwargs.items()}
        for run in variants:
            if (result := run(None, args, kwargs)) is not MISS:
                return result
        self._refuse(contents, args, kwargs)

    def _refuse(self, contents: Any, args: Any, kwargs: dict[str, Any]) -> NoReturn:
        exported = f"`{self.name}` was exported as {self.signature}"
        if (given := describe_call(self.names, args, kwargs)) != self.kinds:
            raise TypeError(
                f"{exported}, but was given ({given}). Convert the arguments, or export it again."
            )
        steps, constants = contents[self.guards]
        failure = first_failure(steps, constants, {"args": args, "kwargs": kwargs})
        reason = failure[1] if failure else "they overlap"
        limits = f" Every call must have {', '.join(self.limits)}." * bool(self.limits)
        raise ValueError(f"{exported}, and has no code for these arguments: {reason}.{limits}")


class _Actions(dict[int, Any]):
    def __init__(self, contents: Any, places: list[int | None]) -> None:
        self.contents, self.places = contents, places

    def __missing__(self, number: int) -> Any:
        return self.setdefault(number, self.contents[self.places[number]])


def _variant(contents: Any, place: int) -> Callable[..., Any]:
    source, constants, image, matmuls, actions, draws = contents[place]
    samplers = {name: min(locate() for locate in locators) for name, locators in draws.items()}
    if not all(samplers.values()):
        raise ImportError(f"{contents.package} cannot draw as this NumPy or Python does. Export it here.")
    native = function_of(contents[image], matmuls, _Actions(contents, actions), samplers)
    return generated.function(source, DISPATCH_FILE, {**constants, "native": native})


def _on_first_use(contents: Any, variants: list[Any], position: int, place: int, *arguments: Any) -> Any:
    variants[position] = run = _variant(contents, place)
    return run(*arguments)


def public_names(
    interface: Interface,
    source: str,
    attributes: dict[str, Any],
    classes: list[type],
    levels: Sequence[Any],
    contents: Any,
) -> dict[str, Any]:
    """`source` defines the function. A level has the features that it needs, and places on the shelf."""
    level, contents.images, places = next(
        rest for needed, wanted, *rest in levels if all(__cpu_features__.get(x, x in wanted) for x in needed)
    )
    variants: list[Any] = [_variant(contents, places[0])]
    for position, place in enumerate(places[1:], 1):
        variants.append(functools.partial(_on_first_use, contents, variants, position, place))
    miss = functools.partial(interface.miss, contents, variants)
    constants = {"_variants_": variants, "_MISS_": MISS, "_miss_": miss}
    function = generated.function(source, f"<{contents.package}>", constants)
    for name, value in {**attributes, "__module__": contents.package}.items():
        setattr(function, name, value)
    public: list[Any] = [threads.get_num_threads, threads.set_num_threads, *classes, function]
    return {"cpu_level": level, "__all__": [interface.name], **{x.__name__: x for x in public}}
