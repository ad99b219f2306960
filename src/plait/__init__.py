"""A compiler and automatic differentiation for NumPy programs as people already write them."""

import importlib
from typing import TYPE_CHECKING, Any

from plait.mesh import launch as _launch

if TYPE_CHECKING:
    from plait import nn as nn
    from plait.api.comparison import compare as compare
    from plait.api.device_array import DeviceArray as DeviceArray
    from plait.api.devices import devices as devices
    from plait.api.devices import to_device as to_device
    from plait.api.distribution import from_local as from_local
    from plait.api.distribution import gather as gather
    from plait.api.distribution import shard as shard
    from plait.api.explanation import explain as explain
    from plait.api.loss_scale import LossScale as LossScale
    from plait.api.profiling import profile as profile
    from plait.api.sharded_array import ShardedArray as ShardedArray
    from plait.api.sharded_checkpoints import CheckpointError as CheckpointError
    from plait.api.sharded_checkpoints import load_sharded as load_sharded
    from plait.api.sharded_checkpoints import save_sharded as save_sharded
    from plait.api.transforms.annotations import checkpoint as checkpoint
    from plait.api.transforms.annotations import keep_wide as keep_wide
    from plait.api.transforms.annotations import stop_gradient as stop_gradient
    from plait.api.transforms.checking import check_grad as check_grad
    from plait.api.transforms.control_flow import cond as cond
    from plait.api.transforms.control_flow import scan as scan
    from plait.api.transforms.control_flow import while_loop as while_loop
    from plait.api.transforms.differentiation import grad as grad
    from plait.api.transforms.differentiation import value_and_grad as value_and_grad
    from plait.api.transforms.jacobians import hessian as hessian
    from plait.api.transforms.jacobians import jacobian as jacobian
    from plait.api.transforms.products import jvp as jvp
    from plait.api.transforms.products import vjp as vjp
    from plait.api.transforms.vectorisation import vmap as vmap
    from plait.capture.core.errors import CompileError as CompileError
    from plait.capture.core.registry import derivative as derivative
    from plait.capture.core.registry import scoped_rules as scoped_rules
    from plait.capture.core.registry import transpose as transpose
    from plait.dispatch.dispatcher import FallbackWarning as FallbackWarning
    from plait.dispatch.dispatcher import jit as jit
    from plait.graph.precision.policy import MixedPrecision as MixedPrecision
    from plait.mesh.layouts import UNSHARDED as UNSHARDED
    from plait.mesh.layouts import Layout as Layout
    from plait.mesh.layouts import Mesh as Mesh
    from plait.mesh.world import RanksDisagree as RanksDisagree
    from plait.runtime.gpu.names import DeviceError as DeviceError
    from plait.runtime.threads import get_num_threads as get_num_threads
    from plait.runtime.threads import set_num_threads as set_num_threads

# Each name is imported when it is first used, as the compiler and LLVM take longer to load than NumPy does.
_MODULES = {
    "CheckpointError": "api.sharded_checkpoints",
    "CompileError": "capture.core.errors",
    "DeviceArray": "api.device_array",
    "DeviceError": "runtime.gpu.names",
    "FallbackWarning": "dispatch.dispatcher",
    "Layout": "mesh.layouts",
    "LossScale": "api.loss_scale",
    "Mesh": "mesh.layouts",
    "MixedPrecision": "graph.precision.policy",
    "RanksDisagree": "mesh.world",
    "ShardedArray": "api.sharded_array",
    "UNSHARDED": "mesh.layouts",
    "check_grad": "api.transforms.checking",
    "checkpoint": "api.transforms.annotations",
    "compare": "api.comparison",
    "cond": "api.transforms.control_flow",
    "derivative": "capture.core.registry",
    "devices": "api.devices",
    "explain": "api.explanation",
    "from_local": "api.distribution",
    "gather": "api.distribution",
    "get_num_threads": "runtime.threads",
    "grad": "api.transforms.differentiation",
    "hessian": "api.transforms.jacobians",
    "jacobian": "api.transforms.jacobians",
    "jit": "dispatch.dispatcher",
    "jvp": "api.transforms.products",
    "keep_wide": "api.transforms.annotations",
    "load_sharded": "api.sharded_checkpoints",
    "profile": "api.profiling",
    "save_sharded": "api.sharded_checkpoints",
    "scan": "api.transforms.control_flow",
    "scoped_rules": "capture.core.registry",
    "set_num_threads": "runtime.threads",
    "shard": "api.distribution",
    "stop_gradient": "api.transforms.annotations",
    "to_device": "api.devices",
    "transpose": "capture.core.registry",
    "value_and_grad": "api.transforms.differentiation",
    "vjp": "api.transforms.products",
    "vmap": "api.transforms.vectorisation",
    "while_loop": "api.transforms.control_flow",
}
__all__ = sorted(_MODULES)

_rank_mark = _launch.take_up_rank()


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("plait.nn")
    if name not in _MODULES:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"plait.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
