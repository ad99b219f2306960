"""`scipy.linalg.lstsq` of a vector, whose residue is a number at full rank and otherwise an empty array."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.capture.core import control, libraries
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array
from plait.capture.library import library_shapes

_NAME = "scipy.linalg.lstsq"


def applies(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A rule's result has one rank, so under a derivative the matrix has to keep its own."""
    if getattr(function, "__name__", "") != "lstsq" or libraries.public_path(function) != _NAME:
        return False
    right_side = args[1] if args[1:] else kwargs.get("b")
    return isinstance(right_side, Array) and right_side.ndim == 1 and not current().differentiating


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    @functools.wraps(function)
    def with_residues_in_array(*args: Any, **kwargs: Any) -> Any:
        solution, residues, *others = function(*args, **kwargs)
        is_number = isinstance(residues, np.generic)
        return solution, np.full(1, residues) if is_number else residues, *others, is_number

    solution, residues, *others, is_number = current().language.call_library(
        with_residues_in_array,
        args,
        kwargs,
        name=_NAME,
        may_raise=True,
        shapes=library_shapes.predict(function, args, kwargs),
    )
    return solution, control.branch(is_number, lambda: residues[0], lambda: residues), *others
