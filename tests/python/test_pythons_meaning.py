"""Numbers of several types, generators, views in lists, and classes that change."""

import abc
import collections
import contextlib
import dataclasses
import enum
import itertools
import math
import types

import numpy as np
import pytest
from oracle import assert_same, check

import plait

X = np.arange(12.0).reshape(3, 4)
STAMPS = np.array([5, 1, 3]) + 1_700_000_000_000_000_001


def check_or_fall_back(function, *args, **options):
    check(function, *args, compiled=plait.jit(function), **options)


def earliest(times):
    best = math.inf
    for t in times:
        best = min(best, t)
    out = np.zeros(2, int)
    out[0] = best
    return best, best - times[0], int(best), out


def test_a_large_int_beside_a_float_stays_exact():
    compiled = check(earliest, STAMPS)
    check(earliest, STAMPS[:2], compiled=compiled)


@pytest.mark.parametrize(
    "use",
    [
        lambda v: v * 2,
        lambda v: -v // 2,
        lambda v: (v / 2, v > 2, abs(v), v**2, 0.5 - v),
        lambda v: v * np.ones(2, np.float32),
        lambda v: np.arange(3) + v,
        lambda v: np.full(2, v),
        lambda v: (type(v), f"{v}", v.real),
        lambda v: X[0, v],
        lambda v: list(range(v)),
        lambda v: 1 / (v - v),
    ],
)
def test_arithmetic_follows_the_type_of_the_path_taken(use):
    def f(x):
        return use(3 if x[0] > 1 else 2.5 if x[0] > 0 else x[0])

    compiled = plait.jit(f, strict=True)
    for first in (2.0, 0.5, -1.0):
        check(f, np.array([first]), raises=..., compiled=compiled)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("n", [3, 50])
def test_an_array_of_such_numbers(n):
    def f(x):
        return np.array([max(0, v) for v in x])

    check(f, np.linspace(-1, 1, n))
    check_or_fall_back(f, -np.ones(n))


def guarded(x, log):
    for v in x:
        try:
            yield v
        except ValueError:
            log.append(-1.0)


def closing(x, log):
    try:
        for v in x:
            yield v + 1
    finally:
        log.append(x[0])


@pytest.mark.parametrize("generator", [guarded, closing])
@pytest.mark.parametrize("limit", [2, 9])
def test_a_generator_is_closed_by_its_consumers_exception_but_does_not_see_it(generator, limit):
    def f(x, log):
        for v in generator(x, log):
            if v > limit:
                raise ValueError("too large")
            x[0] += v

    check(f, np.arange(5.0), [], raises=...)


def held(x, log):
    items = closing(x, log)
    first = next(items)
    x += 1
    return first


def reading(x, log):
    total = 0.0
    for a, b in zip((x.sum() for _ in range(3)), (x[k] for k in range(3))):
        x += 1
        total += a * b
    return total


def noting(x, log):
    def noted():
        for v in x:
            log.append(v)
            yield v

    return [len(log) for _ in itertools.chain(noted(), noted())]


def endless(x, log):
    def naturals():
        n = 0
        while True:
            yield (n := n + 1)

    return [a * b for a, b, _ in zip(naturals(), naturals(), (v for v in x))]


def raising_too_late(x, log):
    return list(zip((x[k] for k in range(9)), (v for v in x[:2])))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("function", [held, reading, noting, endless, raising_too_late])
def test_generators_are_lazy(function):
    check_or_fall_back(function, np.arange(5.0), [])


def test_generators_that_nothing_disturbs_compile():
    def f(x):
        pairs = zip((v * 2 for v in x), (v + 1 for v in x[1:]))
        return sum(a * b for a, b in pairs), list(itertools.accumulate(v for v in x[:3]))

    check(f, np.arange(5.0))


def test_a_key_is_called_once_for_each_item_and_unpacking_takes_one_more():
    def f(x, log):
        def noted(v):
            log.append(v)
            return -v

        best = max(x, key=noted)
        a, b = map(noted, x)
        return best, a, b

    check(f, np.arange(5.0), [], raises=ValueError)
    check(f, np.arange(2.0), [])


