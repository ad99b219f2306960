"""How many of a sorted table's items come before each key."""

from __future__ import annotations

from collections.abc import Callable

from plait.capture.core.trace import builder
from plait.capture.core.tracers import new_array
from plait.capture.numpy.composing import is_sharded, picked
from plait.capture.numpy.series import neighbours
from plait.capture.numpy.ufuncs import apply
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import INT64, DType
from plait.ir.graph import Type, Value, size_of

Finish = Callable[[Value, Value], Value]
"""What to make of keys and their ranks, element by element. One rank may serve for all the keys."""

_FEWEST_KEYS, _SHORTEST_TABLE = 1024, 2  # that repay a look at their order
_MOST_ITEMS_FOR_A_KEY = 4
_SHORTEST_RUN = 8


def _ranks_alone(keys: Value, ranks: Value) -> Value:
    return ranks


def _sorts_before(a: Value, b: Value) -> Value:
    if not dtypes.is_inexact(a.dtype):
        return apply("less", a, b)
    return apply("invert", apply("bitwise_or", apply("less_equal", b, a), apply("isnan", a)))  # NaN is last


def _passes(item: Value, key: Value, counts_equal: bool) -> Value:
    return apply("invert", _sorts_before(key, item)) if counts_equal else _sorts_before(item, key)


def is_out_of_order(vector: Value) -> Value:
    earlier, later = neighbours(new_array(vector), 0)
    return builder().reduce(_sorts_before(later.value, earlier.value), "bitwise_or", [0])


def _and_sorted(condition: Value, vector: Value) -> Value:
    b = builder()
    return b.branch(condition, lambda: [apply("invert", is_out_of_order(vector))], lambda: [condition])[0]


def bisected(table: Value, keys: Value, counts_equal: bool, unrolls: bool = True) -> Value:
    """Every key takes the same steps, so that it vectorises.

    The steps add up to the table's length, which keeps every probe in range even if it is not sorted.
    """
    b, (length,) = builder(), table.shape

    def narrow(found: Value, remaining: Value) -> tuple[Value, Value]:
        rest = apply("right_shift", remaining, 1)
        further = apply("add", found, apply("subtract", remaining, rest))
        probe = picked(table, apply("subtract", further, 1))
        return apply("where", _passes(probe, keys, counts_equal), further, found), rest

    def iteration(_: Value, carries: list[Value]) -> list[Value]:
        found, rest = narrow(*carries)
        return [apply("less", 0, rest), found, rest]

    state = b.full(keys.shape, 0, INT64), b.size(length)
    if not isinstance(length, int) or not unrolls:
        return b.loop(None, state, iteration, go=b.compare("less", 0, length))[0]
    for _ in range(length.bit_length()):
        state = narrow(*state)
    return state[0]


def _walk(table: Value, keys: Value, counts_equal: bool, finish: Finish, results: Value) -> None:
    """For sorted keys, each of which goes on from the last one's place."""
    b, (length,) = builder(), table.shape

    def item_at(rank: Value) -> Value:
        return b.view(table, map=maps.row(table.shape, sizes.minimum(size_of(rank), length - 1)))

    def place(number: Value, carries: list[Value]) -> list[Value]:
        position = maps.row(keys.shape, number.size)
        key = b.view(keys, map=position)

        def goes_on(rank: Value, item: Value) -> Value:
            return apply("bitwise_and", apply("less", rank, b.size(length)), _passes(item, key, counts_equal))

        def advance(_: Value, state: list[Value]) -> list[Value]:
            rank = apply("add", state[0], 1)
            return [goes_on(rank, item_at(rank)), rank, item_at(rank)]

        reached = b.loop(None, carries, advance, go=goes_on(*carries))
        b.write(results, finish(key, reached[0]), map=position)
        return reached

    b.loop(keys.shape[0], [b.size(0), item_at(b.size(0))], place)


def _fill_runs(table: Value, keys: Value, counts_equal: bool, finish: Finish, results: Value) -> None:
    """For sorted keys, many of which lie between the same two items. The items are sought among them."""
    b, (length,), (count,) = builder(), table.shape, keys.shape
    ends = b.buffer(b.broadcast(b.size(count), (length + 1,)))
    b.write(ends, bisected(keys, table, not counts_equal, unrolls=False), map=maps.identity(table.shape))

    def run(rank: Value, starts: list[Value]) -> list[Value]:
        end = b.read(ends, map=maps.row(ends.shape, rank.size))
        window = maps.window([starts[0].size], (sizes.maximum(size_of(end) - starts[0].size, 0),))
        b.write(results, finish(b.view(keys, map=window), rank), map=window)
        return [end]

    b.loop(length + 1, [b.size(0)], run)


def searched(
    table: Value, keys: Value, counts_equal: bool, finish: Finish = _ranks_alone, dtype: DType = INT64
) -> Value:
    """The ranks, or what `finish` makes of them, which has this dtype."""
    b, (length,) = builder(), table.shape
    count, items = sizes.estimate(*keys.shape), sizes.estimate(length)
    may_repay = count >= _FEWEST_KEYS and _SHORTEST_TABLE <= items <= _MOST_ITEMS_FOR_A_KEY * count
    if len(keys.shape) != 1 or not may_repay or is_sharded():
        return finish(keys, bisected(table, keys, counts_equal))
    is_dense = apply(
        "bitwise_and",
        b.compare("less", 0, length),
        b.compare("less_equal", length, _MOST_ITEMS_FOR_A_KEY * keys.shape[0]),
    )
    results = b.buffer(type=Type(dtype, keys.shape))

    def in_order() -> list[Value]:
        (_fill_runs if count >= _SHORTEST_RUN * items else _walk)(table, keys, counts_equal, finish, results)
        return []

    def in_any_order() -> list[Value]:
        b.write(results, finish(keys, bisected(table, keys, counts_equal)))
        return []

    b.branch(_and_sorted(_and_sorted(is_dense, keys), table), in_order, in_any_order)
    return b.read(results)


def ranks_in_turn(table: Value, keys: Value, counts_equal: bool) -> Value:
    """Bisections that each start from the last one's bounds. That shows if the table is not sorted."""
    b, (length,), count = builder(), table.shape, sizes.product(keys.shape)
    flat, ranks, end = b.reshape(keys, (count,)), b.buffer(type=Type(INT64, (count,))), b.size(length)

    def search(number: Value, carries: list[Value]) -> list[Value]:
        place = maps.row(flat.shape, number.size)
        key, (rank, last) = b.view(flat, map=place), carries

        def halve(_: Value, bounds: list[Value]) -> list[Value]:
            middle = apply("right_shift", apply("add", *bounds), 1)
            is_above = _passes(picked(table, middle), key, counts_equal)
            low = apply("where", is_above, apply("add", middle, 1), bounds[0])
            high = apply("where", is_above, bounds[1], middle)
            return [apply("less", low, high), low, high]

        goes_on = apply("bitwise_and", _passes(last, key, counts_equal), b.compare("less", 0, number.size))
        is_open = apply("bitwise_or", goes_on, b.compare("equal", 0, number.size))
        low = apply("where", goes_on, rank, 0)
        high = apply("where", is_open, end, apply("minimum", apply("add", rank, 1), end))
        rank = b.loop(None, [low, high], halve, go=apply("less", low, high))[0]
        b.write(ranks, rank, map=place)
        return [rank, key]

    b.loop(count, [b.size(0), b.constant(0, keys.dtype)], search)
    return b.reshape(b.read(ranks), keys.shape)
