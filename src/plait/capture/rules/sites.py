"""Calls of functions that have rules. Which rule applies is settled once it is known which arguments vary."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from plait.autodiff.prepare import Mode, attach
from plait.capture import libraries, trees
from plait.capture.errors import CompileError
from plait.capture.heap import UNBOUND
from plait.capture.objects import Foreign, Function, Instance
from plait.capture.python import calls
from plait.capture.rules.registry import RULES, Rule, key_of, name_of
from plait.capture.rules.uses import Key, Use, split_arguments
from plait.capture.trace import builder, current, refuse
from plait.capture.tracers import Array, Symbolic, Tracer
from plait.ir import dtypes, sizes
from plait.ir.graph import INDEX, Block, Type, Value

_MOST_NESTED_USES = 6  # each order of differentiation uses a rule again, inside the code of the one before


class NoForwardRule(CompileError):
    pass


def _original(function: Any) -> tuple[Any, str | None]:
    """The real object behind a callee, and its variable in the guards."""
    if not isinstance(function, Symbolic):
        return function, None
    source = (
        function._source
        if isinstance(function, Instance)
        else function.source
        if isinstance(function, Function | Foreign)
        else None
    )
    return current().outside.originals.get(source or ""), source


def _guard_lookup(original: Any, source: str | None) -> None:
    guards, key = current().outside.guards, key_of(original)
    text = f"id({source})" if source else repr(key) if isinstance(key, int) else guards.constant(key)
    reason = f"the derivative rules of {name_of(original)} changed"
    guards.require(f"{guards.constant(RULES)}.get({text}) is {guards.constant(RULES.get(key))}", reason)


def _call_body(function: Any, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function that cannot be followed is called at run time, since its rules vouch for it."""
    trace, b = current(), builder()
    location = b.location
    if libraries.owns(original):
        return calls.call_directly(function, args, kwargs)
    try:
        with trace.heap.undone() as changes, b.provisional():
            result = calls.call_directly(function, args, kwargs)
    except CompileError:
        b.location = location
        return trace.call_library(original, args, kwargs, name=name_of(original))
    for slot, value in changes.items():
        trace.heap.set(slot, value)
    return result


