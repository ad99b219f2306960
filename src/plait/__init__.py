"""A compiler and automatic differentiation for NumPy programs as people already write them."""

import importlib
from typing import TYPE_CHECKING, Any

from plait.sharding import launch as _launch

if TYPE_CHECKING:
    from plait import nn as nn
    from plait.capture.errors import CompileError as CompileError
    from plait.capture.rules.registry import derivative as derivative
    from plait.capture.rules.registry import scoped_rules as scoped_rules
    from plait.capture.rules.registry import transpose as transpose
    from plait.comparison import compare as compare
    from plait.dispatch import FallbackWarning as FallbackWarning
    from plait.dispatch import jit as jit
    from plait.distribution import from_local as from_local
    from plait.distribution import gather as gather
    from plait.distribution import shard as shard
    from plait.explanation import explain as explain
    from plait.loss_scale import LossScale as LossScale
    from plait.precision.policy import MixedPrecision as MixedPrecision
    from plait.profiling import profile as profile
    from plait.runtime.threads import get_num_threads as get_num_threads
    from plait.runtime.threads import set_num_threads as set_num_threads
    from plait.sharded_array import ShardedArray as ShardedArray
    from plait.sharded_checkpoints import CheckpointError as CheckpointError
    from plait.sharded_checkpoints import load_sharded as load_sharded
    from plait.sharded_checkpoints import save_sharded as save_sharded
    from plait.sharding.layouts import UNSHARDED as UNSHARDED
    from plait.sharding.layouts import Layout as Layout
    from plait.sharding.layouts import Mesh as Mesh
    from plait.sharding.world import RanksDisagree as RanksDisagree
    from plait.transforms.annotations import checkpoint as checkpoint
    from plait.transforms.annotations import keep_wide as keep_wide
    from plait.transforms.annotations import stop_gradient as stop_gradient
    from plait.transforms.checking import check_grad as check_grad
    from plait.transforms.control_flow import cond as cond
    from plait.transforms.control_flow import scan as scan
    from plait.transforms.control_flow import while_loop as while_loop
    from plait.transforms.differentiation import grad as grad
    from plait.transforms.differentiation import value_and_grad as value_and_grad
    from plait.transforms.jacobians import hessian as hessian
    from plait.transforms.jacobians import jacobian as jacobian
    from plait.transforms.products import jvp as jvp
    from plait.transforms.products import vjp as vjp
    from plait.transforms.vectorisation import vmap as vmap

# Each name is imported when it is first used, as the compiler and LLVM take longer to load than NumPy does.
_MODULES = {
    "CheckpointError": "sharded_checkpoints",
    "CompileError": "capture.errors",
    "FallbackWarning": "dispatch",
    "Layout": "sharding.layouts",
    "LossScale": "loss_scale",
    "Mesh": "sharding.layouts",
    "MixedPrecision": "precision.policy",
    "RanksDisagree": "sharding.world",
    "ShardedArray": "sharded_array",
    "UNSHARDED": "sharding.layouts",
    "check_grad": "transforms.checking",
    "checkpoint": "transforms.annotations",
    "compare": "comparison",
    "cond": "transforms.control_flow",
    "derivative": "capture.rules.registry",
    "explain": "explanation",
    "from_local": "distribution",
    "gather": "distribution",
    "get_num_threads": "runtime.threads",
    "grad": "transforms.differentiation",
    "hessian": "transforms.jacobians",
    "jacobian": "transforms.jacobians",
    "jit": "dispatch",
    "jvp": "transforms.products",
    "keep_wide": "transforms.annotations",
    "load_sharded": "sharded_checkpoints",
    "profile": "profiling",
    "save_sharded": "sharded_checkpoints",
    "scan": "transforms.control_flow",
    "scoped_rules": "capture.rules.registry",
    "set_num_threads": "runtime.threads",
    "shard": "distribution",
    "stop_gradient": "transforms.annotations",
    "transpose": "capture.rules.registry",
    "value_and_grad": "transforms.differentiation",
    "vjp": "transforms.products",
    "vmap": "transforms.vectorisation",
    "while_loop": "transforms.control_flow",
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
