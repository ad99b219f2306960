"""Imports point one way, down the list of packages in the architecture page, and modules form no cycle."""

import ast
import graphlib
import pathlib

import pytest

import plait

# A name covers its submodules, unless they are listed themselves.
LAYERS = [
    ["keras_plait"],
    ["plait.__init__", "plait.__main__"],
    ["plait.nn", "plait.derivatives", "plait.distribution", "plait.loss_scale", "plait.profiling"],
    ["plait.transforms", "plait.comparison", "plait.sharded_checkpoints"],
    ["plait.explanation", "plait.repetition", "plait.sharded_array"],
    ["plait.dispatch", "plait.outside_state", "plait.tracing"],
    ["plait.variants"],
    ["plait.pipeline_cache", "plait.launching"],
    ["plait.pipeline"],
    ["plait.capture"],
    ["plait.autodiff", "plait.precision", "plait.sharding"],
    ["plait.fusion", "plait.nests"],
    ["plait.simplify"],
    ["plait.cpu"],
    ["plait.runtime"],
    ["plait.loops", "plait.llvm"],
    ["plait.ir"],
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
# The operators of a sharded array are compiled functions, whose results are sharded arrays.
UPWARD = {("plait.variants", "plait.sharded_array")}

SOURCES = pathlib.Path(plait.__file__).parents[1]
FILES = {
    ".".join(path.relative_to(SOURCES).with_suffix("").parts): path
    for package in ("plait", "keras_plait")
    for path in (SOURCES / package).rglob("*.py")
}


def resolved(name):
    return next((x for x in (name, f"{name}.__init__") if x in FILES), None)


def imported(module, node, with_annotations):
    """The project's modules that this code imports, inside functions too."""
    if isinstance(node, ast.Import):
        yield from filter(None, (resolved(alias.name) for alias in node.names))
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, f"{module} has a relative import"
        names = (resolved(f"{node.module}.{alias.name}") or resolved(node.module) for alias in node.names)
        yield from filter(None, names)
    elif with_annotations or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(module, child, with_annotations)


def imports(with_annotations):
    return {
        (module, other)
        for module, path in FILES.items()
        for other in imported(module, ast.parse(path.read_text()), with_annotations)
        if other != module
    }


def part_of(module):
    parts = [part for part in DEPTH if f"{module}.".startswith(f"{part}.")]
    assert parts, f"{module} has no place in LAYERS"
    return max(parts, key=len)


def test_nothing_imports_a_part_above_or_beside_it():
    part = {module: part_of(module) for module in FILES}
    assert set(part.values()) == set(DEPTH)
    crossing = {(a, b) for a, b in imports(with_annotations=True) if part[a] != part[b]}
    assert {(a, b) for a, b in crossing if DEPTH[part[b]] <= DEPTH[part[a]]} == UPWARD


def test_modules_form_no_cycle():
    """Within one part, an import that serves only annotations may point back, as it never runs."""
    order = graphlib.TopologicalSorter()
    for module, other in imports(with_annotations=False) - UPWARD:
        order.add(other, module)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(error.args[1]))


def test_every_form_of_import_is_seen():
    source = "import plait.ir.maps\ndef f():\n    from plait import jit, tracing"
    assert list(imported("m", ast.parse(source), False)) == [
        "plait.ir.maps",
        "plait.__init__",
        "plait.tracing",
    ]
