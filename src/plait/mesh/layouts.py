"""`Mesh` and `Layout`, and which elements each rank holds."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

UNSHARDED = "unsharded"
Cuts = tuple[int, ...]
"""Where each block of an axis starts, and then where the last one ends."""


@functools.lru_cache(maxsize=4096)
def even_cuts(extent: int, blocks: int) -> Cuts:
    """Blocks of the rounded-up length, so the last ones may be short or empty."""
    length = -(-extent // blocks)
    return tuple(min(block * length, extent) for block in range(blocks + 1))


@dataclass(frozen=True, init=False)
class Mesh:
    """A grid of ranks with named axes. Ranks are numbered along it in row-major order."""

    shape: tuple[int, ...]
    axis_names: tuple[str, ...]

    def __init__(self, shape: Sequence[int] | int, axis_names: Sequence[str] | str) -> None:
        extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
        names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if not extents or len(extents) != len(names) or min(extents) < 1:
            raise ValueError(
                f"a mesh needs a name and a positive length for each axis, not {extents} and {names}"
            )
        for name in names:
            if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name) or name == UNSHARDED:
                raise ValueError(f"{name!r} cannot name a mesh axis: use letters, digits and underscores")
            if names.count(name) > 1:
                raise ValueError(f"the mesh axis {name!r} is repeated")
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "axis_names", names)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def length(self, name: str) -> int:
        return self.shape[self.axis_names.index(name)]

    def coordinate(self, name: str, rank: int) -> int:
        axis = self.axis_names.index(name)
        return rank // math.prod(self.shape[axis + 1 :]) % self.shape[axis]

    def __str__(self) -> str:
        return ",".join(f"{name}={length}" for name, length in zip(self.axis_names, self.shape))

    @staticmethod
    def parse(text: str) -> Mesh:
        """The inverse of `str`: `"x=2,y=2"`."""
        if not re.fullmatch(r"[\w.-]+=\d+(,[\w.-]+=\d+)*", text):
            raise ValueError(f"{text!r} is not a mesh, which is written as in 'x=2,y=2'")
        names, lengths = zip(*(item.split("=") for item in text.split(",")))
        return Mesh(tuple(map(int, lengths)), names)


@dataclass(frozen=True, init=False)
class Layout:
    """For each axis of an array, the mesh axis that it is cut along, or UNSHARDED (or None)."""

    axes: tuple[str, ...]
    mesh: Mesh

    def __init__(self, axes: Sequence[str | None] | str, mesh: Mesh | None = None) -> None:
        if not isinstance(mesh, Mesh):
            raise ValueError("a layout needs a mesh: write `Layout(axes, mesh)`")
        names = tuple(
            UNSHARDED if name is None else name for name in ((axes,) if isinstance(axes, str) else axes)
        )
        for name in (name for name in names if name != UNSHARDED):
            if name not in mesh.axis_names:
                raise ValueError(
                    f"the mesh axis {name!r} is unknown; the mesh has {', '.join(mesh.axis_names)}"
                )
            if names.count(name) > 1:
                raise ValueError(f"the mesh axis {name!r} is repeated: it can cut only one axis of an array")
        object.__setattr__(self, "axes", names)
        object.__setattr__(self, "mesh", mesh)

    @property
    def names(self) -> tuple[str | None, ...]:
        """The axes, with None for UNSHARDED."""
        return tuple(None if name == UNSHARDED else name for name in self.axes)

    def require_rank(self, rank: int) -> None:
        if rank != len(self.axes):
            raise ValueError(f"the layout has rank {len(self.axes)}, but the array has rank {rank}")

    def block(self, shape: Sequence[int], rank: int) -> tuple[slice, ...]:
        """The part of an array of this global shape that a rank holds."""
        self.require_rank(len(shape))

        def along(name: str, extent: int) -> slice:
            if name == UNSHARDED:
                return slice(0, extent)
            cuts, place = even_cuts(extent, self.mesh.length(name)), self.mesh.coordinate(name, rank)
            return slice(cuts[place], cuts[place + 1])

        return tuple(map(along, self.axes, shape))

    def __str__(self) -> str:
        return f"sharding_specs:{''.join(name + ',' for name in self.axes)} mesh:{self.mesh}"

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str) -> Layout:
        """The inverse of `str`: `"sharding_specs:x,unsharded, mesh:x=2,y=2"`."""
        match = re.fullmatch(r"sharding_specs:((?:[\w.-]+,)*) mesh:(.*)", text)
        if match is None:
            example = "sharding_specs:x,unsharded, mesh:x=2"
            raise ValueError(
                f"{text!r} is not a layout, which has a comma after each entry, as in {example!r}"
            )
        return Layout(match[1].split(",")[:-1], Mesh.parse(match[2]))
