"""What is narrowed and what stays wide, beyond the example graphs."""

import dataclasses
from xml.etree import ElementTree

import numpy as np
import pytest

import plait
from plait.backends.cpu.program import machine_of
from plait.dispatch import pipeline
from plait.ir.machine import HalfProducts
from plait.llvm import target

RNG = np.random.default_rng(0)
x, y, W, V = (RNG.uniform(-0.5, 0.5, (8, 8)).astype(np.float32) for _ in range(4))
FLOAT16 = plait.MixedPrecision("float16", force=True)


def painted(function, *args, **options):
    """The colours of each operation, having checked that the result is close to NumPy's."""
    compiled = plait.jit(
        function, strict=True, precision=plait.MixedPrecision("float16", force=True, **options)
    )
    actual, expected = compiled(*args), function(*args)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())
    colours = {}
    for item in plait.explain(compiled, *args).colours:
        colours.setdefault(item.operation, set()).add(item.colour)
    return {name: " ".join(sorted(found)) for name, found in colours.items()}


def two_layers(W=W):
    return np.maximum(np.tanh(x @ W + y), 0) @ V


@pytest.mark.parametrize(
    ("level", "add", "exp"),
    [
        ("DEFAULT", "half", "deny"),
        ("TENSOR_CORES_ONLY", "wide", "wide"),
        ("TREAT_INFER_AS_DENY", "deny", "deny"),
        ("UNSAFE_FORCE_ALL", "half", "half"),
    ],
)
def test_levels(level, add, exp):
    colours = painted(lambda: np.exp(two_layers()), level=level)
    assert (colours["matmul"], colours["add"], colours["exp"]) == ("half", add, exp)


def test_with_nothing_allowed_nothing_changes():
    compiled = plait.jit(two_layers, precision=plait.MixedPrecision(allow_remove="matmul", force=True))
    explanation = plait.explain(compiled)
    assert explanation.stage("precision") == explanation.stage("simplify")
    np.testing.assert_array_equal(compiled(), plait.jit(two_layers)())


def test_a_library_call_has_no_16_bit_form():
    colours = painted(lambda: np.linalg.inv(x + 3 * np.eye(8, dtype=np.float32)) @ V, allow_add="inv")
    assert (colours["inv"], colours["matmul"]) == ("wide", "half")


@pytest.mark.parametrize(
    "function",
    [
        lambda factor: (x @ W * 1e6 / 1e6) @ V,
        lambda factor: (x @ W * 1e-9 / 1e-9) @ V,
        lambda factor: (x @ W * factor / factor) @ V,
    ],
)
def test_a_number_that_may_not_fit_keeps_its_operation_wide(function):
    colours = painted(function, 1e6)
    assert colours["multiply"] == colours["divide"] == "wide"


def test_explicit_dtype_and_float64_are_left_alone():
    assert painted(lambda: np.multiply(x @ W, y, dtype=np.float32) @ V)["multiply"] == "wide"
    assert painted(lambda: np.matmul(x, W, dtype=np.float32))["matmul"] == "wide"
    assert painted(lambda a: a @ a, x.astype(np.float64)) == {}


def test_a_denied_cast_is_not_folded():
    assert (
        painted(lambda i: i.astype(np.float32) @ W, np.eye(8, dtype=int), deny_add="astype")["cast"] == "deny"
    )


def test_a_product_that_nothing_narrow_reads_is_not_rounded():
    large = np.full((16, 16), 300, np.float32)
    np.testing.assert_array_equal(plait.jit(lambda a: (a @ a).T, precision=FLOAT16)(large), large @ large)


def filled_in_a_loop(count):
    rows = np.zeros((count, 8, 8), np.float32)
    for k in range(count):
        rows[k] = x @ W + k
    return rows


def appended(count):
    rows, h = [], x
    while len(rows) < count:
        h = np.tanh(h @ W)
        rows.append(h)
    return np.stack(rows) @ V


def swapped(count):
    old, new = x.copy(), y.copy()
    for _ in range(count):
        new[1:] = old[1:] @ W
        old, new = new, old
    return old @ V


@pytest.mark.parametrize("function", [lambda count: filled_in_a_loop(count) @ V, appended, swapped])
def test_a_local_buffer_is_narrowed_whole(function):
    assert painted(function, np.int64(3))["buffer"] == "half"


def test_a_buffer_that_escapes_stays_wide():
    assert painted(filled_in_a_loop, 3)["buffer"] == "deny"
    assert painted(lambda: np.sort(filled_in_a_loop(3)) @ V)["buffer"] == "deny"


def test_swapped_arguments_keep_their_dtype():
    def function(old, new, count):
        for _ in range(count):
            new[:] = old @ W
            old, new = new, old

    actual, expected = (x.copy(), y.copy()), (x.copy(), y.copy())
    plait.jit(function, strict=True, precision=FLOAT16)(*actual, 3)
    function(*expected, 3)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_a_small_update_of_the_callers_weights_is_not_rounded_away():
    def function(weights, copy):
        copy[:] = weights.T
        weights -= 1e-5 * (x @ weights)
        return x @ weights

    actual, expected = (W.copy(), V.copy()), (W.copy(), V.copy())
    plait.jit(function, strict=True, precision=FLOAT16)(*actual)
    function(*expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-7)


