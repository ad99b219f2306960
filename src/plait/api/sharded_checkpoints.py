"""`save_sharded` and `load_sharded`: trees of arrays, as one `.npy` file for each global array."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from plait.api.device_array import DeviceArray
from plait.api.sharded_array import ShardedArray
from plait.mesh import block_files, generations, world
from plait.mesh.layouts import Layout, Mesh

_ALONE = Mesh(1, "alone")


class CheckpointError(OSError):
    """A checkpoint could not be saved or loaded. Every rank that takes part raises it."""

    __module__ = "plait"


class _Team:
    """The ranks that save or load together: the whole job, unless no mesh has several devices."""

    def __init__(self, meshes: Iterable[Mesh], verb: str, folder: Path) -> None:
        meshes = {_ALONE, *meshes}
        self.mesh = max(meshes, key=lambda mesh: mesh.size)
        self.rank = max(map(world.rank_in, meshes))
        self._task = f"{verb} the checkpoint {folder}"

    def agree(self, details: object) -> None:
        if self.mesh.size > 1:
            doing = f"about to {self._task}, which needs the same arrays and layouts on all ranks"
            world.world().agree(world.token(f"{self._task} {details}"), doing)

    def each(self, action: Callable[[], Any]) -> list[Any]:
        """Every rank's result. If the action fails on any rank, all of them raise."""
        result, cause = None, None
        try:
            result = action()
        except Exception as error:
            cause = error
        mine = result, None if cause is None else str(cause) or type(cause).__name__
        outcomes = world.world().everyone.allgather(mine) if self.mesh.size > 1 else [mine]
        for rank, (_, problem) in enumerate(outcomes):
            if problem:
                raise self.failure(problem + f" (on rank {rank})" * (self.mesh.size > 1)) from cause
        return [result for result, _ in outcomes]

    def first(self, action: Callable[[], Any]) -> Any:
        """The result of an action that only the first rank takes."""
        return self.each(action if self.rank == 0 else lambda: None)[0]

    def failure(self, problem: str) -> CheckpointError:
        return CheckpointError(f"cannot {self._task}: {problem}")

    def is_owner(self, layout: Layout | None) -> bool:
        """Whether this is the first of the ranks that have copies of its block."""
        if layout is None or layout.mesh.size == 1:
            return self.rank == 0
        unused = set(layout.mesh.axis_names) - set(layout.axes)
        return not any(layout.mesh.coordinate(name, self.rank) for name in unused)


def _block(shape: tuple[int, ...], layout: Layout | None) -> block_files.Block:
    if layout is None:
        return tuple(slice(0, extent) for extent in shape)
    return layout.block(shape, world.rank_in(layout.mesh))


def _totals(checksums_by_rank: list[list[int]]) -> list[int]:
    return [sum(parts) % block_files.CHECKSUM_MODULUS for parts in zip(*checksums_by_rank)]


def _layout_of(array: Any) -> Layout | None:
    return array.layout if isinstance(array, ShardedArray) else None


def _encode(tree: Any, arrays: list[Any], place: str) -> tuple[str, Any]:
    """The tree as nested pairs of a kind and its contents. Arrays are numbered and added to `arrays`."""
    if isinstance(tree, dict):
        if not all(isinstance(key, str | int) for key in tree):
            raise TypeError(f"the keys of {place} must be strings or integers")
        return "dict", [(key, _encode(item, arrays, f"{place}[{key!r}]")) for key, item in tree.items()]
    if isinstance(tree, list | tuple):
        items = [_encode(item, arrays, f"{place}[{k}]") for k, item in enumerate(tree)]
        return "list" if isinstance(tree, list) else "tuple", items
    if type(tree) in (np.ndarray, np.memmap, ShardedArray, DeviceArray) or isinstance(tree, np.generic):
        if tree.dtype.kind not in "biufc" and tree.dtype != ml_dtypes.bfloat16:
            raise TypeError(f"{place} cannot be saved, as its dtype {tree.dtype} is not numeric")
        arrays.append(tree)
        return "scalar" if isinstance(tree, np.generic) else "array", len(arrays) - 1
    if type(tree) in (float, complex):  # JSON has no NaN, infinity or imaginary part
        return type(tree).__name__, repr(tree)
    if tree is None or isinstance(tree, int | str):
        return "value", tree
    raise TypeError(f"{place} cannot be saved, as it is a {type(tree).__name__}")


