"""Captures one use of a rule: its value, and its linear map in the direction that is needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from plait.autodiff.prepare import Mode, prepare
from plait.autodiff.reverse import linearize
from plait.capture import trees
from plait.capture.errors import CompileError
from plait.capture.numpy import operands as ops
from plait.capture.rules.registry import Rule, name_of
from plait.capture.trace import builder, current
from plait.capture.tracers import Array, new_array
from plait.ir.graph import Block, Type, Value
from plait.ir.rewrite import Rewriter

if TYPE_CHECKING:
    from plait.capture.rules.sites import Site

Key = int | str
"""An argument, by its position or its keyword."""


def split_arguments(arguments: dict[Key, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional = tuple(x for key, x in arguments.items() if isinstance(key, int))
    return positional, {key: x for key, x in arguments.items() if isinstance(key, str)}


def _taken(rule: Rule) -> Any:
    outside = current().outside
    return outside.take(rule.function, outside.guards.constant(rule.function), name_of(rule.function))


class Use:
    def __init__(
        self, site: Site, rules: Sequence[Rule], arguments: Sequence[Value], owners: Sequence[Key]
    ) -> None:
        self.site, self.rules, self.rule, self.arguments, self.owners = (
            site,
            rules,
            rules[0],
            arguments,
            owners,
        )
        self.keys = [key for rule in rules for key in site.covered(rule) or ()]
        self.linear_map: Any = None

    def reject(self, problem: str, fix: str) -> NoReturn:
        raise CompileError(f"{self.rule} of `{self.site.name}` {problem}", fix, self.site.location)

    def _original_on(self, arguments: Sequence[Value]) -> Any:
        return current().call(self.site.function, *split_arguments(self.site.copies(arguments)))

    def evaluate(self, types: Sequence[Type]) -> list[Value]:
        """The results, and then the new contents of the arrays that are written."""
        site, rule, copies = self.site, self.rule, self.site.copies(self.arguments)
        given = site.traced_leaves(copies)
        if rule.kind == "transpose":
            result = current().call(site.function, *split_arguments(copies))
        else:
            names, positions = [parameter.name for parameter in rule.parameters], site.positions(rule) or {}
            renamed = {
                names[positions[k]] if isinstance(k, str) and positions[k] < len(names) else k: x
                for k, x in copies.items()
            }
            returned = current().call(_taken(rule), *split_arguments(renamed))
            if not isinstance(returned, tuple) or len(returned) != 2 or not callable(returned[1]):
                wanted = "pullback" if rule.kind == "reverse" else "differential"
                self.reject(
                    f"does not return (value, {wanted})", f"return the value, and the {wanted} as a function"
                )
            result, self.linear_map = returned
        builder().location = site.location
        if site.written != [k for k, x in enumerate(given) if isinstance(x, Array) and x.storage.written_in]:
            self.reject("does not write the same arguments as the function does", "have it call the function")
        if rule.kind == "transpose" and site.written:
            self.reject("is for a function that writes its arguments", "write a reverse rule instead")
        items = [*site.result.matching(result, f"the value of {rule}"), *(given[k] for k in site.written)]
        values = []
        for position, (item, type) in enumerate(zip(items, types)):
            if item is None or len(ops.extents_of(ops.operand(item))) != len(type.shape):
                self.reject(
                    "returns a value of another rank than the function's", "return the function's own value"
                )
            shape = [
                n if (position, axis) in site.unknown else m
                for axis, (m, n) in enumerate(zip(type.shape, ops.extents_of(item)))
            ]
            values.append(trees.fitted(item, Type(type.dtype, tuple(shape)), f"the value of {rule}"))
        return values

    def derivative(
        self, mode: Mode, values: Sequence[Value], moving: Sequence[int], inputs: Sequence[int]
    ) -> Block:
        """A block from the cotangents of the `moving` values to those of the `inputs`, or of tangents the other way."""
        b, result_types, input_types = (
            builder(),
            [values[k].type for k in moving],
            [self.arguments[k].type for k in inputs],
        )

        def block_of(types: Sequence[Type], run: Callable[[list[Value]], list[Value]]) -> Block:
            with b.inside(Block([Value(type) for type in types])) as block:
                block.results = run(block.params)
            return block

        def push(tangents: list[Value]) -> list[Value]:
            found = self._differential(dict(zip(inputs, tangents)))
            return [
                trees.fitted(found[k], type, f"the tangent from {self.rule}")
                for k, type in zip(moving, result_types)
            ]

        def pull(cotangents: list[Value]) -> list[Value]:
            if (
                self.rule.kind == "forward"
            ):  # the differential is linear, so its pullback anywhere is its transpose
                linear = prepare(b, block_of(input_types, push), len(moving), "reverse")
                zeros = [b.full(type.shape, 0, type.dtype) for type in input_types]
                return linearize(b, linear, len(moving), zeros)[1].emit(Rewriter(b), cotangents)
            found = self._pullback(dict(zip(moving, cotangents)))
            label = f"the cotangent from the pullback of {self.rule} for argument"
            return [
                trees.fitted(found[k], type, f"{label} {self.owners[k]!r}")
                for k, type in zip(inputs, input_types)
            ]

        return block_of(input_types, push) if mode == "forward" else block_of(result_types, pull)

    def _leaves_of(self, key: Key) -> list[int]:
        return [k for k, owner in enumerate(self.owners) if owner == key]

    def _differential(self, tangents: dict[int, Value]) -> list[Any]:
        site = self.site
        if self.rule.kind == "transpose":
            terms = []
            for rule in self.rules:
                own = [k for key in site.covered(rule) or () for k in self._leaves_of(key) if k in tangents]
                result = self._original_on(
                    [tangents[k] if k in own else x for k, x in enumerate(self.arguments)]
                )
                terms.append(site.result.matching(result, "the result"))
            return [sum(parts[1:], parts[0]) for parts in zip(*terms)]
        made = {
            k: trees.like(leaf, tangents[k]) if k in tangents else None
            for k, leaf in enumerate(x for t in site.arguments.values() for x in t.leaves())
        }
        given = [
            site.arguments[key].rebuilt((made[k] for k in self._leaves_of(key)), _zero_for)
            for key in self.keys
        ]
        result = current().call(self.linear_map, tuple(given), {})
        return [
            *site.result.matching(result, f"the tangent from {self.rule}"),
            *(made[k] for k in site.written),
        ]

    def _pullback(self, cotangents: dict[int, Value]) -> dict[int, Any]:
        site, leaves = self.site, self.site.result.leaves()
        of_result = site.result.rebuilt(
            iter([trees.like(x, cotangents[k]) if k in cotangents else None for k, x in enumerate(leaves)]),
            lambda _: None,
        )
        in_place = {
            k: new_array(cotangents[n])
            for n, k in enumerate(site.written, start=len(leaves))
            if n in cotangents
        }
        found: dict[int, Any] = dict(in_place)
        for rule in self.rules:
            keys = site.covered(rule) or []
            if rule.kind == "transpose":
                positions, copies = site.positions(rule) or {}, site.copies(self.arguments)
                others = [
                    copies[key] for key in sorted(positions, key=positions.__getitem__) if key not in keys
                ]
                others += [p.default for p in rule.parameters[len(positions) :]]
                returned = current().call(_taken(rule), (*others, of_result), {})
            else:
                returned = current().call(
                    self.linear_map, (*[of_result] * bool(leaves), *in_place.values()), {}
                )
            # The cotangent of a written argument may be updated in place instead of being returned.
            unwritten = [key for key in keys if not set(self._leaves_of(key)) & set(in_place)]
            size = len(returned) if isinstance(returned, tuple | list) else int(returned is not None)
            keys = unwritten if in_place and size == len(unwritten) else keys
            if len(keys) == 1 and (
                site.arguments[keys[0]].kind is not None or not isinstance(returned, tuple)
            ):
                returned = (returned,)
            if keys and (not isinstance(returned, tuple | list) or len(returned) != len(keys)):
                self.reject(
                    f"gives {size} cotangents, but must give {len(keys)}: one for each of the arguments {keys}",
                    "mend the pullback, or set `wrt`",
                )
            for key, item in zip(keys, returned or ()):
                found.update(
                    zip(
                        self._leaves_of(key), site.arguments[key].matching(item, f"the cotangent from {rule}")
                    )
                )
        return found


def _zero_for(constant: Any) -> Any:
    return type(constant)(0) if ops.is_scalar(constant) else None
