"""A generated module that calls its own functions through `call`, run plainly and compiled, and cut down."""

import abc
import ast
import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import io
import itertools
import linecache
import math
import os
import random
import re
import sys
import types
import warnings
from unittest import mock

import numpy as np

import plait
from generated.snapshots import first_difference, snapshot
from plait.dispatch import variants
from plait.dispatch.frames import running

_MODULE = "generated_script"
_MODULES = {x.__name__: x for x in (collections, contextlib, dataclasses, enum, functools, itertools, math)}
_MODULES |= {"abc": abc, "random": random, "types": types, "np": np, "awkward": os.getpid}
_MOST_LINES_RUN = 20_000
_COMPOUND = ast.BinOp | ast.BoolOp | ast.IfExp | ast.UnaryOp | ast.Call | ast.Tuple | ast.List
_file_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Script:
    seed: int
    source: str
    has_source: bool = True
    """Whether the compiler can read it."""
    is_native: bool = False
    """Native code under default settings, or else the graph interpreter with `strict=True`."""
    is_framed: bool = False
    """Whether it may fall back in either case, and compiles even the pieces that are too small to gain."""

    def __str__(self):
        how = "native, default settings" if self.is_native else "interpreted, strict"
        return f"# seed {self.seed}: {how}{', without source' * (not self.has_source)}\n{self.source}\n"


@dataclasses.dataclass(frozen=True)
class Verdict:
    fault: str | None = None
    refusal: str | None = None
    """Why some call was not compiled. A loud refusal is no fault."""


class _Stopped(BaseException):
    """The script can go no further."""


class _Run:
    """One run of a script, in a namespace of its own. After each call it notes all that can be observed."""

    def __init__(self, script):
        self.script, self.observed, self.results, self.raised = script, [], [], set()
        self.names = {"__name__": _MODULE, "call": self.call, **_MODULES}
        self.given, self.printed = set(self.names) | {"__builtins__", "__warningregistry__"}, io.StringIO()

    def observe(self):
        values = {name: value for name, value in self.names.items() if name not in self.given}
        values |= {"np.random": np.random.mtrand._rand, "random": random._inst, "np.geterr()": np.geterr()}
        return snapshot({"results": self.results, "printed": self.printed.getvalue(), **values}, _MODULE)

    def invoke(self, function, args, kwargs):
        return function(*args, **kwargs)

    def call(self, function, *args, **kwargs):
        """The result, or None after an exception."""
        result, outcome = None, "a result"
        try:
            result = self.invoke(function, args, kwargs)
            self.results.append(result)
        except Exception as error:
            outcome = type(error).__name__
            self.results.append(
                error.args if type(error).__module__ == _MODULE else None
            )  # other text may differ
            self.raised.add(type(error))
        self.observed.append({"the outcome": outcome} | self.observe())
        return result

    def run(self):
        file, source = f"<generated script {next(_file_numbers)}>", self.script.source + "\n"
        if self.script.has_source:
            linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        np.random.seed(0)
        random.seed(0)
        with (
            warnings.catch_warnings(record=True, action="always") as self.warnings,
            contextlib.redirect_stdout(self.printed),
            np.errstate(),
            mock.patch.object(sys, "unraisablehook", lambda _: None),
        ):
            try:
                exec(compile(source, file, "exec"), self.names)
            except _Stopped:
                pass
            except Exception as error:  # a statement between the calls
                self.raised.add(type(error))
                self.observed.append({"the script's exception": type(error).__name__})
            finally:
                linecache.cache.pop(file, None)
        return self


def _interpreted(captured, options):
    return variants.interpreted_variant(captured)


