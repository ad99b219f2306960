"""Cuts a recursive function at its calls of itself, into states that a loop can run on a stack of its own.

Before                                 After
    if n < 2: return 1                     0: if n < 2: return LEAVE(1)
    return f(n - 1) + f(n - 2)                return CALL(f(n - 1), then 1)
                                           1: .a = RESULT;  return CALL(f(n - 2), then 2)
                                           2: .b = RESULT;  return LEAVE(.a + .b)
"""

from __future__ import annotations

import ast
import copy
import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from plait.capture.core.trace import refuse
from plait.capture.python.variables import Variables, assigned, body_of, own_nodes, parameters, variables_of

_TAKING_ALL = ("sum", "min", "max", "list", "tuple", "sorted")
_IN_ORDER = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Tuple, ast.List, ast.Subscript, ast.Attribute, ast.Compare)
RESULT = ".result"


class Step(ast.expr):
    """What the machine does, by name. `live` are the variables that state `target` needs."""

    _fields = ("operands", "live")
    operands: list[ast.expr]
    live: list[ast.Name]
    name: str
    target: int | None


class _Loop(NamedTuple):
    head: list[ast.stmt]
    after: list[ast.stmt]


def statements_like(template: str, model: Any, **parts: Any) -> Any:
    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            if isinstance(part := parts.get(node.id, node), str):
                node.id = part
            return node if isinstance(part, str) else part

    module = ast.parse(template)
    for node in ast.walk(module):
        ast.copy_location(node, model)
    return Filling().visit(module).body


def _unsupported(what: str) -> NoReturn:
    refuse(f"a function calls itself inside {what}", "make the call a statement of its own")