def _decode(node: Any, arrays: list[Any]) -> Any:
    match node:
        case "dict", pairs:
            return {key: _decode(item, arrays) for key, item in pairs}
        case "list" | "tuple" as kind, items:
            decoded = [_decode(item, arrays) for item in items]
            return decoded if kind == "list" else tuple(decoded)
        case "array", number:
            return arrays[number]
        case "scalar", number:
            return arrays[number][()]
        case "float", text:
            return float(text)
        case "complex", text:
            return complex(text)
    return node[1]


def _describe(array: Any) -> dict[str, Any]:
    layout = _layout_of(array)
    dtype = "bfloat16" if array.dtype == ml_dtypes.bfloat16 else array.dtype.str
    return {"dtype": dtype, "shape": array.shape, "layout": layout and str(layout)}


def save_sharded(path: str | os.PathLike[str], tree: Any) -> None:
    """Atomically replace a folder's checkpoint with nested dicts, lists and tuples of arrays and numbers.

    If any array is on a mesh of several devices, every rank must call it. Each writes only its own blocks;
    plain arrays and numbers are taken from the first rank.
    """
    folder = Path(path)
    arrays: list[Any] = []
    structure = _encode(tree, arrays, "tree")
    entries = list(map(_describe, arrays))
    team = _Team((array.layout.mesh for array in arrays if _layout_of(array)), "save", folder)
    team.agree(entries)

    def create_files() -> None:
        for number, array in enumerate(arrays):
            block_files.create(files / f"{number}.npy", array.shape, array.dtype)

    def write_block(number: int, array: Any) -> int:
        layout = _layout_of(array)
        if not team.is_owner(layout):
            return 0
        local, block = np.asarray(array.local if layout else array), _block(array.shape, layout)
        block_files.write(files / f"{number}.npy", local, array.shape, block)
        return block_files.checksum(local, array.shape, block)

    with contextlib.ExitStack() as lock:
        team.first(lambda: lock.enter_context(generations.locked(folder)))
        files = folder / team.first(lambda: generations.begin(folder))
        try:
            team.first(create_files)
            checksums = team.each(lambda: [write_block(*numbered) for numbered in enumerate(arrays)])
        except CheckpointError:
            team.first(lambda: generations.discard(files))
            raise
        for entry, checksum in zip(entries, _totals(checksums)):
            entry["checksum"] = f"{checksum:016x}"
        team.first(lambda: generations.commit(folder, files.name, {"tree": structure, "arrays": entries}))


def _meshes(layouts: Any) -> Iterator[Mesh]:
    if isinstance(layouts, dict | list | tuple):
        for item in layouts.values() if isinstance(layouts, dict) else layouts:
            yield from _meshes(item)
    elif isinstance(layouts, str) and not layouts.startswith("sharding_specs:"):
        return  # a tree that serves as its own `layouts` may hold text
    elif wish := _as_wish(layouts):
        yield wish if isinstance(wish, Mesh) else wish.mesh


def _as_wish(leaf: Any) -> Layout | Mesh | None:
    if isinstance(leaf, str):
        return Layout.parse(leaf)
    if isinstance(leaf, Layout | Mesh):
        return leaf
    if leaf is None or isinstance(leaf, ShardedArray | np.ndarray | np.generic | int | float | complex):
        return _layout_of(leaf)
    raise TypeError(f"a Layout, a Mesh or None is needed, not a {type(leaf).__name__}")


