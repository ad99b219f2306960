"""Loads an emitted program, with the routines that it uses, as a function that Python can call."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from plait.backends.cpu import gemm
from plait.backends.cpu.program import Emitted
from plait.backends.host.calls import Action, Actions, Handler, direct_imports
from plait.llvm import target
from plait.runtime import arena, builtins, complex_loops, loader, ndarrays, threads
from plait.runtime.images import Image, Mapped


def image_of(emitted: Emitted, machine: target.Target) -> tuple[Image, bool]:
    """Also whether it came from the disk cache."""
    return loader.image_for(
        machine, emitted.host, emitted.optimise_host, emitted.kernels, threads.get_num_threads()
    )


def function_of(
    image: Image,
    matmuls: Mapping[str, tuple[str, str, str]],
    actions: Mapping[int, Action],
    symbols: Mapping[str, int],
) -> Callable[..., int]:
    """It needs no compiler, once the shared routines have been made."""
    wanted = {x.symbol for x in image.addresses}
    imports = {"plait_pool": threads.STATE_ADDRESS, **ndarrays.imports(), **symbols}
    imports |= {name: gemm.library(*types)["plait_gemm"] for name, types in matmuls.items()}
    imports |= {name: arena.library()[name] for name in arena.EXPORTS if name in wanted}
    if "plait_parallel" in wanted:
        imports["plait_parallel"] = threads.library()["plait_parallel"]
    if complex_loops.TABLE in wanted:
        imports[complex_loops.TABLE] = complex_loops.address()
    library = Mapped(image, imports)
    definition = builtins.Definition("compiled", library["entry"])
    return definition.bound_to(Handler(actions, owned=(library, definition)))


def link(emitted: Emitted, symbols: Mapping[str, int] | None = None) -> tuple[Callable[..., int], bool]:
    """The function, and whether its code came from the disk cache."""
    image, from_disk = image_of(emitted, target.host())
    imports = {**direct_imports(emitted.sites), **(symbols or {})}
    return function_of(image, emitted.matmuls, Actions(emitted.sites), imports), from_disk
