"""Installed outside the checkout, with only its required dependencies, Plait runs the README's example."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
REQUIRED = {"plait", "numpy", "llvmlite", "ml-dtypes", "platformdirs", "lazy-loader", "packaging"}


def run(*command, cwd):
    settings = {x: value for x, value in os.environ.items() if not x.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=settings, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A copy of the working tree, so that the test sees uncommitted changes and builds leave no litter."""
    copy = tmp_path / "repository"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(repository):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ".", cwd=repository)
    (built,) = (repository / "dist").glob("plait-*-py3-none-any.whl")
    return built


def git_url(repository):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run("git", *settings, *command, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_first_example(source, repository, tmp_path):
    environment, requirement = tmp_path / "environment", source(repository)
    venv.create(environment, symlinks=True)
    python = environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--no-compile", requirement, cwd=tmp_path)
    listed = run(*pip, "list", "--format=freeze", cwd=tmp_path)
    assert {line.partition("==")[0].replace("_", "-") for line in listed.split()} == REQUIRED

    (installed,) = environment.glob("[Ll]ib/**/site-packages")
    files = [path.relative_to(repository / "src") for path in (repository / "src").glob("*plait/**/*.*")]
    assert files and [name for name in files if not (installed / name).exists()] == []

    shutil.rmtree(repository)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(example)
    assert run(python, "-W", "error", "example.py", cwd=tmp_path)  # a fallback to NumPy would warn
