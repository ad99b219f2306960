"""Calls of functions that have rules. Which rule applies is settled once it is known which arguments vary."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait.capture.core import containers, control, libraries, object_rules
from plait.capture.core.budget import OverBudget
from plait.capture.core.errors import DEFAULT_FIX, CompileError, PathEnded
from plait.capture.core.forms import growing
from plait.capture.core.number_forms import Number
from plait.capture.core.objects import Either, Foreign, Function, Instance
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import RULES, Rule, key_of, name_of
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Symbolic, Tracer
from plait.capture.library import purity
from plait.capture.library.overwriting import snapshot
from plait.capture.python import array_iteration, calls, mapping, memoised, mixed_numbers, trees
from plait.capture.python.exceptions import Finalizer, catching
from plait.capture.rules import destinations
from plait.capture.rules.binding import BoundCall, Key, is_traced
from plait.capture.rules.effects import handing_over, with_effects
from plait.capture.rules.uses import Declined, Use, split_arguments
from plait.graph.autodiff.prepare import Inliner, Mode
from plait.ir import dtypes, sizes
from plait.ir.graph import INDEX, Block, Type, Value

_MOST_NESTED_USES = 6  # each order of differentiation uses a rule again, inside the code of the one before
_NUMERIC_BUILTINS = (abs, divmod, max, min, pow, round, sum)


class NoForwardRule(CompileError):
    pass


class _Varying(list[set[Key]]):
    pass


def varying_arguments() -> set[Key]:
    """For the built-in rule that is being used: those of its arguments that the derivative is taken by."""
    return current().part(_Varying)[-1]


def _original(function: Any) -> tuple[Any, str | None]:
    """The real object behind a callee, and its variable in the guards."""
    if not isinstance(function, Symbolic):
        return function, None
    source = None
    if isinstance(function, Instance):
        source = function._source
    elif isinstance(function, Function | Foreign):
        source = function.source
    return surroundings().originals.get(source or ""), source


def _guard_lookup(original: Any, source: str | None) -> None:
    guards, key = surroundings().guards, key_of(original)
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
    except OverBudget:
        raise
    except CompileError:
        b.location = location
        return trace.language.call_library(original, args, kwargs, name=name_of(original), may_raise=True)
    for slot, value in changes.items():
        trace.heap.set(slot, value)
    return result


def _may_have_rules(function: Any) -> bool:
    """A guard on every `len` and `range` would slow each call for nothing."""
    is_numeric = any(function is builtin for builtin in _NUMERIC_BUILTINS)
    return (
        is_numeric
        or key_of(function) in RULES
        or libraries.is_layer(function)
        or libraries.package_of(function) not in ("builtins", "plait")
    )


def _call_without_rules(function: Any, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, Foreign) and type(original) is np.vectorize:
        take, name = surroundings().take, name_of(original)
        fields = {
            field: take(
                getattr(original, field), f"{function.source}.{field}", f"{name}.{field}", static=True
            )
            for field in mapping.VECTORIZE_FIELDS
        }
        return calls.call(mapping.vectorize(**fields), args, kwargs)
    if isinstance(function, Foreign) and type(original) is memoised.WRAPPER:
        return memoised.call(function, original, args, kwargs)
    if isinstance(function, Foreign) and callable(original) and not object_rules.of_callee(function):
        cause = f"`{name_of(original)}` is not Python code that can be followed, and has no derivative rule"
        refuse(cause, "register one with `@plait.derivative(of=...)`, which also lets compiled code call it")
    return calls.call_directly(function, args, kwargs)


def _is_tried(function: Any) -> bool:
    """Whether it is a pure function of a library's, and a `try` may handle its exceptions."""
    catcher: Any = builder().catcher
    while isinstance(catcher, Finalizer):
        catcher = catcher._outer
    if catcher is None or isinstance(function, Symbolic):
        return False
    return purity.conduct_of(function) is purity.Conduct.PURE


def _may_vary(*arguments: Any) -> bool:
    """If not, the call is left as it is, so that its result may be a constant, a view or an object."""
    symbolic = (x for x in containers.walk(arguments) if isinstance(x, Symbolic))
    return any(not isinstance(x, Tracer) or dtypes.is_inexact(x.dtype) for x in symbolic)


def _is_list_of_numbers(value: Any) -> bool:
    return (rows := growing(value)) is not None and isinstance(rows.form.item, Number)


