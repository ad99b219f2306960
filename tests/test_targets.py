"""Code for other CPUs compiles, and gives the right answers where this CPU can run it."""

import dataclasses

import numpy as np
import pytest
from edges import DTYPES, all_pairs, edge_values, function_of
from generated import disagreement, generate
from generated.nests import nest_disagreement
from test_elementwise import outputs, ufunc_calls, ufunc_faults

import plait
from plait.capture.program import capture, compiling
from plait.dispatch import pipeline, pipeline_cache
from plait.llvm import target
from plait.llvm.target import Target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "baseline": Target(X86, "x86-64", frozenset({"sse2"})),
    "avx2": Target(X86, "haswell", frozenset({"avx", "avx2", "fma", "f16c"})),
    "avx512": Target(
        X86,
        "skylake-avx512",
        frozenset({"avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"}),
    ),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}
SOME_DTYPES = [dtype for dtype in DTYPES if dtype.name in ("int8", "uint64", "float16", "float32", "float64")]


def compile_for(machine, function, arguments):
    with compiling():
        graph = capture(function, arguments, {}).graph
    _, emitted, _ = pipeline.lower(graph, pipeline.Options(), machine)
    assert target.object_code(emitted.host, machine, emitted.optimise_host)
    assert not emitted.kernels or target.object_code(emitted.kernels, machine)
    return emitted


@pytest.mark.parametrize("name", TARGETS)
def test_programs_compile(name):
    for program in map(generate, range(15)):
        compile_for(TARGETS[name], program.function(), program.arguments())


def convolution(x, kernel):
    return np.sum(plait.nn.max_pool(np.maximum(plait.nn.conv(x, kernel, padding="same"), 0), 2))


def lstm(x, kernel):
    return np.sum(plait.nn.lstm(x, kernel, kernel, mask=x[..., 0] > 0)[0])


@pytest.mark.parametrize("name", ["avx512", "baseline", "aarch64"])
@pytest.mark.parametrize(
    ("layer", "shapes"), [(convolution, [(8, 12, 12, 8), (3, 3, 8, 16)]), (lstm, [(16, 5, 24), (24, 96)])]
)
def test_layers_and_their_gradients_compile(name, layer, shapes):
    arguments = tuple(np.ones(shape, np.float32) for shape in shapes)
    gradient = plait.value_and_grad(layer, wrt=(0, 1))
    assert compile_for(TARGETS[name], lambda x, kernel: gradient(x, kernel), arguments).matmuls


@pytest.mark.parametrize("dtype", [*SOME_DTYPES, np.dtype(complex)], ids=str)
def test_ufuncs_compile_for_aarch64(dtype):
    x = edge_values(dtype)
    texts = [*ufunc_calls(x, x), "x.astype(np.int16)", "x.astype(np.uint64)"]
    compile_for(TARGETS["aarch64"], function_of("x, y", texts), (x, x))


@pytest.fixture(params=["baseline", "avx2"])
def older_cpu(request, monkeypatch):
    """Programs are emitted and compiled for it; the routines that they share stay those of the host."""
    machine, host = TARGETS[request.param], target.host()
    if not host.is_x86 or not machine.features <= host.features:
        pytest.skip("this CPU cannot run that code")
    machine = dataclasses.replace(machine, triple=host.triple)
    lower, object_code, texts = pipeline.lower, target.object_code, set()

    def lower_for_it(graph, options, _, values, sharding):
        lowered = lower(graph, options, machine, None, sharding, values)
        texts.update((lowered.emitted.host, lowered.emitted.kernels))
        return lowered

    monkeypatch.setattr(pipeline_cache, "lower", lower_for_it)
    monkeypatch.setattr(
        target,
        "object_code",
        lambda text, own, *rest: object_code(text, machine if text in texts else own, *rest),
    )


@pytest.mark.usefixtures("older_cpu")
def test_programs_run():
    for program in map(generate, range(1000, 1020)):
        assert disagreement(program) is None, program
    for seed in range(2, 30, 3):
        assert nest_disagreement(seed) is None


@pytest.mark.usefixtures("older_cpu")
@pytest.mark.parametrize("dtype", SOME_DTYPES, ids=str)
def test_ufuncs_run(dtype):
    x, y = all_pairs(edge_values(dtype), edge_values(dtype))
    function = function_of("x, y", ufunc_calls(x, y))
    actual = plait.jit(function, strict=True)(x, y)
    for text, expected in function(x, y).items():
        for pair in zip(outputs(actual[text]), outputs(expected), strict=True):
            assert not ufunc_faults(text, *pair, x, y)