def intercept(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, (original, source) = current(), _original(function)
    if original is None or (source is None and libraries.package_of(original) in ("builtins", "plait")):
        return calls.call_directly(function, args, kwargs)
    rules = RULES.get(key_of(original))
    if trace.differentiating or (rules and not libraries.owns(original)):
        _guard_lookup(original, source)
    if not rules:
        try:
            return calls.call_directly(function, args, kwargs)
        except CompileError:
            _guard_lookup(original, source)  # a rule would make it callable
            raise
    if not trace.differentiating:
        return _call_body(function, original, args, kwargs)
    return Site(function, original, rules, args, kwargs).capture()


def _is_traced(value: Any) -> bool:
    return isinstance(value, Tracer)


class Site:
    def __init__(
        self,
        function: Any,
        original: Any,
        rules: Sequence[Rule],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ):
        self.function, self.original, self.rules, self.name = function, original, rules, name_of(original)
        self.location, self.chain = builder().location, current().rules_in_use
        self.names: list[str] | None = None
        if isinstance(function, Function):
            self.names = list(inspect.signature(original, follow_wrapped=False).parameters)
            defaults = {
                name: function.default(name) for name in self.names[len(args) :] if name not in kwargs
            }
            kwargs = kwargs | {name: value for name, value in defaults.items() if value is not UNBOUND}
        self.arguments: dict[Key, trees.Tree] = {
            key: trees.flatten(x, _is_traced) for key, x in (*enumerate(args), *kwargs.items())
        }
        self.changes_objects = self.is_opaque = False

    def copies(self, values: Sequence[Value]) -> dict[Key, Any]:
        supply = iter(values)
        return {
            key: tree.holding([next(supply) for _ in tree.leaves()]) for key, tree in self.arguments.items()
        }

    @staticmethod
    def traced_leaves(copies: dict[Key, Any]) -> list[Any]:
        return trees.flatten(tuple(copies.values()), _is_traced).leaves()

    def capture(self) -> Any:
        """Emit the `ruled` operation. Arrays that the function writes are extra results of it."""
        trace, b = current(), builder()
        leaves = [leaf for tree in self.arguments.values() for leaf in tree.leaves()]
        inputs = [leaf.value for leaf in leaves]
        with b.inside(Block([Value(x.type) for x in inputs])) as body, trace.heap.undone() as changes:
            copies = self.copies(
                [p if dtypes.is_inexact(x.dtype) else x for p, x in zip(body.params, inputs)]
            )
            given, before = (
                self.traced_leaves(copies),
                {key: trees.flatten(x, _is_traced) for key, x in copies.items()},
            )
            result = _call_body(self.function, self.original, *split_arguments(copies))
            self.result = trees.flatten(result, trees.is_numeric)
            self.written = [k for k, x in enumerate(given) if isinstance(x, Array) and x.storage.written_in]
            results = self.result.values() + [given[k].value for k in self.written]
            self.changes_objects = any(
                list(tree.changes(before[key])) for key, tree in self.arguments.items()
            )
            own = body.defined()
            self.unknown = [
                (k, axis)
                for k, x in enumerate(results)
                for axis, n in enumerate(x.shape)
                if sizes.symbols(n) & own
            ]
            body.results = [*(b.size(results[k].shape[axis]) for k, axis in self.unknown), *results]
        self.changes_objects |= bool(changes)
        b.location = self.location
        self.is_opaque = not isinstance(self.function, Function) or any(
            op.name == "call" and op.attrs["callee"].name == self.name for op in body.ops
        )
        extents = {place: Value(INDEX, lower=0) for place in self.unknown}
        shapes = (
            [extents[k, axis].size if (k, axis) in extents else n for axis, n in enumerate(x.shape)]
            for k, x in enumerate(results)
        )
        outputs = [Value(Type(x.dtype, tuple(shape))) for x, shape in zip(results, shapes)]
        b.append("ruled", inputs, {"site": self}, [*extents.values(), *outputs], [body])
        for k, contents in zip(self.written, outputs[len(outputs) - len(self.written) :]):
            if any(
                isinstance(other, Array) and other.storage is leaves[k].storage
                for other in leaves[:k] + leaves[k + 1 :]
            ):
                refuse(
                    f"`{self.name}` has a rule and writes an argument that another one is a view of",
                    "pass a copy",
                )
            leaves[k].assign(contents)
        return self.result.holding(outputs)

    def before_inlining(self) -> None:
        if self.changes_objects:
            cause = f"`{self.name}` has a derivative rule, but also changes Python objects"
            raise CompileError(cause, "change them outside that function", self.location)

    def positions(self, rule: Rule) -> dict[Key, int] | None:
        """Which parameter each argument is; None if the rule does not take them all."""
        names, kinds = [p.name for p in rule.parameters], [p.kind for p in rule.parameters]
        names = self.names if self.names and len(self.names) == len(names) else names
        positions: dict[Key, int] = {}
        for key in self.arguments:
            is_extra = (
                inspect.Parameter.VAR_KEYWORD if isinstance(key, str) else inspect.Parameter.VAR_POSITIONAL
            ) in kinds
            if key not in (*names, *range(len(names))) and not is_extra:
                return None
            positions[key] = (
                key
                if isinstance(key, int)
                else names.index(key)
                if key in names
                else len(names) + len(positions)
            )
        return positions

    def covered(self, rule: Rule) -> list[Key] | None:
        """The arguments that a rule differentiates, in its order."""
        positions = self.positions(rule)
        if positions is None:
            return None
        ordered = sorted(positions, key=positions.__getitem__)
        if rule.wrt is None:
            return [key for key in ordered if trees.flatten(self.arguments[key].original).leaves()]
        return [key for key in ordered if positions[key] in rule.wrt]

    def _choose(self, mode: Mode, varying: set[Key]) -> list[Rule]:
        """The user's rules come first. Only transposes combine, as a bilinear function needs."""
        for is_builtin in (False, True):
            covers = {rule: self.covered(rule) for rule in self.rules if rule.is_builtin == is_builtin}
            usable = sorted(
                (rule for rule in covers if covers[rule]),
                key=lambda x: (len(covers[x] or ()), x.wrt or (), x.kind),
            )
            for kinds in (
                (("reverse", "transpose"), ("forward",)) if mode == "reverse" else (("forward", "transpose"),)
            ):
                for rule in usable:
                    if rule.kind in kinds and varying <= set(covers[rule] or ()):
                        return [rule]
                singles = {
                    (covers[x] or [0])[0]: x
                    for x in usable
                    if x.kind == "transpose" and len(covers[x] or ()) == 1
                }
                if varying <= set(singles):
                    return [singles[key] for key in singles if key in varying]
            if mode == "forward" and (
                only := next((x for x in usable if varying <= set(covers[x] or ())), None)
            ):
                raise NoForwardRule(
                    f"`{self.name}` has only {only}, which forward mode cannot use",
                    "add a rule with `mode='forward'`",
                    self.location,
                )
        return []

    def _without_rule(self, varying: set[Key]) -> None:
        offered = "; ".join(
            f"{rule} for {'all' if rule.wrt is None else list(rule.wrt)}" for rule in self.rules
        )
        cause = f"no derivative rule of `{self.name}` takes these arguments and covers {sorted(varying, key=str)}. There is {offered}"
        if self.is_opaque and not libraries.owns(self.original):
            raise CompileError(cause, "register one for that `wrt` with `@plait.derivative`", self.location)
        if not all(rule.is_builtin for rule in self.rules):
            warnings.warn_explicit(
                f"{cause}. Its body is differentiated instead",
                UserWarning,
                self.location.file,
                self.location.line,
            )

    @contextmanager
    def _using(self, rule: Rule) -> Iterator[None]:
        trace = current()
        if self.chain.count(rule) + trace.rules_in_use.count(rule) > _MOST_NESTED_USES:
            chain = [*self.chain, *trace.rules_in_use, rule]
            cycle = chain[len(chain) - 2 - chain[-2::-1].index(rule) :]
            cause = "derivative rules depend on each other in a cycle: " + " needs ".join(
                f"{x} of `{name_of(x.original)}`" for x in cycle
            )
            raise CompileError(
                cause, "write one of these derivatives out, without differentiating", self.location
            )
        before, trace.rules_in_use = (
            trace.rules_in_use,
            max(self.chain, trace.rules_in_use, key=len) + (rule,),
        )
        trace.differentiating += 1
        note = (f"`{self.name}` is differentiated by {rule}", self.location)
        trace.notes += [note] * (note not in trace.notes)
        try:
            yield
        finally:
            trace.rules_in_use, builder().location = before, self.location
            trace.differentiating -= 1

    def apply_rule(
        self, mode: Mode, arguments: Sequence[Value], active: Sequence[bool], like: Sequence[Value]
    ) -> list[Value] | None:
        owners = [key for key, tree in self.arguments.items() for _ in tree.leaves()]
        varying = {key for key, is_active in zip(owners, active) if is_active}
        chosen = self._choose(mode, varying) if varying else []
        if not chosen:
            if varying:
                self._without_rule(varying)
            return None
        with self._using(chosen[0]):
            use = Use(self, chosen, arguments, owners)
            values = use.evaluate([x.type for x in like[len(self.unknown) :]])
            moving = [k for k, value in enumerate(values) if dtypes.is_inexact(value.dtype)]
            inputs = [
                k for k, key in enumerate(owners) if key in use.keys and dtypes.is_inexact(arguments[k].dtype)
            ]
            derivative = use.derivative(mode, values, moving, inputs)
            for k, attached in zip(
                moving,
                attach(builder(), [values[k] for k in moving], [arguments[k] for k in inputs], derivative),
            ):
                values[k] = attached
        return [*(builder().size(values[k].shape[axis]) for k, axis in self.unknown), *values]
