"""docs/api.md has one line for each public name, and no others."""

import importlib
import pathlib
import re

PAGE = pathlib.Path(__file__).parents[1] / "docs" / "api.md"


def test_the_page_lists_every_public_name():
    modules = map(importlib.import_module, ["plait", "plait.nn", "keras_plait"])
    public = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    assert sorted(re.findall(r"(?m)^\| `([\w.]+)", PAGE.read_text())) == sorted(public)
