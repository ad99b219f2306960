"""An inner function under `functools.cache`, as one that keeps a dict. Its cache ends with the call.

Before                                 After
    @cache                                 def f(a, b, *, .memo={}):
    def f(a, b):                               .key = a, b
        return g(a, b)                         if .key in .memo: return .memo[.key]
                                               .memo[.key] = .value = g(a, b);  return .value
"""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Callable
from typing import Any

from plait.capture.python.recursion_states import statements_like
from plait.capture.python.variables import own_nodes, parameters, variables_of

_SPELLINGS = {
    "cache": functools.cache,
    "lru_cache(None)": functools.lru_cache,
    "lru_cache(maxsize=None)": functools.lru_cache,
}
_NAMES = {"MEMO": ".memo", "KEY": ".key", "VALUE": ".value"}


class _Remembering(ast.NodeTransformer):
    def visit_Return(self, node: ast.Return) -> Any:
        result = node.value or ast.copy_location(ast.Constant(None), node)
        return statements_like(
            "VALUE = RESULT\nMEMO[KEY] = VALUE\nreturn VALUE", node, RESULT=result, **_NAMES
        )

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_FunctionDef


def _is_only_called(name: str, scope: Any) -> bool:
    """By position, since a keyword makes another key. So nothing can see that it is a plain function."""
    nodes = list(ast.walk(scope))
    called = {x.func for x in nodes if isinstance(x, ast.Call) and not x.keywords}
    uses = (x for x in nodes if isinstance(x, ast.Name) and x.id == name)
    return name in variables_of(scope).locals and called.issuperset(uses)


def _key(names: list[str], model: ast.stmt) -> ast.expr:
    """The cache tells a lone int from the other numbers that equal it."""
    parts: dict[str, Any] = {"TYPE": ast.Constant(type), "INT": ast.Constant(int)}  # type: ignore[arg-type]
    parts |= {f"x{k}": name for k, name in enumerate(names)}
    text = "x0, TYPE(x0) is INT" if len(names) == 1 else f"({', '.join(list(parts)[2:])})"
    key: ast.expr = statements_like(text, model, **parts)[0].value
    return ast.fix_missing_locations(key)


@functools.lru_cache(maxsize=256)
def _rewritten(definition: ast.FunctionDef, scope: Any) -> ast.FunctionDef | None:
    names, given = parameters(definition.args), definition.args
    is_plain = len(names) == len([*given.posonlyargs, *given.args]) and not given.defaults
    # What follows a `return` in these may undo it.
    has_cleanup = any(isinstance(x, ast.Try | ast.TryStar | ast.With) for x in own_nodes(definition.body))
    if has_cleanup or variables_of(definition).is_generator:
        return None
    if not is_plain or not _is_only_called(definition.name, scope):
        return None
    node = copy.deepcopy(definition)
    start = statements_like(
        "KEY = GIVEN\nif KEY in MEMO: return MEMO[KEY]", node, GIVEN=_key(names, node), **_NAMES
    )
    node.body += statements_like("return", node.body[-1])
    _Remembering().generic_visit(node)
    node.body[:0], node.decorator_list = start, []
    node.args.kwonlyargs = [ast.arg(_NAMES["MEMO"])]
    node.args.kw_defaults = [ast.copy_location(ast.Dict([], []), definition.decorator_list[0])]
    return node


def without_cache(node: ast.FunctionDef, scope: Any, evaluate: Callable[[ast.expr], Any]) -> ast.FunctionDef:
    """`scope` is the definition that holds it. Any other function is left as it is."""
    if len(node.decorator_list) != 1:
        return node
    (decorator,) = node.decorator_list
    wanted = _SPELLINGS.get(ast.unparse(decorator).removeprefix("functools."))
    if (
        wanted is None
        or evaluate(decorator.func if isinstance(decorator, ast.Call) else decorator) is not wanted
    ):
        return node
    return _rewritten(node, scope) or node