def test_an_exception_keeps_its_cause():
    def f(x):
        try:
            return np.linalg.inv(x)
        except np.linalg.LinAlgError as error:
            raise KeyError("no inverse") from error

    with pytest.raises(KeyError) as caught:
        plait.jit(f, strict=True)(np.zeros((2, 2)))
    assert isinstance(caught.value.__cause__, np.linalg.LinAlgError)


def chosen_rows(x):
    found = [(row[::2], row * 2) for row in x if row[0] > 1]
    return found[::-1]


def trajectory(x):
    states = [x]
    while states[-1][0, 1] < 5:
        states.append(states[-1] * 2)
    return states


def one_array_repeated(x):
    own, items = x * 2, []
    for k in range(3):
        if x[k, 0] > 1:
            items.append(own[1])
    return own, items


def part_of_a_shrunken_view(x):
    rest, items = x[0], []
    while rest[0] < 1:
        rest = rest[1:]
    if x[1, 1] > 1:
        items.append(rest[:2])
    return rest, items


def appended_after_the_loop(x):
    own, items = x * 2, [row * 1 for row in x if row[0] > 1]
    items.append(own[1])
    return own, items


@pytest.mark.parametrize(
    "function",
    [chosen_rows, trajectory, one_array_repeated, part_of_a_shrunken_view, appended_after_the_loop],
)
def test_views_in_a_list_of_run_time_length_stay_views(function):
    check(function, X)
    check(function, np.asfortranarray(X))


def test_the_callers_array_is_itself_in_the_callers_list():
    def f(x, log):
        for row in x:
            if row[0] > 1:
                log.append(x)

    plait.jit(f, strict=True)(X, log := [])
    assert [item is X for item in log] == [True, True]


