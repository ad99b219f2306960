"""The package that `export` writes, as a colleague without Plait meets it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__
from packaged import load, only_for_this_cpu

import plait
from plait.api.exporting.levels import levels

SECRETS = np.array([[1.5, 1234.5678], [2.5, 1234.5678]])
SCALES = SECRETS[:, 0]
WITHOUT_PLAIT = """
import json, sys
sys.modules.update(dict.fromkeys("plait llvmlite ml_dtypes scipy platformdirs lazy_loader".split()))
import numpy as np
sys.path.insert(0, sys.argv[1])
"""


def layer(x, w):
    return np.exp(x @ w * SCALES[1])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return plait.export(
        layer, np.ones((9, 9)), np.ones((9, 9)), path=tmp_path_factory.mktemp("é x") / "layers"
    )


@pytest.fixture
def copy(original, tmp_path):
    return Path(shutil.copytree(original.path, tmp_path / "layers"))


def elsewhere(folder, script, **environment):
    command = [sys.executable, "-c", WITHOUT_PLAIT + script, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("level", levels(), ids=lambda x: x.target.cpu)
def test_each_cpu_level_runs_with_numpy_alone(original, level):
    if not all(__cpu_features__.get(x, True) for x in level.needed):
        pytest.skip("this CPU cannot run it")
    hidden = {x: False for other in levels() for x in other.needed if x not in level.needed}
    script = f"""
np._core._multiarray_umath.__cpu_features__.update({hidden})
import layers
x = np.random.default_rng(0).random((300, 300)) / 300
print(json.dumps([layers.cpu_level, np.allclose(layers.layer(x, x), np.exp(x @ x * 2.5), 1e-14, 0)]))
"""
    assert elsewhere(original.path.parent, script) == [level.target.cpu, True]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc, and forks")
def test_threads_forks_and_pickles(original):
    script = """
import multiprocessing, os, layers
count, x = lambda: len(os.listdir("/proc/self/task")), np.zeros((400, 400))
before = count()
layers.layer(x, x)
started = count() - before
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(json.dumps([layers.get_num_threads(), started, pool.apply(layers.layer, (x, x)).sum()]))
"""
    assert elsewhere(original.path.parent, script, PLAIT_NUM_THREADS="3") == [3, 2, 160_000]


def test_it_imports_from_a_zip_and_under_another_python(original, tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "all.zip", "w") as file:
        for name in ("__init__.py", "compiled.bin"):
            file.write(original.path / name, f"renamed/{name}")
    script = """
sys.implementation.cache_tag = "another"
from renamed import layer
print(layer(np.zeros((1, 2)), np.ones((2, 1))).item())
"""
    assert elsewhere(archive, script) == 1


def test_it_holds_nothing_else_of_this_machine(original):
    assert sorted(x.name for x in original.path.iterdir() if x.is_file()) == ["__init__.py", "compiled.bin"]
    data = (original.path / "compiled.bin").read_bytes()
    for private in (
        SECRETS[0, 1].tobytes(),
        os.fsencode(Path(__file__).parent),
        os.fsencode(plait.__path__[0]),
    ):
        assert private not in data


def test_it_holds_no_data_that_is_not_read_and_no_folder_of_a_rule(tmp_path):
    secret, table = np.float64(1234.5678), dict.fromkeys(range(300), 0.5)
    data = {
        "rows": np.full((7, 2), secret),
        "swapped": SECRETS.astype(">f8"),
        "pay": float(secret),
        "rate": 2.0,
    }

    def cube(x):
        return x**3

    def total(x, key):
        return np.sum(cube(x)) * data["rate"] * len(data["rows"]) * table[key]

    with plait.scoped_rules(), only_for_this_cpu():
        plait.derivative(of=cube)(lambda x: (x**3, lambda g: (3 * g * x**2)[:4]))
        report = plait.export(plait.grad(total), np.ones(3), 1, path=tmp_path / "private")
    assert report.fixed["table"] is table
    assert report.unread == ["data['rows']", "data['swapped']", "data['pay']"]
    contents = (report.path / "compiled.bin").read_bytes()
    for private in secret.tobytes(), secret.tobytes()[::-1], os.fsencode(Path(__file__).parent):
        assert private not in contents
    assert load(report.path).total(np.ones(2), 5).tolist() == [21, 21]
    with pytest.raises(Exception, match=r"\(<exported>/test_packages.py:\d+\) for argument 0"):
        load(report.path).total(np.ones(5), 5)


def test_any_damage_is_an_import_error(copy):
    data = (file := copy / "compiled.bin").read_bytes()
    places = [*range(32), *range(32, len(data), len(data) // 20), len(data) - 1]
    flipped = (data[:k] + bytes([data[k] ^ 4]) + data[k + 1 :] for k in places)
    for damaged in (b"", data[:10], data[:-1], data + b"\n", data.replace(b"\n", b"\r\n"), *flipped):
        file.write_bytes(damaged)
        with pytest.raises(ImportError, match=r"is damaged|has the format"):
            load(copy)
    file.unlink()
    with pytest.raises(ImportError, match="Ship it with the package"):
        load(copy)


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [(sys, "platform", "plan9", "but this is .* plan9"), (np, "__version__", "3.0.0", "NumPy 2")],
)
def test_a_wrong_platform_is_an_import_error(copy, monkeypatch, owner, name, value, message):
    with monkeypatch.context() as patch, pytest.raises(ImportError, match=message):
        patch.setattr(owner, name, value)
        load(copy)


def test_only_an_exported_package_is_replaced(copy, tmp_path):
    (copy / "notes.txt").write_text("mine")
    with only_for_this_cpu():
        plait.export(np.negative, 1.0, path=copy)
    assert load(copy).negative(2.0) == -2 and (copy / "notes.txt").read_text() == "mine"
    (copy / "__init__.py").write_text("mine = 1")
    for taken in (copy, copy / "__init__.py"):
        with pytest.raises((FileExistsError, ValueError), match="`path`"):
            plait.export(np.negative, 1.0, path=taken)
    assert (copy / "__init__.py").read_text() == "mine = 1"


def test_edits_are_not_lost_and_modules_are_not_hidden(copy):
    text = (start := copy / "__init__.py").read_bytes()
    for edited in text + b"VERSION = 2\n", b"VERSION = 2\n" + text, b"":
        start.write_bytes(edited)
        with pytest.raises(FileExistsError, match="is not as `export` wrote it"):
            plait.export(np.negative, 1.0, path=copy)
    start.write_bytes(text.replace(b"\n", b"\r\n"))
    (copy / "emptied/__pycache__").mkdir(parents=True)
    with only_for_this_cpu():
        for path in copy, copy / "emptied":
            plait.export(np.negative, 1.0, path=path)
    (copy / "model.py").touch()
    with pytest.raises(FileExistsError, match="would hide"):
        plait.export(np.negative, 1.0, path=copy / "model")
