"""Runs a generated program in every way, and cuts down one that fails."""

import ast
import dataclasses
import re
import sys
import warnings

import oracle
import slopes

import plait

# NumPy's own choice between 0.0 and -0.0 in a maximum depends on the CPU, and any tolerance overlooks it.
_EXACT, _SMOOTH, _REORDERED = sys.float_info.min, 1e-9, 1e-5
# A known difference: NumPy lets a mask of length 0 index an axis of any length, and Plait raises.
_EMPTY_MASK = re.compile(r"boolean index of shape \([\d,]*\b0\b")


class _KnownDifference(BaseException):
    pass


def _minding_known_differences(compiled):
    def call(*args):
        try:
            return compiled(*args)
        except IndexError as error:
            if _EMPTY_MASK.match(str(error)):
                raise _KnownDifference from None
            raise

    return call


def disagreement(program, jit=None, reorders=False):
    """What goes wrong, or None if the interpreter and native code both do what NumPy does.

    With `reorders`, `np.add.at` and `cumsum` may round in their own way, as on a GPU.
    """
    is_reordered = reorders and any("add.at" in x or "cumsum" in x for x in program.lines)
    function = program.function()
    native = jit(function) if jit else plait.jit(function, strict=True)
    runs = [("the interpreter", oracle.interpreted(function), 0)]
    runs += [(f"native call {call}", native, call) for call in range(len(program.lengths))]
    for name, compiled, call in runs:
        try:
            oracle.check(
                function,
                *program.arguments(call),
                rtol=_REORDERED if is_reordered else _SMOOTH if program.smooth else _EXACT,
                raises=...,
                compiled=_minding_known_differences(compiled),
            )
        except _KnownDifference:
            continue
        except Exception as error:
            return f"{name}: {type(error).__name__}: {str(error).strip()}"
    return None


def gradient_disagreement(program):
    """What goes wrong with a smooth program, or None if both modes agree with finite differences."""
    checker = slopes.Slopes(program.function())
    for call in range(len(program.lengths)):
        try:
            checker.check(*program.arguments(call))
        except Exception as error:
            return f"call {call}: {type(error).__name__}: {str(error).strip()}"
    return None


def _depth(line):
    return len(line) - len(line.lstrip())


def _with_simpler_expression(line):
    """The statement with one operation replaced by one of its operands."""
    if line.endswith(":"):
        return
    text = line.strip()
    for node in ast.walk(ast.parse(text)):
        is_call = isinstance(node, ast.Call) and ast.unparse(node.func) in ("np.where", "np.maximum")
        if isinstance(node, ast.BinOp) or is_call:
            for part in node.args if is_call else (node.left, node.right):
                before, after = text[: node.col_offset], text[node.end_col_offset :]
                yield f"{' ' * _depth(line)}{before}({ast.unparse(part)}){after}"


def _smaller(program):
    lines, results, replace = program.lines, program.results, dataclasses.replace
    for k in range(len(results) * (len(results) > 1)):
        yield replace(program, results=results[k : k + 1])
    for k in reversed(range(len(lines))):
        if re.fullmatch(r" *i\d+ \+= 1", lines[k]):
            continue  # a while loop would never end without it
        end = next((j for j in range(k + 1, len(lines)) if _depth(lines[j]) <= _depth(lines[k])), len(lines))
        yield replace(program, lines=lines[:k] + lines[end:])
        if lines[k].endswith(":"):
            yield replace(program, lines=(*lines[:k], *(x[4:] for x in lines[k + 1 : end]), *lines[end:]))
    if results != ("rate",):
        yield replace(program, results=("rate",))
    for k, line in enumerate(lines):
        for simpler in _with_simpler_expression(line):
            yield replace(program, lines=(*lines[:k], simpler, *lines[k + 1 :]))


def _is_well_formed(program):
    try:
        with warnings.catch_warnings(action="ignore"):
            program.function()(*program.arguments())
    except (SyntaxError, NameError):
        return False
    except Exception:
        pass
    return True


def shrink(program, judge=disagreement, most_attempts=200):
    """A shorter program that `judge` faults in the same way."""
    kind = judge(program).split(":")[:2]
    attempts, skipped = 0, 0
    while attempts < most_attempts and skipped < len(candidates := list(_smaller(program))):
        candidate = candidates[skipped]
        if _is_well_formed(candidate):
            attempts += 1
            if (judge(candidate) or "").split(":")[:2] == kind:
                skipped = min(skipped, len(candidate.results) * (len(candidate.results) > 1))
                program = candidate
                continue
        skipped += 1
    return program
