"""Captures one use of a rule: its value, and its linear map in the direction that is needed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError, PathEnded
from plait.capture.core.objects import Function
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import VARIADIC, Rule, name_of
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Tracer, new_array
from plait.capture.python import trees
from plait.capture.rules.binding import BoundCall, Key
from plait.capture.rules.effects import with_effects
from plait.graph.autodiff.prepare import Mode, attach, prepare
from plait.graph.autodiff.reverse import linearize
from plait.ir import dtypes, primitives
from plait.ir.graph import Block, Type, Value
from plait.ir.rewrite import Rewriter


def split_arguments(arguments: dict[Key, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional = tuple(x for key, x in arguments.items() if isinstance(key, int))
    return positional, {key: x for key, x in arguments.items() if isinstance(key, str)}


def _taken(rule: Rule) -> Any:
    outside = surroundings()
    return outside.take(rule.function, outside.guards.constant(rule.function), name_of(rule.function))


class Declined(Exception):
    """The rule returned NotImplemented: it does not cover this call."""


def _unless_it_raises(run: Callable[[], list[Value]], types: Sequence[Type]) -> list[Value]:
    """Zeros if the code always raises, which it will then do at run time."""
    with control.path():
        return run()
    return [builder().full(type.shape, 0, type.dtype) for type in types]


def _block_of(
    types: Sequence[Type], run: Callable[[list[Value]], list[Value]], results: Sequence[Type]
) -> Block:
    with builder().inside(Block([Value(type) for type in types])) as block:
        block.results = _unless_it_raises(lambda: run(block.params), results)
    for op in block.walk():
        op.location = op.location._replace(is_derivative=True)
    return block


def _transposed(linear: Block, cotangents: list[Value]) -> list[Value]:
    """A linear map's pullback anywhere is its transpose."""
    b, count = builder(), len(cotangents)
    prepared = prepare(b, linear, count, "reverse")
    for op in prepared.walk():  # nothing needs the map's value at zero, so no call is made just to raise
        if op.name == "call" and op.attrs["callee"].may_raise and op.outputs:  # a stub has none, and must run
            op.attrs = {**op.attrs, "callee": replace(op.attrs["callee"], may_raise=False)}
    zeros = [b.full(x.shape, 0, x.dtype) for x in linear.params]
    return linearize(b, prepared, count, zeros)[1].emit(Rewriter(b), cotangents)


