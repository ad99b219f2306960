"""The lists, presets and levels, from arguments and from the environment."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import plait
from plait import MixedPrecision

PREFIX = "PLAIT_MIXED_PRECISION_"


@pytest.mark.parametrize(
    ("arguments", "dtype", "preset"),
    [
        ({}, "bfloat16", "mkl"),
        ({"dtype": np.float16}, "float16", "cuda"),
        ({"dtype": np.dtype(ml_dtypes.bfloat16)}, "bfloat16", "mkl"),
        ({"preset": "NEURON"}, "float16", "neuron"),
        ({"dtype": "bfloat16", "preset": "cuda"}, "bfloat16", "cuda"),
    ],
)
def test_defaults(arguments, dtype, preset):
    policy = MixedPrecision(**arguments)
    assert (policy.dtype.name, policy.preset) == (dtype, preset)
    assert policy.list_of("einsum") == (None if preset == "mkl" else "allow")
    assert policy.list_of("softmax") == ("deny" if preset == "mkl" else "infer")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dtype": "float64"}, "precision must be"),
        ({"preset": "tpu"}, "no preset"),
        ({"level": "O2"}, "no level"),
        ({"level": "unsafe_force_all"}, "cannot be used with the preset mkl"),
        ({"allow_add": "matmull"}, "no operation named"),
        ({"deny_remove": [3]}, "no operation named"),
        ({"allow_add": "exp"}, "exp is on both the allow list and the deny list"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        MixedPrecision(**arguments)


@pytest.mark.parametrize("names", ["exp, np.sin", ["exp", "sin"], [np.exp, np.sin]])
def test_moving_operations(names):
    policy = MixedPrecision(infer_add=names, deny_remove=np.exp, allow_add="cos", allow_remove="cos")
    assert [policy.list_of(name) for name in ("exp", "sin", "cos")] == ["infer", "infer", None]


def test_environment(monkeypatch):
    settings = {
        "LEVEL": "treat_infer_as_deny",
        "WHITELIST_ADD": "exp,sin",
        "DENYLIST_REMOVE": "exp",
        "FORCE": "1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(PREFIX + name, value)
    policy = MixedPrecision(allow_add="cos")
    assert policy.force
    assert {"exp", "sin", "cos"} <= policy.lists["allow"]
    assert policy.list_of("add") == "deny"
    assert MixedPrecision(level="default").list_of("add") == "infer"


@pytest.mark.parametrize("variable", ["LEVEL", "CLEARLIST_ADD"])
def test_mistakes_in_the_environment(monkeypatch, variable):
    monkeypatch.setenv(PREFIX + variable, "nonsense")
    with pytest.raises(ValueError, match=r"(?i)nonsense"):
        plait.jit(np.dot, precision="float16")


def square(x):
    return x @ x


def test_pickling_keeps_the_policy():
    compiled = plait.jit(square, precision=MixedPrecision("float16", deny_add="sin", force=True))
    restored = pickle.loads(pickle.dumps(compiled))
    assert restored.options.precision == compiled.options.precision != MixedPrecision("float16")
    x = np.full((4, 4), 1.0001, np.float32)
    assert (restored(x) == 4).all()


def test_log_directory(tmp_path, monkeypatch):
    monkeypatch.setenv(PREFIX + "LOG_PATH", str(tmp_path / "log"))
    plait.jit(square, precision=MixedPrecision(force=True))(np.ones((4, 4), np.float32))
    after, before, lists = (path.read_text() for path in sorted((tmp_path / "log").iterdir()))
    assert "bf16" in after and "bf16" not in before
    assert "matmul: half" in before
    assert "allow: dot" in lists


def test_an_operation_is_found_by_any_of_its_names():
    policy = MixedPrecision("float16", infer_add="np.mod")
    assert [policy.list_of(name) for name in ("abs", "np.mod", "remainder")] == ["clear", "infer", "infer"]
