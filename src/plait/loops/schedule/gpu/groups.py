"""Makes launches of a nest. Each iteration of its outer loops goes to a thread, a warp or a block.

Before                                 After
    for i: for j: y[i, j] = x[j]           launch of n * m groups of 1: threaded for k: y[k] = x[k % m]
    for i: reduction: for j: ...           launch of n groups of 32: threaded for i: vector(32) for j: ...

Neighbouring threads take the loop that has the short steps through memory. A nest with few iterations is
first given more, from a long loop inside it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from plait.ir import dtypes, sizes
from plait.ir.graph import OBJECT
from plait.ir.machine import Planning
from plait.ir.sizes import Size
from plait.loops.analysis import work
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import THREAD, THREADS, Memory
from plait.loops.ir.substitution import Substitution
from plait.loops.schedule.siblings import lies_across
from plait.loops.transforms import Illegal, grids, storage
from plait.loops.transforms.checks import check_first
from plait.loops.transforms.fuse import loop_of
from plait.loops.transforms.scatters import ATOMIC

_IN_KERNELS = frozenset(
    [s.For, s.While, s.Set, s.Store, s.If, s.Reduce, s.Accumulate, s.Choose, s.Allocate, s.Check]
)
_WAVES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_OF_THE_C_LIBRARY = {"f": {"erfc", "lgamma"}, "c": {*_WAVES, *("arc" + x for x in _WAVES)}}
_MOST_SYMBOLS = 400  # a kernel has 4096 bytes of parameters
_TERMS_OF_A_THREAD = 16
_MOST_BLOCKS = 2**31 - 1
_ROUNDS = 8  # how many times over the blocks of a launch may fill the GPU


def obstacle(statement: s.Statement) -> str | None:
    """Why no kernel can run it."""
    effects = statement.effects
    if not effects.kinds <= _IN_KERNELS or s.totals_in((statement,)):
        return "it calls Python, multiplies matrices, or moves or grows an array"
    exprs = s.expressions([statement])
    if missing := [x for x in exprs if x.op in _OF_THE_C_LIBRARY.get(dtypes.kind(x.dtype), ())]:
        return f"{missing[0].op} of {missing[0].dtype} has no form for a GPU"
    if any(x.dtype == OBJECT.dtype for x in exprs):
        return "it uses a Python object"
    if any(getattr(x, "combine", None) not in (None, *ATOMIC) for x in s.flattened([statement])):
        return "the GPU has no atomic form of its operation"
    given = (x for x in effects.reads - effects.writes if not isinstance(x, ex.Region))
    return "it uses too many arrays" if sum(1 for _ in given) > _MOST_SYMBOLS else None


def _allocations(body: s.Body) -> list[s.Allocate]:
    return [x for x in s.flattened(body) if isinstance(x, s.Allocate) and x.memory.space != "local"]


def _may_be_left(body: s.Body) -> bool:
    """Whether a thread may have to give up an endless loop, which it can do only if none waits for it."""
    return s.effects_of(body).may_fail and s.may_not_end(body)


def _boxed(body: s.Body) -> tuple[list[s.For], s.Body]:
    return grids.box(body[0]) if isinstance(body[0], s.For) else ([], body)


class Groups:
    def __init__(self, planning: Planning) -> None:
        assert planning.machine.gpu is not None
        self.planning, self.gpu = planning, planning.machine.gpu

    def _long_loops(self, body: s.Body) -> Iterator[Size]:
        """How many iterations each of the outermost independent nests has, of those that can use a warp."""
        for statement in body:
            if isinstance(statement, s.For) and statement.is_independent:
                count = sizes.product(x.extent for x in grids.box(statement)[0])
                if self.planning.reaches(self.gpu.warp // 2, count):
                    yield count
                    continue
            if s.For in statement.effects.kinds:
                yield from (x for inner in statement.bodies for x in self._long_loops(inner))

    def _is_across(self, nest: list[s.For], body: s.Body) -> bool:
        last = nest[-1].with_bodies(body) if nest else None
        return (
            last is not None and lies_across(last) and self.planning.reaches(self.gpu.warp // 2, last.extent)
        )

    def width(self, nest: list[s.For], body: s.Body) -> int:
        is_alone = self._is_across(nest, body) or s.Choose in s.effects_of(body).kinds or _may_be_left(body)
        lengths = [] if is_alone else list(self._long_loops(body))
        if not lengths:
            return 1
        is_long = any(self.planning.reaches((4 if nest else 1) * self.gpu.block, x) for x in lengths)
        return self.gpu.block if is_long else self.gpu.warp

    def _shared(self, statement: s.Statement, width: int, private: frozenset[sizes.Symbol]) -> s.Statement:
        """With its loops divided among the threads of a group. Each thread has its own `private` regions."""
        effects = statement.effects
        if isinstance(statement, s.For) and statement.is_independent and not _allocations(statement.body):
            nest, body = grids.box(statement)
            own = (y for x in effects.writes if isinstance(x, Memory) for y in x.regions)
            is_free = private.difference(own).isdisjoint(effects.writes)
            if is_free and not (effects.may_fail and effects.writes_seen) and self.width(nest, body) == 1:
                return replace(grids.as_one_loop(nest, body), lanes=width)
        return s.with_changed_bodies(statement, lambda body: (self._shared(x, width, private) for x in body))

    def _in_a_group(self, body: s.Body, width: int) -> s.Body:
        made = (
            x.memory for x in s.flattened(body) if isinstance(x, s.Allocate) and x.memory.space == "local"
        )
        private = frozenset[sizes.Symbol](y for x in made for y in x.regions)
        return body if width == 1 else tuple(self._shared(x, width, private) for x in body)

    def _block_length(self, inner: s.For, width: int, pieces: Size) -> Size | None:
        """For cutting a loop into at most so many pieces. None if it is too short for that."""
        loops, inside = grids.box(inner)
        extent = sizes.product(map(grids.length_of, loops))
        if self.width(loops, inside) > 1 or _allocations(inside):
            unit, fewest = 1, 2
        else:
            unit, fewest = width, 2 if work.own_loops(inside) else _TERMS_OF_A_THREAD
        if not self.planning.reaches(2 * unit * fewest + 1, extent):
            return None
        return sizes.maximum(sizes.ceil_divide(extent, pieces * unit), fewest) * unit

    def _spread(self, nest: list[s.For], body: s.Body, width: int) -> s.Body | None:
        count, enough = sizes.product(map(grids.length_of, nest)), self.gpu.resident_threads // width
        if not s.effects_of(body).has_loops or self.planning.reaches(max(enough // 2, 2), count):
            return None
        pieces = sizes.maximum(enough // sizes.maximum(count, 1), 2)
        for position, inner in enumerate(map(loop_of, body)):
            if (
                inner
                and inner.is_independent
                and (length := self._block_length(inner, width, pieces)) is not None
            ):
                with contextlib.suppress(Illegal):
                    return grids.spread(nest, body, position, length, is_outermost=width == 1)
        return None

    def launches(self, statement: s.Statement) -> s.Body:
        """For an independent loop or a reduction."""
        if reason := obstacle(statement):
            raise Illegal(reason)
        if self.gpu.is_amd and _may_be_left((statement,)):  # a warp's threads cannot overtake each other
            raise Illegal("an iteration after one that raises might never end")
        (statement,) = s.uninterrupted((statement,))
        nest, body = _boxed((statement,))
        if not nest and not getattr(loop_of(statement), "is_independent", False):
            raise Illegal("its iterations are not independent")
        if nest and statement.effects.may_fail and statement.effects.writes_seen:
            search, limit, loop = check_first(grids.as_one_loop(nest, body))
            assert isinstance(loop, s.For)
            return *self.launches(search), limit, *self._grid(loop, self.width(nest, body))
        return self._launches(nest, body, len(work.own_loops(body)) + 1)

    def _launches(self, nest: list[s.For], body: s.Body, most_cuts: int) -> s.Body:
        width = self.width(nest, body)
        if most_cuts and (pieces := self._spread(nest, body, width)) is not None:
            made = [x for x in pieces if isinstance(x, s.Allocate)]
            first, *rest = pieces[len(made) :]
            later = self._launches(*_boxed(tuple(rest)), most_cuts - 1) if rest else ()
            return *made, *self._launches(*_boxed((first,)), 0), *later
        if nest:
            return self._grid(grids.as_one_loop(nest, body), width)
        if _allocations(body):
            return self._grid_of_one(body, width)
        return (s.Launch(self._in_a_group(body, width), 1, width),)

    def _grid_of_one(self, body: s.Body, width: int) -> s.Body:
        *made, loop = storage.hoist_allocations(s.over(s.new_index(1), *self._in_a_group(body, width)), 1)
        return *made, s.Launch(loop.bodies[0], 1, width)

    def _grid(self, loop: s.For, width: int) -> s.Body:
        loop = replace(loop, body=self._in_a_group(loop.body, width), is_threaded=True)
        # A thread that went on to a second, endless iteration could keep the one that fails from starting.
        most: Size = _MOST_BLOCKS if _may_be_left(loop.body) else _ROUNDS * self.gpu.resident_threads // width
        if not (own := _allocations(loop.body)):
            return (s.Launch((loop,), sizes.minimum(loop.extent, most), width),)
        *made, threaded = storage.hoist_allocations(loop, self.planning.machine.line_bytes)
        nbytes = sizes.total(sizes.product(x.shape) * x.memory.dtype.itemsize for x in own)
        most = sizes.minimum(self.gpu.private_bytes // sizes.maximum(nbytes, 1) + 1, most // _ROUNDS)
        assert THREAD.upper is not None
        groups = sizes.minimum(grids.length_of(loop), sizes.minimum(most, THREAD.upper))
        return *Substitution({THREADS: groups}).body(made), s.Launch((threaded,), groups, width)
