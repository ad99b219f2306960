"""A compiler and automatic differentiation for NumPy programs as people already write them."""

import lazy_loader as _lazy_loader

from plait.mesh import launch as _launch

# The names are in `__init__.pyi`. Each is imported when it is first used, as the compiler is slow to load.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__all__.remove("nn")  # `import *` would hide another library's

_rank_mark = _launch.take_up_rank()
