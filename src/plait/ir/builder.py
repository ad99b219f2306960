"""Appends operations to a block, folding constants and sharing equal operations as it goes."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.dtypes import BOOL, INT64, DType
from plait.ir.elementwise import ELEMENTWISE, identity
from plait.ir.graph import INDEX, NOWHERE, Block, Location, Op, Type, Value, constant_of, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size, Symbol

UNBOUNDED = sizes.INT64_MAX
"""The extent of a growable buffer."""
_EXACT = {
    "add_overflows": operator.add,
    "subtract_overflows": operator.sub,
    "multiply_overflows": operator.mul,
}


def convert(array: Any, dtype: DType) -> Any:
    array = np.asarray(array)
    if array.dtype == dtype:
        return array.astype(dtype)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return array.astype(dtype)


class _Scope:
    """An open block, and what is known to be computed in it."""

    def __init__(self, block: Block, repeats: bool) -> None:
        self.block, self.repeats = block, repeats
        self.computed: dict[Any, Op] = {}


class Builder:
    def __init__(self) -> None:
        self.program = Block()
        self.location: Location = NOWHERE
        self._scopes = [_Scope(self.program, repeats=False)]
        self.undos: list[Callable[[], Any]] = []
        """How to take back changes that were made outside the graph: see `provisional`."""
        self._versions: dict[Symbol, int] = {}
        self._lasting: set[Op] = set()

    @property
    def block(self) -> Block:
        return self._scopes[-1].block

    def open_blocks(self) -> list[Block]:
        return [scope.block for scope in self._scopes]

    def loops_since(self, block: Block) -> list[Block]:
        """The bodies of the loops that have been opened inside this open block."""
        if block is self.block:
            return []
        return [scope.block for scope in self._scopes[self.open_blocks().index(block) + 1 :] if scope.repeats]

    @contextmanager
    def inside(self, block: Block, repeats: bool = False) -> Iterator[Block]:
        """Append to a nested block. `repeats` says that it is the body of a loop."""
        self._scopes.append(_Scope(block, repeats))
        try:
            yield block
        finally:
            self._scopes.pop()

    @contextmanager
    def back_in(self, block: Block) -> Iterator[None]:
        """Append to an enclosing block, ahead of the operation that is being built in it."""
        scopes = self._scopes
        self._scopes = scopes[: self.open_blocks().index(block) + 1]
        try:
            yield
        finally:
            self._scopes = scopes

    @contextmanager
    def for_good(self) -> Iterator[None]:
        """Append to the program itself, with effects that `provisional` does not take back."""
        start = len(self.program.ops)
        with self.back_in(self.program):
            yield
        self._lasting.update(self.program.ops[start:])

    @contextmanager
    def provisional(self) -> Iterator[None]:
        """If the code inside raises, take back the effects that it has appended to this block."""
        scope = self._scopes[-1]
        start, first_undo = len(scope.block.ops), len(self.undos)
        try:
            yield
        except Exception:
            while len(self.undos) > first_undo:
                self.undos.pop()()
            # The rest is dead code, apart from constants and buffers made on behalf of older values.
            effects = {
                op
                for op in scope.block.ops[start:]
                if op.blocks or op.name in ("call", "check") or not op.outputs
            }
            undone = effects - self._lasting
            for op in scope.block.ops[start:]:
                if any(value.op in undone for value in op.uses()):
                    undone.add(op)
            scope.block.ops[start:] = [op for op in scope.block.ops[start:] if op not in undone]
            scope.computed = {key: op for key, op in scope.computed.items() if op not in undone}
            raise

    def append(
        self,
        name: str,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        outputs: Sequence[Value],
        blocks: Sequence[Block] = (),
    ) -> Op:
        op = Op(name, inputs, attrs, outputs, self.location, blocks)
        self.block.ops.append(op)
        # Its blocks count too, as the reads for its inputs may have been appended after they were built.
        if blocks or name in primitives.WRITERS:
            for region in primitives.written_regions([op]):
                self._versions[region] = self._versions.get(region, 0) + 1
        return op

    def _shared(self, name: str, inputs: Sequence[Value], attrs: dict[str, Any], key: Any) -> Op:
        key = (name, *inputs, key)
        for scope in reversed(self._scopes):
            if key in scope.computed:
                return scope.computed[key]
            if scope.repeats and name == "read":
                break  # the rest of the loop's body may yet write the buffer
        type = primitives.result_type(name, inputs, attrs)
        op = self._scopes[-1].computed[key] = self.append(name, inputs, attrs, [Value(type)] if type else [])
        return op

    def _pure(self, name: str, inputs: Sequence[Value], **attrs: Any) -> Value:
        return self._shared(name, inputs, attrs, tuple(attrs.values())).output

    def emit(self, name: str, inputs: Sequence[Value], attrs: dict[str, Any]) -> list[Value]:
        """Any primitive without blocks, other than `call`, by its name."""
        if name in ELEMENTWISE:
            return [self.apply(name, *inputs)]
        result = getattr(self, name)(*inputs, **attrs)
        return [] if result is None else [result]

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        array = np.asarray(value) if dtype is None else convert(value, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if array.ndim:
            return self._shared("constant", [], {"value": array}, key).output
        if known := self._scopes[0].computed.get(("constant", key)):
            return known.output
        with self.back_in(self.program):
            return self._shared("constant", [], {"value": array}, key).output

    def full(self, shape: Shape, value: Any, dtype: DType) -> Value:
        return self.broadcast(self.constant(value, dtype), shape)

    def index(self, map: IndexMap) -> Value:
        if not sizes.symbols(map.indices[0]) & maps.PLACEHOLDERS:
            return self.broadcast(self.size(map.indices[0]), map.shape)
        return self._pure("index", [], map=map)

    def iota(self, shape: Shape, axis: int = 0) -> Value:
        return self.index(IndexMap(shape, (maps.AXES[axis].size,)))

    def size(self, size: Size) -> Value:
        """A size as an int64 scalar."""
        if isinstance(size, int):
            return self.constant(np.int64(size))
        symbol = sizes.as_symbol(size)
        return symbol if isinstance(symbol, Value) else self._pure("index", [], map=IndexMap((), (size,)))

    def apply(self, name: str, *operands: Value) -> Value:
        shape = next(filter(None, [operand.type.shape for operand in operands]), ())
        inputs = [uniform(operand) or operand for operand in operands] if shape else list(operands)
        known = [constant_of(operand) for operand in inputs]
        if all(value is not None for value in known):
            with np.errstate(all="ignore"):
                folded = ELEMENTWISE[name].evaluate(*(np.array([value]) for value in known))[0]
            return self.full(shape, folded, ELEMENTWISE[name].result(inputs[-1].dtype))
        return self.broadcast(self._simplified(name, inputs, known) or self._pure(name, inputs), shape)

    def _simplified(self, name: str, inputs: list[Value], known: list[Any]) -> Value | None:
        if name == "where" and (known[0] is not None or inputs[1] is inputs[2]):
            return inputs[1] if known[0] else inputs[2]
        if name in ("bitwise_and", "bitwise_or") and inputs[0].dtype == BOOL:
            for position, value in enumerate(known):
                if value is not None:
                    return inputs[1 - position if value == (name == "bitwise_and") else position]
        if name == "invert" and (inner := inputs[0].made_by("invert")):
            return inner.inputs[0]
        is_division = name in ("floor_divide", "remainder") and inputs[0].dtype.kind in "iu"
        if is_division and (divisor := int(known[1] or 0)) > 0 and divisor.bit_count() == 1:
            if name == "remainder":
                return self.apply("bitwise_and", inputs[0], self.constant(divisor - 1, inputs[0].dtype))
            return self.apply(
                "right_shift", inputs[0], self.constant(divisor.bit_length() - 1, inputs[0].dtype)
            )
        if name == "scale" and known[0] is not None and known[0] != 0:
            return self.apply("multiply", *inputs)
        if name in ("multiply", "scale") and inputs[0].dtype.kind != "c":
            for position, value in enumerate(known):
                if value is not None and value == 1:
                    return inputs[1 - position]
        if name in _EXACT and inputs[0].type == inputs[1].type == INDEX:
            return self.constant(False) if sizes.fits(_EXACT[name](*map(size_of, inputs))) else None
        if name == "where" and inputs[1].dtype.kind in "iu" and (test := inputs[0].made_by("less")):
            order = {(*test.inputs,): "minimum", (*test.inputs[::-1],): "maximum"}.get((*inputs[1:],))
            return self.apply(order, *inputs[1:]) if order and not inputs[0].shape else None
        if name in ("less", "less_equal", "equal", "not_equal") and inputs[0].type == inputs[1].type == INDEX:
            verdict = compare_sizes(name, size_of(inputs[0]), size_of(inputs[1]))
            return None if verdict is None else self.constant(verdict)
        return None

    def bound(self, value: Value, lower: Size, upper: Size | None = None) -> None:
        """Note what is known here of an integer. That may not hold in an outer block, which may share it."""
        if value.op is not None and value.op in reversed(self.block.ops):
            value.lower, value.upper = lower, upper

    def compare(self, name: str, left: Size, right: Size) -> Value:
        verdict = compare_sizes(name, left, right)
        return (
            self.apply(name, self.size(left), self.size(right)) if verdict is None else self.constant(verdict)
        )

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if scalar := uniform(x):
            return self.broadcast(self.cast(scalar, dtype), x.shape)
        if op := x.made_by("constant"):
            return self.constant(op.attrs["value"], dtype)
        if (op := x.made_by("cast")) and op.inputs[0].dtype == dtype and _is_lossless(dtype, x.dtype):
            return op.inputs[0]
        result = self._pure("cast", [x], dtype=dtype)
        if result.type == INDEX and x.dtype.itemsize < 8 and x.dtype.kind in "biu":
            limits = (0, 1) if x.dtype == BOOL else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
            result.lower, result.upper = limits
        return result

    def view(self, x: Value, *lookups: Value, map: IndexMap) -> Value:
        if not lookups and map.is_identity(x.shape):
            return x
        if (op := x.made_by("view")) and len(op.inputs) == 1:
            return self.view(op.inputs[0], *lookups, map=op.map.then(map))
        if not x.shape:
            return self._pure("view", [x], map=maps.spread(map.shape, ())) if map.shape else x
        if (op := x.made_by("index")) and not lookups:
            return self.index(op.map.then(map))
        if (op := x.made_by("constant")) and not map.shape and not sizes.all_symbols(map.indices):
            array = op.attrs["value"]
            if all(0 <= position < extent for position, extent in zip(map.indices, array.shape)):  # type: ignore[operator]
                return self.constant(array[map.indices])
        return self._pure("view", [x, *lookups], map=map)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """A scalar spread over `shape`; anything else is taken to have that shape already."""
        return self.view(x, map=maps.spread(shape, ())) if shape and not x.shape else x

    def reshape(self, x: Value, shape: Shape) -> Value:
        return self.view(x, map=maps.reshape(x.shape, shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.view(x, map=maps.transpose(x.shape, order))

    def swap_last(self, x: Value) -> Value:
        rank = len(x.shape)
        return self.transpose(x, [*range(rank - 2), rank - 1, rank - 2])

    def reduce(self, x: Value, op: str, axes: Sequence[int]) -> Value:
        if not axes:
            return x
        if (known := x.made_by("constant")) and x.dtype.kind in "biu":  # so that `np.prod(shape)` is a size
            start = identity(op, x.dtype)
            return self.constant(
                getattr(np, op).reduce(known.attrs["value"], tuple(axes), x.dtype, initial=start)
            )
        return self._pure("reduce", [x], op=op, axes=tuple(sorted(axes)))

    def scan(self, x: Value, op: str, axis: int) -> Value:
        return self._pure("scan", [x], op=op, axis=axis)

    def matmul(self, left: Value, right: Value) -> Value:
        return self._pure("matmul", [left, right])

    def relayout(self, x: Value, names: tuple[str | None, ...], is_gather: bool = False) -> Value:
        return self._pure("relayout", [x], names=names, is_gather=is_gather)

    def arithmetic(self, size: Size, arrays: Mapping[Symbol, Value]) -> Value:
        """A size as elementwise operations, with some of its symbols standing for int64 arrays."""
        if not sizes.symbols(size) & arrays.keys():
            return self.size(size)
        total = self.size(0)
        for monomial, factor in sizes.ordered_terms(size):
            term = self.size(factor)
            for atom in monomial:
                if isinstance(atom, sizes.Apply):
                    name = {"div": "floor_divide", "min": "minimum", "max": "maximum"}[atom.kind]
                    part = self.apply(name, *(self.arithmetic(x, arrays) for x in (atom.left, atom.right)))
                else:
                    part = arrays.get(atom) or self.size(atom.size)
                term = self.apply("multiply", term, part)
            total = self.apply("add", total, term)
        return total

    def buffer(self, initial: Value | None = None, type: Type | None = None, growable: bool = False) -> Value:
        attrs = {"type": initial.type if initial else type, "growable": growable}
        inputs = [initial] if initial else []
        result = primitives.result_type("buffer", inputs, attrs)
        assert result is not None
        return self.append("buffer", inputs, attrs, [Value(result)]).output

    def growable(self, dtype: DType) -> Value:
        return self.buffer(type=Type(dtype, (UNBOUNDED,)), growable=True)

    def choose(self, number: Value, *buffers: Value) -> Value:
        known = constant_of(number)
        return self._pure("choose", [number, *buffers]) if known is None else buffers[known]

    def reserve(self, buffer: Value, count: Size) -> None:
        self.append("reserve", [buffer], {"count": count}, [])

    def capacity(self, buffer: Value) -> Value:
        return self.append("capacity", [buffer], {}, [Value(INDEX, lower=0)]).output

    def read(self, buffer: Value, *lookups: Value, map: IndexMap | None = None) -> Value:
        map = map or maps.identity(buffer.shape)
        version = sum(self._versions.get(region, 0) for region in buffer.regions)
        return self._shared("read", [buffer, *lookups], {"map": map}, (map, version)).output

    def write(
        self,
        buffer: Value,
        x: Value,
        *lookups: Value,
        map: IndexMap | None = None,
        combine: str | None = None,
    ) -> None:
        map = map or maps.identity(buffer.shape)
        if combine is None and not lookups and (source := x.made_by("read")):
            version = sum(self._versions.get(region, 0) for region in buffer.regions)
            if self._scopes[-1].computed.get(("read", buffer, (map, version))) is source:
                return  # the second half of `a[i] += b`
        self.append("write", [buffer, uniform(x) or x, *lookups], {"map": map, "combine": combine}, [])

    def check(self, condition: Value, *details: Value, failure: primitives.Failure) -> None:
        if not constant_of(condition):
            self._shared("check", [condition, *details], {"failure": failure}, None)

    def loop(
        self,
        count: Size | None,
        carries: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
        go: Value | None = None,
    ) -> list[Value]:
        """The carries after a loop that keeps their types. With `go`, `body` gives the next `go` first."""
        always = self.constant(True)
        params = [iteration_number(count), *(Value(carry.type) for carry in carries)]
        with self.inside(Block(params), repeats=True) as block:
            block.results = [*([] if go else [always]), *body(params[0], params[1:])]
        outputs = [Value(INDEX, lower=0), *(Value(carry.type) for carry in carries)]
        return self.append("loop", [go or always, *carries], {"count": count}, outputs, [block]).outputs[1:]

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """The results of an `if` whose branches give the same types."""
        blocks = [Block(), Block()]
        for block, build in zip(blocks, (then, otherwise)):
            with self.inside(block):
                block.results = list(build())
        return self.append("if", [condition], {}, [Value(x.type) for x in blocks[0].results], blocks).outputs


def iteration_number(count: Size | None) -> Value:
    # No loop runs for 2**62 iterations, and knowing so saves overflow checks.
    return Value(Type(INT64), lower=0, upper=2**62 if count is None else count - 1)


def uniform(value: Value) -> Value | None:
    """The scalar that an array repeats, if it is a broadcast of one."""
    op = value.made_by("view")
    return op.inputs[0] if op and not op.inputs[0].shape else None


def _is_lossless(source: DType, target: DType) -> bool:
    if dtypes.kind(source) in "iu" and dtypes.is_inexact(target):
        return source.itemsize < dtypes.real_part(target).itemsize and not dtypes.is_bfloat16(target)
    return bool(np.can_cast(source, target, "safe"))


def compare_sizes(name: str, left: Size, right: Size) -> bool | None:
    if name in ("equal", "not_equal"):
        return name == "equal" if left == right else name != "equal" if sizes.differ(left, right) else None
    gap = int(name == "less")
    return (
        True if sizes.at_most(left + gap, right) else False if sizes.at_most(right + 1, left + gap) else None
    )