class Use:
    def __init__(
        self, site: BoundCall, rules: Sequence[Rule], arguments: Sequence[Value], owners: Sequence[Key]
    ) -> None:
        """`owners` has the argument that each of the values `arguments` is part of."""
        self.site, self.arguments, self.owners = site, arguments, owners
        self.rules, self.rule = rules, rules[0]
        self.keys = [key for rule in rules for key in site.covered(rule)]
        self.linear_map: Any = None

    def reject(self, problem: str, fix: str) -> NoReturn:
        raise CompileError(f"{self.rule} of `{self.site.name}` {problem}", fix, self.site.location)

    def emit(self, mode: Mode, types: Sequence[Type]) -> list[Value]:
        """The results, and then the new contents of the arrays that are written."""
        for key in self.keys:
            argument = self.site.arguments[key].original
            if isinstance(argument, str | bytes | bool | Function) and self.rule.wrt is not None:
                self.reject(
                    f"has argument {key!r} in `wrt`, which is not differentiable", "take it out of `wrt`"
                )
        try:
            values = with_effects(lambda: self._evaluate(types))
        except PathEnded:  # what raises must stay in the program, so the path goes on with zeros
            return [self._zeros(position, type) for position, type in enumerate(types)]
        if self.rule.kind == "composition":
            return values
        moving = [k for k, value in enumerate(values) if dtypes.is_inexact(value.dtype)]
        covered = [k for k, key in enumerate(self.owners) if key in self.keys]
        inputs = [k for k in covered if dtypes.is_inexact(self.arguments[k].dtype)]
        derivative = self._derivative(mode, {k: values[k].type for k in moving}, inputs)
        written = primitives.written_regions(derivative.ops)
        if any(x.is_buffer and x.regions & written for x in builder().program.params):
            problem = "returns a function that writes to an array from outside the compiled code"
            self.reject(problem, "append to a list instead")  # it will be given a copy of that array
        attached = attach(
            builder(), [values[k] for k in moving], [self.arguments[k] for k in inputs], derivative
        )
        for k, value in zip(moving, attached):
            values[k] = value
        return values

    def _zeros(self, position: int, type: Type) -> Value:
        shape = tuple(1 if (position, axis) in self.site.unknown else n for axis, n in enumerate(type.shape))
        return builder().full(shape, 0, type.dtype)

    def _original_on(self, arguments: Sequence[Value]) -> Any:
        return current().language.call(self.site.function, *split_arguments(self.site.copies(arguments)))

    def _call_rule(self, copies: dict[Key, Any]) -> Any:
        """Gives the value, and keeps the linear map."""
        rule, positions = self.rule, self.site.positions(self.rule) or {}
        if rule.kind == "transpose":
            return current().language.call(self.site.function, *split_arguments(copies))
        named = [parameter for parameter in rule.parameters if parameter.kind not in VARIADIC]
        renamed: dict[Key, Any] = {}
        for key in self.site.in_order(rule):
            parameter = (
                named[positions[key]] if isinstance(key, str) and positions[key] < len(named) else None
            )
            if parameter is None:
                renamed[key] = copies[key]
            else:
                renamed[positions[key] if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name] = (
                    copies[key]
                )
        returned = current().language.call(_taken(rule), *split_arguments(renamed))
        if returned is NotImplemented:
            raise Declined
        if rule.kind == "composition":
            return returned
        if not isinstance(returned, tuple) or len(returned) != 2 or not callable(returned[1]):
            wanted = "pullback" if rule.kind == "reverse" else "differential"
            fix = f"return the value, and the {wanted} as a function"
            self.reject(f"does not return (value, {wanted})", fix)
        result, self.linear_map = returned
        return result

    def _evaluate(self, types: Sequence[Type]) -> list[Value]:
        site, rule, copies = self.site, self.rule, self.site.copies(self.arguments)
        given, label = site.traced_leaves(copies), f"the value of {rule}"
        result = self._call_rule(copies)
        builder().location = site.location
        if site.written != [k for k, x in enumerate(given) if isinstance(x, Array) and x.storage.written_in]:
            self.reject("does not write the same arguments as the function does", "have it call the function")
        if rule.kind == "transpose" and site.written:
            self.reject("is for a function that writes its arguments", "write a reverse rule instead")
        items = [*site.result.matching(result, label), *(given[k] for k in site.written)]
        values = []
        for position, (item, type) in enumerate(zip(items, types)):
            extents = None if item is None else ops.extents_of(ops.operand(item))
            if extents is None or len(extents) != len(type.shape):
                fix = "return the function's own value"
                self.reject("returns a value of another rank than the function's", fix)
            pairs = enumerate(zip(type.shape, extents))
            shape = tuple(
                own if (position, axis) in site.unknown else wanted for axis, (wanted, own) in pairs
            )
            values.append(trees.fitted(item, Type(type.dtype, shape), label))
        return values

    def _fitted(self, item: Any, type: Type, what: str) -> Value:
        """Precisions are converted, and so is complex to real where the call has complex values."""
        builder().location = self.site.location
        if isinstance(item, Tracer) and not ops.is_weak(item):
            has_complex = any(
                ops.dtype_of(x).kind == "c" for x in (*self.site.result.leaves(), *self._leaves())
            )
            if item.dtype.kind in ("biu" if has_complex else "biuc"):
                refuse(f"{what} has dtype {item.dtype}, but must have dtype {type.dtype}", "convert it")
        return trees.fitted(item, type, what)

    def _derivative(self, mode: Mode, moving: dict[int, Type], inputs: Sequence[int]) -> Block:
        """A block from the cotangents of the `moving` values to those of the `inputs`, or the other way."""
        input_types, output_types = [self.arguments[k].type for k in inputs], list(moving.values())

        def push(tangents: list[Value]) -> list[Value]:
            found = with_effects(lambda: self._differential(dict(zip(inputs, tangents))))
            return [
                self._fitted(found[k], type, f"the tangent from {self.rule}") for k, type in moving.items()
            ]

        def pull(cotangents: list[Value]) -> list[Value]:
            if self.rule.kind == "forward":
                return _transposed(_block_of(input_types, push, output_types), cotangents)
            found = with_effects(lambda: self._pullback(dict(zip(moving, cotangents))))
            label = f"the cotangent from the pullback of {self.rule} for argument"
            return [
                self._fitted(found[k], type, f"{label} {self.owners[k]!r}")
                for k, type in zip(inputs, input_types)
            ]

        if mode == "forward":
            return _block_of(input_types, push, output_types)
        return _block_of(output_types, pull, input_types)

    def _leaves(self) -> list[Any]:
        return [leaf for tree in self.site.arguments.values() for leaf in tree.leaves()]

    def _leaves_of(self, key: Key) -> list[int]:
        return [k for k, owner in enumerate(self.owners) if owner == key]

    def _call_linear_map(self, arguments: Sequence[Any], what: str) -> Any:
        if not _accepts(self.linear_map, len(arguments)):
            problem = f"returns a function that does not take {len(arguments)} arguments: {what}"
            self.reject(problem, "change its parameters, or set `wrt`")
        return current().language.call(self.linear_map, tuple(arguments), {})

    def _applied_to_tangents(self, rule: Rule, tangents: dict[int, Value]) -> list[Any]:
        """A linear function is its own differential."""
        arguments = list(self.arguments)
        for k in (k for key in self.site.covered(rule) for k in self._leaves_of(key) if k in tangents):
            arguments[k] = tangents[k]
        return self.site.result.matching(self._original_on(arguments), "the result")

    def _differential(self, tangents: dict[int, Value]) -> list[Any]:
        site, keys = self.site, self.keys
        if self.rule.kind == "transpose":
            terms = [self._applied_to_tangents(rule, tangents) for rule in self.rules]
            return [sum(parts[1:], parts[0]) for parts in zip(*terms)]
        if self.rule.wrt is None and not _accepts(self.linear_map, len(keys)):
            every = site.in_order(self.rule)  # a call may pass an integer where a float is expected
            keys = every if _accepts(self.linear_map, len(every)) else keys
        made = [
            trees.like(leaf, tangents[k] if k in tangents else builder().full(x.shape, 0, x.dtype))
            for k, (leaf, x) in enumerate(zip(self._leaves(), self.arguments))
        ]
        given = [
            site.arguments[key].rebuilt((made[k] for k in self._leaves_of(key)), _zero_for) for key in keys
        ]
        result = self._call_linear_map(given, f"a tangent for each of the arguments {keys}")
        return [
            *site.result.matching(result, f"the tangent from {self.rule}"),
            *(made[k] for k in site.written),
        ]

    def _call_transpose(self, rule: Rule, cotangent: Any) -> Any:
        site, copies = self.site, self.site.copies(self.arguments)
        given = {position: copies[key] for key, position in (site.positions(rule) or {}).items()}
        others = [given.get(k, p.default) for k, p in enumerate(rule.parameters) if k not in (rule.wrt or ())]
        return current().language.call(_taken(rule), (*others, cotangent), {})

    def _by_argument(self, rule: Rule, returned: Any, in_place: Collection[int]) -> dict[Key, Any]:
        """What a pullback returned for each argument."""
        site, keys = self.site, self.site.covered(rule)
        is_sequence = isinstance(returned, tuple | list)
        count = len(returned) if is_sequence else int(returned is not None)
        # The cotangent of a written argument may be updated in place instead of being returned.
        unwritten = [key for key in keys if not set(self._leaves_of(key)) & set(in_place)]
        if in_place and count == len(unwritten):
            keys = unwritten
        if returned is None and keys:
            self.reject("has a pullback that returns nothing", "return the cotangent, or 0.0 if it is zero")
        if len(keys) == 1 and (site.arguments[keys[0]].kind is not None or not isinstance(returned, tuple)):
            return {keys[0]: returned}
        if rule.wrt is None and is_sequence and count == len(site.arguments) != len(keys):
            keys = site.in_order(rule)  # a call may pass an integer where a float is expected
        if keys and (not is_sequence or count != len(keys)):
            problem = (
                f"gives {count} cotangents, but must give {len(keys)}: one for each of the arguments {keys}"
            )
            self.reject(problem, "mend the pullback, or set `wrt`")
        return dict(zip(keys, returned or ()))

    def _pullback(self, cotangents: dict[int, Value]) -> dict[int, Any]:
        site, leaves = self.site, self.site.result.leaves()
        made = [trees.like(x, cotangents[k]) if k in cotangents else None for k, x in enumerate(leaves)]
        of_result = site.result.rebuilt(iter(made), lambda _: None)
        written = enumerate(site.written, start=len(leaves))
        in_place = {k: new_array(cotangents[n]) for n, k in written if n in cotangents}
        found: dict[int, Any] = dict(in_place)
        for rule in self.rules:
            if rule.kind == "transpose":
                returned = self._call_transpose(rule, of_result)
            else:
                given = [*[of_result] * bool(leaves), *in_place.values()]
                returned = self._call_linear_map(
                    given, "the cotangents of the result and of each written array"
                )
            for key, item in self._by_argument(rule, returned, in_place).items():
                parts = site.arguments[key].matching(item, f"the cotangent from {rule}")
                found.update(zip(self._leaves_of(key), parts))
        return found


def _accepts(function: Any, count: int) -> bool:
    """True also if that cannot be told without calling it."""
    if not isinstance(function, Function) or function.node is None:
        return True
    signature = function.node.args
    most = len(signature.posonlyargs + signature.args)
    return most - len(signature.defaults) <= count and (count <= most or signature.vararg is not None)


def _zero_for(constant: Any) -> Any:
    if type(constant) in (list, tuple):
        return type(constant)(map(_zero_for, constant))
    return type(constant)(0) if ops.is_scalar(constant) else None
