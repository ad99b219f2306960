"""Evaluates expressions."""

from __future__ import annotations

import ast
import builtins
import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container, Stored, arena
from plait.capture.core.heap import DEAD, UNBOUND, Cell, Local, now
from plait.capture.core.objects import Either, Function, Instance, Partial, is_maybe_unbound
from plait.capture.core.outside import surroundings
from plait.capture.core.pauses import exit_tests
from plait.capture.core.regions import Stranded
from plait.capture.core.trace import as_program, current, fail, refuse, require
from plait.capture.core.tracers import integer
from plait.capture.numpy import wide_integers
from plait.capture.numpy.wide_integers import Deferred
from plait.capture.python import (
    asides,
    attributes,
    container_objects,
    held_by_name,
    iteration,
    keywords,
    lookups,
    operations,
    outlines,
    protocols,
    subscripts,
    tuples,
    unzipping,
)
from plait.capture.python.identity import identical
from plait.capture.python.iteration import Consumer, Producer, for_each, items_of
from plait.capture.python.mixed_numbers import as_index
from plait.capture.python.object_texts import text_of
from plait.capture.python.protocols import length, truth
from plait.capture.python.source import Definition
from plait.capture.python.stored import making, prelude_sets
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.sets import StoredSet
from plait.capture.python.stored.tables import StoredTable
from plait.capture.python.variables import assigned, parameters
from plait.ir import sizes
from plait.ir.graph import Location

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}


_IGNORING_ORDER = (any, all, set, min, max, sorted)
_CONSUMERS = "sum fsum prod any all min max next list tuple set dict sorted fromiter join".split()  # noqa: SIM905
_WITHOUT_EFFECT = ("isinstance", "abs", "len", "int", "float", "bool")
_MAY_RAISE = (ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.LShift, ast.RShift, ast.Subscript)


def _formatted(template: str, *values: Any) -> str:
    return template.format(*values)


def _carried_out(value: Any) -> Any:
    if not isinstance(value, Deferred):
        return value
    return operations.binary(value.name, _carried_out(value.left), _carried_out(value.right))


def _is_of_a_set(method: Any) -> bool:
    owner = (
        next(iter(method.args), None) if isinstance(method, Partial) else getattr(method, "__self__", None)
    )
    return arena().knowledge is not None and (type(owner) is set or isinstance(owner, StoredSet))


def _closures_in(node: ast.AST) -> set[ast.AST]:
    """What may read a comprehension's variables after their step."""
    calls = (x for x in ast.walk(node) if isinstance(x, ast.Call))
    used_up = (
        y
        for x in calls
        if getattr(x.func, "id", getattr(x.func, "attr", "")) in _CONSUMERS
        for y in x.args[:1]
    )
    found = {x for x in ast.walk(node) if isinstance(x, ast.Lambda | ast.GeneratorExp)}
    return found - {node, *(x for x in used_up if isinstance(x, ast.GeneratorExp))}  # type: ignore[return-value]


