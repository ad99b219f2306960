"""The primitives of the graph IR: their operands, their types and their effects.

Pure
    constant(value=)                 a NumPy array
    index(map=)                      int64 positions, the map's one index; with rank 0, a size as a value
    <elementwise>(x, ...)            see `elementwise`
    cast(x, dtype=)
    view(x, lookups..., map=)        the elements that the map selects; lookups have the map's shape
    reduce(x, op=, axes=)
    scan(x, op=, axis=)              running results
    matmul(a, b)                     [..., m, k] by [..., k, n] with the same leading axes
    relayout(x, names=, is_gather=)  the same values, with the last axes cut along these mesh axes
Memory
    buffer([initial], type=)         new memory; its contents are undefined without an initial value
    choose(number, buffers...)       one of several buffers of one layout that do not overlap
    reserve(buffer, count=)          lengthens a growable buffer to at least `count`, keeping its contents
    capacity(buffer)                 how long a growable buffer is: at least what was reserved
    read(buffer, lookups..., map=)   a snapshot
    write(buffer, x, lookups..., map=, combine=)
                                     stores `x`, or `combine(old, x)`, position by position in C order
Control
    loop(go, carries..., count=)     runs its block while `go` holds, at most `count` times if that is not
                                     None. The block maps (iteration, carries...) to (go, carries...), and
                                     the outputs are (iterations, carries...). Ctrl-C waits for the
                                     end of one that `is_brief`.
    if(condition)                    the results of its first block or of its second
    check(condition, details..., failure=)
                                     raises unless the condition holds
    call(operands..., callee=)       runs Python code, or a C function

The shape of an output of `loop`, `if` or `call`, or of a block's parameter, may mention earlier ones.
Every index is in range: capture proves that, or emits a `check`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from plait.ir import dtypes, maps
from plait.ir.elementwise import ELEMENTWISE, result_dtype
from plait.ir.graph import Buffer, Op, Type, Value, constant_of
from plait.ir.sizes import Symbol


class Routine(NamedTuple):
    """What a call computes, for a back end that has other means to."""

    name: str
    axes: tuple[int, ...] = ()
    length: int | None = None
    """Of real data along the last axis, if it is cut or padded."""
    norm: str = ""
    operands: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """For each array, its position among the call's operands, and how to transpose that operand into it."""
    kind: str | None = None
    """Of a sort."""


class Parameter(NamedTuple):
    """One of a C function, by positions among the call's operands and outputs.

    With an output, it is the address of that output: dense, in C order, and at first a copy of the operand if
    there is one. Without, it is the operand, a scalar. An output that no parameter has is what is returned.
    """

    operand: int | None
    output: int | None = None


@dataclass(frozen=True, eq=False)
class Callee:
    """What a `call` runs: a function from its operands to its results, without the sizes before them."""

    name: str
    run: Callable[..., Sequence[Any]]
    size_count: int = 0
    """How many leading outputs are extents of the others."""
    has_effect: bool = False
    written: tuple[int, ...] = ()
    """The positions of the buffers that it may change."""
    may_raise: bool = False
    """Whether it is made even if nothing uses its results, for the sake of its exceptions."""
    keeps: tuple[int, ...] = ()
    """The positions of the objects in which it may store something of its other operands."""
    generators: tuple[int, ...] = ()
    """If its only effect is to advance random generators, the positions of those or of their addresses."""
    role: str = ""
    """For the calls that Plait adds. A "rare" one is seldom made. A "write back" is repeated if it raises,
    since a pending signal is handled as soon as Python runs. A "pause" gives 0, `DUE` every tenth of a
    second, or `INTERRUPTED` if a signal handler has raised. An "interrupt" gives that exception. A
    "result" makes an array for the caller, of a shape that the caller could not know. An "address" finds
    one, which means nothing in another process. A "direct" one calls the C function at `address` with its
    `parameters`. So does a "leased" one, while it has the lease on the state whose address is its first
    operand."""
    encodes: bool = False
    """Whether its results may spell out the floats among its operands, as bytes, text or integers."""
    only_looks: bool = False
    """Whether it has an effect only in that it must see the changes that others make to its objects."""
    has_model: bool = False
    """Whether a model gives its derivative, so that an error should name a later use of its object."""
    hands_over: bool = False
    """Whether it gives its object a new name, after which the old one is not used."""
    routine: Routine | None = None
    address: int = 0
    """It is bound when the program is linked, so that no cache holds it."""
    parameters: tuple[Parameter, ...] = ()

    @property
    def is_computation(self) -> bool:
        """Whether it is a C function that may take long, unlike a draw or a look at a clock."""
        return self.role == "direct" and not self.has_effect


DUE, INTERRUPTED = 1, 2


Failure = Callable[..., BaseException]
"""Makes the exception of a failed `check` from its details."""


def withdrawal() -> BaseException:
    """The failure of a check that comes before all else. Native code then answers that it does not apply."""
    return AssertionError("a premise of the program is false")


Attrs = dict[str, Any]
Typing = Callable[[Sequence[Value], Attrs], Type | None]


