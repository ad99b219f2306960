"""`python -m plait check`: holds programs against NumPy on this machine, with generated arguments."""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.devices import to_device
from plait.api.repetition import copy_keeping_layout, leaves
from plait.dispatch.dispatcher import jit
from plait.runtime.gpu import names, registry
from plait.selfcheck import programs

PROGRAMS = [*programs.EXACT, *programs.ROUNDED]
_EPSILONS = 200


def arguments_for(seed: int, largest: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(seed)
    count = largest ** rng.uniform(0.5, 1)
    height = int(min(count ** rng.uniform(0.1, 0.9), 10**5)) + 1
    width, dtype = int(count / height) + 1, (np.float32, np.float64)[rng.integers(2)]
    layouts = [
        lambda: rng.random((height, width), dtype),
        lambda: rng.random((width, height), dtype).T,
        lambda: rng.random((height, 2 * width), dtype)[::-1, ::2],
    ]
    a, b = (layouts[rng.choice(3, p=[0.7, 0.15, 0.15])]() for _ in range(2))
    return a, b, rng.integers(0, height, height)


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> dict[str, Any]:
    try:
        result = function(*arguments)
    except IndexError as error:
        result = type(error).__name__
    return dict(leaves(to_device({"result": result, "arguments": arguments}, names.CPU), ""))


def as_a_users(program: Any) -> Callable[..., Any]:
    """Capture would take a function of Plait's own for a library's, and leave it to Python."""
    return types.FunctionType(program.__code__, {"np": np, "__name__": "checked"})


def _hold(program: Any, device: str, arguments: tuple[Any, ...], is_resident: bool) -> None:
    given = to_device(copy_keeping_layout(arguments), device if is_resident else names.CPU)
    actual, expected = (
        _outcome(jit(as_a_users(program), strict=True, device=device), given),
        _outcome(program, arguments),
    )
    np.testing.assert_equal(list(actual), list(expected))
    for path, wanted in expected.items():
        if program in programs.ROUNDED and np.asarray(wanted).dtype.kind in "fc":
            # NumPy adds along the first axis one row at a time, so its own error grows with the rows.
            tolerance = np.finfo(wanted.dtype).eps * (_EPSILONS + len(arguments[0]) ** 0.5)
            np.testing.assert_allclose(actual[path], wanted, tolerance, tolerance, err_msg=path, strict=True)
        else:
            np.testing.assert_array_equal(actual[path], wanted, path, strict=True)


def main(device: str | None, count: int, largest: int = 4_000_000) -> int:
    """Gives 1 if any of `count` calls disagrees. An array has up to about `largest` elements."""
    device, faults = registry.chosen(None if device is None else names.checked(device)), 0
    to_device(np.zeros(1), device)
    for seed, program in zip(range(count), itertools.cycle(PROGRAMS)):
        a, *_ = arguments = arguments_for(seed, largest)
        try:
            _hold(program, device, arguments, is_resident=bool((seed + seed // len(PROGRAMS)) % 2))
        except Exception as error:
            faults += 1
            what = f"{program.__name__} on {a.dtype}{list(a.shape)}, seed {seed}"
            print(f"{what}: {type(error).__name__}: {str(error).strip()}", flush=True)
    print(f"{count - faults} of {count} calls agree with NumPy on {device}")
    return int(faults > 0)
