"""The examples of the README and of the manual run, and their links and paths lead somewhere."""

import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
ARCHITECTURE = ROOT / "docs" / "architecture.md"


def _blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def _prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def _python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=280, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "page", [x for x in PAGES if x != ARCHITECTURE and _blocks(x, "python")], ids=lambda x: x.name
)
def test_examples_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(_blocks(page, "python")))
    _python(script, cwd=tmp_path)


def _append(tree, block):
    """Its first line is a comment that names the file."""
    comment, _, code = block.partition("\n")
    with (path := tree / comment.removeprefix("# ")).open("a") as file:
        file.write(code)
    return path


def _patch(tree, block):
    for name, hunk in re.findall(r"(?m)^--- (.+)\n((?:[ +].*\n)+)", block):
        lines, text = hunk.splitlines(keepends=True), (tree / name).read_text()
        context = "".join(x[1:] for x in lines if x[0] == " ")
        assert text.count(context) == 1, f"{name} does not have {context!r} once"
        (tree / name).write_text(text.replace(context, "".join(x[1:] for x in lines)))


def test_the_recipes_for_adding_to_plait_work_on_a_copy_of_it(tmp_path):
    for folder in ("src", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    written = [_append(tmp_path, block) for block in _blocks(ARCHITECTURE, "python")]
    for block in _blocks(ARCHITECTURE, "diff"):
        _patch(tmp_path, block)
    tests = [path for path in written if path.name.startswith("test_")]
    assert tests
    fuzzer = "tests/loops/test_transforms.py::test_every_transform_applies_somewhere_and_changes_no_result"
    _python("-m", "pytest", "-q", *tests, fuzzer, cwd=tmp_path, env={**os.environ, "PYTHONPATH": "src"})


def _anchors(page):
    titles = re.findall(r"(?m)^#+ (.+)", _prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    for page in PAGES:
        without_code = re.sub(r"`[^`\n]*`", "", _prose(page))
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in _anchors(path), f"{page.name} links to {target}#{anchor}"


def test_the_files_that_the_architecture_names_exist():
    folders = ("src", "tests", "tools")
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    for name in re.findall(r"[` ]([\w/]+\.py)`", _prose(ARCHITECTURE)):
        assert any(path.endswith(f"/{name}") for path in files), name