@dataclass(frozen=True)
class Traits:
    """What the passes need to know of a primitive."""

    result: Typing = lambda inputs, attrs: None
    """The type of its output, if its operands decide that."""
    is_pure: bool = False
    """Whether it depends on nothing but its operands, and changes nothing."""
    is_lazy: bool = False
    """Whether one element of it can be computed where that is needed."""
    is_linear: bool = False
    """In all of its inexact operands together."""
    cost: int = 1
    """Roughly the vector instructions that an element takes."""
    writes_first: bool = False
    """Whether it changes the buffer that is its first operand."""


def _mapped(inputs: Sequence[Value], attrs: Attrs) -> Type:
    return Type(inputs[0].dtype if inputs else dtypes.INT64, attrs["map"].shape)


def _reduced(inputs: Sequence[Value], attrs: Attrs) -> Type:
    return Type(inputs[0].dtype, tuple(n for k, n in enumerate(inputs[0].shape) if k not in attrs["axes"]))


def _new_buffer(inputs: Sequence[Value], attrs: Attrs) -> Buffer:
    held, growable = attrs["type"], attrs.get("growable", False)
    return Buffer(held.dtype, held.shape, maps.c_strides(held.shape), frozenset([Symbol()]), growable)


def _chosen(inputs: Sequence[Value], attrs: Attrs) -> Buffer:
    first, regions = inputs[1].buffer_type, frozenset().union(*(x.regions for x in inputs[1:]))
    return Buffer(first.dtype, first.shape, first.strides, regions)


def _elementwise(name: str) -> Traits:
    def result(inputs: Sequence[Value], attrs: Attrs) -> Type:
        dtype, widest = result_dtype(name, [x.type.dtype for x in inputs]), inputs[0].type
        for operand in inputs[1:]:
            widest = widest if widest.shape else operand.type
        return widest if widest.dtype is dtype and type(widest) is Type else Type(dtype, widest.shape)

    is_linear = name in (
        "add",
        "subtract",
        "negative",
        "copy",
        "where",
        "real",
        "imag",
        "complex",
        "conjugate",
    )
    return Traits(result, is_pure=True, is_lazy=True, is_linear=is_linear, cost=ELEMENTWISE[name].cost)


_lazy = functools.partial(Traits, is_pure=True, is_lazy=True)
TRAITS: dict[str, Traits] = {
    **{name: _elementwise(name) for name in ELEMENTWISE},
    "constant": Traits(lambda _, attrs: Type(attrs["value"].dtype, attrs["value"].shape), is_pure=True),
    "index": _lazy(_mapped),
    "cast": _lazy(lambda inputs, attrs: Type(attrs["dtype"], inputs[0].shape), is_linear=True),
    "view": _lazy(_mapped, is_linear=True),
    "reduce": _lazy(_reduced),
    "matmul": _lazy(lambda inputs, _: Type(inputs[0].dtype, inputs[0].shape[:-1] + inputs[1].shape[-1:])),
    "scan": Traits(lambda inputs, _: inputs[0].type, is_pure=True),
    "relayout": Traits(lambda inputs, _: inputs[0].type, is_pure=True, is_linear=True),
    "buffer": Traits(_new_buffer, is_linear=True),
    "choose": Traits(_chosen, is_linear=True),
    "capacity": Traits(lambda *_: Type(dtypes.INT64)),
    "read": Traits(_mapped, is_lazy=True, is_linear=True),
    "write": Traits(writes_first=True),
    "reserve": Traits(writes_first=True),
}
_OPAQUE = Traits()
WRITERS = frozenset(["call", *(name for name, x in TRAITS.items() if x.writes_first)])
"""The primitives that may themselves change a buffer."""


def traits(op: Op) -> Traits:
    return TRAITS.get(op.name, _OPAQUE)


def result_type(name: str, inputs: Sequence[Value], attrs: Attrs) -> Type | None:
    """The type of the output of a primitive without blocks, other than `call`; None if it has no output."""
    return TRAITS.get(name, _OPAQUE).result(inputs, attrs)


def is_callers(buffer: Value) -> bool:
    """Whether the caller may look at it after an exception."""
    choice = buffer.made_by("choose")
    return any(map(is_callers, choice.inputs[1:])) if choice else buffer.op is None


def written_buffers(op: Op) -> list[Value]:
    """The buffers that this operation itself changes, leaving out its blocks."""
    if op.name == "call":
        return [op.inputs[position] for position in op.attrs["callee"].written]
    return [op.inputs[0]] if traits(op).writes_first else []


def written_regions(ops: Sequence[Op]) -> frozenset[Symbol]:
    """The regions that these operations or their blocks change."""
    found: set[Symbol] = set()
    pending = list(ops)
    for op in pending:
        if op.name in WRITERS:
            for buffer in written_buffers(op):
                found |= buffer.regions
        for block in op.blocks:
            pending += block.ops
    return frozenset(found)


def is_observable(op: Op) -> bool:
    """Whether it matters even if nothing reads its outputs or the buffers that it writes."""
    if op.name == "call":
        return bool(op.attrs["callee"].has_effect or op.attrs["callee"].may_raise)
    return op.name == "check"


def is_counted(loop: Op) -> bool:
    """Whether it always runs `count` times."""
    goes = loop.inputs[0], loop.blocks[0].results[0]
    return loop.attrs["count"] is not None and all(map(constant_of, goes))


def lookups(op: Op) -> list[Value]:
    """The index arrays of a `view`, `read` or `write`."""
    return op.inputs[2:] if op.name == "write" else op.inputs[1:]