def intercept(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, (original, source) = current(), _original(function)
    if original is None or (source is None and not _may_have_rules(original)):
        return calls.call_directly(function, args, kwargs)
    rules = RULES.get(key_of(original))
    if trace.differentiating or (rules and not libraries.owns(original)):
        _guard_lookup(original, source)
    if not rules:
        try:
            return _call_without_rules(function, original, args, kwargs)
        except CompileError as error:
            _guard_lookup(original, source)  # a rule would make it callable
            if trace.differentiating and error.fix == DEFAULT_FIX and isinstance(function, Function):
                error.fix += f", or give `{function.__name__}` a rule with `@plait.derivative`"
            raise
    if not trace.differentiating or (all(rule.is_builtin for rule in rules) and not _may_vary(args, kwargs)):
        return _call_body(function, original, args, kwargs)
    args = array_iteration.for_numpy(function, args)
    if libraries.package_of(original) in libraries.NUMERIC:  # a rule cannot take a list of run-time length
        args = tuple(calls.call(np.array, (x,), {}) if _is_list_of_numbers(x) else x for x in args)
    given = (*args, *kwargs.values())
    is_unsettled = any(isinstance(x, Either) for x in given) or mixed_numbers.matters_to_call(function, given)
    if libraries.owns(original) and is_unsettled:
        return calls.call_directly(function, args, kwargs)  # which comes back here with each option
    place = destinations.among(function, args, kwargs) if all(rule.is_builtin for rule in rules) else None
    if place is not None:
        return destinations.call(function, args, kwargs, place)
    if _is_tried(function):  # no handler can be reached from inside the marked call, so it is made beforehand
        calls.call_directly(function, snapshot(args), dict(zip(kwargs, snapshot(tuple(kwargs.values())))))
        with catching(None), handing_over():
            return Site(function, original, rules, args, kwargs).capture()
    with handing_over():
        return Site(function, original, rules, args, kwargs).capture()


class Site(BoundCall):
    def _run_body(self, arguments: Sequence[Value]) -> list[Value]:
        """The results, and then the new contents of the arrays that are written."""
        copies = self.copies(arguments)
        given = self.traced_leaves(copies)
        before = {key: trees.flatten(x, is_traced) for key, x in copies.items()}
        result = _call_body(self.function, self.original, *split_arguments(copies))
        self.result = trees.flatten(result, trees.is_numeric)
        self.written = [k for k, x in enumerate(given) if isinstance(x, Array) and x.storage.written_in]
        self.changes_objects = any(list(tree.changes(before[key])) for key, tree in self.arguments.items())
        return self.result.values() + [given[k].value for k in self.written]

    def _capture_body(self, inputs: Sequence[Value]) -> tuple[Block, list[Value]]:
        """The block gives the extents that are found inside it, and then the results."""
        b = builder()
        with b.inside(Block([Value(x.type) for x in inputs])) as body, current().heap.undone() as changes:
            arguments = [param if dtypes.is_inexact(x.dtype) else x for param, x in zip(body.params, inputs)]
            results = None
            with control.path():
                results = with_effects(lambda: self._run_body(arguments))
                own = body.defined()
                extents = {(k, axis): n for k, x in enumerate(results) for axis, n in enumerate(x.shape)}
                self.unknown = [place for place, n in extents.items() if sizes.symbols(n) & own]
                body.results = [*(b.size(extents[place]) for place in self.unknown), *results]
        if results is None:  # it always raises
            Inliner(b).inline(body, inputs)
            raise PathEnded
        self.changes_objects |= any(slot.born != 0 for slot in changes)
        b.location = self.location
        callees = [op.attrs["callee"].name for op in body.ops if op.name == "call"]
        self.is_opaque = any(name.rpartition(".")[2] == self.name.rpartition(".")[2] for name in callees)
        return body, results

    def _write(self, leaves: Sequence[Any], position: int, contents: Value) -> None:
        storages = [x.storage for x in leaves if isinstance(x, Array)]
        if sum(storage is leaves[position].storage for storage in storages) > 1:
            cause = f"`{self.name}` has a rule and writes an argument that another one is a view of"
            refuse(cause, "pass a copy")
        leaves[position].assign(contents)

    def capture(self) -> Any:
        """Emit the `ruled` operation. Arrays that the function writes are extra results of it."""
        leaves = [leaf for tree in self.arguments.values() for leaf in tree.leaves()]
        inputs = [leaf.value for leaf in leaves]
        body, results = self._capture_body(inputs)
        if not results and not all(rule.is_builtin for rule in self.rules):
            refuse(f"`{self.name}` has a rule, but returns no number and writes no array", "remove the rule")
        extents = {place: Value(INDEX, lower=0) for place in self.unknown}
        outputs = []
        for k, x in enumerate(results):
            shape = (extents[k, axis].size if (k, axis) in extents else n for axis, n in enumerate(x.shape))
            outputs.append(Value(Type(x.dtype, tuple(shape))))
        builder().append("ruled", inputs, {"site": self}, [*extents.values(), *outputs], [body])
        for position, contents in zip(self.written, outputs[len(outputs) - len(self.written) :]):
            self._write(leaves, position, contents)
        return self.result.holding(outputs)

    def before_inlining(self) -> None:
        if self.changes_objects:
            cause = f"`{self.name}` has a derivative rule, but also changes Python objects"
            raise CompileError(cause, "change them outside that function", self.location)

    def _choose_among(self, rules: Sequence[Rule], mode: Mode, varying: set[Key]) -> list[Rule]:
        """The smallest superset. Only transposes combine, as a bilinear function needs."""
        covers = {rule: self.covered(rule) for rule in rules}
        ordered = sorted(rules, key=lambda x: (len(covers[x]), x.wrt is None, x.wrt, x.kind))
        enough = [rule for rule in ordered if varying <= set(covers[rule])]
        singles = {covers[x][0]: x for x in ordered if x.kind == "transpose" and len(covers[x]) == 1}
        direct = [rule for rule in enough if rule.kind in (mode, "transpose", "composition")]
        if direct:
            return direct[:1]
        if varying <= set(singles):
            return [rule for key, rule in singles.items() if key in varying]
        if enough and mode == "forward" and not enough[0].is_builtin:
            cause = f"`{self.name}` has only {enough[0]}, which forward mode cannot use"
            raise NoForwardRule(cause, "add a rule with `mode='forward'`", self.location)
        return enough[:1] if mode == "reverse" else []

    def _choose(self, rules: Sequence[Rule], mode: Mode, varying: set[Key]) -> list[Rule]:
        users = self._choose_among([rule for rule in rules if not rule.is_builtin], mode, varying)
        return users or self._choose_among([rule for rule in rules if rule.is_builtin], mode, varying)

    def _offer(self, rule: Rule) -> str:
        if self.positions(rule) is None:
            return f"{rule}, which does not take these arguments"
        if rule.wrt is None:
            return f"{rule} for all arguments"
        constant = [key for key in self.covered(rule) if key not in self.with_floats]
        remark = f", of which {constant} are not differentiable" if constant else ""
        return f"{rule} for {list(rule.wrt)}{remark}"

    def _without_rule(self, rules: Sequence[Rule], varying: set[Key]) -> None:
        offered = "; ".join(self._offer(rule) for rule in rules if not rule.is_builtin)
        wanted = sorted(varying, key=str)
        if not offered and self.is_opaque:
            names = (self.names[k] if isinstance(k, int) and k < len(self.names) else k for k in wanted)
            name, by = libraries.public_name(self.original), " and ".join(f"`{x}`" for x in names)
            cause = f"`{name}` has no derivative rule by {by} for a call with these options"
            fix = "change the options, use `plait.stop_gradient`, or register one with `@plait.derivative`"
            raise CompileError(cause, fix, self.location)
        if not offered:
            return
        cause = f"no derivative rule of `{self.name}` covers the arguments {wanted}. There is {offered}"
        if self.is_opaque:
            raise CompileError(cause, "register one for that `wrt` with `@plait.derivative`", self.location)
        message = f"{cause}. Its body is differentiated instead"
        warnings.warn_explicit(message, UserWarning, self.location.file, self.location.line)

    def _refuse_cycle(self, chain: Sequence[Rule]) -> None:
        *earlier, rule = chain
        if earlier.count(rule) < _MOST_NESTED_USES:
            return
        cycle = chain[len(earlier) - 1 - earlier[::-1].index(rule) :]
        links = " needs ".join(f"{x} of `{name_of(x.original)}`" for x in cycle)
        fix = "write one of these derivatives out, without differentiating"
        raise CompileError(f"derivative rules depend on each other in a cycle: {links}", fix, self.location)

    @contextmanager
    def _using(self, rules: Sequence[Rule], varying: set[Key]) -> Iterator[None]:
        trace, b = current(), builder()
        before, chain = trace.rules_in_use, (*max(self.chain, trace.rules_in_use, key=len), rules[0])
        self._refuse_cycle(chain)
        trace.rules_in_use, b.location = chain, self.location
        trace.differentiating += 1
        trace.part(_Varying).append(varying)
        try:
            with b.provisional():
                yield
        finally:
            trace.rules_in_use, b.location = before, self.location
            trace.differentiating -= 1
            trace.part(_Varying).pop()
        # What one built-in rule needs of another is no news to the user.
        for rule in [] if self.chain and self.chain[-1].is_builtin and rules[0].is_builtin else rules:
            note = (f"`{self.name}` is differentiated by {rule}", self.location)
            trace.notes += [note] * (note not in trace.notes)

    def apply_rule(
        self, mode: Mode, arguments: Sequence[Value], active: Sequence[bool], like: Sequence[Value]
    ) -> list[Value] | None:
        owners = [key for key, tree in self.arguments.items() for _ in tree.leaves()]
        varying = {key for key, is_active in zip(owners, active) if is_active}
        if not varying:
            return None
        rules = list(self.rules)
        while chosen := self._choose(rules, mode, varying):
            try:
                with self._using(chosen, varying):
                    use = Use(self, chosen, arguments, owners)
                    values = use.emit(mode, [x.type for x in like[len(self.unknown) :]])
            except Declined:
                rules.remove(chosen[0])
            else:
                return [*(builder().size(values[k].shape[axis]) for k, axis in self.unknown), *values]
        self._without_rule(rules, varying)
        return None
