"""Differentiates a function once more, only for the checks of its rules, in the calls where a rule asks.

Only a cotangent tells whether the result depends on the choice of a basis, and only a tangent tells whether a
matrix changes its rank. So the trial pass is in the mode that the rule names, and in an irregular direction.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from plait.graph.autodiff import checkpoints
from plait.graph.autodiff.forward import push_forward
from plait.graph.autodiff.prepare import Mode, Silent, buffer_like, contents_of, prepare
from plait.graph.autodiff.reverse import linearize
from plait.ir import dtypes, maps, primitives
from plait.ir.builder import Builder
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter

_MAY_ASK = frozenset({"eigh", "svd", "qr", "pinv", "lstsq"})

Refusal = Callable[[Value], None]
"""Emits an error for the calls in which its argument is set."""


@dataclass
class _Requests:
    mode: Mode
    is_trial: bool = False
    flags: dict[Mode, Value] = field(default_factory=dict)
    made: dict[Mode, Refusal] = field(default_factory=dict)


_requests: ContextVar[_Requests | None] = ContextVar("requests", default=None)


@contextlib.contextmanager
def _taking(requests: _Requests) -> Iterator[None]:
    token = _requests.set(requests)
    try:
        yield
    finally:
        _requests.reset(token)


def is_running() -> bool:
    """Whether the rule that is being applied is in a trial pass."""
    return (requests := _requests.get()) is not None and requests.is_trial


def is_in_use(mode: Mode) -> bool:
    return (requests := _requests.get()) is not None and requests.mode == mode


def ask_for(b: Builder, mode: Mode, places: Value, refusal: Refusal) -> None:
    """In the calls where any place is set. The refusal is for a function that cannot be run in that mode."""
    if (requests := _requests.get()) is not None and not requests.is_trial:
        flag, anywhere = requests.flags[mode], b.reduce(places, "bitwise_or", range(len(places.shape)))
        b.write(flag, b.apply("bitwise_or", b.read(flag), anywhere))
        requests.made[mode] = refusal


class _Quiet(Silent):
    """Keeps the checks, since a rule may give other values in a trial pass."""

    def rewrite(self, op: Op) -> None:
        if op.name == "check":
            self.copy(op)
        else:
            super().rewrite(op)


def _irregular(b: Builder, like: Value, seed: int) -> Value:
    """Numbers with no symmetry, and of full rank as a matrix: the sines of squares."""
    if not dtypes.is_inexact(like.dtype):
        return b.full(like.shape, 0, like.dtype)
    flat = maps.IndexMap(like.shape, (maps.flatten(maps.positions(like.shape), like.shape),))
    start = b.apply("add", b.cast(b.index(flat), dtypes.FLOAT64), b.constant(1 + seed / 7))
    real, imaginary = (b.apply(name, b.apply("multiply", start, start)) for name in ("sin", "cos"))
    return b.cast(b.apply("complex", real, imaginary) if like.dtype.kind == "c" else real, like.dtype)


def _differentiate(b: Builder, block: Block, mode: Mode, primals: Sequence[Value], order: int) -> None:
    count = len(block.results)
    ready = prepare(b, block, count, mode)
    if mode == "reverse":
        results, pullback = linearize(b, ready, count, primals)
        pullback.emit(Rewriter(b), [_irregular(b, x, k) for k, x in enumerate(results)])
        return
    direction = [_irregular(b, x, k) for k, x in enumerate(primals)]
    with b.inside(Block([Value(x.type) for x in primals])) as derivative:
        derivative.results = push_forward(b, ready, count, derivative.params, direction)[1]
    if order > 1:
        _differentiate(b, derivative, mode, primals, order - 1)
    else:
        Rewriter(b).inline(derivative, primals)


def prepare_checked(
    b: Builder, block: Block, count: int, mode: Mode, has_curvature: bool, lacks_rule: type[Exception]
) -> Block:
    """As `prepare`, with the trial passes at the end. `lacks_rule` is raised where a mode has no rule."""
    requests = _Requests(mode, flags={x: b.buffer(b.constant(False)) for x in ("forward", "reverse")})
    with _taking(requests):
        prepared = prepare(b, block, count, mode, has_curvature)
    if not requests.made:
        return prepared
    regions = primitives.written_regions(block.ops)
    # The rules inside a checkpoint run only in the reverse pass, which is too late to ask.
    inside = (x for op in block.walk() if op.name == "checkpoint" for x in op.blocks[0].walk())
    names = (op.attrs["site"].name.rpartition(".")[2] for op in inside if op.name == "ruled")
    is_late = mode == "reverse" and not _MAY_ASK.isdisjoint(names)

    def run_trial(trial_mode: Mode) -> None:
        def run() -> list[Value]:
            with b.inside(Block([Value(x.type) for x in block.params])) as again:
                copier = _Quiet(b)
                copier.values = {x: buffer_like(b, x, held) for x, held in contents.items()} | generators()
                again.results = copier.inline(block, again.params)[:count]
            _differentiate(b, again, trial_mode, block.params, 1 + has_curvature)
            return []

        is_met = b.read(requests.flags[trial_mode])
        if checkpoints.can_run_again(block):
            with contextlib.suppress(lacks_rule), _taking(_Requests(trial_mode, is_trial=True)):
                b.branch(b.constant(True) if is_late else is_met, run, list)
                return
        if trial_mode != mode:
            requests.made[trial_mode](is_met)

    with b.inside(Block(block.params)) as whole:
        contents = {x: contents_of(b, x) for x in checkpoints.outer_buffers(block) if x.regions & regions}
        generators = checkpoints.saved_generators(b, block, lambda x: x)
        whole.results = Rewriter(b).inline(prepared, block.params)
        for trial_mode in requests.made:
            run_trial(trial_mode)
    return whole
