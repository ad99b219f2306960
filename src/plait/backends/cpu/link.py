"""Loads an emitted program, with the routines that it uses, as a function that Python can call."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from plait.backends.cpu import gemm
from plait.backends.cpu.program import Emitted
from plait.backends.host.calls import Handler, direct_imports
from plait.runtime import arena, builtins, complex_loops, loader, ndarrays, threads


def link(emitted: Emitted, symbols: Mapping[str, int] | None = None) -> tuple[Callable[..., int], bool]:
    """The function, and whether its code came from the disk cache."""
    imports = {"plait_pool": threads.STATE_ADDRESS, **ndarrays.imports(), **(symbols or {})}
    imports.update({name: gemm.library(*types)["plait_gemm"] for name, types in emitted.matmuls.items()})
    imports.update(direct_imports(emitted.sites))
    if emitted.is_threaded:
        imports["plait_parallel"] = threads.library()["plait_parallel"]
    if "@plait_borrow" in emitted.host:
        imports.update({name: arena.library()[name] for name in arena.EXPORTS})
    if complex_loops.TABLE in emitted.host + emitted.kernels:
        imports[complex_loops.TABLE] = complex_loops.address()
    library = loader.load(emitted.host, imports, emitted.optimise_host, emitted.kernels)
    definition = builtins.Definition("compiled", library["entry"])
    return definition.bound_to(Handler(emitted.sites, owned=(library, definition))), library.from_disk
