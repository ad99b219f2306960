"""Has NumPy repeat a call of `np.linalg` for the matrices whose native results are not sure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core import control, libraries
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, python_number
from plait.capture.numpy.composing import demand
from plait.ir.graph import Value


def _parts(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple) else [result]


@dataclass
class SecondOpinion:
    original: Callable[..., Any]
    operands: Sequence[Array]
    options: dict[str, Any]
    results: Sequence[Array]
    doubtful: Array
    """A flag for each matrix of the stack."""

    def _call(self, function: Any, args: Sequence[Any], **details: Any) -> Any:
        name = libraries.public_name(self.original)
        return current().language.call_library(
            function, args, self.options, name=name, may_raise=True, **details
        )

    def _repeat(self) -> None:
        original = self.original

        def mend(*given: Any, **options: Any) -> None:
            doubtful, results, operands = given
            chosen = (
                x if x.ndim == 1 else np.broadcast_to(x, (*doubtful.shape, *x.shape[-2:]))[doubtful]
                for x in operands
            )
            for result, part in zip(results, _parts(original(*chosen, **options))):
                result[doubtful] = part

        if self.doubtful.ndim:
            args = self.doubtful, tuple(self.results), tuple(self.operands)
            self._call(mend, args, written=self.results, stand_in=lambda *_, **__: None)
        else:
            for result, part in zip(self.results, _parts(self._call(original, self.operands))):
                result[...] = part

    def _repeat_if_it_succeeds(self) -> Any:
        original = self.original

        def succeeds(*operands: Any, **options: Any) -> bool:
            with contextlib.suppress(np.linalg.LinAlgError):
                original(*operands, **options)
                return True
            return False

        answer = self._call(succeeds, self.operands)
        control.branch(answer, self._repeat, lambda: None)
        return answer

    def unless(self, are_sure: Value) -> None:
        b, condition = builder(), python_number(are_sure)
        if b.catcher is None:
            control.branch(condition, lambda: None, self._repeat)
            return
        # A `try` cannot catch what is raised in a branch, so the error is raised after it.
        catcher, b.catcher = b.catcher, None
        try:
            has_result = control.branch(condition, lambda: True, self._repeat_if_it_succeeds)
        finally:
            b.catcher = catcher
        message = (
            "Matrix is not positive definite" if self.original is np.linalg.cholesky else "Singular matrix"
        )
        demand(has_result, message, np.linalg.LinAlgError)
