"""Runs the graph IR on NumPy. It is the reference for what each primitive means."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.builder import convert
from plait.ir.elementwise import ELEMENTWISE, identity
from plait.ir.graph import OBJECT, Block, Op, Value
from plait.ir.sizes import Shape, Size, Symbol


def _floor_divide(left: Any, right: Any) -> Any:
    return np.floor_divide(np.asarray(left, np.int64), right)


_APPLY: dict[str, Any] = {"div": _floor_divide, "min": np.minimum, "max": np.maximum}


def _evaluate(size: Size, values: Mapping[Symbol, Any]) -> Any:
    result: Any = np.int64(0)
    for monomial, factor in sizes.terms_of(size).items():
        term: Any = np.int64((factor + 2**63) % 2**64 - 2**63)
        for atom in monomial:
            if isinstance(atom, Symbol):
                term = term * values[atom]
            else:
                term = term * _APPLY[atom.kind](_evaluate(atom.left, values), _evaluate(atom.right, values))
        result = result + term
    return result


class _Growable:
    def __init__(self, dtype: dtypes.DType) -> None:
        self.array = np.empty(0, dtype)


class Interpreter:
    def __init__(self) -> None:
        self.values: dict[Symbol, Any] = {}

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(int(_evaluate(extent, self.values)) for extent in shape)

    def get(self, value: Value) -> Any:
        held = self.values[value]
        return held.array if isinstance(held, _Growable) else held

    def positions(self, op: Op, lookups: Sequence[Value]) -> tuple[Any, ...]:
        shape = self.shape(op.map.shape)
        self.values.update(zip(maps.AXES, np.indices(shape, sparse=True)))
        self.values.update(zip(maps.LOOKUPS, map(self.get, lookups)))
        return tuple(np.broadcast_to(_evaluate(index, self.values), shape) for index in op.map.indices)

    def elements(self, op: Op) -> tuple[Any, tuple[Any, ...]]:
        """The base of an access, and the index arrays into it."""
        base, index = self.get(op.inputs[0]), self.positions(op, primitives.lookups(op))
        if not index:
            return np.asarray(base)[None], (np.zeros(self.shape(op.map.shape), int),)
        assert all((positions >= 0).all() for positions in index), f"a negative index at {op.location}"
        return base, index

    def block(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        self.values.update(zip(block.params, arguments, strict=True))
        for op in block.ops:
            results = self.run(op, [self.get(value) for value in op.inputs])
            for output, result in zip(op.outputs, results, strict=True):
                plain = output.is_buffer or output.type == OBJECT
                self.values[output] = result if plain else np.asarray(result, output.dtype)
        return [self.get(value) for value in block.results]

    def loop(self, op: Op, go: Any, *carries: Any) -> list[Any]:
        count = op.attrs["count"]
        done = 0
        for iteration in itertools.count() if count is None else range(self.shape((count,))[0]):
            if not go:
                break
            go, *carries = self.block(op.blocks[0], [np.int64(iteration), *carries])  # type: ignore[assignment]
            done += 1
        return [done, *carries]

    def call(self, op: Op, inputs: list[Any]) -> list[Any]:
        callee = op.attrs["callee"]
        results = callee.run(*inputs)
        arrays = op.outputs[callee.size_count :]
        extents = {
            sizes.as_symbol(size): extent
            for output, result in zip(arrays, results)
            if output.shape
            for size, extent in zip(output.shape, result.shape)
        }
        copies = [x if output.type == OBJECT else np.array(x) for output, x in zip(arrays, results)]
        return [extents[output] for output in op.outputs[: callee.size_count]] + copies

    def run(self, op: Op, inputs: list[Any]) -> Sequence[Any]:
        attrs = op.attrs
        if op.name in ELEMENTWISE:
            # NumPy has shortcuts for scalar operands that round differently.
            arrays = (np.array(x, ndmin=1) for x in np.broadcast_arrays(*inputs))
            return [ELEMENTWISE[op.name].evaluate(*arrays).reshape(np.broadcast(*inputs).shape)]
        match op.name:
            case "constant":
                return [attrs["value"]]
            case "index":
                return self.positions(op, ())
            case "relayout":
                return inputs
            case "cast":
                return [convert(inputs[0], attrs["dtype"])]
            case "view" | "read":
                base, index = self.elements(op)
                return [base[index]]
            case "reduce":
                dtype = inputs[0].dtype
                wide = dtypes.FLOAT32 if dtype in dtypes.HALVES else dtype
                start = identity(attrs["op"], wide)
                return [
                    getattr(np, attrs["op"]).reduce(
                        inputs[0].astype(wide), attrs["axes"], wide, initial=start
                    )
                ]
            case "scan":
                return [getattr(np, attrs["op"]).accumulate(inputs[0], attrs["axis"], inputs[0].dtype)]
            case "matmul":
                return [np.matmul(*inputs)]
            case "buffer":
                if attrs["growable"]:
                    return [_Growable(op.output.dtype)]
                return [
                    np.array(inputs[0]) if inputs else np.zeros(self.shape(op.output.shape), op.output.dtype)
                ]
            case "choose":
                return [inputs[1 + int(inputs[0])]]
            case "capacity":
                return [len(inputs[0])]
            case "reserve":
                missing = self.shape((attrs["count"],))[0] - len(inputs[0])
                if missing > 0:
                    self.values[op.inputs[0]].array = np.pad(inputs[0], (0, max(missing, len(inputs[0]))))
            case "write":
                base, index = self.elements(op)
                if attrs["combine"]:
                    getattr(np, attrs["combine"]).at(base, index, np.broadcast_to(inputs[1], index[0].shape))
                else:
                    base[index] = inputs[1]
            case "check":
                if not inputs[0]:
                    raise attrs["failure"](*(detail[()] for detail in map(np.asarray, inputs[1:])))
            case "if":
                return self.block(op.blocks[0 if inputs[0] else 1])
            case "loop":
                return self.loop(op, *inputs)
            case "call":
                return self.call(op, inputs)
            case _:
                raise KeyError(f"unknown primitive {op.name}")
        return []


def interpret(program: Block, arguments: Sequence[Any]) -> list[Any]:
    """Buffer arguments are changed in place."""
    with np.errstate(all="ignore"):
        return Interpreter().block(program, arguments)
