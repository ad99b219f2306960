"""Gathers the statements of Plait's own modules that an exported package needs, and no others.

A global is shipped as the statement that defines it, and not as its value, so addresses and other state of
this process are made anew. A method is left out unless some shipped code mentions its name.
"""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from plait.capture.core import libraries
from plait.capture.python.source import definition_of

_WITH_SET_UP = "plait.runtime."
"""These modules' bare statements are all kept. Elsewhere, only those that mention a shipped variable are."""


class Unshippable(Exception):
    """Its argument completes the words "it needs". A second one says what to do."""


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "plait"


def require_at_hand(module: str) -> None:
    """Unless it comes with Python or NumPy, the package's user may not have it."""
    package = module.partition(".")[0]
    if package != "numpy" and not (package in sys.stdlib_module_names and libraries.is_library(package)):
        raise Unshippable(f"the module `{package}`")


class _Stripped(ast.NodeTransformer):
    """Without docstrings and annotations, but for those that declare a class's fields."""

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Pass() if isinstance(node.value, ast.Constant) else node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Name("object")
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(body := getattr(super().generic_visit(node), "body", None), list):
            body[:] = [x for x in body if not isinstance(x, ast.Pass)] or [ast.Pass()]
        return node


class _Piece(NamedTuple):
    """A statement, or a class without its methods, or one method."""

    binds: set[str]
    reads: set[str]
    members: set[tuple[str, str]]
    """Each `name.attribute`."""
    mentions: set[str]
    imports: set[str]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in (x for x in code.co_consts if isinstance(x, types.CodeType)):
        yield from _instructions(inner)


