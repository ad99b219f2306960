"""Executes statements.

`break`, `continue` and `return` set flags. While a flag is a run-time value, the statements that it would
skip go into a branch.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.errors import Failure, PathEnded, Raised, Unsupported
from plait.capture.core.heap import DEAD, UNBOUND, Cell
from plait.capture.core.libraries import is_users_file
from plait.capture.core.objects import Function, Partial
from plait.capture.core.rebuilding import Rebuilder
from plait.capture.core.trace import refuse, spend_unrolling
from plait.capture.core.tracers import Opaque, Tracer
from plait.capture.python import (
    asides,
    attributes,
    constant_loops,
    managers,
    operations,
    patterns,
    protocols,
    stopping,
    subscripts,
)
from plait.capture.python.exception_contents import hold_in_exception
from plait.capture.python.exceptions import Catcher, Finalizer, Handler, catching, exception_of
from plait.capture.python.expressions import OPERATORS, Expressions
from plait.capture.python.iteration import Consumer, for_each, or_unrolled
from plait.capture.python.lookups import imported_from, module_named
from plait.capture.python.setting_aside import Aside, Guess
from plait.capture.python.stored.memoising import without_cache
from plait.capture.python.stored.tables import StoredTable
from plait.capture.python.variables import Names, Variables, assigned, may_suppress
from plait.ir.graph import Op, constant_of

_DEEPEST = 16


def _always_leaves(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    match last:
        case ast.If():
            return _always_leaves(last.body) and _always_leaves(last.orelse)
        case ast.With():
            return _always_leaves(last.body) and not may_suppress(last)
        case ast.Try():
            return all(map(_always_leaves, [last.orelse or last.body, *(x.body for x in last.handlers)]))
        case ast.While(test=ast.Constant(value=True)):
            return not _breaks(last.body)
        case ast.For() | ast.While():
            return _always_leaves(last.orelse) and not _breaks(last.body)
    return isinstance(last, ast.Return | ast.Break | ast.Continue | ast.Raise)


def _breaks(nodes: Iterable[ast.AST]) -> bool:
    """Whether they may break out of the loop that they are in."""
    return any(
        isinstance(node, ast.Break)
        or _breaks(node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node))
        for node in nodes
    )


def _ends_loop(body: Sequence[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Break | ast.Return)


def _is_endless(op: Op) -> bool:
    goes = (op.inputs[0], op.blocks[0].results[0]) if op.name == "loop" and op.attrs["count"] is None else ()
    return bool(goes) and all(map(constant_of, goes))


def _looks_for_an_end(loop: ast.While) -> bool:
    returns = any(isinstance(node, ast.Return) for node in ast.walk(loop))
    return not isinstance(loop.test, ast.Constant) or returns or _breaks(loop.body)


def _always_raises(body: Sequence[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Raise) and not _jumps(body)


def _jumps(body: Sequence[ast.stmt]) -> bool:
    return any(map(_has_jump, body))


@functools.lru_cache(maxsize=4096)
def _has_jump(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return | ast.Break | ast.Continue) for node in ast.walk(statement))


def _caused(exception: BaseException, cause: BaseException | None) -> BaseException:
    exception.__cause__ = cause
    return exception


class Frame(Expressions):
    def __init__(self, function: Function, variables: Variables, consume: Consumer | None = None) -> None:
        super().__init__(function, variables.locals)
        self.variables, self.consume, self.declared_global = variables, consume, variables.globals
        self.continuing, self.breaking, self.returning = (
            Cell(name, False) for name in ("continue", "break", "return")
        )
        self.result = Cell("the result", DEAD)
        self.loops: list[ast.stmt] = []
        self.handling: list[Raised] = []
        self.tries: list[tuple[ast.Try, Callable[[], None] | None]] = []
        """Those whose bodies are running, each with its `finally` if that is what applies."""
        self.consumers_catcher, self.is_held = self.trace.builder.catcher, self.trace.drives_held
        self.kept = variables.always
        """The variables that may be read from anywhere."""

    def run(self) -> Any:
        self.block(self.variables.body)
        if not _always_leaves(self.variables.body):  # or None would be an option that never happens
            self.unless(self.returning.value, lambda: self.leave(None))
        return None if self.result.value is DEAD else self.result.value

    def set(self, cell: Cell, value: Any) -> None:
        if cell.value is not value:
            self.trace.heap.set(cell, value)

    def keep_only(self, live: Names) -> None:
        for name, cell in self.cells.items():
            if name not in live and name not in self.kept:
                self.set(cell, DEAD)

    def unless(self, stopped: Any, run: Callable[[], Any]) -> None:
        def proceed() -> None:
            for flag in (self.continuing, self.breaking, self.returning):
                self.set(flag, False)
            run()

        control.branch(stopped, lambda: None, proceed)

    def stopped(self) -> Any:
        return control.any_of(self.continuing.value, self.breaking.value, self.returning.value)

    def block(self, body: Sequence[ast.stmt]) -> None:
        """What follows a jump nests inside a branch. A long block is cut up, so as not to nest deeply."""
        jumping = (
            [k for k, statement in enumerate(body) if _jumps([statement])] if len(body) > _DEEPEST else []
        )
        starts = [0, *jumping[_DEEPEST::_DEEPEST]]
        first, *others = (body[start:end] for start, end in zip(starts, [*starts[1:], len(body)]))
        self._nesting(first)
        for part in others:
            if self.stopped() is not True:
                self.unless(self.stopped(), functools.partial(self.closed, part))

    def _nesting(self, body: Sequence[ast.stmt]) -> None:
        for position, statement in enumerate(body):
            rest = body[position + 1 :]
            self.at(statement)
            if isinstance(statement, ast.If):
                if self.conditional(statement, rest):
                    return
            else:
                getattr(self, "do_" + type(statement).__name__, self.unsupported)(statement)
            stopped = self.stopped()
            if stopped is not False:
                if rest:
                    self.unless(stopped, lambda: self.closed(rest))  # noqa: B023
                return

    def closed(self, body: Sequence[ast.stmt], live: Names | None = None) -> None:
        """Run a block that is followed by a meeting of paths."""
        self.block(body)
        if self.stopped() is False:
            self.keep_only(self.variables.after[body[-1]] if live is None else live)

    def conditional(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        """Whether it has run the rest of the block too, which belongs in a branch if the other leaves."""
        bodies = [node.body, node.orelse]
        is_exit = bool(self.loops) and any(map(_ends_loop, bodies))
        condition = self.exit_test(node.test) if is_exit else self.test(node.test)
        if not isinstance(condition, Tracer):
            self.block(bodies[not condition])
            return False
        raising = [_always_raises(body) for body in bodies]
        if any(raising):
            failing, passing = bodies if raising[0] else bodies[::-1]
            if self._fork(
                control.negate(condition) if raising[0] else condition, lambda: self.block(failing)
            ):
                self.block(passing)
                return False
        takes_rest = bool(rest) and any(map(_always_leaves, bodies))
        live = self.variables.after[rest[-1] if takes_rest else node]
        then, otherwise = (
            [*body, *rest] if takes_rest and not _always_leaves(body) else body for body in bodies
        )
        control.branch(condition, lambda: self.closed(then, live), lambda: self.closed(otherwise, live))
        return takes_rest

    def _fork(self, condition: Any, failing: Callable[[], None]) -> bool:
        """Directly inside a `try`, let its handlers have the path that raises."""
        catcher = self.trace.builder.catcher
        return (
            catcher is not None
            and isinstance(condition, Tracer)
            and catcher.fork_to(condition.value, failing)
        )

    def do_Match(self, node: ast.Match) -> None:
        subject, live = self.evaluate(node.subject), self.variables.after[node]
        if protocols.holds_stored(subject):
            refuse("`match` is not supported on a container that is built at run time")

        def attempt(cases: list[ast.match_case]) -> None:
            if not cases:
                self.keep_only(live)
                return
            case = cases[0]
            self.at(case.pattern)
            holds = patterns.matches(self, case.pattern, subject)
            if (guard := case.guard) is not None:
                holds = control.branch(holds, lambda: self.test(guard), lambda: False)
            control.branch(holds, lambda: self.closed(case.body, live), lambda: attempt(cases[1:]))

        attempt(node.cases)

    def unsupported(self, node: ast.stmt) -> NoReturn:
        refuse(f"the statement `{ast.unparse(node).split()[0]}` is not supported", kind=Unsupported)

    def do_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Yield | ast.YieldFrom):
            before = len(self.trace.builder.block.ops), len(self.trace.heap.changed_externals)
            self.evaluate(node.value)
            if self.trace.asides and before == (
                len(self.trace.builder.block.ops),
                len(self.trace.heap.changed_externals),
            ):
                self._refuse_idle_command(node)
            return
        value = node.value.value and self.evaluate(node.value.value)

        def hand_over(item: Any) -> Any:
            go = self._hand_over(item)
            self.set(self.returning, control.negate(go))
            return go

        hand_over(value) if isinstance(node.value, ast.Yield) else for_each(value, hand_over)

    def _hand_over(self, item: Any) -> Any:
        """What the consumer raises is none of the generator's business, but it does close the generator."""
        trace, consume, outcome = self.trace, self.consume, []
        assert consume is not None

        def run(finishers: Sequence[Callable[[], None]]) -> None:
            if finishers:
                return Finalizer(lambda _: finishers[0]()).run(lambda: run(finishers[1:]), lambda: None)
            outer, trace.drives_held = trace.drives_held, False
            try:
                outcome.append(consume(item))
            finally:
                trace.drives_held = outer

        if isinstance(consume, managers.Body) and not all(
            _always_raises(clause.body) for node, _ in self.tries for clause in node.handlers
        ):
            refuse("this context manager may swallow an exception", "use `try` and `except`", Unsupported)
        if not self.tries or isinstance(consume, managers.Body):
            run(())
            return outcome[0]
        clauses = [clause for node, finish in self.tries if not finish for clause in node.handlers]
        sees_closing = any(issubclass(GeneratorExit, self._caught_by(clause)) for clause in clauses)
        finishers = [finish for _, finish in self.tries if finish]
        with catching(self.consumers_catcher), control.path():
            run(() if self.is_held else finishers)
        may_stop = not outcome or outcome[0] is not True
        if may_stop and (sees_closing or (finishers and self.is_held)):
            refuse(
                "a generator is left unfinished inside a `try`, and when it is closed cannot be followed",
                "write the call of the generator in the `for` statement, and handle only `Exception`",
            )
        if not outcome:
            raise PathEnded
        return outcome[0]

    def _refuse_idle_command(self, node: ast.Expr) -> None:
        """One such as `plt.close()` has nothing to do only until the statements that Python runs have run."""
        match node.value:
            case ast.Call(ast.Name() | ast.Attribute(ast.Name()) as callee, args, keywords) if all(
                isinstance(x, ast.Constant) for x in (*args, *(y.value for y in keywords))
            ):
                function = self.evaluate(callee)
                if isinstance(function, Function) and not is_users_file(function.file, self.function.file):
                    self.at(node)
                    refuse(f"`{ast.unparse(callee)}` acts on its library's own state", kind=Unsupported)

    def do_Aside(self, node: Aside) -> None:
        function = self.function
        live = self.variables.after.get(node, self.kept) | self.kept
        asides.run(node.statements, node.origin, self.cell, function.globals, function.file, live)

    def on_Guess(self, node: Guess) -> Any:
        """If it is no iterable, that is not the program's error."""
        with contextlib.suppress(Raised):
            items = self.evaluate(node.items)
            if not (ops.is_scalar(items) or items is None or isinstance(items, Function | Partial)):
                return items
        raise node.origin

    def do_Pass(self, node: ast.stmt) -> None:
        pass

    do_Global = do_Nonlocal = do_Pass

    def do_Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def do_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))

    def do_AugAssign(self, node: ast.AugAssign) -> None:
        def updated(old: Any) -> Any:
            operand = self.evaluate(node.value)
            self.at(node)
            return operations.binary("i" + OPERATORS[type(node.op)], old, operand)

        target = node.target
        if isinstance(target, ast.Name):
            self.assign(target, updated(self.on_Name(target)))
        elif isinstance(target, ast.Subscript):
            container, key = self.evaluate(target.value), self.evaluate(target.slice)
            self.at(node)
            if isinstance(container, StoredTable) and container.python_type in (
                dict,
                collections.defaultdict,
            ):
                container.updated(key, updated)
            else:
                subscripts.set_item(container, key, updated(subscripts.get_item(container, key)))
        else:
            owner, name = self.evaluate(target.value), self.mangled(target.attr)
            self.at(node)
            attributes.set_attribute(owner, name, updated(attributes.get_attribute(owner, name)))

    def do_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.on_Name(target)
                self.assign(target, UNBOUND)
            elif isinstance(target, ast.Subscript):
                container, key = self.evaluate(target.value), self.evaluate(target.slice)
                is_position = isinstance(container, list) and not isinstance(key, slice)
                self.trace.language.call_method(container, "pop" if is_position else "__delitem__", key)
            elif isinstance(target, ast.Attribute):
                attributes.delete_attribute(self.evaluate(target.value), self.mangled(target.attr))
            else:
                self.unsupported(node)

    def do_FunctionDef(self, node: ast.FunctionDef) -> None:
        node = without_cache(node, self.function.node, self.evaluate)
        decorators, function = (
            [self.evaluate(decorator) for decorator in node.decorator_list],
            self.define(node),
        )
        for decorator in reversed(decorators):
            function = self.trace.language.call(decorator, (function,), {})
        self.set(self.variable(node.name), function)

    def do_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = module_named(alias.name), alias.name.partition(".")[0]
            self.set(self.variable(alias.asname or top), module if alias.asname else module_named(top))

    def do_ImportFrom(self, node: ast.ImportFrom) -> None:
        package = self.function.globals.get("__package__")
        if node.level and not package:
            self.unsupported(node)
        module = module_named(importlib.util.resolve_name("." * node.level + (node.module or ""), package))
        for alias in node.names:
            self.set(self.variable(alias.asname or alias.name), imported_from(module, alias.name))

    def leave(self, result: Any) -> None:
        self.set(self.result, result)
        self.set(self.returning, True)
        self.keep_only(frozenset())

    def do_Return(self, node: ast.Return) -> None:
        self.leave(node.value and self.evaluate(node.value))

    def do_Break(self, node: ast.Break) -> None:
        self.set(self.breaking, True)
        self.keep_only(self.variables.after[self.loops[-1]])

    def do_Continue(self, node: ast.Continue) -> None:
        self.set(self.continuing, True)
        self.keep_only(self.variables.at_head[self.loops[-1]])

    def _iterate(self, node: ast.For | ast.While) -> Any:
        """Run the body once, and say whether the loop may go on."""
        self.set(self.breaking, False)
        self.set(self.returning, False)
        self.loops.append(node)
        try:
            self.block(node.body)
        finally:
            self.loops.pop()
        self.set(self.continuing, False)
        self.keep_only(self.variables.at_head[node] | self.variables.after[node])
        self.at(node)
        return control.negate(self.stopped())

    def _loop(self, node: ast.For | ast.While, run: Callable[[list[Cell]], None]) -> None:
        self.keep_only(self.variables.at_head[node])
        run([self.cells[name] for name in sorted(assigned(node.body)) if name in self.cells])
        broke = self.breaking.value
        self.set(self.breaking, False)
        if node.orelse:
            self.unless(control.any_of(broke, self.returning.value), lambda: self.closed(node.orelse))

    def do_For(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)

        def consume(item: Any) -> Any:
            self.assign(node.target, item)
            return self._iterate(node)

        self.at(node)
        self._loop(node, lambda changing: for_each(iterable, consume, changing))

    def do_While(self, node: ast.While) -> None:
        def step(iteration: Any = None) -> Any:
            return control.branch(self._iterate(node), lambda: self.exit_test(node.test), lambda: False)

        def run(changing: list[Cell]) -> None:
            def as_loop(go: Any) -> None:
                ops = self.trace.builder.block.ops
                count = len(ops)
                control.loop(None, go, step, changing)
                if any(map(_is_endless, ops[count:])) and _looks_for_an_end(node):
                    self.at(node)
                    refuse(
                        "only another thread can end this loop, and compiled code cannot watch what it tests",
                        "test an attribute or a global that is True or False",
                    )

            def unrolled() -> None:
                go = first
                while go is True:
                    spend_unrolling(1)
                    go = step()
                as_loop(go)

            first = self.test(node.test)
            if first is not True or not constant_loops.run_now(node, self.cell, step):
                or_unrolled(lambda: as_loop(first), unrolled if first is True else None)

        self._loop(node, run)

    def throw(self, exception: Any, cause: Any = UNBOUND) -> None:
        """`exception` is a class, or a call of one that has been put off until run time."""
        call = exception if isinstance(exception, Partial) else Partial(exception, ())
        kind, args, kwargs = call.func, call.args, call.keywords
        if not isinstance(kind, type) or not issubclass(kind, BaseException):
            refuse("only a new exception can be raised", "write `raise SomeError(...)`")
        stopping.before_raising(kind)
        hold_in_exception(kind, [*args, *kwargs.values()])
        rebuilder = Rebuilder(is_result=False, reaches_caller=True)

        def made(kind: type, args: Any, kwargs: Any) -> str:
            return (
                f"{rebuilder.constant(kind)}(*{rebuilder.expression(args)}, **{rebuilder.expression(kwargs)})"
            )

        text = made(kind, args, kwargs)
        if cause is not UNBOUND:
            cause = Partial(cause, ()) if isinstance(cause, type) else cause
            given = (
                made(cause.func, cause.args, cause.keywords)
                if isinstance(cause, Partial)
                else rebuilder.expression(cause)
            )
            text = f"{rebuilder.constant(_caused)}({text}, {given})"
        build = rebuilder.function(text)
        location = self.trace.builder.location
        raise Raised(Failure(build, location, is_users=True, kind=kind), kind, rebuilder.values)

    def do_Raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            if self.handling:
                stopping.before_raising(self.handling[-1].kind)
                raise self.handling[-1]
            self.unsupported(node)
        exception = self.evaluate(node.exc)
        self.at(node)
        if isinstance(exception, Opaque) and isinstance(exception.sample, Exception):
            failure = Failure(lambda caught: caught, self.trace.builder.location, is_users=True)
            raise Raised(failure, None, [exception.value])
        self.throw(exception, self.evaluate(node.cause) if node.cause else UNBOUND)

    def do_Assert(self, node: ast.Assert) -> None:
        def failed() -> None:
            message = (self.evaluate(node.msg),) if node.msg else ()
            self.at(node)
            self.throw(Partial(AssertionError, message))

        holds = self.test(node.test) if __debug__ else True
        if not self._fork(holds, failed):
            control.branch(holds, lambda: None, failed)

    def do_With(self, node: ast.With) -> None:
        def inside(items: Sequence[ast.withitem]) -> None:
            if not items:
                return self.block(node.body)

            def body(entered: Any) -> None:
                if items[0].optional_vars:
                    self.assign(items[0].optional_vars, entered)
                inside(items[1:])

            manager = self.evaluate(items[0].context_expr)
            self.at(node)
            if managers.is_setting(manager) and not items[0].optional_vars:
                with manager:
                    return body(None)
            can_suppress = may_suppress(node) and not self.variables.is_generator
            if isinstance(manager, managers.Suppressing) and can_suppress:
                return self._suppressing(node, manager.kinds, lambda: body(None))
            if self.variables.is_generator or not managers.can_follow(manager):
                refuse(f"`with {ast.unparse(items[0].context_expr)}` is not supported", kind=Unsupported)
            return managers.run(manager, body)

        inside(node.items)

    def _suppressing(self, node: ast.With, kinds: Any, body: Callable[[], None]) -> None:
        def tidy(*_: Any) -> None:
            self.unless(self.stopped(), lambda: self.keep_only(self.variables.after[node]))

        outer, self.kept = self.kept, self.kept | self.variables.before[node]
        try:
            Catcher([Handler(kinds, tidy)]).run(body, tidy)
        finally:
            self.kept = outer

    def _flags_aside(self, run: Callable[[], None]) -> None:
        """For code that runs however the statements before it have ended."""
        flags = {flag: flag.value for flag in (self.continuing, self.breaking, self.returning)}
        self.unless(False, run)
        for flag, value in flags.items():
            self.set(flag, value)

    def do_Try(self, node: ast.Try) -> None:
        if _jumps(node.finalbody):
            refuse("`return`, `break` and `continue` are not supported in a `finally`")
        outer, self.kept = self.kept, self.kept | self.variables.before[node]
        try:
            if node.finalbody:
                self._try_finally(node)
            else:
                self._try_except(node)
        finally:
            self.kept = outer

    do_Managed = do_Try

    def _caught_by(self, clause: ast.ExceptHandler) -> Any:
        return self.evaluate(clause.type) if clause.type else BaseException

    def _trying(self, node: ast.Try, finish: Callable[[], None] | None, run: Callable[[], None]) -> None:
        self.tries.append((node, finish))
        try:
            run()
        finally:
            self.tries.pop()

    def _try_except(self, node: ast.Try) -> None:
        loops = list(self.loops)

        def handle(clause: ast.ExceptHandler, raised: Raised) -> None:
            inner, self.loops = self.loops, list(loops)
            self.handling.append(raised)
            try:
                if clause.name:
                    self.set(self.variable(clause.name), exception_of(raised))
                self.closed(clause.body)
                if clause.name:
                    self.set(self.variable(clause.name), UNBOUND)
            finally:
                self.handling.pop()
                self.loops = inner

        handlers = [Handler(self._caught_by(x), functools.partial(handle, x)) for x in node.handlers]
        Catcher(handlers).run(
            lambda: self._trying(node, None, lambda: self.block(node.body)),
            lambda: self.unless(self.stopped(), lambda: self.closed(node.orelse, self.variables.after[node])),
        )

    def _try_finally(self, node: ast.Try) -> None:
        def finish(last: Sequence[ast.stmt] = node.finalbody) -> None:
            self._flags_aside(lambda: self.block(last))

        def body() -> None:
            self._try_except(node) if node.handlers else self.block(node.body)

        on_failure = getattr(node, "on_failure", node.finalbody)
        Finalizer(lambda _: finish(on_failure)).run(lambda: self._trying(node, finish, body), finish)
