"""A function's variables, and where each may still be read. Only those pass through branches and loops."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence

from plait.capture.python.source import Definition

Names = frozenset[str]
_NAMING = (ast.FunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Those that bind names in this scope: not the insides of functions, nor comprehensions' targets."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, _SCOPES) or isinstance(node, ast.GeneratorExp):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned(nodes: Iterable[ast.AST]) -> Names:
    return _assigned(tuple(nodes))


@functools.lru_cache(maxsize=4096)
def _assigned(nodes: tuple[ast.AST, ...]) -> Names:
    names = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, _NAMING) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)


def _read(node: ast.AST) -> Names:
    names = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)}
    updated = (x.target for x in ast.walk(node) if isinstance(x, ast.AugAssign))
    return frozenset(names | {x.id for x in updated if isinstance(x, ast.Name)})


def may_suppress(node: ast.With) -> bool:
    """Whether it is written as a use of `contextlib.suppress`. No other spelling of that is compiled."""
    called = (x.context_expr.func for x in node.items if isinstance(x.context_expr, ast.Call))
    return any(ast.unparse(x).endswith("suppress") for x in called)


def parameters(arguments: ast.arguments) -> list[str]:
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [argument.arg for argument in every if argument]


def body_of(node: Definition) -> list[ast.stmt]:
    return (
        node.body
        if isinstance(node, ast.FunctionDef)
        else [ast.copy_location(ast.Return(node.body), node.body)]
    )


class Variables:
    def __init__(self, node: Definition) -> None:
        self.body = body_of(node)
        own = list(own_nodes(self.body))
        self.globals = frozenset(name for x in own if isinstance(x, ast.Global) for name in x.names)
        shared = self.globals.union(name for x in own if isinstance(x, ast.Nonlocal) for name in x.names)
        self.locals = sorted(assigned(self.body).union(parameters(node.args)) - shared)
        self.is_generator = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in own)
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        """For a loop, what is live each time that it decides whether to go on."""
        # An inner function may run at any time, and `super()` reads the first parameter without naming it.
        inner = [x for x in own if isinstance(x, _SCOPES)]
        self.always = frozenset(y.id for x in inner for y in ast.walk(x) if isinstance(y, ast.Name))
        if any(isinstance(x, ast.Name) and x.id == "super" for x in own):
            self.always |= frozenset(parameters(node.args)[:1])
        self._reads = functools.cache(_read)
        self._block(self.body, frozenset(), frozenset(), frozenset())

    def _block(self, body: Sequence[ast.stmt], live: Names, on_break: Names, on_continue: Names) -> Names:
        for statement in reversed(body):
            self.after[statement] = live
            live = self.before[statement] = self._statement(statement, live, on_break, on_continue)
        return live

    def _statement(self, node: ast.stmt, live: Names, on_break: Names, on_continue: Names) -> Names:
        match node:
            case ast.Break():
                return on_break
            case ast.Continue():
                return on_continue
            case ast.Return() | ast.Raise():
                return self._reads(node)
            case ast.If():
                branches = (
                    self._block(body, live, on_break, on_continue) for body in (node.body, node.orelse)
                )
                return self._reads(node.test).union(*branches)
            case ast.For() | ast.While():
                head = self._block(node.orelse, live, on_break, on_continue)
                head |= self._reads(node.test if isinstance(node, ast.While) else node.target)
                bound = assigned([node.target]) if isinstance(node, ast.For) else frozenset()
                while not (entry := self._block(node.body, head, live, head) - bound) <= head:
                    head |= entry
                self.at_head[node] = head
                return head | self._reads(node.iter) if isinstance(node, ast.For) else head
            case ast.With():
                first = self._block(node.body, live, on_break, on_continue)
                return first.union(*map(self._reads, node.items), live if may_suppress(node) else ())
            case ast.Match():
                cases = [self._block(case.body, live, on_break, on_continue) for case in node.cases]
                return live.union(self._reads(node), *cases)
            case ast.Try():
                # A handler may run from anywhere in the body, so the frame keeps all of these throughout.
                live |= self._reads(node)
                for body in (node.finalbody, node.orelse, *(x.body for x in node.handlers), node.body):
                    self._block(body, live, on_break, on_continue)
                jumps = any(isinstance(x, ast.Break | ast.Continue) for x in ast.walk(node))
                return live | on_break | on_continue if jumps else live
            case ast.Assign():
                return (live - assigned(node.targets)) | self._reads(node)
            case ast.FunctionDef():
                return (live - {node.name}) | self._reads(node)
            case ast.AnnAssign(target, value=ast.expr()):
                return (live - assigned([target])) | self._reads(node)
        return live | self._reads(node)


variables_of = functools.lru_cache(maxsize=1024)(Variables)