def _wishes(node: Any, layouts: Any, place: str) -> Iterator[tuple[str, Layout | Mesh | None]]:
    """For each saved array in order, where it is in the tree and what `layouts` asks for it."""
    kind, contents = node
    is_nested = isinstance(layouts, dict | list | tuple)
    if kind == "dict" and (isinstance(layouts, dict) or not is_nested):
        if is_nested and (unknown := [key for key in layouts if key not in dict(contents)]):
            raise ValueError(f"`layouts` has the key {unknown[0]!r}, but the checkpoint's {place} does not")
        for key, item in contents:
            yield from _wishes(item, layouts.get(key) if is_nested else layouts, f"{place}[{key!r}]")
    elif kind in ("list", "tuple") and not isinstance(layouts, dict):
        if is_nested and len(layouts) != len(contents):
            raise ValueError(f"{place} has {len(contents)} items, but `layouts` gives {len(layouts)}")
        for k, item in enumerate(contents):
            yield from _wishes(item, layouts[k] if is_nested else layouts, f"{place}[{k}]")
    elif is_nested:
        raise ValueError(f"`layouts` has a {type(layouts).__name__} for {place}, which is a saved {kind}")
    elif kind in ("array", "scalar"):
        yield place, _as_wish(layouts) if kind == "array" else None


def _chosen_layout(entry: dict[str, Any], place: str, wish: Layout | Mesh | None) -> Layout | None:
    if isinstance(wish, Mesh):
        if entry["layout"] is None:
            return None
        saved = Layout.parse(entry["layout"])
        return Layout([name if name in wish.axis_names else None for name in saved.axes], wish)
    if wish and len(wish.axes) != len(entry["shape"]):
        raise ValueError(f"the layout has rank {len(wish.axes)}, but {place} has rank {len(entry['shape'])}")
    return wish


def load_sharded(path: str | os.PathLike[str], layouts: Any = None) -> Any:
    """What `save_sharded` saved, on any mesh. If a mesh has several devices, every rank must call it.

    `layouts` is nested as the tree is, and a leaf applies to everything below it. A leaf is a `Layout`; a
    sharded array, for its layout; a `Mesh`, for the saved layout on that mesh; or None, for plain arrays.
    """
    folder = Path(path)
    meshes = list(_meshes(layouts))
    team = _Team(meshes, "load", folder)
    team.agree(list(map(str, meshes)))
    manifest = team.first(lambda: generations.read_manifest(folder))
    while True:
        files = folder / manifest["generation"]
        with contextlib.ExitStack() as lock:
            team.first(functools.partial(lock.enter_context, generations.kept(files)))
            try:
                return _load_generation(team, files, manifest, layouts)
            except CheckpointError:
                manifest = team.first(lambda: generations.read_manifest(folder))
                if manifest["generation"] == files.name:  # otherwise a save has replaced it meanwhile
                    raise


def _load_generation(team: _Team, files: Path, manifest: dict[str, Any], layouts: Any) -> Any:
    entries, wishes = manifest["arrays"], list(_wishes(manifest["tree"], layouts, "tree"))
    chosen = [_chosen_layout(entry, *wish) for entry, wish in zip(entries, wishes)]
    team.agree(chosen)
    arrays: list[Any] = []

    def read_block(number: int, layout: Layout | None) -> int:
        shape, dtype = tuple(entries[number]["shape"]), np.dtype(entries[number]["dtype"])
        block = _block(shape, layout)
        local = block_files.read(files / f"{number}.npy", dtype, shape, block)
        arrays.append(ShardedArray(local, layout, shape) if layout else local)
        return block_files.checksum(local, shape, block) if team.is_owner(layout) else 0

    checksums = team.each(lambda: [read_block(*numbered) for numbered in enumerate(chosen)])
    for entry, checksum, (place, _) in zip(entries, _totals(checksums), wishes):
        if checksum != int(entry["checksum"], 16):
            raise team.failure(f"the data of {place} is damaged")
    return _decode(manifest["tree"], arrays)
