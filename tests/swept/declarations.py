"""Holds what `plait.capture.library.purity` declares of a call against what the call does in plain Python."""

import ast
import contextlib

from generated.snapshots import first_difference, snapshot

from plait.capture.library import library_shapes, purity
from plait.capture.library.purity import Conduct
from swept import calls, sandbox
from swept.judge import REFUSED, RIGHT


def _conducts(node):
    """Of a call or the reading of an attribute, and of the call that made its object."""
    member = node.func if isinstance(node, ast.Call) else node
    owner, name = (member.value, member.attr) if isinstance(member, ast.Attribute) else (member, "__call__")
    if not isinstance(owner, ast.Call):
        return [purity.conduct_of(calls.evaluate(ast.unparse(owner if member is node else member)))]
    return [purity.conduct_of_method(calls.evaluate(ast.unparse(owner)), name), *_conducts(owner)]


def _declared_writes(node, arguments):
    """The names of the arguments that a call of a function may write."""
    args = [ast.unparse(x) for x in node.args]
    named = {
        x.arg: x.value.value if isinstance(x.value, ast.Constant) else ast.unparse(x.value)
        for x in node.keywords
    }
    function = calls.evaluate(ast.unparse(node.func))
    named |= library_shapes.named_arguments(function, args, named)
    return [name for name in purity.written_arguments(function, args, named) if name in arguments]


def _is_asked_to_talk(node):
    function, args = (
        calls.evaluate(ast.unparse(node.func)),
        [calls.evaluate(ast.unparse(x)) for x in node.args],
    )
    return purity.talking_option(function, library_shapes.named_arguments(function, args, {}))


def _deed(call, unwatched, may_take_entropy):
    """What the call does besides returning a value, if anything."""
    function, arguments = calls.function_of(call), calls.arguments_of(call)

    def watched():
        return snapshot({name: x for name, x in (arguments | state()).items() if name not in unwatched})

    with sandbox.fresh_world() as state:
        before = watched()
        with contextlib.suppress(Exception):
            function(*arguments.values())
        if files := sandbox.files_changed() + sandbox.files_read():
            return f"it opens {files}"
        if sandbox.took_entropy() and not may_take_entropy:
            return "it seeds a generator from the system"
        return first_difference(watched(), before)


def as_declared(call):
    """`REFUSED` stands for a call that is not declared, and so is never run while compiling."""
    node = ast.parse(call, mode="eval").body
    conducts, arguments = _conducts(node), calls.arguments_of(call)
    if None in conducts or (isinstance(node, ast.Call) and _is_asked_to_talk(node)):
        return REFUSED
    unwatched = ["np.random", "random"] * (Conduct.DRAWS in conducts)
    # A method may change its object, and so an array that the object was made from.
    is_member = len(conducts) > 1 or not isinstance(node, ast.Call)
    unwatched += list(arguments) if is_member else _declared_writes(node, arguments)
    deed = _deed(call, unwatched, may_take_entropy=set(conducts) != {Conduct.PURE})
    return f"declared {conducts[0].name}, but {deed}" if deed else RIGHT
