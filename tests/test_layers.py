"""Imports point one way, down the list of packages in the architecture page."""

import ast
import pathlib

import plait

LAYERS = [
    ["capture"],
    ["autodiff", "precision", "sharding"],
    ["fusion"],
    ["simplify"],
    ["cpu"],
    ["runtime"],
    ["loops", "llvm"],
    ["ir"],
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS, start=1) for package in layer}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("plait"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_package_imports_one_above_or_beside_it():
    root = pathlib.Path(plait.__file__).parent
    for package, depth in DEPTH.items():
        for path in (root / package).rglob("*.py"):
            wrong = {name for name in imported(path) if name != package and DEPTH.get(name, 0) <= depth}
            assert not wrong, f"{path.relative_to(root)} imports {wrong}"
