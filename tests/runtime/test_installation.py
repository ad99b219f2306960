"""The disk cache tells installations apart, and Plait compiles wherever it is installed."""

import importlib.machinery
import shutil
import zipfile
from pathlib import Path

import lazy_loader
import numpy as np
import platformdirs
from scripts import on_unix, run_script

import plait
from plait.runtime import cache, installation

PACKAGE = Path(plait.__file__).parent


def test_every_source_file_counts(tmp_path):
    (tmp_path / "deep/er/__pycache__").mkdir(parents=True)
    file, digests = tmp_path / "deep/er/new.py", []
    for change in (
        lambda: (tmp_path / "top.py").write_text("a = 1"),
        lambda: file.write_text("b = 1"),
        lambda: file.write_text("b = 2"),
        lambda: file.rename(tmp_path / "deep/new.py"),
    ):
        change()
        digests.append(installation.source_digest(tmp_path))
    (tmp_path / "deep/er/__pycache__/new.pyc").write_text("bytecode")
    assert len(set(digests)) == 4 and installation.source_digest(tmp_path) == digests[-1]


def test_source_that_cannot_be_read_matches_nothing(tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        assert installation.source_digest(folder) != installation.source_digest(folder)


def test_another_installation_shares_no_entry(tmp_path, monkeypatch):
    plait.jit(np.negative)(np.ones(2))  # what all programs share is loaded once in a process
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    assert importlib.machinery.EXTENSION_SUFFIXES[0] in installation.DIGEST
    counts = []
    for digest in ("one", "one", "another"):
        monkeypatch.setattr(installation, "DIGEST", digest)
        plait.jit(lambda x: x[0] * 3, strict=True)(np.ones(2))
        counts.append(len(cache.entries()))
    assert counts == [2, 2, 4]  # the passes' output, and the machine code


@on_unix
def test_from_a_zip_and_with_no_home_directory(tmp_path):
    archive = shutil.make_archive(tmp_path / "bundle", "zip", PACKAGE.parent, "plait")
    assert installation.source_digest(zipfile.Path(archive, "plait/")) == installation.source_digest(PACKAGE)
    source = """
        import pwd
        pwd.getpwuid = {}.__getitem__
        print(plait.grad(lambda x: (x * x).sum())(np.ones(1))[0], "bundle.zip" in plait.__file__)
    """
    unset = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "PLAIT_CACHE_DIR"])
    assert run_script(tmp_path, source, PYTHONPATH=archive, **unset).stdout == "2.0 True\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle.zip", "script.py"]


def test_a_home_that_was_not_expanded_is_not_used(monkeypatch):
    monkeypatch.delenv("PLAIT_CACHE_DIR")
    monkeypatch.setattr(platformdirs, "user_cache_dir", lambda name: f"~/.cache/{name}")
    assert "PLAIT_CACHE_DIR" in cache.problem()


def test_the_stub_has_the_public_names():
    assert set(lazy_loader.attach_stub("plait", plait.__file__)[2]) == {*plait.__all__, "nn"}
