"""Applies loop transforms at random, whether or not they pay, and holds the result on the interpreter."""

import collections
import contextlib
import dataclasses
import random

import numpy as np
import tiny

from plait.capture.program import capture, compiling
from plait.dispatch import pipeline
from plait.llvm import target
from plait.loops.analysis import dependence
from plait.loops.ir import printer
from plait.loops.ir import statements as s
from plait.loops.ir.interpret import interpret
from plait.loops.ir.verify import verify
from plait.loops.transforms import (
    Illegal,
    bands,
    checks,
    distribute,
    fuse,
    recurrences,
    reductions,
    reorder,
    skew,
    split,
    stopping,
    storage,
)

from .nests import nest_arguments, nest_function, nest_source

_SIDE, _STEPS = 7, 6
_SELDOM_LEGAL = {"check_first", "contract", "old_terms", "promote", "stop_when_decided", "prove"}


def _on_loops(change):
    def at(rng, body, position):
        if not isinstance(body[position], s.For):
            raise Illegal
        new = change(rng, body[position])
        return *body[:position], *(new if isinstance(new, tuple) else [new]), *body[position + 1 :]

    return at


def _on_reductions(change):
    return lambda rng, body, k: (*body[:k], *change(body[k], rng.randint(1, 4)), *body[k + 1 :])


def _proved(rng, loop):
    if loop.is_independent or dependence.obstacle(loop):
        raise Illegal
    return dataclasses.replace(loop, is_independent=True)


def _one_of(rng, items):
    if not items:
        raise Illegal
    return rng.choice(items)


def _fused(rng, body, position):
    later = next((k for k in range(position + 1, len(body)) if not isinstance(body[k], s.Allocate)), None)
    if later is None or not body[position].effects.writes.isdisjoint(
        s.effects_of(body[position + 1 : later]).reads
    ):
        raise Illegal
    return (
        *body[:position],
        *body[position + 1 : later],
        fuse.fuse(body[position], body[later]),
        *body[later + 1 :],
    )


def _contracted(rng, body, position):
    """Fusing its users first, if there are two."""
    made = body[position]
    users = [k for k, x in enumerate(body) if getattr(made, "memory", None) in x.effects.reads]
    if not isinstance(made, s.Allocate) or len(users) not in (1, 2):
        raise Illegal
    body = _fused(rng, body, users[0]) if len(users) == 2 else body
    users = [x for x in body if made.memory in x.effects.reads]
    if len(users) != 1 or not isinstance(users[0], s.For):
        raise Illegal
    return tuple(storage.contract(made, x) if x is users[0] else x for x in body if x is not made)


def _banded(rng, body, position):
    start = rng.randint(max(position - 4, 0), position)
    group, rest = body[start : position + 1], body[position + 1 :]
    rows = _one_of(rng, [x for x in s.flattened(group[-1:]) if isinstance(x, s.For)])
    dead = {x.memory for x in group if isinstance(x, s.Allocate)} - s.effects_of(rest).reads
    return *body[:start], *bands.Bands(group, rows, dead).banded(rng.randint(1, 4)), *rest


def _brief(loop):
    return dataclasses.replace(loop, is_interruptible=False)


TRANSFORMS = {
    "prove": _on_loops(_proved),
    "in_blocks": _on_loops(lambda rng, loop: split.in_blocks(loop, rng.randint(1, 4))),
    "at_multiples": _on_loops(lambda rng, loop: split.at_multiples(loop, rng.choice([2, 3, _SIDE]))),
    "peel": _on_loops(lambda rng, loop: split.peel(loop, rng.randint(0, 2), rng.randint(0, 2))),
    "unroll": _on_loops(
        lambda rng, loop: split.unroll(loop) if loop.extent in range(5) else _one_of(rng, [])
    ),
    "collapse": _on_loops(lambda rng, loop: split.collapse(loop)),
    "interchange": _on_loops(lambda rng, loop: reorder.interchange(reorder.sink(loop))),
    "jam": _on_loops(lambda rng, loop: fuse.unroll_and_jam(loop, rng.randint(2, 3))),
    "distribute": _on_loops(lambda rng, loop: distribute.distribute(loop, rng.randint(0, len(loop.body)))),
    "separate": _on_loops(lambda rng, loop: distribute.distribute(*distribute.separate(loop))),
    "promote": _on_loops(lambda rng, x: storage.promote(_brief(x), _one_of(rng, storage.steady_places(x)))),
    "sweep": _on_loops(lambda rng, loop: reductions.sweep(s.perfect_nest(loop))),
    "lift": _on_loops(lambda rng, x: reductions.lift(nest := s.perfect_nest(x), _one_of(rng, nest[-1].body))),
    "tile": _on_loops(lambda rng, loop: skew.TimeTiles(loop).tiled(rng.randint(1, 4), rng.randint(1, 3))),
    "check_first": _on_loops(lambda rng, loop: checks.check_first(loop)),
    "in_parts": _on_reductions(reductions.in_parts),
    "stop_when_decided": _on_reductions(lambda x, length: stopping.stop_when_decided(x, length, 5)),
    "old_terms": _on_loops(lambda rng, loop: recurrences.separate_old_terms(loop, rng.randint(1, 3))),
    "bands": _banded,
    "fuse": _fused,
    "contract": _contracted,
}


def _applied(rng, program, transform):
    """At a random place where it is legal, if there is one."""
    bodies = [program.body, *(body for statement in s.flattened(program.body) for body in statement.bodies)]
    places = [(body, position) for body in bodies for position in range(len(body))]
    for body, position in rng.sample(places, len(places)):
        with contextlib.suppress(Illegal):
            return dataclasses.replace(
                program, body=_replaced(program.body, body, transform(rng, body, position))
            )
    return None


def _replaced(body, old, new):
    return (
        new
        if body is old
        else tuple(s.with_changed_bodies(x, lambda inner: _replaced(inner, old, new)) for x in body)
    )


def _outcome(program, seed):
    arguments = nest_arguments(seed, _SIDE)
    try:
        results = interpret(program, arguments)
    except IndexError as error:
        results = [np.array(str(error))]
    return [x.tolist() for x in (*results, *arguments)]


def transform_disagreement(seed, applied=None):
    """`applied` counts the transforms that were legal."""
    rng, stages, done = random.Random(seed), {}, []
    with compiling():
        graph = capture(nest_function(seed), nest_arguments(seed, _SIDE), {}).graph
        pipeline.lower(graph, pipeline.Options(machine=tiny.TINY), target.host(), stages.__setitem__)
    program = stages[rng.choice(["fuse", "nests", "siblings"])]
    if s.Call in s.effects_of(program.body).kinds or len(program.params) != 4:
        return None
    expected = _outcome(program, seed)
    names = rng.sample(list(TRANSFORMS), len(TRANSFORMS))
    for name in sorted(names, key=lambda x: x not in _SELDOM_LEGAL) if seed % 3 else names:
        if len(done) < _STEPS and (changed := _applied(rng, program, TRANSFORMS[name])):
            verify(program := changed)
            done.append(name)
    (collections.Counter() if applied is None else applied).update(done)
    if _outcome(program, seed) != expected:
        return f"after {', '.join(done)}:\n{nest_source(seed)}\n{printer.show(program)}"
    return None
