"""`keras.distribution` on Plait's meshes and layouts. Each MPI rank is one process with one device."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import global_state

import plait
from keras_plait.src import devices
from keras_plait.src.tensors import Tensor, convert_to_tensor
from plait.api import tracing
from plait.mesh import collectives, launch, world


@functools.cache
def _may_have_company(process: int) -> bool:
    """A forked child must not inherit the answer."""
    return launch.may_have_company()


def num_processes() -> int:
    return world.world().size if _may_have_company(os.getpid()) else 1


def process_id() -> int:
    return world.world().rank if _may_have_company(os.getpid()) else 0


def list_devices(device_type: str | None = None) -> list[str]:
    kind = (device_type or ("cpu" if devices.settled() == "cpu" else "gpu")).lower()
    is_there = kind == "cpu" or (kind == "gpu" and bool(devices.gpus()))
    return [f"{kind}:{rank}" for rank in range(num_processes() * is_there)]


def get_device_count(device_type: str | None = None) -> int:
    return len(list_devices(device_type))


def initialize(job_addresses: Any = None, num_processes: int | None = None, process_id: Any = None) -> None:
    """MPI has connected the processes already."""
    if num_processes not in (None, count := get_device_count()):
        raise ValueError(
            f"`num_processes` is {num_processes}, but this job has {count}. "
            f"Start it with `mpiexec -n {num_processes} python ...`."
        )


def _to_backend_mesh(device_mesh: Any) -> plait.Mesh:
    names = [str(device).lower() for device in device_mesh.devices.flat]
    if len(names) > 1 and names != list_devices(names[0].partition(":")[0]):
        raise ValueError(
            f"A mesh must have one device, or all of {list_devices()} in order, but this has {names}. "
            f"Start the job with `mpiexec -n {len(names)} python ...`."
        )
    return plait.Mesh(tuple(device_mesh.shape), tuple(device_mesh.axis_names))


def _to_backend_layout(tensor_layout: Any) -> plait.Layout:
    if tensor_layout.device_mesh is None:
        raise ValueError("Cannot create sharding when device mesh is not set for TensorLayout.")
    return plait.Layout(tensor_layout.axes, tensor_layout.device_mesh.backend_mesh)


def cutting(layout: Any, rank: int) -> plait.Layout | None:
    """A Keras layout or a Plait one for an array of this rank; None if every process has all of it."""
    layout = getattr(layout, "backend_layout", layout)
    if layout is None or layout.mesh.size == 1 or all(axis == plait.UNSHARDED for axis in layout.axes):
        return None
    return plait.Layout((*layout.axes, *[None] * (rank - len(layout.axes))), layout.mesh)


def own_block(whole: Any, layout: plait.Layout) -> plait.ShardedArray:
    """As `plait.shard`, with no message between the processes."""
    return plait.ShardedArray(
        np.array(whole[layout.block(whole.shape, process_id())], order="C"), layout, whole.shape
    )


def distribute_tensor(tensor: Any, layout: Any) -> Any:
    """Only a compiled step cuts tensors. Eager ones are whole in every process."""

    def laid_out(x: Tensor) -> Tensor:
        cut = cutting(layout, np.ndim(x))
        return plait.shard(convert_to_tensor(x), cut) if cut and tracing.is_capturing() else x

    return tree.map_structure(laid_out, tensor)


def active() -> Any:
    """The distribution in force, if it spans several processes."""
    distribution = global_state.get_global_attribute("distribution")
    return distribution if distribution is not None and distribution.device_mesh.devices.size > 1 else None


def device() -> str | None:
    """Plait's name for this process's device in the mesh in force."""
    distribution = global_state.get_global_attribute("distribution")
    if distribution is None:
        return None
    is_gpu = str(distribution.device_mesh.devices.flat[0]).lower().startswith("gpu")
    return devices.own_gpu() if is_gpu else "cpu"


def from_every_process(value: Any, doing: str) -> list[Any]:
    world.agree(active().device_mesh.backend_mesh, doing)
    return list(world.world().everyone.allgather(value))


def from_first_process(array: Any, doing: str) -> None:
    """Overwrite a contiguous array with the first process's."""
    world.agree(active().device_mesh.backend_mesh, f"{doing}, a {array.dtype} array of shape {array.shape}")
    collectives.broadcast(world.world().everyone, array, 0)


def distribute_batch(batch: Any) -> Any:
    """Cut a batch that every process has, or join those of the processes if each loads its own data."""
    distribution = active()

    def cut(x: Any) -> Any:
        layout = None if x is None or not x.ndim else cutting(distribution.get_data_layout(x.shape), x.ndim)
        if layout is None:
            return x
        if distribution.auto_shard_dataset:
            return own_block(x, layout)
        lengths = from_every_process(len(x), "joining their batches")
        if len(set(lengths)) == 1:
            return plait.from_local(x, layout)
        parts = [
            np.array(x, order="C") if rank == process_id() else np.empty((length, *x.shape[1:]), x.dtype)
            for rank, length in enumerate(lengths)
        ]
        world.agree(layout.mesh, f"joining {x.dtype} batches of samples of shape {x.shape[1:]}")
        for rank, part in enumerate(parts):
            collectives.broadcast(world.world().everyone, part, rank)
        return plait.shard(np.concatenate(parts[:: len(parts) // distribution.num_data_shards]), layout)

    return batch if distribution is None else tree.map_structure(cut, batch)
