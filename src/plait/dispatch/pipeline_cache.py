"""Keeps the outcome of the passes on disk, keyed on the prepared graph, so a warm start skips them.

Capture, narrowing and partitioning always run, so an entry cannot be stale. What only this process has, which
is the graph's parameters and the Python functions of its checks and calls, is stored as its position in the
graph.
"""

from __future__ import annotations

import dataclasses
import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.dispatch import pipeline
from plait.graph.partition.partitioner import Sharding
from plait.ir import maps, sizes
from plait.ir.graph import Block, Buffer, Type, Value
from plait.ir.primitives import Callee
from plait.ir.printer import Names
from plait.ir.sizes import Symbol
from plait.llvm.target import Target
from plait.loops.ir.expressions import Expr, Memory
from plait.loops.ir.statements import Statement
from plait.runtime import cache, installation, stack


class Fingerprint:
    """Everything about a graph that the passes can see, apart from where it came from."""

    def __init__(self, graph: Block) -> None:
        self.names, self.parts = Names(), list[str]()
        self.live: list[Any] = list(graph.params)
        self.block(graph)

    def block(self, block: Block) -> None:
        self.parts.append(self.defined(block.params))
        for op in block.ops:
            attributes = " ".join(f"{name}={self.text(value)}" for name, value in op.attrs.items())
            self.parts.append(f"{op.name} {self.used(op.inputs)} {attributes} {self.defined(op.outputs)}")
            for inner in op.blocks:
                self.block(inner)
        self.parts.append(f"yield {self.used(block.results)}")

    def used(self, values: list[Value]) -> str:
        return ",".join(map(self.names, values))

    def defined(self, values: list[Value]) -> str:
        return ";".join(f"{self.names(x)}:{self.text((x.type, x.lower, x.upper, x.hint))}" for x in values)

    def text(self, item: Any) -> str:
        if item is None or isinstance(item, int | str):
            return str(item)
        if isinstance(item, sizes.Poly):
            return self.names.size(item)
        if isinstance(item, tuple):
            return f"({','.join(map(self.text, item))})"
        if isinstance(item, Buffer):
            regions = tuple(map(self.names, sorted(item.regions, key=sizes.age)))
            return self.text((item.dtype, item.shape, item.strides, regions, item.growable))
        if isinstance(item, Type):
            return self.text(item.dtype) + self.text(item.shape)
        if isinstance(item, maps.IndexMap):
            return self.text((item.shape, item.indices, item.injective))
        if isinstance(item, np.dtype):
            return item.char
        if isinstance(item, np.ndarray):
            return self.text((item.dtype, item.shape, item.tobytes().hex()))
        self.live.append(item)
        if not isinstance(item, Callee):
            return "?"
        effects = item.has_effect, item.written, item.may_raise
        return self.text((item.size_count, *effects, item.role, item.routine, item.parameters))


class _Writer(pickle.Pickler):
    """Of what the sites and results mention, only dtypes, shapes and identities are needed again."""

    positions: dict[int, int]

    def persistent_id(self, item: Any) -> int | None:
        return self.positions.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Value):
            return Value, (item.type,)
        if isinstance(item, Expr):
            return Expr, ("constant", item.dtype, (), None, ())
        if isinstance(item, Memory):
            return Memory, (item.dtype, item.space)
        if isinstance(item, Statement):
            return type(item), tuple(getattr(item, x.name) for x in dataclasses.fields(item) if not x.kw_only)
        if isinstance(item, sizes.Poly):
            return sizes.Poly, (item.terms,)
        if isinstance(item, sizes.Apply):
            return sizes.Apply, (item.kind, item.left, item.right, sizes.Symbol())
        return (sizes.Symbol, ()) if isinstance(item, sizes.Symbol) else NotImplemented


class _Reader(pickle.Unpickler):
    live: list[Any]

    def persistent_load(self, position: int) -> Any:
        return self.live[position]


@stack.with_room
def lower(
    graph: Block,
    options: pipeline.Options,
    target: Target,
    values: Mapping[Symbol, int],
    sharding: Sharding | None = None,
) -> pipeline.Lowered:
    """As `pipeline.lower`, but the program may have only its constants and results."""
    passes = pipeline.Passes(graph, options, target, None, sharding, values)
    prepared = passes.prepare()
    if not options.backend.is_cached:
        return passes.finish()
    fingerprint = Fingerprint(prepared)
    assumed = fingerprint.text(tuple(passes.planning.assumptions))
    key = cache.key(installation.DIGEST, *map(str, passes.settings), assumed, *fingerprint.parts)
    if (stored := cache.read(key)) is not None:
        reader = _Reader(io.BytesIO(stored))
        reader.live = fingerprint.live
        found: pipeline.Lowered = reader.load()
        return found
    program, emitted, planning = lowered = passes.finish()
    writer = _Writer(file := io.BytesIO())
    writer.positions = {id(item): position for position, item in enumerate(fingerprint.live)}
    kept = dataclasses.replace(program, params=[], body=(), slots={})
    writer.dump(pipeline.Lowered(kept, emitted, dataclasses.replace(planning, values={}, declined=[])))
    cache.write(key, file.getvalue())
    return lowered