class _CompiledRun(_Run):
    def __init__(self, script):
        super().__init__(script)
        self.compiled, self.refusal, self.is_cut_short = {}, None, False

    def invoke(self, function, args, kwargs):
        if function not in self.compiled:
            self.compiled[function] = plait.jit(
                function, strict=not (self.script.is_native or self.script.is_framed)
            )
        before = self.observe()
        try:
            return self.compiled[function](*args, **kwargs)
        except plait.CompileError as error:
            self.refusal = self.refusal or error.cause
        if first_difference(self.observe(), before):  # refused part of the way through
            self.is_cut_short = True
            raise _Stopped
        return function(*args, **kwargs)

    def run(self):
        with contextlib.ExitStack() as patches:
            if not self.script.is_native:
                patches.enter_context(mock.patch.object(variants, "native_variant", _interpreted))
            if self.script.is_framed:
                patches.enter_context(
                    mock.patch.object(running, "_objection", lambda captured, *_: captured.error)
                )
            super().run()
        for warning in self.warnings:
            if issubclass(warning.category, plait.FallbackWarning):
                self.refusal = self.refusal or str(warning.message).splitlines()[0].split(": ", 1)[-1]
        return self


def judge_script(script):
    """After every call, the results so far, the printed text and the module must be as in plain Python."""
    plain = _Run(script).run()
    expected = plain.observed
    plain.names.clear()  # a generator that was left open must not finish in the middle of the next run
    gc.collect(0)
    compiled = _CompiledRun(script).run()
    for number, pair in enumerate(zip(compiled.observed, expected)):
        if difference := first_difference(*pair):
            return Verdict(f"after call {number}: {difference}", compiled.refusal)
    if len(compiled.observed) != len(expected) and not compiled.is_cut_short:
        return Verdict(f"the script: made {len(compiled.observed)} calls, not {len(expected)}")
    return Verdict(None, compiled.refusal)


def _is_well_formed(script):
    """Whether it still compiles, finds its names and ends."""
    lines_run, earlier = itertools.count(), sys.gettrace()

    def count(frame, event, _):
        if not frame.f_code.co_filename.startswith("<generated script"):
            return None
        if next(lines_run) > _MOST_LINES_RUN:
            raise _Stopped
        return count

    sys.settrace(count)
    try:
        raised = _Run(script).run().raised
    finally:
        sys.settrace(earlier)
    return next(lines_run) <= _MOST_LINES_RUN and not any(
        issubclass(kind, NameError | SyntaxError) for kind in raised
    )


def _simpler(node):
    """Lists of nodes to put in its place."""
    if isinstance(node, ast.stmt | ast.ExceptHandler):
        yield []
    if isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
        yield from filter(None, (node.body, getattr(node, "orelse", [])))
    # A remainder may be all that keeps a range or an exponent small.
    is_bound = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
    if isinstance(node, _COMPOUND) and not is_bound:
        yield from ([part] for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    if isinstance(node, ast.BinOp | ast.IfExp | ast.Call | ast.Subscript | ast.Attribute):
        yield [ast.Constant(1)]


def _smaller(source):
    """The source with one statement removed or one node simplified; outermost first."""
    tree = ast.parse(source)
    for parent in list(ast.walk(tree)):
        for field, old in list(ast.iter_fields(parent)):
            is_list = isinstance(old, list)
            for position, node in reversed(list(enumerate(old if is_list else [old]))):
                for new in _simpler(node):
                    if not is_list:
                        setattr(parent, field, new[0])
                    else:
                        rest = [*old[:position], *new, *old[position + 1 :]]
                        setattr(parent, field, rest or [ast.Pass()] * (field == "body"))
                    text = ast.unparse(tree)
                    setattr(parent, field, old)
                    yield text


def _kind_of(fault):
    return fault and re.sub(r"\[.*?\]|\d+", "", fault.partition(" is ")[0])


def shrink_script(script, find_fault, most_attempts=400):
    """A shorter script that `find_fault` faults in the same way."""
    kind = _kind_of(find_fault(script))
    script = dataclasses.replace(script, source=ast.unparse(ast.parse(script.source)))
    attempts, skipped, has_shrunk = 0, 0, False
    while attempts < most_attempts:
        for source in itertools.islice(_smaller(script.source), skipped, None):
            candidate = dataclasses.replace(script, source=source)
            if len(source) < len(script.source) and _is_well_formed(candidate):
                attempts += 1
                if _kind_of(find_fault(candidate)) == kind:
                    script, has_shrunk = candidate, True
                    break
            skipped += 1
        else:
            if not has_shrunk:
                break
            skipped, has_shrunk = 0, False
    return script