def test_a_gradient_sees_the_gaps_of_its_argument():
    def f(a):
        a.ravel()[:] *= 2
        return a.sum()

    gapped = X.copy()[:, :3]
    assert_same(plait.value_and_grad(f)(gapped), (X[:, :3].sum(), np.ones((3, 3))))
    assert (gapped == X[:, :3]).all()


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_range_longer_than_64_bits():
    compiled = plait.jit(lambda n: len(range(-n, n, 3)))
    assert [compiled(n) for n in (9, 10, 2**62 + 5)] == [6, 7, (2**63 + 12) // 3]


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("has_source", [True, False])
def test_classes_and_their_members_do_not_go_stale(has_source):
    class Meta(type):
        unit = 2.0

    class Mode(enum.Enum):
        FAST = [1.0]  # noqa: RUF012

    Mode.FAST.gain = 1.0
    old, new = type("Old", (), {"k": 2.0}), type("New", (), {"k": 7.0})
    child, shape = type("Child", (old,), {}), type("Shape", (abc.ABC,), {})
    point = collections.namedtuple("Point", "x y", defaults=[1.0])
    options = dataclasses.make_dataclass("Options", [("rate", float, 0.5)])
    config = Meta("Config", (), {"__module__": "builtins", "rate": 1.0})
    s = types.SimpleNamespace(**locals())
    cases = [
        (lambda: s.Mode.FAST.gain, lambda: setattr(Mode.FAST, "gain", 5.0)),
        (lambda: s.Mode.FAST.value[0], lambda: Mode.FAST.value.insert(0, 3.0)),
        (lambda: s.child().k, lambda: setattr(child, "__bases__", (new,))),
        (lambda: isinstance(s.child(), s.shape), lambda: shape.register(child)),
        (lambda: s.point(0.0).y, lambda: setattr(point.__new__, "__defaults__", (4.0,))),
        (lambda: s.options().rate, lambda: setattr(options.__init__, "__defaults__", (4.0,))),
        (lambda: s.config.rate, lambda: setattr(config, "rate", 4.0)),
        (lambda: s.config.unit, lambda: setattr(Meta, "unit", 4.0)),
        (lambda: s.config.__name__, lambda: setattr(config, "__name__", "Other")),
    ]
    for function, change in cases:
        if not has_source:
            function.__code__ = function.__code__.replace(co_filename="<nowhere>")
        compiled = plait.jit(function, strict=has_source)
        before = compiled()
        assert before == function()
        change()
        assert before != compiled() == function()


@pytest.mark.parametrize(
    "use", [lambda y: y.ravel().fill(2), lambda y: y.ravel("K").copy(), lambda y: y.strides]
)
def test_an_order_that_depends_on_the_path(use):
    def f(x, n):
        y = x.T * 2 if n[0] > 0 else x.T.copy()
        return use(y), y.sum()

    compiled = check(f, X, np.ones(1))
    check(f, X, -np.ones(1), compiled=compiled)


def test_an_int_enum_in_arithmetic():
    level = enum.IntEnum("Level", "LOW HIGH")
    check(lambda rate, x: (level.HIGH + rate, level.HIGH * x.astype("f4")), 0.5, X)


def test_an_array_is_not_made_on_the_path_that_lacks_it():
    def f(x, n):
        table = np.ones((n, n)) if x[0] > 0 else None
        return 0.0 if table is None else table[-1].sum()

    compiled = check(f, np.ones(1), 9)
    check(f, np.ones(1), 10, compiled=compiled)
    check(f, -np.ones(1), 10**8, compiled=compiled)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_an_array_of_an_empty_list():
    def f(x):
        return np.array([row * 2 for row in x if row[0] < 0])

    check(f, X - 1)
    check_or_fall_back(f, X)


def rectified(x):
    return np.array([max(0, v) for v in x])


@pytest.mark.parametrize("x", [np.array([-1.0, 2.5]), np.array([-1.0, -2.0])])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: rectified(x) * 1.5,
        lambda x: rectified(x) / 2,
        lambda x: rectified(x).mean(),
        lambda x: np.sqrt(rectified(x)),
        lambda x: np.mean([v if v > 0 else 0 for v in x]),
        lambda x: np.linalg.norm([max(x[0], 0), max(x[1], 0)]),
    ],
)
def test_a_list_that_may_be_all_ints_compiles_where_it_is_converted_anyway(function, x):
    check(function, x)


@pytest.mark.parametrize(
    "use", [lambda a: a, lambda a: a * 2, lambda a: a[1:], np.zeros_like, lambda a: a.dtype.kind, np.sum]
)
def test_a_list_that_turns_out_to_be_all_ints_gives_an_array_of_ints(use):
    def f(x):
        return use(rectified(x))

    check(f, np.array([-1.0, 2.5]))
    check_or_fall_back(f, np.array([-1.0, -2.0]))


def carried_into_a_list(x, n):
    items, state = [], x
    for _ in range(n):
        items.append(state)
        state = state * 2
    x[0] = 7
    return np.array(items)


def chosen_into_a_list(x, n):
    items = [x if k % 2 else x * 2 for k in range(n)]
    x[0] = 7
    return np.array(items)


@pytest.mark.parametrize("function", [carried_into_a_list, chosen_into_a_list])
def test_a_write_reaches_a_list_that_may_hold_the_array(function):
    compiled = plait.jit(function)
    for n in (2, 3, 4):
        check(function, X, n, compiled=compiled)


def test_a_view_that_is_logged_before_a_loop_stays_a_view():
    def f(x, log):
        log.append(x[:2])
        while x[0, 0] < 3:
            x += 1

    compiled, log, x = plait.jit(f, strict=True), [], X.copy()
    for _ in range(3):
        compiled(x, log)
    assert [np.shares_memory(item, x) for item in log] == [True] * 3


@pytest.mark.parametrize("limit", [0.5, 5.5, 100.0])
def test_chain_and_starmap_take_one_item_at_a_time(limit):
    def f(x, log, limit):
        def noted(a, b):
            log.append(a)
            return a + b

        pairs = itertools.starmap(noted, [(x[0, 0], 1), (x[1, 1], 2), (x[2, 2], 3)])
        for item in itertools.chain((noted(v, 0) for v in x[0]), [1.5], pairs):
            if item > limit:
                return item
        return -1.0

    check(f, X, [], limit)


