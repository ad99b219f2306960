"""The Python source that follows a variant's guards: it makes the native call, and builds the result."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

import numpy as np

from plait.capture.program import Captured
from plait.dispatch import pipeline, pipeline_cache
from plait.ir import sizes
from plait.ir.graph import OBJECT
from plait.loops.ir.statements import Program
from plait.mesh import agreement, world
from plait.runtime import recycling


def objects_line(captured: Captured) -> str:
    pairs = (f"{key}: {source}" for key, source in enumerate(captured.outside.objects))
    return "objects = {" + ", ".join(pairs) + "}"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def with_epilogue(captured: Captured, lines: Sequence[str]) -> list[str]:
    outside = captured.outside
    if not (last := [*outside.epilogue, *outside.flushes]):
        return list(lines)
    return [*outside.prologue, "try:", *_indented(lines), "finally:", *_indented(last)]


def body(captured: Captured, program: Program, has_calls: bool, before: Sequence[str] = ()) -> list[str]:
    """It calls `native`, and allocates with `empty`."""
    outside, gives_objects = captured.outside, any(x.dtype == OBJECT.dtype for x, _ in program.results)
    has_objects = bool(has_calls or gives_objects or outside.objects or outside.sharding)
    return with_epilogue(
        captured, [*before, *_launch(captured, program, has_objects), f"return {captured.result}"]
    )


def _launch(captured: Captured, program: Program, has_objects: bool) -> list[str]:
    """Makes the call, and builds its result."""
    outside, constant = captured.outside, captured.outside.guards.constant
    lines, fetches = [objects_line(captured)] * has_objects, []
    kept = captured.resident_results
    for position, (memory, shape) in enumerate(program.results):
        if shape is None:
            lines.append(f"r{position} = [{constant(memory.dtype)}, None]")
            fetches.append(f"r{position} = r{position}[1]")
            continue
        dtype = np.dtype(np.int64) if memory.dtype == OBJECT.dtype else memory.dtype
        extents = "".join(", " + outside.text(extent) for extent in shape)
        is_large = sizes.estimate(*shape) * dtype.itemsize >= recycling.SMALLEST_BYTES
        empty = constant(recycling.allocator()) if is_large else "empty"
        if position in kept:
            lines.append(f"r{position} = [None, empty({constant(dtype)}{extents})]")
            fetches.append(f"r{position} = r{position}[1]")
            continue
        lines.append(f"r{position} = {empty}({constant(dtype)}{extents})")
        fetches += [f"r{position} = objects[r{position}.item()]"] * (memory.dtype == OBJECT.dtype)
    operands = ", ".join(
        [
            "objects" if has_objects else "None",
            *outside.inputs,
            *(constant(array) for array, _ in program.constants),
            *(f"r{k}" for k in range(len(program.results))),
        ]
    )
    call = [f"if native({operands}): return MISS"]
    if outside.sharding and outside.sharding.mesh.size > 1:
        note_failure = constant(world.world().note_failure)
        call = ["try:", *_indented(call), f"except BaseException: {note_failure}(); raise"]
    if not captured.written_back or outside.sharding:
        return [*lines, *call, *fetches, *_sharded_results(captured), *captured.lines]
    # Python handles a Ctrl-C as soon as the call returns. A defaultdict notes the return before that, so the
    # caller's objects can still be brought into line with the arrays.
    memo = f"ended = {constant(collections.defaultdict)}({constant(functools.partial)}(native, {operands}))"
    call = ["if ended[0]: return MISS", *fetches, *["ended[1] = 0"] * bool(fetches), *captured.lines]
    again = [f"if ended.get({int(bool(fetches))}) == 0:", *_indented(captured.lines), "raise"]
    return [*lines, memo, "try:", *_indented(call), "except BaseException:", *_indented(again)]


def agreement_of_ranks(captured: Captured, options: pipeline.Options) -> list[str]:
    """The line that makes sure that every rank is about to run this same program."""
    graph, sharding = captured.graph, captured.outside.sharding
    assert graph is not None and sharding is not None
    if sharding.mesh.size == 1:
        return []
    identity = (
        pipeline_cache.Fingerprint(graph).parts,
        options.precision,
        options.fastmath,
        options.is_for_cpu,
    )
    check = agreement.same_program(graph, sharding.mesh, sharding.params, identity)
    return [f"{captured.outside.guards.constant(check)}()"]


def _sharded_results(captured: Captured) -> list[str]:
    sharding, constant = captured.outside.sharding, captured.outside.guards.constant
    if sharding is None:
        return []
    kind, results = constant(sharding.array_type), enumerate(sharding.results)
    return [f"r{k} = {kind}(r{k}, {constant(x[0])}, {x[1]})" for k, x in results if x]
