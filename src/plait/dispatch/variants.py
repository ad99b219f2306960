"""One compiled form of a function: its guards, its native code and the building of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core.errors import CompileError
from plait.capture.core.guards import DISPATCH_FILE, Guards
from plait.capture.program import LOCK, Captured
from plait.dispatch import call_source, launching, pipeline, pipeline_cache
from plait.graph.partition.partitioner import Unpartitionable
from plait.ir import sizes
from plait.ir.graph import NOWHERE, OBJECT
from plait.ir.interpret import interpret
from plait.llvm import target
from plait.runtime import generated, ndarrays, systems
from plait.runtime.gpu.names import DeviceError

MISS = object()
Runner = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

# A child would inherit, for ever, the lock of a thread that is compiling. These handlers are registered after
# LLVM's, and so run before them: the locks are taken in the order in which compiling takes them.
systems.HOST.at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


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


def define(guards: Guards, body: Sequence[str], **names: Any) -> Runner:
    namespace = {**guards.namespace, "MISS": MISS, "div": sizes.floor_divide, **names}
    return generated.function(guards.source(body), DISPATCH_FILE, namespace)


def fallback_variant(captured: Captured, fall_back: Callable[..., Any]) -> Variant:
    guards, body = captured.outside.guards, ["return fall_back(error, function, args, kwargs)"]
    return Variant(define(guards, body, fall_back=fall_back, error=captured.error), guards, is_native=False)


def plain_variant(captured: Captured, checks_arguments_only: bool = False) -> Variant:
    """For a function that compiles, but would be slower for it."""
    guards = captured.outside.guards
    if checks_arguments_only:
        guards = Guards(guards.steps[: captured.guards_on_arguments], guards.namespace)
    return Variant(define(guards, ["return function(*args, **kwargs)"]), guards, has_effects=True)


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
        before = call_source.agreement_of_ranks(captured, options) if outside.sharding else []
        lowered = lowered or pipeline_cache.lower(
            graph, options, target.host(), outside.values, outside.sharding
        )
        program = lowered.program
        outside.assume(lowered.planning.assumptions)
        native, from_disk = options.backend.link(lowered.emitted, program, captured, symbols)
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
    body = call_source.body(captured, program, bool(calls), before)
    if has_effects:
        native = launching.guarded(native, captured)
    overlaps = any(len(param.regions) > 1 for param in graph.params if param.is_buffer)
    return Variant(
        define(outside.guards, body, native=native, empty=empty),
        outside.guards,
        from_disk,
        has_effects,
        overlaps + (not options.has_premises),
    )


def interpreted_variant(captured: Captured, interpret: Callable[..., list[Any]] = interpret) -> Variant:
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
        call_source.objects_line(captured),
        f"[{results}] = interpret(objects, {', '.join(inputs)})",
        *captured.lines,
        f"return {captured.result}",
    ]
    runner = define(outside.guards, call_source.with_epilogue(captured, body), interpret=run)
    return Variant(runner, outside.guards, has_effects=True)