NORMS = {
    "layer": lambda h: (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5),
    "rms": lambda h: h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-5),
    "linalg": lambda h: h / np.linalg.norm(h, axis=-1, keepdims=True),
    "dot": lambda h: h / np.sqrt(h[0] @ h[0]),
    "vecdot": lambda h: h / np.sqrt(np.vecdot(h, h))[:, None],
    "einsum": lambda h: h / np.sqrt(np.einsum("ij,ij->i", h, h))[:, None],
}


@pytest.mark.parametrize("name", NORMS)
def test_normalisation_statistics_do_not_overflow(name):
    normalise = NORMS[name]
    assert painted(lambda a: normalise(a @ W) @ V, 3000 * x)["matmul"] == "half"


def matmul_colours(compiled, *args):
    return [item.colour for item in plait.explain(compiled, *args).colours if item.operation == "matmul"]


def loss(W):
    return (two_layers(W) ** 2).sum()


def recurrent_loss(W):
    h = x
    for _ in range(5):
        h = np.tanh(h @ W)
    return (h @ V).sum()


@pytest.mark.parametrize("function", [loss, recurrent_loss])
def test_gradients_are_narrowed_in_either_order(function):
    expected = plait.grad(function)(W)
    inner = plait.jit(function, precision=FLOAT16)
    orders = (
        plait.jit(plait.grad(function), precision=FLOAT16),
        plait.grad(inner),
        plait.jit(plait.grad(inner)),
    )
    for compiled in orders:
        assert set(matmul_colours(compiled, W)) == {"half"}
        assert compiled(W).dtype == np.float32
        np.testing.assert_allclose(compiled(W), expected, atol=0.01 * np.abs(expected).max())


def test_keep_wide_covers_callees_and_gradients():
    head = plait.keep_wide(two_layers)

    def function(W):
        return (head(W @ V) ** 2).sum()

    assert matmul_colours(plait.jit(function, precision=FLOAT16), W) == ["half", "wide", "wide"]
    colours = matmul_colours(plait.jit(plait.grad(function), precision=FLOAT16), W)
    assert (colours.count("half"), colours.count("wide")) == (2, 4)


def test_a_callee_keeps_its_own_precision():
    inner = plait.jit(lambda a: a @ a, precision=FLOAT16)

    def outer(a):
        return inner(a) @ a

    assert matmul_colours(plait.jit(outer), x) == ["half"]
    both = plait.jit(outer, strict=True, precision=plait.MixedPrecision(force=True))
    assert "matmul in float16" in (text := str(plait.explain(both, x))) and "matmul in bfloat16" in text
    np.testing.assert_allclose(both(x), x @ x @ x, atol=0.01)

    compiled, nearly_one = (
        plait.jit(outer, strict=True),
        np.full((1, 1, 1), 1.0001, np.float32) * np.eye(2, dtype="f"),
    )
    narrowed = compiled(nearly_one)
    inner = plait.jit(inner.function)
    assert compiled(nearly_one)[0, 0, 0] > narrowed[0, 0, 0]


@pytest.mark.parametrize("has_instructions", [False, True])
def test_narrowing_is_skipped_where_it_would_be_slower(monkeypatch, has_instructions):
    products = HalfProducts(2 if has_instructions else 1)
    machine = dataclasses.replace(machine_of(target.host()), half_products=lambda _: products)
    monkeypatch.setattr(pipeline.Options, "machine_for", lambda *_: machine)

    def repeat(matrix, vector, count):
        for _ in range(count):
            vector = matrix @ vector
        return vector

    def is_narrowed(function, *args):
        compiled = plait.jit(function, precision="bfloat16")
        narrowed = matmul_colours(compiled, *args) == ["half"]
        assert narrowed != ("narrowing was skipped" in str(plait.explain(compiled, *args)))
        return narrowed

    large, small = np.empty((2048, 2048), np.float32), np.empty((128, 128), np.float32)
    assert is_narrowed(lambda a: a @ a, small) == has_instructions
    assert not is_narrowed(lambda a: a @ a, np.empty((80, 80), np.float32))
    assert is_narrowed(repeat, large, large[0], 50)
    assert not is_narrowed(repeat, large, large[0], 3)
    assert not is_narrowed(repeat, small, small[0], 50)
    assert not is_narrowed(lambda a, b: a @ b, large, large[0])


def test_explain_gives_colours_by_line_and_as_a_picture():
    explanation = plait.explain(plait.jit(loss, precision=FLOAT16), W)
    assert "tanh in float16 (pass 3" in str(explanation)
    assert "cast of an input to float16" in str(explanation)
    page = ElementTree.fromstring(f"<div>{explanation._repr_html_().replace('<br>', '')}</div>")
    assert len({box.get("fill") for box in page.findall(".//{*}rect")}) == 3


def test_fastmath_fuses_multiplies_and_adds():
    def function(a, b, c, scale):
        return a * b + c / scale

    arguments = x, y, W, V[:, :1]
    fast = plait.jit(function, fastmath=True)
    assert "fma" in plait.explain(fast, *arguments).stage("memory")
    assert "fma" not in plait.explain(function, *arguments).stage("memory")
    np.testing.assert_allclose(fast(*arguments), function(*arguments), rtol=1e-5)
    both = plait.jit(two_layers, strict=True, fastmath=True, precision=FLOAT16)
    np.testing.assert_allclose(both(), two_layers(), atol=0.01)