def test_a_view_that_is_logged_in_a_branch_is_a_view_of_the_result():
    def f(x, log):
        y = x * 2
        if x[0, 1] > 0:
            log.append(y[:2])
        while x[0, 0] < 3:
            x += 1
        return y

    compiled, log = plait.jit(f, strict=True), []
    for _ in range(4):
        assert np.shares_memory(compiled(X.copy(), log), log[-1])
    assert len(log) == 4


def in_a_context(items):
    with contextlib.closing(items), contextlib.nullcontext(items):
        return 1


@pytest.mark.parametrize(
    "use",
    [
        in_a_context,
        lambda items: repr(items)[:4],
        lambda items: len(itertools.tee(items)),
        lambda items: type(items).__name__,
        lambda items: isinstance(items, types.GeneratorType),
        np.size,
    ],
)
def test_a_function_that_takes_no_items_does_not_run_a_generator(use):
    def items(x):
        yield x
        raise KeyError

    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(lambda x: use(items(x)))(X) == use(items(X))


@pytest.mark.parametrize("counts", [np.array([2, 1]), np.array([2, -3])])
def test_a_number_that_may_be_numpys_keeps_its_type(counts):
    def f(counts):
        least = 0
        for count in counts:
            least = min(least, count)
        return divmod(least, 2), pow(least, 2), round(least, 1), abs(least), -least, sum([least, 1])

    check(f, counts)


def test_zip_asks_a_generator_for_one_item_more_than_a_later_tuple_has():
    def f(x, log):
        def items():
            yield x[0]
            log.append("asked")

        return [a * b for a, b in zip(items(), (2,))]

    check_or_fall_back(f, X, [])


def after_a_loop(x):
    for _ in range(int(x[1])):
        x += 1
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:],
        lambda x: x.T,
        lambda x: x.ravel(),
        lambda x: x.view(),
        lambda x: x.real,
        lambda x: x.astype(float, copy=False),
        lambda x: np.array(x, copy=None),
        lambda x: np.add(x, 1, out=x),
        lambda x: np.clip(x, 0, 1, out=x),
        lambda x: x.conj(),
        lambda x: x.squeeze(),
        lambda x: x if x[1] > 0 else -x,
        np.asarray,
        np.ascontiguousarray,
        np.asfortranarray,
        np.atleast_1d,
        after_a_loop,
    ],
)
def test_a_result_is_the_argument_itself_only_where_numpys_is(function):
    x = np.arange(3.0)
    assert (plait.jit(lambda x: function(x), strict=True)(x) is x) == (function(x) is x)


@pytest.mark.parametrize("level", [0.0, 3.0])
@pytest.mark.parametrize("finish", [lambda made: made, lambda made: [*vars(made)]])
def test_an_attribute_that_is_set_on_one_path(level, finish):
    def f(x):
        made = types.SimpleNamespace(first=1)
        while x[0] > 1:
            made.later, x[0] = 2.0, x[0] - 1
        return finish(made)

    check_or_fall_back(f, np.full(2, level))


class Layer:
    bias = None

    def __init__(self, x):
        self.weights = x[0] if self.bias is None else x[2]
        self.bias = x[1]


def test_attributes_keep_their_order():
    def f(x, given):
        given.bias += 1
        made = Layer(x)
        return [np.concatenate([*vars(each).values()]) for each in (given, made)], made

    check(f, X, Layer(X.copy()))
    assert [*vars(plait.jit(f, strict=True)(X, Layer(X.copy()))[1])] == ["weights", "bias"]


@pytest.mark.parametrize("count", [0, 3])
def test_the_default_of_an_attribute_that_a_loop_sets(count):
    def f(x, state):
        for v in x:
            state.total = getattr(state, "total", 0.5) + v
        return getattr(state, "total", None)

    check(f, np.arange(float(count)), types.SimpleNamespace())
