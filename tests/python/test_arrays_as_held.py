"""Arrays as users hold them: in files, in subclasses, in other byte orders, in records and in frames."""

import copy
import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import as_strided
from oracle import assert_same, check, interpreted

import plait


class Field(np.ndarray):
    scale = 2

    def interior(self):
        return self[1:-1]

    @property
    def edge(self):
        return self[0]


class Labelled(np.ndarray):
    def __array_finalize__(self, source):
        if source is None:
            return
        self.spacing = getattr(source, "spacing", None)


def grid():
    return np.arange(1.0, 17).reshape(4, 4) + 9 * np.eye(4)


def labelled(x, spacing=0.5):
    x = x.view(Labelled)
    x.spacing = spacing
    return x


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    moved[...] = x
    return moved


def packed(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("x", x.dtype)])
    records["x"] = x
    return records["x"]


@pytest.fixture
def mapped(tmp_path):
    numbers = itertools.count()

    def make(x, mode="r+"):
        np.save(path := tmp_path / f"{next(numbers)}.npy", x)
        return np.load(path, mmap_mode=mode)

    return make


def described(value, given=()):
    if isinstance(value, tuple | list):
        return [described(item, given) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    plain, arrays = np.asarray(value), [x for x in given if isinstance(x, np.ndarray)]
    if plain.dtype.names:
        elements = [described(plain[name]) for name in plain.dtype.names]
    else:
        elements = plain.astype(complex if plain.dtype.kind in "fc" else np.int64)
    attributes = getattr(value, "__dict__", {})
    return {
        "kind": (type(value), str(value.dtype), value.flags.writeable),
        "elements": elements,
        "attributes": {k: x is None if k in ("_mmap", "filename") else x for k, x in attributes.items()},
        "sharing": [(value is x, bool(np.shares_memory(value, x))) for x in arrays],
    }


def outcome(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = described(function(*args), args)
    except plait.CompileError:
        raise
    except Exception as error:
        result = type(error)
    return result, described([x for x in args if isinstance(x, np.ndarray)])


def agree(function, make, run=None):
    """`check` copies its arguments, which would lose what is special about them."""
    run = run or plait.jit(function, strict=True)
    assert_same(outcome(run, make()), outcome(function, make()), rtol=1e-12)
    return run


def refused(function, *args, match):
    with pytest.raises(plait.CompileError, match=match):
        plait.jit(function, strict=True)(*args)


def add_one(a):
    a += 1
    return a


def write_then_fail(a):
    a[0, 0] = 5
    a[9] = 1


def write_through_ravel(a):
    a.ravel()[0] = 77
    a.reshape(-1)[1] = 78


def write_through_conversion(a):
    np.asarray(a, float)[0] = 77


def rows(a):
    total = 0
    for row in a:
        total = total + row.sum()
        row[0] = 1
    return a * total


def chosen(a):
    row = a[0] if a[0, 0] > 0 else a[1] * 2
    row[1] = 5
    return row


def steps(a):
    for _ in range(int(a[0, 1])):
        a = a + 1
    return a


def made_of(a):
    return (
        *(
            a,
            a + 1,
            1 - a,
            a[1],
            a[1, 2],
            a[1:, ::-2],
            a[a > 3],
            a[0:0],
            a.T,
            a.copy(),
            a.copy()[1:],
            a.sum(),
        ),
        *(a.mean(0), a.reshape(2, 8), np.asarray(a), np.asanyarray(a), a.astype(float), np.zeros_like(a)),
        *(np.zeros(3, a.dtype), a @ a, np.concatenate([a, a]), np.sort(a), np.split(a, 4), copy.copy(a)),
        *(type(a[1:]), a.dtype, hasattr(a + 1, "spacing"), a.view(np.ndarray), a[1].view(np.int64)),
    )


KINDS = {
    "memmap": lambda mapped: mapped(grid()),
    "read-only memmap": lambda mapped: mapped(grid(), "r"),
    "subclass": lambda _: grid().view(Field),
    "subclass with attributes": lambda _: labelled(grid()),
    "big-endian": lambda _: grid().astype(">f8"),
    "big-endian memmap": lambda mapped: mapped(grid().astype(">i8")),
    "unaligned": lambda _: unaligned(grid()),
    "packed and reversed": lambda _: packed(grid()).T[::-1],
}


@pytest.mark.parametrize("kind", KINDS)
def test_results_have_numpys_class_dtype_and_memory(kind, mapped):
    uses = (
        made_of,
        add_one,
        write_then_fail,
        write_through_ravel,
        write_through_conversion,
        rows,
        chosen,
        steps,
    )
    for function in uses:
        agree(function, lambda: (KINDS[kind](mapped),), interpreted(function))


@pytest.mark.parametrize("kind", ["memmap", "big-endian", "packed and reversed"])
@pytest.mark.parametrize("function", [rows, write_then_fail])
def test_native_writes_arrive(function, kind, mapped):
    agree(function, lambda: (KINDS[kind](mapped),))


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_each_mode_of_a_memmap(dtype, tmp_path):
    @plait.jit(strict=True)
    def fill(a, x):
        a[1:] = x
        a.flush()
        return a[1:]

    path = tmp_path / "data"
    for mode, x, kept in [("w+", 1.0, 1.0), ("r+", 2.0, 2.0), ("c", 3.0, 2.0)]:
        view = fill(np.memmap(path, dtype, mode, shape=(3,)), x)
        assert (view.tolist(), view.mode, view.filename) == ([x, x], mode, path)
        assert np.fromfile(path, dtype).tolist() == [0, kept, kept]
    with pytest.raises(ValueError, match="read-only"):
        fill(np.memmap(path, dtype, "r"), 4.0)


def test_one_function_meets_every_kind_and_size(mapped):
    def scale(a):
        a[1:] *= 2
        return a[1:], a + 1

    run = None
    kinds = [np.array, lambda x: x.astype(">f8"), packed, mapped, labelled]
    for n, kind in [
        *itertools.product((3, 20), kinds),
        (31, packed),
        (1, packed),
        (0, packed),
        (9, np.array),
    ]:
        run = agree(scale, lambda: (kind(np.arange(float(n))),), run)  # noqa: B023


def test_a_subclass_has_its_members_and_they_may_change(monkeypatch):
    run = agree(lambda u: u.interior() * u.scale + u.edge, lambda: (grid().view(Field),))
    monkeypatch.setattr(Field, "scale", 5)
    agree(run.function, lambda: (grid().view(Field),), run)
    monkeypatch.setattr(Field, "__add__", lambda a, b: 0, raising=False)
    with pytest.raises(plait.CompileError, match="its own `__add__`"):
        run(grid().view(Field))


def test_attributes_are_inherited_from_the_operand_that_numpy_picks():
    def mix(a, b):
        return a[1:].spacing, (b + a).spacing, b * a, a[0]

    run = agree(mix, lambda: (labelled(grid(), 1.0), labelled(grid(), 2.0)))
    agree(mix, lambda: (labelled(grid(), 3.0), labelled(grid(), 4.0)), run)
    assert run.cache_info().compiles == 1


def test_subclasses_that_behave_differently_are_refused():
    class Summing(np.ndarray):
        def sum(self, **options):
            return 0

    class Counting(np.ndarray):
        def __array_finalize__(self, source):
            self.generation = getattr(source, "generation", 0) + 1

    for array in (np.ma.array(grid()), grid().view(np.matrix), grid().view(Summing), grid().view(Counting)):
        refused(lambda a: np.sum(a * a), array, match="does not behave like a plain array")


def test_derivatives_see_through_a_guise(mapped):
    slope = plait.grad(lambda w, data: np.sum(w * w * data["x"]))
    data = np.array([(1, 2.0), (1, 3.0)], [("flag", "u1"), ("x", ">f8")])
    for w in (mapped(np.ones(2), "r"), np.ones(2, ">f8")):
        assert_same(slope(w, data), np.array([4.0, 6.0]))
    assert plait.grad(lambda u: np.sum(u * u.spacing))(labelled(np.ones(2))).tolist() == [0.5, 0.5]


def test_no_derivative_vanishes_in_a_view():
    with pytest.raises(plait.CompileError):
        plait.grad(lambda w: w.view(np.int64).view(float).sum())(np.ones(2))


def test_compare_leaves_a_mapped_file_as_one_call_would(mapped):
    counts = mapped(np.zeros(2))

    def count(records):
        counts[0] += 1
        return records["t"] + 1

    assert plait.compare(count, table(order=">"))
    assert counts.tolist() == [1, 0]


def test_a_staged_copy_is_refused_only_while_it_overlaps_what_is_written():
    def shift(a, b):
        a[0] = 9
        return b[0]

    run, x = plait.jit(shift, strict=True), np.arange(4.0).astype(">f8")
    assert run(x[:2], x[2:]) == 2
    with pytest.raises(plait.CompileError, match="share memory"):
        run(x[:2], x[:2])
    assert run(x[2:], x[:2]) == 9
    x[:] = 0
    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(shift)(x, x[:]) == 9


def test_only_changed_elements_are_stored_back():
    x = np.zeros(2, ">f8")

    def elsewhere(k):
        x[1] = 7  # as another process may, in a shared file
        return k

    with plait.scoped_rules():
        meddle = np.frompyfunc(elsewhere, 1, 1)
        plait.derivative(of=meddle, wrt=0)(lambda k: (k, lambda g: g))

        def write(a):
            a[0] = meddle(a[0] + 1)

        run = plait.jit(write, strict=True)
        run(x)
        x[:] = 0
        run(x)
    assert x.tolist() == [1, 7]


def table(align=False, order="<"):
    fields = [
        ("k", "u1"),
        ("x", order + "f8"),
        ("v", "f4", (3,)),
        ("t", "M8[D]"),
        ("n", [("p", "f8"), ("q", "i2")]),
    ]
    records = np.zeros(5, np.dtype(fields, align=align))
    records["x"], records["v"], records["t"] = [3, 1, 4, 1, 5], np.arange(15).reshape(5, 3), np.arange(5)
    records["k"], records["n"]["p"] = range(5), 2
    return records


def of_records(a):
    return (
        *(a, a["x"], a["x"] * a["k"], a[1]["x"], a[1][0], a[1], a[::-2], a[2]["v"], a[1]["n"], a["n"]["p"]),
        *(a[a["x"] > 2], a[[0, 2]]["v"], a.copy(), a["t"][1:] - a["t"][0], len(a), a.dtype.names, list(a[0])),
    )


def update_records(a):
    for k, x, v, *_ in a:
        v += k * x
    for record in a:
        record["x"] += record["v"].sum()
    kept = a[a["k"] > 2]
    a["k"] += 1
    a[0], a[1] = a[1], a[0]
    a["n"][0] = (1.5, 2)
    kept["x"].ravel()[0] = -1
    return kept


def bad_field(a):
    a["x"][0] = 1.5
    return a["nothing"]


@pytest.mark.parametrize("kind", ["packed", "aligned", "recarray", "big-endian memmap"])
def test_records(kind, mapped):
    make = {
        "packed": table,
        "aligned": lambda: table(True),
        "recarray": lambda: table().view(np.recarray),
        "big-endian memmap": lambda: mapped(table(order=">")),
    }[kind]
    for function in (of_records, update_records, bad_field):
        agree(function, lambda: (make(),), interpreted(function))


@pytest.mark.parametrize("align", [False, True])
def test_fields_as_attributes_at_any_length(align):
    def move(a):
        for i in range(len(a)):
            a[i].x += a[i]["k"]
        a.k = 7
        a.x *= 2
        return a.x[1:]

    run = None
    for n in (5, 3, 4, 1):
        run = agree(move, lambda: (table(align)[:n].view(np.recarray),), run)  # noqa: B023


def test_a_field_that_is_not_numeric_is_refused_only_if_it_is_used():
    people = np.array([("Ann", 3.0), ("Bo", 4.0)], [("name", "U3"), ("age", "f8")])
    check(lambda a: a[a["age"] > 3]["age"], people)
    refused(lambda a: a["name"], people, match="dtype <U3")


def test_strided_views():
    def frames(x):
        as_strided(x, (3, 2), (24, 8))[...] = -1
        return as_strided(x, (len(x) - 3, 4), x.strides * 2).sum(1), as_strided(x[2:], (3, 2), (-8, 24))

    run = check(frames, np.arange(12.0))
    for n in (20, 33):
        check(frames, np.arange(float(n)), compiled=run)
    check(lambda x: as_strided(x, (4, 3), x.strides * 2, writeable=False) * 2, np.arange(12.0)[::-2])


def test_a_strided_view_stays_in_its_memory():
    run = plait.jit(lambda x, n, step: as_strided(x, (n,), (step,)).sum(), strict=True)
    assert run(np.ones(4), 4, 8) == 4
    for n, step in [(5, 8), (2, -8), (3, 2**62), (2**61 + 1, 8)]:
        with pytest.raises(ValueError, match="outside"):
            run(np.ones(4), n, step)
    for x, step in [(np.ones(9)[:4], 16), (np.ones(4), 4)]:  # NumPy's answer is sound, but not compiled
        with pytest.raises(plait.CompileError, match="not an element"):
            run(x, 4, step)
    refused(lambda x: add_one(as_strided(x, (3, 2), (8, 8))), np.ones(4), match="share memory")


def test_views_with_another_dtype():
    def bits(x):
        whole = x.view(np.int64)
        x[0] = 2.5
        whole[1] += 1
        x[2:].view(complex)[...] *= 1j
        return whole[0], x[1], x.view("u1")[8:16], (x + 1).view(np.float32), x[3].view(np.int64)

    run = check(bits, np.arange(6.0))
    check(bits, np.arange(10.0), compiled=run)
    check(bits, np.arange(9.0), compiled=run, raises=ValueError)
    check(lambda x: (x + 1)[::2].view(np.float32), np.arange(6.0), raises=ValueError)
    check(lambda raw: raw[1:].view(">f4") * 2, np.arange(9, dtype=np.uint8))
    refused(lambda x: add_one((x + 1).view(np.int64)), np.ones(2), match="another dtype")


def test_members_of_an_npz_file(tmp_path):
    def total(data):
        x = data["x"]
        x += 1  # the next reading does not see this
        return x * data["y"] + data["x"], "z" in data, data.files

    def load(save=np.savez, **arrays):
        save(tmp_path / "data.npz", **arrays)
        return np.load(tmp_path / "data.npz")

    run = plait.jit(total, strict=True)
    with load(x=np.arange(3.0), y=np.ones(3, ">i2")) as data:
        agree(total, lambda: (data,), run)
    with pytest.raises(plait.CompileError, match="closed"):
        run(data)
    with load(np.savez_compressed, x=np.ones(3), y=np.arange(3).astype(">i2")) as data:
        agree(total, lambda: (data,), run)
    with load(x=np.ones(3)) as data, pytest.raises(KeyError):
        run(data)


def test_columns_of_a_frame():
    def price(frame):
        return frame["x"].to_numpy() * frame.n.values / len(frame), frame["n"].to_numpy(dtype=np.float32)

    frame = pd.DataFrame({"x": [1.0, 2.0], "n": [3, 4], "name": ["a", "b"]})
    run = agree(price, lambda: (frame,))
    frame["x"] = [5.0, 6.0]
    agree(price, lambda: (frame,), run)
    agree(price, lambda: (frame.drop(columns="x"),), run)
    with pytest.raises(plait.CompileError, match="Int64"):
        run(frame.astype({"n": "Int64"}))
    refused(lambda frame: frame["x"] + 1, frame, match="Series")


DAYS = np.array(["2020-02-27", "2020-03-01", "NaT", "2019-01-01"], "M8[D]")
HOURS = np.array([5, -30, 7, "NaT"], "m8[h]")


def natively_on_times(a, b):
    return (
        *(np.diff(a), np.diff(a, 2).astype(int), a - a[0], a[1] - a[0], a + 1, b * 2, -b, abs(b), b / b[0]),
        *(a < a[1], a == a, a != a, b > 0, np.isnat(a), np.maximum(a, a[0]), a[~np.isnat(a)], a[::-1]),
    )


def test_arithmetic_on_times_is_native():
    agree(natively_on_times, lambda: (DAYS.copy(), HOURS.copy()))
    assert not plait.explain(natively_on_times, DAYS, HOURS).library_calls


def other_uses_of_times(a, b):
    later = a > np.datetime64("2020-02")
    return a + b, later, a.astype("M8[M]"), b * 1.5, b // 2, a.max(), np.sort(a), np.where(later, a, a[0])


def update_times(a, b):
    latest = first = a[0]
    for day in a:
        if day > latest:
            latest = day
    first += 1
    a += np.timedelta64(1, "W")
    b[0] = np.timedelta64(1, "D")
    a.sort()
    return latest, first


@pytest.mark.parametrize("order", "<>")
def test_times(order, mapped):
    errors = (lambda a, b: a + a), (lambda a, b: a < b), (lambda a, b: a + 1.5)
    for function in (natively_on_times, other_uses_of_times, update_times, *errors):
        agree(function, lambda: (DAYS.astype(order + "M8[D]"), mapped(HOURS)), interpreted(function))


def test_a_time_as_an_argument_may_change_its_value_and_unit():
    run = None
    for start in ("2020-02-28", "2020-03-02", "NaT", "2020-02-27T12"):
        run = agree(since, lambda: (DAYS.copy(), np.datetime64(start)), run)  # noqa: B023


def since(days, start):
    return days - start, days > start


def test_each_conversion_of_a_mixed_frame_is_a_new_array():
    def centred(frame):
        raw, means = frame.to_numpy(), np.zeros(3)
        for k in range(3):
            values = frame[["u", "k"]].to_numpy()
            values[:, 0] += 1
            means[k] = values[:, 0].max()
        frame.to_numpy()[:] = 0
        return raw, means, np.array(frame)

    frame = pd.DataFrame({"u": np.linspace(0, 1, 9), "k": np.arange(9)})
    for got, expected in zip(plait.jit(centred, strict=True)(frame), centred(frame)):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_frame_over_a_written_array_is_refused():
    def raised(x, frame):
        x += 1
        return frame.to_numpy().sum()

    compiled, x = plait.jit(raised, strict=True), np.ones(5)
    frame = pd.DataFrame({"u": x, "k": np.zeros(5, int)}, copy=False)
    assert compiled(x.copy(), frame) == 5
    with pytest.raises(plait.CompileError, match="a column of frame shares memory"):
        compiled(x, frame)


def test_two_maps_of_one_file(tmp_path):
    def cleared(source, target):
        doubled = source * 2
        target[:] = 0
        return doubled.sum()

    np.ones(2000).tofile(path := tmp_path / "data")
    compiled, source = plait.jit(cleared, strict=True), np.memmap(path, "f8", "r", shape=1000)
    assert compiled(source, np.memmap(path, "f8", "r+", offset=8000)) == 2000
    assert compiled(source, np.memmap(path, "f8", "c", shape=1000)) == 2000
    with pytest.raises(plait.CompileError, match="the file of source shares memory"):
        compiled(source, np.memmap(path, "f8", "r+", offset=7992, shape=1000))


def test_views_of_times_are_writeable_as_in_numpy():
    def later(times):
        rows = np.atleast_2d(times.copy())
        rows += np.timedelta64(1, "D")
        return rows

    def through_a_window(times):
        np.lib.stride_tricks.sliding_window_view(times, 2)[0] = times[3]

    check(later, np.arange(4).astype("M8[D]"))
    check(through_a_window, np.arange(4).astype("M8[D]"), raises=ValueError)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_result_of_another_type_undoes_the_call():
    def listed(x, times, rng):
        x += rng.random()
        return times.tolist(), rng.bit_generator.state["state"]["state"]

    times, x, y = np.array(["2020-01-01", "NaT"], "M8[D]"), np.ones(60_000), np.ones(60_000)
    assert plait.jit(listed)(x, times, np.random.default_rng(0)) == listed(y, times, np.random.default_rng(0))
    np.testing.assert_array_equal(x, y)
