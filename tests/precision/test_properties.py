"""Seeded random networks. `conftest` has every rewritten graph verified."""

import linecache
import random

import numpy as np
import pytest

import plait

# Each keeps its operands near 1, and is continuous in them, so that rounding stays small.
EXPRESSIONS = [
    *["{} @ {} / 4"] * 5,
    "({} + {}) / 2",
    "{} * {}",
    "np.tanh({})",
    "np.sin({})",
    "np.exp(-abs({}))",
    "{} ** 2",
    "{}.T",
    "{}[::-1]",
    "{}[order]",
    "np.maximum({}, {})",
    "{} - {}.mean(axis=0)",
    "{} * {}.max(axis=1, keepdims=True)",
    "np.concatenate([{}[:3], {}[3:]])",
    "np.cumsum({}, axis=0) / 8",
    "{}.astype(np.float64).astype(np.float32)",
]
POLICIES = [
    {"dtype": "bfloat16"},
    {"dtype": "float16"},
    {"dtype": "float16", "level": "TREAT_INFER_AS_DENY"},
    {"dtype": "bfloat16", "preset": "cuda", "level": "TENSOR_CORES_ONLY"},
    {"dtype": "float16", "allow_add": "sin", "deny_add": "view", "clear_remove": "view"},
]


def statements(rng, count, depth=0):
    for _ in range(count):
        value = rng.choice(EXPRESSIONS).format(*rng.choices(["a", "b", "c", "local", "out"], k=2))
        if depth < 2 and rng.random() < 0.2:
            yield rng.choice(["for _ in range(count):", "if count > 1:", "if count > 5:"])
            yield from ("    " + line for line in statements(rng, 3, depth + 1))
        elif (target := rng.choice(["a", "b", "c", "a", "b", "c", "local", "out"])) in ("local", "out"):
            yield f"{target}[2:] = ({value})[2:]"
        else:
            yield f"{target} = ({value}).copy()"


def generate(seed):
    lines = ["local = a / 2", *statements(random.Random(seed), 8), "return a, b @ c, local @ c"]
    source, file = "\n    ".join(["def network(a, b, c, out, order, count):", *lines]), f"<network {seed}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"np": np}
    exec(compile(source, file, "exec"), names)
    return names["network"], source


def outcome(function, seed):
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(-1, 1, (8, 8)).astype(np.float32) for _ in range(4)]
    arguments = *arrays, rng.permutation(8), np.int64(2)
    return [*function(*arguments), *arrays], arguments


@pytest.mark.parametrize("seed", range(50))
def test_denied_operations_stay_wide_and_results_stay_close(seed):
    function, source = generate(seed)
    policy = plait.MixedPrecision(force=True, **POLICIES[seed % len(POLICIES)])
    compiled = plait.jit(function, strict=True, precision=policy)
    (results, arguments), (expected, _) = outcome(compiled, seed), outcome(function, seed)
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, wanted, atol=0.05 * max(1, np.abs(wanted).max()), err_msg=source)

    explanation = plait.explain(compiled, *arguments)
    narrowed = {item.operation for item in explanation.colours if item.colour == "half"}
    assert "matmul" in narrowed
    assert not narrowed & policy.lists["deny"], source
    exponentials = [line for line in explanation.stage("precision").splitlines() if "= exp " in line]
    assert not any("f16" in line for line in exponentials), source