@functools.lru_cache(maxsize=4096)
def _piece(text: str) -> _Piece:
    code, nodes = (
        compile(text, "", "exec", __future__.annotations.compiler_flag),
        [*ast.walk(ast.parse(text))],
    )
    attributes = [x for x in nodes if isinstance(x, ast.Attribute)]
    strings = (x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str))
    return _Piece(
        {x.argval for x in dis.get_instructions(code) if x.opname in ("STORE_NAME", "STORE_GLOBAL")},
        {x.argval for x in _instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        {(x.value.id, x.attr) for x in attributes if isinstance(x.value, ast.Name)},
        {*(x.attr for x in attributes), *strings},
        {x.argval for x in _instructions(code) if x.opname == "IMPORT_NAME"},
    )


class _Source:
    def __init__(self, name: str) -> None:
        self.statements: list[ast.stmt] = []
        self.imports: dict[str, tuple[str, str | None]] = {}
        """By the name that it binds, a module and perhaps a name in it."""
        for node in _Stripped().visit(ast.parse(inspect.getsource(sys.modules[name]) or "pass")).body:
            if isinstance(node, ast.ImportFrom):
                self.imports |= {x.asname or x.name: (str(node.module), x.name) for x in node.names}
            elif isinstance(node, ast.Import):
                self.imports |= {x.asname or x.name.partition(".")[0]: (x.name, None) for x in node.names}
            elif not isinstance(node, ast.Pass):
                self.statements.append(node)

    @functools.cached_property
    def pieces(self) -> list[_Piece]:
        return [_piece(ast.unparse(_with_methods(x, set()))) for x in self.statements]


_source_of = functools.cache(_Source)


def _with_methods(statement: ast.stmt, names: set[str]) -> ast.stmt:
    """Python itself calls those with two underscores."""
    if not isinstance(statement, ast.ClassDef):
        return statement
    kept = copy.copy(statement)
    kept.body = [
        x
        for x in statement.body
        if not isinstance(x, ast.FunctionDef) or x.name in names or x.name.startswith("__")
    ] or [ast.Pass()]
    return kept


def home_of(module: str, name: str) -> tuple[str, str]:
    """Where a global is defined."""
    origin, own = _source_of(module).imports.get(name, ("", None))
    return home_of(origin, own) if own and is_ours(origin) else (module, name)


class _Module:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.imports: dict[str, None] = {}
        self.kept: set[int] = set()
        self.makers: dict[str, str] = {}


class Bundle:
    def __init__(self, stand_in: Callable[[Bundle, Any], str | None]) -> None:
        """`stand_in` may give an expression to ship in place of a global that has some value."""
        self._stand_in = stand_in
        self._modules: dict[str, _Module] = {}
        self._mentions: set[str] = set()
        self._followed: set[ast.FunctionDef] = set()

    def reference(self, module: str, name: str) -> str:
        """An expression for a global, in any shipped module."""
        self.require(module, name)
        return f"__contents__.module({module!r}).{name}"

    def mention(self, text: str) -> None:
        """For source that is shipped apart from the modules."""
        self._mentions |= _piece(text).mentions

    def require(self, module: str, name: str) -> None:
        own, source = self._modules.setdefault(module, _Module()), _source_of(module)
        if name in own.names or name not in vars(sys.modules[module]):
            return
        own.names.add(name)
        value = vars(sys.modules[module])[name]
        if isinstance(value, types.ModuleType) and is_ours(value.__name__):
            self._modules.setdefault(value.__name__, _Module())
            own.imports[f"{name} = __contents__.module({value.__name__!r})"] = None
        elif name in source.imports:
            own.imports[self._import(name, *source.imports[name])] = None
        elif (expression := self._stand_in(self, value)) is not None:
            own.imports[f"{name} = {expression}"] = None
        else:
            for position, (statement, piece) in enumerate(zip(source.statements, source.pieces)):
                is_variable = not (callable(value) or isinstance(value, types.ModuleType))
                is_set_up = module.startswith(_WITH_SET_UP) or (is_variable and name in piece.reads)
                if name in piece.binds or (is_set_up and isinstance(statement, ast.Expr | ast.For)):
                    own.kept.add(position)
                    self._follow(module, piece)

    def _import(self, name: str, module: str, member: str | None) -> str:
        if member and is_ours(module):
            return f"{name} = {self.reference(module, member)}"
        require_at_hand(module)
        if member:
            return f"from {module} import {member} as {name}"
        return f"import {module}" + f" as {name}" * (name != module.partition(".")[0])

    def _follow(self, module: str, piece: _Piece) -> None:
        self._mentions |= piece.mentions
        for imported in piece.imports:
            require_at_hand(imported)
        for name in sorted(piece.reads):
            self.require(module, name)
        for name, attribute in sorted(piece.members):
            owner = vars(sys.modules[module]).get(name) if name in piece.reads else None
            if isinstance(owner, types.ModuleType) and is_ours(owner.__name__):
                self.require(owner.__name__, attribute)

    def maker_of(self, function: types.FunctionType) -> tuple[str, str]:
        """A new global function that holds the code of an inner one, and has its free variables."""
        module, node = function.__globals__["__name__"], copy.deepcopy(definition_of(function))
        if node is None:
            raise Unshippable(f"the source of `{function.__qualname__}`")
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        vars(node)["decorator_list"] = []
        maker: Any = ast.parse(f"def __maker({', '.join(function.__code__.co_freevars)}): pass").body[0]
        maker.body = [ast.Return(node) if isinstance(node, ast.Lambda) else node]
        text, own = ast.unparse(_Stripped().visit(maker)), self._modules.setdefault(module, _Module())
        self._follow(module, _piece(text))
        return module, own.makers.setdefault(text, f"__maker{len(own.makers)}")

    def settle(self) -> None:
        """Follows the methods that have been mentioned."""
        count = -1
        while count != (count := len(self._followed)):
            for module, own in list(self._modules.items()):
                statements = (_source_of(module).statements[k] for k in sorted(own.kept))
                for cls in (x for x in statements if isinstance(x, ast.ClassDef)):
                    for x in (x for x in cls.body if isinstance(x, ast.FunctionDef)):
                        if x.name in self._mentions and x not in self._followed:
                            self._followed.add(x)
                            self._follow(module, _piece(ast.unparse(x)))

    def sources(self) -> dict[str, str]:
        self.settle()
        return {name: "\n".join(self._lines(name, own)) for name, own in self._modules.items()}

    def _lines(self, name: str, own: _Module) -> Iterator[str]:
        yield from own.imports
        for position in sorted(own.kept):
            yield ast.unparse(_with_methods(_source_of(name).statements[position], self._mentions))
        yield from (text.replace("__maker", maker, 1) for text, maker in own.makers.items())
