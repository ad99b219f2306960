"""AMD's GPUs: the same programs in warps of 64 on the emulator, and LLVM's objects for real architectures."""

import dataclasses
import importlib
import re

import emulator
import ml_dtypes
import numpy as np
import pytest
from emulator.hip import Hip
from generated import disagreement, generate
from oracle import check

import plait
from benchmarks.scientific import CASES_AT
from plait import selfcheck
from plait.backends.gpu.dialects import Amdgcn
from plait.ir.machine import Gpu
from plait.runtime.gpu import driver, hip

rng = np.random.default_rng(0)
MI300 = Gpu("gfx942", 304 * 2048, ("BLAS",), warp=64)


@pytest.fixture(autouse=True)
def rocm():
    yield from emulator.watched(kind="rocm")


def on_amd(function):
    return emulator.jit(function, emulator.TINY_AMD)


@pytest.mark.parametrize("name", list(CASES_AT["tiny"])[::4])
def test_scientific_program(name):
    case = CASES_AT["tiny"][name]
    check(case.function, *case.arguments(), rtol=case.rtol, compiled=on_amd(case.function))


@pytest.mark.parametrize("seed", range(30, 38))
def test_generated_program(seed):
    assert disagreement(program := generate(seed), on_amd, reorders=True) is None, program


def test_the_check_of_an_installation(rocm):
    assert selfcheck.main("rocm:1", count=len(selfcheck.PROGRAMS), largest=3000) == 0
    assert rocm.counts()["launch"] and rocm.device() == 0


def recurrent(layer, gates):
    def loss(x, kernel, recurrent_kernel, mask):
        return np.sum(layer(x, kernel, recurrent_kernel, mask=mask)[0] ** 2)

    x, kernel, recurrent_kernel = (rng.random(x) - 0.5 for x in [(9, 5, 8), (8, gates * 8), (8, gates * 8)])
    return plait.grad(loss, wrt=(1, 2)), (x, kernel, recurrent_kernel, rng.random((9, 5)) < 0.7)


LAYERS = {"lstm": recurrent(plait.nn.lstm, 4), "gru": recurrent(plait.nn.gru, 3)}


@pytest.mark.parametrize("name", LAYERS)
def test_masked_recurrent_layers(name, rocm):
    gradient, args = LAYERS[name]
    np.testing.assert_allclose(on_amd(gradient)(*args), gradient(*args), rtol=1e-9, atol=1e-12)
    assert rocm.counts()["to host"] == 2 and rocm.counts()["product"]


def test_device_arrays():
    a = plait.to_device(np.arange(9.0), "rocm")
    assert (a.device, a.__dlpack_device__(), (a * 2).tolist()[-1]) == ("rocm:0", (10, 0), 16)
    assert not hasattr(a, "__cuda_array_interface__")
    with pytest.raises(plait.DeviceError, match="compiled for 'cuda'"):
        plait.jit(np.sin, device="cuda")(a)


def test_a_loop_that_may_raise_or_never_end_stays_on_the_cpu():
    def search(table, index):
        found = np.zeros(len(index))
        for i in range(len(index)):
            value = table[index[i]]
            while value > 1:
                value = value * 0.5
            found[i] = value
        return found

    args = np.array([9, np.inf]), np.repeat([0, 5, 1], 99)
    compiled = check(search, *args, raises=IndexError, compiled=on_amd(search))
    assert any("never end" in x.reason for x in plait.explain(compiled, *args).declined)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"version": 60140091}, "at 6.1.*update"), ({"architecture": "gfx803"}, "gfx803")],
)
def test_a_runtime_or_a_gpu_that_is_too_old(settings, message, monkeypatch):
    old = Hip(**settings)
    monkeypatch.setattr(hip, "_library", lambda *_: old.library)
    with pytest.raises(plait.DeviceError, match=message):
        driver.Device(hip.Hip(), 0)


def of_every_dtype(*arrays):
    return [(np.sin(a) % 3, a.max(0), a.astype(np.int64), a.astype(np.float16)) for a in arrays]


ARRAYS = [np.ones((500, 500), x) for x in ("?", "i1", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16)]
COMPILED = {
    **{x.__name__: (selfcheck.as_a_users(x), selfcheck.arguments_for(1, 10**6)) for x in selfcheck.PROGRAMS},
    **LAYERS,
    "dtypes": (of_every_dtype, ARRAYS),
}


def object_file(name, architecture, monkeypatch):
    texts, (function, args) = [], COMPILED[name]
    gpu = dataclasses.replace(MI300, architecture=architecture, launch_work=0)
    gpu = dataclasses.replace(gpu, warp=32) if len(architecture) > len("gfx942") else gpu
    monkeypatch.setattr(Amdgcn, "assembly", lambda self, text: texts.append(text))
    plait.explain(emulator.jit(function, gpu, is_tiny=False), *args).stage("amdgcn")
    return Amdgcn(architecture, gpu.block).code(texts[0])


@pytest.mark.parametrize("name", COMPILED)
def test_llvm_makes_objects_that_spill_nothing(name, monkeypatch):
    architecture = hip.ARCHITECTURES[list(COMPILED).index(name) % len(hip.ARCHITECTURES)]
    code = object_file(name, architecture, monkeypatch)
    assert code[:4] == b"\x7fELF" and b"kernel0.kd" in code
    assert set(re.findall(rb"\.vgpr_spill_count(.)", code, re.DOTALL)) == {b"\0"}


@pytest.mark.parametrize("name", COMPILED)
def test_rocms_own_linker_takes_them(name, monkeypatch):
    real = importlib.util.module_from_spec(hip.__spec__)
    hip.__spec__.loader.exec_module(real)
    try:
        real._library("amd_comgr", 3, 2)
    except OSError:
        pytest.skip("ROCm is not installed")
    is_shared_object = real.link(object_file(name, "gfx942", monkeypatch), "gfx942")[16] == 3
    assert is_shared_object
