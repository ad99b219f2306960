"""A distribution that compiled code has frozen: SciPy's object, and beside it the traced parameters.

Only what needs SciPy's object uses it, so usually it is never made.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from plait.capture.core import containers, forms
from plait.capture.core.regions import DEAD, Form, New, Region
from plait.capture.core.trace import builder, refuse
from plait.capture.core.tracers import Opaque
from plait.ir.graph import Value


class Recipe(NamedTuple):
    original: Any
    keywords: tuple[str, ...] = ()
    """The names of the last parameters."""


class Frozen(Opaque):
    def __init__(
        self, made: Opaque, recipe: Recipe, parameters: tuple[Any, ...], is_used: bool = False
    ) -> None:
        super().__init__(made.value, made.sample, made.name)
        self.recipe, self._parameters, self._block = recipe, parameters, builder().block
        self._is_used, self._may_change = is_used, False

    def parameters(self) -> tuple[Any, ...] | None:
        """None if only SciPy's object knows them."""
        if self._block not in builder().open_blocks():
            refuse("a frozen distribution has left the transformation that made it", "return its parameters")
        self._is_used |= not self._may_change
        return None if self._may_change else self._parameters

    def expect_change(self) -> None:
        """Its methods are SciPy's from here on. In a loop, an earlier use would come after the change too."""
        if self._is_used:
            refuse("a frozen distribution may be changed after it was used", "freeze a new one instead")
        self._may_change = True

    def form_in(self, region: Region) -> Form:
        if self._may_change:
            return forms.OpaqueForm(self.sample)
        self._is_used = True
        return _FrozenForm(self.sample, self.recipe, forms.describe(self._parameters, region), region)


@dataclass
class _FrozenForm(forms.OpaqueForm):
    recipe: Recipe
    inner: Form
    region: Region = field(compare=False)

    def merge(self, other: Form) -> Form | None:
        if not isinstance(other, _FrozenForm):
            return forms.OpaqueForm(self.sample).merge(other)
        if self.recipe != other.recipe:
            return None
        return replace(self, inner=forms.unify(self.inner, other.inner, self.region))

    def parts(self, value: Any, region: Region) -> Iterator[tuple[Any, Form, Any]]:
        yield 0, self.inner, DEAD if value is DEAD else value._parameters

    def pack(self, value: Any, region: Region) -> list[Value]:
        ((_, inner, parameters),) = self.parts(value, region)
        return [*super().pack(value, region), *inner.pack(parameters, region)]

    def unpack(self, new: New) -> Any:
        return Frozen(super().unpack(new), self.recipe, self.inner.unpack(new), is_used=True)


def refuse_frozen(value: Any) -> None:
    """For `stop_gradient`, which does not reach the parameters inside one."""
    if any(isinstance(x, Frozen) for x in containers.walk(value)):
        refuse("`stop_gradient` is given a frozen distribution", "apply it to the parameters instead")