class Expressions:
    """A scope of a function that is being captured: the function's own, or that of a comprehension in it."""

    def __init__(self, function: Function, names: Sequence[str], parent: Expressions | None = None) -> None:
        self.function, self.parent, self.trace = function, parent, current()
        self.born = now()
        self.cells: dict[str, Cell] = {name: Local(name) for name in names}
        self.caller: Location = parent.caller if parent else self.trace.builder.location
        self.declared_global: frozenset[str] = frozenset()

    def at(self, node: ast.expr | ast.stmt | ast.pattern) -> None:
        function, self.trace.expression = self.function, node
        self.trace.builder.location = (
            self.caller
            if function.is_inline
            else self.caller.entering(function.file, node.lineno, function.name)
        )

    def cell(self, name: str) -> Cell | None:
        """The variable of this name, unless it is global."""
        if name in self.cells or name in self.declared_global:
            return self.cells.get(name)
        return self.parent.cell(name) if self.parent else self.function.enclosing(name)

    def variable(self, name: str) -> Cell:
        return self.cell(name) or surroundings().variable(self.function.globals, name)

    def mangled(self, name: str) -> str:
        """A private name inside a class."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        scopes = self.function.name.split(".")
        classes = [scope for scope, inner in itertools.pairwise(scopes) if "<locals>" not in (scope, inner)]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def evaluate(self, node: ast.expr) -> Any:
        self.trace.budget.spend_expression()
        method = getattr(self, "on_" + type(node).__name__, None)
        if method is None:
            self.at(node)
            refuse(f"`{ast.unparse(node)}` is not supported")
        started = now()
        return self._adopted(method(node), node, started)

    def _adopted(self, value: Any, node: ast.expr, started: int) -> Any:
        if not isinstance(value, list | dict | set | tuple):
            return value
        self.trace.heap.adopt(value, self.trace.builder.block)
        self.trace.heap.note_use(slot := self.trace.heap.slot_of(value))
        if slot is None or slot in arena().sites:
            return value
        return making.born_at(value, self._site(node) if slot.born > started else None)

    def _site(self, node: ast.expr) -> Any:
        self.at(node)
        return making.site_here()

    def exit_test(self, node: ast.expr) -> Any:
        """As `test`, for one that may end a loop."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node, node.values, self.exit_test)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return control.negate(self.exit_test(node.operand))
        with exit_tests().noting(outcome := list[Any]()):
            outcome.append(self.test(node))
        return outcome[0]

    def test(self, node: ast.expr) -> Any:
        """The truth of an expression, without forming the value of an `and` or an `or`."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node, node.values, self.test)
        value = self.evaluate(node)
        self.at(node)
        return truth(value)

    def assign(self, target: ast.expr, value: Any) -> None:
        iteration.hold(value)
        if isinstance(target, ast.Name):
            self.trace.heap.set(self.variable(target.id), value)
        elif isinstance(target, ast.Subscript):
            container, key = self.evaluate(target.value), self.evaluate(target.slice)
            self.at(target)
            subscripts.set_item(container, key, value)
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            self.at(target)
            attributes.set_attribute(owner, self.mangled(target.attr), value)
        else:
            assert isinstance(target, ast.Tuple | ast.List)
            self.at(target)
            items = control.on_each_option(lambda x: self._unpacked(target.elts, x), value)
            for part, item in zip(target.elts, items):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _unpacked(self, targets: list[ast.expr], value: Any) -> tuple[Any, ...]:
        star = next((k for k, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        wrong_count = ValueError(f"the number of values to unpack is not the {len(targets)} expected")
        if star is None:
            if isinstance(value, Producer | iteration.Cursor):  # Python takes one item more, and no others
                value = self.trace.language.call(itertools.islice, (value, len(targets) + 1), {})
            found = iteration.indexed(value)
            if value is found:  # making its items may have effects
                count = sizes.minimum(found.length, len(targets) + 1)
                control.branch(
                    integer(found.length) != len(targets),
                    lambda: for_each(iteration.Indexed(count, found.item, found.unrolled), lambda _: True),
                    lambda: None,
                )
            require(
                self.trace.builder.compare("equal", found.length, len(targets)),
                lambda: ValueError(*wrong_count.args),
            )
            return tuple(found.item(position) for position in range(len(targets)))
        items, after = iteration.collect(value), len(targets) - star - 1
        count = ops.to_size(length(items))
        is_enough = self.trace.builder.compare("less_equal", star + after, count)
        require(is_enough, lambda: ValueError(*wrong_count.args))
        places = [*range(star), slice(star, -after or None), *range(-after, 0)]
        return tuple(subscripts.get_item(items, place) for place in places)

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        own = self.cell(node.id)
        self.trace.heap.note_use(cell := own or self.variable(node.id))
        exit_tests().note_read(cell, None, value := cell.value)
        assert value is not DEAD, node.id
        if type(value) is Stranded:
            self.at(node)
            value.refuse()
        if self.trace.asides and (boxed := asides.boxed_in(value)) is not None:
            asides.refuse_use(boxed)
        if value is not UNBOUND and not is_maybe_unbound(value):
            return value
        if own is None and value is UNBOUND and hasattr(builtins, node.id):
            return surroundings().library_member(builtins, node.id, getattr(builtins, node.id))
        self.at(node)
        kind, b = UnboundLocalError if node.id in self.cells else NameError, self.trace.builder
        message = f"name '{node.id}' is not associated with a value"
        if value is UNBOUND:
            fail(kind(message))
        position = next(k for k, option in enumerate(value.options) if option is UNBOUND)
        require(b.apply("not_equal", value.number, b.size(position)), lambda: kind(message))
        bound = [option for option in value.options if option is not UNBOUND]
        shifted = b.apply(
            "subtract",
            value.number,
            b.cast(b.apply("less", b.size(position), value.number), value.number.dtype),
        )
        return bound[0] if len(bound) == 1 else Either(shifted, bound)

    def on_Leaving(self, node: outlines.Leaving) -> Any:
        self.at(node)
        return outlines.leaving(self.variable(node.variable.id).value)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def on_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        self.at(node)
        return attributes.get_attribute(owner, self.mangled(node.attr))

    def on_Subscript(self, node: ast.Subscript) -> Any:
        container, key = self.evaluate(node.value), self.evaluate(node.slice)
        self.at(node)
        item = subscripts.get_item(container, key)
        if isinstance(container, list | dict) and type(key) in (int, str):
            exit_tests().note_read(self.trace.heap.slot_of(container), key, item)
        return item

    def on_Slice(self, node: ast.Slice) -> slice:
        return slice(
            *(part and as_index(self.evaluate(part)) for part in (node.lower, node.upper, node.step))
        )

    def on_BinOp(self, node: ast.BinOp) -> Any:
        name = OPERATORS[type(node.op)]
        left = self._deferring(node.left) if name in ("and", "mod") else self.evaluate(node.left)
        right = self.evaluate(node.right)
        self.at(node)
        answer = wide_integers.reduced(name, left, right) if isinstance(left, Deferred) else None
        return operations.binary(name, _carried_out(left), right) if answer is None else answer

    def _deferring(self, node: ast.expr) -> Any:
        """Evaluates all but the arithmetic on ints, which may outgrow 64 bits before it is cut down again."""
        if not isinstance(node, ast.BinOp) or OPERATORS[type(node.op)] not in wide_integers.OPERATORS:
            return self.evaluate(node)
        started = now()
        name, left, right = OPERATORS[type(node.op)], self._deferring(node.left), self._deferring(node.right)
        self.at(node)
        return wide_integers.deferred(name, left, right) or self._adopted(
            operations.binary(name, _carried_out(left), _carried_out(right)), node, started
        )

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return control.negate(self.test(node.operand))
        value = self.evaluate(node.operand)
        self.at(node)
        return operations.unary(OPERATORS[type(node.op)], value)

    def _short_circuit(
        self, node: ast.BoolOp, operands: list[ast.expr], get: Callable[[ast.expr], Any]
    ) -> Any:
        first = get(operands[0])
        if len(operands) == 1:
            return first
        self.at(node)
        # Where only its truth counts, that is known on the path that it decides.
        deciding = first if get == self.evaluate else isinstance(node.op, ast.Or)
        paths = (lambda: self._short_circuit(node, operands[1:], get), lambda: deciding)
        return control.branch(truth(first), *(paths if isinstance(node.op, ast.And) else paths[::-1]))

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node, node.values, self.evaluate)

    def on_IfExp(self, node: ast.IfExp) -> Any:
        return control.branch(
            self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
        )

    def on_Compare(self, node: ast.Compare) -> Any:
        def compare(left: Any, position: int) -> Any:
            op, right = node.ops[position], self.evaluate(node.comparators[position])
            self.at(node)
            if type(op) in OPERATORS:
                answer = operations.binary(OPERATORS[type(op)], left, right)
            else:
                answer = (
                    identical(left, right)
                    if isinstance(op, ast.Is | ast.IsNot)
                    else operations.contains(right, left)
                )
                answer = control.negate(answer) if isinstance(op, ast.IsNot | ast.NotIn) else answer
            if position == len(node.ops) - 1:
                return answer
            return control.branch(truth(answer), lambda: compare(right, position + 1), lambda: answer)

        return compare(self.evaluate(node.left), 0)

    def _elements(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += (
                items_of(self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [self.evaluate(node)]
            )
        return items

    def on_Tuple(self, node: ast.Tuple) -> Any:
        if not any(isinstance(x, ast.Starred) for x in node.elts):
            return tuple(self._elements(node.elts))
        parts = [
            self.trace.language.call(tuple, (self.evaluate(x.value),), {})
            if isinstance(x, ast.Starred)
            else (self.evaluate(x),)
            for x in node.elts
        ]
        self.at(node)
        return tuples.joined(parts)

    def on_List(self, node: ast.List) -> Any:
        if not any(isinstance(x, ast.Starred) for x in node.elts):
            return self._elements(node.elts)
        items = making.born_at(iteration.new_list(), self._site(node))
        for part in node.elts:
            is_many = isinstance(part, ast.Starred)
            value = self.evaluate(part.value if isinstance(part, ast.Starred) else part)
            self.at(node)
            self.trace.language.call_method(items, "extend" if is_many else "append", value)
        return items

    def on_Set(self, node: ast.Set) -> Any:
        made = making.set_of(self._elements(node.elts), self._site(node))
        # Python merges starred sets, and three or more literals, from tables of their own.
        is_literal = len(node.elts) > 2 and not any(isinstance(x, ast.Name) for x in ast.walk(node))
        if isinstance(made, StoredSet) and (is_literal or any(isinstance(x, ast.Starred) for x in node.elts)):
            made.do_forget_order()
        return made

    def on_Dict(self, node: ast.Dict) -> Any:
        pairs, call_method = list[Any](), self.trace.language.call_method
        table = None
        for key, value in zip(node.keys, node.values):
            part = self.evaluate(value) if key is None else (self.evaluate(key), self.evaluate(value))
            if table is None and key is None and isinstance(part, StoredTable):
                call_method(table := making.new(dict, self._site(node)), "update", pairs)
            rows = call_method(protocols.usable(part), "items") if key is None else [part]
            pairs.extend(items_of(rows)) if table is None else call_method(table, "update", rows)
        return making.dict_of(pairs, self._site(node)) if table is None else table

    def parts_of_call(self, node: ast.Call) -> tuple[Any, list[Any], dict[str, Any]]:
        function = self.evaluate(node.func)
        match node:
            case ast.Call(_, [ast.GeneratorExp() as items], []) if any(
                function is x for x in _IGNORING_ORDER
            ):
                args: list[Any] = [self._in_any_order(items, function)]
            case ast.Call(_, [ast.Starred(starred)], []) if function is zip:
                rows = self.evaluate(starred)
                self.at(node)
                rows = iteration.collect(rows) if isinstance(rows, Producer) else rows
                columns = unzipping.columns_of(
                    iteration.collect(rows) if isinstance(rows, Container) else rows
                )
                function, args = (zip, list(items_of(rows))) if columns is None else (iter, [columns])
            case ast.Call(ast.Attribute(_, "union"), [ast.Starred(starred)], []) if _is_of_a_set(function):
                others = self.evaluate(starred)
                self.at(node)
                owner = function.args[0] if isinstance(function, Partial) else function.__self__
                return Partial(follow, (prelude_sets.union_of_all, owner, others)), [], {}
            case _:
                args = self._elements(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is None and isinstance(value := container_objects.contents(value), Stored):
                self.at(node)
                value = keywords.spread(
                    value, function, len(args), [*kwargs, *(x.arg or "" for x in node.keywords)]
                )
            for name, item in (
                protocols.usable(value).items() if keyword.arg is None else [(keyword.arg, value)]
            ):
                if name in kwargs:
                    fail(TypeError(f"got multiple values for keyword argument '{name}'"))
                kwargs[name] = item
        self.at(node)
        return function, args, kwargs

    def on_Call(self, node: ast.Call) -> Any:
        function, args, kwargs = self.parts_of_call(node)
        if function is super and not args and self.function.node is not None:
            args = [
                self.variable(name).value for name in ("__class__", parameters(self.function.node.args)[0])
            ]
        if function is eval and [*map(type, args)] == [str] and not kwargs:
            return self._eval(args[0], node)
        if function is globals and not (args or kwargs):
            return lookups.Globals(self.function.globals)
        if (function is np.array or function is np.asarray) and args:
            args[0] = held_by_name.as_array(args[0])  # not in `call`, as `np.sum` converts its argument there
        if function is collections.namedtuple:
            return lookups.named_tuple(self.function.globals.get("__name__", "__main__"), *args, **kwargs)
        result = self.trace.language.call(function, tuple(args), kwargs)
        self.at(node)
        return result

    def _eval(self, text: str, call: ast.Call) -> Any:
        with as_program():
            tree = ast.parse(text.strip(), mode="eval").body
        for node in ast.walk(tree):
            ast.copy_location(node, call)
            cell = self.cell(node.id) if isinstance(node, ast.Name) else None
            is_hidden = cell is not None and (cell not in self.cells.values() or cell.value is DEAD)
            if is_hidden or isinstance(node, ast.Lambda | ast.comprehension | ast.NamedExpr):
                refuse(f"`eval` of `{text}` is not supported", "write the expression itself")
        return self.evaluate(tree)

    def _convertible(self, part: ast.FormattedValue) -> tuple[Any, str]:
        """A field of an f-string, with the conversion that it still needs."""
        value, conversion = self.evaluate(part.value), chr(part.conversion) if part.conversion > 0 else ""
        is_bare = not (conversion or part.format_spec) and isinstance(value, Instance)
        if conversion in ("r", "s") or (is_bare and value._class.__format__ is object.__format__):
            self.at(part.value)
            if (text := text_of(value, is_repr=conversion == "r")) is not None:
                return text, ""
        return value, conversion

    def on_JoinedStr(self, node: ast.JoinedStr) -> Any:
        values: list[Any] = []

        def template(parts: list[ast.expr]) -> str:
            text = ""
            for part in parts:
                if isinstance(part, ast.FormattedValue):
                    value, conversion = self._convertible(part)
                    values.append(value)
                    text += "{" + (conversion and f"!{conversion}")
                    if isinstance(part.format_spec, ast.JoinedStr):
                        text += ":" + template(part.format_spec.values)
                    text += "}"
                else:
                    text += self.evaluate(part).replace("{", "{{").replace("}", "}}")
            return text

        text = template(node.values)
        self.at(node)
        if protocols.has_symbolic(values):
            return self.trace.language.call_library(
                _formatted, [text, *values], {}, name="format", stand_in=lambda *_: ""
            )
        with as_program():
            return _formatted(text, *values)

    def define(self, node: Definition) -> Function:
        arguments = node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        given = [
            *zip(positional[len(positional) - len(arguments.defaults) :], arguments.defaults),
            *zip(arguments.kwonlyargs, arguments.kw_defaults),
        ]
        defaults = {
            argument.arg: self.evaluate(default) for argument, default in given if default is not None
        }
        name = f"{self.function.name}.<locals>.{getattr(node, 'name', '<lambda>')}"
        return Function(
            name,
            self.function.file,
            self.function.globals,
            self.cell,
            lambda x: defaults.get(x, UNBOUND),
            node,
            born=now() if defaults else self.born,  # without defaults, it holds nothing but this scope
            is_inline=self.function.is_inline,
        )

    on_Lambda = define

    def _is_harmless(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return not isinstance(node, ast.NamedExpr | ast.Attribute)
        name = getattr(node.func, "id", "")
        return name in _WITHOUT_EFFECT and self.variable(name).value is UNBOUND and not self.cell(name)

    def _in_any_order(self, node: ast.GeneratorExp, function: Any) -> Any:
        """For a function to which the order is nothing, so that the items may be a stored set's."""
        first, *others = node.generators
        source = self.evaluate(first.iter)
        parts = [x for part in (node.elt, *first.ifs, *others) for x in ast.walk(part)]
        may_skip_an_error = function in (any, all) and any(isinstance(x, _MAY_RAISE) for x in parts)
        is_free = (
            isinstance(source, StoredSet) and all(map(self._is_harmless, parts)) and not may_skip_an_error
        )
        is_shuffled = is_free and (function is not set or not source.has_order())
        source = making.in_any_order(source) if is_shuffled else source
        items = self._comprehension(node, lambda scope: scope.evaluate(node.elt), False, source)
        if not (is_shuffled and function is set):
            return items
        made = making.new(set, self._site(node))
        made.do_forget_order()
        self.trace.language.call_method(made, "update", items)
        return made

    def _comprehension(
        self, node: Any, element: Callable[[Expressions], Any], builds: bool, source: Any = UNBOUND
    ) -> Producer:
        generators: list[ast.comprehension] = node.generators
        outermost = self.evaluate(generators[0].iter) if source is UNBOUND else source
        if is_iterator := isinstance(node, ast.GeneratorExp):
            outermost = iteration.begun(outermost)
        outside = set(ast.walk(generators[0].iter))
        has_closures = any(x not in outside for x in _closures_in(node))

        def drive(consume: Consumer) -> None:
            scope = Expressions(
                self.function, sorted(assigned([clause.target for clause in generators])), self
            )
            go = Cell("whether to go on", True)

            def run(depth: int, conditions: Sequence[ast.expr]) -> None:
                if conditions:
                    control.branch(
                        scope.test(conditions[0]), lambda: run(depth, conditions[1:]), lambda: None
                    )
                elif depth == len(generators):
                    self.trace.heap.set(go, consume(element(scope)))
                else:
                    iterable = scope.evaluate(generators[depth].iter) if depth else outermost
                    for_each(
                        iteration.short_unrolled(iterable) if builds else iterable,
                        lambda item: step(depth, item),
                    )

            def step(depth: int, item: Any) -> Any:
                scope.assign(generators[depth].target, item)
                run(depth + 1, generators[depth].ifs)
                for name in () if has_closures else assigned([generators[depth].target]):
                    self.trace.heap.set(scope.cells[name], UNBOUND)  # so that the loop need not carry it
                return go.value

            run(0, ())

        return Producer(drive, is_iterator=is_iterator)

    def on_GeneratorExp(self, node: ast.GeneratorExp) -> Producer:
        return self._comprehension(node, lambda scope: scope.evaluate(node.elt), builds=False)

    def on_ListComp(self, node: ast.ListComp | ast.SetComp) -> Any:
        items: Any = iteration.new_list()
        items = making.born_at(items, self._site(node)) if isinstance(node, ast.ListComp) else items
        is_stored = isinstance(items, Stored)
        producer = self._comprehension(node, lambda scope: scope.evaluate(node.elt), builds=not is_stored)
        if is_stored:
            for_each(producer, lambda item: items.do_append(item) is None)
            return items
        iteration.extend(items, producer)
        return items

    def on_SetComp(self, node: ast.SetComp) -> Any:
        return making.set_of(self.on_ListComp(node), self._site(node))

    def on_DictComp(self, node: ast.DictComp) -> Any:
        is_stored = arena().is_stored(site := self._site(node))
        pairs = self._comprehension(
            node, lambda scope: (scope.evaluate(node.key), scope.evaluate(node.value)), not is_stored
        )
        if is_stored:
            self.trace.language.call_method(table := making.new(dict, site), "update", pairs)
            return table
        if making.has_run_time_keys(rows := iteration.collect(pairs), are_pairs=True):
            arena().learn(site)
            refuse("a dict has to be built at run time")
        return dict(items_of(rows))
