"""Example graphs, with the colour of each operation and the number of casts."""

import numpy as np
import pytest

import plait

RNG = np.random.default_rng(0)
x, y, W, V = (RNG.uniform(-0.5, 0.5, (8, 8)).astype(np.float32) for _ in range(4))
b, i = x[0].copy(), RNG.integers(0, 3, (8, 8))
POLICY = plait.MixedPrecision("float16", force=True)
EXAMPLES = {}


def example(casts, half="", deny="", wide=""):
    def register(function):
        EXAMPLES[function.__name__] = (function, casts, {"half": half, "deny": deny, "wide": wide})

    return register


@example(0, wide="exp multiply sum")
def nothing_allowed():
    return (np.exp(x) * y).sum()


@example(5, half="matmul view add tanh matmul")
def infer_between_allows():
    return np.tanh(x @ W + b) @ V


@example(3, half="matmul", wide="add tanh")
def infer_after_the_last_allow():
    return np.tanh((x @ W).T + b)


@example(3, half="matmul", deny="exp sqrt")
def deny_spreads_through_views():
    return np.sqrt(np.exp(x).T).reshape(8, 8) @ W


@example(6, half="matmul matmul", deny="exp multiply")
def deny_beats_between():
    return ((x @ W) * np.exp(y)) @ V


@example(5, half="matmul multiply matmul", deny="exp", wide="sin")
def unlisted_stops_deny():
    return ((x @ W) * np.sin(np.exp(y))) @ V


@example(7, half="matmul max matmul", deny="exp sum divide", wide="subtract")
def softmax_between_allows():
    h = x @ W
    e = np.exp(h - h.max())
    return (e / e.sum()) @ V


@example(5, half="absolute matmul negative maximum max")
def clear_floods_sideways():
    a = abs(x)
    return a @ W, np.maximum(a, -y).max()


@example(3, half="matmul", wide="absolute negative maximum")
def what_passes_from_an_input_to_a_result_is_not_rounded():
    a = abs(x)
    return a @ W, np.maximum(a, -y)


@example(2, half="cast matmul")
def cast_folds():
    return i.astype(np.float32) @ W


@example(3, half="matmul", deny="sum", wide="cast")
def shared_cast_does_not_fold():
    c = i.astype(np.float32)
    return c @ W, c.sum()


@example(3, half="control_flow matmul tanh", deny="exp")
def carry_is_narrowed():
    h = np.exp(x)
    for _ in range(3):
        h = np.tanh(h @ W)
    return h


@example(3, half="matmul", deny="exp control_flow tanh")
def carry_is_denied():
    h = np.exp(x)
    for _ in range(3):
        h = np.tanh(h) @ W
    return h


@example(5, half="matmul buffer tanh matmul")
def list_is_narrowed():
    items = []
    items.append(x @ W)
    items.append(y)
    return np.tanh(np.stack(items)) @ V


@example(6, half="matmul matmul", deny="exp buffer tanh")
def list_is_denied():
    items = []
    items.append(x @ W)
    items.append(np.exp(y))
    return np.tanh(np.stack(items)) @ V


def colours(explanation, colour):
    names = [item.operation for item in explanation.colours if item.colour == colour]
    # A buffer is several nodes, and capture merges views as it pleases.
    return [
        name
        for k, name in enumerate(names)
        if name != "view" and not (name == "buffer" and name in names[:k])
    ]


@pytest.mark.parametrize("name", EXAMPLES)
def test_colours_and_casts(name):
    function, casts, expected = EXAMPLES[name]
    compiled = plait.jit(function, strict=True, precision=POLICY)
    explanation = plait.explain(compiled)
    for colour, names in expected.items():
        assert sorted(colours(explanation, colour)) == sorted(n for n in names.split() if n != "view"), colour
    assert len(explanation.casts) == casts
    for actual, wanted in zip(*(r if isinstance(r, tuple) else (r,) for r in (compiled(), function()))):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, wanted, atol=0.02 * np.abs(wanted).max())


@pytest.mark.parametrize(("name", "in_loop"), [("carry_is_narrowed", 0), ("carry_is_denied", 2)])
def test_casts_of_invariants_leave_the_loop(name, in_loop):
    explanation = plait.explain(plait.jit(EXAMPLES[name][0], precision=POLICY))
    assert sum("in a loop" in cast.description for cast in explanation.casts) == in_loop
