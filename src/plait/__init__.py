"""A compiler and automatic differentiation for NumPy programs as people already write them."""

import lazy_loader as _lazy_loader

from plait.mesh import launch as _launch

# Each name is imported when it is first used, as the compiler is slow to load. `__init__.pyi` has the same
# names for type checkers, but `attach_stub` cannot read it from a zip.
_NAMES = {
    "api.comparison": ["compare"],
    "api.device_array": ["DeviceArray"],
    "api.devices": ["devices", "to_device"],
    "api.distribution": ["from_local", "gather", "shard"],
    "api.explanation": ["explain"],
    "api.exporting.packages": ["export"],
    "api.loss_scale": ["LossScale"],
    "api.nan_search": ["find_nan"],
    "api.profiling": ["profile"],
    "api.sharded_array": ["ShardedArray"],
    "api.sharded_checkpoints": ["CheckpointError", "load_sharded", "save_sharded"],
    "api.transforms.annotations": ["checkpoint", "keep_wide", "stop_gradient"],
    "api.transforms.checking": ["check_grad"],
    "api.transforms.control_flow": ["cond", "scan", "while_loop"],
    "api.transforms.differentiation": ["grad", "value_and_grad"],
    "api.transforms.jacobians": ["hessian", "jacobian"],
    "api.transforms.products": ["jvp", "vjp"],
    "api.transforms.vectorisation": ["vmap"],
    "capture.core.errors": ["CompileError"],
    "capture.core.registry": ["derivative", "scoped_rules", "transpose"],
    "dispatch.dispatcher": ["FallbackWarning", "jit"],
    "graph.precision.policy": ["MixedPrecision"],
    "mesh.layouts": ["UNSHARDED", "Layout", "Mesh"],
    "mesh.world": ["RanksDisagree"],
    "runtime.gpu.names": ["DeviceError"],
    "runtime.threads": ["get_num_threads", "set_num_threads"],
}
__getattr__, __dir__, __all__ = _lazy_loader.attach(__name__, ["nn"], _NAMES)
__all__.remove("nn")  # `import *` would hide another library's

_rank_mark = _launch.take_up_rank()