class _Cutter:
    def __init__(self, definition: Any, names: frozenset[str]) -> None:
        self.names, self.locals = names, variables_of(definition).locals
        self.declarations = [
            x for x in own_nodes(definition.body) if isinstance(x, ast.Global | ast.Nonlocal)
        ]
        self.shared = {name for x in self.declarations for name in x.names}
        is_wild = any(isinstance(x, ast.NamedExpr | ast.Nonlocal) for x in ast.walk(definition))
        self.steady = set() if is_wild else set(self.locals)
        """The variables that evaluating an expression cannot rebind."""
        self.bodies: list[list[ast.stmt]] = [[]]
        self.steps: list[Step] = []
        self._numbers = itertools.count()

    def is_steady(self, name: str) -> bool:
        return name.startswith(".") or name in self.steady

    def is_call(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and any(
            getattr(node.func, x, "") in self.names for x in ("id", "attr")
        )

    def recurses(self, node: ast.AST) -> bool:
        return any(map(self.is_call, ast.walk(node)))

    def step(self, name: str, model: Any, *operands: ast.expr, target: int | None = None) -> Step:
        step = ast.copy_location(Step(), model)
        step.name, step.operands, step.live, step.target = name, list(operands), [], target
        self.steps.append(step)
        return step

    def going(self, name: str, model: Any, *operands: ast.expr, target: int | None = None) -> list[ast.stmt]:
        return [ast.copy_location(ast.Return(self.step(name, model, *operands, target=target)), model)]

    def new_state(self) -> int:
        self.bodies.append([])
        return len(self.bodies) - 1

    def saved(self, value: ast.expr, out: list[ast.stmt], name: str = "") -> Any:
        name = name or f".{next(self._numbers)}"
        out += statements_like("T = V", value, T=name, V=value)
        return statements_like("T", value, T=name)[0].value

    def kept(self, value: Any, out: list[ast.stmt]) -> Any:
        """What has to be evaluated before a later call, which might change it."""
        is_steady = isinstance(value, ast.Constant) or (
            isinstance(value, ast.Name) and self.is_steady(value.id)
        )
        return value if is_steady else self.saved(value, out)

    def kept_callee(self, value: Any, out: list[ast.stmt]) -> Any:
        """Of a method, only the object is kept, as the stack cannot hold a bound method."""
        if not isinstance(value, ast.Attribute):
            return self.kept(value, out)
        return ast.copy_location(ast.Attribute(self.kept(value.value, out), value.attr, ast.Load()), value)

    def require_builtin(self, name: Any, out: list[ast.stmt]) -> None:
        out.append(ast.copy_location(ast.Expr(self.step("builtin", name, name, ast.Constant(name.id))), name))

    def lifted(self, node: Any, out: list[ast.stmt]) -> Any:
        """The expression without its recursive calls, which `out` gets as statements."""
        if not self.recurses(node):
            return node
        name, lift = f".{next(self._numbers)}", functools.partial(statements_like, model=node)
        match node:
            case ast.IfExp(test, body, orelse):
                out += lift("if C: T = A\nelse: T = B", T=name, C=test, A=body, B=orelse)
            case ast.BoolOp(op, [first, *others]):
                rest = ast.copy_location(ast.BoolOp(op, others), node) if others[1:] else others[0]
                out += lift(f"T = A\nif {'not ' * isinstance(op, ast.Or)}T: T = B", T=name, A=first, B=rest)
            case ast.ListComp():
                out += lift("T = []", T=name) + self.loops(node, "T.append(E)", name)
            case ast.Call(ast.Name(id), [ast.GeneratorExp(element, [_]) as items], []) if id in (
                "any",
                "all",
            ):
                self.require_builtin(node.func, out)
                search = f"if {'not ' * (id == 'all')}E:\n T = {id == 'any'}\n break"
                out += lift(f"T = {id == 'all'}", T=name) + self.loops(items, search, name)
            case ast.Call(ast.Name(id), [ast.GeneratorExp(element, clauses), *others]) if id in _TAKING_ALL:
                self.require_builtin((node := copy.copy(node)).func, out)
                node.args = [ast.copy_location(ast.ListComp(element, clauses), node), *others]
                return self.lifted(node, out)
            case _:
                node = self.with_lifted_operands(node, out)
                return self.saved(node, out) if self.is_call(node) else node
        return lift("T", T=name)[0].value

    def with_lifted_operands(self, old: Any, out: list[ast.stmt]) -> Any:
        is_record = isinstance(old, ast.Dict) and all(isinstance(x, ast.Constant) for x in old.keys)
        if not (isinstance(old, _IN_ORDER) or is_record) or len(getattr(old, "ops", ())) > 1:
            _unsupported(f"`{ast.unparse(old)}`")
        parts = [x for x in ast.iter_child_nodes(old) if isinstance(x, ast.expr | ast.keyword)]
        last, new = max((k for k, x in enumerate(parts) if self.recurses(x)), default=-1), {}
        for k, part in enumerate(parts[: last + 1]):
            value = self.lifted(part.value if isinstance(part, ast.keyword) else part, out)
            keep = self.kept_callee if part is getattr(old, "func", None) else self.kept
            value = value if k == last else keep(value, out)
            new[part] = ast.keyword(part.arg, value) if isinstance(part, ast.keyword) else value
        node = copy.copy(old)
        for field, value in ast.iter_fields(old):
            setattr(
                node,
                field,
                [new.get(x, x) for x in value] if isinstance(value, list) else new.get(value, value),
            )
        return node

    def loops(self, comprehension: Any, template: str, name: str) -> list[ast.stmt]:
        own = copy.deepcopy(comprehension)
        targets, outermost = assigned([x.target for x in own.generators]), comprehension.generators[0].iter
        for node in ast.walk(own):
            if isinstance(node, ast.Name) and node.id in targets:
                node.id = f"{name}.{node.id}"
        own.generators[0].iter = outermost
        body: list[ast.stmt] = statements_like(template, own, T=name, E=own.elt)
        for clause in reversed(own.generators):
            for test in reversed(clause.ifs):
                body = [ast.copy_location(ast.If(test, body, []), own)]
            body = [ast.copy_location(ast.For(clause.target, clause.iter, body, [], None), own)]
        return body

    def counted(self, loop: ast.For) -> list[ast.stmt]:
        """The same as a `while`."""
        out, position, items = list[ast.stmt](), f".{next(self._numbers)}", loop.iter
        match items:
            case ast.Call(ast.Name("enumerate") as function, [inner], []):
                self.require_builtin(function, out)
                items, template = inner, "T = K, I"
            case _:
                template = "T = I"
        items = self.saved(self.step("walk", loop, self.lifted(items, out)), out)
        (k,) = (x.value for x in statements_like("K", loop, K=position))
        made = statements_like(
            "K = 0\nwhile K < N: pass", loop, K=position, N=self.step("length", loop, items)
        )
        taking = statements_like(
            f"{template}\nK += 1", loop, K=position, T=loop.target, I=self.step("item", loop, items, k)
        )
        made[1].body, made[1].orelse = [*taking, *loop.body], loop.orelse
        return [*out, *made]

    def simpler(self, node: Any) -> list[ast.stmt] | None:
        """Statements that mean the same; None if it is a call, a branch or a loop that `block` can cut."""
        out: list[ast.stmt] = []
        match node:
            case ast.Assign([ast.Name()], ast.Call() as call) if sum(
                map(self.is_call, ast.walk(call))
            ) == self.is_call(call):
                return None
            case ast.For():
                return self.counted(node)
            case ast.While(test, body, []) if self.recurses(test):
                (loop,) = statements_like("while True:\n if not C: break", node, C=test)
                loop.body += body
                return [loop]
            case ast.While(test) | ast.If(test) if not self.recurses(test):
                return None
            case ast.AugAssign(target) if not (isinstance(target, ast.Name) and self.is_steady(target.id)):
                if any(isinstance(x, ast.Call) for x in ast.walk(target)):
                    _unsupported("this assignment")
                loaded = copy.copy(target := copy.copy(target))
                if isinstance(target, ast.Subscript | ast.Attribute):
                    loaded.value = target.value = self.kept(target.value, out)  # type: ignore[union-attr]
                if isinstance(target, ast.Subscript):
                    loaded.slice = target.slice = self.kept(target.slice, out)  # type: ignore[union-attr]
                loaded.ctx = ast.Load()
                name = self.saved(loaded, out).id
                (update,) = statements_like("T += V", node, T=name, V=node.value)
                update.op = node.op
                return [*out, update, *statements_like("G = T", node, G=target, T=name)]
        field = "test" if isinstance(node, ast.If) else "value"
        if not isinstance(node, ast.If | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return):
            _unsupported(f"`{ast.unparse(node).split()[0]}`")
        if not self.recurses(getattr(node, field)):
            _unsupported("the target of an assignment")
        setattr(node := copy.copy(node), field, self.lifted(getattr(node, field), out))
        return [*out, node]

    def plain(self, node: Any, loop: _Loop | None) -> Iterable[ast.stmt]:
        """A statement without a recursive call. It may yet return, or leave a loop that has one."""
        if isinstance(node, ast.Return):
            return self.going("leave", node, node.value or ast.copy_location(ast.Constant(None), node))
        if loop and isinstance(node, ast.Break | ast.Continue):
            return map(copy.copy, loop.after if isinstance(node, ast.Break) else loop.head)
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return [node]
        node = copy.copy(node)
        for field in (x for x in ("body", "orelse", "finalbody", "handlers", "cases") if hasattr(node, x)):
            inner = None if field == "body" and isinstance(node, ast.For | ast.While) else loop
            setattr(node, field, [y for x in getattr(node, field) for y in self.plain(x, inner)])
        if getattr(node, "finalbody", None) and any(isinstance(x, Step) for x in ast.walk(node)):
            refuse("a recursive function leaves a `try` that has a `finally`")
        return [node]

    def block(self, body: list[Any], end: list[ast.stmt], loop: _Loop | None) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for k, node in enumerate(body):
            if not self.recurses(node):
                out += self.plain(node, loop)
                continue
            if (simpler := self.simpler(node)) is not None:
                return out + self.block([*simpler, *body[k + 1 :]], end, loop)
            rest = self.block(body[k + 1 :], end, loop)
            if isinstance(node, ast.Assign):
                self.bodies[state := self.new_state()] = (
                    statements_like("T = R", node, T=node.targets[0], R=RESULT) + rest
                )
                return out + self.going("call", node, node.value, target=state)
            if body[k + 1 :]:
                self.bodies[state := self.new_state()] = rest
                rest = self.going("jump", node, target=state)
            if isinstance(node, ast.If):
                branches = self.block(node.body, rest, loop), self.block(node.orelse, rest, loop)
                return [*out, ast.copy_location(ast.If(node.test, *branches), node)]
            head = self.going("jump", node, target=(state := self.new_state()))
            branches = self.block(node.body, head, _Loop(head, rest)), self.block(node.orelse, rest, loop)
            self.bodies[state] = [ast.copy_location(ast.If(node.test, *branches), node)]
            return out + head
        return out + list(map(copy.copy, end))


class _Delegating(ast.NodeTransformer):
    """A generator pushes its items, so to yield from itself is to call itself with the same consumer."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        self.cutter, self.calls = _Cutter(definition, frozenset([definition.name])), set[ast.AST]()
        self.variables = Variables(definition)

    def giving(self, item: ast.expr, model: ast.stmt) -> Any:
        return statements_like("if not G: return", model, G=self.cutter.step("give", model, item))

    def visit_For(self, node: ast.For) -> Any:
        match node:
            case ast.For(ast.Name(name), items, [ast.Expr(ast.Yield(ast.Name(given)))], []) if (
                name == given
                and self.cutter.is_call(items)
                and name not in self.variables.after[node] | self.variables.always
            ):
                return self.visit(ast.copy_location(ast.Expr(ast.YieldFrom(items)), node))
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        match node.value:
            case ast.Yield(item):
                return self.giving(item or ast.copy_location(ast.Constant(None), node), node)
            case ast.YieldFrom(items) if self.cutter.is_call(items):
                self.calls.add(items)
                return statements_like("T = C", node, T=".sent", C=items)
            case ast.YieldFrom(items):
                (loop,) = statements_like("for K in V: K", node, K=".item", V=items)
                loop.body = self.giving(loop.body[0].value, node)
                return loop
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        return node


def require_plain_yields(definition: ast.FunctionDef, what: str) -> None:
    for node in own_nodes(definition.body):
        is_cut = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in ast.walk(node))
        if is_cut and isinstance(node, ast.Try | ast.With | ast.Match):
            refuse(f"a generator that {what} yields inside `try`, `with` or `match`")


@functools.lru_cache(maxsize=256)
def without_yields(definition: ast.FunctionDef) -> ast.FunctionDef:
    """For a generator that calls itself."""
    require_plain_yields(definition, "calls itself")
    (delegating := _Delegating(made := copy.deepcopy(definition))).generic_visit(made)
    if any(delegating.cutter.is_call(x) and x not in delegating.calls for x in ast.walk(made)):
        refuse("a generator does more with its own items than pass them on", "return lists instead")
    return made


@functools.lru_cache(maxsize=256)
def states_of(definition: ast.FunctionDef, names: frozenset[str]) -> list[ast.FunctionDef]:
    """The parameters of each are the variables that it needs. The first is where a call starts.

    `names` are those of the functions that call each other.
    """
    cutter = _Cutter(definition, names)
    end = cutter.going("leave", definition, ast.copy_location(ast.Constant(None), definition))
    cutter.bodies[0] = cutter.block(body_of(definition), end, None)
    states, own = (
        [],
        {*cutter.locals, RESULT, *assigned([x for body in cutter.bodies for x in body])} - cutter.shared,
    )
    order = [0]
    for number in order:  # so that a state comes after one that leads to it
        steps = (x for node in cutter.bodies[number] for x in ast.walk(node) if isinstance(x, Step))
        order += dict.fromkeys(x.target for x in steps if x.target is not None and x.target not in order)
    for step in cutter.steps:
        step.target = order.index(step.target) if step.target in order else None
    for body in (cutter.bodies[number] for number in order):
        states.append(state := copy.copy(definition))
        state.body, state.args = [*cutter.declarations, *body], ast.arguments([], [], None, [], [], None, [])
    is_changing = True
    while is_changing:
        is_changing = False
        for state in states:
            live = sorted(Variables(state).before[state.body[0]] & own)
            is_changing |= live != parameters(state.args)
            state.args.args = [ast.arg(name) for name in live]
        for step in (x for x in cutter.steps if x.target is not None):
            kept = (x for x in parameters(states[step.target or 0].args) if x != RESULT)
            step.live = [ast.copy_location(ast.Name(name, ast.Load()), step) for name in kept]
    return states
