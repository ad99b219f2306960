"""Nested containers of traced values, taken apart into IR values and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from plait.capture.core import containers, forms
from plait.capture.core import operands as ops
from plait.capture.core.arena import Stored
from plait.capture.core.guises import Disguised
from plait.capture.core.objects import Either, Instance, Partial, cell_of
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Scalar, Tracer, new_array, python_number
from plait.capture.python import protocols, sparse_entry
from plait.ir import dtypes, sizes
from plait.ir.graph import Type, Value


def is_numeric(value: Any) -> bool:
    return isinstance(value, Tracer) or ops.is_scalar(value)


def is_inexact(value: Any) -> bool:
    if isinstance(value, Disguised):
        return dtypes.is_inexact(value.plain.dtype)
    return is_numeric(value) and type(value) is not int and dtypes.is_inexact(ops.dtype_of(value))


def like(model: Any, value: Value) -> Any:
    """A value as the same kind of thing as `model`: an array, a NumPy scalar or a Python number."""
    if isinstance(model, Array) or value.shape:
        same_rank = isinstance(model, Array) and model.ndim == len(value.shape)
        return new_array(value, ops.memory_order([model], model.ndim) if same_rank else None)
    return python_number(value) if ops.is_weak(model) else Scalar(value)


@dataclass
class Tree:
    """A leaf, a container of trees with at least one leaf in it, or something else, which is left whole."""

    original: Any
    is_leaf: bool = False
    kind: Any = None
    children: tuple[Tree, ...] = ()

    def leaves(self) -> list[Any]:
        return (
            [self.original] if self.is_leaf else [leaf for child in self.children for leaf in child.leaves()]
        )

    def values(self) -> list[Value]:
        return [ops.value_of(leaf) for leaf in self.leaves()]

    def rebuilt(self, leaves: Iterator[Any], others: Callable[[Any], Any] = lambda other: other) -> Any:
        if self.kind is None:
            return next(leaves) if self.is_leaf else others(self.original)
        made = containers.compose(self.kind, [child.rebuilt(leaves, others) for child in self.children])
        current().heap.adopt(made, current().builder.block)
        return made

    def stand_in(self, leaves: Iterator[Any], owners: dict[int, Any]) -> Any:
        """As `rebuilt`, but a reference back to an enclosing object leads to its copy, among `owners`."""
        if self.kind is None:
            return next(leaves) if self.is_leaf else _redirected(self.original, owners)
        if self.kind[0] is not Instance:
            made = containers.compose(self.kind, [child.stand_in(leaves, owners) for child in self.children])
            current().heap.adopt(made, current().builder.block)
            return made
        made = containers.compose(self.kind, [None] * len(self.children))
        for name, child in zip(self.kind[-1], self.children):
            cell_of(made, name).value = child.stand_in(leaves, owners | {id(self.original): made})
        return made

    def holding(self, values: Iterable[Value]) -> Any:
        """A copy with these values as its leaves."""
        return self.rebuilt(map(like, self.leaves(), values))

    def derivative(self, values: Iterable[Value]) -> Any:
        """As `holding`, but with None in place of whatever has no derivative."""
        return self.rebuilt(map(like, self.leaves(), values), lambda other: None)

    def matching(self, other: Any, what: str) -> list[Any]:
        """What another structure has where this one has its leaves. None stands for zeros."""
        if self.kind is None or other is None:
            return [other] * len(self.leaves())
        split = containers.decompose(other)
        if self.kind[0] is Instance or issubclass(self.kind[0], dict):
            names = self.kind[-1]
            items = dict(zip(split[0][-1], split[1])) if split and isinstance(split[0][-1], tuple) else None
            fits = items is not None and all(
                name in items for name, x in zip(names, self.children) if x.leaves()
            )
            found = [(items or {}).get(name) for name in names]
        else:
            fits = isinstance(other, tuple | list) and len(other) == len(self.children)
            found = list(other) if fits else []
        if not fits:
            kinds = [protocols.type_of(x).__name__ for x in (other, self.original)]
            cause = f"{what} is a {kinds[0]} that does not have the structure of the {kinds[1]}"
            refuse(f"{cause} that it belongs to", "give it the same structure")
        return [leaf for child, item in zip(self.children, found) for leaf in child.matching(item, what)]

    def changes(self, before: Tree) -> Iterator[tuple[Tree, Any]]:
        """Each container that has been changed since `before`, a copy of this tree, was made."""
        if self.kind is None:
            return
        kind, items = containers.decompose(before.original) or (None, [])
        if kind != before.kind or any(
            item is not child.original for item, child in zip(items, before.children)
        ):
            yield self, before
        for child, copy in zip(self.children, before.children):
            yield from child.changes(copy)

    def adopt_changes(self, copy: Tree) -> None:
        """Do to the containers of this tree what has been done to those of a copy."""
        originals = {id(twin.original): own.original for own, twin in self._pairs(copy)}
        for own, twin in list(self.changes(copy)):
            split = containers.decompose(twin.original)
            assert split is not None
            kind, items = split
            items = [originals.get(id(item), item) for item in items]
            if isinstance(own.original, Instance):
                for name, item in zip(kind[-1], items):
                    current().heap.set(cell_of(own.original, name), item)
            else:
                protocols.changing(own.original)
                own.original.clear()
                if isinstance(own.original, dict):
                    own.original.update(containers.compose(kind, items))
                else:
                    own.original.extend(items)

    def _pairs(self, copy: Tree) -> Iterator[tuple[Tree, Tree]]:
        yield self, copy
        for child, twin in zip(self.children, copy.children):
            yield from child._pairs(twin)


def _redirected(value: Any, owners: dict[int, Any]) -> Any:
    if isinstance(value, Partial) and any(id(x) in owners for x in value.args):  # a bound method
        return replace(value, args=tuple(owners.get(id(x), x) for x in value.args))
    return owners.get(id(value), value)


def flatten(
    value: Any, is_leaf: Callable[[Any], bool] = is_inexact, seen: frozenset[int] = frozenset()
) -> Tree:
    if sparse_entry.callers_matrix(value) is not None:
        return Tree(value)
    if isinstance(protocols.usable(value) if not seen else value, Either) or forms.growing(value):
        refuse(
            "the structure of this value depends on run-time control flow",
            "pass or return arrays of one rank and dtype",
        )
    if isinstance(value, Stored):
        value._refuse()
    if any(value is x for x in surroundings().unread()):  # capture starts again, and reads it
        refuse(value.cause, value.fix)
    if is_leaf(value):
        return Tree(value, is_leaf=True)
    split = None if id(value) in seen or isinstance(value, slice) else containers.decompose(value)
    children = tuple(flatten(item, is_leaf, seen | {id(value)}) for item in split[1]) if split else ()
    if split and any(child.is_leaf or child.kind for child in children):
        return Tree(value, False, split[0], children)
    return Tree(value)


def fitted(item: Any, type: Type, what: str) -> Value:
    """A tangent or a cotangent that the user has supplied, as a value of this type. None is zero."""
    b = builder()
    if item is None or (isinstance(item, int | float) and item == 0):
        return b.full(type.shape, 0, type.dtype)
    value = ops.value_of(item)
    message = f"{what} has shape {{}}, but must have shape {{}}"
    if len(value.shape) != len(type.shape) or any(map(sizes.differ, value.shape, type.shape)):
        refuse(message.format(value.shape, type.shape), "give it the shape of the value that it belongs to")
    for have, wanted in zip(value.shape, type.shape):
        ops.same_extent(have, wanted, message, value.shape, type.shape)
    return ops.with_extents(b.cast(value, type.dtype), type.shape)
