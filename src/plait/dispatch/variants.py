"""One compiled form of a function: its guards, its native code and the building of its result."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.backends.cpu.link import link
from plait.backends.gpu import link as gpu
from plait.backends.gpu.program import Emitted as EmittedForGpu
from plait.capture.core.errors import CompileError
from plait.capture.core.guards import Guards
from plait.capture.program import LOCK, Captured
from plait.dispatch import launching, pipeline, pipeline_cache
from plait.graph.partition.partitioner import Unpartitionable
from plait.ir import sizes
from plait.ir.graph import NOWHERE, OBJECT
from plait.ir.interpret import interpret
from plait.llvm import target
from plait.loops.ir.statements import Program
from plait.mesh import agreement, world
from plait.runtime import ndarrays, recycling
from plait.runtime.gpu.names import DeviceError

MISS = object()
Runner = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

# A child would inherit, for ever, the lock of a thread that is compiling. These handlers are registered after
# LLVM's, and so run before them: the locks are taken in the order in which compiling takes them.
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


@dataclass
class Variant:
    run: Runner
    """Gives MISS, having done nothing, unless the variant applies."""
    guards: Guards
    from_disk: bool = False
    has_effects: bool = False
    caution: int = 0
    """How much it allows for that seldom happens."""
    is_native: bool = True


def _define(guards: Guards, body: Sequence[str], **names: Any) -> Runner:
    namespace = {**guards.namespace, "MISS": MISS, "div": sizes.floor_divide, **names}
    exec(compile(guards.source(body), "<plait dispatch>", "exec"), namespace)
    run: Runner = namespace.pop("run")  # or it would be in a cycle, and outlive its variant
    return run


def fallback_variant(captured: Captured, fall_back: Callable[..., Any]) -> Variant:
    guards = captured.outside.guards
    run = _define(
        guards, ["return fall_back(error, function, args, kwargs)"], fall_back=fall_back, error=captured.error
    )
    return Variant(run, guards, is_native=False)


def _objects(captured: Captured) -> str:
    pairs = (f"{key}: {source}" for key, source in enumerate(captured.outside.objects))
    return "objects = {" + ", ".join(pairs) + "}"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _with_epilogue(captured: Captured, lines: Sequence[str]) -> list[str]:
    outside = captured.outside
    if not (last := [*outside.epilogue, *outside.flushes]):
        return list(lines)
    return [*outside.prologue, "try:", *_indented(lines), "finally:", *_indented(last)]


def _launch(captured: Captured, program: Program, has_calls: bool) -> list[str]:
    """Makes the call, and builds its result."""
    outside, constant = captured.outside, captured.outside.guards.constant
    lines, fetches = [_objects(captured)] * has_calls, []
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
            "objects" if has_calls else "None",
            *outside.inputs,
            *(constant(array) for array, _ in program.constants),
            *(f"r{k}" for k in range(len(program.results))),
        ]
    )
    call = [f"if native({operands}): return MISS"]
    if outside.sharding and outside.sharding.mesh.size > 1:
        note_failure = constant(world.world().note_failure)
        call = ["try:", *_indented(call), f"except BaseException: {note_failure}(); raise"]
    if not captured.writes_back or outside.sharding:
        return [*lines, *call, *fetches, *_sharded_results(captured), *captured.lines]
    # Python handles a Ctrl-C as soon as the call returns. A defaultdict notes the return before that, so the
    # caller's objects can still be brought into line with the arrays.
    memo = f"ended = {constant(collections.defaultdict)}({constant(functools.partial)}(native, {operands}))"
    call = ["if ended[0]: return MISS", *fetches, *["ended[1] = 0"] * bool(fetches), *captured.lines]
    again = [f"if ended.get({int(bool(fetches))}) == 0:", *_indented(captured.lines), "raise"]
    return [*lines, memo, "try:", *_indented(call), "except BaseException:", *_indented(again)]


def _agreement(captured: Captured, options: pipeline.Options) -> list[str]:
    """The line that makes sure that every rank is about to run this same program."""
    graph, sharding = captured.graph, captured.outside.sharding
    assert graph is not None and sharding is not None
    if sharding.mesh.size == 1:
        return []
    identity = pipeline_cache.Fingerprint(graph).parts, options.precision, options.fastmath, not options.gpu
    check = agreement.same_program(graph, sharding.mesh, sharding.params, identity)
    return [f"{captured.outside.guards.constant(check)}()"]


def _sharded_results(captured: Captured) -> list[str]:
    sharding, constant = captured.outside.sharding, captured.outside.guards.constant
    if sharding is None:
        return []
    kind, results = constant(sharding.array_type), enumerate(sharding.results)
    return [f"r{k} = {kind}(r{k}, {constant(x[0])}, {x[1]})" for k, x in results if x]


def resident_operands(captured: Captured, program: Program) -> frozenset[int]:
    """The positions, in the native call, of the arrays that live on a GPU."""
    first = len(program.constants) + len(captured.outside.inputs)
    return frozenset([*captured.outside.resident_inputs, *(first + k for k in captured.resident_results)])


def _linked(
    captured: Captured, options: pipeline.Options, lowered: pipeline.Lowered, symbols: dict[str, int] | None
) -> tuple[Callable[..., int], bool]:
    if options.gpu is None:
        return link(lowered.emitted, symbols)
    assert isinstance(lowered.emitted, EmittedForGpu)
    kept = resident_operands(captured, lowered.program)
    return gpu.link(lowered.emitted, options.gpu, symbols, captured.outside.resident_type, kept)


def native_variant(
    captured: Captured,
    options: pipeline.Options,
    lowered: pipeline.Lowered | None = None,
    symbols: dict[str, int] | None = None,
) -> Variant:
    """`lowered` is the outcome of the passes, if they have been run, and `symbols` what it must link to."""
    graph, outside = captured.graph, captured.outside
    assert graph is not None
    options = options.for_arrays_on(outside.device)
    calls = [op.attrs["callee"] for op in graph.walk() if op.name == "call"]
    has_effects = (
        outside.writes_arrays or outside.sharding is not None or any(callee.has_effect for callee in calls)
    )
    try:
        before = _agreement(captured, options) if outside.sharding else []
        if lowered is None and outside.sharding:
            lowered = pipeline.lower(graph, options, target.host(), None, outside.sharding, outside.values)
        lowered = lowered or pipeline_cache.lower(graph, options, target.host(), outside.values)
        program = lowered.program
        outside.assume(lowered.planning.assumptions)
        native, from_disk = _linked(captured, options, lowered, symbols)
        empty = ndarrays.routines().empty
    except (CompileError, DeviceError, MemoryError):
        raise
    except Unpartitionable as error:
        raise CompileError(*error.args) from None
    except Exception as error:
        location = next((op.location for op in graph.ops if op.location.line), NOWHERE)
        cause = f"Plait failed to compile this function ({type(error).__name__}: {error})"
        raise CompileError(
            cause, "this is a fault in Plait; until it is mended, leave the function uncompiled", location
        ) from error
    has_calls = bool(calls or outside.objects or outside.sharding) or any(
        memory.dtype == OBJECT.dtype for memory, _ in program.results
    )
    body = _with_epilogue(
        captured, [*before, *_launch(captured, program, has_calls), f"return {captured.result}"]
    )
    if has_effects:
        native = launching.guarded(native, captured)
    overlaps = any(len(param.regions) > 1 for param in graph.params if param.is_buffer)
    return Variant(
        _define(outside.guards, body, native=native, empty=empty),
        outside.guards,
        from_disk,
        has_effects,
        overlaps + (not options.has_premises),
    )


def interpreted_variant(captured: Captured) -> Variant:
    """The same program on the graph interpreter, which separates a fault in capture from one further on."""
    graph, outside = captured.graph, captured.outside
    assert graph is not None

    def run(objects: dict[int, Any], *inputs: Any) -> list[Any]:
        arguments = [
            objects[x] if param.type == OBJECT else np.asarray(x, param.dtype) if not param.is_buffer else x
            for param, x in zip(graph.params, inputs)
        ]
        results = interpret(graph, arguments)
        return [
            x if value.type == OBJECT else np.array(x, order="C") for value, x in zip(graph.results, results)
        ]

    inputs = [outside.in_memory_order.get(name, name) for name in outside.inputs]
    results = "".join(f"r{k}, " for k in range(len(graph.results)))
    body = [
        _objects(captured),
        f"[{results}] = interpret(objects, {', '.join(inputs)})",
        *captured.lines,
        f"return {captured.result}",
    ]
    runner = _define(outside.guards, _with_epilogue(captured, body), interpret=run)
    return Variant(runner, outside.guards, has_effects=True)
